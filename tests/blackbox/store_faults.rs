//! A store that is damaged, deleted or on a full disk.

use std::fs;
use std::sync::atomic::Ordering::SeqCst;

use rustix::process::{Resource, Rlimit, Signal, prlimit};

use crate::checkpoints::{DURABLE, counted};
use crate::support::web::Server;
use crate::support::*;

#[test]
fn a_store_that_cannot_be_used_is_refused_untouched() {
    let mut sandbox = counted();
    let config = sandbox.text("p.yaml").replace("plugin: tally", "plugin: tally, options: {step: $step}");
    sandbox.save("p.yaml", config + "\nvariables: {step: 1}");
    sandbox.cli("reload");
    assert_has(&sandbox.refused("run p.yaml --socket other", 1), "another daemon is using the data_dir");
    sandbox.cli("set step=7");
    sandbox.stop();
    let (file, good) = (sandbox.path("data/p.sqlite"), fs::read(sandbox.path("data/p.sqlite")).unwrap());
    let edited = |statement: &str| {
        fs::write(&file, &good).unwrap();
        rusqlite::Connection::open(&file).unwrap().execute_batch(statement).unwrap();
        fs::read(&file).unwrap()
    };
    for (content, why) in [
        (edited("PRAGMA user_version = 5"), "has format 5, and this version reads up to 4"),
        (edited("PRAGMA application_id = 7"), "belongs to another program"),
        (edited("UPDATE state SET bytes = zeroblob(length(bytes))"), "a checksum does not match"),
        (edited("UPDATE positions SET value = value || ' '"), "checksum of a source's position"),
        (edited("UPDATE variables SET value = '8'"), "checksum of $step"),
        (good[..good.len() / 2].to_vec(), "is damaged"),
        (good[..1].to_vec(), "is damaged"),
        (Vec::new(), "is damaged"),
        (b"not a database, but long enough to be taken for one".repeat(50), "is damaged"),
    ] {
        fs::write(&file, &content).unwrap();
        let complaint = sandbox.refused("run p.yaml", 1);
        for part in [why, "data/p.sqlite"] {
            assert_has(&complaint, part);
        }
        assert!(fs::read(&file).unwrap() == content, "{why}");
    }
    assert_has(&sandbox.refused("run p.yaml --data-dir in.jsonl/data", 1), "cannot use the data_dir");
    assert_eq!(sandbox.output(0).len(), 3);
}

/// A limit on the size of files makes writes fail as on a full disk, and needs no privilege.
fn limit_files(sandbox: &Sandbox, bytes: Option<u64>) {
    prlimit(Some(sandbox.pid()), Resource::Fsize, Rlimit { current: bytes, maximum: None }).unwrap();
}

#[test]
fn on_a_full_disk_nothing_is_acknowledged_and_all_resumes_with_space() {
    let (mut sandbox, port) = (Sandbox::new(), free_port());
    let source = format!("sources: {{web: {{type: http, listen: '127.0.0.1:{port}', ack_timeout: 1s}}}}");
    sandbox.tally(1, "plugins/tally.so");
    let rest = "operators: {count: {type: plugin, from: web, plugin: tally, options: {step: $step}}}";
    sandbox.start(&format!("{DURABLE}\nvariables: {{step: 1}}\n{source}\n{rest}\nsinks: {{out: {{type: file, from: count, path: out.jsonl}}}}"));
    let post = |id| web::request(port, "POST /", &[], numbered(id..id + 1)).0;
    assert_eq!(post(0), 200);
    limit_files(&sandbox, Some(8_192));
    assert_eq!(post(1), 503);
    sandbox.wait_for_error("web", "no checkpoint can be stored");
    assert_has(&sandbox.refused("set step=5", 1), "data/p.sqlite");
    limit_files(&sandbox, None);
    until(|| sandbox.node("web")["error"].is_null());
    assert_eq!(post(2), 200);
    sandbox.kill();
    sandbox.resume();
    assert_eq!(post(3), 200);
    assert_eq!(column(&sandbox.output(4), "n"), [1, 2, 3, 4]);
}

