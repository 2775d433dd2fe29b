//! Kafka with one daemon.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use rdkafka::message::{Header, Headers, Message, OwnedHeaders};
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};

use crate::support::kafka::Kafka;
use crate::support::web::Server;
use crate::support::*;

fn relay(kafka: &Kafka, from: &str, source: &str, to: &str, sink: &str) -> String {
    format!(
        "sources: {{in: {{type: kafka, brokers: '{0}', topics: [{from}], until: end, {source}}}}}
sinks: {{out: {{type: kafka, from: in, brokers: '{0}', topic: {to}, {sink}}}, dead: {{type: stdout, from: [in.err, out.err]}}}}",
        kafka.brokers
    )
}

/// Reads the topic in the group of the same name.
pub fn grouped(kafka: &Kafka, topic: &str, sink: &str) -> String {
    let properties = "{session.timeout.ms: 6000, heartbeat.interval.ms: 300}";
    format!(
        "daemon: {{checkpoint_interval: 50ms}}
sources: {{in: {{type: kafka, brokers: '{}', topics: [{topic}], group: {topic}, properties: {properties}}}}}
sinks: {{out: {{from: in, {sink}}}}}",
        kafka.brokers
    )
}

#[test]
fn the_example_runs_from_topic_to_topic_with_a_control_topic_and_a_swap() {
    let (kafka, mut sandbox) = (Kafka::shared(), Sandbox::new());
    let [logs, knobs, alerts] = [1, 2, 1].map(|partitions| kafka.topic(partitions));
    let requests = "{\"latency_ms\":100}\n{\"latency_ms\":300}\n{\"latency_ms\":500}";
    sandbox.tally(1, "plugins/tally.so");
    sandbox.write("p.yaml", std::fs::read(project("configs/examples/kafka.yaml")).unwrap());
    kafka.send(&knobs, 0, "{\"threshold\":50}\n{\"threshold\":200}");
    kafka.send(&logs, 0, requests);
    let settings = [("brokers", &kafka.brokers), ("logs", &logs), ("knobs", &knobs), ("alerts", &alerts)];
    let settings = settings.map(|(name, value)| format!("--set={name}={value}"));
    sandbox.launch(sandbox.command(BINARY).args(["run", "p.yaml", "--data-dir", "data"]).args(settings));
    assert_eq!(column(&kafka.events(&alerts, 2), "latency_ms"), [300, 500]);

    kafka.producer.send(BaseRecord::<_, ()>::to(&knobs).partition(1).key("threshold")).unwrap();
    kafka.flush();
    until(|| sandbox.variable("threshold") == 400);
    kafka
        .producer
        .send(BaseRecord::<(), _>::to(&knobs).partition(0).payload("{\"threshold\":1}").timestamp(1_000))
        .unwrap();
    kafka.flush();
    until(|| sandbox.metric("control_updates_total", &["stale", "Filter[3]"]) == 1.0);
    sandbox.tally(2, "plugins/tally.so");
    sandbox.cli("reload");
    kafka.send(&logs, 0, requests);
    assert_eq!(kafka.events(&alerts, 3)[2], json!({"latency_ms": 500, "n": 3, "version": 2}));
    sandbox.stop();
    assert_has(&sandbox.refused("run p.yaml", 2), "set a `data_dir`");
}

