//! Plugins as sinks.

use rustix::process::{Signal, kill_process};

use crate::support::*;

const PYTHON: &str = r#"
import json, os
from headgate_plugin import Rejected, Retry, Sink, Split

class Lines(Sink):
    name = "lines"
    reads_metadata = takes_changelog = True

    def send(self, events):
        if os.path.exists("busy"):
            raise Retry("the table is locked", after=0.02)
        lines, has_rejected = [], False
        for position, (event, meta) in enumerate(zip(events, self.meta)):
            match event.get("do"):
                case "crash":
                    os.abort()
                case "reject":
                    has_rejected = True
                    yield Rejected(position, "no such customer")
                case "spoil":
                    raise Split("some row is bad")
                case "later" if not os.path.exists("up"):
                    yield Rejected(position, "its shard is down", retry=True)
                case _:
                    more = {"version": VERSION, "key": self.key, "has_file": int("file" in meta), "op": meta.get("op")}
                    lines.append(event | more)
        if not (self.marker and has_rejected):
            lines += [{"marker": self.marker}] if self.marker else []
            with open("out.jsonl", "ab", buffering=0) as file:
                file.write("".join(json.dumps(line) + "\n" for line in lines).encode())
            if os.path.exists("lose-answer"):
                os.remove("lose-answer")
                raise OSError("the answer was lost")

    def recover(self, sink_id):
        lines = map(json.loads, open("out.jsonl")) if os.path.exists("out.jsonl") else []
        return [None, *(line["marker"] for line in lines if "marker" in line)][-1]
"#;
const PLACES: [&str; 3] = ["./sink.so", "./sink.so, isolation: process", "./sink.py"];

fn install(sandbox: &Sandbox, place: &str, version: u32) {
    if place.contains(".py") {
        sandbox.save("sink.py", PYTHON.replace("VERSION", &version.to_string()));
    } else {
        sandbox.frozen_plugin("sink", &[&format!("-DVERSION={version}")]);
    }
}

fn started(place: &str, options: &str) -> Sandbox {
    let mut sandbox = Sandbox::new();
    install(&sandbox, place, 1);
    sandbox.write("in.jsonl", "");
    sandbox.start(&format!(
        "daemon: {{data_dir: data, checkpoint_interval: 50ms}}
sources: {{logs: {{type: file, path: in.jsonl, follow: true}}}}
sinks:
  out: {{type: plugin, from: logs, plugin: {place}, {options}}}
  dead: {{type: file, from: out.err, path: dead.jsonl}}"
    ));
    sandbox
}

fn stored(sandbox: &Sandbox) -> Vec<Value> {
    sandbox.output(0).into_iter().filter(|line| line["marker"].is_null()).collect()
}

fn orders(orders: &[&str]) -> String {
    orders.iter().enumerate().map(|(id, order)| format!("{}\n", json!({"id": id, "do": order}))).collect()
}

fn errors(sandbox: &Sandbox, count: usize) -> Vec<(u64, String)> {
    let error = |dead: &Value| (dead["event"]["id"].as_u64().unwrap(), dead["error"].as_str().unwrap().into());
    let mut errors: Vec<_> = sandbox.wait_for("dead.jsonl", count).iter().map(error).collect();
    errors.sort();
    errors
}

#[test]
fn each_event_is_stored_retried_or_rejected_by_itself() {
    for place in PLACES {
        let sandbox = started(place, "retry: {max_backoff: 50ms}");
        sandbox.write("busy", "");
        sandbox.append("in.jsonl", orders(&["", "reject", "", "spoil", "", "later", ""]));
        sandbox.wait_for_error("out", "the table is locked");
        sandbox.remove("busy");
        sandbox.wait_for_error("out", "its shard is down");
        sandbox.write("up", "");
        // The rows of a changelog must end in order, so the event after the one that failed comes again too.
        until(|| ids(&sandbox.output(0)).ends_with(&[5, 6]));
        assert_eq!(ids(&sandbox.output(0))[..3], [0, 2, 4], "{place}");
        assert_eq!(errors(&sandbox, 2), [(1, "no such customer".into()), (3, "some row is bad".into())]);
        assert_eq!(column(&sandbox.output(5), "has_file")[..5], [1; 5]);
        until(|| sandbox.node("out")["error"].is_null());
    }
}

#[test]
fn a_retry_from_the_middle_keeps_the_rows_before_it_and_unnamed_refusals_are_counted() {
    let sandbox = started(PLACES[0], "retry: {max_backoff: 50ms}");
    sandbox.append("in.jsonl", orders(&["", "drop", "stall", ""]));
    sandbox.wait_for_error("out", "the quota is used up");
    sandbox.write("up", "");
    assert_eq!(ids(&sandbox.output(3)), [0, 2, 3]);
    assert_eq!(sandbox.metric("events_dropped_total", &["rejected"]), 1.0);
}