#[test]
fn an_outbox_that_was_emptied_on_a_full_disk_keeps_its_later_events() {
    let mut sandbox = Sandbox::new();
    sandbox.frozen_plugin("sink", &[]);
    sandbox.model_disk();
    sandbox.start(
        "daemon: {data_dir: disk/data, checkpoint_interval: 20ms}
sources: {logs: {type: file, path: in.jsonl, follow: true}}
sinks: {out: {type: plugin, from: logs, plugin: ./sink.so, delivery: exactly_once}}",
    );
    let stage = |sandbox: &Sandbox, id| {
        sandbox.write("busy", "");
        sandbox.append("in.jsonl", numbered(id..id + 1));
        sandbox.wait_for_error("out", "the table is locked");
    };
    stage(&sandbox, 0);
    sandbox.fill_disk();
    sandbox.remove("busy");
    until(|| sandbox.metric("sink_spool_bytes", &[]) == 0.0 && sandbox.node("out")["error"].is_null());
    sandbox.free_disk();
    stage(&sandbox, 1);
    sandbox.kill();
    sandbox.remove("busy");
    sandbox.resume();
    // A marker follows each event.
    let events: Vec<_> = sandbox.output(4).into_iter().filter(|line| line["marker"].is_null()).collect();
    assert_eq!(ids(&events), [0, 1]);
}

#[test]
fn a_start_syncs_the_checkpoint_that_it_finds_before_it_delivers_anything() {
    let mut sandbox = Sandbox::new();
    sandbox.frozen_plugin("sink", &[]);
    sandbox.compile("tests/blackbox/pause_sync.c", &[], "pause_sync.so");
    sandbox.write("busy", "");
    sandbox.write("in.jsonl", numbered(0..1));
    sandbox.start(&format!(
        "{DURABLE}
sources: {{logs: {{type: file, path: in.jsonl, follow: true}}}}
sinks: {{out: {{type: plugin, from: logs, plugin: ./sink.so, delivery: exactly_once}}}}"
    ));
    sandbox.wait_for_error("out", "the table is locked");
    sandbox.kill();
    sandbox.remove("busy");
    sandbox.pause_at("sync");
    let log = std::fs::File::create(sandbox.path("log")).unwrap();
    let mut daemon = sandbox.command(BINARY);
    daemon.args(["run", "p.yaml"]).env("LD_PRELOAD", sandbox.path("pause_sync.so")).stderr(log);
    sandbox.daemon = Some(daemon.spawn().unwrap());
    sandbox.wait_until_paused_at("sync");
    pause(500);
    assert!(!sandbox.text("log").contains("started the pipeline") && sandbox.text("out.jsonl").is_empty());
    sandbox.unpause("sync");
    assert_eq!(sandbox.output(1)[0]["id"], 0);
}

#[test]
fn events_that_fail_while_the_disk_is_full_are_kept_once_there_is_space() {
    let mut sandbox = Sandbox::new();
    sandbox.start(&format!(
        "{DURABLE}
sources: {{logs: {{type: file, path: in.jsonl, follow: true}}}}
operators: {{gate: {{type: script, from: logs, script: 'assert!(false)'}}}}
sinks: {{out: {{type: discard, from: gate}}}}"
    ));
    limit_files(&sandbox, Some(8_192));
    sandbox.append("in.jsonl", numbered(0..3));
    sandbox.wait_for_error("gate", "`err` events cannot be kept");
    limit_files(&sandbox, None);
    until(|| sandbox.cli("results gate.err").lines().count() == 3);
}

#[test]
fn a_buffer_that_cannot_be_stored_holds_up_no_other_sink_and_fails_the_stop() {
    let (mut sandbox, (dead, _), healthy) = (Sandbox::new(), Server::switched(), Server::healthy());
    sandbox.env.push(("HEADGATE_SHUTDOWN_TIMEOUT", "1s".into()));
    let sinks = format!(
        "out: {{type: http, from: logs, url: '{}', buffer: {{when_full: drop}}}}, beside: {{type: http, from: logs, url: '{}'}}",
        dead.url, healthy.url
    );
    sandbox.start(&format!(
        "{DURABLE}\nsources: {{logs: {{type: file, path: in.jsonl, follow: true}}}}\nsinks: {{{sinks}}}"
    ));
    sandbox.checkpointed();
    limit_files(&sandbox, Some(8_192));
    for round in 0..3 {
        sandbox.append("in.jsonl", numbered(round * 100..round * 100 + 100));
        until(|| healthy.count() as u64 == round * 100 + 100);
    }
    sandbox.signal(Signal::TERM);
    sandbox.exits(1);
}

