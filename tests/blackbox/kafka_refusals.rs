//! A Kafka sink whose broker refuses batches.

use std::collections::BTreeMap;

use rdkafka::types::{RDKafkaApiKey, RDKafkaRespErr};

use crate::support::kafka::Kafka;
use crate::support::*;

fn writing(kafka: &Kafka, topic: &str, follow: bool) -> String {
    format!(
        "sources: {{in: {{type: file, path: in.jsonl, follow: {follow}}}}}
sinks:
  out: {{type: kafka, from: in, brokers: '{}', topic: {topic}, key: user}}
  dead: {{type: file, from: out.err, path: dead.jsonl}}",
        kafka.brokers
    )
}

fn refused(sandbox: &Sandbox, count: usize) -> Vec<u64> {
    sandbox.wait_for("dead.jsonl", count).iter().map(|error| error["event"]["id"].as_u64().unwrap()).collect()
}

/// Events with a key of their own, except those that `is_keyless` picks.
fn keyed(ids: std::ops::Range<u64>, is_keyless: impl Fn(u64) -> bool) -> String {
    ids.map(|id| format!("{}\n", json!({"id": id, "user": (!is_keyless(id)).then_some(id)}))).collect()
}

/// A sink that started before the topic got this setting, and has delivered the event 0.
fn surprised_sink(kafka: &Kafka, topic: &str, name: &str, value: &str) -> Sandbox {
    let mut sandbox = Sandbox::new();
    sandbox.write("in.jsonl", keyed(0..1, |_| false));
    sandbox.start(&writing(kafka, topic, true));
    kafka.records(topic, 1);
    kafka.alter(topic, name, value);
    sandbox
}

#[test]
fn a_refused_batch_costs_no_record_and_leaves_each_key_its_last_value() {
    let kafka = Kafka::mock();
    let topic = kafka.topic(1);
    let sandbox = Sandbox::new();
    let errors = [RDKafkaRespErr::RD_KAFKA_RESP_ERR_MSG_SIZE_TOO_LARGE];
    kafka.mock.as_ref().unwrap().request_errors(RDKafkaApiKey::Produce, &errors);
    let lines: String = (0..200).map(|id| format!("{}\n", json!({"id": id, "user": id % 5}))).collect();
    sandbox.write("in.jsonl", lines);
    // The later batches are queued before the first is refused, so they overtake it.
    let properties = "key: user, properties: {batch.num.messages: 50, linger.ms: 500, enable.idempotence: false}";
    sandbox.run(&writing(&kafka, &topic, false).replace("key: user", properties), "", 0);
    assert!(refused(&sandbox, 0).is_empty());
    let written = ids(&kafka.events(&topic, 200));
    let last: BTreeMap<_, _> = written.iter().map(|id| (id % 5, *id)).collect();
    assert!(last.into_values().eq(195..200), "{written:?}");
    let mut distinct = sorted(written);
    distinct.dedup();
    assert_eq!(distinct, range(200));
}

#[test]
#[ignore = "needs the real broker"]
fn a_compacted_topic_gets_the_records_with_a_key_once_and_in_order() {
    let kafka = Kafka::shared();
    let topic = kafka.topic_with(1, &[("cleanup.policy", "compact")]);
    let sandbox = Sandbox::new();
    sandbox.write("in.jsonl", keyed(0..3_000, |id| id % 3 == 1));
    sandbox.run(&writing(&kafka, &topic, false), "", 0);
    let (keyless, kept): (Vec<_>, Vec<_>) = (0..3_000).partition(|id| id % 3 == 1);
    assert_eq!(refused(&sandbox, 0), keyless);
    assert_eq!(ids(&kafka.events(&topic, kept.len())), kept);
}

#[test]
#[ignore = "needs the real broker"]
fn a_topic_that_becomes_compacted_costs_only_the_records_without_a_key() {
    let kafka = Kafka::shared();
    let topic = kafka.topic(1);
    let sandbox = surprised_sink(&kafka, &topic, "cleanup.policy", "compact");
    sandbox.append("in.jsonl", keyed(1..30_000, |id| id % 3 == 1));
    let (keyless, kept): (Vec<_>, Vec<_>) = (0..30_000).partition(|id| id % 3 == 1);
    assert!(refused(&sandbox, keyless.len()) == keyless);
    assert!(sorted(ids(&kafka.events(&topic, kept.len()))) == kept);
}

fn with_one_large_event() -> String {
    format!("{}{}\n{}", padded(1..5_000), json!({"id": 99_999, "pad": "x".repeat(40_000)}), padded(5_000..10_000))
}

#[test]
#[ignore = "needs the real broker"]
fn batches_fit_the_topics_limit_and_keep_their_order() {
    let kafka = Kafka::shared();
    let topic = kafka.topic_with(1, &[("max.message.bytes", "30000")]);
    let sandbox = Sandbox::new();
    sandbox.write("in.jsonl", with_one_large_event());
    sandbox.run(&writing(&kafka, &topic, false), "", 0);
    assert_eq!(refused(&sandbox, 0), [99_999]);
    assert!(ids(&kafka.events(&topic, 9_999)).into_iter().eq(1..10_000));
}

#[test]
#[ignore = "needs the real broker"]
fn a_limit_that_is_lowered_costs_only_the_record_above_it() {
    let kafka = Kafka::shared();
    let topic = kafka.topic(1);
    let sandbox = surprised_sink(&kafka, &topic, "max.message.bytes", "30000");
    sandbox.append("in.jsonl", with_one_large_event());
    assert!(sorted(ids(&kafka.events(&topic, 10_000))) == range(10_000));
    assert_eq!(refused(&sandbox, 1), [99_999]);
}
