//! The file sink's `path_template`.

use std::fs;
use std::os::unix::fs::symlink;

use crate::support::*;

fn config(source: &str, options: &str) -> String {
    format!(
        "daemon: {{data_dir: data, checkpoint_interval: 50ms}}
sources: {{in: {{{source}}}}}
sinks:
  out: {{type: file, from: in, {options}}}
  dead: {{type: file, from: out.err, path: dead.jsonl}}"
    )
}

fn finite(options: &str) -> String {
    config("type: stdin", options)
}

fn following(options: &str) -> String {
    config("type: file, path: in.jsonl, follow: true", options)
}

fn addressed(names: &[&str]) -> String {
    names.iter().enumerate().map(|(id, to)| format!("{}\n", json!({"id": id, "to": to}))).collect()
}

fn spread(ids: std::ops::Range<u64>, files: u64) -> String {
    ids.map(|id| format!("{}\n", json!({"id": id, "to": id % files}))).collect()
}

#[test]
fn a_value_that_cannot_be_a_file_costs_only_its_event() {
    let sandbox = Sandbox::new();
    sandbox.write("out/file", "kept");
    sandbox.write("out/folder/log/inner", "");
    sandbox.write("out/packed/log", b"\x1f\x8b\x08");
    sandbox.write("out/pipe/other", "");
    sandbox.write("elsewhere/other", "");
    succeed(sandbox.command("mkfifo").arg("out/pipe/log"));
    for (name, target) in [("link", "../elsewhere"), ("dangling", "../nowhere"), ("circle", "circle")] {
        symlink(target, sandbox.path("out").join(name)).unwrap();
    }
    let long = "%".repeat(100);
    let names = ["a", "../b", "file", "folder", "packed", "pipe", "link", "dangling", "circle", "..", &long, "a"];
    sandbox.run(&finite("path_template: 'out/{{ to }}/log', root: out"), addressed(&names), 0);
    assert_eq!(ids(&sandbox.events("out/a/log")), [0, 11]);
    assert_eq!(ids(&sandbox.events("out/..%2Fb/log")), [1]);
    let dead: Vec<_> = sandbox.events("dead.jsonl").iter().map(|error| error["event"].clone()).collect();
    assert_eq!(ids(&dead), (2..11).collect::<Vec<_>>());
    assert_eq!(sandbox.text("out/file"), "kept");
    assert!(!sandbox.path("elsewhere/log").exists() && !sandbox.path("nowhere").exists());
}

#[test]
fn options_that_no_event_could_satisfy_are_refused() {
    let sandbox = Sandbox::new();
    sandbox.write("taken", "");
    for (options, status, part) in [
        ("codec: json", 2, "`path` or `path_template` is required"),
        ("path: a, path_template: b", 2, "give only one"),
        ("path_template: 'out/{{ to }}/'", 2, "must end in a file's name"),
        ("path_template: 'out/../{{ to }}', root: out", 2, "outside `root`"),
        ("path_template: 'taken/{{ to }}'", 1, "Not a directory"),
    ] {
        assert_has(&sandbox.run(&finite(options), "", status).stderr, part);
    }
    sandbox.write("root/other", "");
    symlink("..", sandbox.path("root/link")).unwrap();
    let linked = finite("path_template: 'root/link/new/{{ to }}', root: root");
    assert_has(&sandbox.run(&linked, spread(0..1, 1), 1).stderr, "leads outside `root`");
    assert!(!sandbox.path("new").exists());
    fs::remove_dir_all(sandbox.path("data")).unwrap();
    assert_has(&sandbox.run(&finite("path_template: 'out/%Y{{ to }}'"), "", 0).stderr, "`%` is taken as it is written");
    let dated = "path_template: \"out/{{ strftime(ts, '%Y') }}.gz\", compression: gzip";
    assert!(!sandbox.run(&finite(dated), "", 0).stderr.contains("warning"));
}

