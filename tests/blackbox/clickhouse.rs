//! The `clickhouse` sink, against answers that a healthy server does not give.

use std::collections::HashMap;

use crate::support::web::{Request, Server, sending};
use crate::support::*;

fn token(request: &Request) -> Option<&str> {
    request.head.split_once("insert_deduplication_token=")?.1.split(' ').next()
}

#[test]
fn only_an_empty_answer_confirms_and_the_code_decides_over_the_status() {
    let mut answers = [
        ("200 OK", "Code: 252. DB::Exception: Too many parts (3000)"),
        ("200 OK", "<html>Sign in</html>"),
        ("400 Bad Request\r\nX-ClickHouse-Exception-Code: 47", "Unknown identifier, Code: 27"),
        ("500 Internal Server Error", "Code: 242. DB::Exception: Table is in readonly mode"),
        ("500 Internal Server Error", "Code: 27. DB::Exception: Cannot parse input"),
        ("200 OK", ""),
        ("200 OK", "Code: 9999. DB::Exception: A new kind of error: (at row 1)"),
    ]
    .into_iter();
    let server = Server::new(move |_| answers.next().map(|(status, body)| (status, body.into())).unwrap());
    let errors = Sandbox::new().run(&sending("clickhouse", &server.url, "table: t"), numbered(0..2), 0).events();
    assert_eq!((errors.len(), &errors[0]["event"]), (1, &json!({"id": 1})));
    let requests = server.requests();
    assert_eq!(requests.iter().map(|request| request.body.lines().count()).collect::<Vec<_>>(), [2, 2, 2, 2, 2, 1, 1]);

    // A retry has the token of its first attempt, and no other rows have.
    let bodies: HashMap<_, _> = requests.iter().map(|request| (token(request).unwrap(), &request.body)).collect();
    assert_eq!(bodies.len(), 3);
    assert!(requests.iter().all(|request| *bodies[token(request).unwrap()] == request.body));
}

#[test]
fn settings_in_the_url_are_kept_and_an_old_server_gets_no_token() {
    let server = Server::new(|request| match token(request) {
        Some(_) => ("404 Not Found", "Code: 115, e.displayText() = Unknown setting insert_deduplication_token".into()),
        None => ("200 OK", String::new()),
    });
    let url = format!("{}/?date_time_input_format=basic&async_insert=1", server.url);
    let options = "database: d, table: t, concurrency: 1, compression: zstd, batch: {max_events: 1}";
    Sandbox::new().run(&sending("clickhouse", &url, options), numbered(0..3), 0);
    assert_eq!((ids(&server.taken()), server.requests().len()), (range(3), 4));
    let query = "date_time_input_format=basic&async_insert=1&query=INSERT+INTO+%60d%60.%60t%60+FORMAT+JSONEachRow ";
    assert_has(&server.requests()[3].head, query);
}
