//! Several daemons in one consumer group.

use std::collections::BTreeSet;

use crate::kafka::grouped;
use crate::support::kafka::Kafka;
use crate::support::*;

const PARTITIONS: i32 = 6;

fn partitions_read(daemon: &Sandbox, from_id: u64) -> BTreeSet<u64> {
    ids(&daemon.output(0)).into_iter().filter(|&id| id >= from_id).map(|id| id / 10 % PARTITIONS as u64).collect()
}

#[test]
fn two_daemons_share_six_partitions_through_joins_and_leaves_and_follow_one_control_topic() {
    let kafka = Kafka::shared();
    let (topic, knobs) = (kafka.topic(PARTITIONS), kafka.topic(2));
    let control = format!("sources: {{knobs: {{type: kafka, brokers: '{}', topics: [{knobs}]}}, ", kafka.brokers);
    let config = grouped(&kafka, &topic, "type: file, path: out.jsonl")
        .replace("from: in", "from: tag")
        .replace("sources: {", &control)
        + "\ncontrol: knobs\nvariables: {colour: none}\noperators: {tag: {type: map, from: in, set: {colour: $colour}}}";
    let (mut first, mut second, commits) = (Sandbox::new(), Sandbox::new(), kafka.commits(&topic, PARTITIONS));
    let (mut sent, mut committed) = (0, commits());
    // Records flow all the time, so each rebalance has some in flight.
    let mut flow_until = |is_reached: &dyn Fn(u64, u64) -> bool| {
        let from_id = sent;
        until(|| {
            for partition in 0..PARTITIONS {
                kafka.send(&topic, partition, &numbered(sent..sent + 10));
                sent += 10;
            }
            let before = std::mem::replace(&mut committed, commits());
            assert!(
                before.iter().zip(&committed).all(|(before, now)| before <= now),
                "{before:?} went back to {committed:?}"
            );
            is_reached(from_id, sent)
        });
        sent
    };
    let shares = |daemon: &Sandbox, count, sent: u64| partitions_read(daemon, sent.saturating_sub(300)).len() == count;
    let all = |daemons: [&Sandbox; 2]| sorted(daemons.iter().flat_map(|daemon| ids(&daemon.output(0))).collect());

    kafka.send(&knobs, 0, "{\"colour\":\"red\"}");
    first.start(&config);
    flow_until(&|_, sent| shares(&first, 6, sent));
    second.start(&config.replace("daemon: {", "daemon: {data_dir: data, "));
    flow_until(&|_, sent| shares(&first, 3, sent) && shares(&second, 3, sent));
    kafka.send(&knobs, 1, "{\"colour\":\"blue\"}");
    until(|| first.variable("colour") == "blue" && second.variable("colour") == "blue");
    second.stop();
    flow_until(&|from_id, _| partitions_read(&first, from_id).len() == 6);
    // Its stored offsets are behind the group's by now.
    second.resume();
    let sent = flow_until(&|_, sent| shares(&first, 3, sent) && shares(&second, 3, sent));
    until(|| all([&first, &second]).len() as u64 >= sent);
    // The mock cluster refuses commits during a rebalance, which a real broker takes.
    assert!(kafka.mock.is_some() || all([&first, &second]) == range(sent), "orderly joins and leaves repeat nothing");

    first.kill();
    let sent = flow_until(&|from_id, _| partitions_read(&second, from_id).len() == 6);
    until(|| all([&first, &second]).into_iter().collect::<BTreeSet<_>>().into_iter().eq(0..sent));
    assert_eq!([&first.output(0)[0]["colour"], &second.output(0).pop().unwrap()["colour"]], ["red", "blue"]);
}

/// The session outlasts the test's patience, so a test passes only if the group does not wait for it.
fn with_long_session(kafka: &Kafka, topic: &str) -> String {
    let config = grouped(kafka, topic, "type: file, path: out.jsonl");
    config.replace("daemon: {", "daemon: {data_dir: data, ").replace("timeout.ms: 6000", "timeout.ms: 200000")
}

#[test]
#[ignore = "needs the real broker"]
fn the_group_waits_neither_for_a_daemon_that_was_killed_and_is_back_nor_for_one_that_has_stopped() {
    let kafka = Kafka::shared();
    let topic = kafka.topic(1);
    let commits = kafka.commits(&topic, 1);
    let mut first = Sandbox::new();
    kafka.send(&topic, 0, &numbered(0..1));
    first.start(&with_long_session(&kafka, &topic));
    until(|| commits() == [1]);
    first.kill();
    first.resume();
    kafka.send(&topic, 0, &numbered(1..2));
    assert_eq!(ids(&first.output(2)), [0, 1]);
    first.stop();
    let mut second = Sandbox::new();
    second.start(&with_long_session(&kafka, &topic));
    kafka.send(&topic, 0, &numbered(2..3));
    assert_eq!(ids(&second.output(1)), [2]);
}

#[test]
fn the_consumer_protocol_needs_no_other_property() {
    let kafka = Kafka::shared();
    let topic = kafka.topic(2);
    let commits = kafka.commits(&topic, 2);
    let config = grouped(&kafka, &topic, "type: file, path: out.jsonl")
        .replace("daemon: {", "daemon: {data_dir: data, ")
        .replace("session.timeout.ms: 6000, heartbeat.interval.ms: 300", "group.protocol: consumer");
    let mut sandbox = Sandbox::new();
    kafka.send(&topic, 0, &numbered(0..2));
    kafka.send(&topic, 1, &numbered(2..3));
    sandbox.start(&config);
    assert_eq!(sorted(ids(&sandbox.output(3))), range(3));
    sandbox.stop();
    assert_eq!(commits(), [2, 1]);
}
