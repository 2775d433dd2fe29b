//! The `loki` sink, against a mock with Loki's own limits and errors.

use crate::support::web::{Request, Server, sending};
use crate::support::*;

const NEW_YEAR: u64 = 1_767_225_600_000_000_000;

/// The time and the line of each entry.
fn entries(request: &Request) -> Vec<(u64, String)> {
    let body: Value = serde_json::from_str(&request.body).unwrap();
    let values = body["streams"].as_array().unwrap().iter().flat_map(|stream| stream["values"].as_array().unwrap());
    values.map(|entry| (entry[0].as_str().unwrap().parse().unwrap(), entry[1].as_str().unwrap().into())).collect()
}

fn stored(server: &Server) -> Vec<(u64, String)> {
    server.requests().iter().filter(|request| request.status == 204).flat_map(entries).collect()
}

fn stored_ids(server: &Server) -> Vec<u64> {
    stored(server).iter().map(|(_, line)| line.parse().unwrap()).collect()
}

fn accepting() -> Server {
    Server::new(|_| ("204 No Content", String::new()))
}

#[test]
fn a_request_over_the_burst_limit_is_halved_until_it_passes() {
    let server = Server::new(|request| match entries(request).len() {
        ..=10 => ("204 No Content", String::new()),
        _ => ("429 Too Many Requests", "ingestion rate limit exceeded for user fake".into()),
    });
    let done = Sandbox::new().run(&sending("loki", &server.url, "labels: {a: b}, line: id"), numbered(0..100), 0);
    assert_eq!((stored_ids(&server), done.stdout.as_str()), (range(100), ""));
}

#[test]
fn a_refused_line_is_found_by_halving_and_the_others_keep_their_times() {
    let server = Server::new(|request| match entries(request).iter().find(|(_, line)| line == "5") {
        Some(_) => ("400 Bad Request", "entry too far behind".into()),
        None => ("204 No Content", String::new()),
    });
    let errors =
        Sandbox::new().run(&sending("loki", &server.url, "labels: {a: b}, line: id"), numbered(0..8), 0).events();
    assert_eq!((errors.len(), &errors[0]["event"]), (1, &json!({"id": 5})));
    assert_has(errors[0]["error"].as_str().unwrap(), "entry too far behind");
    // Loki has stored the good lines of the first request too, and drops only exact repeats.
    let mut first = entries(&server.requests()[0]);
    first.remove(5);
    assert_eq!(stored(&server), first);
}

#[test]
fn answers_that_look_like_success_or_bad_data_but_are_not_are_retried() {
    let mut answers = [
        ("260 Blocked", "ingestion blocked for user fake"),
        ("200 OK", "<html>Sign in</html>"),
        ("400 Bad Request", "Client sent an HTTP request to an HTTPS server."),
        ("401 Unauthorized", "no org id"),
        ("204 No Content", ""),
    ]
    .into_iter();
    let server = Server::new(move |_| answers.next().map(|(status, body)| (status, body.into())).unwrap());
    let config = sending("loki", &format!("{}/loki/api/v1/push", server.url), "labels: {a: b}, line: id");
    assert_eq!(Sandbox::new().run(&config, numbered(0..1), 0).stdout, "");
    assert_eq!(stored_ids(&server), [0]);
    assert_has(&server.requests()[0].head, "POST /loki/api/v1/push HTTP");
}

#[test]
fn equal_lines_get_different_times_and_other_times_stay_exact() {
    let server = accepting();
    let at = |time: &str, message| format!("{{\"timestamp\":{time},\"message\":\"{message}\"}}\n");
    let second = "\"2026-01-01T00:00:00Z\"";
    let input = [
        at(second, "a"),
        at(second, "b"),
        at(second, "a"),
        at("1767225600000", "a"),
        at("\"2026-01-01T01:00:00.00000012+01:00\"", "c"),
        at("\"1969-01-01T00:00:00Z\"", "d"),
        at("null", "e"),
        at("null", "e"),
    ];
    let config = sending("loki", &server.url, "labels: {a: b}, line: message");
    let errors = Sandbox::new().run(&config, input.concat(), 0).events();
    let times: Vec<_> = stored(&server).iter().map(|(time, _)| time.wrapping_sub(NEW_YEAR)).collect();
    assert_eq!(times[..5], [0, 0, 1, 2, 120]);
    assert_eq!(times[6], times[5].wrapping_add(1));
    assert_eq!(errors[0]["error"], "timestamp: 1969-01-01T00:00:00Z is not between the years 1970 and 2262");
}

#[test]
fn each_tenant_gets_its_own_requests_however_many_there_are_and_its_name_stays_in_the_header() {
    let server = accepting();
    let hostile = ["a|b", "a\\r\\nX-Other: b", "..", ""].map(|tenant| format!("{{\"id\":\"{tenant}\"}}\n")).concat();
    let config = sending("loki", &server.url, "labels: {a: b}, line: id, tenant: '{{ id }}', batch: {timeout: 1h}");
    assert_eq!(Sandbox::new().run(&config, hostile + &numbered(0..400).repeat(2), 0).events().len(), 4);
    for request in server.requests() {
        for (_, line) in entries(&request) {
            assert_has(&request.head, &format!("x-scope-orgid: {line}\r\n"));
        }
    }
    assert_eq!(sorted(stored_ids(&server)), sorted(range(400).repeat(2)));
}
