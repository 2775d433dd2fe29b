//! The `prometheus` sink. `tests/destinations` has the real server.

use crate::support::*;

fn config(options: &str) -> String {
    format!(
        "variables: {{factor: 1}}
sources: {{in: {{type: file, path: in.jsonl, follow: true}}}}
sinks:
  out: {{type: prometheus, from: in, {options}}}
  dead: {{type: file, from: out.err, path: dead.jsonl}}"
    )
}

fn started(options: &str, events: &[Value]) -> Sandbox {
    let mut sandbox = Sandbox::new();
    sandbox.write("in.jsonl", "");
    sandbox.start(&config(options));
    send(&sandbox, events);
    sandbox
}

fn send(sandbox: &Sandbox, events: &[Value]) {
    sandbox.append("in.jsonl", events.iter().map(|event| format!("{event}\n")).collect::<String>());
}

/// Waits until the series from events are exactly these, in any order.
#[track_caller]
fn shows(sandbox: &Sandbox, wanted: &[&str]) {
    until(|| {
        let page = sandbox.metrics();
        let is_own = |line: &&str| !line.is_empty() && !line.starts_with('#') && !line.starts_with("headgate_");
        let lines: Vec<_> = page.lines().filter(is_own).collect();
        lines.len() == wanted.len() && wanted.iter().all(|line| lines.contains(line))
    });
}

#[test]
fn an_event_counts_in_all_of_its_metrics_or_in_none() {
    let options = "max_series: 4, metrics: {
      a_total: {type: counter, value: n, labels: {k: '{{ k }}'}},
      last: {type: gauge, value: n, where: n < 2},
      size: {type: histogram, value: s, buckets: [1, 2.5], labels: {kind: 'x{{ kind }}'}}}";
    let event = |n: Value, k: &str, s: Value, kind: u8| json!({"n": n, "k": k, "s": s, "kind": kind});
    let events = [
        event(json!(1.5), "a", json!(1), 0),
        event(json!(-1), "a", json!(1), 0),
        event(json!(1), "a", json!("many"), 0),
        event(json!(1), "a", Value::Null, 0),
        event(json!(1), &"k".repeat(1_025), json!(1), 0),
        // There is room for one of its two new series.
        event(json!(1), "b", json!(1), 1),
        event(json!(2), "\"\\\n", json!(3), 0),
        event(json!(2), "a", json!(2.5), 0),
    ];
    let sandbox = started(options, &events);
    shows(
        &sandbox,
        &[
            r#"a_total{k="a"} 3.5"#,
            r#"a_total{k="\"\\\n"} 2"#,
            "last 1.5",
            r#"size_bucket{kind="x0",le="1"} 1"#,
            r#"size_bucket{kind="x0",le="2.5"} 2"#,
            r#"size_bucket{kind="x0",le="+Inf"} 3"#,
            r#"size_sum{kind="x0"} 6.5"#,
            r#"size_count{kind="x0"} 3"#,
        ],
    );
    let reasons = ["cannot go down", "expected a number", "NULL", "longer than 1024 bytes", "`max_series`"];
    for ((dead, event), reason) in sandbox.wait_for("dead.jsonl", 5).iter().zip(&events[1..]).zip(reasons) {
        assert_eq!(&dead["event"], event);
        assert_has(dead["error"].as_str().unwrap(), reason);
    }
}

