//! Lookup tables that a port keeps current.

use rdkafka::producer::BaseRecord;

use crate::support::kafka::Kafka;
use crate::support::*;

const TIERED: &str = r#"
daemon: {data_dir: data, checkpoint_interval: 20ms}
tables: {users: {from: crm, key: id}}
sources: {logs: {type: file, path: in.jsonl, follow: true}, crm: {type: file, path: crm.jsonl, follow: true}}
operators: {tag: {type: map, from: logs, set: {tier: "lookup('users', id, 'tier')"}}}
sinks: {out: {type: file, from: tag, path: out.jsonl}, dead: {type: file, from: users.err, path: dead.jsonl}}"#;

fn users(ids: std::ops::Range<u64>, tier: &str) -> String {
    ids.map(|id| format!("{}\n", json!({"id": id, "tier": tier}))).collect()
}

/// Sends more events through the running pipeline, and returns the tiers that they get.
fn tiers(sandbox: &Sandbox, ids: std::ops::Range<u64>) -> Value {
    let count = sandbox.events("out.jsonl").len();
    sandbox.append("in.jsonl", numbered(ids.clone()));
    sandbox.output(count + ids.count())[count..].iter().map(|event| event["tier"].clone()).collect()
}

fn wait_until_taken(sandbox: &Sandbox, count: u64) {
    until(|| sandbox.node("users")["in"]["in"] == count);
}

#[test]
fn readers_wait_and_the_last_write_wins() {
    let mut sandbox = Sandbox::new();
    sandbox.write("in.jsonl", numbered(0..1));
    sandbox.write("crm.jsonl", users(0..50_000, "free") + &users(0..2, "gold") + "{\"tier\":\"none\"}\n");
    sandbox.start(TIERED);
    assert_eq!(sandbox.output(1)[0]["tier"], "gold");
    assert_eq!(sandbox.wait_for("dead.jsonl", 1)[0]["error"], "the row has no `id`, which is the table's key");
    sandbox.append("crm.jsonl", "{\"id\":\"1\",\"@op\":\"-D\"}\n{\"id\":2,\"tier\":\"new\",\"@op\":\"+U\"}\n");
    wait_until_taken(&sandbox, 50_005);
    assert_eq!(tiers(&sandbox, 0..4), json!(["gold", null, "new", "free"]));
    assert_eq!(sandbox.metric("table_rows", &[]), 49_999.0);
}

#[test]
fn rows_outlast_reloads_and_a_kill_and_a_checkpoint_stores_only_the_changes() {
    let mut sandbox = Sandbox::new();
    sandbox.write("crm.jsonl", users(0..5_000, "free"));
    sandbox.start(TIERED);
    wait_until_taken(&sandbox, 5_000);
    sandbox.checkpointed();
    let before = sandbox.metric("state_bytes", &["users"]);
    sandbox.append("crm.jsonl", "{\"tier\":\"gold\",\"id\":1}\n{\"id\":2,\"@op\":\"-D\"}\n");
    wait_until_taken(&sandbox, 5_002);
    until(|| sandbox.metric("state_bytes", &["users"]) != before);
    sandbox.checkpointed();
    let growth = sandbox.metric("state_bytes", &["users"]) - before;
    assert!(before > 50_000.0 && (1.0..3_000.0).contains(&growth), "{before} and {growth}");
    sandbox.kill();
    sandbox.resume();
    let expected = json!(["free", "gold", null, "free"]);
    assert_eq!(tiers(&sandbox, 0..4), expected);
    assert_eq!(sandbox.node("users")["in"]["in"], 0);
    sandbox.save("p.yaml", TIERED.replace("key: id", "key: id, max_size: 1MiB"));
    sandbox.cli("reload");
    assert_eq!(tiers(&sandbox, 0..4), expected);
    sandbox
        .save("p.yaml", TIERED.replace("key: id", "key: tier").replace("'users', id, 'tier'", "'users', 'gold', 'id'"));
    assert_has(&sandbox.refused("reload", 1), "stored rows have another key, `id`");
    assert_eq!(tiers(&sandbox, 0..4), expected);
    sandbox.cli("reload --reset-state users --reset-state crm");
    assert_eq!(tiers(&sandbox, 0..1), json!([1]));
}