#[test]
fn keys_headers_and_blank_values_pass_unchanged() {
    let (kafka, sandbox) = (Kafka::shared(), Sandbox::new());
    let [from, to, keyed] = [1; 3].map(|partitions| kafka.topic(partitions));
    let headers: [(&str, Option<&[u8]>); 4] =
        [("hop", Some(b"a")), ("none", None), ("hop", Some(b"\xfe")), ("empty", Some(b""))];
    let records: [[Option<&[u8]>; 2]; 5] = [
        [Some(b"\0\xd2\xff"), Some(b"{\"id\":5.0}")],
        [Some(b"k"), None],
        [Some(b""), Some(b"")],
        [None, Some(b"null")],
        [None, Some(b"{bad")],
    ];
    for [key, payload] in records {
        let headers = headers.iter().fold(OwnedHeaders::new(), |all, &(key, value)| all.insert(Header { key, value }));
        kafka.producer.send(BaseRecord { key, payload, ..BaseRecord::to(&from).headers(headers) }).unwrap();
    }
    kafka.flush();
    let errors = sandbox.run(&relay(&kafka, &from, "", &to, ""), "", 0).events();
    assert_eq!(errors[0]["position"], json!({"topic": from, "partition": 0, "offset": 4}));
    let passed = kafka.records(&to, 4);
    assert_eq!(passed.iter().map(|record| [record.key(), record.payload()]).collect::<Vec<_>>(), records[..4]);
    for record in &passed {
        assert!(record.headers().unwrap().iter().map(|header| (header.key, header.value)).eq(headers));
    }

    sandbox.run(
        &relay(&kafka, &from, "", &keyed, "key: \"META('kafka.headers')[1].value || META('kafka.offset')\""),
        "",
        0,
    );
    assert_eq!(
        kafka.records(&keyed, 2).iter().map(|record| record.key().unwrap()).take(2).collect::<Vec<_>>(),
        [&b"a0"[..], b"k"]
    );
}

#[test]
#[allow(unsafe_code)]
fn a_header_name_that_is_not_utf8_costs_only_its_record() {
    let (kafka, sandbox) = (Kafka::shared(), Sandbox::new());
    let [from, to] = [1; 2].map(|partitions| kafka.topic(partitions));
    let name = std::hint::black_box(b"caf\xe9");
    // SAFETY: the client has no way to pass bytes here, and only takes the text's address and length.
    let header = Header { key: unsafe { std::str::from_utf8_unchecked(name) }, value: Some("v") };
    kafka
        .producer
        .send(BaseRecord::<(), _>::to(&from).payload("{}").headers(OwnedHeaders::new().insert(header)))
        .unwrap();
    kafka.send(&from, 0, &numbered(0..1));
    let errors = sandbox.run(&relay(&kafka, &from, "", &to, ""), "", 0).events();
    assert_eq!([&errors[0]["error"], &errors[0]["raw"]], ["a header's name is not UTF-8", "{}"]);
    assert_eq!(ids(&kafka.events(&to, 1)), [0]);
}

#[test]
fn every_compression_is_written_and_read() {
    let (kafka, sandbox) = (Kafka::shared(), Sandbox::new());
    let mut from = kafka.topic(1);
    kafka.send(&from, 0, &padded(0..200));
    for compression in ["gzip", "snappy", "lz4", "zstd", "none"] {
        let to = kafka.topic(1);
        sandbox.run(&relay(&kafka, &from, "", &to, &format!("properties: {{compression.type: {compression}}}")), "", 0);
        from = to;
    }
    assert_eq!(ids(&kafka.events(&from, 200)), range(200));
}

#[test]
fn a_record_that_is_too_large_costs_only_itself() {
    let (kafka, sandbox) = (Kafka::shared(), Sandbox::new());
    let [from, to] = [1; 2].map(|partitions| kafka.topic(partitions));
    kafka.send(&from, 0, &format!("{{\"id\":0}}\n{{\"pad\":\"{}\"}}\n{{\"id\":1}}", "x".repeat(5_000)));
    let errors = sandbox.run(&relay(&kafka, &from, "", &to, "properties: {message.max.bytes: 1000}"), "", 0).events();
    assert_has(errors[0]["error"].as_str().unwrap(), "too large");
    assert_eq!(ids(&kafka.events(&to, 2)), [0, 1]);
}

#[test]
fn no_commit_passes_a_record_that_the_sink_has_not_taken() {
    let (kafka, mut sandbox, is_fixed) = (Kafka::shared(), Sandbox::new(), Arc::new(AtomicBool::new(false)));
    let (topic, fixed) = (kafka.topic(1), is_fixed.clone());
    let server = Server::new(move |request| {
        (if request.body.contains(":1}") && !fixed.load(SeqCst) { "401 Who" } else { "200 OK" }, String::new())
    });
    let commits = kafka.commits(&topic, 1);
    kafka.send(&topic, 0, &numbered(0..3));
    sandbox.start(&grouped(
        &kafka,
        &topic,
        &format!("type: http, url: '{}', batch: {{max_events: 1}}, retry: {{max_backoff: 200ms}}", server.url),
    ));
    until(|| server.requests().len() > 6);
    assert!(commits()[0] <= 1);
    is_fixed.store(true, SeqCst);
    until(|| commits() == [3]);
    kafka.send(&topic, 0, &numbered(3..4));
    until(|| server.count() == 4);
    sandbox.stop();
    assert_eq!((commits(), ids(&server.taken())), (vec![4], range(4)));
}

