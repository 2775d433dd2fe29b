//! TCP, UDP and Unix sockets, with each framing.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream, UdpSocket};

use crate::support::*;

fn listening(options: &str, sink: &str) -> Sandbox {
    let mut sandbox = Sandbox::new();
    let sinks = format!("out: {{from: in, {sink}}}, dead: {{type: file, from: [in.err, out.err], path: dead.jsonl}}");
    sandbox.start(&format!("{{sources: {{in: {{type: socket, {options}}}}}, sinks: {{{sinks}}}}}"));
    sandbox
}

const TO_FILE: &str = "type: file, path: out.jsonl";

#[test]
fn what_the_sink_frames_the_source_reads() {
    for framing in ["newline", "message", "length", "octet_count"] {
        for transport in ["tcp", "udp", "unix"] {
            let sender = Sandbox::new();
            let place = if transport == "unix" {
                sender.path("data.sock").display().to_string()
            } else {
                format!("127.0.0.1:{}", free_port())
            };
            let mut receiver = listening(&format!("listen: '{transport}://{place}', framing: {framing}"), TO_FILE);
            let sink = format!("{{type: socket, from: in, to: '{transport}://{place}', framing: {framing}}}");
            sender.run(&format!("{{sources: {{in: {{type: stdin}}}}, sinks: {{out: {sink}}}}}"), numbered(0..50), 0);
            assert_eq!(sorted(ids(&receiver.output(50))), range(50), "{framing} over {transport}");
            receiver.stop();
            assert!(!sender.path("data.sock").exists());
        }
    }
}

#[test]
fn frames_may_come_a_byte_at_a_time_and_a_bad_one_costs_only_itself() {
    let oversized = "x".repeat(40);
    let counted = format!("3 a\nb2 cd\n40 {oversized}1 e9 cut");
    let prefixed = format!("\0\0\0\x03a\nb\0\0\0\x02cd\0\0\0\x28{oversized}\0\0\0\x01e\0\0\0\x09cut");
    for (framing, bytes) in [("octet_count", counted), ("length", prefixed)] {
        let port = free_port();
        let sandbox = listening(
            &format!("listen: '127.0.0.1:{port}', framing: {framing}, codec: text, max_event_size: 16"),
            TO_FILE,
        );
        let mut stream = TcpStream::connect(("127.0.0.1", port)).unwrap();
        stream.set_nodelay(true).unwrap();
        for byte in bytes.bytes() {
            stream.write_all(&[byte]).unwrap();
            pause(1);
        }
        drop(stream);
        assert_eq!(sandbox.output(3), ["a\nb", "cd", "e"].map(|text| json!({"message": text})));
        let errors = sandbox.wait_for("dead.jsonl", 2);
        assert_has(errors[0]["error"].as_str().unwrap(), "larger than max_event_size");
        assert_has(errors[1]["error"].as_str().unwrap(), "in the middle of a message");
    }
}

#[test]
fn a_connection_that_loses_its_framing_is_closed() {
    let port = free_port();
    let sandbox = listening(&format!("listen: '127.0.0.1:{port}', framing: octet_count"), TO_FILE);
    let mut stream = TcpStream::connect(("127.0.0.1", port)).unwrap();
    stream.write_all(b"2 {}<13>no count").unwrap();
    assert_eq!(stream.read(&mut [0]).unwrap(), 0);
    assert_eq!(sandbox.wait_for("dead.jsonl", 1)[0]["raw"], "<13>no count");
}

#[test]
fn replies_go_back_to_each_peer() {
    let port = free_port();
    let _tcp = listening(&format!("listen: 'tcp://127.0.0.1:{port}'"), "type: socket, to: '%peer'");
    let streams = [0, 100].map(|first| {
        let mut stream = TcpStream::connect(("127.0.0.1", port)).unwrap();
        stream.write_all(numbered(first..first + 100).as_bytes()).unwrap();
        stream.shutdown(Shutdown::Write).unwrap();
        stream
    });
    assert_eq!(streams.map(|stream| std::io::read_to_string(stream).unwrap()), [numbered(0..100), numbered(100..200)]);

    let _udp = listening(
        &format!("listen: 'udp://127.0.0.1:{port}', framing: message, codec: bytes"),
        "type: socket, to: '%peer', framing: message, codec: bytes",
    );
    let (socket, mut reply) = (UdpSocket::bind("127.0.0.1:0").unwrap(), [0; 16]);
    socket.connect(("127.0.0.1", port)).and_then(|()| socket.send(b"\xff\n\0")).unwrap();
    let length = socket.recv(&mut reply).unwrap();
    assert_eq!(reply[..length], *b"\xff\n\0");
}

#[test]
fn the_sink_waits_for_its_server_and_notices_when_that_hangs_up() {
    let (mut sandbox, port) = (Sandbox::new(), free_port());
    sandbox.write("in.jsonl", numbered(0..1));
    let sink = format!("{{type: socket, from: in, to: 'tcp://127.0.0.1:{port}'}}");
    sandbox
        .start(&format!("{{sources: {{in: {{type: file, path: in.jsonl, follow: true}}}}, sinks: {{out: {sink}}}}}"));
    sandbox.wait_for_error("out", "Connection refused");
    let listener = TcpListener::bind(("127.0.0.1", port)).unwrap();
    for id in 0..3 {
        let first_line = BufReader::new(listener.accept().unwrap().0).lines().next().unwrap().unwrap();
        assert_eq!(first_line + "\n", numbered(id..id + 1));
        sandbox.append("in.jsonl", numbered(id + 1..id + 2));
    }
}

#[test]
fn sigterm_takes_in_what_has_arrived() {
    let port = free_port();
    let mut sandbox = listening(&format!("listen: '127.0.0.1:{port}'"), TO_FILE);
    let mut stream = TcpStream::connect(("127.0.0.1", port)).unwrap();
    stream.write_all(numbered(0..1).as_bytes()).unwrap();
    sandbox.output(1);
    stream.write_all((numbered(1..50_000) + "{}").as_bytes()).unwrap();
    sandbox.stop();
    assert_eq!(sandbox.events("dead.jsonl")[0]["raw"], "{}", "a line that the stop cut short is no event");
    assert!(ids(&sandbox.output(0)) == range(50_000));
}