#[test]
fn more_files_than_descriptors_each_get_their_rows_under_one_header() {
    let mut sandbox = Sandbox::new();
    sandbox.write("p.yaml", following("path_template: 'out/{{ to }}.csv', codec: csv"));
    sandbox.write("in.jsonl", "");
    sandbox.launch(sandbox.command("sh").args(["-c", "ulimit -n 128 && exec \"$@\"", "sh", BINARY, "run", "p.yaml"]));
    for round in 1..=2 {
        sandbox.append("in.jsonl", spread(200 * (round - 1)..200 * round, 200));
        until(|| sandbox.text("out/199.csv").lines().count() as u64 > round);
    }
    assert_eq!(sandbox.metric("connector_errors_total", &[]), 0.0);
    sandbox.stop();
    for to in 0..200 {
        assert_eq!(sandbox.text(&format!("out/{to}.csv")), format!("id,to\n{to},{to}\n{},{to}\n", to + 200));
    }
}

#[test]
fn a_moved_file_is_made_anew_and_an_idle_one_is_closed() {
    let mut sandbox = Sandbox::new();
    sandbox.write("in.jsonl", spread(0..1, 1));
    sandbox.start(&following("path_template: 'out/{{ to }}.log'").replace("data_dir: data, ", ""));
    sandbox.wait_for("out/0.log", 1);
    sandbox.rename("out/0.log", "out/old");
    sandbox.append("in.jsonl", spread(1..2, 1));
    assert_eq!(ids(&sandbox.wait_for("out/0.log", 1)), [1]);
    let has_open_file = || {
        let descriptors = fs::read_dir(format!("/proc/{}/fd", sandbox.pid())).unwrap().flatten();
        descriptors.flat_map(|entry| fs::read_link(entry.path())).any(|path| path.starts_with(sandbox.path("out")))
    };
    assert!(has_open_file());
    until(|| !has_open_file());
}

#[test]
fn a_file_that_keeps_failing_does_not_repeat_the_events_of_the_others() {
    let mut sandbox = Sandbox::new();
    sandbox.write("p.yaml", following("path_template: 'out/{{ to }}.log'").replace("data_dir: data, ", ""));
    sandbox.write("out/1.log", "\n".repeat(4 << 20));
    sandbox.write("in.jsonl", spread(0..6, 3));
    let script = "trap '' XFSZ && ulimit -f 4096 && exec \"$@\"";
    sandbox.launch(sandbox.command("sh").args(["-c", script, "sh", BINARY, "run", "p.yaml"]));
    sandbox.wait_for_error("out", "1.log");
    until(|| sandbox.metric("connector_errors_total", &[]) >= 3.0);
    sandbox.remove("out/1.log");
    sandbox.wait_for("out/2.log", 2);
    sandbox.stop();
    for to in 0..3 {
        assert_eq!(ids(&sandbox.events(&format!("out/{to}.log"))), [to, to + 3]);
    }
}

#[test]
fn a_torn_file_is_repaired_at_the_start_although_no_event_goes_to_it() {
    let mut sandbox = Sandbox::new();
    sandbox.write("in.jsonl", spread(0..2, 2));
    sandbox.start(&following("path_template: 'out [1]/{{ to }}{{ id }}.log'"));
    sandbox.wait_for("out [1]/11.log", 1);
    sandbox.checkpointed();
    sandbox.kill();
    sandbox.append("out [1]/11.log", "{\"id\":");
    sandbox.resume();
    until(|| sandbox.text("out [1]/11.log") == spread(1..2, 2));
}

#[test]
fn a_client_is_answered_only_once_the_files_are_synced() {
    let (mut sandbox, port) = (Sandbox::new(), free_port());
    sandbox.compile("tests/blackbox/pause_sync.c", &[], "pause_sync.so");
    let config = config(&format!("type: http, listen: '127.0.0.1:{port}'"), "path_template: 'out/{{ to }}.log'");
    // Without a store, only the sink syncs anything.
    sandbox.write("p.yaml", config.replace("data_dir: data, ", ""));
    sandbox.launch(sandbox.command(BINARY).env("LD_PRELOAD", sandbox.path("pause_sync.so")).args(["run", "p.yaml"]));
    sandbox.pause_at("sync");
    let client = std::thread::spawn(move || web::request(port, "POST /", &[], spread(0..2, 2)).0);
    sandbox.wait_until_paused_at("sync");
    pause(200);
    assert!(!client.is_finished());
    sandbox.unpause("sync");
    assert_eq!(client.join().unwrap() / 100, 2);
}