#[test]
fn behind_a_dead_sink_the_source_pauses_stays_in_its_group_and_shows_its_lag() {
    let (kafka, mut sandbox, (server, switch)) = (Kafka::shared(), Sandbox::new(), Server::switched());
    let topic = kafka.topic(4);
    for partition in 0..4 {
        kafka.send(&topic, partition as i32, &padded(partition * 20_000..partition * 20_000 + 20_000));
    }
    let config = grouped(
        &kafka,
        &topic,
        &format!("type: http, url: '{}', buffer: {{max_size: 1KiB}}, retry: {{max_backoff: 50ms}}", server.url),
    );
    sandbox.start(
        &config
            .replace("daemon: {", "daemon: {workers: 1, ")
            .replace("{session", "{max.poll.interval.ms: 6000, session"),
    );
    until(|| sandbox.metric("backpressure_seconds_total", &["in[1]"]) > 8.0);
    assert!(sandbox.metric("kafka_lag_records", &[]) > 40_000.0 && sandbox.node("in")["error"].is_null());
    switch.store(true, SeqCst);
    until(|| server.count() >= 80_000 && sandbox.metric("kafka_lag_records", &[]) == 0.0);
    assert!(sorted(ids(&server.taken())) == range(80_000));
}

#[test]
fn only_a_delivery_report_confirms() {
    let (kafka, mut sandbox) = (Kafka::exclusive(), Sandbox::new());
    let topic = kafka.topic(1);
    sandbox.write("in.jsonl", numbered(0..1));
    sandbox.start(&format!(
        "daemon: {{data_dir: data, checkpoint_interval: 20ms}}
sources: {{in: {{type: file, path: in.jsonl, follow: true}}}}
sinks: {{out: {{type: kafka, from: in, brokers: '{}', topic: {topic}}}}}",
        kafka.brokers
    ));
    until(|| sandbox.node("out")["out"]["out"] == 1);
    sandbox.checkpointed();
    kafka.outage(|| {
        sandbox.append("in.jsonl", numbered(1..3));
        until(|| sandbox.metric("checkpoint_age_seconds", &[]) > 0.5);
        assert_eq!(sandbox.node("out")["out"]["out"], 1);
        sandbox.kill();
        sandbox.resume();
        sandbox.wait_for_error("out", "Connection refused");
    });
    assert_eq!(ids(&kafka.events(&topic, 3)), range(3));
}

#[test]
fn start_end_and_stored_offsets_decide_where_reading_begins() {
    let (kafka, sandbox) = (Kafka::shared(), Sandbox::new());
    let [from, empty] = [2, 1].map(|partitions| kafka.topic(partitions));
    let source =
        format!("{{type: kafka, brokers: '{}', topics: [{from}, {empty}], until: end, start: end}}", kafka.brokers);
    let config = format!(
        "{{daemon: {{data_dir: data}}, sources: {{in: {source}}}, sinks: {{out: {{type: stdout, from: in}}}}}}"
    );
    kafka.send(&from, 0, &numbered(90..95));
    assert_eq!(sandbox.run(&config, "", 0).stdout, "");
    for partition in 0..2 {
        kafka.send(&from, partition as i32, &numbered(partition..partition + 1));
    }
    assert_eq!(sorted(ids(&sandbox.run(&config, "", 0).events())), [0, 1]);
    assert_eq!(sandbox.run(&config, "", 0).stdout, "");
}

