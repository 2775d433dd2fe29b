//! Compares scripts with plain VRL that runs on a value tree of the whole event.

use std::sync::Arc;

use fastrand::Rng;
use serde_json::{Value as Json, json};
use vrl::compiler::runtime::{Runtime, Terminate};
use vrl::compiler::{TargetValue, TimeZone};
use vrl::value::Value;

use super::fuzz::routine;
use super::machine::{Bindings, Machine};
use super::target::{Layout, View};
use super::values::Reader;
use super::{stored, values};
use headgate_data::event::{Batch, Builder, OUT, Output};

const NAMES: [&str; 5] = ["a", "b", "c", "d", "é f"];

fn pick<'a>(rng: &mut Rng, choices: &[&'a str]) -> &'a str {
    choices[rng.usize(..choices.len())]
}

fn json_text(rng: &mut Rng, depth: u32) -> String {
    match rng.u8(..if depth < 3 { 10 } else { 7 }) {
        ..7 => pick(
            rng,
            &["null", "true", "false", "0", "-7", "2.50", "3e2", "5.0", "\"\"", "\"Ab\"", "\"12\"", r#""q\n\u00e9\"""#],
        )
        .into(),
        7 => format!("[{}]", (0..rng.u8(..4)).map(|_| json_text(rng, depth + 1)).collect::<Vec<_>>().join(", ")),
        _ => object_text(rng, depth + 1),
    }
}

/// Keys repeat, and some are escaped.
fn object_text(rng: &mut Rng, depth: u32) -> String {
    let member =
        |_| format!("\"{}\": {}", pick(rng, &["a", "b", "c", "d", "é f", r"\u0061", "z"]), json_text(rng, depth));
    let count = 1 + depth.min(1) * 2;
    format!("{{{}}}", (0..7 - count).map(member).collect::<Vec<_>>().join(","))
}

fn path(rng: &mut Rng) -> String {
    let step = |rng: &mut Rng| match rng.u8(..4) {
        0 => format!("[{}]", rng.i8(-2..3)),
        _ => format!(".\"{}\"", pick(rng, &NAMES)),
    };
    let deeper: String = (0..rng.u8(..5).saturating_sub(2)).map(|_| step(rng)).collect();
    format!("{}\"{}\"{deeper}", pick(rng, &[".", ".", ".", ".", ".", "%"]), pick(rng, &NAMES))
}

fn expression(rng: &mut Rng, depth: u32) -> String {
    let place = path(rng);
    let mut inner = rng.fork();
    let mut inner = || expression(&mut inner, depth + 1);
    match rng.u8(..if depth < 2 { 22 } else { 7 }) {
        ..4 => place,
        4 => pick(rng, &["1", "2.5", "null", "true", "\"Ab\"", "{}", "[]"]).into(),
        5 => "local".into(),
        6 => pick(rng, &[".", "%", "length(.)", "keys(.)"]).into(),
        7 => format!("del({place})"),
        8 => format!("del({place}, compact: true)"),
        9 => format!("exists({place})"),
        10 => format!("({} == {})", inner(), inner()),
        11 => format!("(({place} > {}) ?? false)", inner()),
        12 => format!("(({place} + {}) ?? 0)", inner()),
        13 => format!("({} || {})", inner(), inner()),
        14 => format!("downcase!({place})"),
        15 => format!("(upcase({place}) ?? {})", inner()),
        16 => format!("{{\"a\": {}, \"n\": {}}}", inner(), inner()),
        17 => format!("[{}, {}]", inner(), inner()),
        18 => format!("(get(local, [{}]) ?? \"none\")", inner()),
        19 => "(length(local) ?? -1)".into(),
        20 => format!("(includes(local, {}) ?? null)", inner()),
        _ => format!("(to_int({place}) ?? 9)"),
    }
}

fn statement(rng: &mut Rng, depth: u32) -> String {
    let place = path(rng);
    let value = expression(rng, 0);
    match rng.u8(..if depth < 2 { 18 } else { 15 }) {
        ..6 => format!("{place} = {value}"),
        6 => format!("local = {value}"),
        7 => format!("fresh.\"{}\" = {value}\n.fresh = fresh", pick(rng, &NAMES)),
        8 | 9 => format!("del({place})"),
        10 => format!("{place}, _ = to_int({})", path(rng)),
        11 => format!(". |= {{\"b\": {value}}}"),
        12 => format!(". = {}", pick(rng, &["object(.a) ?? .", "{\"only\": .b}", "compact(.)", "[., {\"n\": 1}, 5]"])),
        13 => format!("for_each(object({place}) ?? {{}}) -> |key, item| {{ .last = key }}"),
        14 => format!("if {place} == null {{ {} }}", pick(rng, &["abort", "return 1"])),
        _ => format!(
            "if {place} == {value} {{ {} }} else {{ {} }}",
            statement(rng, depth + 1),
            statement(rng, depth + 1)
        ),
    }
}

fn batch(lines: &[String]) -> Batch {
    Builder::from_lines(lines.join("\n").into(), |_, _, error| panic!("{error}")).finish(Arc::default())
}

/// For each event, the events and metadata that leave, or `None` if it fails.
type Outcome = Option<Vec<(String, Json)>>;

/// Runs the script through `Machine`, without the native path.
fn ours(script: &str, events: &Batch) -> Option<Vec<Outcome>> {
    let routine = routine(script)?;
    let layout = Layout::new([&routine.program].into_iter());
    let reader = Reader::for_one_run();
    let mut view = View::new(&layout, &reader, "in", 0);
    let mut machine = Machine::new(&Bindings::default());
    let run = |event| {
        view.start_run(Some(event));
        machine.run(&routine, &mut view).ok()?.map_or(Ok(()), |_| view.send_event(OUT)).ok()?;
        let mut output = Output::new("script", events, &[true]);
        view.deliver(Some(event), &mut output).unwrap();
        let sent = output.finish().remove(OUT).batch.unwrap_or_default();
        let read = |event: headgate_data::event::Event| {
            let mut metadata = Vec::new();
            event.write_own_metadata(&mut metadata);
            (String::from_utf8_lossy(event.bytes()).into(), serde_json::from_slice(&metadata).unwrap())
        };
        Some(sent.iter().map(read).collect())
    };
    Some(events.iter().map(run).collect())
}

fn plain(program: &vrl::compiler::Program, event: &str) -> Option<Vec<(Json, Json)>> {
    let value = Value::from(serde_json::from_str::<Json>(event).unwrap());
    let mut target = TargetValue { value, metadata: Value::Object(Default::default()), secrets: Default::default() };
    match Runtime::default().resolve(&mut target, program, &TimeZone::default()) {
        Ok(_) => {}
        Err(Terminate::Abort(_)) => return Some(Vec::new()),
        Err(_) => return None,
    }
    let [value, metadata] = [target.value, target.metadata].map(|value| serde_json::to_value(value).unwrap());
    let events = value.as_array().cloned().unwrap_or_else(|| vec![value]).into_iter();
    Some(
        events
            .map(|event| (if event.is_object() { event } else { json!({"message": event}) }, metadata.clone()))
            .collect(),
    )
}

#[test]
fn random_scripts_give_what_plain_vrl_gives_on_the_whole_event() {
    let functions = vrl::stdlib::all();
    let mut compared = 0;
    for seed in 0..600 {
        let mut rng = Rng::with_seed(seed);
        let body: Vec<_> = (0..rng.u8(1..5)).map(|_| statement(&mut rng, 0)).collect();
        let script = format!("local = {}\n{}", path(&mut rng), body.join("\n"));
        let lines: Vec<_> = (0..25).map(|_| object_text(&mut rng, 0)).collect();
        let found = ours(&script, &batch(&lines));
        let reference = vrl::compiler::compile(&script, &functions).ok();
        assert_eq!(found.is_some(), reference.is_some(), "only one compiles:\n{script}");
        for (line, found) in lines.iter().zip(found.into_iter().flatten()) {
            let parse = |(text, metadata): (String, Json)| (serde_json::from_str(&text).unwrap(), metadata);
            let found: Option<Vec<(Json, Json)>> = found.map(|sent| sent.into_iter().map(parse).collect());
            assert_eq!(found, plain(&reference.as_ref().unwrap().program, line), "seed {seed}:\n{script}\n{line}");
            compared += 1;
        }
    }
    assert!(compared > 7_000, "only {compared} runs compiled");
}

#[test]
fn what_a_script_does_not_change_keeps_its_bytes() {
    let event =
        r#"{"z": 5.0,"id":123456789012345678901234567890,"u":{"y":3e-4, "k":1e999,"x":"\u00e9"},"l":[1.10, 2]}"#;
    let renamed =
        r#"{"z":5.0,"id":123456789012345678901234567890,"u":{"y":3e-4, "k":1e999,"x":"\u00e9"},"l":[1.10, 2],"n":1}"#;
    let cases = [
        (".", event.to_owned()),
        ("emit(.); abort", event.into()),
        ("copy = .; . = copy", event.into()),
        (".n = 1", event.replace("]}", r#"],"n":1}"#)),
        (". = merge(., {\"n\": 1})", renamed.into()),
        ("emit(merge(., {\"n\": 1})); abort", renamed.into()),
        (".u.w = 1", event.replace(r#"3e-4, "k":1e999,"x":"\u00e9"}"#, r#"3e-4,"k":1e999,"x":"\u00e9","w":1}"#)),
        (".l[1] = 7", event.replace("[1.10, 2]", "[1.10,7]")),
        (
            ".id = to_string!(.id)",
            event.replace("123456789012345678901234567890", "\"123456789012345678901234567890\""),
        ),
    ];
    for (script, expected) in cases {
        assert_eq!(ours(script, &batch(&[event.into()])).unwrap(), [Some(vec![(expected, json!({}))])], "{script}");
    }
}

#[test]
fn a_string_times_a_huge_number_fails_only_its_event() {
    let events = batch(&[r#"{"a":"x","b":9007199254740992}"#.into(), r#"{"a":6,"b":7}"#.into()]);
    for script in [". = {\"n\": .a * .b ?? null}", ". = {\"n\": to_int!(.b) * .a ?? null}"] {
        let outcomes = ours(script, &events).unwrap();
        assert_eq!(outcomes, [r#"{"n":null}"#, r#"{"n":42}"#].map(|text| Some(vec![(text.into(), json!({}))])));
    }
}

#[test]
fn values_come_back_from_the_store_and_damage_is_noticed() {
    let pattern = regex::Regex::new("a+").unwrap();
    for seed in 0..200 {
        let text = object_text(&mut Rng::with_seed(seed), 0);
        let time = Value::Timestamp(chrono::DateTime::from_timestamp(seed as i64, 123_456_789).unwrap());
        let odd = [time, Value::Bytes(vec![0xff, 0].into()), pattern.clone().into()];
        let value = Value::Array([Reader::default().read(text.as_bytes())].into_iter().chain(odd).collect());
        let mut bytes = Vec::new();
        stored::write(&value, &mut bytes);
        assert_eq!(stored::read(&mut &bytes[..]), Some(value.clone()));
        assert_eq!(stored::read(&mut &bytes[..bytes.len() - 1]), None);
        assert!(values::write(&value, None, 127, &mut Vec::new()).is_err());
    }
}

/// Runs a script on an event with and without Headgate's checks, and returns both results. Errors are left out.
fn both_results(script: &str, event: &str) -> Option<[Option<Value>; 2]> {
    let reference = vrl::compiler::compile(script, &vrl::stdlib::all()).ok()?.program;
    let routine = routine(script).unwrap_or_else(|| panic!("only VRL compiles:\n{script}"));
    let value = Value::from(serde_json::from_str::<Json>(event).unwrap());
    let events = batch(&[serde_json::to_string(&value).unwrap()]);
    let mut target = TargetValue { value, metadata: Value::Object(Default::default()), secrets: Default::default() };
    let expected = Runtime::default().resolve(&mut target, &reference, &TimeZone::parse("UTC").unwrap()).ok();
    let layout = Layout::new([&routine.program].into_iter());
    let reader = Reader::default();
    let mut view = View::new(&layout, &reader, "in", 0);
    view.start_run(events.get(0));
    Some([Machine::new(&Bindings::default()).run(&routine, &mut view).ok().flatten(), expected])
}

#[test]
fn the_examples_of_the_library_give_what_they_give_without_the_limits() {
    let mut compared = 0;
    for function in vrl::stdlib::all() {
        for example in function.examples().iter().filter(|example| example.deterministic && !example.skip) {
            // A script's closing `.` is not evaluated, and its clock is not the system's.
            let script = format!("{{\n{}\n}}", example.source);
            if !script.contains("now()")
                && let Some([found, expected]) = both_results(&script, example.input.unwrap_or("{}"))
            {
                assert_eq!(found, expected, "{script}");
                compared += 1;
            }
        }
    }
    assert!(compared > 400, "only {compared} examples were compared");
}

#[test]
fn checked_operations_keep_their_types_their_control_flow_and_their_error_texts() {
    let scripts = [
        "_, why = to_int(.s) + to_int(.n); why",
        "_, why = .s - .n - .n; why",
        "_, why = upcase(to_string(int!(.s) * 2)) + .n; why",
        "_, why = replace(string!(.n), .s, .s); why",
        "hour = 60 * 60; 7200 / (hour + hour)",
        "x = 1; y = (x = 5) + x; [x, y]",
        "1 + { if .n == 2 { return 7 }; 3 }",
        "1 + { if .n == 2 { abort }; 3 }",
        "t = 0; for_each([1, 2, 3]) -> |_, n| { t = t + { if n == 3 { break }; n } }; t",
        "t = []; for_each({\"a\": 1}) -> |k, _| { t = push(t, k); return null }; t",
        "for_each([1]) -> |_, _| { .x, .why = to_int(.s) }; .why",
        "[flatten(object!(del(.o)), separator: string!(.s)), exists(.o)]",
        "parse_regex!(pattern: r'(?P<x>.)', .s).x + \"!\"",
    ];
    for script in scripts {
        let [found, expected] = both_results(script, r#"{"n":2,"s":"a","o":{"p":{"q":1}}}"#).expect(script);
        assert_eq!(found, expected, "{script}");
    }
}
