//! Runs whose input ends: the final rows are sent once, and only after the whole input.

use std::fs::File;
use std::sync::mpsc;

use rustix::process::Signal;

use crate::support::web::Server;
use crate::support::*;

/// Runs a pipeline that reads the files `first`, `pipe` and `second`, and takes `second` away while it reads the pipe.
/// Returns what it has written by then. Afterwards, it is run again with all three.
fn fail_and_rerun(sandbox: &Sandbox, config: &str) -> Vec<Value> {
    succeed(sandbox.command("mkfifo").arg("pipe"));
    std::thread::scope(|scope| {
        scope.spawn(|| {
            let _writer = File::create(sandbox.path("pipe")).unwrap();
            sandbox.rename("second", "hidden");
        });
        assert_has(&sandbox.run(config, "", 1).stderr, "second");
    });
    let written = sandbox.output(0);
    sandbox.rename("hidden", "second");
    sandbox.save("pipe", "");
    sandbox.run(config, "", 0);
    written
}

#[test]
fn a_source_that_fails_has_not_ended() {
    let sandbox = Sandbox::new();
    sandbox.write("first", numbered(0..4));
    sandbox.write("second", numbered(4..7));
    let config = "daemon: {data_dir: data}
sources: {parts: {type: file, path: [first, pipe, second]}}
operators: {total: {type: sql, query: SELECT count(*) AS n FROM parts}}
sinks: {out: {type: file, from: total, path: out.jsonl}}";
    assert_eq!(fail_and_rerun(&sandbox, config), [] as [Value; 0]);
    assert_eq!(sandbox.output(1), [json!({"n": 7})]);
}

#[test]
fn a_control_input_that_fails_has_not_caught_up() {
    let sandbox = Sandbox::new();
    sandbox.write("first", "{\"limit\":5}\n");
    sandbox.write("second", "{\"limit\":2}\n");
    sandbox.write("in.jsonl", numbered(0..10));
    let config = "daemon: {data_dir: data}
variables: {limit: 10}
sources: {settings: {type: file, path: [first, pipe, second]}, logs: {type: file, path: in.jsonl}}
operators: {below: {type: filter, from: logs, control: settings, where: id < $limit}}
sinks: {out: {type: file, from: below, path: out.jsonl}}";
    assert_eq!(fail_and_rerun(&sandbox, config), [] as [Value; 0]);
    assert_eq!(ids(&sandbox.output(2)), range(2));
}

#[test]
fn a_stop_in_the_middle_of_the_final_rows_repeats_none() {
    const KEYS: u64 = 20_000;
    let (release, released) = mpsc::channel::<()>();
    let server = Server::new(move |_| ("200 OK", format!("{:?}", released.recv())));
    let mut sandbox = Sandbox::new();
    sandbox.write("in.jsonl", numbered(0..KEYS));
    sandbox.start(&format!(
        "daemon: {{data_dir: data, checkpoint_interval: 20ms}}
sources: {{logs: {{type: file, path: in.jsonl}}}}
operators:
  keys: {{type: script, from: logs, key: id, state: '{{}}', script: abort, finish: 'emit({{\"id\": key()}})'}}
sinks: {{web: {{type: http, from: keys, url: '{}', buffer: {{max_size: 4KiB}}, batch: {{timeout: 5ms}}}}}}",
        server.url
    ));
    until(|| sandbox.node("web")["in"]["in"].as_u64() > Some(0));
    assert!(sandbox.node("web")["in"]["in"].as_u64() < Some(KEYS));
    sandbox.signal(Signal::TERM);
    pause(100);
    drop(release);
    sandbox.exits(0);
    sandbox.cli("run p.yaml");
    assert!(sorted(ids(&server.taken())) == range(KEYS));
}

#[test]
fn a_rerun_sends_final_rows_only_if_it_had_new_input() {
    let sandbox = Sandbox::new();
    sandbox.write("in.jsonl", numbered(0..3));
    sandbox.write(
        "table.py",
        "from headgate_plugin import TableOperator
class Table(TableOperator):
  def process_table(self, rows, port):
    yield {'rows': len(rows)}",
    );
    let config = "daemon: {data_dir: data}
sources: {logs: {type: file, path: in.jsonl}}
operators:
  total: {type: sql, query: SELECT count(*) AS n FROM logs}
  table: {type: plugin, from: logs, plugin: ./table.py, view: true}
sinks: {out: {type: file, from: total, path: out.jsonl}}";
    for _ in 0..2 {
        sandbox.run(config, "", 0);
        assert_eq!(sandbox.output(1), [json!({"n": 3})]);
        assert_eq!(sandbox.cli("results table --data-dir data"), "{\"rows\":3}\n");
    }
    sandbox.append("in.jsonl", numbered(3..5));
    sandbox.run(config, "", 0);
    // An aggregate forgets a group when it has sent its final row.
    assert_eq!(column(&sandbox.output(2), "n"), [3, 2]);
}
