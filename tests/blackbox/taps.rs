//! Taps, and their readers.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::Child;

use crate::support::*;

const FILTERED: &str = "
sources: {logs: {type: file, path: in.jsonl, follow: true}}
operators: {even: {type: filter, from: logs, where: id % 2 = 0}}
sinks: {out: {type: file, from: even, path: out.jsonl}}";

fn tap(sandbox: &Sandbox, arguments: &str) -> Child {
    let file = |name| std::fs::File::create(sandbox.path(name)).unwrap();
    let child = sandbox
        .command(BINARY)
        .arg("tap")
        .args(arguments.split(' '))
        .stdout(file("tapped"))
        .stderr(file("said"))
        .spawn();
    until(|| sandbox.text("said").contains("tapping"));
    child.unwrap()
}

#[test]
fn a_tap_on_a_port_with_no_link_goes_on_through_a_reload() {
    let mut sandbox = Sandbox::new();
    sandbox.start(FILTERED);
    let mut tap = tap(&sandbox, "even.unmatched --limit 4");
    sandbox.append("in.jsonl", numbered(0..4));
    sandbox.wait_for("tapped", 2);
    sandbox.save("p.yaml", FILTERED.replace("id % 2 = 0", "id % 2 = 1"));
    sandbox.cli("reload");
    sandbox.append("in.jsonl", numbered(4..20));
    assert!(tap.wait().unwrap().success());
    assert_eq!(ids(&sandbox.events("tapped")), [1, 3, 4, 6]);
}

#[test]
fn what_passes_the_rate_is_counted_and_the_tap_ends_with_the_daemon() {
    let mut sandbox = Sandbox::new();
    sandbox.start(FILTERED);
    let mut tap = tap(&sandbox, "even --rate 5");
    sandbox.append("in.jsonl", numbered(0..100));
    until(|| sandbox.text("said").contains("skipped 45 events"));
    sandbox.stop();
    assert!(tap.wait().unwrap().success());
    assert_eq!(ids(&sandbox.events("tapped")), [0, 2, 4, 6, 8]);
}

#[test]
fn readers_that_stall_hold_nothing_up_and_ones_that_vanish_make_room() {
    let mut sandbox = Sandbox::new();
    sandbox.start(FILTERED);
    let token = sandbox.cli("token");
    let open = || {
        let (mut link, mut status) = (TcpStream::connect(("127.0.0.1", sandbox.port)).unwrap(), [0; 12]);
        let head = format!("Host: h\r\nAuthorization: Bearer {}", token.trim());
        write!(link, "GET /v1/pipelines/p/nodes/logs/tap?rate=100000000 HTTP/1.1\r\n{head}\r\n\r\n").unwrap();
        link.read_exact(&mut status).unwrap();
        status.ends_with(b"200").then_some(link)
    };
    let stalled: Vec<_> = std::iter::from_fn(open).take(100).collect();
    assert_eq!(stalled.len(), 32);
    sandbox.append("in.jsonl", numbered(0..4_000).replace('}', &format!(",\"pad\":\"{}\"}}", "x".repeat(10_000))));
    until(|| sandbox.node("out")["out"]["out"] == 2_000);
    drop(stalled);
    until(|| open().is_some());
}
