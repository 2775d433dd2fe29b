//! Changelogs into and out of Kafka, and what scripts write to a record.

use rdkafka::Message;
use rdkafka::message::{Headers, OwnedMessage};

use crate::support::kafka::Kafka;
use crate::support::*;

const CHANGES: &str = r#"{"k":"a","n":1,"@op":"+I"}
{"k":"b","n":2,"@op":"+I"}
{"k":"a","n":1,"@op":"-U"}
{"k":"a","n":4,"@op":"+U"}
{"k":"b","n":2,"@op":"-D"}
"#;

/// Sends `CHANGES` through a script to a new topic.
fn write(kafka: &Kafka, script: &str, options: &str) -> String {
    let (sandbox, topic) = (Sandbox::new(), kafka.topic(1));
    let config = format!(
        "sources: {{t: {{type: stdin, changelog: op}}}}
operators: {{s: {{type: script, from: t, script: '{script}'}}}}
sinks: {{out: {{type: kafka, from: s, brokers: '{}', topic: {topic}, {options}}}}}",
        kafka.brokers
    );
    sandbox.run(&config, CHANGES, 0);
    topic
}

fn read(kafka: &Kafka, topic: &str, changelog: &str) -> Vec<Value> {
    let sandbox = Sandbox::new();
    let config = format!(
        "sources: {{t: {{type: kafka, brokers: '{}', topics: [{topic}], until: end, changelog: {changelog}}}}}
sinks: {{out: {{type: file, from: t, path: out.jsonl}}}}",
        kafka.brokers
    );
    sandbox.run(&config, "", 0);
    sandbox.output(0)
}

fn text(bytes: Option<&[u8]>) -> Option<&str> {
    bytes.map(|bytes| str::from_utf8(bytes).unwrap())
}

fn keys_and_values(records: &[OwnedMessage]) -> Vec<(&str, Option<&str>)> {
    records.iter().map(|record| (text(record.key()).unwrap(), text(record.payload()))).collect()
}

#[test]
fn each_spelling_reads_back_as_it_was_written() {
    let kafka = Kafka::shared();
    for changelog in ["op", "debezium", "upsert"] {
        let topic = write(&kafka, ".", &format!("key: k, changelog: {changelog}"));
        assert_eq!(read(&kafka, &topic, changelog), parse_lines(CHANGES), "{changelog}");
    }
}

#[test]
fn debezium_has_one_record_for_an_update() {
    let kafka = Kafka::shared();
    let records = kafka.events(&write(&kafka, ".", "key: k, changelog: debezium"), 4);
    assert_eq!(Vec::from_iter(records.iter().map(|record| &record["op"])), ["c", "c", "u", "d"]);
    assert_eq!([&records[2]["before"]["n"], &records[2]["after"]["n"]], [1, 4]);
}

#[test]
fn an_update_that_changes_the_key_deletes_the_old_one() {
    let kafka = Kafka::shared();
    let records = kafka.records(&write(&kafka, "del(.k)", "key: n, changelog: upsert"), 5);
    let row = |n| Some(["", r#"{"n":1}"#, r#"{"n":2}"#, "", r#"{"n":4}"#][n]);
    assert_eq!(keys_and_values(&records), [("1", row(1)), ("2", row(2)), ("1", None), ("4", row(4)), ("2", None)]);
}

#[test]
fn a_script_writes_the_row_kind_the_key_and_headers() {
    let kafka = Kafka::shared();
    let script =
        r#"if .n == 4 { set_row_kind("-D") } else { set_row_kind("+I") }; %kafka.key = .k; %kafka.headers = {"n": .n}"#;
    let records = kafka.records(&write(&kafka, script, "changelog: upsert, key: \"META('kafka.key')\""), 5);
    let deleted: Vec<_> = keys_and_values(&records).into_iter().map(|(key, value)| (key, value.is_none())).collect();
    assert_eq!(deleted, [("a", false), ("b", false), ("a", false), ("a", true), ("b", false)]);
    let header = records[3].headers().unwrap().get(0);
    assert_eq!((header.key, text(header.value)), ("n", Some("4")));
}

#[test]
fn a_debezium_record_without_the_old_row_costs_only_itself() {
    let sandbox = Sandbox::new();
    let config = "sources: {t: {type: stdin, changelog: debezium}}
sinks: {out: {type: file, from: [t, t.err], path: out.jsonl}}";
    let input = r#"{"schema":{},"payload":{"op":"r","after":{"id":1}}}
{"op":"u","before":null,"after":{"id":2}}
{"schema":null,"payload":null}
"#;
    sandbox.run(config, input, 0);
    let output = sandbox.output(0);
    assert_eq!((output.len(), &output[0]), (2, &json!({"id": 1, "@op": "+I"})));
    assert_has(output[1]["error"].as_str().unwrap(), "REPLICA IDENTITY FULL");
}
