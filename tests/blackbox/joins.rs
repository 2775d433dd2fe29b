//! Joins and ranks in a running daemon. Their results are checked in `tests/pipelines`, and against DuckDB in `tests/sql`.

use std::collections::BTreeSet;

use crate::support::*;

fn config(follow: bool, options: &str, query: &str) -> String {
    format!(
        "daemon: {{data_dir: data, checkpoint_interval: 10ms}}
sources: {{a: {{type: file, path: a, follow: {follow}}}, b: {{type: file, path: b, follow: {follow}}}}}
operators: {{q: {{type: sql, {options} query: \"{query}\"}}}}
sinks: {{out: {{type: file, from: q, path: out.jsonl}}}}"
    )
}

fn with_inputs(a: &str, b: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("a", a);
    sandbox.write("b", b);
    sandbox
}

fn taken(sandbox: &Sandbox, operator: &str, count: u32) {
    until(|| sandbox.metric("events_in_total", &[&format!("operator=\"{operator}")]) == f64::from(count));
}

#[test]
fn a_join_that_multiplies_rows_waits_for_its_sink_and_loses_none_in_a_crash() {
    const ROWS: u64 = 400;
    let (mut sandbox, (server, is_up)) = (with_inputs(&numbered(0..ROWS), &numbered(0..ROWS)), web::Server::switched());
    let query = format!("SELECT a.id * {ROWS} + b.id AS id FROM a JOIN b ON a.id % 1 = b.id % 1");
    let sink =
        format!("http, from: q, url: '{}', retry: {{max_backoff: 50ms}}, buffer: {{max_size: 64KiB}}", server.url);
    sandbox.start(&config(true, "", &query).replace("file, from: q, path: out.jsonl", &sink));
    let sent = |sandbox: &Sandbox| sandbox.metric("events_out_total", &["operator=\"Join"]);
    until(|| sent(&sandbox) > 0.0);
    pause(1_000);
    assert!(sent(&sandbox) < (ROWS * ROWS / 2) as f64);
    // The stop stores the join in the middle of a row's partners.
    sandbox.stop();
    sandbox.resume();
    sandbox.kill();
    is_up.store(true, std::sync::atomic::Ordering::SeqCst);
    sandbox.resume();
    until(|| BTreeSet::from_iter(ids(&server.taken())).len() as u64 == ROWS * ROWS);
}

#[test]
fn a_side_that_is_ahead_waits_for_the_other() {
    // The right side takes a hundred times as many events to get as far in time.
    let dense: String =
        (0..200_000).map(|number| format!("{{\"id\":{},\"pad\":\"{number:0100}\"}}\n", number / 10)).collect();
    let sparse: String =
        (0..200_000).map(|number| format!("{{\"id\":{},\"pad\":\"{number:0100}\"}}\n", number * 10)).collect();
    let sandbox = with_inputs(&sparse, &dense);
    let query = "SELECT a.id FROM a JOIN b ON a.id = b.id AND b.id BETWEEN a.id AND a.id + INTERVAL '1' MILLISECOND";
    // Without the wait, the rows that are stored would pass this limit, and go to `err`.
    sandbox.run(&config(false, "lateness: 0s, max_keys: 50000,", query), "", 0);
    assert_eq!(sandbox.output(0).len(), 20_000);
}

#[test]
fn a_join_keeps_its_rows_through_an_edit_that_reads_a_further_field() {
    let mut sandbox = with_inputs("{\"id\":1,\"x\":2,\"y\":3}\n", "");
    let with =
        |columns: &str, key: &str| config(true, "", &format!("SELECT {columns} FROM a JOIN b ON a.{key} = b.id"));
    sandbox.start(&with("a.x", "id"));
    taken(&sandbox, "Join", 1);
    sandbox.save("p.yaml", with("a.x", "y"));
    assert_has(&sandbox.refused("reload", 1), "`--reset-state q`");
    sandbox.save("p.yaml", with("a.y, a.x", "id"));
    sandbox.cli("reload");
    sandbox.logs("NULL");
    sandbox.append("a", "{\"id\":1,\"x\":4,\"y\":5}\n");
    taken(&sandbox, "Join", 2);
    sandbox.stop();
    sandbox.resume();
    sandbox.append("b", numbered(1..2));
    assert_eq!(sandbox.output(2), [json!({"y": null, "x": 2}), json!({"y": 5, "x": 4})]);
}

#[test]
fn a_rank_keeps_its_rows_through_an_edit_of_its_limit() {
    let mut sandbox = with_inputs(&numbered(0..3), "");
    let with = |most| config(true, "", &format!("SELECT id FROM a QUALIFY ROW_NUMBER() OVER (ORDER BY id) <= {most}"));
    sandbox.start(&with(3));
    sandbox.output(3);
    sandbox.save("p.yaml", with(2));
    sandbox.cli("reload");
    assert_eq!(sandbox.output(4)[3], json!({"id": 2, "@op": "-D"}));
    sandbox.save("p.yaml", with(4));
    sandbox.cli("reload");
    sandbox.append("a", numbered(7..10));
    assert_eq!(ids(&sandbox.output(6)[4..]), [7, 8]);
}

#[test]
fn status_names_the_input_that_holds_a_join_back() {
    let mut sandbox = with_inputs(&numbered(0..3), "");
    let query = "SELECT a.id FROM a LEFT JOIN b ON a.id = b.id AND b.id BETWEEN a.id AND a.id + INTERVAL '1' SECOND";
    sandbox.start(&config(true, "idle_timeout: never,", query));
    until(|| sandbox.cli("status").contains("`b`"));
}

#[test]
fn a_number_that_is_hardly_a_time_gives_a_warning() {
    for (number, warns) in [("1740848645000000", true), ("20250301", true), ("45717", true), ("1740848645000", false)] {
        let sandbox = with_inputs(&format!("{{\"ts\":{number}}}\n"), "");
        let done = sandbox.run(&config(false, "", "SELECT TRY_CAST(ts AS TIMESTAMP) AS ts FROM a"), "", 0);
        assert_eq!(done.stderr.contains(number), warns, "{}", done.stderr);
    }
}
