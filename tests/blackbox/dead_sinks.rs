//! Reloads, resets and stops while a sink is down.

use std::io::Write;
use std::net::TcpStream;
use std::sync::atomic::Ordering::SeqCst;

use crate::support::web::Server;
use crate::support::*;

const SOURCES: &str = "daemon: {data_dir: data, checkpoint_interval: 30ms}
sources: {a: {type: file, path: a.jsonl, follow: true}, b: {type: file, path: b.jsonl, follow: true}}";
const COUNT: &str = "type: script, state: '{\"n\": 0}', script: 'state.n = state.n + 1; .n = state.n'";

fn http_sink(server: &Server) -> String {
    format!("type: http, url: '{}', retry: {{max_backoff: 50ms}}, batch: {{timeout: 5ms}}", server.url)
}

#[track_caller]
fn wait_until_buffered(sandbox: &Sandbox, count: u64) {
    sandbox.wait_for_error("web", "503");
    until(|| sandbox.node("web")["in"]["in"] == count);
}

#[test]
fn a_sink_keeps_its_events_when_their_source_is_unlinked_or_removed() {
    for removes_source in [false, true] {
        let (server, is_up) = Server::switched();
        let config = |from| {
            let sinks = format!("web: {{from: {from}, {}}}, rest: {{type: discard, from: b}}", http_sink(&server));
            format!("{SOURCES}\nsinks: {{{sinks}}}")
        };
        let mut sandbox = Sandbox::new();
        sandbox.write("a.jsonl", numbered(0..100));
        sandbox.start(&config("a"));
        wait_until_buffered(&sandbox, 100);
        let relinked = config("b");
        if removes_source {
            sandbox.save("p.yaml", relinked.replace("a: {type: file, path: a.jsonl, follow: true}, ", ""));
        } else {
            sandbox.save("p.yaml", relinked.replace("discard, from: b", "discard, from: a"));
        }
        sandbox.cli("reload");
        sandbox.kill();
        is_up.store(true, SeqCst);
        sandbox.resume();
        until(|| server.count() >= 100);
        sandbox.stop();
        assert_eq!(ids(&server.taken()), range(100));
    }
}

#[test]
fn events_that_an_operator_had_spooled_outlast_its_removal() {
    let (server, is_up) = Server::switched();
    let sinks = format!("sinks: {{web: {{from: slow, {}}}, rest: {{type: discard, from: b}}}}", http_sink(&server));
    let mut sandbox = Sandbox::new();
    sandbox.pausing_plugin(1);
    sandbox.pause_at("process");
    sandbox.write("a.jsonl", numbered(0..100));
    sandbox.start(&format!("{SOURCES}\noperators: {{slow: {{type: plugin, from: a, plugin: ./pausing.py}}}}\n{sinks}"));
    sandbox.wait_until_paused_at("process");
    sandbox.checkpointed();
    sandbox.unpause("process");
    wait_until_buffered(&sandbox, 100);
    sandbox.save("p.yaml", format!("{SOURCES}\n{}", sinks.replace("from: slow", "from: a")));
    sandbox.cli("reload");
    sandbox.kill();
    is_up.store(true, SeqCst);
    sandbox.resume();
    until(|| server.count() >= 100);
    sandbox.stop();
    assert_eq!(ids(&server.taken()), range(100));
}

#[test]
fn a_reset_source_forgets_what_it_had_read_ahead() {
    let (server, is_up) = Server::switched();
    let mut sandbox = Sandbox::new();
    sandbox.write("a.jsonl", padded(0..60_000));
    sandbox.start(&format!(
        "{SOURCES}
operators:
  few: {{type: filter, from: a, where: id % 100 = 0}}
  total: {{type: sql, query: 'SELECT count(*) AS n, max(id) AS id FROM a'}}
sinks:
  web: {{from: few, {}, buffer: {{max_size: 1KiB}}}}
  out: {{type: file, from: total, path: out.jsonl}}
  rest: {{type: discard, from: b}}",
        http_sink(&server)
    ));
    until(|| server.requests().len() > 3);
    assert!(sandbox.output(1).last().unwrap()["n"].as_u64() < Some(60_000), "the sink has paused the source");
    sandbox.cli("reload --reset-state a --reset-state total");
    is_up.store(true, SeqCst);
    sandbox.append("a.jsonl", numbered(60_000..60_001));
    until(|| sandbox.output(1).last().unwrap()["id"] == 60_000);
    sandbox.stop();
    assert_eq!(sandbox.output(1).last().unwrap()["n"], 60_001);
}

