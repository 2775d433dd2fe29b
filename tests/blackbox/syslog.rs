//! The ways in which syslog and GELF senders end their messages.

use std::io::Write;
use std::net::{TcpStream, UdpSocket};

use crate::sockets::{TO_FILE, listening, messages};
use crate::support::*;

/// The events of these bytes from a connection that stays open, or from one datagram.
fn receive(transport: &str, options: &str, bytes: &[u8], count: usize) -> Vec<Value> {
    let address = format!("127.0.0.1:{}", free_port());
    let sandbox = listening(&format!("listen: '{transport}://{address}', {options}"), TO_FILE);
    let mut stream = (transport == "tcp").then(|| TcpStream::connect(&address).unwrap());
    match &mut stream {
        Some(stream) => stream.write_all(bytes).unwrap(),
        None => _ = UdpSocket::bind("127.0.0.1:0").unwrap().send_to(bytes, &address).unwrap(),
    }
    sandbox.output(count)
}

#[test]
fn nul_ends_a_syslog_or_gelf_message() {
    for transport in ["tcp", "udp"] {
        let syslog = receive(transport, "codec: text", b"<3>a\0<3>b\n\0<3>c\r\n<3>d\0", 4);
        assert_eq!(messages(&syslog), ["<3>a", "<3>b", "<3>c", "<3>d"]);
        assert_eq!(ids(&receive(transport, "codec: json", b"{\"id\":0}\0{\"id\":1}\0", 2)), [0, 1]);
    }
    assert_eq!(messages(&receive("udp", "codec: text, framing: message", b"<3>a\nb\n\0", 1)), ["<3>a\nb"]);
    assert_eq!(messages(&receive("tcp", "codec: text, framing: length", b"\0\0\0\x05<3>a\0", 1)), ["<3>a"]);
}

#[test]
fn nul_is_data_in_other_text_and_in_bytes() {
    assert_eq!(messages(&receive("tcp", "codec: text", b"a\0b\n", 1)), ["a\0b"]);
    assert_eq!(receive("tcp", "codec: bytes", b"<3>a\0b\n", 1), [json!({"raw": "<3>a\0b"})]);
    assert_eq!(receive("udp", "codec: bytes, framing: message", b"<3>a\0", 1), [json!({"raw": "<3>a\0"})]);
}

#[test]
fn counted_messages_and_lines_may_share_a_connection() {
    let oversized = "x".repeat(40);
    let bytes = format!("<3>a\r\n  at b\n3 tries\n6 <3>c\nd5 <3>e\0<3>f\0<3>{oversized}\n4 <3>g\0");
    let options = "codec: text, framing: octet_count, max_event_size: 16";
    for transport in ["tcp", "udp"] {
        let events = receive(transport, options, bytes.as_bytes(), 7);
        assert_eq!(messages(&events), ["<3>a", "  at b", "3 tries", "<3>c\nd", "<3>e", "<3>f", "<3>g"]);
    }
}

#[test]
fn the_example_keeps_a_datagram_of_several_lines_whole() {
    let (mut sandbox, address) = (Sandbox::new(), format!("127.0.0.1:{}", free_port()));
    let example = std::fs::read_to_string(project("configs/examples/parse-logs.yaml")).unwrap();
    let example = example.replace("127.0.0.1:5514", &address).replace("/var/log/nginx/", "");
    sandbox.start(&example.replace("type: stdout", TO_FILE));
    let datagram = b"<11>1 2026-03-01T10:00:00Z gate app 7 - - failed\n  at main\n";
    UdpSocket::bind("127.0.0.1:0").unwrap().send_to(datagram, &address).unwrap();
    assert_eq!(messages(&sandbox.output(1)), ["failed\n  at main"]);
}
