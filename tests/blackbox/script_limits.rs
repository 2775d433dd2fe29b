//! No event and no script may crash or hang the daemon. The daemon's memory is capped wherever an event tries to.

use std::io::Write;
use std::panic::{AssertUnwindSafe, catch_unwind};

use fastrand::Rng;
use rustix::process::{Resource, Rlimit, prlimit};
use vrl::prelude::{Function, Parameter, kind};

use crate::support::*;

/// Starts a daemon whose script has these sections, and lets it grow by 1 GiB.
fn start_capped(sections: Value) -> Sandbox {
    let mut sandbox = Sandbox::new();
    sandbox.write("script.yaml", sections.to_string());
    sandbox.start(
        "daemon: {workers: 1}
sources: {in: {type: file, path: in.jsonl, follow: true}}
operators: {s: {type: script, from: in, script_file: script.yaml}}
sinks: {out: {type: file, from: [s, s.err], path: out.jsonl}}",
    );
    let sizes = std::fs::read_to_string(format!("/proc/{}/statm", sandbox.pid())).unwrap();
    let cap = sizes.split(' ').next().unwrap().parse::<u64>().unwrap() * 4_096 + (1 << 30);
    for (resource, limit) in [(Resource::As, cap), (Resource::Core, 0)] {
        prlimit(Some(sandbox.pid()), resource, Rlimit { current: Some(limit), maximum: Some(limit) }).unwrap();
    }
    sandbox
}

/// Sends the events, and returns what left by `out` and `err` for them.
fn send(sandbox: &Sandbox, what: &str, events: &[Value]) -> Vec<Value> {
    let start = sandbox.text("out.jsonl").len();
    eprintln!("{what}");
    sandbox.append("in.jsonl", events.iter().map(|event| format!("{event}\n")).collect::<String>());
    until(|| {
        assert!(is_running(sandbox.pid()), "{what}:\n{}", sandbox.text("log"));
        sandbox.text("out.jsonl")[start..].matches('\n').count() == events.len()
    });
    parse_lines(&sandbox.text("out.jsonl")[start..])
}

