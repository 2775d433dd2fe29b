//! Changing the configuration of a running daemon.

use std::io::Write;

use rustix::process::Signal;

use crate::support::web::Server;
use crate::support::*;

const BASE: &str = "
sources: {logs: {type: file, path: in.jsonl, follow: true}}
operators:
  tag: {type: map, from: logs, set: {tag: 1}}
  count: {type: plugin, from: tag, plugin: tally}
sinks:
  out: {type: file, from: count, path: out.jsonl}
  spare: {type: discard, from: count}";

fn started() -> Sandbox {
    let mut sandbox = Sandbox::new();
    sandbox.tally(1, "plugins/tally.so");
    sandbox.write("in.jsonl", numbered(0..1));
    sandbox.start(BASE);
    sandbox.output(1);
    sandbox
}

/// Sends one more event, and gives its `tag` and `n`.
#[track_caller]
fn probe(sandbox: &Sandbox) -> [u64; 2] {
    let before = sandbox.output(0).len();
    sandbox.append("in.jsonl", numbered(0..1));
    ["tag", "n"].map(|name| column(&sandbox.output(before + 1), name)[before])
}

fn reloads(sandbox: &Sandbox, result: &str) -> u64 {
    sandbox.metric("config_reloads_total", &[result]) as u64
}

#[test]
fn each_changed_save_reloads_and_an_unchanged_one_does_not() {
    let sandbox = started();
    for tag in [2, 3] {
        sandbox.save("p.yaml", BASE.replace("tag: 1", &format!("tag: {tag}")));
        until(|| reloads(&sandbox, "ok") == tag - 1);
        assert_eq!(probe(&sandbox), [tag, tag]);
    }
    sandbox.save("p.yaml", BASE.replace("tag: 1", "tag: 3"));
    pause(1_200);
    assert_eq!(reloads(&sandbox, "ok"), 2);
    sandbox.signal(Signal::HUP);
    until(|| reloads(&sandbox, "ok") == 3);
    assert_eq!(sandbox.metric("events_in_total", &["Map[2]"]), 3.0);
}

#[test]
fn an_edited_node_keeps_its_state_while_it_fits() {
    let sandbox = started();
    sandbox.save("p.yaml", BASE.replace("tally", "tally, options: {step: 10}"));
    sandbox.cli("reload");
    assert_eq!(probe(&sandbox), [1, 11]);
    sandbox.save("p.yaml", BASE.replace("plugin, from: tag, plugin: tally", "map, from: tag, set: {n: 0}"));
    assert_has(&sandbox.refused("reload", 1), "pass `--reset-state count`");
    assert_eq!(probe(&sandbox), [1, 21]);
    assert_has(&sandbox.refused("reload --reset-state cuont", 1), "did you mean `count`");
    sandbox.cli("reload --reset-state count");
    assert_eq!(probe(&sandbox), [1, 0]);
    assert_eq!(sandbox.node("count")["name"], "Map[3]");
}

#[test]
fn a_removal_must_hold_still_and_a_blank_file_removes_nothing() {
    let sandbox = started();
    let without_spare = BASE.rsplit_once('\n').unwrap().0;
    sandbox.write("p.yaml", without_spare);
    pause(300);
    sandbox.write("p.yaml", "");
    pause(2_300);
    sandbox.remove("p.yaml");
    pause(2_300);
    assert_eq!((reloads(&sandbox, "ok"), &sandbox.node("spare")["name"]), (0, &json!("spare[5]")));
    sandbox.write("p.yaml", without_spare);
    until(|| sandbox.node("spare").is_null());
    assert_eq!(probe(&sandbox), [1, 2]);
    sandbox.write("p.yaml", "");
    assert_has(&sandbox.cli("reload"), "removed the pipeline `p`");
}

