//! Queries in a running daemon. Their results are checked in `tests/pipelines`, and against DuckDB in `tests/sql`.

use crate::support::kafka::Kafka;
use crate::support::*;

const FOLLOWED: &str = "type: file, path: 'in*', follow: true";

fn config(source: &str, options: &str, query: &str) -> String {
    format!(
        "daemon: {{data_dir: data, checkpoint_interval: 10ms}}
variables: {{least: 0}}
sources: {{t: {{{source}}}}}
operators: {{q: {{type: sql, {options} query: \"{query}\"}}}}
sinks: {{out: {{type: file, from: q, path: out.jsonl}}}}"
    )
}

fn windowed(columns: &str, rest: &str) -> String {
    format!(
        "SELECT {columns} FROM TUMBLE(TABLE t, DESCRIPTOR(id), INTERVAL '10' MILLISECOND) {rest} GROUP BY window_end"
    )
}

fn taken(sandbox: &Sandbox, count: u32) {
    until(|| sandbox.metric("events_in_total", &["operator=\"Global"]) == f64::from(count));
}

#[test]
fn an_open_window_survives_a_crash_a_reload_and_a_new_value() {
    let (mut sandbox, columns) = (Sandbox::new(), "count(*) AS n, sum(id) AS total, count(DISTINCT id % 2) AS kinds");
    sandbox.write("in", numbered(0..13));
    sandbox.start(&config(FOLLOWED, "", &windowed(columns, "")));
    sandbox.output(1);
    sandbox.checkpointed();
    sandbox.kill();
    sandbox.append("in", numbered(9..10) + &numbered(13..15));
    sandbox.resume();
    taken(&sandbox, 3);
    assert_eq!(sandbox.metric("events_out_total", &["port=\"late\""]), 1.0);
    assert_eq!(sandbox.metric("watermark_timestamp_seconds", &[]), 0.014);

    sandbox.save(
        "p.yaml",
        config(FOLLOWED, "", &windowed("sum(id) AS total, COUNT( * ) + 100 AS n", "WHERE id >= $least")),
    );
    sandbox.cli("reload");
    sandbox.cli("set least=19");
    sandbox.append("in", numbered(15..21));
    assert_eq!(sandbox.output(2), [json!({"n": 10, "total": 45, "kinds": 2}), json!({"total": 79, "n": 106})]);
    assert_eq!(sandbox.cli("vars").lines().count(), 2);
}

#[test]
fn state_that_an_edit_would_lose_needs_a_reset() {
    let mut sandbox = Sandbox::new();
    let with = |query: &str| config(FOLLOWED, "", query);
    sandbox.write("in", numbered(0..3));
    sandbox.start(&with("SELECT count(*) AS n FROM t"));
    sandbox.output(1);
    for query in ["SELECT count(*) AS n FROM t GROUP BY id", "SELECT id FROM t"] {
        sandbox.save("p.yaml", with(query));
        assert_has(&sandbox.refused("reload", 1), "`--reset-state q`");
    }
    sandbox.stop();
    assert_has(&sandbox.refused("run p.yaml", 1), "`--reset-state q`");
    sandbox.start(&with("SELECT count(*) * 2 AS n FROM t WHERE id < 100"));
    let changes = [(3, "+I"), (3, "-U"), (6, "+U")].map(|(n, op)| json!({"n": n, "@op": op}));
    assert_eq!(sandbox.output(3), changes);
    sandbox.save("p.yaml", with("SELECT id FROM t"));
    sandbox.cli("reload --reset-state q");
    sandbox.append("in", numbered(3..4));
    assert_eq!(sandbox.output(4)[3], json!({"id": 3}));
}

#[test]
fn an_operator_that_an_edit_adds_has_the_values_written_to_its_node() {
    let mut sandbox = Sandbox::new();
    sandbox.write("in", "");
    sandbox.start(&config(FOLLOWED, "", "SELECT count(*) + $least AS n FROM t"));
    sandbox.cli("set least=2 --node q");
    sandbox.save("p.yaml", config(FOLLOWED, "", "SELECT count(*) + $least AS n FROM t WHERE id >= $least"));
    sandbox.cli("reload");
    sandbox.append("in", numbered(0..5));
    assert_eq!(column(&sandbox.output(1), "n"), [5]);
}

#[test]
fn windows_wait_for_each_file() {
    let (mut sandbox, query) = (Sandbox::new(), windowed("count(*) AS n", ""));
    sandbox.write("in1", numbered(0..35));
    sandbox.write("in2", numbered(0..15));
    sandbox.start(&config(FOLLOWED, "", &query));
    taken(&sandbox, 50);
    assert_eq!(column(&sandbox.output(1), "n"), [20]);
    sandbox.append("in2", numbered(15..40));
    assert_eq!(column(&sandbox.output(3), "n"), [20, 20, 20]);

    let finite = Sandbox::new();
    for number in 1..4 {
        finite.write(&format!("in{number}"), numbered(0..20));
    }
    finite.run(&config("type: file, path: 'in*'", "lateness: 0s,", &query), "", 0);
    assert_eq!(column(&finite.output(2), "n"), [30, 30]);
}

#[test]
fn a_silent_kafka_partition_holds_windows_only_until_it_is_idle() {
    let (mut sandbox, kafka) = (Sandbox::new(), Kafka::shared());
    let topic = kafka.topic(3);
    let with = |options| {
        config(
            &format!("type: kafka, brokers: '{}', topics: [{topic}]", kafka.brokers),
            options,
            &windowed("count(*) AS n", ""),
        )
    };
    kafka.send(&topic, 0, &numbered(0..25));
    kafka.send(&topic, 1, &numbered(0..25));
    kafka.flush();
    sandbox.start(&with("idle_timeout: 1h,"));
    taken(&sandbox, 50);
    assert_eq!(sandbox.metric("events_out_total", &["operator=\"Global"]), 0.0);
    sandbox.save("p.yaml", with("idle_timeout: 100ms,"));
    assert_eq!(column(&sandbox.output(3), "n"), [20, 20, 10]);
}

#[test]
fn an_input_that_is_held_back_is_not_idle() {
    let (mut sandbox, (server, is_up)) = (Sandbox::new(), web::Server::switched());
    let query = "SELECT count(*) AS n FROM TUMBLE(TABLE t, DESCRIPTOR(id), INTERVAL '1' DAY) GROUP BY window_end";
    let blocked =
        format!("sinks: {{slow: {{type: http, from: t, url: '{}', buffer: {{max_size: 64KiB}}}}, ", server.url);
    sandbox.write("in", padded(0..60_000));
    sandbox.start(&config(FOLLOWED, "idle_timeout: 2s,", query).replace("sinks: {", &blocked));
    until(|| sandbox.metric("backpressure_seconds_total", &["node=\"t\""]) > 3.0);
    is_up.store(true, std::sync::atomic::Ordering::SeqCst);
    assert_eq!(column(&sandbox.output(1), "n"), [60_000]);
}

#[test]
fn a_finite_result_is_whole_however_large_and_a_second_run_gives_what_changed() {
    let sandbox = Sandbox::new();
    let queries = "SELECT id, count(*) AS n FROM (SELECT * FROM t QUALIFY ROW_NUMBER() OVER (PARTITION BY id ORDER BY id) = 1) GROUP BY id";
    let config = config("type: file, path: in", "", queries);
    for ids in [0..10_000, 5_000..10_001] {
        sandbox.append("in", numbered(ids));
        sandbox.run(&config, "", 0);
    }
    assert_eq!(ids(&sandbox.output(0)), range(10_001));
}

#[test]
fn all_operators_of_a_query_share_its_errors() {
    let sandbox = Sandbox::new();
    sandbox.write("in", "{\"id\":0}\n{\"id\":1,\"x\":\"many\"}\n");
    sandbox.run(&config("type: file, path: in", "", "SELECT sum(x) FROM t WHERE 1 / id > 0"), "", 3);
    assert_eq!(sandbox.output(1), [json!({"sum(x)": null})]);
    let kept = parse_lines(&sandbox.cli("results q.err --data-dir data"));
    assert_eq!(
        kept.iter().map(|error| (&error["node"], &error["event"]["id"])).collect::<Vec<_>>(),
        [(&json!("q"), &json!(0)), (&json!("q"), &json!(1))]
    );
}

#[test]
fn a_query_of_500_columns_has_a_short_name_and_a_whole_description() {
    let sandbox = Sandbox::new();
    let columns: Vec<_> = (0..500).map(|number| format!("id + {number} AS c{number}")).collect();
    sandbox.write("in", numbered(1..2));
    sandbox.run(&config("type: file, path: in", "", &format!("SELECT {} FROM t", columns.join(", "))), "", 0);
    assert_eq!(sandbox.output(1)[0]["c499"], 500);
    let explained: Value = serde_json::from_str(&sandbox.cli("explain p.yaml --json")).unwrap();
    let calc = &explained["pipelines"][0]["operators"][1];
    assert_eq!(calc["name"], "Calc[2]");
    assert_eq!(calc["description"], format!("[2]:Calc(select=[{}], changelog=[I])", columns.join(", ")));
}

#[test]
fn a_second_finite_run_counts_nothing_twice() {
    let sandbox = Sandbox::new();
    let query = "SELECT sum(n) AS total FROM (SELECT id % 2 AS parity, count(*) AS n FROM t GROUP BY 1)";
    for ids in [0..5, 5..5, 5..7] {
        sandbox.append("in", numbered(ids));
        sandbox.run(&config("type: file, path: in", "", query), "", 0);
    }
    assert_eq!(column(&sandbox.output(0), "total"), [5, 2]);
}

#[test]
fn state_does_not_move_to_another_part_of_a_query() {
    let [even, odd] = [0, 1].map(|parity| format!("SELECT count(*) AS n FROM t WHERE id % 2 = {parity}"));
    for (before, after) in [
        (format!("{even} UNION ALL {odd}"), format!("{odd} UNION ALL {even}")),
        (even.clone(), format!("SELECT sum(n) FROM ({even})")),
    ] {
        let mut sandbox = Sandbox::new();
        sandbox.write("in", numbered(0..3));
        sandbox.start(&config(FOLLOWED, "", &before));
        taken(&sandbox, if before == even { 2 } else { 3 });
        sandbox.save("p.yaml", config(FOLLOWED, "", &after));
        assert_has(&sandbox.refused("reload", 1), "belongs to another part of the query");
    }
}

#[test]
fn csv_columns_cannot_hide_a_retraction() {
    let mut sandbox = Sandbox::new();
    sandbox.write("in", numbered(0..1));
    sandbox
        .start(&config(FOLLOWED, "", "SELECT count(*) AS n FROM t").replace("out.jsonl", "o, codec: csv, columns: n"));
    taken(&sandbox, 1);
    sandbox.append("in", numbered(1..2));
    sandbox.logs("add `@op` to `columns`");
}

#[test]
fn times_are_ordered_to_the_nanosecond() {
    let times = ["10:00:00.0000011Z", "12:00:00.000001900+02:00", "10:00:00.000001Z", "10:00:00.00000115Z"];
    let input: String = times.iter().map(|time| format!("{{\"ts\":\"2025-03-01T{time}\"}}\n")).collect();
    let cases = [
        ("SELECT max(ts) AS ts FROM t", 1),
        ("SELECT min(ts) AS ts FROM t", 2),
        ("SELECT * FROM t QUALIFY ROW_NUMBER() OVER (PARTITION BY pod ORDER BY ts DESC) = 1", 1),
        ("SELECT * FROM t QUALIFY ROW_NUMBER() OVER (PARTITION BY pod ORDER BY ts) = 1", 2),
    ];
    for (query, place) in cases {
        let config = format!(
            "sources: {{t: {{type: stdin}}}}
operators: {{q: {{type: sql, query: '{query}'}}}}
sinks: {{out: {{type: stdout, from: q}}}}"
        );
        let expected = json!({"ts": format!("2025-03-01T{}", times[place])});
        assert_eq!(Sandbox::new().run(&config, &input, 0).events(), [expected], "{query}");
    }
}
