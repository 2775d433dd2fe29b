//! What `status` says of why nothing is coming out, and what `check` offers to a CI job.

use crate::support::*;

fn says(lines: &str, nodes: &str, expected: &[&str]) -> Sandbox {
    let mut sandbox = Sandbox::new();
    sandbox.write("in.jsonl", lines);
    sandbox.start(&format!("sources: {{logs: {{type: file, path: in.jsonl, follow: true}}}}\n{nodes}"));
    until(|| {
        let status = sandbox.cli("status");
        expected.iter().all(|part| status.contains(part))
    });
    sandbox
}

#[test]
fn bad_lines_are_explained_without_a_data_dir_and_a_dead_letter_is_no_delivery() {
    let sinks = "sinks: {out: {type: discard, from: logs}, dead: {type: discard, from: logs.err}}";
    let sandbox =
        says(&"plain\n".repeat(500), sinks, &["p: nothing is coming out", "`logs` sent 500 of 500 events to `err`: "]);
    let recent = sandbox.node("logs")["recent_errors"].take();
    assert_eq!((recent.as_array().unwrap().len(), &recent[0]["input"]), (10, &json!("plain")));
    assert_has(recent[0]["place"].as_str().unwrap(), "in.jsonl:500");
}

#[test]
fn an_operator_that_collects_is_told_from_one_that_drops() {
    let through = |operator: &str| format!("operators: {{o: {operator}}}\nsinks: {{out: {{type: discard, from: o}}}}");
    let collects = through("{type: script, from: logs, state: '{\"n\": 0}', script: 'state.n = state.n + 1; abort'}");
    says(&numbered(0..9), &collects, &["p: collecting"]);
    let drops = through("{type: script, from: logs, script: abort}");
    says(&numbered(0..9), &drops, &["nothing is coming out", "`o` takes events, and passes none on"]);
    let unmatched = through("{type: filter, from: logs, where: id < 0}");
    says(&numbered(0..9), &unmatched, &["nothing is coming out", "`o` sends its events to a port that has no link"]);
    let sandbox = says(&numbered(0..9), &through("{type: map, from: logs}"), &["p: running"]);
    until(|| ["files_followed", "build_info"].map(|name| sandbox.metric(name, &[])) == [1.0; 2]);
    assert!(sandbox.metric("process_resident_memory_bytes", &[]) > 1e6);
}

#[test]
fn a_full_pipeline_shows_how_much_of_its_files_is_unread() {
    let sink = format!(
        "sinks: {{out: {{type: http, from: logs, url: 'http://127.0.0.1:{}', buffer: {{max_size: 64KiB}}}}}}",
        free_port()
    );
    let sandbox = says("", &sink, &["p: idle"]);
    sandbox.append("in.jsonl", format!("{{\"pad\":\"{}\"}}\n", "x".repeat(1_000)).repeat(60_000));
    until(|| sandbox.metric("file_lag_bytes", &[]) > 30e6);
}

#[test]
fn hold_keeps_a_failed_run_in_view() {
    let mut sandbox = Sandbox::new();
    sandbox.write(
        "p.yaml",
        "sources: {i: {type: inline, events: [a: 1]}}\nsinks: {o: {type: file, from: i, path: /dev/full}}",
    );
    sandbox.launch(sandbox.command(BINARY).args(["run", "p.yaml", "--hold"]));
    until(|| sandbox.cli("status").contains("p: failed"));
    sandbox.signal(rustix::process::Signal::TERM);
    sandbox.exits(1);
}

#[test]
fn check_works_without_secrets_and_can_deny_warnings() {
    let sandbox = Sandbox::new();
    let config = "variables: {db: '${file:db.txt}'}
sources: {logs: {type: kafka, brokers: '${env:BROKERS}', topics: [a]}}
operators: {f: {type: filter, from: logs, where: 'level != \"debug\"'}}
sinks: {web: {type: http, from: f, url: '${env:URL}'}, rows: {type: postgres, from: f, url: $db, table: t}}";
    sandbox.write("p.yaml", config);
    assert_eq!(sandbox.json("check p.yaml", 2)["diagnostics"][0]["line"], 1);
    assert_eq!(sandbox.json("check p.yaml --without-secrets", 0)["diagnostics"][0]["level"], "warning");
    assert_has(&sandbox.refused("check p.yaml --without-secrets --deny-warnings", 2), "write 'debug' for the text");
    sandbox.write("p.yaml", config.replace("table: t", "tabel: t"));
    assert_has(&sandbox.refused("check p.yaml --without-secrets", 2), "did you mean `table`");
}

#[test]
fn habits_from_other_tools_get_their_cure() {
    let cases = [
        ("{type: map, set: {env: production}}", "write \"'production'\" for the text"),
        ("{type: script, script: '.a = \"${env:HOME}\"'}", "not replaced inside a script"),
        ("{type: script, script: '.a = replace!(.a, r''(x)'', \"$$1\")'}", "write `$1`"),
        ("{type: script, script: '.a = get_env_var!(\"A\")'}", "give `${env:NAME}` to a variable"),
        ("{type: filter, where: '.level == \"debug\"'}", "this is SQL"),
        ("{type: filter, where: ts < current_time}", "write now()"),
        ("{type: remap}", "did you mean `script`"),
        ("{type: map, \u{a0}set: {}}", "no-break space"),
    ];
    let sandbox = Sandbox::new();
    for (operator, cure) in cases {
        let operator = operator.replacen('{', "{from: i, ", 1);
        sandbox.write(
            "p.yaml",
            format!(
                "sources: {{i: {{type: stdin}}}}\noperators: {{o: {operator}}}\nsinks: {{s: {{type: stdout, from: o}}}}"
            ),
        );
        assert_has(&sandbox.refused("check p.yaml --deny-warnings", 2), cure);
    }
    sandbox.write(
        "p.yaml",
        "sources: {i: {type: stdin}}\nsinks: {s: {type: stdout, from: i, buffer: {max_size: 4GiB, when_full: disk}}}",
    );
    assert_has(&sandbox.refused("check p.yaml --deny-warnings", 2), "`max_spill`");
    sandbox.write("p.toml", "[sources.i]\ntype\u{a0}= 'stdin'");
    assert_has(&sandbox.refused("check p.toml", 2), "line 2 has a no-break space");
}