#[test]
fn several_files_change_together_or_not_at_all() {
    let mut sandbox = Sandbox::new();
    let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let config = BASE.replace("path: ", "path: ../");
    sandbox.tally(1, "conf/plugins/tally.so");
    sandbox.write("conf/p.yaml", &config);
    sandbox.launch(sandbox.command(BINARY).args(["run", "conf"]));
    let other = |listen: String| {
        format!(
            "{{sources: {{web: {{type: http, listen: '{listen}'}}}}, sinks: {{out: {{type: discard, from: web}}}}}}"
        )
    };
    sandbox.save("conf/q.yaml", other(taken.local_addr().unwrap().to_string()));
    sandbox.save("conf/p.yaml", config.replace("tag: 1", "tag: 2"));
    assert_has(&sandbox.refused("reload", 1), "pipeline `q`: node `web`: cannot listen on");
    assert_eq!(probe(&sandbox), [1, 1]);
    let port = free_port();
    sandbox.save("conf/daemon.yaml", "daemon: {workers: 9, descriptions: cascading}");
    sandbox.save("conf/q.yaml", other(format!("127.0.0.1:{port}")));
    assert_has(&sandbox.refused("reload", 0), "`workers` has changed, and takes effect at the next restart");
    assert_eq!((probe(&sandbox), web::request(port, "POST /", &[], "{}").0), ([2, 2], 200));
    assert_has(sandbox.api("GET /v1/pipelines/q", "").1["stages"][0]["description"].as_str().unwrap(), ") -> out[2]");
    sandbox.remove("conf/q.yaml");
    sandbox.cli("reload");
    until(|| std::net::TcpStream::connect(("127.0.0.1", port)).is_err());
}

#[test]
fn a_dead_sink_is_fixed_live_and_is_not_removed_by_accident() {
    let (mut sandbox, server) = (Sandbox::new(), Server::healthy());
    // It accepts connections and never answers.
    let mute = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let config = |name: &str, url: &str| {
        format!(
            "{{sources: {{logs: {{type: file, path: in.jsonl, follow: true}}}}, sinks: {{{name}: {{type: http, from: logs, url: '{url}'}}}}}}"
        )
    };
    sandbox.write("in.jsonl", numbered(0..100));
    sandbox.start(&config("out", &format!("http://{}", mute.local_addr().unwrap())));
    let _connection = mute.accept().unwrap();
    sandbox.save("p.yaml", config("renamed", &server.url));
    assert_has(&sandbox.refused("reload", 1), "node `out` still holds 100 events");
    sandbox.save("p.yaml", config("out", &server.url));
    sandbox.cli("reload");
    sandbox.append("in.jsonl", numbered(100..101));
    until(|| server.count() >= 101);
    assert_eq!(ids(&server.taken()), range(101));
}

#[test]
fn an_untouched_source_keeps_its_connections() {
    let (mut sandbox, port) = (Sandbox::new(), free_port());
    let config =
        BASE.replace("file, path: in.jsonl, follow: true", &format!("socket, listen: 'tcp://127.0.0.1:{port}'"));
    sandbox.tally(1, "plugins/tally.so");
    sandbox.start(&config);
    let mut connection = std::net::TcpStream::connect(("127.0.0.1", port)).unwrap();
    connection.write_all(b"{}\n{\"half\":").unwrap();
    sandbox.output(1);
    sandbox.save("p.yaml", config.replace("tag: 1", "tag: 2"));
    sandbox.cli("reload");
    connection.write_all(b"true}\n").unwrap();
    assert_eq!(sandbox.output(2)[1], json!({"half": true, "tag": 2, "n": 2, "version": 1}));
    sandbox.save("p.yaml", config.replace("127.0.0.1", "localhost"));
    until(|| reloads(&sandbox, "ok") >= 2 && sandbox.cli("status --json").contains("localhost"));
    assert_has(
        &sandbox.cli("reload --reason moved"),
        "changed the pipeline `p`; that was applied when the file was saved",
    );
    assert_eq!(sandbox.history("reload")[0]["reason"], "moved");
}