#[test]
fn only_the_event_that_crashes_a_worker_goes_to_err() {
    for place in &PLACES[1..] {
        let sandbox = started(place, "");
        sandbox.append("in.jsonl", orders(&["", "", "crash", ""]));
        assert_eq!(ids(&sandbox.output(3)), [0, 1, 3]);
        assert!(matches!(&errors(&sandbox, 1)[..], [(2, why)] if why.contains("crashed with signal 6")));
    }
}

#[test]
fn a_sink_that_crashes_on_everything_waits_for_its_fix() {
    let sandbox = started(PLACES[1], "batch: {max_events: 1}, retry: {max_backoff: 50ms}");
    sandbox.append("in.jsonl", orders(&["crash"; 12]));
    sandbox.wait_for("dead.jsonl", 8);
    sandbox.wait_for_error("out", "crashed with signal 6");
    until(|| sandbox.metric("plugin_crashes_total", &[]) >= 22.0);
    assert_eq!(sandbox.events("dead.jsonl").len(), 8);
}

#[test]
fn a_swap_a_rollback_and_kills_under_load_lose_nothing() {
    for place in PLACES {
        let mut sandbox = started(place, "batch: {timeout: 5ms}");
        let runs =
            |sandbox: &Sandbox, version| until(|| column(&sandbox.output(1), "version").last() == Some(&version));
        sandbox.with_traffic(|| {
            runs(&sandbox, 1);
            install(&sandbox, place, 2);
            runs(&sandbox, 2);
            for worker in sandbox.workers() {
                let _ = kill_process(worker, Signal::KILL);
            }
            sandbox.cli("plugin rollback lines");
            runs(&sandbox, 1);
        });
        sandbox.kill();
        let count = sandbox.text("in.jsonl").lines().count() as u64;
        sandbox.resume();
        until(|| std::collections::BTreeSet::from_iter(ids(&sandbox.output(0))).len() as u64 == count);
    }
}

#[test]
fn requests_share_a_key_and_each_key_keeps_its_order() {
    let sandbox = started(PLACES[1], "key: 'k{{ id % 3 }}', concurrency: 3, batch: {max_events: 7}");
    sandbox.append("in.jsonl", numbered(0..300));
    let events = sandbox.output(300);
    for key in 0..3 {
        let own: Vec<_> = events.iter().filter(|event| event["key"] == format!("k{key}")).cloned().collect();
        assert!(ids(&own).into_iter().eq((key..300).step_by(3)));
    }
}

#[test]
fn a_sink_that_takes_a_changelog_gets_each_rows_kind() {
    for place in PLACES {
        let sandbox = Sandbox::new();
        install(&sandbox, place, 1);
        let config = format!(
            "sources: {{in: {{type: stdin, changelog: op}}}}\nsinks: {{out: {{type: plugin, from: in, plugin: {place}}}}}"
        );
        sandbox.run(&config, "{\"id\":1,\"@op\":\"-D\"}\n", 0);
        assert_eq!(sandbox.output(1), [json!({"id": 1, "version": 1, "key": "", "has_file": 0, "op": "-D"})]);
    }
}

#[test]
fn exactly_once_holds_through_rejections_lost_answers_and_kills() {
    for place in PLACES {
        let mut sandbox = started(place, "delivery: exactly_once");
        sandbox.write("lose-answer", "");
        sandbox.append("in.jsonl", orders(&["", "reject", "spoil", ""]));
        assert_eq!(errors(&sandbox, 2).iter().map(|(id, _)| *id).collect::<Vec<_>>(), [1, 2], "{place}");
        for round in 0..4 {
            sandbox.append("in.jsonl", numbered(4 + round * 100..104 + round * 100));
            pause(round * 40);
            sandbox.kill();
            sandbox.resume();
        }
        until(|| stored(&sandbox).len() >= 402);
        sandbox.stop();
        assert!(ids(&stored(&sandbox)).into_iter().eq([0].into_iter().chain(3..404)), "{place}");
    }
}

#[test]
fn exactly_once_is_refused_for_a_sink_that_cannot_recover() {
    let sandbox = Sandbox::new();
    sandbox.write("sink.py", PYTHON.replace("def recover", "def other"));
    let sink = "{type: plugin, from: in, plugin: ./sink.py, delivery: exactly_once}";
    sandbox.write(
        "p.yaml",
        format!("daemon: {{data_dir: data}}\nsources: {{in: {{type: stdin}}}}\nsinks: {{out: {sink}}}"),
    );
    assert_has(&sandbox.refused("check p.yaml", 2), "has no `recover`");
}
