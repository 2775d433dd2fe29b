//! Options that hold `{{ expression }}`, as the labels of the `loki` sink show them.

use crate::support::web::{Server, sending};
use crate::support::*;

fn labels(server: &Server) -> Vec<Value> {
    let streams = |request: &web::Request| serde_json::from_str::<Value>(&request.body).unwrap()["streams"].clone();
    let streams =
        server.requests().iter().flat_map(|request| streams(request).as_array().unwrap().clone()).collect::<Vec<_>>();
    streams.iter().map(|stream| stream["stream"].clone()).collect()
}

#[test]
fn a_template_has_text_expressions_variables_and_secrets_and_only_the_file_can_give_it_an_expression() {
    let (server, mut sandbox) = (Server::healthy(), Sandbox::new());
    sandbox.env.push(("SITE", "{{ secret }}".into()));
    let options = r#"labels: {
        mixed: "a-{{ upper(name) }}{{n + $step}}-${step}$${step}", braces: "{{ '{{' }}{{ '}}' }} }}", number: 7, nested: "{{ user }}",
        whole: $text, inside: "<${text}>", secret: "${env:SITE}", date: "{{ strftime(ts, '%Y/%m') }}"}"#;
    let config = format!("variables: {{step: 2, text: '{{{{ name }}}}'}}\n{}", sending("loki", &server.url, options));
    sandbox.run(&config, r#"{"name": "x{{ n }}", "n": 1, "user": {"id":5}, "ts": "2026-03-01T00:00:00Z"}"#, 0);
    let expected = json!({
        "mixed": "a-X{{ N }}3-2${step}", "braces": "{{}} }}", "number": "7", "nested": "{\"id\":5}",
        "whole": "{{ name }}", "inside": "<{{ name }}>", "secret": "{{ secret }}", "date": "2026/03",
    });
    assert_eq!(labels(&server), [expected]);
}

#[test]
fn a_value_that_is_null_or_fails_costs_only_its_event() {
    let server = Server::healthy();
    let config = sending("loki", &server.url, "labels: {next: '{{ n + 1 }}'}");
    let errors = Sandbox::new().run(&config, "{}\n{\"n\":1}\n{\"n\":\"x\"}\n", 0).events();
    assert_eq!(labels(&server), [json!({"next": "2"})]);
    assert_eq!(errors[0]["error"], "labels.next: `n + 1` is NULL");
    assert_has(errors[1]["error"].as_str().unwrap(), "labels.next: `n + 1` fails: expected a number");
}

#[test]
fn a_variable_changes_a_template_while_it_runs() {
    let (server, mut sandbox) = (Server::healthy(), Sandbox::new());
    sandbox.write("in.jsonl", numbered(0..1));
    let config = sending("loki", &server.url, "labels: {a: '${site}-{{ id + $step }}'}")
        .replace("type: stdin", "type: file, path: in.jsonl, follow: true");
    sandbox.start(&format!("variables: {{site: x, step: 1}}\n{config}"));
    until(|| sandbox.metric("events_out_total", &["node=\"out\""]) == 1.0);
    sandbox.cli("set site=y step=10");
    sandbox.append("in.jsonl", numbered(1..2));
    until(|| labels(&server) == [json!({"a": "x-1"}), json!({"a": "y-11"})]);
}

#[test]
fn a_malformed_template_is_refused_with_its_place() {
    let sandbox = Sandbox::new();
    for (template, message) in [
        ("'a{{ b'", "has no `}}` after it"),
        ("'{{ }}'", "there is no expression"),
        ("'{{ nope(b) }}'", "nope"),
        ("'{{ $unset }}'", "unset"),
        ("{b: c}", "expected a template, in quotes"),
    ] {
        sandbox.write("p.yaml", sending("loki", "http://127.0.0.1:1", &format!("labels: {{a: {template}}}")));
        let complaint = sandbox.refused("check p.yaml", 2);
        assert_has(&complaint, message);
        assert_has(&complaint, "p.yaml:3:");
    }
}