#[test]
fn a_full_table_refuses_new_rows_and_takes_updates() {
    let mut sandbox = Sandbox::new();
    sandbox.write("crm.jsonl", users(0..100, "free") + &users(0..1, "gold"));
    sandbox.start(&format!("variables: {{room: 1KiB}}{}", TIERED.replace("key: id", "key: id, max_size: $room")));
    assert_eq!([tiers(&sandbox, 0..1), tiers(&sandbox, 99..100)], [json!(["gold"]), json!([null])]);
    let refused = sandbox.wait_for("dead.jsonl", 100 - sandbox.metric("table_rows", &[]) as usize);
    assert_has(refused[0]["error"].as_str().unwrap(), "max_size (1024 bytes)");
    sandbox.cli("set room=1MiB");
    sandbox.append("crm.jsonl", users(99..100, "late"));
    wait_until_taken(&sandbox, 102);
    assert_eq!([tiers(&sandbox, 0..1), tiers(&sandbox, 99..100)], [json!(["gold"]), json!(["late"])]);
}

#[test]
fn a_table_follows_the_changelog_of_a_query() {
    let mut sandbox = Sandbox::new();
    let query = "few: {type: sql, query: 'SELECT id, count(*) AS tier FROM crm GROUP BY id HAVING count(*) < 3'}";
    sandbox.write("crm.jsonl", numbered(0..2));
    sandbox
        .start(&TIERED.replace("from: crm", "from: few").replace("operators: {", &format!("operators: {{{query}, ")));
    until(|| tiers(&sandbox, 0..2) == json!([1, 1]));
    sandbox.append("crm.jsonl", numbered(0..2) + &numbered(0..1));
    until(|| tiers(&sandbox, 0..2) == json!([null, 2]));
}

#[test]
fn one_finite_source_can_feed_both_a_table_and_its_reader() {
    let sandbox = Sandbox::new();
    let config = r#"
tables: {users: {from: logs, key: id}}
sources: {logs: {type: file, path: in.jsonl}}
operators: {tag: {type: filter, from: logs, where: "lookup('users', id + 19999) IS NOT NULL"}}
sinks: {out: {type: stdout, from: tag}}"#;
    sandbox.write("in.jsonl", padded(0..20_000));
    assert_eq!(ids(&sandbox.run(config, "", 0).events()), [0]);
}

#[test]
fn a_reader_that_feeds_its_own_table_does_not_wait_for_it() {
    let mut sandbox = Sandbox::new();
    sandbox.start(
        &TIERED
            .replace("from: crm", "from: tag")
            .replace("lookup('users', id, 'tier')", "coalesce(lookup('users', id, 'tier'), 0) + 1"),
    );
    assert_eq!([tiers(&sandbox, 0..1), tiers(&sandbox, 0..2)], [json!([1]), json!([2, 1])]);
}

#[test]
fn a_kafka_tombstone_deletes_the_row_that_came_with_its_key() {
    let (mut sandbox, kafka) = (Sandbox::new(), Kafka::shared());
    let topic = kafka.topic(1);
    let send = |key: &[u8], id: Option<u64>| {
        let row = id.map(|id| users(id..id + 1, "free"));
        kafka.producer.send(BaseRecord { payload: row.as_deref(), ..BaseRecord::to(&topic).key(key) }).unwrap();
        kafka.flush();
    };
    for (key, id) in [(&b"\xff\x00"[..], 0), (b"b", 1), (b"old", 2), (b"new", 2), (b"d", 3)] {
        send(key, Some(id));
    }
    send(b"b", None);
    let source = format!("type: kafka, brokers: '{}', topics: [{topic}]", kafka.brokers);
    sandbox.start(&TIERED.replace("type: file, path: crm.jsonl, follow: true", &source));
    assert_eq!(tiers(&sandbox, 0..4), json!(["free", null, "free", "free"]));
    sandbox.stop();
    for key in [&b"\xff\x00"[..], b"old", b"unknown"] {
        send(key, None);
    }
    sandbox.resume();
    assert_eq!(tiers(&sandbox, 0..4), json!([null, null, "free", "free"]));
    assert_eq!(sandbox.text("dead.jsonl"), "");
}

#[test]
fn a_loop_waits_for_a_table_and_cannot_feed_one() {
    let sandbox = Sandbox::new();
    sandbox.write("crm.jsonl", users(0..20_000, "free") + &users(0..1, "gold"));
    let config = r#"
tables: {users: {from: crm, key: id}}
sources: {logs: {type: stdin}, crm: {type: file, path: crm.jsonl}}
operators:
  start: {type: loop_start, from: logs, init: i = 0, output: '{"id": i}'}
  tag: {type: map, from: start, set: {tier: "lookup('users', id, 'tier')"}}
  end: {type: loop_end, from: tag, loop: start, update: i = i + 1, while: i < 2}
sinks: {out: {type: stdout, from: tag}}"#;
    assert_eq!(
        sandbox.run(config, "{}\n", 0).events(),
        [json!({"id": 0, "tier": "gold"}), json!({"id": 1, "tier": "free"})]
    );
    assert_has(&sandbox.run(&config.replace("from: crm", "from: tag"), "", 2).stderr, "cannot be fed from inside one");
}
