//! `replay`, `rewind`, `backup` and `restore`.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, atomic::AtomicBool};

use crate::support::kafka::Kafka;
use crate::support::web::Server;
use crate::support::*;

fn config(source: &str, operator: &str) -> String {
    format!(
        "daemon: {{data_dir: data, checkpoint_interval: 20ms, state_memory: 1MiB}}
variables: {{most: 1}}
sources: {{logs: {source}}}
operators: {{last: {operator}}}
sinks: {{out: {{type: file, from: last, path: out.jsonl}}}}"
    )
}

const FILE: &str = "{type: file, path: in.jsonl, follow: true}";
const COUNT: &str = "{type: script, from: logs, state: '{\"n\": 0}', script: 'state.n = state.n + 1; .n = state.n'}";

fn kept(sandbox: &Sandbox, port: &str) -> Vec<Value> {
    parse_lines(&sandbox.cli(&format!("results {port}")))
}

#[test]
fn an_event_goes_back_unmasked_and_with_its_metadata_after_a_restart() {
    let gate = "{type: script, from: logs, script: 'assert!(int!(.id) <= $most); .file = %file; .length = strlen(string!(.key))'}";
    let mut sandbox = Sandbox::new();
    sandbox.write("in.jsonl", numbered(0..5).replace('}', &format!(",\"key\":\"{TOKEN}\"}}")));
    sandbox.start(&config(FILE, gate).replace("{most: 1}", "{most: 1, key: '${env:HEADGATE_TOKEN}'}"));
    let first = sandbox.output(2)[0].clone();
    sandbox.stop();
    sandbox.resume();
    sandbox.cli("set most=3");
    assert_eq!(sandbox.json("replay last.err", 0), json!({"replayed": 3, "skipped": 0, "kept": 1}));
    let events = sandbox.output(4);
    assert!(events.iter().all(|event| event["file"] == first["file"] && event["length"] == TOKEN.len()));
    assert_eq!((ids(&events), kept(&sandbox, "last.err")[0]["event"]["id"].clone()), (range(4), json!(4)));
    sandbox.cli("set most=4");
    assert_eq!(sandbox.json("replay last.err", 0)["kept"], 0);
    assert_eq!(sandbox.json("results last.err", 0)["last"], 4, "numbers are not used again");
}

#[test]
fn a_sources_records_are_decoded_again_unless_only_their_start_was_kept() {
    let source =
        |options: &str| format!("{{type: file, path: in.jsonl, follow: true, max_event_size: 1KiB, {options}}}");
    let mut sandbox = Sandbox::new();
    sandbox.write("in.jsonl", format!("{{}}\n1,ada\n{}\n2,eve,x\n", "x".repeat(2_000)));
    sandbox.start(&config(&source(""), "{type: map, from: logs}"));
    until(|| kept(&sandbox, "logs.err").len() == 3);
    for (options, replayed, kept) in
        [("codec: csv", 0, 3), ("codec: csv, columns: [id, name]", 2, 2), ("codec: text", 1, 1)]
    {
        sandbox.save("p.yaml", config(&source(options), "{type: map, from: logs}"));
        sandbox.cli("reload");
        let report = sandbox.json("replay logs.err", 0);
        assert_eq!([&report["replayed"], &report["kept"]], [replayed, kept], "{options}");
    }
    assert_eq!(sandbox.output(3)[1..], [json!({"id": "1", "name": "ada"}), json!({"message": "2,eve,x"})]);
}

#[test]
fn what_a_destination_has_refused_is_sent_again_if_the_sink_has_a_view() {
    let takes = Arc::new(AtomicBool::new(false));
    let flag = takes.clone();
    let server = Server::new(move |_| (if flag.load(SeqCst) { "200 OK" } else { "400 Bad Request" }, String::new()));
    let mut sandbox = Sandbox::new();
    sandbox.write("in.jsonl", numbered(0..3));
    sandbox.start(&format!(
        "daemon: {{data_dir: data}}
sources: {{logs: {FILE}}}
sinks:
  web: {{type: http, from: logs, url: '{}', view: true, batch: {{timeout: 1ms}}}}
  dead: {{type: file, from: [web.err, logs.err], path: out.jsonl}}",
        server.url
    ));
    sandbox.output(3);
    takes.store(true, SeqCst);
    assert_has(&sandbox.refused("replay logs.err", 1), "`view: true`");
    assert_eq!(sandbox.json("replay web.err", 0)["replayed"], 3);
    until(|| sorted(ids(&server.taken())) == range(3));
}

