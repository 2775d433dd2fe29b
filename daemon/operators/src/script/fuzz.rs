//! Holds the native path to the interpreter. For any script and event, it must write the same bytes or give up.

use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock};

use super::compile::{Environment, Routine};
use super::machine::{Bindings, Machine};
use super::native::Runner;
use super::sections::Section;
use super::target::{Layout, View};
use super::values::Reader;
use headgate_data::event::{Batch, Builder, Event, OUT, Output, json};
use headgate_model::plan::{Diagnostics, SourceText};

/// Each native parser, with its options.
pub(super) const CALLS: [&str; 22] = [
    r#"parse_nginx_log(.message, "combined")"#,
    r#"parse_nginx_log(.message, format: "main")"#,
    r#"parse_nginx_log(.message, "ingress_upstreaminfo")"#,
    r#"parse_nginx_log(.message, "combined", timestamp_format: "%+")"#,
    r#"parse_apache_log(.message, "combined")"#,
    r#"parse_apache_log(.message, "common", "%d/%b/%Y:%T")"#,
    "parse_common_log(.message)",
    "parse_syslog(.message)",
    "parse_json(.message)",
    "parse_logfmt(.message)",
    "parse_key_value(.message)",
    r#"parse_key_value(.message, ":", ",")"#,
    r#"parse_key_value(.message, field_delimiter: "; ", whitespace: "strict")"#,
    r#"parse_key_value(.message, key_value_delimiter: "=>", accept_standalone_key: false)"#,
    r#"parse_key_value(.message, " ", "é", "strict", false)"#,
    r"parse_regex(.message, r'^(?P<time>\S+) (?P<stream>\S+) (?:(?P<tag>[FP]) )?(?P<message>.*)$')",
    r"parse_regex(.message, r'(?P<b>\d+)(\.(?P<a>\d+))?', numeric_groups: false)",
    r#"parse_timestamp(.message, "%+")"#,
    r#"parse_timestamp(.message, "%d/%b/%Y:%T %z")"#,
    r#"parse_timestamp(.message, format: "%F %T%.f")"#,
    r#"parse_timestamp(.message, "%F %T%.f", timezone: "Europe/Berlin")"#,
    r#"parse_timestamp(.message, "%s")"#,
];

/// The first byte chooses a parser, and the rest is the text to parse. Panics if it finds a difference.
pub fn log_lines(input: &[u8]) {
    static ROUTINES: LazyLock<Vec<Routine>> = LazyLock::new(|| {
        let script =
            |call| format!("parsed, why = {call}\n.failed = why != null\n. |= object(parsed) ?? {{\"v\": parsed}}");
        let plain = |call| format!(".parsed, why = {call}\n.failed = why != null");
        CALLS.iter().filter_map(|call| routine(&script(call)).or_else(|| routine(&plain(call)))).collect()
    });
    assert_eq!(ROUTINES.len(), CALLS.len());
    let Some((&choice, text)) = input.split_first() else { return };
    let mut events = Builder::default();
    events
        .push_members(0, |row| row.add_with("message", |out| json::write_string(out, &String::from_utf8_lossy(text))));
    compare(&ROUTINES[usize::from(choice) % CALLS.len()], &events.finish(Arc::default()));
}

pub(super) fn routine(script: &str) -> Option<Routine> {
    let file = Arc::new(SourceText { path: "script".into(), text: script.into() });
    let mut diagnostics = Diagnostics::default();
    let defaults = BTreeMap::new();
    let section = Section::parse("script", script, (&file, Default::default()), &defaults, &mut diagnostics)?;
    Environment { ports: vec!["out".into()], ..Environment::default() }.compile(&section, &mut diagnostics)
}

/// Runs both paths on each event, and returns for how many the native one has not given up.
pub(super) fn compare(routine: &Routine, events: &Batch) -> usize {
    let bindings = Bindings::default();
    let (layout, reader) = (Layout::new([&routine.program].into_iter()), Reader::for_one_run());
    let mut view = View::new(&layout, &reader, "in", 0);
    let mut machine = Machine::new(&bindings);
    let new_runner = || routine.native.as_ref().and_then(|program| Runner::new(program, &bindings, 0));
    let Some(mut runner) = new_runner() else { return 0 };
    let mut taken = 0;
    for event in events.iter() {
        let [mut native, mut interpreted] = [(); 2].map(|()| Output::new("script", events, &[true]));
        let has_run = runner.run(event, &mut native).is_some();
        let shown = String::from_utf8_lossy(event.bytes());
        let native = sent(native);
        if !has_run {
            assert!(native.is_empty(), "a run that gave up has sent something:\n{}\n{shown}", routine.text);
            runner = new_runner().unwrap_or(runner);
            continue;
        }
        view.start_run(Some(event));
        let outcome = machine.run(routine, &mut view).and_then(|value| value.map_or(Ok(()), |_| view.send_event(OUT)));
        let outcome = outcome.and_then(|()| view.deliver(Some(event), &mut interpreted));
        assert_eq!(Ok(native), outcome.map(|()| sent(interpreted)), "\n{}\n{shown}", routine.text);
        taken += 1;
    }
    taken
}

/// The text of each event, and then its members as its index finds them.
fn sent(output: Output) -> Vec<String> {
    let batch = output.finish().remove(OUT).batch.unwrap_or_default();
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
    let members = |event: Event| -> Vec<_> {
        event.members().map(|(key, _)| format!("{key}: {:?}", event.field(&key).map(text))).collect()
    };
    batch.iter().flat_map(|event| std::iter::once(text(event.bytes())).chain(members(event))).collect()
}

#[test]
fn the_seeds_and_past_findings_pass() {
    headgate_data::seeds::replay("log_lines", log_lines);
}
