//! The store: crashes, clean stops, and what happens when it cannot be used.

use std::fs;

use rustix::process::{Resource, Rlimit, Signal, prlimit};

use crate::plugins::COUNTED;
use crate::support::web::Server;
use crate::support::*;

const DURABLE: &str = "daemon: {data_dir: data, checkpoint_interval: 30ms}";

fn counted() -> Sandbox {
    let mut sandbox = Sandbox::new();
    sandbox.tally(1, "plugins/tally.so");
    sandbox.write("in.jsonl", numbered(0..3));
    sandbox.start(&format!("{DURABLE}{COUNTED}"));
    sandbox.output(3);
    sandbox
}

#[test]
fn sigterm_in_a_burst_repeats_nothing_and_sigkill_counts_nothing_twice() {
    let mut sandbox = counted();
    for round in 0..4 {
        sandbox.append("in.jsonl", numbered(3 + round * 30_000..30_003 + round * 30_000));
        pause(round * 40);
        sandbox.stop();
        sandbox.resume();
    }
    assert!(ids(&sandbox.output(120_003)) == range(120_003));
    for round in 4..8 {
        sandbox.append("in.jsonl", numbered(3 + round * 30_000..30_003 + round * 30_000));
        pause(round * 30);
        sandbox.kill();
        sandbox.resume();
    }
    until(|| sandbox.text("out.jsonl").contains("\"id\":240002"));
    sandbox.stop();
    let pairs: std::collections::BTreeSet<_> =
        sandbox.output(0).iter().map(|event| (event["id"].as_u64(), event["n"].as_u64())).collect();
    assert!(pairs.into_iter().eq((0..240_003).map(|id| (Some(id), Some(id + 1)))));
}

#[test]
fn no_position_passes_what_a_dead_sink_has_not_taken() {
    let (mut sandbox, (server, switch)) = (Sandbox::new(), Server::switched());
    sandbox.write("in.jsonl", numbered(0..100));
    let sink = format!("sinks: {{out: {{type: http, from: logs, url: '{}'}}}}", server.url);
    sandbox.start(&format!(
        "{}\nsources: {{logs: {{type: file, path: in.jsonl, follow: true}}}}\n{sink}",
        DURABLE.replace('}', ", shutdown_timeout: 300ms}")
    ));
    until(|| server.requests().len() > 2 && sandbox.metric("checkpoint_age_seconds", &[]) > 0.1);
    sandbox.kill();
    sandbox.resume();
    sandbox.troubled("out", "503");
    sandbox.signal(Signal::TERM);
    sandbox.exits(1);
    sandbox.logs("`out` holds 100");
    switch.store(true, std::sync::atomic::Ordering::SeqCst);
    sandbox.resume();
    until(|| server.count() >= 100);
    assert_eq!(ids(&server.taken()), range(100));
}

#[test]
fn ids_hold_across_restarts_and_are_never_given_out_again() {
    let mut sandbox = counted();
    let with = |name: &str| {
        format!("{DURABLE}{COUNTED}").replace("sources: {", &format!("sources: {{{name}: {{type: tick}}, "))
    };
    for (name, expected) in [("first", "first[4]"), ("second", "second[5]"), ("first", "first[6]")] {
        sandbox.stop();
        sandbox.start(&with(name));
        assert_eq!([&sandbox.node(name)["name"], &sandbox.node("count")["name"]], [expected, "Tally[2]"]);
        assert_has(&sandbox.cli("explain p.yaml"), expected);
    }
}

#[test]
fn unlinked_err_events_are_kept_and_can_be_paged() {
    let mut sandbox = counted();
    sandbox.append("in.jsonl", (0..2_500).map(|number| format!("bad {number}\n")).collect::<String>());
    until(|| sandbox.cli("results logs.err").lines().count() == 2_500);
    let raw = |text: String| {
        parse_lines(&text).iter().map(|error| error["raw"].as_str().unwrap().to_owned()).collect::<Vec<_>>()
    };
    assert_eq!(raw(sandbox.cli("results logs.err --after 1999 --limit 2")), ["bad 1999", "bad 2000"]);
    let page = sandbox.api("GET /v1/pipelines/p/nodes/logs/results?port=err&limit=2&after=1", "").1;
    assert_eq!(
        [&page["kind"], &page["next"], &page["rows"][0]["position"]["line"]],
        [&json!("table"), &json!(3), &json!(5)]
    );
    assert_eq!(sandbox.api("GET /v1/pipelines/p/nodes/logs/results?port=nope", "").0, 404);
    sandbox.checkpointed();
    sandbox.kill();
    assert_eq!(raw(sandbox.cli("results logs.err --data-dir data --after 2499")), ["bad 2499"]);
}