/// Each line is a script, and part of the error that it must end in. `n` is 2,000,000,000, `long` is 100,000 letters,
/// and `list` has 10,000 strings.
const EXCESSES: &str = r#"
    parse_ruby_hash!("{a: " + "[" * 200000) => nested deeper
    parse_ruby_hash!("{a: " + "[']'," * 200000) => nested deeper
    parse_ruby_hash!("{a: " + "[" * 900 + long * 20) => longer than
    parse_xml!("<a>" * 200000).a => nested deeper
    parse_xml!("<a b='/>'><!-- </a> --><![CDATA[</a>]]>" * 20000) => nested deeper
    parse_xml!("<a>" + "<b c='1'/>" * 10000 + "</a>", attr_prefix: long) => take more than
    parse_groks!("{a: " + "[" * 200000, ["%{data:x:rubyhash}"]) => at most 4,000
    parse_groks!("<a>" * 200000, ["%{x}"], aliases: {"x": "%{data:x:xml}"}) => at most 4,000
    parse_groks!("a." * 300000 + "a=1", ["%{data::keyvalue}"]) => 16,000 dots
    parse_groks!("{\"" + "a\\u002e" * 300000 + "a\":1}", ["%{data::json}"]) => 16,000 dots
    parse_groks!("{\"a[2000000000].b\": 1}", ["%{data:x:json}"]) => too many items
    parse_groks!("{\"a" + "[0]" * 300000 + "\": 1}", ["%{data:x:json}"]) => too many items
    parse_groks!("a%5B2000000000%5D=1", ["%{data:x:querystring}"]) => too many items
    parse_yaml!("a: &a " + long + "\nb: [" + "*a," * 10000 + "]") => take more than
    parse_yaml!("[" * 200000) => too long
    parse_json!("[" + "{\"\":0}," * 2000000) => take more than
    parse_influxdb!("m,t=" + long + " " + "f=1," * 10000 + "g=1") => take more than
    parse_duration!("1s" * 500000, "s") => too long
    parse_logfmt!("a " * 500000) => too long
    parse_regex_all!(long * 10, r'') => take more than
    unflatten(set!({}, ["." * 1000000], 1)) => nested deeper
    unflatten({"a": 1, "b": 2}, slice!(long, 0, 0)) => not empty
    flatten(set!({}, [long], object_from_array(list, map_values(range!(0, 10000)) -> |i| { to_string(i) }))) => take more than
    flatten(set!({}, split("a" * 900, ""), 1), long) => take more than
    encode_logfmt(set!({}, [long], list)) => longer than
    encode_json(set!({}, split("a" * 900, ""), split(long, "")), pretty: true) => longer than
    set!({}, split(long, ""), 1) => nested deeper
    set!([], [n], 1) => 1,000,000 items
    set!(data: 1, value: {}, path: ["a", 0 - n]) => 1,000,000 items
    set!([], [-900000], 1) => too long
    both = {"list": list, "long": long}; unnest(both.list) => take more than
    zip(slice!(list, 0, 0)) => no lists
    format_number(1.5, n) => `scale`
    format_number(1.5, -1) => `scale`
    replace(long, "a", long) => longer than
    replace(long, r'.+', "$0" * 10000) => longer than
    sieve("a-" * 10000, r'a', long) => longer than
    join!(list, long) => longer than
    chunks(long * 100, 1) => take more than
    find(long * 20, long * 10 + "b") => too long
    decode_gzip!(encode_gzip(long * 10) * 2000) => longer than
    decode_zstd!(encode_zstd(long * 10) * 2000) => longer than
    decode_zlib!(decode_base64!(.zlib)) => longer than
    decode_snappy!(decode_base16!("ffffffff0f00")) => longer than
    decode_lz4!(decode_base16!("ffffffff00"), prepended_size: true) => longer than
    decode_lz4!("a", buf_size: n) => `buf_size`
    encode_punycode!("é" * 100000, validate: false) => longer than 4 KiB
    strip_ansi_escape_codes(decode_base16!("81") * 1000000) => too long
    long * n => longer than
    x = long; for_each(list) -> |_, _| { x = x + x } => longer than
    x = long; for_each(list) -> |_, _| { x = "{{ x }}{{ x }}" } => take more than
    x = [long]; for_each(list) -> |_, _| { x = [x, x] } => take more than
    x = []; for_each(list) -> |_, _| { x = [x] } => nested deeper
    map_values(list) -> |_| { long } => take more than
    map_values([["a"]], recursive: true) -> |item| { [item] } => nested deeper
    map_values([[1]], recursive: true) -> |_| { [[1]] } => nested deeper
    replace_with(long, r'a') -> |_| { long } => take more than
    n * n * n => : *: the result overflows
    n * n * 2 + n * n => overflows
    0 - n * n * 2 - n * n => overflows
    abs(-9223372036854775807 - 1) => overflows
"#;