#[test]
fn a_sink_on_a_full_disk_waits_and_leaves_no_torn_line() {
    let mut sandbox = Sandbox::new();
    sandbox.start("{sources: {logs: {type: file, path: in.jsonl, follow: true}}, sinks: {out: {type: file, from: logs, path: out.jsonl}}}");
    limit_files(&sandbox, Some(10_001));
    sandbox.append("in.jsonl", numbered(0..5_000));
    sandbox.wait_for_error("out", "cannot write to");
    limit_files(&sandbox, None);
    assert!(ids(&sandbox.output(5_000)) == range(5_000));
}

fn spilling_to(server: &Server) -> String {
    format!(
        "{DURABLE}
sources: {{logs: {{type: file, path: in.jsonl, follow: true}}}}
sinks:
  out: {{type: http, from: logs, url: '{}', retry: {{max_backoff: 50ms}}, batch: {{timeout: 5ms}}, buffer: {{max_size: 64KiB, when_full: disk}}}}",
        server.url
    )
}

#[test]
fn a_disk_buffer_that_has_filled_its_disk_drains_and_gives_the_space_back() {
    const EVENTS: u64 = 120_000;
    let (server, is_up) = Server::switched();
    let mut sandbox = Sandbox::new();
    sandbox.start(&spilling_to(&server));
    limit_files(&sandbox, Some(12 << 20));
    sandbox.append("in.jsonl", padded(0..EVENTS));
    sandbox.logs("has no room for more events");
    sandbox.kill();
    let mut limited = sandbox.command("prlimit");
    sandbox.launch(limited.args(["--fsize=12582912", BINARY, "run", "p.yaml"]));
    let size = || sandbox.path("data/p.sqlite").metadata().unwrap().len();
    assert!(size() > 8 << 20);
    is_up.store(true, SeqCst);
    until(|| server.count() as u64 >= EVENTS);
    assert!(ids(&server.taken()) == range(EVENTS));
    until(|| size() < 5 << 20);
}

#[test]
fn a_damaged_batch_in_a_disk_buffer_costs_only_its_own_events() {
    let (server, is_up) = Server::switched();
    let mut sandbox = Sandbox::new();
    sandbox.env.push(("HEADGATE_SHUTDOWN_TIMEOUT", "2s".into()));
    sandbox.start(&spilling_to(&server));
    for round in 0..3 {
        sandbox.append("in.jsonl", numbered(round * 10..round * 10 + 10));
        until(|| sandbox.node("out")["in"]["in"] == round * 10 + 10);
        sandbox.checkpointed();
    }
    sandbox.stop();
    let damage = "UPDATE spool SET bytes = zeroblob(length(bytes)) WHERE number = (SELECT min(number) + 1 FROM spool)";
    assert_eq!(rusqlite::Connection::open(sandbox.path("data/p.sqlite")).unwrap().execute(damage, []).unwrap(), 1);
    is_up.store(true, SeqCst);
    sandbox.resume();
    until(|| server.count() >= 20);
    assert_eq!(ids(&server.taken()), (0..10).chain(20..30).collect::<Vec<_>>());
    assert_eq!(sandbox.metric("events_dropped_total", &["node=\"out\"", "reason=\"damaged\""]), 10.0);
    until(|| sandbox.cli("results out.err").contains("checksum"));
}

#[test]
fn nothing_is_acknowledged_once_the_data_dir_has_been_deleted() {
    let port = free_port();
    let mut sandbox = Sandbox::new();
    sandbox.start(&format!(
        "{DURABLE}
sources: {{web: {{type: http, listen: '127.0.0.1:{port}', ack_timeout: 1s}}}}
sinks: {{out: {{type: discard, from: web}}}}"
    ));
    let post = || web::request(port, "POST /", &[], numbered(0..1)).0;
    assert_eq!(post(), 200);
    fs::remove_dir_all(sandbox.path("data")).unwrap();
    assert_eq!(post(), 503);
    sandbox.wait_for_error("web", "was deleted or replaced");
}
