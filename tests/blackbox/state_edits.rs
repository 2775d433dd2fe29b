//! Edits of operators that have many keys.

use std::collections::BTreeMap;

use crate::support::*;

/// More than are sorted for a sweep, or checked while the pipeline waits.
const KEYS: u64 = 25_000;

fn config(operator: &str) -> String {
    format!(
        "daemon: {{data_dir: data, state_memory: 1MiB}}
variables: {{step: 0}}
sources: {{logs: {{type: file, path: in.jsonl, follow: true}}}}
operators:\n  o:\n{operator}
sinks: {{out: {{type: file, from: o, path: out.jsonl}}, dead: {{type: file, from: o.err, path: dead}}}}"
    )
}

fn script(state: &str, script: &str) -> String {
    config(&format!("    {{type: script, from: logs, key: id, state: '{state}', script: '{script}'}}"))
}

fn query(text: &str) -> String {
    config(&format!("    {{type: sql, query: '{text}'}}"))
}

/// The rows that a changelog leaves, without `@op`. It fails if a row is taken back that is not there.
fn fold(changelog: Vec<Value>) -> BTreeMap<String, Value> {
    let mut rows = BTreeMap::new();
    for mut row in changelog {
        match row.as_object_mut().unwrap().shift_remove("@op").unwrap().as_str().unwrap() {
            "-U" | "-D" => assert!(rows.remove(&row.to_string()).is_some(), "{row} was never sent"),
            _ => assert!(rows.insert(row.to_string(), row).is_none()),
        }
    }
    rows
}

