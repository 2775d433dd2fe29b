//! What the batching sinks share, and the options of the `http` sink.

use std::io::Write;
use std::net::TcpListener;

use crate::support::web::{self, Server, read_request, sending};
use crate::support::*;

fn bodies(server: &Server) -> Vec<String> {
    server.requests().into_iter().map(|request| request.body).collect()
}

#[test]
fn a_body_is_lines_an_array_or_an_envelope_and_never_over_max_size() {
    let cases = [
        ("body: lines, batch: {max_size: 18}", ["{\"id\":0}\n{\"id\":1}\n", "{\"id\":2}\n"], "application/x-ndjson"),
        ("body: array, batch: {max_size: 19}", [r#"[{"id":0},{"id":1}]"#, r#"[{"id":2}]"#], "application/json"),
        (
            r#"body: {prefix: '{"n":[', suffix: ']}'}, batch: {max_size: 33}"#,
            [r#"{"n":[{"id":0},{"id":1}]}"#, r#"{"n":[{"id":2}]}"#],
            "application/json",
        ),
        (
            "body: {separator: ' '}, headers: {Content-Type: a/b}, batch: {max_size: 17}",
            [r#"{"id":0} {"id":1}"#, r#"{"id":2}"#],
            "a/b",
        ),
    ];
    for (options, expected, content_type) in cases {
        let server = Server::healthy();
        Sandbox::new().run(&sending("http", &server.url, options), numbered(0..3), 0);
        assert_eq!(bodies(&server), expected);
        assert_has(&server.requests()[0].head, &format!("content-type: {content_type}\r\n"));
    }
}

#[test]
fn method_auth_and_compression_are_in_the_request() {
    let cases = [
        ("method: put, compression: gzip, auth: {user: é, password: 'a:b'}", ["PUT /", "gzip", "Basic w6k6YTpi"]),
        ("method: PATCH, compression: zstd, auth: {token: sesame}", ["PATCH /", "zstd", "Bearer sesame"]),
    ];
    for (options, parts) in cases {
        let (server, sandbox) = (Server::healthy(), Sandbox::new());
        sandbox.run(&sending("http", &server.url, options), numbered(0..3), 0);
        assert_eq!(ids(&server.taken()), range(3));
        for part in parts {
            assert_has(&server.requests()[0].head, part);
        }
        let shown = sandbox.cli("explain p.yaml");
        assert!(!shown.contains("sesame") && !shown.contains("a:b"), "{shown}");
    }
}

#[test]
fn concurrent_requests_are_answered_in_any_order_and_each_error_finds_its_event() {
    let listener = TcpListener::bind(("127.0.0.1", free_port())).unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let server = std::thread::spawn(move || {
        for _ in 0..2 {
            let held: Vec<_> = listener.incoming().take(3).map(Result::unwrap).collect();
            pause(100);
            listener.set_nonblocking(true).unwrap();
            assert!(listener.accept().is_err(), "a fourth request is in flight");
            listener.set_nonblocking(false).unwrap();
            for mut stream in held.into_iter().rev() {
                let id = ids(&parse_lines(&read_request(&stream).unwrap().body))[0];
                let status = if id.is_multiple_of(2) { "200 OK" } else { "400 Odd" };
                write!(stream, "HTTP/1.1 {status}\r\nConnection: close\r\nContent-Length: 1\r\n\r\n{id}").unwrap();
            }
        }
    });
    let done = Sandbox::new().run(&sending("http", &url, "concurrency: 3, batch: {max_events: 1}"), numbered(0..6), 0);
    server.join().unwrap();
    let errors = done.events();
    assert_eq!(errors.len(), 3);
    for (error, id) in errors.iter().zip([1, 3, 5]) {
        assert_eq!(error["event"], json!({"id": id}));
        assert!(error["error"].as_str().unwrap().ends_with(&format!(": {id}")), "{error}");
    }
}

#[test]
fn an_open_batch_goes_at_once_for_a_waiting_client_and_at_a_stop() {
    let (server, mut sandbox, port) = (Server::new(|_| ("204 No Content", String::new())), Sandbox::new(), free_port());
    sandbox.write("in.jsonl", "");
    sandbox.start(&format!(
        "sources: {{web: {{type: http, listen: '127.0.0.1:{port}'}}, log: {{type: file, path: in.jsonl, follow: true}}}}
sinks:
  out: {{type: loki, from: [web, log], url: '{}', labels: {{id: '{{{{ id }}}}'}}, batch: {{timeout: 1h}}}}",
        server.url
    ));
    let streams = || bodies(&server).concat().matches("\"stream\"").count();
    assert_eq!(web::request(port, "POST /", &[], numbered(0..20)).0, 200);
    assert_eq!(streams(), 20);
    sandbox.append("in.jsonl", numbered(20..40));
    until(|| sandbox.metric("events_in_total", &["node=\"out\""]) == 40.0);
    sandbox.stop();
    assert_eq!(streams(), 40);
}

#[test]
fn requests_are_counted_by_outcome_with_their_time_retries_and_bytes() {
    let mut answers = ["503 Down", "413 Too Large", "200 OK", "400 Bad"].into_iter();
    let server = Server::new(move |_| (answers.next().unwrap(), String::new()));
    let mut sandbox = Sandbox::new();
    sandbox.write("in.jsonl", numbered(0..2));
    sandbox.start(&sending("http", &server.url, "").replace("type: stdin", "type: file, path: in.jsonl, follow: true"));
    until(|| sandbox.metric("events_out_total", &["node=\"out\""]) == 2.0);
    let count = |outcome| sandbox.metric("sink_requests_total", &[&format!("outcome=\"{outcome}\"")]);
    assert_eq!(["failed", "halved", "stored", "refused", "partial"].map(count), [1.0, 1.0, 1.0, 1.0, 0.0]);
    assert_eq!(sandbox.metric("sink_retries_total", &[]), 3.0);
    assert_eq!(sandbox.metric("sink_request_bytes_total", &[]), 54.0);
    assert!(sandbox.metric("sink_request_seconds_total", &[]) > 0.0);
}

#[test]
fn a_request_can_be_larger_than_the_usual_buffer() {
    let server = Server::healthy();
    let options = "batch: {max_size: 12MiB, max_events: 1000000, timeout: 1h}";
    Sandbox::new().run(&sending("http", &server.url, options), padded(0..90_000), 0);
    assert_eq!((server.requests().len(), server.count()), (1, 90_000));
}

#[test]
fn options_that_cannot_work_are_refused() {
    let cases = [
        ("http", "body: arrays", "expected `lines`, `array` or an object"),
        ("http", "body: {prefx: a}", "did you mean `prefix`"),
        ("http", "body: array, codec: text", "needs `codec: json`"),
        ("http", "body: {prefix: a}, codec: csv", "only be sent as `lines`"),
        ("http", "method: GET", "expected POST"),
        ("http", "concurrency: 0", "at least 1"),
        ("http", "auth: {user: a, token: b}", "either `user` and `password`, or `token`"),
        ("http", "auth: {user: 'a:b'}", "does not allow a `:`"),
        ("http", "auth: {token: a}, headers: {Authorization: b}", "cannot go with"),
        ("elasticsearch", "index: a, compression: zstd", "only `gzip` or `none`"),
        ("elasticsearch", "index: '{{ name }}'", "must start with fixed text"),
        ("elasticsearch", "index: 'logs-%Y.%m'", "cannot hold `Y`"),
        ("loki", "labels: {}", "at least one label"),
        ("loki", "labels: {k8s.pod: a}", "does not take `k8s.pod`"),
        ("loki", "labels: {a: b}, tenant: 'a|b'", "not a tenant's name"),
        ("clickhouse", "table: ''", "must not be empty"),
    ];
    let sandbox = Sandbox::new();
    for (kind, options, message) in cases {
        sandbox.write("p.yaml", sending(kind, "http://127.0.0.1:1", options));
        assert_has(&sandbox.refused("check p.yaml", 2), message);
    }
}
