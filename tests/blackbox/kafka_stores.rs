//! A Kafka source together with a store.

use std::fs;
use std::sync::atomic::Ordering::SeqCst;

use rdkafka::producer::BaseRecord;

use crate::kafka::grouped;
use crate::support::kafka::Kafka;
use crate::support::web::Server;
use crate::support::*;

fn counting(kafka: &Kafka, topic: &str) -> String {
    let config = grouped(kafka, topic, "type: file, path: out.jsonl");
    config.replace("daemon: {", "daemon: {data_dir: data, ").replace("from: in", "from: count")
        + "\noperators: {count: {type: script, from: in, state: '{\"n\": 0}', script: 'state.n = state.n + 1; .n = state.n'}}"
}

/// Sends a record, and returns the count that it gets.
fn count_at(kafka: &Kafka, topic: &str, sandbox: &Sandbox, id: u64) -> Value {
    kafka.send(topic, 0, &numbered(id..id + 1));
    until(|| sandbox.output(0).last().is_some_and(|event| event["id"] == id));
    sandbox.output(0).pop().unwrap()["n"].clone()
}

#[test]
fn state_counts_every_record_after_its_store_was_restored_or_lost() {
    let kafka = Kafka::shared();
    let topic = kafka.topic(1);
    let commits = kafka.commits(&topic, 1);
    let mut sandbox = Sandbox::new();
    sandbox.start(&counting(&kafka, &topic));
    assert_eq!(count_at(&kafka, &topic, &sandbox, 0), 1);
    sandbox.stop();
    let backup = fs::read(sandbox.path("data/p.sqlite")).unwrap();
    sandbox.resume();
    assert_eq!(count_at(&kafka, &topic, &sandbox, 1), 2);
    until(|| commits() == [2]);
    sandbox.stop();

    sandbox.write("data/p.sqlite", backup);
    sandbox.resume();
    assert_eq!(count_at(&kafka, &topic, &sandbox, 2), 3);
    sandbox.logs("its store is older or was lost");
    until(|| commits() == [3]);
    sandbox.stop();

    fs::remove_dir_all(sandbox.path("data")).unwrap();
    sandbox.resume();
    assert_eq!(count_at(&kafka, &topic, &sandbox, 3), 4);
}

#[test]
fn a_reset_reads_a_groups_partitions_again() {
    let kafka = Kafka::shared();
    let topic = kafka.topic(1);
    let commits = kafka.commits(&topic, 1);
    let mut sandbox = Sandbox::new();
    kafka.send(&topic, 0, &numbered(0..3));
    sandbox.start(&counting(&kafka, &topic));
    until(|| commits() == [3]);
    sandbox.cli("reload --reset-state in");
    assert_eq!(count_at(&kafka, &topic, &sandbox, 3), 7);
    assert_eq!(ids(&sandbox.output(7)), [0, 1, 2, 0, 1, 2, 3]);
}

#[test]
fn a_buffer_does_not_keep_the_keys_of_records_that_a_filter_dropped() {
    const RECORDS: u64 = 4_000;
    let kafka = Kafka::shared();
    let topic = kafka.topic(1);
    let key = "k".repeat(1_000);
    for line in numbered(0..RECORDS).lines() {
        kafka.producer.send(BaseRecord::to(&topic).key(&key).payload(line)).unwrap();
    }
    kafka.flush();
    let (server, is_up) = Server::switched();
    let sink = format!(
        "type: http, url: '{}', retry: {{max_backoff: 50ms}}, buffer: {{max_size: 256KiB, when_full: drop}}",
        server.url
    );
    let mut sandbox = Sandbox::new();
    sandbox.start(
        &(grouped(&kafka, &topic, &sink).replace("from: in", "from: few")
            + "\noperators: {few: {type: filter, from: in, where: id % 200 = 0}}"),
    );
    until(|| sandbox.node("few")["in"]["in"] == RECORDS);
    assert_eq!(sandbox.metric("events_dropped_total", &["node=\"out\""]), 0.0);
    is_up.store(true, SeqCst);
    until(|| server.count() == 20);
}

#[test]
fn data_goes_on_with_the_stored_values_when_the_control_topic_is_unreachable() {
    let kafka = Kafka::shared();
    let topic = kafka.topic(1);
    let config = format!(
        "daemon: {{data_dir: data, checkpoint_interval: 50ms}}
sources:
  settings: {{type: kafka, brokers: '{}', topics: [{topic}]}}
  logs: {{type: file, path: in.jsonl, follow: true}}
operators: {{tag: {{type: map, from: logs, control: settings, set: {{colour: $colour}}}}}}
sinks: {{out: {{type: file, from: tag, path: out.jsonl}}}}",
        kafka.brokers
    );
    let mut sandbox = Sandbox::new();
    kafka.send(&topic, 0, "{\"colour\":\"red\"}");
    sandbox.write("in.jsonl", numbered(0..1));
    sandbox.start(&config);
    sandbox.output(1);
    sandbox.stop();
    sandbox.write("p.yaml", config.replace(&kafka.brokers, &format!("127.0.0.1:{}", free_port())));
    drop(kafka);
    sandbox.append("in.jsonl", numbered(1..2));
    sandbox.resume();
    assert_eq!(sandbox.output(2)[1], json!({"id": 1, "colour": "red"}));
    sandbox.logs("go on with their stored values");
}
