//! Seeded comparisons of the native path with the interpreter.

use std::sync::Arc;

use fastrand::Rng;
use serde_json::json;

use crate::script::fuzz::{CALLS, compare, routine};
use headgate_data::event::{Batch, Builder};

fn pick<'a>(rng: &mut Rng, choices: &[&'a str]) -> &'a str {
    choices[rng.usize(..choices.len())]
}

fn batch(lines: impl Iterator<Item = String>) -> Batch {
    let lines: Vec<_> = lines.collect();
    Builder::from_lines(lines.join("\n").into(), |_, _, error| panic!("{error}")).finish(Arc::default())
}

/// Lines as programs write them, for each of [`CALLS`].
fn samples(call: usize) -> &'static [&'static str] {
    match call {
        0 | 4 => &[
            r#"10.0.0.5 - - [01/Jan/2026:00:00:00 +0000] "GET /a?b=1 HTTP/1.1" 502 29457 "-" "Mozilla/5.0 (X11; Linux)""#,
            r#"- - - [01/Jan/2026:00:00:00 +0000] "GET / HTTP/1.1" 200 1 "" "-""#,
            r#"2001:db8::1 - ann [29/Feb/2024:23:59:59 -0730] "POST /\x22q\x22 HTTP/2.0" 200 0 "https://é.example/" """#,
        ],
        1 => {
            &[r#"10.0.0.5 - bo [01/Jan/2026:10:00:00 +0100] "GET / HTTP/1.1" 304 0 "" "curl/8.5" "10.1.1.1, 10.2.2.2""#]
        }
        2 => &[
            r#"10.0.0.5 - - [01/Jan/2026:00:00:00 +0000] "GET / HTTP/1.1" 200 61 "-" "curl" 78 0.004 [shop-80] [] 10.4.0.7:80 61 0.003 200 9f2c"#,
            r#"- - al [01/Jan/2026:00:00:00 +0000] "" 400 0 "r" "-" 0 0.000 [a] [b] - - - - 00"#,
        ],
        3 => &[r#"::1 - - [2026-01-01T00:00:00.25+02:00] "GET / HTTP/1.1" 200 5 "-" "-" "2.75""#],
        5 => &[r#"host id - [10/Oct/2026:13:55:36] "GET /x.gif HTTP/1.0" 200 -"#],
        6 => &[r#"127.0.0.1 - frank [10/Oct/2026:13:55:36 -0700] "GET /x.gif HTTP/1.0" 200 2326"#],
        7 => &[
            "<34>Oct 11 22:14:15 edge-1 su[412]: 'su root' failed on /dev/pts/8",
            "Dec  1 02:00:00 edge-1 kernel: [12.5] eth0: link up",
            "<13>Feb 29 2024 10:00:00 cron[x]: ran",
            "<30>2026-01-01T00:00:00.123456+01:00 web nginx: GET /",
            "<13>1 2026-03-01T22:14:15.003Z web shop 81 ID47 - paid \"twice\"",
            r#"<165>1 - - - - - [origin ip="10.0.0.1" ip="b\]"][message a="1"][meta] hello"#,
        ],
        8 => &[
            r#"{"level":"info","n":12,"f":2.50,"message":"a \"b\"\n\u00e9","u":{"z":[1,{"k":null}],"a":true},"n":-0}"#,
            r#" {"big":18446744073709551615,"huge":123456789012345678901234567890,"e":1e-7,"":"\ud83d\ude00","id":7} "#,
            r#"[1,"two"]"#,
            "2026-01-01 INFO no JSON",
        ],
        9 | 10 => &[
            r#"time=2026-01-01T00:00:00Z level=info msg="paid \"twice\"\n\q" took=1.5ms ok empty= 'a b'='c' id=7"#,
            "the rest of the line = x the=1 the=2",
        ],
        11 => &[r#"a:1, b : "x,y" ,c,d:,a:'2'"#],
        12 => &[r#"a=1; b = 2; "c"="3; 4"; d"#],
        13 => &[r#"a=>1 b => "2 3" 'c'=>"#],
        14 => &["a 1é'b' \"2\"éc  3"],
        15 | 16 => &[r#"2026-01-01T00:00:00.5Z stdout F {"a":1}"#, "12 x é"],
        17 => &["2026-01-01T00:00:00.123456789+01:00", "2016-12-31T23:59:59Z", "0001-01-01T00:00:00.1Z"],
        18 => &["01/Jan/2026:00:00:00 +0000"],
        19 | 20 => &["2026-03-29 01:30:00.25", "2026-10-25 03:30:00", "+12026-01-01 00:00:00.000001"],
        _ => &["1767225600", "99999999999999"],
    }
}

/// A sample with a few of its characters removed, doubled or replaced by ones that matter to some parser.
fn damaged(rng: &mut Rng, sample: &str) -> String {
    const PIECES: [&str; 30] = [
        " ",
        "  ",
        "\t",
        "\n",
        "\u{a0}",
        "\u{2003}",
        "\u{feff}",
        "\"",
        "'",
        "\\",
        "-",
        "[",
        "]",
        "] \"",
        "\" \"",
        "=",
        ":",
        ",",
        ".",
        "0",
        "6",
        "2",
        "60",
        "99999999999999999999",
        "é",
        "٣",
        "+",
        "_",
        " - ",
        "",
    ];
    let mut letters: Vec<String> = sample.chars().map(String::from).collect();
    for _ in 0..rng.u8(1..4) {
        let at = rng.usize(..letters.len());
        match rng.u8(..8) {
            0..3 => letters[at] = pick(rng, &PIECES).into(),
            3..6 => letters[at] += pick(rng, &PIECES),
            6 => {
                let end = rng.usize(at..letters.len().min(at + 12));
                letters.splice(at..=end, [pick(rng, &PIECES).into()]);
            }
            _ => letters.truncate(at + 1),
        }
    }
    letters.concat()
}

fn scripts_around(call: &str) -> [String; 9] {
    let fatal = call.replacen('(', "!(", 1);
    [
        format!(". = {fatal}"),
        format!(". |= {fatal}"),
        format!(". |= object!({fatal})\ndel(.message)"),
        format!(".parsed = {call} ?? {{\"failed\": true}}"),
        format!(".parsed, why = {call}\n.failed = why != null"),
        format!("parsed, why = {call}\nif why == null {{ . = merge(., parsed) }} else {{ log(why); abort }}"),
        format!(". = merge(., object({call}) ?? {{}})\n.status = to_int(.status) ?? 0\n.pod.seen = now()"),
        format!("p = {fatal}\np.size = to_float(p.size) ?? null\ndel(p.message)\n.http = p\n.id = p.id"),
        format!(". = {call} ?? parse_logfmt(.message) ?? ."),
    ]
}

#[test]
fn each_parser_writes_what_the_interpreter_writes_or_gives_up() {
    for (number, call) in CALLS.into_iter().enumerate() {
        let mut rng = Rng::with_seed(number as u64);
        let event =
            |message: String| json!({"status": 200, "message": message, "pod": {"z": 1.0, "a": [1]}}).to_string();
        let routines: Vec<_> = scripts_around(call).iter().filter_map(|script| routine(script)).collect();
        assert!(routines.len() >= 4, "only {} scripts compile around {call}", routines.len());
        assert!(routines.iter().all(|routine| routine.native.is_some()), "{call}");
        let plain = routine(&format!(".parsed = {call} ?? null")).unwrap();
        let clean = batch(samples(number).iter().map(|sample| event(sample.to_string())));
        assert_eq!(compare(&plain, &clean), clean.len(), "{call} leaves a clean line to the interpreter");
        let mut lines = |count| {
            batch(
                (0..count)
                    .map(|_| pick(&mut rng.fork(), samples(number)))
                    .collect::<Vec<_>>()
                    .into_iter()
                    .map(|sample| event(damaged(&mut rng, sample))),
            )
        };
        assert!(compare(&plain, &lines(2_500)) > 100, "{call}");
        for routine in routines {
            compare(&routine, &clean);
            compare(&routine, &lines(60));
        }
    }
}

fn expression(rng: &mut Rng, depth: u32) -> String {
    let place = pick(rng, &[".a", ".b", ".c", ".d", ".new", ".a.b", ".b[0]", ".c.b[1]", "local.b"]);
    let mut inner = rng.fork();
    let mut inner = || expression(&mut inner, depth + 1);
    let casts =
        ["string", "int", "float", "bool", "object", "to_string", "to_int", "to_float", "downcase", "upcase", "strlen"];
    match rng.u8(..if depth < 2 { 22 } else { 5 }) {
        ..3 => place.into(),
        3 => {
            pick(rng, &["1", "0", "2.5", "null", "true", "false", "\"Ab\"", "\"\"", "s'b'", "9007199254740993"]).into()
        }
        4 => pick(rng, &["local", "local", "now()", "."]).into(),
        5 | 6 => format!("({} {} {})", inner(), pick(rng, &["==", "!=", "||"]), inner()),
        7..11 => {
            let code = pick(rng, &["<", "<=", ">", ">=", "+", "-", "*", "/", "&&"]);
            format!("(({place} {code} {}) ?? {})", pick(rng, &[".a", ".b", ".c", "2", "\"B\"", "0.5"]), inner())
        }
        11 => format!("({}({place}) ?? {})", pick(rng, &casts), inner()),
        12 => format!("{}!({place})", pick(rng, &casts)),
        13 => format!("({}({place}, .c) ?? null)", pick(rng, &["contains", "starts_with", "ends_with"])),
        14 => format!("{}({})", pick(rng, &["exists", "!exists"]), target(rng)),
        15 => format!("{}({place})", pick(rng, &["is_null", "is_string", "is_object"])),
        16 => format!("del({})", target(rng)),
        17 => format!("{{\"b\": {}, \"a\\n\": {}}}", inner(), inner()),
        18 => format!("[{}, {}]", inner(), inner()),
        19 => format!("(merge({place}, {{\"z\": {}}}) ?? {})", inner(), inner()),
        20 => format!("(parse_json({place}) ?? {})", inner()),
        _ => format!("{{ if {place} == .d {{ {} }} else {{ {} }} }}", pick(rng, &["abort", "1", ".c = 2"]), inner()),
    }
}

fn target(rng: &mut Rng) -> &'static str {
    pick(rng, &[".a", ".b", ".c", ".new", ".a.b", ".c.z.y", "local.b"])
}

fn statement(rng: &mut Rng) -> String {
    let value = expression(rng, 0);
    match rng.u8(..14) {
        0 => format!("del({})", target(rng)),
        1 => format!("if {value} == true {{ abort }}"),
        2 => format!("local = {value}"),
        3 => format!(". |= {{\"b\": {value}}}"),
        4 => format!(". = {}", pick(rng, &["object(.a) ?? .", "merge(., object(.c) ?? {})", "{\"d\": .d, \"a\": .a}"])),
        5 => {
            let function = pick(rng, &["to_int", "to_float", "to_string", "string", "int", "float", "upcase"]);
            format!("{}, {} = {function}(.b)", target(rng), pick(rng, &["_", "local", ".why"]))
        }
        _ => format!("{} = {value}", target(rng)),
    }
}

#[test]
fn random_scripts_write_what_the_interpreter_writes_or_give_up() {
    const VALUES: [&str; 24] = [
        "null",
        "true",
        "false",
        "0",
        "2",
        "-7",
        "2.50",
        "3e2",
        "1e308",
        "9007199254740992",
        "123456789012345678901234567890",
        "\"\"",
        "\"Ab\"",
        "\"b\"",
        "\"12\"",
        "\"1e999\"",
        r#""İ\n\u00e9""#,
        r#""{\"z\":2.50,\"b\":[1]}""#,
        "{\"b\":[1]}",
        "{}",
        "[2.50, {\"b\": 1e999}]",
        r#"{"z": 2.50, "\u0062": [1, "\u0041b"], "d": {"y": 1}}"#,
        r#"{"z": {"y": 2, "y": 1}, "b": 2}"#,
        r#"{"b": 1, "b": 2}"#,
    ];
    let mut taken = 0;
    for seed in 0..2_500 {
        let mut rng = Rng::with_seed(seed);
        let statements: Vec<_> = (0..1 + seed % 3).map(|_| statement(&mut rng)).collect();
        let ending = if seed % 5 == 0 { "\n." } else { "" };
        let script = format!("local = .d\n{}{ending}", statements.join("\n"));
        let Some(routine) = routine(&script) else { continue };
        assert!(routine.native.is_some(), "{script}");
        let event = |_| {
            let names = ["d", "a", "c", pick(&mut rng, &["b", "b", "b", "b", r"\u0062", "a"])];
            let members = names.map(|name| format!("\"{name}\":{}", pick(&mut rng, &VALUES)));
            format!("{{{}}}", members.join(pick(&mut rng, &[",", " , "])))
        };
        taken += compare(&routine, &batch((0..20).map(event)));
    }
    assert!(taken > 20_000, "the native path took only {taken} runs");
}

#[test]
fn a_value_that_doubles_is_left_to_the_limits_of_the_interpreter() {
    let events = batch([r#"{"a":"text"}"#.to_owned()].into_iter());
    for step in ["a = a + a\n", "b = [b, b]\n"] {
        let few = routine(&format!("a = string!(.a)\nb = .a\n{}.out = [a, b]", step.repeat(3))).unwrap();
        assert_eq!(compare(&few, &events), 1);
    }
    let many = routine(&format!("a = string!(.a)\n{}.out = a", "a = a + a\n".repeat(40))).unwrap();
    assert_eq!(compare(&many, &events), 0);
}
