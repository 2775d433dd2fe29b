//! The history, and values that end.

use crate::support::kafka::Kafka;
use crate::support::*;

fn config(knobs: &str) -> String {
    format!(
        "daemon: {{data_dir: data, checkpoint_interval: 20ms}}
variables: {{min: 0, key: '${{env:HEADGATE_TOKEN}}'}}
sources: {{logs: {{type: file, path: in.jsonl, follow: true}}, knobs: {knobs}}}
operators: {{big: {{type: filter, from: logs, control: knobs, where: id >= $min AND $key <> ''}}}}
sinks: {{out: {{type: file, from: big, path: out.jsonl}}}}"
    )
}

fn started() -> Sandbox {
    let mut sandbox = Sandbox::new();
    sandbox.write("knobs.jsonl", "");
    sandbox.start(&config("{type: file, path: knobs.jsonl, follow: true}"));
    sandbox
}

#[test]
fn each_change_is_kept_with_its_author_and_without_secrets() {
    let mut sandbox = started();
    sandbox.cli("set key=other --reason rotation");
    assert_eq!(sandbox.api("PATCH /v1/pipelines/p/variables", r#"{"min": "many"}"#).0, 422);
    sandbox.append("knobs.jsonl", "{\"min\": 3, \"@by\": \"ada\"}\n");
    until(|| sandbox.variable("min") == 3);
    sandbox.save("p.yaml", sandbox.text("p.yaml").replace(">=", ">"));
    until(|| sandbox.history("reload").len() == 1);
    sandbox.stop();
    sandbox.resume();
    let user = succeed(sandbox.command("id").arg("-un"));
    let brief = |entry: &Value| {
        json!([entry["who"], entry["outcome"], entry["before"], entry["after"], entry["reason"], entry["claimed_by"]])
    };
    let expected = [
        json!(["knobs", "applied", {"min": 0}, {"min": 3}, null, "ada"]),
        json!(["token", "refused", {}, {"min": "many"}, null, null]),
        json!([user.trim(), "applied", {"key": "${env:HEADGATE_TOKEN}"}, {"key": "other"}, "rotation", null]),
    ];
    assert_eq!(sandbox.history("set").iter().map(brief).collect::<Vec<_>>(), expected);
    assert_has(&sandbox.cli("history --limit 1"), "watcher  reload  p         edited `big` (where)");
    sandbox.logs("change 3, set by knobs: $min from 0 to 3");
    assert!(!sandbox.text("data/history.db").contains(TOKEN));
}

#[test]
fn a_busy_control_input_takes_few_entries() {
    let sandbox = started();
    sandbox.append("knobs.jsonl", numbered(1..2_001).replace("id", "min"));
    until(|| sandbox.variable("min") == 2_000);
    let entries = sandbox.history("set");
    assert!(entries.len() < 500 && entries[0]["after"] == json!({"min": 2_000}), "{entries:?}");
    assert!(entries.windows(2).all(|pair| pair[0]["before"] == pair[1]["after"]), "no change is missing");
}

#[test]
fn values_end_in_turn_also_across_a_crash() {
    let mut sandbox = started();
    for line in ["set min=1", "set min=2 --for 1h", "set min=3 --for 5s"] {
        sandbox.cli(line);
    }
    sandbox.kill();
    sandbox.resume();
    until(|| sandbox.variable("min") == 2);
    assert_has(&sandbox.cli("vars"), "until 20");
    sandbox.cli("set min=4 --for 200ms");
    until(|| sandbox.history("expire").first().is_some_and(|entry| entry["before"] == json!({"min": 4})));
    sandbox.cli("unset min");
    sandbox.kill();
    sandbox.resume();
    assert_eq!(sandbox.variable("min"), 0);
    assert_has(&sandbox.refused("set min=1 --for 0s", 2), "expected a duration");
}

#[test]
fn vars_shows_a_hidden_value_and_a_useless_message_is_told_of() {
    let sandbox = started();
    sandbox.append("knobs.jsonl", "{\"min\": 3}\n{\"mim\": 4}\n");
    sandbox.logs("sets `mim`, which no node uses; did you mean `min`?");
    until(|| sandbox.metric("control_updates_total", &["unused"]) == 1.0);
    sandbox.cli("set min=5");
    assert_has(&sandbox.cli("vars"), "hides 3 from knobs");
}

#[test]
fn a_write_via_a_kafka_topic_has_keys_that_compaction_keeps_apart() {
    use rdkafka::Message;
    let (kafka, mut sandbox) = (Kafka::shared(), Sandbox::new());
    let topic = kafka.topic(1);
    sandbox.start(&config(&format!("{{type: kafka, brokers: '{}', topics: [{topic}]}}", kafka.brokers)));
    assert_has(&sandbox.refused("set min=many --via knobs", 1), "refuses");
    assert_has(&sandbox.refused("set min=1 --via logs", 1), "not a control source");
    let ending_twice = r#"{"min": 1, "@until": "2999-01-01T00:00:00Z"}"#;
    assert_has(
        &sandbox.api("PATCH /v1/pipelines/p/variables?for=1h", ending_twice).1.to_string(),
        "either `for` or `@until`",
    );
    sandbox.cli("set min=1 --via knobs");
    sandbox.cli("set min=2 --via knobs --for 1h");
    until(|| sandbox.variable("min") == 2);
    sandbox.cli("unset min --via knobs");
    until(|| sandbox.variable("min") == 0);
    let records = kafka.records(&topic, 4);
    let until = serde_json::from_slice::<Value>(records[1].payload().unwrap()).unwrap()["@until"].take();
    let ending = format!("min@{}", until.as_str().unwrap());
    let found: Vec<_> =
        records.iter().map(|it| (str::from_utf8(it.key().unwrap()).unwrap(), it.payload().is_some())).collect();
    assert_eq!(found, [("min", true), (&ending, true), (&ending, false), ("min", false)]);
}

#[test]
fn a_history_of_a_newer_format_is_refused_untouched() {
    let mut sandbox = started();
    sandbox.stop();
    rusqlite::Connection::open(sandbox.path("data/history.db"))
        .unwrap()
        .pragma_update(None, "user_version", 2)
        .unwrap();
    let before = std::fs::read(sandbox.path("data/history.db")).unwrap();
    assert_has(&sandbox.refused("run p.yaml", 1), "has format 2");
    assert!(std::fs::read(sandbox.path("data/history.db")).unwrap() == before);
}
