//! TCP, UDP and Unix sockets, with each framing.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream, UdpSocket};
use std::os::unix::net::UnixDatagram;

use crate::support::*;

pub fn listening(options: &str, sink: &str) -> Sandbox {
    let mut sandbox = Sandbox::new();
    let sinks = format!("out: {{from: in, {sink}}}, dead: {{type: file, from: [in.err, out.err], path: dead.jsonl}}");
    sandbox.start(&format!("{{sources: {{in: {{type: socket, {options}}}}}, sinks: {{{sinks}}}}}"));
    sandbox
}

pub const TO_FILE: &str = "type: file, path: out.jsonl";

#[test]
fn what_the_sink_frames_the_source_reads() {
    for framing in ["newline", "message", "length", "octet_count"] {
        for transport in ["tcp", "udp", "unix", "unixgram"] {
            let sender = Sandbox::new();
            let place = if transport.starts_with("unix") {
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
    stream.write_all(b"2 {}no count").unwrap();
    assert_eq!(stream.read(&mut [0]).unwrap(), 0);
    assert_eq!(sandbox.wait_for("dead.jsonl", 1)[0]["raw"], "no count");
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

pub fn messages(events: &[Value]) -> Vec<&str> {
    events.iter().map(|event| event["message"].as_str().unwrap()).collect()
}

#[test]
fn a_unix_datagram_may_be_larger_than_a_udp_one_and_the_socket_comes_back_after_a_crash() {
    let mut sandbox = listening("listen: 'unixgram://log.sock', framing: message, codec: text", TO_FILE);
    let (path, large) = (sandbox.path("log.sock"), "x".repeat(150_000));
    let send = |text: &str| UnixDatagram::unbound().unwrap().send_to(text.as_bytes(), &path).unwrap();
    send(&large);
    sandbox.output(1);
    let rival = format!("{{sources: {{in: {{type: socket, listen: 'unixgram://{}'}}}}}}", path.display());
    assert_has(&Sandbox::new().run(&rival, "", 1).stderr, "Address already in use");
    sandbox.kill();
    sandbox.resume();
    send("a\nb");
    assert!(messages(&sandbox.output(2)) == [&large, "a\nb"]);
}

#[test]
fn multiline_joins_the_lines_of_each_connection_apart() {
    let port = free_port();
    let options = format!("listen: '127.0.0.1:{port}', codec: text, multiline: {{start: '^[^ ]', timeout: 1h}}");
    let mut sandbox = listening(&options, TO_FILE);
    let [mut one, mut two] = [(); 2].map(|()| TcpStream::connect(("127.0.0.1", port)).unwrap());
    one.write_all(b"a\nb\n").unwrap();
    sandbox.output(1);
    two.write_all(b"c\n  c1\nd\n").unwrap();
    sandbox.output(2);
    one.write_all(b"  b1").unwrap();
    drop(one);
    sandbox.output(3);
    two.write_all(b"  d1\ncut sh").unwrap();
    sandbox.stop();
    assert_eq!(messages(&sandbox.output(0)), ["a", "c\n  c1", "b\n  b1", "d\n  d1"]);
    assert_eq!(sandbox.events("dead.jsonl")[0]["raw"], "cut sh");
}

#[test]
fn multiline_joins_the_datagrams_of_each_peer_apart() {
    let address = format!("127.0.0.1:{}", free_port());
    let options = format!("listen: 'udp://{address}', codec: text, multiline: {{start: '^[^ ]', timeout: 1h}}");
    let mut sandbox = listening(&options, TO_FILE);
    let peers = [(); 2].map(|()| UdpSocket::bind("127.0.0.1:0").unwrap());
    for (peer, text) in [(0, "a"), (1, "b\n"), (0, "  a1\n  a2"), (1, "  b1\n"), (1, "c")] {
        peers[peer].send_to(text.as_bytes(), &address).unwrap();
    }
    sandbox.output(1);
    sandbox.stop();
    assert_eq!(messages(&sandbox.output(0)), ["b\n  b1", "a\n  a1\n  a2", "c"]);
}

#[test]
fn multiline_sends_the_last_event_of_a_peer_that_has_gone_quiet() {
    let address = format!("127.0.0.1:{}", free_port());
    let options = "codec: text, multiline: {start: '^[^ ]', timeout: 50ms}";
    let tcp = listening(&format!("listen: 'tcp://{address}', {options}"), TO_FILE);
    let udp = listening(&format!("listen: 'udp://{address}', {options}"), TO_FILE);
    let mut stream = TcpStream::connect(&address).unwrap();
    stream.write_all(b"a\n  a1\n").unwrap();
    UdpSocket::bind("127.0.0.1:0").unwrap().send_to(b"a\n  a1", &address).unwrap();
    for sandbox in [tcp, udp] {
        assert_eq!(messages(&sandbox.output(1)), ["a\n  a1"]);
    }
    let counted = format!("{{sources: {{in: {{type: socket, listen: '{address}', framing: length, {options}}}}}}}");
    assert_has(&Sandbox::new().run(&counted, "", 2).stderr, "applies only with `framing: newline`");
}

#[test]
fn sockets_and_requests_are_read_in_their_encoding() {
    let mut sandbox = Sandbox::new();
    let (stream, web) = (free_port(), free_port());
    sandbox.start(&format!(
        "sources:
  stream: {{type: socket, listen: 'tcp://127.0.0.1:{stream}', encoding: utf-16le}}
  web: {{type: http, listen: '127.0.0.1:{web}', encoding: gbk}}
sinks: {{out: {{type: file, from: [stream, web], path: out.jsonl}}}}"
    ));
    let wide: Vec<_> = "{\"a\":\"满\"}\n".encode_utf16().flat_map(u16::to_le_bytes).collect();
    std::net::TcpStream::connect(("127.0.0.1", stream)).unwrap().write_all(&wide).unwrap();
    assert_eq!(web::request(web, "POST /", &[], b"{\"a\":\"\xc2\xfa\"}").0, 200);
    assert_eq!(sandbox.output(2), [json!({"a": "满"}), json!({"a": "满"})]);
}