#[test]
fn an_idle_series_is_removed_and_makes_room() {
    let metrics = "max_series: 1, metrics: {a_total: {type: counter, labels: {k: '{{ k }}'}}}";
    let sandbox = started(metrics, &[json!({"k": 1})]);
    shows(&sandbox, &[r#"a_total{k="1"} 1"#]);
    sandbox.save("p.yaml", config(&format!("{metrics}, ttl: 100ms")));
    sandbox.cli("reload");
    shows(&sandbox, &[]);
    sandbox.save("p.yaml", config(metrics));
    sandbox.cli("reload");
    send(&sandbox, &[json!({"k": 2})]);
    shows(&sandbox, &[r#"a_total{k="2"} 1"#]);
}

#[test]
fn series_outlast_variables_and_reloads_that_keep_their_form() {
    let kept = "a_total: {type: counter, value: $factor}";
    let sandbox = started(&format!("metrics: {{{kept}, b: {{type: counter}}, c: {{type: counter}}}}"), &[json!({})]);
    shows(&sandbox, &["a_total 1", "b 1", "c 1"]);
    sandbox.cli("set factor=10");
    send(&sandbox, &[json!({})]);
    shows(&sandbox, &["a_total 11", "b 2", "c 2"]);
    sandbox.save("p.yaml", config(&format!("metrics: {{b: {{type: gauge, value: 7}}, {kept}}}")));
    sandbox.cli("reload");
    shows(&sandbox, &["a_total 11"]);
    send(&sandbox, &[json!({})]);
    shows(&sandbox, &["a_total 21", "b 7"]);
    sandbox.save("p.yaml", config("").replace("prometheus", "discard"));
    sandbox.cli("reload");
    shows(&sandbox, &[]);
}

#[test]
fn a_gauge_follows_a_changelog() {
    let mut sandbox = Sandbox::new();
    sandbox.write("in.jsonl", "");
    let query =
        "operators: {sums: {type: sql, query: 'SELECT k, sum(n) AS n FROM \"in\" GROUP BY k HAVING sum(n) > 0'}}";
    let sink = config("metrics: {total: {type: gauge, value: n, labels: {k: '{{ k }}'}}}");
    sandbox.start(&format!("{query}\n{}", sink.replace("from: in,", "from: sums,")));
    send(&sandbox, &[json!({"k": "a", "n": 1}), json!({"k": "b", "n": 2})]);
    shows(&sandbox, &[r#"total{k="a"} 1"#, r#"total{k="b"} 2"#]);
    send(&sandbox, &[json!({"k": "a", "n": -1}), json!({"k": "b", "n": 2})]);
    shows(&sandbox, &[r#"total{k="b"} 4"#]);
}

#[test]
fn check_refuses_names_that_would_spoil_the_page() {
    let sandbox = Sandbox::new();
    for (metrics, part) in [
        ("1st: {type: counter}", "is not a metric's name"),
        ("a-b: {type: counter}", "is not a metric's name"),
        ("headgate_x: {type: counter}", "starts with `headgate_`"),
        ("headgate: {type: histogram, value: n}", "`headgate_bucket` starts with"),
        ("a: {type: histogram, value: n}, a_count: {type: counter}", "`a_count` is declared twice"),
        ("a: {type: counter, labels: {a.b: x}}", "the label `a.b`"),
        ("a: {type: counter, labels: {__name__: x}}", "keeps for itself"),
        ("a: {type: histogram, value: n, labels: {le: x}}", "keeps for itself"),
        ("a: {type: histogram, value: n, buckets: [1, 1]}", "larger than the one before"),
        ("a: {type: counter, buckets: [1]}", "takes no `buckets`"),
        ("a: {type: gauge}", "needs a `value`"),
        ("", "at least one metric"),
    ] {
        sandbox.write("p.yaml", config(&format!("metrics: {{{metrics}}}")));
        assert_has(&sandbox.refused("check p.yaml", 2), part);
    }
    let histogram = config("metrics: {a: {type: histogram, value: n}}");
    sandbox.write(
        "p.yaml",
        format!("{histogram}\n  more: {{type: prometheus, from: in, metrics: {{a: {{type: counter}}}}}}"),
    );
    assert_has(&sandbox.refused("check p.yaml", 2), "`out` of `p` already has the metric `a`");
    sandbox.write("p.yaml", histogram);
    sandbox.write("q.yaml", config("metrics: {a_sum: {type: counter}}"));
    assert_has(&sandbox.refused("check p.yaml q.yaml", 2), "`out` of `p` already has the metric `a_sum`");
}

#[test]
fn a_variable_cannot_take_a_name_that_check_has_not_seen() {
    let mut sandbox = Sandbox::new();
    sandbox.write("in.jsonl", "");
    sandbox.start(&config("metrics: {a: {type: $kind, value: n}}").replace("factor: 1", "kind: gauge"));
    assert_has(&sandbox.refused("set kind=histogram", 1), "the names of metrics");
}
