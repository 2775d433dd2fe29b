//! The HTTP source and sink, and `http_get`.

use std::sync::atomic::Ordering::SeqCst;
use std::time::Instant;

use crate::files::gzip;
use crate::support::web::{Server, request};
use crate::support::*;

fn posting(server: &Server, options: &str) -> String {
    let sinks = format!(
        "out: {{type: http, from: in, url: '{}/${{path}}', {options}}}, dead: {{type: stdout, from: out.err}}",
        server.url
    );
    format!("{{variables: {{path: 'a b/?'}}, sources: {{in: {{type: stdin}}}}, sinks: {{{sinks}}}}}")
}

#[test]
fn the_sink_repeats_only_the_request_that_failed() {
    let mut answers =
        ["200 OK", "429 Slow\r\nRetry-After: 1", "401 Who", "403 No", "404 Gone", "408 Late", "500 Oops"].into_iter();
    let (server, began) = (Server::new(move |_| (answers.next().unwrap_or("200 OK"), String::new())), Instant::now());
    let options = "batch: {max_events: 2}, retry: {max_backoff: 10ms}, headers: {X-Team: blue}";
    assert_eq!(Sandbox::new().run(&posting(&server, options), numbered(0..5), 0).stdout, "");
    let requests = server.requests();
    assert_eq!((ids(&server.taken()), requests.len()), (range(5), 9));
    assert!(requests[1..8].iter().all(|request| request.body == numbered(2..4)) && began.elapsed().as_secs() >= 1);
    for part in ["POST /a%20b%2F%3F ", "x-team: blue", "content-type: application/x-ndjson"] {
        assert_has(&requests[0].head, part);
    }
}

#[test]
fn any_other_status_sends_that_request_to_err() {
    let server = Server::new(|request| match request.body.as_str() {
        "{\"id\":1}\n" => ("400 Bad", "no such field".into()),
        "{\"id\":2}\n" => ("302 Found\r\nLocation: /login", String::new()),
        "{\"id\":3}\n" => ("500 Oops", String::new()),
        _ => ("200 OK", String::new()),
    });
    let errors = Sandbox::new()
        .run(&posting(&server, "batch: {max_size: 12}, retry: {statuses: [429]}"), numbered(0..5), 0)
        .events();
    assert_eq!(ids(&server.taken()), [0, 4]);
    assert_eq!(errors.iter().map(|error| &error["event"]["id"]).collect::<Vec<_>>(), [1, 2, 3]);
    assert_has(errors[0]["error"].as_str().unwrap(), "answered 400 Bad Request: no such field");
}

#[test]
fn each_csv_request_has_its_header_and_an_event_that_has_no_row_costs_only_itself() {
    let server = Server::healthy();
    let done = Sandbox::new().run(
        &posting(&server, "codec: csv, batch: {max_events: 2}"),
        "{\"a\":1}\n{\"b\":2}\n{\"a\":3}\n{\"c\":4}\n",
        0,
    );
    assert_eq!(server.requests().iter().map(|request| &request.body).collect::<Vec<_>>(), ["a\n1\n3\n", "c\n4\n"]);
    assert_eq!(done.events()[0]["event"], json!({"b": 2}));
}

