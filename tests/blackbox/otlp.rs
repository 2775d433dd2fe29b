//! The `otlp` source and sink. `tests/destinations` runs them against OpenTelemetry's own libraries.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;

use crate::files::gzip;
use crate::support::web::request;
use crate::support::*;

const JSON: &str = "Content-Type: application/json";
const PROTOBUF: &str = "Content-Type: application/x-protobuf";

/// A running source that writes `out.jsonl` and `dead.jsonl`. An event that has hints gets their number as `hints`.
fn receiver(port: u16, options: &str) -> Sandbox {
    let mut sandbox = Sandbox::new();
    sandbox.start(&format!(
        "sources: {{apps: {{type: otlp, listen: '127.0.0.1:{port}', {options}}}}}
operators: {{m: {{type: script, from: apps, script: 'if exists(%otlp) {{ .hints = length!(%otlp.hints) }}'}}}}
sinks: {{out: {{type: file, from: m, path: out.jsonl}}, dead: {{type: file, from: apps.err, path: dead.jsonl}}}}"
    ));
    sandbox
}

fn logs(records: Value) -> String {
    let resource = json!({"attributes": [{"key": "service.name", "value": {"stringValue": "cart"}}]});
    let scopes = json!([{"scope": {"name": "app"}, "logRecords": records}]);
    json!({"resourceLogs": [{"resource": resource, "scopeLogs": scopes}]}).to_string()
}

fn post(port: u16, path: &str, body: impl AsRef<[u8]>) -> (u16, Value) {
    let (status, answer) = request(port, &format!("POST {path}"), &[JSON], body);
    (status, serde_json::from_str(&answer).unwrap())
}

#[test]
fn json_records_become_events_of_the_documented_shape() {
    let port = free_port();
    let sandbox = receiver(port, "");
    let record = json!({
        "timeUnixNano": "1767225600123456789", "observed_time_unix_nano": 1767225601000000000u64,
        "severityNumber": "SEVERITY_NUMBER_ERROR", "severityText": "ERROR", "body": {"stringValue": "no route"},
        "attributes": [{"key": "a", "value": {"intValue": "9007199254740993"}}, {"key": "b", "value": {"intValue": 502}}],
        "traceId": "5B8EFFF798038103D269B633813FC60C", "spanId": "eee19b7ec3c1b174", "flags": null,
    });
    assert_eq!(post(port, "/v1/logs", logs(json!([record]))), (200, json!({})));
    let spans = r#"{"resourceSpans": [{"resource": {}, "scopeSpans": [{"scope": {}, "spans": [
        {"name": "GET", "kind": 2, "startTimeUnixNano": 1000000, "endTimeUnixNano": "2000001", "status": {"code": 2}}]}]}]}"#;
    assert_eq!(post(port, "/v1/traces", spans).0, 200);
    let metrics = r#"{"resourceMetrics": [{"resource": {}, "scopeMetrics": [{"scope": {}, "metrics": [{"sum": {"dataPoints":
        [{"asDouble": 3}, {"asDouble": "NaN"}], "aggregationTemporality": 1}, "name": "sent", "unit": "By"}]}]}]}"#;
    assert_eq!(post(port, "/v1/metrics", metrics).0, 200);
    let point = |value: Value| {
        json!({"signal": "metric", "name": "sent", "unit": "By", "type": "sum", "temporality": "delta", "monotonic": false,
            "value": value, "attributes": {}, "resource": {}, "scope": {"name": ""}})
    };
    let expected = [
        json!({"signal": "log", "timestamp": "2026-01-01T00:00:00.123456789Z", "observed_timestamp": "2026-01-01T00:00:01Z",
            "severity": "ERROR", "severity_number": 17, "body": "no route", "attributes": {"a": 9007199254740993u64, "b": 502},
            "trace_id": "5b8efff798038103d269b633813fc60c", "span_id": "eee19b7ec3c1b174",
            "resource": {"service.name": "cart"}, "scope": {"name": "app"}}),
        json!({"signal": "span", "name": "GET", "kind": "server", "start": "1970-01-01T00:00:00.001Z",
            "end": "1970-01-01T00:00:00.002000001Z", "status": {"code": "error"}, "attributes": {}, "resource": {},
            "scope": {"name": ""}}),
        point(json!(3.0)),
        point(json!("NaN")),
    ];
    assert_eq!(sandbox.output(0), expected, "the answer comes after the sinks have confirmed");
}

