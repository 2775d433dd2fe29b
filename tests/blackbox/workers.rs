//! Stateless operators run on the workers wherever they stand, and events keep their order.

use crate::support::*;

#[test]
fn events_keep_their_order_behind_two_sources_and_behind_state() {
    let sandbox = Sandbox::new();
    sandbox.write("a.jsonl", padded(0..20_000));
    sandbox.write("b.jsonl", padded(20_000..40_000));
    let config = r#"daemon: {workers: 4}
sources: {a: {type: file, path: a.jsonl}, b: {type: file, path: b.jsonl}}
operators:
  both: {type: map, from: [a, b], set: {half: 'CASE WHEN id < 20000 THEN 0 ELSE 1 END'}}
  count:
    type: script
    from: both
    state: '{"n": 0}'
    script: "state.n = state.n + 1\n.n = state.n"
    finish: 'emit({"id": 40000, "half": 2, "n": state.n + 1})'
  slim: {type: sql, query: 'SELECT id, half, n FROM "count"'}
sinks: {out: {type: stdout, from: slim}}"#;
    let events = sandbox.run(config, "", 0).events();
    assert!(column(&events, "n").into_iter().eq(1..=40_001));
    for half in [0, 1] {
        let own: Vec<_> = events.iter().filter(|event| event["half"] == half).cloned().collect();
        assert!(ids(&own).into_iter().eq(half * 20_000..(half + 1) * 20_000));
    }
}

#[test]
fn the_large_output_of_a_stateful_operator_goes_to_a_worker() {
    let mut sandbox = Sandbox::new();
    sandbox.write("in.jsonl", numbered(0..1));
    sandbox.start(
        r#"daemon: {workers: 2}
sources: {logs: {type: file, path: in.jsonl, follow: true}}
operators:
  grow: {type: script, from: logs, state: '{"n": 0}', script: "state.n = state.n + 1\n.text = \"x\" * 100000"}
  shrink: {type: map, from: grow, remove: [text]}
sinks: {out: {type: file, from: shrink, path: out.jsonl}}"#,
    );
    assert_eq!(ids(&sandbox.output(1)), [0]);
    // The workers start with their first job, and the one chunk was too small to be that.
    let threads = std::fs::read_dir(format!("/proc/{}/task", sandbox.pid().as_raw_pid())).unwrap();
    let mut names = threads.filter_map(|thread| std::fs::read_to_string(thread.ok()?.path().join("comm")).ok());
    assert!(names.any(|name| name == "worker\n"));
}

#[test]
fn a_branch_that_has_been_idle_takes_events_and_ends() {
    let mut sandbox = Sandbox::new();
    sandbox.write("busy.jsonl", "");
    sandbox.write("idle.jsonl", "");
    let filters: String =
        (0..100).map(|n| format!("  f{}: {{type: filter, from: f{n}, where: id >= 0}}\n", n + 1)).collect();
    sandbox.start(&format!(
        "sources:
  busy: {{type: file, path: busy.jsonl, follow: true}}
  f0: {{type: file, path: idle.jsonl, follow: true}}
operators:
{filters}  last: {{type: script, from: f100, state: '{{\"n\": 0}}', script: 'state.n = state.n + 1', finish: 'emit({{\"id\": state.n}})'}}
sinks: {{out: {{type: file, from: [busy, last], path: out.jsonl}}}}"
    ));
    for id in 0..6 {
        sandbox.append(if id == 4 { "idle.jsonl" } else { "busy.jsonl" }, numbered(id..id + 1));
        sandbox.output(id as usize + 1);
    }
    sandbox.stop();
    assert_eq!(ids(&sandbox.output(7)), [0, 1, 2, 3, 4, 5, 1]);
}

#[test]
fn events_that_pass_state_on_one_of_two_ways_are_not_late_where_the_ways_meet() {
    let sandbox = Sandbox::new();
    let pad = "x".repeat(100);
    let line = |id: u64| format!("{{\"id\":{id},\"ts\":{},\"pad\":\"{pad}\"}}\n", id * 10);
    sandbox.write("in.jsonl", (0..40_000).map(line).collect::<String>());
    // The lateness covers one read of 512 KiB, and not two.
    let config = "daemon: {workers: 4}
sources: {logs: {type: file, path: in.jsonl}}
operators:
  odd: {type: filter, from: logs, where: id % 2 = 1}
  limited: {type: throttle, from: odd, rate: 1000000}
  both: {type: map, from: [limited, odd.unmatched], remove: [pad]}
  counts:
    type: sql
    lateness: 45s
    query: SELECT count(*) AS n FROM TABLE(TUMBLE(TABLE \"both\", DESCRIPTOR(ts), INTERVAL '1' SECOND)) GROUP BY window_start, window_end
sinks: {out: {type: stdout, from: counts}}";
    assert_eq!(column(&sandbox.run(config, "", 0).events(), "n"), [100; 400]);
}