#[test]
fn the_source_takes_good_requests_and_tells_what_is_wrong_with_others() {
    let (mut sandbox, port) = (Sandbox::new(), free_port());
    sandbox.start(&format!(
        "sources: {{web: {{type: http, listen: '127.0.0.1:{port}', token: sesame, max_body_size: 1KiB}}}}
operators: {{m: {{type: map, from: web, set: {{local: \"META('peer') LIKE '127.0.0.1:%'\"}}}}}}
sinks: {{out: {{type: file, from: m, path: out.jsonl}}, dead: {{type: file, from: web.err, path: dead.jsonl}}}}"
    ));
    let send = |line, header, body: &[u8]| request(port, line, &["Authorization: Bearer sesame", header], body).0;
    assert_eq!(send("POST /any", "A: b", b"{\"id\":0}\nbad\n{\"id\":1}"), 200);
    assert_eq!(
        (sandbox.output(0).len(), sandbox.events("dead.jsonl").len()),
        (2, 1),
        "200 comes after the sinks have confirmed"
    );
    assert_eq!(send("PUT /", "Content-Encoding: gzip", &gzip("[{\"id\":2},\n {\"id\":3}]")), 200);
    assert_eq!(send("POST /", "A: b", b""), 200);
    assert_eq!(request(port, "POST /", &[], numbered(9..10)).0, 401);
    assert_eq!(["GET /health", "HEAD /"].map(|line| request(port, line, &[], "").0), [200, 200]);
    assert_eq!([send("GET /", "A: b", b"{}"), send("DELETE /", "A: b", b"")], [405, 405]);
    assert_eq!(send("POST /", "Content-Encoding: br", b"{}"), 415);
    assert_eq!(send("POST /", "A: b", numbered(0..200).as_bytes()), 413);
    assert_eq!(send("POST /", "A: b", &gzip(&"{}\n".repeat(10_000))), 413);
    assert_eq!(send("POST /", "A: b", &gzip(&numbered(0..20))[..30]), 400);
    assert_eq!(sandbox.output(0), (0..4).map(|id| json!({"id": id, "local": true})).collect::<Vec<_>>());
    assert_eq!(sandbox.metric("http_source_requests_total", &["too_large"]), 2.0);
}

#[test]
fn the_source_answers_503_behind_a_dead_sink_and_200_once_a_disk_buffer_has_the_events() {
    let (mut sandbox, port, (server, switch)) = (Sandbox::new(), free_port(), Server::switched());
    let config = format!(
        "daemon: {{data_dir: data, checkpoint_interval: 1h}}
sources: {{web: {{type: http, listen: '127.0.0.1:{port}', ack_timeout: 200ms}}}}
sinks: {{out: {{type: http, from: web, url: '{}', buffer: {{when_full: block}}}}}}",
        server.url
    );
    sandbox.start(&config);
    assert_eq!(request(port, "POST /", &[], numbered(0..1)).0, 503);
    sandbox.save("p.yaml", config.replace("block", "disk").replace("200ms", "30s"));
    sandbox.cli("reload");
    std::thread::scope(|scope| {
        for id in 1..20 {
            scope.spawn(move || assert_eq!(request(port, "POST /", &[], numbered(id..id + 1)).0, 200));
        }
    });
    sandbox.kill();
    switch.store(true, SeqCst);
    sandbox.resume();
    until(|| server.count() >= 20);
    assert_eq!(sorted(ids(&server.taken())), range(20));
}

#[test]
fn a_request_under_way_at_sigterm_is_answered() {
    let (mut sandbox, port, (server, switch)) = (Sandbox::new(), free_port(), Server::switched());
    let sink = format!("{{type: http, from: web, url: '{}', retry: {{max_backoff: 20ms}}}}", server.url);
    sandbox.start(&format!("{{sources: {{web: {{type: http, listen: '127.0.0.1:{port}'}}}}, sinks: {{out: {sink}}}}}"));
    let client = std::thread::spawn(move || request(port, "POST /", &[], numbered(0..1)).0);
    sandbox.wait_for_error("out", "503");
    sandbox.signal(rustix::process::Signal::TERM);
    sandbox.logs("stopping");
    switch.store(true, SeqCst);
    sandbox.exits(0);
    assert_eq!((client.join().unwrap(), server.count()), (200, 1));
}

#[test]
fn http_get_retries_follows_redirects_and_reports_a_refusal() {
    let mut failures = 0..2;
    let server = Server::new(move |request| match request.head.split(' ').nth(1).unwrap() {
        "/old" => ("301 Moved\r\nLocation: /list", String::new()),
        "/list" if failures.next().is_some() => ("503 Down", String::new()),
        "/list" => ("200 OK", "[\n {\"id\": 0},\n {\"id\": 1}\n]".into()),
        _ => ("410 Gone", "for good".into()),
    });
    let config = |rest: &str| {
        format!(
            "{{sources: {{get: {{type: http_get, url: {}/{rest}}}}}, sinks: {{out: {{type: stdout, from: get}}}}}}",
            server.url
        )
    };
    let mut sandbox = Sandbox::new();
    assert_eq!(ids(&sandbox.run(&config("old, headers: {x-key: k}"), "", 0).events()), [0, 1]);
    assert_has(&sandbox.run(&config("other"), "", 3).stderr, "answered 410 Gone: for good");
    assert_has(&sandbox.run(&config("list, max_body_size: 8"), "", 3).stderr, "larger than max_body_size");
    sandbox.start(&config("list, every: 20ms").replace("stdout", "file, path: out.jsonl"));
    assert_eq!(ids(&sandbox.output(6))[..6], [0, 1, 0, 1, 0, 1]);
    sandbox.stop();
}

#[test]
fn a_request_that_takes_too_long_is_sent_again() {
    let mut delays = [700].into_iter();
    let server = Server::new(move |_| {
        pause(delays.next().unwrap_or(0));
        ("200 OK", String::new())
    });
    assert_has(&Sandbox::new().run(&posting(&server, "timeout: 500ms"), numbered(0..1), 0).stderr, "timed out");
    assert!(server.requests().len() >= 2);
}

#[test]
fn a_request_that_is_too_large_is_sent_again_in_halves_and_only_an_event_that_never_fits_goes_to_err() {
    let server =
        Server::new(|request| (if request.body.len() > 1_000 { "413 Large" } else { "200 OK" }, String::new()));
    let input = [numbered(0..700), format!("{{\"id\":700,\"pad\":\"{}\"}}\n", "x".repeat(1_000)), numbered(701..2_000)];
    let errors = Sandbox::new().run(&posting(&server, "batch: {timeout: 1h}"), input.concat(), 0).events();
    assert!(ids(&server.taken()) == (0..700).chain(701..2_000).collect::<Vec<_>>());
    assert_eq!((errors.len(), &errors[0]["event"]["id"]), (1, &json!(700)));
    assert_has(errors[0]["error"].as_str().unwrap(), "answered 413");
    let refused = server.requests().iter().filter(|request| request.status == 413).count();
    assert!(refused < 16, "the sink keeps to a size that fits, but {refused} requests were refused");
}

#[test]
fn each_half_of_a_csv_request_has_its_header() {
    let server = Server::new(|request| (if request.body.len() > 9 { "413 Large" } else { "200 OK" }, String::new()));
    assert_eq!(Sandbox::new().run(&posting(&server, "codec: csv"), numbered(0..8), 0).stdout, "");
    let taken = server.requests().into_iter().filter(|request| request.status == 200);
    let rows: String = taken.map(|request| request.body.strip_prefix("id\n").unwrap().to_owned()).collect();
    assert_eq!(rows, "0\n1\n2\n3\n4\n5\n6\n7\n");
}

#[test]
fn http_get_tells_another_site_nothing_of_the_url_that_led_there() {
    let other = Server::new(|_| ("200 OK", numbered(0..1)));
    let redirect: &str = format!("302 Found\r\nLocation: {}/data", other.url).leak();
    let first = Server::new(move |_| (redirect, String::new()));
    let url = first.url.replace("://", "://user:secret@") + "/secret?key=secret";
    let config =
        format!("{{sources: {{get: {{type: http_get, url: '{url}'}}}}, sinks: {{out: {{type: stdout, from: get}}}}}}");
    assert_eq!(ids(&Sandbox::new().run(&config, "", 0).events()), [0]);
    let head = &other.requests()[0].head;
    assert!(!["secret", "referer", "authorization"].iter().any(|part| head.contains(part)), "{head}");
}
