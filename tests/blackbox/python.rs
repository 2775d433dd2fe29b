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
    for part in &parts {
        assert_has(dead[0]["error"].as_str().unwrap(), part);
    }
}

#[test]
fn events_that_wait_for_their_batch_outlast_a_swap_and_a_kill() {
    let mut sandbox = with_class("BatchOperator", BATCHED);
    let config = followed();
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
    sandbox.start(&followed());
    sandbox.wait_for_error("py", "failed twice in `timer`");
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

fn followed() -> String {
    PIPELINE.replace("stdin", "file, path: in.jsonl, follow: true").replace("stdout", "file, path: out.jsonl")
}

#[test]
fn a_batch_that_kills_the_worker_goes_to_err_whole_and_no_other_does() {
    let body = "  batch_size = 3
  def process_batch(self, events, port):
    if any(event['id'] in (3, 9) for event in events): __import__('os').abort()
    yield events";
    let sandbox = with_class("BatchOperator", body);
    assert_eq!(ids(&sandbox.run(PIPELINE, numbered(0..11), 0).events()), [0, 1, 2, 6, 7, 8]);
    let dead: Vec<_> = sandbox.events("dead.jsonl").iter().map(|dead| dead["event"].clone()).collect();
    assert_eq!(ids(&dead), [3, 4, 5, 9, 10]);
}

#[test]
fn a_swap_in_a_long_flush_loses_and_repeats_nothing() {
    let body = "  def process(self, event, port): self.state['due'] = True; self.set_timer(self.now)
  def timer(self):
    if self.state.pop('due', False):
      for id in range(200):
        if id == 150: print('well under way'); __import__('time').sleep(1)
        yield {'id': id, 'pad': 'x' * 20000}";
    let mut sandbox = with_class("Operator", body);
    sandbox.write("in.jsonl", "{}\n");
    sandbox.start(&followed());
    sandbox.logs("well under way");
    sandbox.save("own.py", sandbox.text("own.py").replace("'x'", "'y'"));
    sandbox.cli("reload");
    sandbox.output(200);
    sandbox.stop();
    assert_eq!(ids(&sandbox.output(0)), range(200));
}

#[test]
fn state_keeps_its_keys_and_is_there_for_open() {
    let body = "  def open(self): self.by = self.state.setdefault('by', {})
  def process(self, event, port):
    for key in (200, '200', (1, 'a')): self.by[key] = self.by.get(key, 0) + 1
    yield {'n': list(self.by.values())}";
    let mut sandbox = with_class("Operator", body);
    sandbox.write("in.jsonl", "{}\n");
    sandbox.start(&followed());
    sandbox.output(1);
    sandbox.append("own.py", "\n");
    sandbox.cli("reload");
    sandbox.append("in.jsonl", "{}\n");
    assert_eq!(sandbox.output(2)[1], json!({"n": [2, 2, 2]}));
}

#[test]
fn a_worker_that_leaks_is_replaced_and_no_event_is_blamed() {
    let body = "  leak = []\n  def process(self, event, port): self.leak.append(bytes(8 << 20)); yield event";
    let done =
        with_class("Operator", body).run(&PIPELINE.replace("own.py", "own.py, max_memory: 128MiB"), numbered(0..40), 0);
    assert_eq!(ids(&done.events()), range(40));
    assert_has(&done.stderr, "see `max_memory`");
}

#[test]
fn a_version_that_hangs_while_loading_gives_way_to_the_next() {
    let mut sandbox = with_class("Operator", "  version = 'one'\n  def process(self, event, port): yield event");
    let good = sandbox.text("own.py");
    sandbox.start(&followed().replace("own.py", "own.py, timeout: 1h"));
    sandbox.save("own.py", format!("{good}open(__file__ + '.began', 'w'); __import__('time').sleep(3600)"));
    until(|| sandbox.path("own.py.began").exists());
    sandbox.save("own.py", good.replace("one", "two"));
    until(|| sandbox.metric("plugin_info", &["two"]) == 1.0);
}

#[test]
fn a_timer_that_is_always_due_does_not_keep_a_run_from_ending() {
    let body = "  def process(self, event, port): yield event\n  def timer(self): self.set_timer(self.now)";
    assert_eq!(ids(&with_class("Operator", body).run(PIPELINE, numbered(0..3), 0).events()), range(3));
}

#[test]
fn a_changelog_keeps_its_kinds_through_an_operator_and_is_refused_by_a_batch_operator() {
    let config = "sources: {t: {type: file, path: in.jsonl, follow: true}}
operators:
  counts: {type: sql, query: 'SELECT count(*) AS n FROM t'}
  py: {type: plugin, from: counts, plugin: ./own.py}
  total: {type: sql, query: 'SELECT sum(n) AS n FROM py'}
sinks: {out: {type: file, from: total, path: out.jsonl}}";
    assert_has(&with_class("BatchOperator", BATCHED).run(config, "", 2).stderr, "cannot take a changelog");
    let mut sandbox = with_class("Operator", "  def process(self, event, port):\n    yield event");
    sandbox.write("in.jsonl", numbered(0..10));
    sandbox.start(config);
    let total = || sandbox.events("out.jsonl").pop().unwrap_or_default()["n"].clone();
    until(|| total() == 10);
    sandbox.append("in.jsonl", numbered(10..15));
    until(|| total() == 15);
}