#[test]
fn an_unreachable_broker_fails_a_finite_run_with_the_reason() {
    let source = format!("{{type: kafka, brokers: '127.0.0.1:{}', topics: [t], until: end}}", free_port());
    let done = Sandbox::new().run(
        &format!("{{sources: {{in: {source}}}, sinks: {{out: {{type: stdout, from: in}}}}}}"),
        "",
        1,
    );
    assert_has(done.stderr.lines().last().unwrap(), "Connection refused");
}

#[test]
#[ignore = "needs the real broker"]
fn transaction_markers_and_aborted_records_do_not_keep_a_run_from_ending() {
    let (kafka, wait) = (Kafka::shared(), Duration::from_secs(60));
    let [first, second, to] = [1; 3].map(|partitions| kafka.topic(partitions));
    let producer: BaseProducer = kafka.config().set("transactional.id", &first).create().unwrap();
    producer.init_transactions(wait).unwrap();
    for (line, is_kept) in [("{\"id\":0}", true), ("{\"id\":9}", false)] {
        producer.begin_transaction().unwrap();
        for topic in [&first, &second] {
            producer.send(BaseRecord::<(), _>::to(topic).payload(line)).unwrap();
        }
        producer.flush(wait).unwrap();
        if is_kept { producer.commit_transaction(wait) } else { producer.abort_transaction(wait) }.unwrap();
    }
    Sandbox::new().run(&relay(&kafka, &format!("{first}, {second}"), "", &to, ""), "", 0);
    assert_eq!(ids(&kafka.events(&to, 2)), [0, 0]);
}

#[test]
#[ignore = "needs the real broker"]
fn tls_and_scram_let_the_right_password_in() {
    let (kafka, sandbox) = (Kafka::shared(), Sandbox::new());
    let [from, to] = [1; 2].map(|partitions| kafka.topic(partitions));
    let properties = "properties: {security.protocol: sasl_ssl, ssl.ca.location: '${env:KAFKA_CA}', sasl.mechanism: SCRAM-SHA-512, \
        sasl.username: '${env:KAFKA_USER}', sasl.password: '${env:KAFKA_PASSWORD}'}";
    let config =
        relay(&kafka, &from, properties, &to, properties).replace(&kafka.brokers, "${env:KAFKA_SECURE_BROKERS}");
    kafka.send(&from, 0, &numbered(0..3));
    sandbox.run(&config, "", 0);
    assert_eq!(ids(&kafka.events(&to, 3)), range(3));
    assert_has(&sandbox.run(&config.replace("${env:KAFKA_PASSWORD}", "guess"), "", 1).stderr, "invalid credentials");
    assert_has(
        &sandbox.run(&config.replace("ssl.ca.location: '${env:KAFKA_CA}', ", ""), "", 1).stderr,
        "certificate verify failed",
    );
}

#[test]
fn a_control_record_wins_over_earlier_ones_of_its_partition_whatever_its_timestamp() {
    let (kafka, sandbox) = (Kafka::shared(), Sandbox::new());
    let knobs = kafka.topic(1);
    kafka.send(&knobs, 0, "{\"v\":1}");
    kafka.producer.send(BaseRecord::<(), _>::to(&knobs).payload("{\"v\":2}").timestamp(1_000)).unwrap();
    kafka.flush();
    let config = format!(
        "sources: {{in: {{type: stdin}}, knobs: {{type: kafka, brokers: '{}', topics: [{knobs}], until: end}}}}
operators: {{m: {{type: map, from: in, control: knobs, set: {{v: $v}}}}}}
sinks: {{out: {{type: stdout, from: m}}}}",
        kafka.brokers
    );
    assert_eq!(sandbox.run(&config, "{}", 0).events(), [json!({"v": 2})]);
}

