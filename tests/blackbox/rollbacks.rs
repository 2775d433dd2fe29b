//! Guarded reloads, and rollbacks.

use crate::support::*;

fn config(daemon: &str, statement: &str) -> String {
    format!(
        "daemon: {{data_dir: data, {daemon}}}
sources: {{logs: {{type: file, path: in.jsonl, follow: true}}}}
operators: {{count: {{type: script, from: logs, state: '{{\"n\": 0}}', script: 'state.n = state.n + 1; .n = state.n; {statement}'}}}}
sinks: {{out: {{type: file, from: count, path: out.jsonl}}}}"
    )
}

fn failing_one_in(count: u32) -> String {
    format!("assert!(mod(int!(.id), {count}) != 0, \"bad id\")")
}

/// Sends one event, and returns its field.
fn probe(sandbox: &Sandbox, field: &str) -> Value {
    let count = sandbox.events("out.jsonl").len();
    sandbox.append("in.jsonl", "{\"id\": 1}\n");
    sandbox.output(count + 1)[count][field].clone()
}

#[test]
fn a_guard_compares_with_the_errors_from_before() {
    let mut sandbox = Sandbox::new();
    sandbox.write("in.jsonl", numbered(0..100));
    sandbox.start(&config("watch: false", &failing_one_in(4)));
    sandbox.output(75);
    sandbox.with_traffic(|| {
        sandbox.save("p.yaml", config("watch: false", &format!("{}; .v = 2", failing_one_in(4))));
        assert_has(&sandbox.cli("reload --guard 2s"), "so the change stays");
        sandbox.save("p.yaml", config("watch: false", &failing_one_in(1)));
        let why = sandbox.refused("reload --guard 1h", 1);
        assert!(why.contains("rolled back, because `count` sent") && why.contains("bad id"), "{why}");
    });
    assert_eq!(sandbox.history("rollback")[0]["who"], "guard");
    assert_has(&sandbox.cli("status"), "a rollback holds");
    assert_eq!(sandbox.metric("config_differs_from_files", &[]), 1.0);
}

#[test]
fn a_guard_takes_back_a_sink_that_fails_throughout_and_deletes_no_state() {
    let (mut sandbox, working) = (Sandbox::new(), config("watch: false", ""));
    sandbox.write("in.jsonl", "");
    sandbox.start(&working);
    sandbox.save("p.yaml", working.replace("count", "renamed"));
    assert_has(&sandbox.refused("reload --guard 1s", 1), "would delete the state of `count`");
    let dead = format!("http, from: count, url: 'http://127.0.0.1:{}'", free_port());
    sandbox.save("p.yaml", working.replace("file, from: count, path: out.jsonl", &dead));
    let count =
        sandbox.with_traffic(|| assert_has(&sandbox.refused("reload --guard 3s", 1), "`out` failed throughout"));
    assert_eq!(ids(&sandbox.output(count as usize)), range(count));
}

#[test]
fn the_daemon_guards_a_saved_file_and_a_swap() {
    let plugin = |version: u32, body: &str| {
        format!(
            "from headgate_plugin import Operator\nclass A(Operator):\n  version = '{version}'\n  def process(s, e, p):\n    {body}\n    yield e"
        )
    };
    let text = |statement: &str| {
        config("guard: 1h", statement)
            .replace("}}\nsinks", "}, own: {type: plugin, from: logs, plugin: ./own.py}}\nsinks")
    };
    let mut sandbox = Sandbox::new();
    sandbox.write("own.py", plugin(1, "pass"));
    sandbox.start(&text(""));
    sandbox.with_traffic(|| {
        sandbox.save("p.yaml", text(&failing_one_in(1)));
        until(|| sandbox.history("rollback").len() == 1);
        sandbox.save("own.py", plugin(2, "raise ValueError()"));
        until(|| sandbox.history("rollback").len() == 2);
    });
    let listed = sandbox.json("plugin list", 0);
    assert_eq!((&listed[0]["version"], &listed[0]["rolled_back"]), (&json!("1"), &json!(true)));
    assert_eq!(sandbox.metric("config_rollbacks_total", &["guard"]), 2.0);
    assert_eq!(sandbox.history("reload").len(), 1, "the file is not tried again");
}

#[test]
fn a_guard_that_is_asked_for_late_watches_what_the_watcher_has_applied() {
    let mut sandbox = Sandbox::new();
    sandbox.start(&config("", ""));
    sandbox.save("p.yaml", config("", &failing_one_in(1)));
    until(|| sandbox.history("reload").len() == 1);
    sandbox.with_traffic(|| assert_has(&sandbox.refused("reload --guard 1h", 1), "rolled back"));
}

#[test]
fn a_rollback_holds_until_the_files_change_and_can_be_taken_back() {
    let mut sandbox = Sandbox::new();
    sandbox.start(&config("", ".v = 1"));
    assert_has(&sandbox.refused("rollback", 1), "no reload to roll back");
    sandbox.stop();
    sandbox.start(&config("", ".v = 2"));
    sandbox.save("p.yaml", config("", ".v = 3"));
    sandbox.cli("reload");
    sandbox.cli("rollback");
    assert_has(&sandbox.call(&["reload"], "", 0).stderr, "a rollback holds");
    assert_eq!(probe(&sandbox, "v"), 2);
    sandbox.cli(&format!("rollback {}", sandbox.history("run")[0]["number"]));
    sandbox.stop();
    sandbox.resume();
    assert_eq!(probe(&sandbox, "v"), 1);
    sandbox.cli(&format!("rollback {}", sandbox.history("rollback")[1]["number"]));
    assert_eq!((probe(&sandbox, "v"), sandbox.metric("config_differs_from_files", &[])), (json!(3), 0.0));
    sandbox.cli("rollback");
    sandbox.save("p.yaml", config("", ".v = 4"));
    until(|| sandbox.history("reload").len() == 2);
    sandbox.stop();
    sandbox.resume();
    assert_eq!((probe(&sandbox, "v"), probe(&sandbox, "n")), (json!(4), json!(5)));
}

#[test]
fn status_shows_a_refused_reload_and_files_that_wait_for_one() {
    let mut sandbox = Sandbox::new();
    sandbox.start(&config("watch: false", ""));
    sandbox.save("p.yaml", config("watch: false", ".v = ("));
    until(|| sandbox.cli("status").contains("differs from the files"));
    assert!(sandbox.history("reload").is_empty());
    sandbox.refused("reload", 1);
    assert_has(&sandbox.cli("status"), "the last reload was refused: p.yaml:3");
    assert_eq!(sandbox.metric("config_last_reload_refused", &[]), 1.0);
    sandbox.save("p.yaml", config("watch: false", ""));
    sandbox.cli("reload");
    let status = json!({"differs_from_files": false, "rolled_back": false, "refusal": null, "guarded_until": null});
    assert_eq!(sandbox.json("status", 0)["configuration"], status);
}
