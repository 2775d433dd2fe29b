//! Plugins as sources.

use rustix::process::{Signal, kill_process};

use crate::support::*;

const PYTHON: &str = r#"
import json, os, time
from headgate_plugin import Record, Retry, Source

class Numbers(Source):
    def poll(self):
        time.sleep(0.002)
        while os.path.exists("hang"):
            time.sleep(0.01)
        for _ in range(5):
            number = self.state.setdefault("at", {"next": 0})["next"]
            if number == self.options.get("last"):
                return self.end()
            self.state["at"]["next"] += 1
            yield Record({"id": number, "version": VERSION}, meta={"double": 2 * number})
        if os.path.exists("busy"):
            raise Retry("the server is busy", after=0.02)
        if os.path.exists("fail"):
            raise OSError("the connection broke")

    def committed(self, state):
        with open("safe", "a") as file:
            print(json.dumps(state["at"]), file=file)
"#;
const PLACES: [&str; 3] = ["./source.so", "./source.so, isolation: process", "./source.py"];

fn install(sandbox: &Sandbox, place: &str, version: u32) {
    if place.contains(".py") {
        sandbox.save("source.py", PYTHON.replace("VERSION", &version.to_string()));
    } else {
        sandbox.frozen_plugin("source", &[&format!("-DVERSION={version}")]);
    }
}

fn config(place: &str) -> String {
    format!(
        "daemon: {{data_dir: data, checkpoint_interval: 50ms}}
sources: {{numbers: {{type: plugin, plugin: {place}}}}}
sinks: {{out: {{type: file, from: numbers, path: out.jsonl}}}}"
    )
}

fn safe(sandbox: &Sandbox) -> u64 {
    column(&sandbox.events("safe"), "next").last().copied().unwrap_or(0)
}

fn goes_on(sandbox: &Sandbox) {
    sandbox.output(sandbox.output(0).len() + 20);
}

#[test]
fn swaps_rollbacks_errors_and_a_stop_leave_no_gap_and_no_repeat() {
    for place in PLACES {
        let mut sandbox = Sandbox::new();
        install(&sandbox, place, 1);
        sandbox.start(&config(place));
        let runs = |version: u64| until(|| column(&sandbox.output(1), "version").last() == Some(&version));
        runs(1);
        install(&sandbox, place, 2);
        runs(2);
        for (file, error) in [("busy", "the server is busy"), ("fail", "the connection broke")] {
            sandbox.write(file, "");
            sandbox.wait_for_error("numbers", error);
            sandbox.remove(file);
            goes_on(&sandbox);
        }
        sandbox.cli(if place.contains(".py") { "plugin rollback source" } else { "plugin rollback numbers" });
        runs(1);
        for worker in sandbox.workers() {
            let _ = kill_process(worker, Signal::KILL);
        }
        goes_on(&sandbox);
        goes_on(&sandbox);
        sandbox.stop();
        let ids = ids(&sandbox.output(0));
        assert!(ids == range(ids.len() as u64), "{place}");
        assert_eq!(safe(&sandbox), ids.len() as u64, "a stop acknowledges all, with {place}");
    }
}

#[test]
fn a_kill_repeats_only_what_was_not_acknowledged() {
    for place in PLACES {
        let mut sandbox = Sandbox::new();
        install(&sandbox, place, 1);
        sandbox.start(&config(place));
        until(|| safe(&sandbox) > 50);
        sandbox.kill();
        let (before, acknowledged) = (sandbox.output(0).len(), safe(&sandbox));
        sandbox.resume();
        let after = ids(&sandbox.output(before + 20)[before..]);
        assert!((acknowledged..=before as u64).contains(&after[0]), "{place}");
        assert!(after.iter().copied().eq(after[0]..after[0] + after.len() as u64), "{place}");
    }
}

#[test]
fn nothing_is_acknowledged_while_the_sink_is_down_and_a_new_version_acknowledges_the_old_ones_records() {
    let (mut sandbox, (server, switch)) = (Sandbox::new(), web::Server::switched());
    install(&sandbox, PLACES[0], 1);
    let sink = format!("http, url: '{}', retry: {{max_backoff: 50ms}}, from: numbers", server.url);
    sandbox.start(
        &config(PLACES[0]).replace("file, from: numbers, path: out.jsonl", &sink).replace("data_dir: data, ", ""),
    );
    sandbox.wait_for_error("out", "503");
    sandbox.write("busy", "");
    sandbox.wait_for_error("numbers", "busy");
    install(&sandbox, PLACES[0], 2);
    sandbox.cli("reload");
    assert_eq!(safe(&sandbox), 0);
    switch.store(true, std::sync::atomic::Ordering::SeqCst);
    until(|| safe(&sandbox) > 0 && safe(&sandbox) == server.count() as u64);
}

