//! Input past a limit costs only itself.

use crate::support::*;

const COPY: &str = "
sources: {in: {type: stdin}}
sinks: {out: {type: stdout, from: in}, dead: {type: file, from: in.err, path: dead.jsonl}}";

#[test]
fn an_event_that_is_too_large_or_too_deep_goes_to_err() {
    let sandbox = Sandbox::new();
    let nested = |depth: usize| format!("{{\"id\":1,\"a\":{}{}}}\n", "[".repeat(depth - 1), "]".repeat(depth - 1));
    let input = [
        numbered(0..1),
        format!("{{\"a\":\"{}\"}}\n", "x".repeat(17 << 20)),
        nested(128),
        nested(129),
        nested(1_000_000),
        numbered(2..3),
    ];
    assert!(
        sandbox.run(COPY, input.concat(), 0).stdout == [&input[0], &input[2], &input[5]].map(String::as_str).concat()
    );
    let errors = sandbox.events("dead.jsonl");
    assert_eq!(errors.iter().map(|error| &error["position"]["line"]).collect::<Vec<_>>(), [2, 4, 5]);
    assert_has(errors[0]["error"].as_str().unwrap(), "larger than max_event_size");
    assert_has(errors[2]["error"].as_str().unwrap(), "deeper than 128");
    assert!(errors[0].to_string().len() < 2_000);
}

#[test]
fn a_config_that_is_too_large_or_too_deep_is_refused() {
    let sandbox = Sandbox::new();
    let filter =
        |condition: String| format!("{COPY}\noperators: {{f: {{type: filter, from: in, where: '{condition}'}}}}");
    let laughs: String =
        (1..12).map(|level| format!("  v{level}: &v{level} [{}]\n", format!("*v{},", level - 1).repeat(9))).collect();
    for (config, why) in [
        (format!("{COPY}\n#{}", "x".repeat(16 << 20)), "larger than 16 MiB"),
        (filter(format!("{}1{}", "(".repeat(100_000), ")".repeat(100_000))), "1,000"),
        (filter(vec!["id"; 100_000].join("+")), "1,000"),
        (format!("{COPY}\nvariables: {{v: {}", "[".repeat(100_000)), "p.yaml:4"),
        (format!("{COPY}\nvariables:\n  v0: &v0 x\n{laughs}"), "values"),
    ] {
        assert_has(&sandbox.run(&config, "", 2).stderr, why);
    }
    assert_eq!(sandbox.run(&filter(format!("{} > 0", vec!["id"; 900].join("+"))), "{\"id\":1}", 0).events().len(), 1);
}

#[test]
fn a_control_message_with_too_many_variables_is_refused_whole() {
    let sandbox = Sandbox::new();
    let many: Value = (0..1_001).map(|number| (format!("v{number}"), 1)).collect();
    let config = "
variables: {v0: 0}
sources: {in: {type: inline, events: [{}]}, knobs: {type: file, path: knobs.jsonl}}
operators: {m: {type: map, from: in, control: knobs, set: {v: $v0}}}
sinks: {out: {type: stdout, from: m}}";
    sandbox.write("knobs.jsonl", many.to_string());
    let done = sandbox.run(config, "", 3);
    assert_eq!(done.events(), [json!({"v": 0})]);
    assert_has(&done.stderr, "at most 1,000 variables");
}

#[test]
fn a_query_cannot_nest_a_row_deeper_than_input_may_be() {
    let event = |levels: usize| format!("{{\"x\":{}{}}}\n", "[".repeat(levels), "]".repeat(levels));
    let config = "sources: {logs: {type: stdin}}
operators: {wrap: {type: sql, query: 'SELECT ARRAY[x] AS x FROM logs'}}
sinks: {out: {type: stdout, from: wrap}}";
    let done = Sandbox::new().run(config, event(126) + &event(127), 3);
    assert_eq!(done.stdout, event(127));
    assert_has(&done.stderr, "nested deeper than 128 levels");
}

#[test]
fn a_wide_event_is_written_as_csv_like_a_narrow_one() {
    for width in [3, 2_000] {
        let names = || (2..width).map(|column| format!("c{column}"));
        let members: String = names().map(|name| format!(",\"{name}\":null")).collect();
        let config = "sources: {logs: {type: stdin}}\nsinks: {out: {type: stdout, from: logs, codec: csv}}";
        let input = format!("{{\"a\":\"=1,2\",\"b\":-1{members}}}\n{{\"new\":1{members}}}\n");
        let (done, header) = (Sandbox::new().run(config, input, 3), names().collect::<Vec<_>>().join(","));
        assert_eq!(done.stdout, format!("a,b,{header}\n\"'=1,2\",-1{}\n", ",".repeat(width - 2)));
        assert_has(&done.stderr, "no column `new`");
    }
}
