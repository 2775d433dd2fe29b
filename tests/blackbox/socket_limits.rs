//! What a listener does when its peers together ask for too much.

use std::io::Write;
use std::os::unix::net::UnixStream;

use rustix::process::{Resource, Rlimit, getrlimit, prlimit, setrlimit};

use crate::sockets::{TO_FILE, listening};
use crate::support::*;

fn connect_many(sandbox: &Sandbox, count: usize) -> Vec<UnixStream> {
    let most = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most }).unwrap();
    (0..count).map(|_| UnixStream::connect(sandbox.path("in.sock")).unwrap()).collect()
}

#[test]
fn stalled_messages_are_given_up_when_they_take_too_much_memory_and_their_connections_go_on() {
    let size: u32 = 256 << 10;
    let prefix = (size + 1).to_be_bytes();
    for (framing, start, end) in [("newline", &b""[..], &b"x\nnext\n"[..]), ("length", &prefix, b"x\0\0\0\x04next")] {
        let sandbox =
            listening(&format!("listen: 'unix://in.sock', framing: {framing}, codec: bytes"), "type: discard");
        let mut streams = connect_many(&sandbox, 560);
        let unended = [start, &vec![b'x'; size as usize]].concat();
        for stream in &mut streams {
            stream.write_all(&unended).unwrap();
        }
        // 128 MiB hold 512 of these messages.
        let errors = sandbox.wait_for("dead.jsonl", 48);
        assert_has(errors[0]["error"].as_str().unwrap(), "unfinished messages took over 128 MiB");
        assert!(errors[0].to_string().len() < 2_000);
        for mut stream in streams {
            stream.write_all(end).unwrap();
        }
        let sent = |port: &str| sandbox.metric("events_out_total", &["node=\"in\"", &format!("port=\"{port}\"")]);
        until(|| sent("out") + sent("err") >= 1_120.0);
        pause(200);
        assert_eq!(sent("out") + sent("err"), 1_120.0, "the rest of a refused message is no event");
        assert!(sent("out") > 560.0);
    }
}

#[test]
fn the_status_says_why_a_connection_past_the_limit_waits() {
    let sandbox = listening("listen: 'unix://in.sock'", TO_FILE);
    let mut streams = connect_many(&sandbox, 4_097);
    streams[4_096].write_all(numbered(0..1).as_bytes()).unwrap();
    sandbox.wait_for_error("in", "new connections wait: 4096 connections are open");
    streams.drain(..2);
    assert_eq!(ids(&sandbox.output(1)), [0]);
    until(|| sandbox.node("in")["error"].is_null());
}

#[test]
fn the_log_says_why_a_connection_waits_for_a_descriptor() {
    let sandbox = listening("listen: 'unix://in.sock'", TO_FILE);
    let limit = getrlimit(Resource::Nofile);
    prlimit(Some(sandbox.pid()), Resource::Nofile, Rlimit { current: Some(100), ..limit }).unwrap();
    let mut streams = connect_many(&sandbox, 100);
    streams[99].write_all(numbered(0..1).as_bytes()).unwrap();
    sandbox.logs("new connections wait: Too many open files");
    drop(streams);
    assert_eq!(ids(&sandbox.output(1)), [0]);
    until(|| sandbox.node("in")["error"].is_null());
}
