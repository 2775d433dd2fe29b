//! Topics that are replaced, missing, without a leader, or that lose their records.

use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use rdkafka::consumer::{CommitMode, Consumer};
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use rdkafka::{Offset, TopicPartitionList};

use crate::support::kafka::Kafka;
use crate::support::web::Server;
use crate::support::*;

const WAIT: Duration = Duration::from_secs(60);

fn reading(kafka: &Kafka, topics: &str, options: &str) -> String {
    format!(
        "daemon: {{data_dir: data, checkpoint_interval: 50ms}}
sources: {{in: {{type: kafka, brokers: '{}', topics: [{topics}], {options}}}}}
sinks: {{out: {{type: file, from: in, path: out.jsonl}}}}",
        kafka.brokers
    )
}

fn expired(sandbox: &Sandbox) -> f64 {
    sandbox.metric("events_dropped_total", &["expired"])
}

#[test]
fn positions_are_not_used_in_another_cluster() {
    let sandbox = Sandbox::new();
    let mut stderr = String::new();
    // A mock cluster's id is its address in memory, so both exist at once.
    let clusters = [Kafka::mock(), Kafka::mock()];
    for (kafka, records) in clusters.iter().zip([0..5, 5..13]) {
        kafka.create("logs", 1, &[]);
        kafka.send("logs", 0, &numbered(records));
        stderr = sandbox.run(&reading(kafka, "logs", "until: end"), "", 0).stderr;
    }
    assert_eq!(ids(&sandbox.events("out.jsonl")), range(13));
    assert_has(&stderr, "stored offset 5 belongs to another cluster");
}

#[test]
#[ignore = "needs the real broker"]
fn a_topic_that_was_made_anew_between_runs_is_read_from_its_beginning() {
    let mut kafka = Kafka::shared();
    for has_group in [false, true] {
        let topic = kafka.topic(1);
        let sandbox = Sandbox::new();
        let group = if has_group { format!("group: {topic}") } else { String::new() };
        let config = reading(&kafka, &topic, &format!("until: end, {group}"));
        // The second topic is longer than the position, the third as long, and the fourth shorter.
        for records in [0..5, 5..13, 13..21, 21..23] {
            kafka.recreate(&topic, 1);
            kafka.send(&topic, 0, &numbered(records.clone()));
            sandbox.run(&config, "", 0);
            assert_eq!(ids(&sandbox.events("out.jsonl")), range(records.end));
        }
    }
}

#[test]
#[ignore = "needs the real broker"]
fn a_topic_that_is_made_anew_under_a_running_daemon_is_read_from_its_beginning() {
    let mut kafka = Kafka::shared();
    for has_group in [false, true] {
        let topic = kafka.topic(1);
        let mut sandbox = Sandbox::new();
        let group = if has_group { format!("group: {topic}") } else { String::new() };
        kafka.send(&topic, 0, &numbered(0..5));
        sandbox.start(&reading(&kafka, &topic, &group));
        sandbox.output(5);
        // While the daemon is frozen, the new topic grows past its position.
        sandbox.signal(rustix::process::Signal::STOP);
        kafka.recreate(&topic, 1);
        kafka.send(&topic, 0, &numbered(5..13));
        sandbox.signal(rustix::process::Signal::CONT);
        assert_eq!(ids(&sandbox.output(13)), range(13));
        kafka.recreate(&topic, 2);
        kafka.send(&topic, 0, &numbered(13..15));
        kafka.send(&topic, 1, &numbered(15..17));
        assert_eq!(sorted(ids(&sandbox.output(17))), range(17));
        sandbox.logs("an earlier topic of this name");
        sandbox.stop();
    }
}

#[test]
fn an_offset_past_the_end_starts_the_partition_over_even_in_a_finite_run() {
    let kafka = Kafka::shared();
    let topic = kafka.topic(1);
    let sandbox = Sandbox::new();
    let mut offsets = TopicPartitionList::new();
    offsets.add_partition_offset(&topic, 0, Offset::Offset(30)).unwrap();
    let consumer = kafka.consumer(&topic);
    until(|| consumer.commit(&offsets, CommitMode::Sync).is_ok());
    kafka.send(&topic, 0, &numbered(0..12));
    let options = format!("until: end, group: {topic}, properties: {{session.timeout.ms: 6000}}");
    assert_has(&sandbox.run(&reading(&kafka, &topic, &options), "", 0).stderr, "before the position 30");
    assert_eq!(ids(&sandbox.events("out.jsonl")), range(12));
}