#[test]
fn an_edit_of_a_script_is_checked_against_every_key_and_converts_each_when_it_is_used() {
    let mut sandbox = Sandbox::new();
    sandbox.write("in.jsonl", numbered(0..KEYS));
    sandbox.start(&script(r#"{"n": 0.0}"#, "state.n = if .id == 17000 { 0.5 } else { 1.0 }"));
    sandbox.output(KEYS as usize);

    sandbox.write("p.yaml", script(r#"{"n": 0}"#, ".n = state.n"));
    assert_has(&sandbox.refused("reload", 1), "`state.n` must be integer, found float");
    sandbox.write("p.yaml", script(r#"{"n": 0.0, "first": key()}"#, ".state = state"));
    sandbox.cli("reload");
    sandbox.kill();
    sandbox.resume();
    sandbox.append("in.jsonl", "{\"id\":17000}\n{\"id\":3}\n");
    until(|| sandbox.text("out.jsonl").contains("\"first\":3"));
    let states: Vec<_> =
        sandbox.events("out.jsonl").into_iter().rev().take(2).map(|event| event["state"].clone()).collect();
    assert_eq!(states, [json!({"n": 1.0, "first": 3}), json!({"n": 0.5, "first": 17000})]);
}

#[test]
fn every_row_follows_edits_and_variables_while_events_go_on_and_through_a_restart() {
    let mut sandbox = Sandbox::new();
    sandbox.write("in.jsonl", numbered(0..KEYS));
    sandbox.start(&query("SELECT id, count(*) + $step AS n FROM logs GROUP BY id"));
    sandbox.output(KEYS as usize);
    sandbox.cli("set step=10");
    sandbox.append("in.jsonl", numbered(0..100));
    sandbox.cli("set step=20");
    sandbox.write("p.yaml", query("SELECT count(*) + $step AS total, id FROM logs GROUP BY id"));
    sandbox.cli("reload");
    sandbox.stop();
    sandbox.resume();
    let row = |id| json!({"total": if id < 100 { 22 } else { 21 }, "id": id});
    let expected: BTreeMap<_, _> = (0..KEYS).map(row).map(|row| (row.to_string(), row)).collect();
    until(|| sandbox.text("out.jsonl").matches("\"total\"").count() as u64 >= KEYS);
    until(|| fold(sandbox.events("out.jsonl")) == expected);
}

#[test]
fn a_new_aggregate_counts_from_the_edit_on_and_the_reload_says_so() {
    let mut sandbox = Sandbox::new();
    let select = |calls: &str| query(&format!("SELECT {calls} FROM logs GROUP BY id % 1"));
    let ends_with =
        |sandbox: &Sandbox, row: Value| until(|| fold(sandbox.events("out.jsonl")).into_values().eq([row.clone()]));
    sandbox.write("in.jsonl", numbered(0..4));
    sandbox.start(&select("sum(id) AS total, count(DISTINCT id) AS kinds"));
    ends_with(&sandbox, json!({"total": 6, "kinds": 4}));

    sandbox.write("p.yaml", select("count(*) AS n, sum(id) AS total"));
    let done = sandbox.call(&["reload"], "", 0);
    assert_has(&(done.stdout + &done.stderr), "`count(*)` is new, and counts only the events from now on");
    ends_with(&sandbox, json!({"n": 0, "total": 6}));

    // An aggregate that was removed has missed events, so it does not go on from its old value.
    sandbox.stop();
    sandbox.append("in.jsonl", numbered(3..5));
    sandbox.start(&select("count(*) AS n, count(DISTINCT id) AS kinds, sum(id) AS total"));
    ends_with(&sandbox, json!({"n": 2, "kinds": 2, "total": 13}));
}

#[test]
fn a_new_aggregate_of_a_changelog_is_refused() {
    let mut sandbox = Sandbox::new();
    let select = |calls: &str| query(&format!("SELECT {calls} FROM (SELECT id, count(*) AS n FROM logs GROUP BY id)"));
    sandbox.write("in.jsonl", numbered(0..4));
    sandbox.start(&select("count(*) AS keys"));
    sandbox.output(1);
    sandbox.write("p.yaml", select("count(*) AS keys, sum(n) AS total"));
    assert_has(&sandbox.refused("reload", 1), "retract rows that the new aggregate has not counted");
}

#[test]
fn a_minimum_keeps_its_values_when_its_input_ceases_to_be_a_changelog() {
    let config = |follow: bool| {
        format!(
            "daemon: {{data_dir: data}}
sources: {{t: {{type: file, path: in.jsonl, follow: {follow}}}}}
operators: {{q: {{type: sql, query: 'SELECT min(id) AS low, max(id) AS high FROM (SELECT id, count(*) FROM t GROUP BY id)'}}}}
sinks: {{out: {{type: file, from: q, path: out.jsonl}}}}"
        )
    };
    let mut sandbox = Sandbox::new();
    sandbox.write("in.jsonl", numbered(3..6));
    sandbox.start(&config(true));
    sandbox.output(1);
    sandbox.stop();
    sandbox.append("in.jsonl", numbered(6..9));
    sandbox.run(&config(false), "", 0);
    assert_eq!(sandbox.events("out.jsonl").last(), Some(&json!({"low": 3, "high": 8})));
}

#[test]
fn the_values_of_an_aggregate_that_an_edit_removes_are_freed() {
    let mut sandbox = Sandbox::new();
    let query = |text| query(text).replace("state_memory: 1MiB", "checkpoint_interval: 20ms");
    sandbox.write("in.jsonl", numbered(0..KEYS));
    sandbox.start(&query("SELECT count(*) AS n, count(DISTINCT id) AS kinds FROM logs"));
    until(|| sandbox.events("out.jsonl").last().is_some_and(|row| row["kinds"] == KEYS));
    let before = sandbox.metric("state_memory_bytes", &[]);
    sandbox.write("p.yaml", query("SELECT count(*) AS n FROM logs"));
    sandbox.cli("reload");
    until(|| sandbox.metric("state_memory_bytes", &[]) < before / 4.0);
    assert_eq!(fold(sandbox.events("out.jsonl")).into_values().collect::<Vec<_>>(), [json!({"n": KEYS})]);
}

#[test]
fn extremes_on_disk_follow_values_that_are_taken_back_and_values_beyond_them() {
    let mut sandbox = Sandbox::new();
    let rows = |ids: std::ops::Range<u64>, time: fn(u64) -> u64| {
        ids.map(|id| format!("{{\"id\":{id},\"t\":{}}}\n", time(id))).collect::<String>()
    };
    sandbox.write("in.jsonl", rows(0..KEYS, |id| 10 + id));
    sandbox.start(&query("SELECT min(t) AS low, max(t) AS high FROM (SELECT id, last(t) AS t FROM logs GROUP BY id)"));
    let then = |input: String, low: u64, high: u64| {
        sandbox.append("in.jsonl", input);
        until(|| sandbox.events("out.jsonl").last().is_some_and(|row| row["low"] == low && row["high"] == high));
    };
    then(String::new(), 10, KEYS + 9);
    then(rows(0..500, |_| 9_000) + &rows(KEYS - 500..KEYS, |_| 9_000), 510, KEYS - 491);
    then(rows(0..2, |id| id * 90_000), 0, 90_000);
    then(rows(0..2, |_| 9_000), 510, KEYS - 491);
}