#[test]
fn binary_keys_and_headers_stay_distinct_as_text_and_pass_as_bytes() {
    let (kafka, sandbox) = (Kafka::shared(), Sandbox::new());
    let [from, to] = [1; 2].map(|partitions| kafka.topic(partitions));
    let keys: [&[u8]; 6] =
        [b"a\xff", b"a\xfe", b"\xe2\x82", "é\u{fffd}".as_bytes(), b"\xff\xff", b"\xef\xbf\xbdff\xff"];
    let texts = ["a�ff", "a�fe", "�e2�82", "é�", "�ff�ff", "�ef�bf�bdff�ff"];
    for key in keys {
        let headers = OwnedHeaders::new().insert(Header { key: "h", value: Some(key) });
        kafka.producer.send(BaseRecord::to(&from).key(key).payload("{}").headers(headers)).unwrap();
    }
    kafka.flush();
    let config = format!(
        "sources: {{in: {{type: kafka, brokers: '{0}', topics: [{from}], until: end}}}}
operators:
  m: {{type: map, from: in, set: {{sql: \"META('kafka.key')\", header: \"META('kafka.headers')[1].value\"}}}}
  s: {{type: script, from: m, script: '.vrl = %kafka.key'}}
sinks: {{out: {{type: kafka, from: s, brokers: '{0}', topic: {to}, key: sql}}}}",
        kafka.brokers
    );
    sandbox.run(&config, "", 0);
    assert_eq!(kafka.events(&to, 6), texts.map(|text| json!({"sql": text, "header": text, "vrl": text})));
    assert_eq!(kafka.records(&to, 6).iter().map(|record| record.key().unwrap()).collect::<Vec<_>>(), keys);
}

#[test]
fn check_refuses_what_the_client_would_refuse() {
    let sandbox = Sandbox::new();
    let sasl = "security.protocol: sasl_ssl, sasl.mechanism";
    for (source, sink, why) in [
        (
            "properties: {group.protocol: consumer, session.timeout.ms: 9000}",
            "",
            "`session.timeout.ms` is not supported",
        ),
        ("properties: {fetch.max.bytes: 1000}", "", "`fetch.max.bytes` must be"),
        ("properties: {partition.assignment.strategy: fair}", "", "fair"),
        ("properties: {security.protocol: ssl, ssl.ca.location: none.pem}", "", "ssl.ca.location"),
        ("", "properties: {max.in.flight: 10}", "`max.in.flight` must be"),
        ("", "properties: {security.protocol: sasl_ssl}", "Kerberos is not built in"),
        ("", &format!("properties: {{{sasl}: MD5}}"), "Unsupported SASL mechanism"),
        ("", &format!("properties: {{{sasl}: PLAIN}}"), "sasl.username"),
        ("", &format!("properties: {{{sasl}: OAUTHBEARER}}"), "set `oauth_token_file`"),
        ("oauth_token_file: token", "", "needs `sasl.mechanism: OAUTHBEARER`"),
    ] {
        let config = format!(
            "sources: {{in: {{type: kafka, brokers: '127.0.0.1:1', topics: [a], {source}}}}}
sinks: {{out: {{type: kafka, from: in, brokers: '127.0.0.1:1', topic: b, {sink}}}}}"
        );
        sandbox.write("p.yaml", config);
        assert_has(&sandbox.refused("check p.yaml", 2), why);
    }
}

#[test]
#[ignore = "needs the real broker"]
fn a_token_from_a_file_lets_the_source_and_the_sink_in() {
    // Unsigned, with the claims {"sub":"tester","iat":1,"exp":4102444800}.
    const TOKEN: &str = "eyJhbGciOiJub25lIn0.eyJzdWIiOiJ0ZXN0ZXIiLCJpYXQiOjEsImV4cCI6NDEwMjQ0NDgwMH0.\n";
    let (kafka, sandbox) = (Kafka::shared(), Sandbox::new());
    let [from, to] = [1; 2].map(|partitions| kafka.topic(partitions));
    let options = "oauth_token_file: token, \
        properties: {security.protocol: sasl_ssl, ssl.ca.location: '${env:KAFKA_CA}', sasl.mechanism: OAUTHBEARER}";
    let config = relay(&kafka, &from, options, &to, options).replace(&kafka.brokers, "${env:KAFKA_SECURE_BROKERS}");
    kafka.send(&from, 0, &numbered(0..3));
    assert_has(&sandbox.run(&config, "", 1).stderr, "token: No such file");
    sandbox.write("token", TOKEN);
    sandbox.run(&config, "", 0);
    assert_eq!(ids(&kafka.events(&to, 3)), range(3));
}
