//! Compressed, binary and refused HTTP bodies.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};

use flate2::Compression;
use flate2::read::{DeflateEncoder, ZlibEncoder};

use crate::files::gzip;
use crate::support::web::request;
use crate::support::*;

fn serving(options: &str) -> (Sandbox, u16) {
    let (mut sandbox, port) = (Sandbox::new(), free_port());
    let source = format!("{{type: http, listen: '127.0.0.1:{port}', {options}}}");
    sandbox.start(&format!("{{sources: {{in: {source}}}, sinks: {{out: {{type: file, from: in, path: out.jsonl}}}}}}"));
    (sandbox, port)
}

fn read_all(mut reader: impl Read) -> Vec<u8> {
    let mut bytes = Vec::new();
    reader.read_to_end(&mut bytes).unwrap();
    bytes
}

fn zlib(bytes: impl AsRef<[u8]>) -> Vec<u8> {
    read_all(ZlibEncoder::new(bytes.as_ref(), Compression::fast()))
}

#[test]
fn a_body_is_unpacked_as_content_encoding_says_or_refused_whole() {
    let (sandbox, port) = serving("max_body_size: 1KiB");
    let post = |coding: &str, body: &[u8]| request(port, "POST /", &[&format!("Content-Encoding: {coding}")], body).0;
    let bare = read_all(DeflateEncoder::new(numbered(1..2).as_bytes(), Compression::fast()));
    assert_eq!(post("deflate", &zlib(numbered(0..1))), 200);
    assert_eq!(post("Deflate", &bare), 200);
    assert_eq!(post("zstd", &zstd::encode_all(numbered(2..3).as_bytes(), 1).unwrap()), 200);
    assert_eq!(post("gzip, deflate", &zlib(gzip(&numbered(3..4)))), 200);
    assert_eq!(post("gzip", b""), 200);
    let (plain, deflated) = (numbered(10..30), zlib(numbered(10..30)));
    for coding in ["gzip", "deflate", "zstd"] {
        assert_eq!(post(coding, plain.as_bytes()), 400, "{coding}");
    }
    assert_eq!([post("gzip", &deflated), post("zstd", &gzip(&plain))], [400, 400]);
    assert_eq!([post("deflate", &deflated[..deflated.len() - 2]), post("deflate", &deflated.repeat(2))], [400, 400]);
    assert_eq!(post("deflate", &zlib("{}\n".repeat(1_000))), 413);
    assert_eq!([post("snappy", b"{}"), post("gzip, gzip, gzip, gzip", b"{}")], [415, 415]);
    assert_eq!(ids(&sandbox.output(0)), range(4));
}

#[test]
fn a_binary_body_is_one_record_of_bytes_and_other_codecs_refuse_it() {
    let ((json, json_port), (bytes, bytes_port)) = (serving("codec: json"), serving("codec: bytes"));
    let post = |port, kind: &str| request(port, "POST /", &[&format!("Content-Type: {kind}")], "\n\x01a\n\x01b").0;
    for kind in ["application/x-protobuf", "Application/vnd.google.Protobuf; proto=a.B", "application/msgpack"] {
        assert_eq!([post(json_port, kind), post(bytes_port, kind)], [415, 200], "{kind}");
    }
    assert_eq!((json.output(0), bytes.output(0)), (vec![], vec![json!({"raw": "\n\x01a\n\x01b"}); 3]));
    assert_eq!(post(bytes_port, "application/octet-stream"), 200);
    assert_eq!(bytes.output(0).len(), 6, "other bodies are still cut into lines");
}

#[test]
fn a_client_that_reads_only_after_sending_everything_gets_an_early_refusal() {
    let (_sandbox, port) = serving("max_body_size: 1KiB, token: t");
    let body = vec![b'x'; 24 << 20];
    let sized = format!("Content-Length: {}\r\n\r\n", body.len());
    let chunked = format!("Transfer-Encoding: chunked\r\n\r\n{:x}\r\n", body.len());
    let status = |stream: &TcpStream| BufReader::new(stream).lines().next().unwrap().unwrap();
    let begin = |headers: &str, framing: &str| {
        let mut stream = TcpStream::connect(("127.0.0.1", port)).unwrap();
        write!(stream, "POST / HTTP/1.1\r\nHost: h\r\n{headers}\r\n{framing}").unwrap();
        stream
    };
    for (headers, framing, expected) in [
        ("Authorization: Bearer t", &sized, "413"),
        ("Authorization: Bearer t\r\nConnection: close", &chunked, "413"),
        ("Authorization: Bearer wrong", &sized, "401"),
    ] {
        let mut stream = begin(headers, framing);
        stream.write_all(&body).unwrap();
        assert_has(&status(&stream), expected);
    }
    assert_has(&status(&begin("Authorization: Bearer t\r\nExpect: 100-continue", &sized)), "413");
}

#[test]
fn the_sink_gets_everything_into_a_source_with_a_smaller_limit() {
    let (receiver, port) = serving("max_body_size: 100KiB");
    let sink = format!("{{type: http, from: in, url: 'http://127.0.0.1:{port}'}}");
    Sandbox::new().run(&format!("{{sources: {{in: {{type: stdin}}}}, sinks: {{out: {sink}}}}}"), padded(0..9_000), 0);
    assert!(ids(&receiver.output(0)) == range(9_000));
}

#[test]
fn http_get_unpacks_deflate_and_refuses_a_binary_format() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let source = format!("{{type: http_get, url: 'http://{}'}}", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for header in ["Content-Encoding: deflate", "Content-Type: application/x-protobuf"] {
            let (mut stream, body) = (listener.accept().unwrap().0, zlib(numbered(0..2)));
            BufReader::new(&stream).lines().find(|line| line.as_ref().unwrap().is_empty());
            let head = format!("HTTP/1.1 200 OK\r\n{header}\r\nContent-Length: {}\r\n\r\n", body.len());
            stream.write_all(&[head.as_bytes(), &body].concat()).unwrap();
        }
    });
    let config = format!("{{sources: {{get: {source}}}, sinks: {{out: {{type: stdout, from: get}}}}}}");
    assert_eq!(ids(&Sandbox::new().run(&config, "", 0).events()), [0, 1]);
    assert_has(&Sandbox::new().run(&config, "", 3).stderr, "only a source with `codec: bytes` takes");
}
