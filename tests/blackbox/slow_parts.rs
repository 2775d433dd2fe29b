//! A plugin's worker or the store's disk may take as long as it likes, and the rest of the pipeline keeps running.

use crate::support::*;

const TWO_BRANCHES: &str = "daemon: {data_dir: data, checkpoint_interval: 20ms}
sources: {a: {type: file, path: a.jsonl, follow: true}, b: {type: file, path: b.jsonl, follow: true}}
operators: {slow: {type: plugin, from: a, plugin: ./pausing.py}}
sinks: {out: {type: file, from: slow, path: out.jsonl}, other: {type: file, from: b, path: other.jsonl}}";

fn started() -> Sandbox {
    let mut sandbox = Sandbox::new();
    sandbox.pausing_plugin(1);
    sandbox.write("a.jsonl", numbered(0..1));
    sandbox.start(TWO_BRANCHES);
    sandbox.output(1);
    sandbox
}

#[track_caller]
fn assert_other_branch_runs(sandbox: &Sandbox) {
    for id in 0..3 {
        sandbox.append("b.jsonl", format!("bad\n{}", numbered(id..id + 1)));
        assert_eq!(ids(&sandbox.wait_for("other.jsonl", id as usize + 1)), range(id + 1));
    }
}

#[test]
fn a_new_version_that_is_slow_to_load_holds_up_no_other_branch() {
    for point in ["import", "open"] {
        let sandbox = started();
        sandbox.pause_at(point);
        sandbox.pausing_plugin(2);
        sandbox.wait_until_paused_at(point);
        assert_other_branch_runs(&sandbox);
        sandbox.unpause(point);
        sandbox.cli("reload");
        sandbox.append("a.jsonl", numbered(1..2));
        assert_eq!(column(&sandbox.output(2), "version"), [1, 2]);
    }
}

#[test]
fn a_plugin_that_is_slow_to_save_holds_up_no_other_branch() {
    let sandbox = started();
    sandbox.pause_at("save");
    sandbox.append("a.jsonl", numbered(1..2));
    sandbox.wait_until_paused_at("save");
    assert_other_branch_runs(&sandbox);
    sandbox.unpause("save");
    sandbox.checkpointed();
    assert_eq!(ids(&sandbox.output(2)), range(2));
}

#[test]
fn events_flow_while_the_store_waits_for_its_disk() {
    let mut sandbox = Sandbox::new();
    sandbox.pausing_plugin(1);
    sandbox.compile("tests/blackbox/pause_sync.c", &[], "pause_sync.so");
    sandbox.env.push(("LD_PRELOAD", sandbox.path("pause_sync.so").display().to_string()));
    // A file sink would be synced before the store is.
    sandbox.start(&TWO_BRANCHES.replace("file, from: slow, path: out.jsonl", "discard, from: slow"));
    sandbox.checkpointed();
    sandbox.pause_at("sync");
    sandbox.append("a.jsonl", numbered(0..1));
    sandbox.wait_until_paused_at("sync");
    assert_other_branch_runs(&sandbox);
    sandbox.unpause("sync");
    until(|| sandbox.cli("results b.err").lines().count() == 3);
}