#[test]
fn a_source_that_ends_is_acknowledged_and_its_records_have_metadata() {
    for place in PLACES {
        let sandbox = Sandbox::new();
        install(&sandbox, place, 1);
        let config = format!(
            "sources: {{numbers: {{type: plugin, plugin: {place}, options: {{last: 12}}}}}}
operators: {{show: {{type: map, from: numbers, set: {{double: \"META('double')\"}}}}}}
sinks: {{out: {{type: stdout, from: show}}}}"
        );
        assert!(column(&sandbox.run(&config, "", 0).events(), "double").into_iter().eq((0..24).step_by(2)));
        assert_eq!(safe(&sandbox), 12, "{place}");
    }
}

#[test]
fn a_variable_reopens_the_source_and_a_failed_open_is_shown() {
    let mut sandbox = Sandbox::new();
    install(&sandbox, PLACES[1], 1);
    sandbox.write("refuse", "");
    sandbox.start(&format!("variables: {{last: -1}}\n{}", config(&format!("{}, options: {{last: $last}}", PLACES[1]))));
    sandbox.wait_for_error("numbers", "no connection");
    sandbox.remove("refuse");
    goes_on(&sandbox);
    sandbox.cli("set last=-2");
    goes_on(&sandbox);
    sandbox.stop();
    let ids = ids(&sandbox.output(0));
    assert!(ids == range(ids.len() as u64));
}

#[test]
fn a_worker_that_hangs_in_a_poll_holds_up_neither_a_swap_nor_a_stop() {
    let mut sandbox = Sandbox::new();
    install(&sandbox, PLACES[2], 1);
    sandbox.start(&config("./source.py, timeout: 10m"));
    goes_on(&sandbox);
    sandbox.write("hang", "");
    pause(100);
    sandbox.save("source.py", PYTHON.replace("VERSION", "2").replace("\"hang\"", "\"hang again\""));
    until(|| column(&sandbox.output(1), "version").last() == Some(&2));
    sandbox.write("hang again", "");
    pause(100);
    sandbox.stop();
    let ids = ids(&sandbox.output(0));
    assert!(ids == range(ids.len() as u64));
}

#[test]
fn a_window_waits_for_each_partition() {
    let mut sandbox = Sandbox::new();
    sandbox.write(
        "source.py",
        r#"
import os
from headgate_plugin import Record, Source

class Two(Source):
    def poll(self):
        self.set_partitions("ab")
        for name in "ab":
            if os.path.exists(name) and not self.state.get(name):
                self.state[name] = True
                yield Record([{"ts": 1000}, {"ts": 70000}], partition=name)
"#,
    );
    sandbox.write("a", "");
    sandbox.start(
        "sources: {two: {type: plugin, plugin: ./source.py}}
operators: {q: {type: sql, from: two, query: \"SELECT count(*) AS n FROM TABLE(TUMBLE(TABLE two, DESCRIPTOR(ts), INTERVAL '1' MINUTE)) GROUP BY window_start, window_end\"}}
sinks: {out: {type: file, from: [q, q.late], path: out.jsonl}}",
    );
    until(|| sandbox.node("two")["out"]["out"] == 2);
    pause(200);
    sandbox.write("b", "");
    assert_eq!(sandbox.output(1), [json!({"n": 2})]);
}

#[test]
fn a_plugin_in_the_wrong_place_is_told_where_it_belongs() {
    let sandbox = Sandbox::new();
    for name in ["source", "sink", "codec"] {
        sandbox.frozen_plugin(name, &[]);
    }
    for (place, message) in [
        ("./sink.so", "`lines` is a sink, so it belongs under `sinks`"),
        ("./codec.so", "`plain` is a codec, so it goes in `codec: {plugin: …}`"),
        ("./source.so, codec: {plugin: ./source.so}", "`numbers` is a source"),
        ("./source.so, max_memory: 1GiB", "applies only with `isolation: process`"),
    ] {
        sandbox.write("p.yaml", config(place));
        assert_has(&sandbox.refused("check p.yaml", 2), message);
    }
}