#[test]
fn a_bad_record_goes_to_err_and_the_client_is_told() {
    let port = free_port();
    let sandbox = receiver(port, "max_event_size: 1KiB");
    let deep = format!("{}{{}}{}", r#"{"arrayValue":{"values":["#.repeat(50_000), "]}}".repeat(50_000));
    let records = json!([{"traceId": "W47/95gDgQPSabYzgT/GDA=="}, {"severityText": "kept"}, {"timeUnixNano": -1},
        {"body": "DEEP"}, {"severityText": "x".repeat(2_000)}]);
    let (status, answer) = post(port, "/v1/logs", logs(records).replace("\"DEEP\"", &deep));
    assert_eq!((status, &answer["partialSuccess"]["rejectedLogRecords"]), (200, &json!("4")));
    assert_has(answer["partialSuccess"]["errorMessage"].as_str().unwrap(), "traceId: expected 32 hex digits");
    assert_eq!(sandbox.output(0).iter().map(|event| &event["severity"]).collect::<Vec<_>>(), ["kept"]);
    let dead = sandbox.events("dead.jsonl");
    assert_eq!((dead.len(), &dead[1]["raw"]), (4, &json!(r#"{"timeUnixNano":-1}"#)));
    for (event, reason) in dead[1..].iter().zip(["unsigned integer", "deeper than 32 levels", "max_event_size"]) {
        assert_has(event["error"].as_str().unwrap(), reason);
    }

    let bad_resource = logs(json!([{}, {}])).replace(r#""stringValue":"cart""#, r#""intValue":"cart""#);
    assert_eq!(post(port, "/v1/logs", bad_resource).1["partialSuccess"]["rejectedLogRecords"], "2");
    assert_eq!(sandbox.events("dead.jsonl").len(), 6);
}

#[test]
fn an_unknown_field_is_reported_to_the_client_and_in_the_log() {
    let port = free_port();
    let sandbox = receiver(port, "");
    let warning = "unknown fields were ignored, such as field `colour` of LogRecord";
    let expected = json!({"partialSuccess": {"rejectedLogRecords": "0", "errorMessage": warning}});
    assert_eq!(post(port, "/v1/logs", logs(json!([{"colour": {"a": [1]}, "severityText": "kept"}]))), (200, expected));
    assert_eq!(sandbox.output(0)[0]["severity"], "kept");
    sandbox.logs(warning);
}

#[test]
fn a_request_that_cannot_be_taken_gets_the_status_of_the_specification() {
    let port = free_port();
    let sandbox = receiver(port, "token: sesame, max_body_size: 256KiB");
    let send = |line, headers: &[&str], body: &[u8]| {
        request(port, line, &[&["Authorization: Bearer sesame"], headers].concat(), body).0
    };
    let good = logs(json!([{}]));
    assert_eq!(request(port, "POST /v1/logs", &[JSON], &good).0, 401);
    assert_eq!(request(port, "GET /", &[], "").0, 200);
    assert_eq!(send("PUT /v1/logs", &[JSON], good.as_bytes()), 405);
    assert_eq!(send("POST /v1/profiles", &[JSON], good.as_bytes()), 404);
    assert_eq!(send("POST /v1/logs", &["Content-Type: text/plain"], good.as_bytes()), 415);
    assert_eq!(send("POST /v1/logs", &[JSON, "Content-Encoding: br"], good.as_bytes()), 415);
    assert_eq!(send("POST /v1/traces", &[JSON], good.as_bytes()), 400);
    assert_eq!(send("POST /v1/logs", &[JSON], &good.as_bytes()[..40]), 400);
    assert_eq!(send("POST /v1/logs", &[JSON], br#"{"resourceLogs": [{"scopeLogs": 7}]}"#), 400);
    assert_eq!(send("POST /v1/logs", &[PROTOBUF], good.as_bytes()), 400);
    assert_eq!(send("POST /v1/logs", &[PROTOBUF], b"\x0a\x04\x12\x02\x12\x00\x0a\x09"), 400);
    assert_eq!(send("POST /v1/logs", &[JSON], " ".repeat(300_000).as_bytes()), 413);
    assert_eq!(send("POST /v1/logs", &[JSON, "Content-Encoding: gzip"], &gzip(&" ".repeat(300_000))), 413);
    let expanding = logs(vec![json!({}); 10_000].into()).replace("cart", &"x".repeat(100_000));
    assert_eq!(send("POST /v1/logs", &[JSON], expanding.as_bytes()), 413);
    assert_eq!((sandbox.output(0).len(), sandbox.events("dead.jsonl").len()), (0, 0));

    assert_eq!(send("POST /v1/logs", &[PROTOBUF], b""), 200);
    assert_eq!(send("POST /v1/logs", &[JSON, "Content-Encoding: gzip"], &gzip(&good)), 200);
    assert_eq!(sandbox.output(0).len(), 1);
    assert_eq!(sandbox.metric("http_source_requests_total", &["too_large"]), 3.0);
}

#[test]
fn types_outlast_a_script_a_disk_buffer_and_a_kill_unless_their_value_is_edited() {
    for protocol in ["http", "grpc"] {
        let (mut relay, port, far_port) = (Sandbox::new(), free_port(), free_port());
        let config = format!(
            "daemon: {{data_dir: data}}
sources: {{apps: {{type: otlp, listen: '127.0.0.1:{port}', ack_timeout: 200ms}}}}
operators:
  edit: {{type: script, from: apps, script: '%seen = true; .attributes.edited = \"AAAA\"; .team = \"blue\"'}}
sinks:
  out: {{type: otlp, from: edit, protocol: {protocol}, url: 'http://127.0.0.1:{far_port}', buffer: {{when_full: block}},
         retry: {{max_backoff: 100ms}}}}"
        );
        relay.start(&config);
        let attributes = json!([
            {"key": "edited", "value": {"bytesValue": "aGk="}}, {"key": "kept", "value": {"bytesValue": "aGk"}},
            {"key": "low", "value": {"doubleValue": "-Infinity"}}, {"key": "whole", "value": {"doubleValue": 2}},
            {"key": "team", "value": {"stringValue": "red"}}]);
        let body = logs(json!([{"attributes": attributes}]));
        assert_eq!(post(port, "/v1/logs", &body).0, 503);
        relay.save("p.yaml", config.replace("block", "disk").replace("200ms", "30s"));
        relay.cli("reload");
        assert_eq!(post(port, "/v1/logs", &body).0, 200);
        relay.kill();
        let far = receiver(far_port, "");
        relay.resume();
        let expected = json!({"edited": "AAAA", "kept": "aGk=", "low": "-Infinity", "whole": 2.0, "team": "blue"});
        for event in far.output(2) {
            assert_eq!((&event["attributes"], &event["hints"]), (&expected, &json!(2)), "{protocol}");
        }
    }
}

fn sending(port: u16, options: &str) -> String {
    format!(
        "sources: {{in: {{type: stdin}}}}
sinks:
  out: {{type: otlp, from: in, url: 'http://127.0.0.1:{port}', retry: {{max_backoff: 10ms}}, {options}}}
  dead: {{type: stdout, from: out.err}}"
    )
}

#[test]
fn plain_events_become_log_records_and_one_that_does_not_fit_goes_to_err() {
    let port = free_port();
    let far = receiver(port, "");
    let input = r#"{"message":"hi","n":1,"n":2,"big":18446744073709551616,"signal":"TERM","timestamp":"2026-01-01T01:00:00+01:00"}
{"signal":"span","trace_id":"abc"}
{"signal":"span","kind":"sever"}
{"signal":"span","status":{"colour":"red"}}
{"signal":"log","timestamp":"1969-12-31T00:00:00Z"}
{"signal":"log","resource":[]}
{"signal":"metric","name":"m"}
{"timestamp":"yesterday"}"#;
    let wide: Value = (0..10_001).map(|n| (n.to_string(), n)).collect();
    let errors = Sandbox::new().run(&sending(port, "compression: zstd"), format!("{input}\n{wide}"), 0).events();
    let reasons = [
        "trace_id: expected 32 hex digits",
        "kind: expected one of `unspecified`, `internal`",
        "status: OTLP has no field `colour` here",
        "timestamp: expected a time",
        "resource: expected an object",
        "type: expected one of `gauge`",
        "more than 10000 top-level fields",
    ];
    assert_eq!(errors.len(), reasons.len());
    for (error, reason) in errors.iter().zip(reasons) {
        assert_has(error["error"].as_str().unwrap(), reason);
    }
    let [first, last] = &far.output(2)[..] else { panic!("expected two events") };
    let attributes =
        json!({"n": 2, "big": "18446744073709551616", "signal": "TERM", "timestamp": "2026-01-01T01:00:00+01:00"});
    assert_eq!((&first["body"], &first["attributes"]), (&json!("hi"), &attributes));
    assert_eq!(first["timestamp"], "2026-01-01T00:00:00Z");
    assert!(last["observed_timestamp"].is_string() && last.get("timestamp").is_none() && last.get("body").is_none());
}

#[test]
fn a_request_that_is_too_large_is_halved_over_both_protocols() {
    for (protocol, reason) in [("http", "413 Payload Too Large"), ("grpc", "RESOURCE_EXHAUSTED")] {
        let port = free_port();
        let far = receiver(port, "max_body_size: 4KiB");
        let huge = json!({"id": 999, "message": "x".repeat(5_000)});
        let input = format!("{}{huge}\n{}", numbered(0..200), numbered(200..400));
        let errors = Sandbox::new().run(&sending(port, &format!("protocol: {protocol}")), input, 0).events();
        assert_eq!(errors.iter().map(|error| &error["event"]).collect::<Vec<_>>(), [&huge]);
        assert_has(errors[0]["error"].as_str().unwrap(), &format!("{reason}: the body is larger than max_body_size"));
        let attributes: Vec<_> = far.output(400).into_iter().map(|event| event["attributes"].clone()).collect();
        assert_eq!(sorted(ids(&attributes)), range(400));
    }
}

/// Gives each answer once, to any request. An answer is a status line's end with any further headers, and a body.
fn mock(answers: &'static [(&str, &str)]) -> (u16, std::thread::JoinHandle<()>) {
    let port = free_port();
    let listener = TcpListener::bind(("127.0.0.1", port)).unwrap();
    let serve = move || {
        for (status, body) in answers {
            let (mut stream, mut head) = (BufReader::new(listener.accept().unwrap().0), String::new());
            while !head.ends_with("\r\n\r\n") {
                assert!(stream.read_line(&mut head).unwrap() > 0);
            }
            let length = head.lines().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
            stream.read_exact(&mut vec![0; length.unwrap()]).unwrap();
            let answer = format!("HTTP/1.1 {status}\r\nConnection: close\r\nContent-Length: {}\r\n\r\n", body.len());
            stream.get_mut().write_all((answer + body).as_bytes()).unwrap();
        }
    };
    (port, std::thread::spawn(serve))
}

#[test]
fn the_sink_retries_temporary_failures_and_faults_of_the_set_up_and_no_others() {
    let (port, server) = mock(&[
        ("429 Slow", ""),
        ("502 Proxy", ""),
        ("503 Down", ""),
        ("504 Late", ""),
        ("401 Who", ""),
        ("404 Where", ""),
        ("302 Found\r\nLocation: /login", ""),
        ("200 OK\r\nContent-Type: text/html", "<html>Log in</html>"),
        ("200 OK\r\nContent-Type: text/plain", "OK"),
        ("500 Oops", "\x12\x09permanent"),
        ("400 Bad", "no such tenant"),
    ]);
    let errors =
        Sandbox::new().run(&sending(port, "concurrency: 1, batch: {max_events: 1}"), numbered(0..3), 0).events();
    assert_eq!(errors.iter().map(|error| &error["event"]["id"]).collect::<Vec<_>>(), [1, 2]);
    assert_has(errors[0]["error"].as_str().unwrap(), "500 Internal Server Error: permanent");
    server.join().unwrap();
}

#[test]
fn a_partial_success_is_counted_as_dropped_and_not_sent_again() {
    let (port, server) = mock(&[
        ("200 OK", "\x0a\x0b\x08\x02\x12\x07too old"),
        ("200 OK", r#"{"partialSuccess": {"rejectedLogRecords": "1"}}"#),
    ]);
    let mut sandbox = Sandbox::new();
    sandbox.write("in.jsonl", "");
    let config = sending(port, "batch: {max_events: 3, timeout: 1h}");
    sandbox.start(&config.replace("type: stdin", "type: file, path: in.jsonl, follow: true"));
    let is_rejected = |line: &str| line.contains("reason=\"rejected\"") && line.ends_with(" 0");
    assert!(sandbox.metrics().lines().any(is_rejected), "the series is there from the start");
    sandbox.append("in.jsonl", numbered(0..3));
    sandbox.logs("rejected 2 events without naming them: too old");
    sandbox.append("in.jsonl", numbered(3..6));
    until(|| sandbox.metric("events_dropped_total", &["rejected"]) == 3.0);
    assert_eq!(sandbox.metric("sink_retries_total", &[]), 0.0);
    server.join().unwrap();
}
