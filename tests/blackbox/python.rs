//! What only Python plugins have.

use crate::support::*;

const PIPELINE: &str = "
sources: {in: {type: stdin}}
operators: {py: {type: plugin, from: in, plugin: ./own.py}}
sinks: {out: {type: stdout, from: py}, dead: {type: file, from: py.err, path: dead.jsonl}}";

fn with_class(base: &str, body: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("own.py", format!("from headgate_plugin import *\nclass Own({base}):\n{body}\n"));
    sandbox
}

const BATCHED: &str = "  batch_size = 3
  def process_batch(self, events, port):
    yield {'ids': [1 // (event['id'] - 4) * 0 + event['id'] for event in events]}";

#[test]
fn a_batch_is_full_but_for_the_last_and_fails_as_a_whole() {
    let sandbox = with_class("BatchOperator", BATCHED);
    assert_eq!(sandbox.run(PIPELINE, numbered(0..8), 0).stdout, "{\"ids\":[0,1,2]}\n{\"ids\":[6,7]}\n");
    let dead = sandbox.events("dead.jsonl");
    assert_eq!(dead.iter().map(|dead| dead["event"]["id"].as_u64().unwrap()).collect::<Vec<_>>(), [3, 4, 5]);
    let parts = ["ZeroDivisionError", "own.py\", line 5, in process_batch"];
    parts.iter().for_each(|part| assert_has(dead[0]["error"].as_str().unwrap(), part));
}

#[test]
fn events_that_wait_for_their_batch_outlast_a_swap_and_a_kill() {
    let mut sandbox = with_class("BatchOperator", BATCHED);
    let config =
        PIPELINE.replace("stdin", "file, path: in.jsonl, follow: true").replace("stdout", "file, path: out.jsonl");
    sandbox.write("in.jsonl", numbered(0..1));
    sandbox.start(&format!("daemon: {{data_dir: data, checkpoint_interval: 50ms}}{config}"));
    until(|| sandbox.node("py")["in"]["in"] == 1);
    sandbox.save("own.py", sandbox.text("own.py").replace("'ids'", "'new'"));
    sandbox.cli("reload");
    sandbox.append("in.jsonl", numbered(1..2));
    until(|| sandbox.node("py")["in"]["in"] == 2);
    sandbox.checkpointed();
    sandbox.kill();
    sandbox.resume();
    sandbox.append("in.jsonl", numbered(2..3));
    assert_eq!(sandbox.output(1), [json!({"new": [0, 1, 2]})]);
}

#[test]
fn a_table_operator_gets_each_port_once_even_an_empty_one_and_needs_an_end() {
    let body = "  inputs = ['left', 'right']\n  def process_table(self, rows, port):\n    yield {port: len(rows)}";
    let sandbox = with_class("TableOperator", body);
    let config = PIPELINE.replace("from: in", "from: {left: in, right: none}");
    let config = config.replace("sources: {", "sources: {none: {type: inline, events: []}, ");
    let mut lines: Vec<_> = sandbox.run(&config, numbered(0..5_000), 0).stdout.lines().map(String::from).collect();
    lines.sort();
    assert_eq!(lines, ["{\"left\":5000}", "{\"right\":0}"]);
    assert_has(&sandbox.run(&config.replace("stdin", "tick, every: 1s"), "", 2).stderr, "this input never ends");
}

#[test]
fn values_that_json_lacks_are_converted() {
    let body = "  def process(self, event, port):
    import datetime as d
    zone = d.timezone(d.timedelta(hours=2))
    yield [{'nan': float('nan')}, {'at': d.datetime(2026, 1, 1, 2, tzinfo=zone), 'on': d.date(2026, 1, 1)}]";
    let expected = [json!({"nan": null}), json!({"at": "2026-01-01T00:00:00Z", "on": "2026-01-01"})];
    assert_eq!(with_class("Operator", body).run(PIPELINE, "{}", 0).events(), expected);
}

#[test]
fn a_file_that_cannot_run_is_refused_with_its_line() {
    for (body, why) in [
        ("  def process(self:", "own.py\", line 3"),
        ("  import absent_module", "No module named 'absent_module'"),
        ("  pass", "Own must define `process`"),
        ("  raise SystemExit(4)", "ended its process with status 4"),
    ] {
        assert_has(&with_class("Operator", body).run(PIPELINE, "", 2).stderr, why);
    }
}

#[test]
fn a_crash_that_no_event_caused_pauses_the_node_until_a_swap_mends_it() {
    let body = "  def process(self, event, port): yield event
  def timer(self):
    import os; os.abort()";
    let mut sandbox = with_class("Operator", body);
    sandbox.start(
        &PIPELINE.replace("stdin", "file, path: in.jsonl, follow: true").replace("stdout", "file, path: out.jsonl"),
    );
    sandbox.troubled("py", "failed twice in `timer`");
    assert_eq!(sandbox.node("py")["status"], "paused");
    sandbox.write("in.jsonl", numbered(0..3));
    sandbox.save("own.py", sandbox.text("own.py").replace("; os.abort()", ""));
    assert_eq!(ids(&sandbox.output(3)), range(3));
}

#[test]
fn the_interpreter_may_be_that_of_a_virtual_environment() {
    let sandbox =
        with_class("Operator", "  import only_here\n  def process(self, event, port): yield {'is': self.only_here.IS}");
    succeed(sandbox.command("python3").args(["-m", "venv", "--without-pip", "env"]));
    let packages =
        succeed(sandbox.command("env/bin/python").args(["-c", "import site; print(site.getsitepackages()[0])"]));
    sandbox.write(&format!("{}/only_here.py", packages.trim()), "IS = 'found'");
    assert_has(&sandbox.run(PIPELINE, "{}", 2).stderr, "only_here");
    let config = PIPELINE.replace("own.py", "own.py, python: env/bin/python");
    assert_eq!(sandbox.run(&config, "{}", 0).events(), [json!({"is": "found"})]);
}