#[test]
fn a_file_is_rewound_to_either_end_and_that_outlasts_a_crash() {
    let mut sandbox = Sandbox::new();
    sandbox.write("in.jsonl", numbered(0..3));
    sandbox.start(&config("{type: file, path: in.jsonl, follow: true, start: end}", COUNT));
    assert_has(&sandbox.refused("rewind logs --to beginning", 1), "add `--reset-state last`");
    assert_has(&sandbox.refused("rewind logs --to 2026-01-01T00:00:00Z --reset-state last", 1), "only a Kafka source");
    sandbox.cli("rewind logs --to beginning --reset-state last");
    sandbox.kill();
    sandbox.resume();
    until(|| sandbox.events("out.jsonl").last() == Some(&json!({"id": 2, "n": 3})));
    sandbox.checkpointed();
    sandbox.cli("rewind logs --to end");
    until(|| {
        sandbox.append("in.jsonl", numbered(9..10));
        sandbox.events("out.jsonl").contains(&json!({"id": 9, "n": 4}))
    });
}

#[test]
#[ignore = "needs a Kafka broker"]
fn a_rewind_and_a_restore_move_a_kafka_groups_offsets() {
    let (kafka, mut sandbox) = (Kafka::shared(), Sandbox::new());
    let topic = kafka.topic(2);
    let source =
        format!("{{type: kafka, brokers: '{}', topics: [{topic}], group: {topic}, start: beginning}}", kafka.brokers);
    let committed = kafka.commits(&topic, 2);
    kafka.send(&topic, 0, &numbered(0..3));
    pause(50);
    let between = succeed(sandbox.command("date").args(["-u", "+%FT%T.%3NZ"]));
    pause(50);
    kafka.send(&topic, 0, &numbered(3..5));
    sandbox.start(&config(&source, "{type: map, from: logs}"));
    until(|| committed()[0] == 5);
    sandbox.cli(&format!("rewind logs --to {}", between.trim()));
    assert_eq!(ids(&sandbox.output(7))[5..], [3, 4]);
    sandbox.checkpointed();
    sandbox.cli("backup saved");
    kafka.send(&topic, 0, &numbered(5..6));
    until(|| committed()[0] == 6);
    sandbox.stop();
    sandbox.cli("restore saved --data-dir data");
    sandbox.resume();
    assert_eq!(ids(&sandbox.output(9))[7..], [5, 5]);

    let mut other = Sandbox::new();
    other.start(&config(&source, "{type: map, from: logs}"));
    until(|| {
        let done = sandbox.command(BINARY).args(["rewind", "logs", "--to", "end"]).output().unwrap();
        String::from_utf8_lossy(&done.stderr).contains("has 2 members")
    });
}

#[test]
fn a_backup_has_the_state_on_disk_and_the_archives_spool() {
    let keyed = "{type: script, from: logs, key: id, state: '{\"n\": 0, \"pad\": \"\"}',
        script: 'state.n = state.n + 1; state.pad = sha2(to_string!(.id)); .n = state.n'}";
    let mut sandbox = Sandbox::new();
    sandbox.write("in.jsonl", numbered(0..29_999));
    sandbox.start(
        &config(FILE, keyed)
            .replace("sinks: {", "sinks: {store: {type: archive, from: logs, to: archive, compression: none}, "),
    );
    sandbox.output(29_999);
    // The memory is looked at before each batch.
    sandbox.append("in.jsonl", numbered(29_999..30_000));
    sandbox.output(30_000);
    until(|| std::fs::read_dir(sandbox.path("data/p.state")).is_ok_and(|mut files| files.next().is_some()));
    sandbox.checkpointed();
    sandbox.cli("backup saved");
    assert_has(&sandbox.refused("restore saved --data-dir data", 1), "stop the daemon");
    sandbox.append("in.jsonl", numbered(0..10));
    sandbox.output(30_010);
    sandbox.checkpointed();
    sandbox.kill();
    sandbox.remove("out.jsonl");
    sandbox.cli("restore saved --data-dir data --reason drill");
    sandbox.resume();
    assert_eq!(column(&sandbox.output(10), "n"), [2; 10]);
    assert_eq!(sandbox.history("restore")[0]["reason"], "drill");
    sandbox.stop();
    assert_eq!(sandbox.archived("archive").len(), 30_010);
}

#[test]
fn a_backup_that_is_damaged_or_newer_replaces_nothing() {
    let mut sandbox = Sandbox::new();
    sandbox.start(&config(FILE, COUNT));
    sandbox.cli("backup saved");
    sandbox.stop();
    let [backup, store] = ["saved", "data/p.sqlite"].map(|name| std::fs::read(sandbox.path(name)).unwrap());
    let changed = |place: usize| [&backup[..place], b"7", &backup[place + 1..]].concat();
    let version = memchr::memmem::find(&backup, b"\"format\":1").unwrap() + 9;
    let cases = [
        (backup[..20_000].to_vec(), "cannot restore"),
        (changed(9_000), "damaged in p.sqlite"),
        (changed(version), "format 7"),
        (store.clone(), "not a Headgate backup"),
    ];
    for (content, why) in cases {
        sandbox.write("bad", content);
        assert_has(&sandbox.refused("restore bad --data-dir data", 1), why);
        assert!(std::fs::read(sandbox.path("data/p.sqlite")).unwrap() == store);
    }
}