#[test]
fn a_reload_is_in_the_store_when_it_is_confirmed() {
    let (server, is_up) = Server::switched();
    let config = |key| {
        format!(
            "{SOURCES}
operators: {{count: {{from: [a, b], key: {key}, {COUNT}}}}}
sinks: {{web: {{from: count, {}}}}}",
            http_sink(&server)
        )
    };
    let mut sandbox = Sandbox::new();
    sandbox.write("a.jsonl", numbered(0..5));
    is_up.store(true, SeqCst);
    sandbox.start(&config("id * 0"));
    until(|| server.count() == 5);
    sandbox.checkpointed();
    is_up.store(false, SeqCst);
    sandbox.append("a.jsonl", numbered(5..6));
    wait_until_buffered(&sandbox, 6);
    // The old state does not fit the new key, so a start would be refused if the store still had it.
    sandbox.save("p.yaml", config("id - id"));
    sandbox.cli("reload --reset-state count");
    sandbox.kill();
    is_up.store(true, SeqCst);
    sandbox.append("a.jsonl", numbered(6..7));
    sandbox.resume();
    until(|| server.count() >= 7);
    assert_eq!(column(&server.taken(), "n"), [1, 2, 3, 4, 5, 6, 1]);
}

#[test]
fn a_request_does_not_wait_for_a_sink_that_it_never_reaches() {
    let (server, is_up) = Server::switched();
    let port = free_port();
    let mut sandbox = Sandbox::new();
    sandbox.write("a.jsonl", numbered(0..10));
    let sources = SOURCES.replace("file, path: b.jsonl, follow: true", &format!("http, listen: '127.0.0.1:{port}'"));
    sandbox.start(&format!(
        "{sources}\nsinks: {{web: {{from: a, {}}}, out: {{type: file, from: [a, b], path: out.jsonl}}}}",
        http_sink(&server)
    ));
    wait_until_buffered(&sandbox, 10);
    assert_eq!(web::request(port, "POST /", &[], numbered(10..11)).0, 200);
    sandbox.kill();
    is_up.store(true, SeqCst);
    sandbox.resume();
    until(|| server.count() >= 10);
    sandbox.stop();
    assert_eq!(ids(&server.taken()), range(10));
    assert_eq!(ids(&sandbox.output(11)), range(11));
}

#[test]
fn what_a_socket_has_sent_to_a_dead_sink_outlasts_a_crash() {
    let (server, is_up) = Server::switched();
    let port = free_port();
    let mut sandbox = Sandbox::new();
    sandbox.start(&format!(
        "daemon: {{data_dir: data, checkpoint_interval: 30ms}}
sources: {{in: {{type: socket, listen: 'tcp://127.0.0.1:{port}'}}}}
operators: {{count: {{from: in, {COUNT}}}}}
sinks: {{web: {{from: count, {}}}}}",
        http_sink(&server)
    ));
    let mut client = TcpStream::connect(("127.0.0.1", port)).unwrap();
    for end in [10, 20] {
        client.write_all(numbered(end - 10..end).as_bytes()).unwrap();
        wait_until_buffered(&sandbox, end);
        sandbox.checkpointed();
    }
    sandbox.kill();
    is_up.store(true, SeqCst);
    sandbox.resume();
    until(|| server.count() >= 20);
    sandbox.stop();
    assert_eq!(ids(&server.taken()), range(20));
    assert_eq!(column(&server.taken(), "n"), (1..=20).collect::<Vec<_>>());
}

#[test]
fn a_stop_stores_what_a_dead_sink_has_not_taken_and_repeats_nothing_elsewhere() {
    let (server, is_up) = Server::switched();
    let mut sandbox = Sandbox::new();
    sandbox.env.push(("HEADGATE_SHUTDOWN_TIMEOUT", "2s".into()));
    sandbox.write("a.jsonl", numbered(0..100));
    sandbox.start(&format!(
        "{SOURCES}\nsinks: {{web: {{from: a, {}}}, out: {{type: file, from: [a, b], path: out.jsonl}}}}",
        http_sink(&server)
    ));
    wait_until_buffered(&sandbox, 100);
    sandbox.stop();
    sandbox.logs("100 unconfirmed events are stored");
    sandbox.resume();
    sandbox.wait_for_error("web", "503");
    sandbox.stop();
    is_up.store(true, SeqCst);
    sandbox.resume();
    until(|| server.count() >= 100);
    sandbox.stop();
    assert_eq!(ids(&server.taken()), range(100));
    assert_eq!(ids(&sandbox.output(100)), range(100));
}

#[test]
fn without_a_store_a_stop_with_a_dead_sink_fails() {
    let (server, _) = Server::switched();
    let mut sandbox = Sandbox::new();
    sandbox.write("a.jsonl", numbered(0..100));
    let sources = SOURCES.replace("data_dir: data", "shutdown_timeout: 300ms");
    sandbox.start(&format!("{sources}\nsinks: {{web: {{from: [a, b], {}}}}}", http_sink(&server)));
    wait_until_buffered(&sandbox, 100);
    sandbox.signal(rustix::process::Signal::TERM);
    sandbox.exits(1);
    sandbox.logs("`web` holds 100");
}