#[test]
fn a_source_is_not_removed_with_input_that_cannot_be_read_again() {
    let (mut sandbox, port, (server, switch)) = (Sandbox::new(), free_port(), Server::switched());
    let sink = format!(
        "{{type: http, from: NAME, url: '{}', buffer: {{max_size: 1}}, retry: {{max_backoff: 20ms}}}}",
        server.url
    );
    let config = format!("{{sources: {{NAME: {{type: socket, listen: '127.0.0.1:{port}'}}}}, sinks: {{out: {sink}}}}}");
    let send = |id| {
        std::net::TcpStream::connect(("127.0.0.1", port)).unwrap().write_all(numbered(id..id + 1).as_bytes()).unwrap()
    };
    sandbox.start(&config.replace("NAME", "old"));
    send(0);
    sandbox.wait_for_error("out", "503");
    send(1);
    until(|| sandbox.metric("backpressure_seconds_total", &["old[1]"]) > 0.0);
    sandbox.save("p.yaml", config.replace("NAME", "new"));
    assert_has(&sandbox.refused("reload", 1), "node `old` still holds some events");
    send(2);
    switch.store(true, std::sync::atomic::Ordering::SeqCst);
    until(|| server.count() == 3);
    sandbox.cli("reload");
    send(3);
    until(|| server.count() == 4 && sandbox.node("new")["out"]["out"] == 1);
}

#[test]
fn a_reset_names_one_node_and_standard_input_is_not_restarted_midway() {
    let mut sandbox = Sandbox::new();
    let config = "{sources: {logs: {type: file, path: ../in.jsonl}}, sinks: {out: {type: file, from: logs, path: ../NAME.jsonl}}}";
    let piped = "{sources: {in: {type: stdin, codec: csv}}, sinks: {out: {type: discard, from: in}}}";
    for name in ["p", "q"] {
        sandbox.write(&format!("conf/{name}.yaml"), config.replace("NAME", name));
    }
    sandbox.write("conf/r.yaml", piped);
    sandbox.write("in.jsonl", numbered(0..1));
    sandbox.launch(sandbox.command(BINARY).args(["run", "conf"]).stdin(std::process::Stdio::piped()));
    for name in ["p.jsonl", "q.jsonl"] {
        sandbox.wait_for(name, 1);
    }
    assert_has(&sandbox.refused("reload --reset-state logs", 1), "could mean `p/logs` or `q/logs`");
    sandbox.cli("reload --reset-state q/logs");
    assert_eq!([sandbox.wait_for("q.jsonl", 2).len(), sandbox.events("p.jsonl").len()], [2, 1]);
    sandbox.save("conf/r.yaml", piped.replace("csv", "text"));
    assert_has(&sandbox.refused("reload", 1), "cannot change in the middle of its input");
}

#[test]
fn a_changed_secret_file_is_a_change() {
    let (mut sandbox, server) = (Sandbox::new(), Server::healthy());
    sandbox.write("key", "first-key");
    let sink = format!("{{type: http, from: beat, url: '{}', headers: {{x-key: '${{file:key}}'}}}}", server.url);
    sandbox.start(&format!("{{sources: {{beat: {{type: tick, every: 20ms}}}}, sinks: {{out: {sink}}}}}"));
    sandbox.save("key", "second-key");
    until(|| server.requests().last().is_some_and(|request| request.head.contains("x-key: second-key")));
}

#[test]
fn a_hundred_pipelines_come_and_go_and_leave_nothing_behind() {
    let mut sandbox = Sandbox::new();
    let config = "{sources: {beat: {type: tick}}, sinks: {out: {type: discard, from: beat}}}";
    sandbox.write("conf/p.yaml", config);
    sandbox.launch(sandbox.command(BINARY).args(["run", "conf"]));
    sandbox.cli("reload");
    pause(200);
    let threads = || std::fs::read_dir(format!("/proc/{}/task", sandbox.pid().as_raw_nonzero())).unwrap().count();
    let (series, threads_before) = (sandbox.metrics().lines().count(), threads());
    for number in 0..100 {
        sandbox.write(&format!("conf/extra{number}.yaml"), config);
    }
    sandbox.cli("reload");
    assert!(sandbox.metrics().lines().count() > series + 1_000);
    for number in 0..100 {
        sandbox.remove(&format!("conf/extra{number}.yaml"));
    }
    sandbox.cli("reload");
    assert_eq!(sandbox.metrics().lines().count(), series);
    until(|| threads() <= threads_before + 1);
}
