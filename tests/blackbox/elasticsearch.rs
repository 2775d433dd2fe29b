//! The `elasticsearch` sink, against answers that a healthy server does not give.

use crate::support::web::{Request, Server, sending};
use crate::support::*;

/// The action, its target and the document of each item.
fn items(request: &Request) -> Vec<(String, Value, Value)> {
    let mut lines = parse_lines(&request.body).into_iter();
    let item = || {
        let (action, target) = lines.next()?.as_object()?.clone().into_iter().next()?;
        let document = if action == "delete" { Value::Null } else { lines.next()? };
        Some((action, target, document))
    };
    std::iter::from_fn(item).collect()
}

/// `status` gives each document's, and the type of its error.
fn cluster(mut status: impl FnMut(&Value) -> (u16, &'static str) + Send + 'static) -> Server {
    Server::new(move |request| {
        let results = items(request).into_iter().map(|(action, _, document)| match status(&document) {
            (status, "") => json!({action: {"status": status}}),
            (status, kind) => json!({action: {"status": status, "error": {"type": kind, "reason": "as it is"}}}),
        });
        ("200 OK", json!({"items": results.collect::<Vec<_>>()}).to_string())
    })
}

fn sent(server: &Server) -> Vec<Vec<u64>> {
    let of_request = |request: &Request| items(request).iter().map(|item| item.2["id"].as_u64().unwrap()).collect();
    server.requests().iter().map(of_request).collect()
}

#[test]
fn only_the_items_that_failed_for_now_are_sent_again() {
    let mut seen = Vec::new();
    let server = cluster(move |document| {
        seen.push(document.clone());
        match (document["id"].as_u64().unwrap(), seen.iter().filter(|earlier| *earlier == document).count()) {
            (1, 1 | 2) => (429, "es_rejected_execution_exception"),
            (2, _) => (400, "mapper_parsing_exception"),
            (3, 1) => (503, "unavailable_shards_exception"),
            (4, 1) => (403, "security_exception"),
            (5, 1) => (400, "index_closed_exception"),
            _ => (201, ""),
        }
    });
    let errors = Sandbox::new().run(&sending("elasticsearch", &server.url, "index: a"), numbered(0..7), 0).events();
    assert_eq!(sent(&server), [range(7), vec![1, 3, 4, 5], vec![1]]);
    assert_eq!(errors.len(), 1);
    assert_eq!(errors[0]["error"], "the document was answered 400: mapper_parsing_exception: as it is");
    assert_has(&server.requests()[0].head, "content-encoding: gzip");
}

#[test]
fn a_busy_write_is_not_sent_again_after_a_later_write_of_its_document() {
    let mut busy = vec![0, 2, 3, 4];
    let server = cluster(move |document| match document["id"].as_u64().unwrap() {
        id if busy.extract_if(.., |busy| *busy == id).count() > 0 => (429, "es_rejected_execution_exception"),
        5 => (400, "mapper_parsing_exception"),
        _ => (200, ""),
    });
    let config = sending("elasticsearch", &server.url, "index: a, id: floor(id / 2), concurrency: 1");
    assert_eq!(Sandbox::new().run(&config, numbered(0..6), 0).events().len(), 1);
    assert_eq!(sent(&server), [range(6), vec![2, 3, 4]]);
}

#[test]
fn an_answer_without_a_result_for_each_item_confirms_nothing() {
    let mut answers = [
        ("200 OK", "<html>Sign in</html>"),
        ("200 OK", r#"{"errors": false, "items": [{"index": {"status": 201}}]}"#),
        ("400 Bad Request", "<html>A proxy's page</html>"),
        ("302 Found\r\nLocation: /login", ""),
        ("400 Bad Request", r#"{"error": "no handler found for uri [/a/b/_bulk] and method [POST]"}"#),
        ("200 OK", r#"{"items": [{"index": {"status": 201}}, {"index": {"status": 201}}]}"#),
    ]
    .into_iter();
    let server = Server::new(move |_| answers.next().map(|(status, body)| (status, body.into())).unwrap());
    assert_eq!(Sandbox::new().run(&sending("elasticsearch", &server.url, "index: a"), numbered(0..2), 0).stdout, "");
    assert_eq!(sent(&server), vec![range(2); 6]);
}

#[test]
fn a_request_that_is_refused_whole_is_halved_in_order() {
    let server = Server::new(|request| match items(request) {
        items if items.iter().any(|item| item.2["id"] == 2) => {
            ("400 Bad Request", json!({"error": {"type": "x_content_parse_exception", "reason": "no"}}).to_string())
        }
        items => ("200 OK", json!({"items": vec![json!({"index": {"status": 201}}); items.len()]}).to_string()),
    });
    let errors = Sandbox::new().run(&sending("elasticsearch", &server.url, "index: a"), numbered(0..4), 0).events();
    assert_eq!(sent(&server), [range(4), vec![0, 1], vec![2, 3], vec![2], vec![3]]);
    assert_eq!((errors.len(), &errors[0]["event"]), (1, &json!({"id": 2})));
    assert_has(errors[0]["error"].as_str().unwrap(), "400 Bad Request: x_content_parse_exception: no");
}

#[test]
fn an_update_is_one_write_unless_it_changes_the_id() {
    let cases = [
        ("shop", vec![("index", "a", 1), ("index", "a", 2)]),
        ("n", vec![("index", "1", 1), ("delete", "1", 0), ("index", "2", 2)]),
    ];
    for (id, expected) in cases {
        let (server, mut sandbox) = (cluster(|_| (200, "")), Sandbox::new());
        sandbox.write("in.jsonl", "");
        sandbox.start(&format!(
            "sources: {{orders: {{type: file, path: in.jsonl, follow: true}}}}
operators: {{q: {{type: sql, query: 'SELECT shop, count(*) AS n FROM orders GROUP BY shop'}}}}
sinks: {{out: {{type: elasticsearch, from: q, url: '{}', index: a, id: {id}, action: create, concurrency: 1}}}}",
            server.url
        ));
        for confirmed in [1.0, 3.0] {
            sandbox.append("in.jsonl", "{\"shop\":\"a\"}\n");
            until(|| sandbox.metric("events_out_total", &["node=\"out\""]) == confirmed);
        }
        let expected = expected.into_iter().map(|(action, id, n)| {
            let document = if n == 0 { Value::Null } else { json!({"shop": "a", "n": n}) };
            (action.to_owned(), json!({"_index": "a", "_id": id}), document)
        });
        assert_eq!(server.requests().iter().flat_map(items).collect::<Vec<_>>(), expected.collect::<Vec<_>>());
    }
}

#[test]
fn a_field_named_like_a_row_kind_deletes_nothing() {
    let server = cluster(|_| (200, ""));
    Sandbox::new().run(&sending("elasticsearch", &server.url, "index: a, id: id"), r#"{"id":1,"@op":"-D"}"#, 0);
    assert_eq!(items(&server.requests()[0])[0].0, "index");
}