#[test]
fn only_the_newest_err_events_are_kept() {
    let sandbox = Sandbox::new();
    sandbox
        .write("in.jsonl", (0..80).map(|number| format!("{number:02}{}\n", " x".repeat(1 << 19))).collect::<String>());
    sandbox.run(&format!("{DURABLE}\nsources: {{logs: {{type: file, path: in.jsonl}}}}"), "", 3);
    let oldest = parse_lines(&sandbox.cli("results logs.err --data-dir data --limit 1")).remove(0);
    assert_eq!(oldest["position"]["line"], 17);
}

#[test]
fn a_store_that_cannot_be_used_is_refused_untouched() {
    let mut sandbox = counted();
    assert_has(&sandbox.refused("run p.yaml --socket other", 1), "another daemon is using the data_dir");
    sandbox.stop();
    let (file, good) = (sandbox.path("data/p.sqlite"), fs::read(sandbox.path("data/p.sqlite")).unwrap());
    let edited = |statement: &str| {
        fs::write(&file, &good).unwrap();
        rusqlite::Connection::open(&file).unwrap().execute_batch(statement).unwrap();
        fs::read(&file).unwrap()
    };
    for (content, why) in [
        (edited("PRAGMA user_version = 2"), "has format 2, and this version reads up to 1"),
        (edited("PRAGMA application_id = 7"), "belongs to another program"),
        (edited("UPDATE state SET bytes = zeroblob(length(bytes))"), "a checksum does not match"),
        (good[..good.len() / 2].to_vec(), "is damaged"),
        (b"not a database, but long enough to be taken for one".repeat(50), "is damaged"),
    ] {
        fs::write(&file, &content).unwrap();
        let complaint = sandbox.refused("run p.yaml", 1);
        [why, "data/p.sqlite"].iter().for_each(|part| assert_has(&complaint, part));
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
    sandbox.troubled("web", "no checkpoint can be stored");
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
fn a_refused_event_is_not_acknowledged_while_a_paused_operator_has_it() {
    let (mut sandbox, port, (release, released)) = (Sandbox::new(), free_port(), std::sync::mpsc::channel::<()>());
    let server = Server::new(move |_| ("400 Bad", format!("{:?}", released.recv())));
    sandbox.start(&format!(
        "daemon: {{data_dir: data, checkpoint_interval: 1h}}
sources: {{web: {{type: http, listen: '127.0.0.1:{port}', ack_timeout: 2s}}, knobs: {{type: inline, events: [{{tag: a}}]}}}}
operators: {{tag: {{type: map, from: out.err, control: knobs, set: {{tag: $tag}}}}}}
sinks: {{out: {{type: http, from: web, url: '{}'}}, dead: {{type: file, from: tag, path: out.jsonl}}}}",
        server.url
    ));
    let client = std::thread::spawn(move || web::request(port, "POST /", &[], numbered(0..1)).0);
    until(|| sandbox.node("out")["in"]["in"] == 1);
    sandbox.cli("unset tag");
    drop(release);
    assert_eq!(client.join().unwrap(), 503);
}

#[test]
fn a_sink_on_a_full_disk_waits_and_leaves_no_torn_line() {
    let mut sandbox = Sandbox::new();
    sandbox.start("{sources: {logs: {type: file, path: in.jsonl, follow: true}}, sinks: {out: {type: file, from: logs, path: out.jsonl}}}");
    limit_files(&sandbox, Some(10_001));
    sandbox.append("in.jsonl", numbered(0..5_000));
    sandbox.troubled("out", "cannot write to");
    limit_files(&sandbox, None);
    assert!(ids(&sandbox.output(5_000)) == range(5_000));
}
