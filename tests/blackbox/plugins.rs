//! Loading plugins, and swapping them while events flow.

use std::fs;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use crate::support::*;

pub const AWKWARD: &str = "tests/plugins/awkward.c";
pub const COUNTED: &str = "
sources: {logs: {type: file, path: in.jsonl, follow: true}}
operators: {count: {type: plugin, from: logs, plugin: tally}}
sinks: {out: {type: file, from: count, path: out.jsonl}}";

#[test]
fn every_way_of_replacing_the_file_swaps_with_the_state_intact() {
    let (mut sandbox, is_over) = (Sandbox::new(), AtomicBool::new(false));
    sandbox.tally(1, "plugins/tally.so");
    for version in 2..=5 {
        sandbox.tally(version, &format!("v{version}.so"));
    }
    sandbox.start(COUNTED);
    let runs = |version: u32| until(|| sandbox.text("out.jsonl").ends_with(&format!("\"version\":{version}}}\n")));
    let sent = std::thread::scope(|scope| {
        let feed = |turn: &u64| {
            sandbox.append("in.jsonl", numbered(turn * 20..turn * 20 + 20));
            pause(2);
            is_over.load(SeqCst)
        };
        let feeder = scope.spawn(move || (0..30_000).find(feed).unwrap() * 20 + 20);
        runs(1);
        fs::copy(sandbox.path("v2.so"), sandbox.path("plugins/tally.so")).unwrap();
        runs(2);
        sandbox.rename("v3.so", "plugins/tally.so");
        runs(3);
        for version in [4, 5, 2] {
            std::os::unix::fs::symlink(sandbox.path(&format!("v{version}.so")), sandbox.path("link")).unwrap();
            sandbox.rename("link", "plugins/tally.so");
            runs(version);
        }
        is_over.store(true, SeqCst);
        feeder.join().unwrap()
    });
    let events = sandbox.output(sent as usize);
    let mut versions = column(&events, "version");
    versions.dedup();
    assert!(ids(&events) == range(sent) && column(&events, "n").into_iter().eq(1..=sent));
    assert_eq!(versions, [1, 2, 3, 4, 5, 2]);
    assert_eq!(sandbox.metric("plugin_reloads_total", &["plugin=\"tally\"", "\"ok\""]), 5.0);
    assert_eq!([sandbox.metric("plugin_info", &[]), sandbox.metric("plugin_info", &["version=\"2\""])], [1.0; 2]);
}

#[test]
fn a_bad_file_leaves_the_old_version_running_and_says_why() {
    let mut sandbox = Sandbox::new();
    sandbox.tally(1, "plugins/tally.so");
    sandbox.write("in.jsonl", numbered(0..1));
    sandbox.start(COUNTED);
    sandbox.output(1);
    let whole = fs::read(sandbox.path("plugins/tally.so")).unwrap();
    let awkward = |flag| {
        sandbox.compile(AWKWARD, &[flag], "awkward.so");
        fs::read(sandbox.path("awkward.so")).unwrap()
    };
    for (content, why) in [
        (whole[..whole.len() / 2].to_vec(), "it is incomplete"),
        ([&whole[..4_096], &vec![0; whole.len() - 4_096]].concat(), "it is incomplete"),
        (Vec::new(), "it is incomplete"),
        (b"#!/bin/sh\n".to_vec(), "not a shared library"),
        (awkward("-DNO_ENTRY"), "does not export `headgate_plugin_entry`"),
        (awkward("-DMINOR=99"), "it needs plugin ABI 1.99, and this daemon has plugin ABI 1.1"),
        (awkward("-DCRASHES"), "it crashed with signal 6"),
        (awkward("-DPLAIN"), "that state is too new for me"),
    ] {
        let failures = sandbox.metric("plugin_reloads_total", &["failed"]);
        sandbox.save("plugins/tally.so", content);
        until(|| sandbox.metric("plugin_reloads_total", &["failed"]) > failures);
        let complaint = sandbox.refused("reload", 1);
        for part in [why, "plugins/tally.so"] {
            assert_has(&complaint, part);
        }
    }
    sandbox.append("in.jsonl", numbered(1..2));
    sandbox.output(2);
    sandbox.tally(2, "plugins/tally.so");
    sandbox.cli("reload");
    sandbox.append("in.jsonl", numbered(2..3));
    assert_eq!([column(&sandbox.output(3), "n"), column(&sandbox.output(3), "version")], [[1, 2, 3], [1, 1, 2]]);
}

#[test]
fn a_broken_config_does_not_hold_up_a_good_plugin() {
    let mut sandbox = Sandbox::new();
    sandbox.tally(1, "plugins/tally.so");
    sandbox.start(COUNTED);
    sandbox.save("p.yaml", COUNTED.replace("from: count", "from: cuont"));
    sandbox.logs("did you mean `count`");
    sandbox.tally(2, "plugins/tally.so");
    until(|| sandbox.metric("plugin_info", &["version=\"2\""]) == 1.0);
    assert_eq!(sandbox.metric("config_reloads_total", &["failed"]), 1.0);
}

#[test]
fn a_flush_may_take_many_calls_and_a_failed_call_leaves_no_output() {
    let sandbox = Sandbox::new();
    let config = COUNTED
        .replace("file, path: in.jsonl, follow: true", "stdin")
        .replace("file, from: count, path: out.jsonl", "stdout, from: count");
    sandbox.compile(AWKWARD, &[], "plugins/tally.so");
    assert!(sandbox.run(&config, numbered(0..2), 0).stdout == numbered(0..2) + &"{\"flushed\":true}\n".repeat(1_000));
    sandbox.compile(AWKWARD, &["-DFAILS"], "plugins/tally.so");
    let done = sandbox.run(&config, numbered(0..2), 3);
    assert!(!done.stdout.contains("id") && done.stderr.matches("it went wrong").count() == 2, "{}", done.stderr);
}

#[test]
fn a_plugin_counts_on_the_metrics_page_and_flushes_at_a_stop_with_no_store() {
    let mut sandbox = Sandbox::new();
    sandbox.compile(AWKWARD, &[], "plugins/tally.so");
    sandbox.write("in.jsonl", numbered(0..3));
    sandbox.start(COUNTED);
    until(|| sandbox.metric("plugin_counter_total", &["counter=\"rows\"", "Tally[2]"]) == 3.0);
    sandbox.stop();
    assert_eq!(sandbox.output(0).len(), 1_003);
}

#[test]
fn sensitivity_changes_live_and_the_means_stay() {
    let mut sandbox = Sandbox::new();
    sandbox.install_plugins();
    sandbox.write("in.jsonl", "{\"id\":9}\n{\"id\":11}\n".repeat(50));
    let config = COUNTED
        .replace("tally", "anomaly, options: {value: id, sensitivity: $sensitivity}")
        .replace("from: count", "from: count.alerts");
    sandbox.start(&format!("variables: {{sensitivity: 50}}{config}"));
    sandbox.append("in.jsonl", numbered(15..16));
    until(|| sandbox.node("count")["in"]["in"] == 101);
    assert_has(&sandbox.refused("set sensitivity=0", 1), "must be more than 0");
    sandbox.cli("set sensitivity=2.5");
    sandbox.append("in.jsonl", numbered(16..17));
    assert_eq!(ids(&sandbox.output(1)), [16]);
}
