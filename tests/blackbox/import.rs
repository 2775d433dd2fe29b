//! `headgate import`. `UPDATE_EXPECTED=1` rewrites what is pinned in `tests/import`.

use std::net::UdpSocket;

use rdkafka::producer::BaseRecord;

use crate::support::kafka::Kafka;
use crate::support::web::Server;
use crate::support::*;

fn import(sandbox: &Sandbox, vector: &str) -> String {
    sandbox.write("vector.yaml", vector);
    sandbox.cli("import vector.yaml")
}

/// Imports a file of `tests/import` as `p.yaml`, and compares the remarks and the result with the pinned ones.
fn import_pinned(name: &str, status: i32) -> Sandbox {
    let (sandbox, path) = (Sandbox::new(), project(&format!("tests/import/{name}")));
    sandbox.write(name, std::fs::read(&path).unwrap());
    let done = sandbox.call(&["import", name], "", status);
    sandbox.write("p.yaml", &done.stdout);
    let (pinned, text) = (path.with_added_extension("txt"), format!("{}\n{}", done.stderr, done.stdout));
    if std::env::var_os("UPDATE_EXPECTED").is_some() {
        std::fs::write(&pinned, &text).unwrap();
    }
    assert_eq!(std::fs::read_to_string(pinned).unwrap(), text);
    sandbox
}

#[test]
fn imported_transforms_pass_the_tests_that_were_written_for_vector() {
    let sandbox = import_pinned("transforms.yaml", 0);
    assert_has(&sandbox.cli("test p.yaml"), "7 passed");
    sandbox.write("p.yaml", sandbox.text("p.yaml").replace("\"nowhere\", \"lab", "\"somewhere\", \"lab"));
    let failed = sandbox.call(&["test", "p.yaml"], "", 1).stdout;
    assert_has(&failed, "no event of parse.out meets the condition on line");
    assert_has(&failed, "it fails with: assert_eq");
}

#[test]
fn every_connector_that_has_an_equal_is_imported() {
    import_pinned("connectors.toml", 0).cli("check p.yaml --without-secrets");
}

#[test]
fn all_that_is_left_out_is_named_and_keeps_the_file_from_running() {
    assert_has(&import_pinned("left-out.json", 1).refused("check p.yaml", 2), "unknown node `joined`");
}

#[test]
fn a_file_that_is_not_vectors_is_refused() {
    let sandbox = Sandbox::new();
    for (text, why) in [("[a", "invalid YAML"), ("", "no Vector configuration"), ("sources: {$A: 1}", "`${env:A}`")] {
        sandbox.write("vector.yaml", text);
        assert_has(&sandbox.refused("import vector.yaml", 2), why);
    }
}

#[test]
fn failed_events_keep_their_place_and_samples_and_duplicates_are_counted_as_in_vector() {
    let sandbox = Sandbox::new();
    let config = import(
        &sandbox,
        "sources: {in: {type: stdin, decoding: {codec: json}}}
transforms:
  once: {type: dedupe, inputs: [in], fields: {match: [id]}, cache: {num_events: 2}}
  some: {type: sample, inputs: [once], ratio: 0.5}
  odd: {type: remap, inputs: [some], source: '.checked = true; assert!(.id != 2)'}
sinks: {out: {type: console, inputs: [odd], encoding: {codec: json, only_fields: [id, checked]}}}",
    );
    let lines = numbered(0..1).repeat(3) + &numbered(1..4) + &numbered(0..1);
    let expected = [json!({"id": 0, "checked": true}), json!({"id": 2}), json!({"id": 0, "checked": true})];
    assert_eq!(sandbox.run(&config, lines, 3).events(), expected);
}

#[test]
fn syslog_gets_vectors_fields_and_http_gets_vectors_body() {
    let (mut sandbox, server, port) = (Sandbox::new(), Server::healthy(), free_port());
    let config = import(
        &sandbox,
        &format!(
            "sources:
  syslog: {{type: syslog, mode: udp, address: '127.0.0.1:${{PORT}}'}}
sinks:
  out: {{type: http, inputs: [syslog], uri: '{}', encoding: {{codec: json}}, auth: {{strategy: bearer, token: 'a$$b'}}}}",
            server.url
        ),
    );
    sandbox.env.push(("PORT", port.to_string()));
    sandbox.start(&config);
    let line = "<38>1 2026-03-01T10:00:00Z gate sshd 812 - - Accepted";
    UdpSocket::bind("127.0.0.1:0").unwrap().send_to(line.as_bytes(), ("127.0.0.1", port)).unwrap();
    until(|| !server.requests().is_empty());
    let request = &server.requests()[0];
    assert_has(&request.head, "Bearer a$b");
    let event = json!({"appname": "sshd", "facility": "auth", "hostname": "gate", "message": "Accepted", "procid": 812,
        "severity": "info", "timestamp": "2026-03-01T10:00:00Z", "version": 1, "source_ip": "127.0.0.1",
        "source_type": "syslog", "host": "gate"});
    assert_eq!(serde_json::from_str::<Value>(&request.body).unwrap(), json!([event]));
}

#[test]
fn a_kafka_record_gets_vectors_fields_and_loses_its_key_on_the_way_out() {
    let (kafka, mut sandbox) = (Kafka::shared(), Sandbox::new());
    let (from, to, brokers) = (kafka.topic(1), kafka.topic(1), &kafka.brokers);
    let headers =
        rdkafka::message::OwnedHeaders::new().insert(rdkafka::message::Header { key: "trace", value: Some("t") });
    kafka.producer.send(BaseRecord::to(&from).key("k").payload("hello").headers(headers).timestamp(1_500)).unwrap();
    kafka.flush();
    let config = import(
        &sandbox,
        &format!(
            "sources:
  first: {{type: kafka, bootstrap_servers: '{brokers}', topics: [{from}], auto_offset_reset: earliest}}
  second: {{type: kafka, bootstrap_servers: '{brokers}', topics: [{to}], auto_offset_reset: earliest}}
sinks:
  copy: {{type: kafka, inputs: [first], bootstrap_servers: '{brokers}', topic: {to}, encoding: {{codec: json}}}}
  out: {{type: file, inputs: [second], path: out.jsonl, encoding: {{codec: json}}}}"
        ),
    );
    sandbox.start(&config);
    let copied = &sandbox.output(1)[0];
    assert_eq!([&copied["message_key"], &copied["headers"]], [&Value::Null, &json!({})]);
    let original = json!({"message": "hello", "timestamp": "1970-01-01T00:00:01.500Z", "source_type": "kafka",
        "message_key": "k", "topic": from, "partition": 0, "offset": 0, "headers": {"trace": "t"}});
    assert_eq!(serde_json::from_str::<Value>(copied["message"].as_str().unwrap()).unwrap(), original);
}
