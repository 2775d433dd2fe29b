//! What operator plugins have had since ABI 1.1: keyed state and timers, event time, metadata, metrics and waiting.

use rustix::process::{Signal, kill_process};

use crate::support::*;

const SESSIONS: &str = r#"
import os
from headgate_plugin import Operator, PortOutput, Retry

class Sessions(Operator):
    outputs = {"seen": {}}
    sends_changelog = True

    def process(self, event, port):
        user = event["user"]
        if user == "late" and not os.path.exists("up"):
            raise Retry("the directory is down")
        self.state[user] = self.state.get(user, 0) + 1
        if user == "soon":
            self.set_key_timer(user, self.now + 0.1)
        else:
            self.set_key_timer(user, event["ts"] / 1000 + 10, event_time=True)
        self.count("events", labels={"user": user})
        self.gauge("last", self.state[user] / 2)
        self.meta["had_lane"] = self.meta.pop("lane", None) is not None
        yield PortOutput(event, "seen")

    def key_timer(self, key):
        yield {"user": key, "count": self.state.pop(key), "@op": "+U"}
"#;
const PLACES: [&str; 3] = ["./sessions.so", "./sessions.so, isolation: process", "./sessions.py"];

pub fn sessions(place: &str) -> String {
    format!(
        "daemon: {{data_dir: data, checkpoint_interval: 50ms}}
sources: {{logs: {{type: file, path: in.jsonl, follow: true}}}}
operators:
  mark: {{type: script, from: logs, script: 'if .user == \"a\" {{ %lane = 1 }}; %kept = 2'}}
  work: {{type: plugin, from: mark, plugin: {place}, watermark: {{time: ts, lateness: 1s}}}}
  show: {{type: map, from: work.seen, set: {{had: \"META('had_lane')\", lane: \"META('lane')\", kept: \"META('kept')\"}}}}
sinks:
  out: {{type: file, from: work, path: out.jsonl}}
  seen: {{type: file, from: show, path: seen.jsonl}}
  dead: {{type: file, from: work.err, path: dead.jsonl}}"
    )
}

pub fn visits(visits: &[(&str, u64)]) -> String {
    visits.iter().map(|(user, second)| format!("{}\n", json!({"user": user, "ts": second * 1_000}))).collect()
}

fn started(place: &str, flags: &[&str]) -> Sandbox {
    let mut sandbox = Sandbox::new();
    sandbox.write("sessions.py", SESSIONS);
    sandbox.frozen_plugin("sessions", flags);
    sandbox.write("in.jsonl", "");
    sandbox.start(&sessions(place));
    sandbox
}

fn session(user: &str, count: u64) -> Value {
    json!({"user": user, "count": count, "@op": "+U"})
}

#[test]
fn keyed_state_and_timers_outlast_a_swap_and_a_kill() {
    for place in PLACES {
        let mut sandbox = started(place, &[]);
        sandbox.append("in.jsonl", visits(&[("a", 1), ("b", 2), ("a", 5), ("b", 3), ("soon", 3)]));
        assert_eq!(sandbox.output(1), [session("soon", 1)], "{place}");
        assert_eq!(sandbox.metric("plugin_counter_total", &["counter=\"events\"", "user=\"a\""]), 2.0);
        assert_eq!(sandbox.metric("plugin_gauge", &["gauge=\"last\""]), 0.5);
        sandbox.save("sessions.py", format!("{SESSIONS}\n"));
        sandbox.frozen_plugin("sessions", &["-DVERSION=2"]);
        sandbox.cli("reload");
        sandbox.append("in.jsonl", visits(&[("c", 14)]));
        assert_eq!(sandbox.output(2)[1..], [session("b", 2)], "{place}");
        sandbox.append("in.jsonl", visits(&[("c", 14)]));
        sandbox.wait_for("seen.jsonl", 7);
        sandbox.checkpointed();
        sandbox.kill();
        sandbox.resume();
        sandbox.append("in.jsonl", visits(&[("d", 100)]));
        assert_eq!(sandbox.output(4)[2..], [session("a", 2), session("c", 2)], "{place}");
        let seen = sandbox.events("seen.jsonl");
        let shown = |event: &Value| json!([event["had"], event["lane"], event["kept"]]);
        assert_eq!([shown(&seen[0]), shown(&seen[1])], [json!([true, null, 2]), json!([false, null, 2])], "{place}");
    }
}

#[test]
fn the_end_of_the_input_fires_all_timers_by_event_time_in_order() {
    for place in PLACES {
        let sandbox = Sandbox::new();
        sandbox.write("sessions.py", SESSIONS);
        sandbox.frozen_plugin("sessions", &[]);
        let visit = |id| format!("{}\n", json!({"user": format!("u{id}"), "ts": 5_000 - id}));
        sandbox.write("in.jsonl", (0..1_500).map(visit).collect::<String>());
        sandbox.run(&sessions(place).replace(", follow: true", ""), "", 0);
        let users =
            sandbox.output(0).into_iter().map(|event| event["user"].as_str().unwrap()[1..].parse::<u64>().unwrap());
        // Python refuses the events that would make more than 1,000 series, after it has set their timers.
        assert!(users.eq((0..1_500).rev()), "{place}");
    }
}

#[test]
fn an_operator_that_waits_keeps_what_it_has_done_and_loses_nothing_at_a_kill() {
    for place in ["./sessions.so", "./sessions.py"] {
        let mut sandbox = started(place, &["-DWAITS=true"]);
        sandbox.append("in.jsonl", visits(&[("a", 1), ("late", 1), ("a", 2)]));
        sandbox.wait_for_error("work", "the directory is down");
        assert_eq!(sandbox.wait_for("seen.jsonl", 1).len(), 1);
        for worker in sandbox.workers() {
            let _ = kill_process(worker, Signal::KILL);
        }
        sandbox.stop();
        sandbox.resume();
        sandbox.wait_for_error("work", "the directory is down");
        sandbox.write("up", "");
        sandbox.append("in.jsonl", visits(&[("z", 100)]));
        assert_eq!(sandbox.output(2), [session("late", 1), session("a", 2)], "{place}");
        assert_eq!((sandbox.wait_for("seen.jsonl", 4).len(), sandbox.text("dead.jsonl")), (4, String::new()));
        until(|| sandbox.node("work")["error"].is_null());
    }
}

#[test]
fn a_retry_needs_its_word_in_the_manifest_and_event_time_needs_a_watermark() {
    let sandbox = started("./sessions.so", &[]);
    sandbox.append("in.jsonl", visits(&[("late", 1)]));
    assert_has(&sandbox.wait_for("dead.jsonl", 1)[0].to_string(), "has `waits` in its manifest");
    sandbox.write("other.yaml", sessions("./sessions.so").replace(", watermark: {time: ts, lateness: 1s}", ""));
    assert_has(&sandbox.refused("check other.yaml", 2), "the node needs `watermark");
}

fn python(code: &str, options: &str) -> Sandbox {
    let mut sandbox = Sandbox::new();
    sandbox.write("work.py", format!("import asyncio, os, time\nfrom headgate_plugin import *\n{code}"));
    sandbox.write("in.jsonl", "");
    sandbox.start(&format!(
        "daemon: {{data_dir: data, checkpoint_interval: 50ms}}
sources: {{logs: {{type: file, path: in.jsonl, follow: true}}}}
operators: {{work: {{type: plugin, from: logs, plugin: ./work.py, {options}}}}}
sinks: {{out: {{type: file, from: [work, work.err], path: out.jsonl}}}}"
    ));
    sandbox
}

#[test]
fn slow_events_are_no_crash_however_many_come_at_once() {
    let code = "
class Slow(Operator):
    def process(self, event, port):
        time.sleep(0.05)
        yield event";
    let sandbox = python(code, "timeout: 3s");
    sandbox.append("in.jsonl", numbered(0..100));
    assert_eq!(ids(&sandbox.output(100)), range(100));
    assert_eq!(sandbox.metric("plugin_crashes_total", &[]), 0.0);
}

#[test]
fn async_calls_that_finish_ahead_of_a_retry_run_once_even_across_a_restart() {
    let code = r#"
class Fetch(Operator):
    concurrency = 4

    async def process(self, event, port):
        await asyncio.sleep(0.05 if event["id"] == 1 else 0)
        if event["id"] == 1 and not os.path.exists("up"):
            raise Retry("down", after=0.05)
        self.state[event["id"]] = self.state.get(event["id"], 0) + 1
        return {**event, "runs": self.state[event["id"]]}"#;
    let mut sandbox = python(code, "");
    sandbox.append("in.jsonl", numbered(0..30));
    sandbox.wait_for_error("work", "down");
    sandbox.stop();
    sandbox.write("up", "");
    sandbox.resume();
    assert_eq!((ids(&sandbox.output(30)), column(&sandbox.output(30), "runs")), (range(30), vec![1; 30]));
}

#[test]
fn a_batch_that_asks_for_a_retry_or_lingers_is_not_lost() {
    let code = r#"
class Group(BatchOperator):
    batch_size, batch_linger_seconds = 4, 0.2

    def process_batch(self, events, port):
        if events[0]["id"] == 4 and not os.path.exists("up"):
            raise Retry("down", after=0.05)
        yield {"ids": [event["id"] for event in events]}"#;
    let mut sandbox = python(code, "");
    sandbox.append("in.jsonl", numbered(0..10));
    sandbox.wait_for_error("work", "down");
    sandbox.stop();
    sandbox.write("up", "");
    sandbox.resume();
    assert_eq!(sandbox.output(3), [json!({"ids": [0, 1, 2, 3]}), json!({"ids": [4, 5, 6, 7]}), json!({"ids": [8, 9]})]);
}

#[test]
fn a_retry_with_no_store_is_awaited_at_the_end_of_the_input_and_at_a_stop() {
    let code = r#"
import os
from headgate_plugin import *
class Fetch(Operator):
    def process(self, event, port):
        if not os.path.exists("up"):
            raise Retry("down", after=0.05)
        yield event"#;
    for follow in [false, true] {
        let mut sandbox = Sandbox::new();
        sandbox.write("work.py", code);
        sandbox.write("in.jsonl", numbered(0..10));
        sandbox.start(&format!(
            "sources: {{logs: {{type: file, path: in.jsonl, follow: {follow}}}}}
operators: {{work: {{type: plugin, from: logs, plugin: ./work.py}}}}
sinks: {{out: {{type: file, from: work, path: out.jsonl}}}}"
        ));
        sandbox.wait_for_error("work", "down");
        if follow {
            sandbox.signal(rustix::process::Signal::TERM);
            sandbox.logs("stopping");
        }
        sandbox.write("up", "");
        sandbox.exits(0);
        assert_eq!(ids(&sandbox.output(10)), range(10));
    }
}

#[test]
fn python_takes_and_yields_bytes() {
    for class in [
        "Operator):\n    def process(self, it, port):\n        yield it[::-1]",
        "BatchOperator):\n    def process_batch(self, all, port):\n        yield [it[::-1] for it in all]",
    ] {
        let sandbox = Sandbox::new();
        sandbox.write("work.py", format!("from headgate_plugin import *\nclass Reverse({class}"));
        let config = "sources: {in: {type: stdin, codec: bytes}}
operators: {work: {type: plugin, from: in, plugin: ./work.py}}
sinks: {out: {type: stdout, from: work, codec: bytes}}";
        assert_eq!(sandbox.run(config, "a\0=\n\n{b\n", 0).stdout, "=\0a\n\nb{\n");
    }
}

#[test]
fn a_plugins_own_attributes_hide_the_later_members_of_the_sdk() {
    let code = r#"
class Old(Operator):
    concurrency, gauge, watermark = "many", 2, 3

    def __init__(self):
        self.meta, self.close = 1, None

    def process(self, event, port):
        yield {"own": [self.meta, self.gauge, self.watermark]}"#;
    let sandbox = python(code, "");
    sandbox.append("in.jsonl", numbered(0..1));
    assert_eq!(sandbox.output(1), [json!({"own": [1, 2, 3]})]);
}
