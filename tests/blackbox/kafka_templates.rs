//! The Kafka sink's `topic` template, `headers` and `time`.

use rdkafka::message::{Header, Headers, Message, OwnedHeaders};
use rdkafka::producer::BaseRecord;
use rdkafka::types::{RDKafkaApiKey, RDKafkaRespErr};

use crate::support::kafka::Kafka;
use crate::support::*;

/// Sends each event to the topic that is `prefix` with the event's field `to`.
fn routing(kafka: &Kafka, prefix: &str, follow: bool, options: &str) -> String {
    format!(
        "sources: {{in: {{type: file, path: in.jsonl, follow: {follow}}}}}
sinks:
  out: {{type: kafka, from: in, brokers: '{}', topic: '{prefix}{{{{ to }}}}', {options}}}
  dead: {{type: file, from: out.err, path: dead.jsonl}}",
        kafka.brokers
    )
}

/// A new prefix, and a topic for each of these names behind it.
fn topics(kafka: &Kafka, names: &[&str]) -> String {
    let prefix = format!("t{:016x}-", fastrand::u64(..));
    for name in names {
        kafka.create(&format!("{prefix}{name}"), 1, &[]);
    }
    prefix
}

fn send(sandbox: &Sandbox, first_id: u64, names: &[&str]) {
    let lines = names.iter().zip(first_id..).map(|(to, id)| format!("{}\n", json!({"id": id, "to": to})));
    sandbox.append("in.jsonl", lines.collect::<String>());
}

fn refused(sandbox: &Sandbox, count: usize) -> Vec<u64> {
    sandbox.wait_for("dead.jsonl", count).iter().map(|error| error["event"]["id"].as_u64().unwrap()).collect()
}

#[test]
fn each_event_goes_to_its_topic_and_a_bad_name_costs_only_its_event() {
    let (kafka, sandbox) = (Kafka::shared(), Sandbox::new());
    let prefix = topics(&kafka, &["a", "b"]);
    send(&sandbox, 0, &["a", "no good", "b", "a\0", &"x".repeat(250), "a"]);
    sandbox.append("in.jsonl", numbered(6..7));
    sandbox.run(&routing(&kafka, &prefix, false, ""), "", 0);
    assert_eq!(ids(&kafka.events(&format!("{prefix}a"), 2)), [0, 5]);
    assert_eq!(ids(&kafka.events(&format!("{prefix}b"), 1)), [2]);
    assert_eq!(refused(&sandbox, 4), [1, 3, 4, 6]);
    assert_has(&sandbox.run(&routing(&kafka, "", false, ""), "", 2).stderr, "must start with fixed text");
    assert_has(&sandbox.run(&routing(&kafka, "a/", false, ""), "", 2).stderr, "a topic's name has");
}