#[test]
#[ignore = "needs the real broker"]
fn a_missing_topic_holds_up_no_other_and_is_read_whole_when_it_comes() {
    let kafka = Kafka::shared();
    for has_group in [false, true] {
        let present = kafka.topic(1);
        let late = format!("{present}-late");
        let commits = kafka.commits(&present, 1);
        let mut sandbox = Sandbox::new();
        let group = if has_group { format!("group: {present}") } else { String::new() };
        kafka.send(&present, 0, &numbered(90..91));
        sandbox.start(&reading(&kafka, &format!("{present}, {late}"), &format!("start: end, {group}")));
        sandbox.wait_for_error("in", &format!("cannot read the topic `{late}`"));
        until(|| !has_group || commits() == [1]);
        kafka.send(&present, 0, &numbered(0..2));
        sandbox.output(2);
        kafka.create(&late, 1, &[]);
        kafka.send(&late, 0, &numbered(2..4));
        assert_eq!(ids(&sandbox.output(4)), range(4));
    }
}

#[test]
fn a_partition_without_a_leader_holds_up_no_other() {
    let kafka = Kafka::mock();
    let mock = kafka.mock.as_ref().unwrap();
    let topic = kafka.topic(2);
    kafka.send(&topic, 0, &numbered(2..4));
    kafka.send(&topic, 1, &numbered(0..2));
    mock.partition_leader(&topic, 0, None).unwrap();
    let why = format!("cannot read {topic} partition 0: it has no leader");

    let finite = Sandbox::new();
    assert_has(&finite.run(&reading(&kafka, &topic, "until: end"), "", 1).stderr, &why);
    assert_eq!(ids(&finite.events("out.jsonl")), range(2));

    let mut sandbox = Sandbox::new();
    sandbox.start(&reading(&kafka, &topic, ""));
    assert_eq!(ids(&sandbox.output(2)), range(2));
    sandbox.wait_for_error("in", &why);
    mock.partition_leader(&topic, 0, Some(1)).unwrap();
    assert_eq!(ids(&sandbox.output(4)), range(4));
}

#[test]
#[ignore = "needs the real broker"]
fn every_record_that_expires_behind_a_dead_sink_is_counted() {
    const RECORDS: u64 = 3_000;
    let kafka = Kafka::shared();
    let pad = format!(",\"pad\":\"{}\"}}", "x".repeat(8_000));
    for left in [100, 0] {
        let topic = kafka.topic(1);
        let (server, is_up) = Server::switched();
        let mut sandbox = Sandbox::new();
        kafka.send(&topic, 0, &numbered(0..RECORDS).replace('}', &pad));
        let sink =
            format!("type: http, url: '{}', buffer: {{max_size: 1KiB}}, retry: {{max_backoff: 50ms}}", server.url);
        let config = reading(&kafka, &topic, "").replace("daemon: {", "daemon: {workers: 1, ");
        sandbox.start(&config.replace("type: file", &sink).replace(", path: out.jsonl", ""));
        until(|| sandbox.metric("backpressure_seconds_total", &["in[1]"]) > 2.0);
        kafka.expire(&topic, (RECORDS - left) as i64);
        is_up.store(true, SeqCst);
        until(|| expired(&sandbox) > 0.0 && server.count() as f64 + expired(&sandbox) == RECORDS as f64);
        sandbox.logs("offsets before they were read");
        until(|| sandbox.metric("kafka_lag_records", &[]) == 0.0);
    }
}

#[test]
#[ignore = "needs the real broker"]
fn transaction_markers_and_aborted_records_are_neither_lag_nor_expired() {
    let kafka = Kafka::shared();
    let topics = [1; 2].map(|partitions| kafka.topic(partitions));
    let commits = kafka.commits(&topics[0], 1);
    let producer: BaseProducer = kafka.config().set("transactional.id", &topics[0]).create().unwrap();
    producer.init_transactions(WAIT).unwrap();
    for is_kept in [true, false, true, false] {
        producer.begin_transaction().unwrap();
        for topic in &topics {
            producer.send(BaseRecord::<(), _>::to(topic).payload("{}")).unwrap();
        }
        producer.flush(WAIT).unwrap();
        if is_kept { producer.commit_transaction(WAIT) } else { producer.abort_transaction(WAIT) }.unwrap();
    }
    let mut sandbox = Sandbox::new();
    sandbox.start(&reading(&kafka, &topics.join(", "), &format!("group: {}", topics[0])));
    until(|| commits() == [8] && sandbox.metric("kafka_lag_records", &[]) == 0.0);
    assert_eq!(expired(&sandbox), 0.0);
    sandbox.stop();

    kafka.send(&topics[0], 0, &numbered(0..3));
    kafka.expire(&topics[0], 10);
    sandbox.resume();
    assert_eq!(sandbox.output(5)[4], json!({"id": 2}));
    assert_eq!(expired(&sandbox), 2.0);
}