#[test]
fn an_event_that_would_exhaust_the_stack_or_the_memory_goes_to_err() {
    let cases: Vec<_> = EXCESSES.lines().filter_map(|line| line.trim().rsplit_once(" => ")).collect();
    let mut script = String::from("n = int!(.n); long = \"a\" * 100000; list = split(\"a\" * 9998, \"\")\n");
    for (id, (case, _)) in cases.iter().enumerate() {
        script += &format!("if .id == {id} {{ {case} }}\n");
    }
    let sandbox = start_capped(json!({"script": script}));
    let mut zlib = flate2::write::ZlibEncoder::new(Vec::new(), flate2::Compression::fast());
    zlib.write_all(&vec![0; 65 << 20]).unwrap();
    let zlib = openssl::base64::encode_block(&zlib.finish().unwrap());
    let mut wrong = Vec::new();
    for (id, (case, why)) in cases.iter().enumerate() {
        let event = json!({"id": id, "n": 2_000_000_000, "zlib": case.contains("zlib").then_some(&zlib)});
        let error = send(&sandbox, case, &[event])[0]["error"].to_string();
        if !error.contains(why) {
            wrong.push(format!("{case}: {error:.300}"));
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
    assert_eq!(send(&sandbox, "a good event", &[json!({"n": 1})]), [json!({"n": 1})]);
}

#[test]
fn input_just_within_the_limits_is_taken() {
    let script = r#"
        deep = [
          parse_ruby_hash!("{a: " + "[" * 990 + "]" * 990 + ", b: '" + "[" * 5000 + "'}"),
          parse_xml!("<a>" * 990 + "<b/><c></c>" * 2000 + "</a>" * 990),
          parse_groks!("{a: " + "[" * 3990 + "]" * 3990 + "}", ["%{data:x:rubyhash}"]),
          parse_groks!("<a>" * 3990 + "</a>" * 3990, ["%{data:x:xml}"]),
          map_values(split("a" * 2000, ""), recursive: true) -> |item| { [[item]] },
          parse_groks!("a." * 15990 + "a=1", ["%{data::keyvalue}"]),
          parse_groks!("[1740848645][INFO] sshd[4000000]: {\"m\":\"at [1740848645].\"}", ["%{data}: %{data::json}"]),
          parse_yaml!("a: &a [1]\nb: *a"),
        ]
        long = "a" * 1000000
        . = {"lengths": [length(deep), length(replace(long + "b", "b", long)), length(set!([], [100000], 1))]}"#;
    let sandbox = start_capped(json!({"script": script}));
    assert_eq!(send(&sandbox, "large values", &[json!({})]), [json!({"lengths": [8, 2_000_000, 100_001]})]);
}

/// Values for the fuzzer, by the type of parameter that takes them. They are made by the script, to keep events small.
const POOLS: [(u16, &str); 6] = [
    (
        kind::BYTES,
        r#""", ".", "a", " ", "=", "%c" * 9000, "$0" * 9000, "a" * 50000, "." * 50000, "[" * 50000, "{\"a\":" * 20000,
        "<a>" * 30000, "(" * 50000, "\"" * 20000, "\\" * 20000, "a=" * 9000, "a." * 30000 + "a=1", "1," * 9000, "9" * 9000,
        "- " * 3000, "é" * 9000, "xn--" + "9" * 9000, "a[" * 30000 + "=1", "=?utf-8?b?" * 2000, "<1>1 - - - - - " + "[a " * 9000,
        "CEF:0|a|b|c|d|e|f|" + "a=b " * 2000, "1e999999999", "(a{999}){999}", decode_base16!("81") * 50000,
        decode_base16!("9b00000000ffffffff"), decode_base16!("bb00000000ffffffff"), decode_base16!("5b00000000ffffffff"),
        decode_base16!("ffffffff0f"), encode_gzip("a" * 100000) * 2000"#,
    ),
    (kind::INTEGER, "0, 1, -1, 64, 1000000, 2000000000, -2000000000, 9223372036854775807, -9223372036854775807 - 1"),
    (kind::FLOAT, "0.0, -0.5, pow!(10, 308), pow!(10, -308)"),
    (kind::BOOLEAN, "true, false"),
    (
        kind::ARRAY,
        r#"[], [[]], [2000000000], [-2000000000], ["a", 9223372036854775807], split("a" * 30000, ""), [{"key": "", "value": 1}],
        set!([], map_values(range!(0, 900)) -> |_| { 0 }, 1), ["a" * 50000, "b" * 50000]"#,
    ),
    (
        kind::OBJECT,
        r#"{}, {"": {"": null}, "a": []}, set!({}, ["." * 200000], 1), set!({}, split("a" * 900, ""), 1),
        set!({}, ["a" * 100000], split("a" * 20000, ""))"#,
    ),
];

/// The ways to write an argument: first from the pools, and then as the constants that some parameters need.
fn spellings(parameter: &Parameter, place: usize) -> Vec<String> {
    let drawn = format!("get!(state, array!(.draws[{place}]))");
    let mut all =
        vec![format!("to_regex!({drawn})"), drawn.clone(), format!("array!({drawn})"), format!("object!({drawn})")];
    if parameter.kind & kind::TIMESTAMP != 0 {
        all.push("t'9999-12-31T23:59:59Z'".into());
    }
    all.extend(parameter.enum_variants.into_iter().flatten().map(|variant| format!("{:?}", variant.value)));
    let groks = r#"["%{data:x:array} %{data::keyvalue}", "%{data:x:array(\"[]\")}", "%{data::keyvalue}"]"#;
    all.extend([".draws", "[r'a|']", groks, "\"%{GREEDYDATA:x}\"", "\"combined\"", "r'(?P<x>.?)'"].map(String::from));
    if parameter.kind != kind::REGEX {
        all.remove(0);
    }
    all
}

/// A call that compiles and has as many of the function's arguments as can be given.
fn call_of(function: &dyn Function, library: &[Box<dyn Function>]) -> String {
    let name = function.identifier();
    let closure = match function.closure().map(|closure| closure.inputs[0].variables.len()) {
        Some(1) => " -> |item| { encode_json(item) }",
        Some(_) => " -> |_, _| { true }",
        None => "",
    };
    let call = |arguments: &str| format!("{name}!({}){closure}", arguments.trim_start_matches(", "));
    // Some functions panic on a constant of the wrong type.
    let compiles = |arguments: &String| {
        let script = format!("state = .s\n{}", call(arguments));
        catch_unwind(AssertUnwindSafe(|| vrl::compiler::compile(&script, library).is_ok())).unwrap_or(false)
    };
    let extended = |arguments: &str, place: usize| {
        let parameter = &function.parameters()[place];
        let spellings = spellings(parameter, place).into_iter();
        spellings.map(|value| format!("{arguments}, {}: {value}", parameter.keyword)).collect::<Vec<_>>()
    };
    let (required, optional): (Vec<_>, Vec<_>) =
        (0..function.parameters().len()).partition(|&place| function.parameters()[place].required);
    let mut candidates = vec![String::new()];
    for place in required {
        candidates = candidates.iter().flat_map(|arguments| extended(arguments, place)).collect();
    }
    let mut arguments = candidates.into_iter().find(compiles).unwrap_or_else(|| panic!("no call of {name} compiles"));
    for place in optional.into_iter().filter(|&place| function.parameters()[place].keyword != "alias_sources") {
        arguments = extended(&arguments, place).into_iter().find(compiles).unwrap_or(arguments);
    }
    call(&arguments)
}

/// `SEED` picks other arguments, and `CALLS` says how often each function is called.
#[test]
fn every_function_survives_hostile_arguments() {
    let setting = |name, default| std::env::var(name).map_or(default, |text: String| text.parse().unwrap());
    let mut rng = Rng::with_seed(setting("SEED", 0));
    let library = vrl::stdlib::all();
    let mut script = String::new();
    // `log` would fill the log, and is linear in its argument.
    let functions: Vec<_> = library.iter().filter(|function| function.identifier() != "log").collect();
    for function in &functions {
        script += &format!("if .f == \"{}\" {{ {} }}\n", function.identifier(), call_of(function.as_ref(), &library));
    }
    let pools = format!("[{}]", POOLS.map(|(_, values)| format!("[{values}]")).join(", "));
    let pool_sizes = "if .f == null { .sizes = map_values(array!(state)) -> |pool| { length!(pool) } }";
    let state = format!("get!({{\"all\": {pools}}}, [\"all\"])");
    let sandbox = start_capped(json!({"state": state, "script": script + pool_sizes}));
    let sizes = send(&sandbox, "the pools", &[json!({})]).remove(0);
    let sizes: Vec<usize> = serde_json::from_value(sizes["sizes"].clone()).unwrap_or_else(|_| panic!("{sizes}"));
    let mut succeeded = 0;
    for function in &functions {
        let mut events = Vec::new();
        for _ in 0..setting("CALLS", 10) {
            let draw = |parameter: &Parameter| {
                let fitting: Vec<_> = (0..POOLS.len()).filter(|&pool| POOLS[pool].0 & parameter.kind != 0).collect();
                let pool = rng.choice(fitting).unwrap_or(0);
                [pool, rng.usize(..sizes[pool])]
            };
            let draws: Vec<_> = function.parameters().iter().map(draw).collect();
            events.push(json!({"f": function.identifier(), "draws": draws}));
        }
        let results = send(&sandbox, &json!(events).to_string(), &events);
        succeeded += usize::from(results.iter().any(|result| result["error"].is_null()));
    }
    assert!(succeeded > functions.len() / 2, "only {succeeded} functions ever took their arguments");
}

fn with_script(options: &str) -> String {
    format!(
        "sources: {{in: {{type: stdin}}}}
operators: {{s: {{type: script, from: in, {options}}}}}
sinks: {{out: {{type: stdout, from: s}}, dead: {{type: file, from: s.err, path: dead.jsonl}}}}"
    )
}

/// Runs practically for ever if `.n` is 100,000. The `??` must not catch a timeout.
const SLOW: &str = "script: 'ns = range!(0, int!(.n)); .done = { for_each(ns) -> |_, _| { for_each(ns) -> |_, _| { 1 } }; to_int(.n) } ?? 0'";

#[test]
fn a_run_past_its_timeout_costs_only_its_event() {
    for state in ["", "state: '0', "] {
        let sandbox = Sandbox::new();
        let done = sandbox.run(
            &with_script(&format!("timeout: 1s, {state}{SLOW}")),
            "{\"n\":1}\n{\"n\":100000}\n{\"n\":2}\n",
            0,
        );
        assert_eq!(column(&done.events(), "done"), [1, 2]);
        let dead = sandbox.events("dead.jsonl").remove(0);
        assert_eq!(dead["event"], json!({"n": 100_000}));
        assert_eq!(dead["error"], "script: it ran for longer than its `timeout` of 1s");
    }
    assert_has(&Sandbox::new().run(&with_script("timeout: 0s, script: ."), "", 2).stderr, "at least 1ms");
}

#[test]
fn a_script_that_runs_on_shows_in_the_status_and_the_health_check() {
    let mut sandbox = Sandbox::new();
    sandbox.start(&with_script(SLOW).replace("stdin", "file, path: in.jsonl, follow: true"));
    assert_eq!(sandbox.api("GET /health", "").0, 200);
    sandbox.append("in.jsonl", "{\"n\":100000}\n");
    until(|| sandbox.api("GET /health", "").0 == 503);
    assert_has(&sandbox.cli("status"), "working on one batch");
}

#[test]
fn an_integer_overflow_goes_to_err_with_and_without_state() {
    let input = "{\"id\":9223372036854775807}\n{\"id\":1}\n";
    for options in ["script: '.id = int!(.id) + 1'", "state: '1', script: 'state = state + int!(.id); .id = state'"] {
        let sandbox = Sandbox::new();
        assert_eq!(ids(&sandbox.run(&with_script(options), input, 0).events()), [2]);
        assert_has(&sandbox.text("dead.jsonl"), "line 1: +: the result overflows a 64-bit integer");
    }
}

#[test]
fn deep_scripts_compile_and_those_that_would_exhaust_the_compiler_are_refused() {
    let run = |script: &str, status| {
        Sandbox::new().run(&with_script(&format!("script: {}", json!(script))), "{\"id\":1}\n", status)
    };
    let closures = "for_each([1]) -> |_, _| { ".repeat(30) + ".id = 2" + &" }".repeat(30);
    let calls = format!(".id = length({}[]{})", "push(".repeat(30), ", 1)".repeat(30));
    let sum = format!("n = int!(.id); .id = n{}", " + n".repeat(99));
    let far_reads = "del(.a[-2000000000]); del(.b[2000000000]); .x = [.a[-2000000000], .a[2000000000]]";
    for (script, id) in [(&*closures, 2), (&calls, 30), (&sum, 100), (far_reads, 1)] {
        assert_eq!(ids(&run(script, 0).events()), [id]);
    }
    let refused = [
        (".a[2000000000] = 1".into(), "an assigned index"),
        ("x = []; x[-100000], _ = to_int(.a)".into(), "an assigned index"),
        (".a".repeat(200) + " = 1", "128 steps"),
        (".a".repeat(50_000), "1,000 steps"),
        (format!("x = \"a\"; .a = \"{}\"", "{{x}}".repeat(20_000)), "500 parts"),
        ((0..10_000).map(|n| format!(".f{n} = 1\n")).collect(), "too many different fields"),
    ];
    for (script, why) in refused {
        assert_has(&run(&script, 2).stderr, why);
    }
}