#[test]
fn headers_follow_the_events_own_and_time_sets_the_timestamp() {
    let (kafka, sandbox) = (Kafka::shared(), Sandbox::new());
    let (source, target) = (kafka.topic(1), kafka.topic(1));
    let stamp = std::time::UNIX_EPOCH.elapsed().unwrap().as_millis() as i64 - 3_600_123;
    for payload in [Some(r#"{"id":0,"trace":"é\n"}"#), Some(r#"{"id":1}"#), None] {
        let own = OwnedHeaders::new().insert(Header { key: "own", value: Some("1") });
        let record = BaseRecord::<str, str>::to(&source).key("k").headers(own).timestamp(stamp);
        kafka.producer.send(BaseRecord { payload, ..record }).unwrap();
    }
    kafka.flush();
    let brokers = &kafka.brokers;
    let options = "headers: {trace: 't-{{ trace }}', by: me}, time: \"META('kafka.timestamp')\"";
    let config = format!(
        "sources: {{in: {{type: kafka, brokers: '{brokers}', topics: [{source}], until: end}}}}
sinks:
  out: {{type: kafka, from: in, brokers: '{brokers}', topic: {target}, {options}}}
  dead: {{type: file, from: out.err, path: dead.jsonl}}"
    );
    sandbox.run(&config, "", 0);
    let records = kafka.records(&target, 2);
    for (record, wanted) in records.iter().zip(["own=1 trace=t-é\n by=me", "own=1 by=me"]) {
        let text = |header: Header<&[u8]>| format!("{}={}", header.key, str::from_utf8(header.value.unwrap()).unwrap());
        assert_eq!(record.headers().unwrap().iter().map(text).collect::<Vec<_>>().join(" "), wanted);
        assert_eq!(record.timestamp().to_millis(), Some(stamp));
    }
    assert_eq!(refused(&sandbox, 1), [1]);
    assert_has(&sandbox.text("dead.jsonl"), "headers.trace: `trace` is NULL");
}

#[test]
fn a_record_that_is_sent_again_keeps_its_time() {
    let (kafka, sandbox) = (Kafka::mock(), Sandbox::new());
    let prefix = topics(&kafka, &["a"]);
    let errors = [RDKafkaRespErr::RD_KAFKA_RESP_ERR_MSG_SIZE_TOO_LARGE];
    kafka.mock.as_ref().unwrap().request_errors(RDKafkaApiKey::Produce, &errors);
    send(&sandbox, 0, &["a"; 4]);
    let options = "time: 1700000000000 + id, properties: {linger.ms: 500, enable.idempotence: false}";
    sandbox.run(&routing(&kafka, &prefix, false, options), "", 0);
    let records = kafka.records(&format!("{prefix}a"), 4);
    let times = records.iter().map(|record| record.timestamp().to_millis().unwrap() - 1_700_000_000_000);
    assert_eq!(times.collect::<Vec<_>>(), [0, 1, 2, 3]);
}

#[test]
fn a_missing_topic_shows_in_status_and_nothing_is_repeated() {
    let (kafka, mut sandbox) = (Kafka::shared(), Sandbox::new());
    let prefix = topics(&kafka, &["a"]);
    send(&sandbox, 0, &["a", "late", "a"]);
    sandbox.start(&routing(&kafka, &prefix, true, "properties: {allow.auto.create.topics: false}"));
    sandbox.wait_for_error("out", &format!("`{prefix}late`"));
    kafka.create(&format!("{prefix}late"), 1, &[]);
    assert_eq!(ids(&kafka.events(&format!("{prefix}late"), 1)), [1]);
    assert_eq!(ids(&kafka.events(&format!("{prefix}a"), 2)), [0, 2]);
    until(|| sandbox.node("out")["error"].is_null());
}

#[test]
fn more_topics_than_one_client_takes_lose_nothing() {
    let (kafka, sandbox) = (Kafka::mock(), Sandbox::new());
    let names: Vec<_> = (0..1_010).map(|number| number.to_string()).collect();
    let names: Vec<_> = names.iter().map(String::as_str).collect();
    // The mock cluster makes the other topics on demand.
    let prefix = topics(&kafka, &["0", "999", "1000"]);
    send(&sandbox, 0, &names);
    send(&sandbox, 1_010, &["0", "bad name", "999"]);
    sandbox.run(&routing(&kafka, &prefix, false, ""), "", 0);
    for (name, wanted) in [("0", &[0, 1_010][..]), ("999", &[999, 1_012]), ("1000", &[1_000])] {
        assert_eq!(ids(&kafka.events(&format!("{prefix}{name}"), wanted.len())), wanted);
    }
    assert_eq!(refused(&sandbox, 1), [1_011]);
}

#[test]
fn a_template_never_yields_a_control_topic_of_any_pipeline() {
    let (kafka, mut sandbox) = (Kafka::shared(), Sandbox::new());
    let prefix = topics(&kafka, &["a", "b", "c"]);
    let other = |control: &str| {
        let source = |topic: &str| format!("{{type: kafka, brokers: '{}', topics: ['{topic}']}}", kafka.brokers);
        format!(
            "variables: {{topic: {prefix}a}}
sources: {{first: {}, second: {}, clock: {{type: tick}}}}
sinks: {{all: {{type: discard, from: [first, second]}}, rest: {{type: discard, from: clock, control: {control}}}}}",
            source("$topic"),
            source(&format!("{prefix}c"))
        )
    };
    sandbox.write("p.yaml", routing(&kafka, &prefix, true, ""));
    sandbox.write("q.yaml", other("first"));
    send(&sandbox, 0, &["a", "b", "c"]);
    sandbox.launch(sandbox.command(BINARY).args(["run", "p.yaml", "q.yaml"]));
    assert_eq!(refused(&sandbox, 1), [0]);
    assert_has(&sandbox.text("dead.jsonl"), "for control");

    sandbox.cli(&format!("set --pipeline q topic={prefix}b"));
    send(&sandbox, 3, &["a", "b", "c"]);
    assert_eq!(refused(&sandbox, 2), [0, 4]);

    // The source `second` itself stays as it is.
    sandbox.save("q.yaml", other("second"));
    sandbox.cli("reload");
    send(&sandbox, 6, &["a", "b", "c"]);
    assert_eq!(refused(&sandbox, 3), [0, 4, 8]);
    for (name, wanted) in [("a", [3, 6]), ("b", [1, 7]), ("c", [2, 5])] {
        assert_eq!(ids(&kafka.events(&format!("{prefix}{name}"), 2)), wanted);
    }
}
