//! Loops with real sources and sinks. What needs only the engine is in `tests/pipelines/loops.yaml`.

use crate::support::kafka::Kafka;
use crate::support::web::Server;
use crate::support::*;

fn example(name: &str) -> String {
    std::fs::read_to_string(project(&format!("configs/examples/{name}.yaml"))).unwrap()
}

#[test]
fn every_listed_file_is_read_each_time_it_is_listed_and_a_missing_one_costs_only_itself() {
    let (sandbox, elsewhere) = (Sandbox::new(), Sandbox::new());
    elsewhere.write("secret", "9\n");
    sandbox.write("files.txt", format!("a\nmissing\n{}\nb*\na\n", elsewhere.path("secret").display()));
    for (name, text) in [("a", "1\n2\n"), ("b*", "3\n"), ("bc", "4\n")] {
        sandbox.write(name, text);
    }
    let done = sandbox.run(&example("file-list"), "", 3);
    assert_eq!(column(&done.events(), "number"), [1, 1, 4, 5, 5]);
    assert_has(&done.stderr, "missing");
}

#[test]
fn a_cursor_is_followed_and_encoded() {
    let server = Server::new(|request| match request.head.split(' ').nth(1).unwrap() {
        "/items?after=" => ("200 OK", json!({"items": [{"id": 0}, {"id": 1}], "next": "a&b"}).to_string()),
        "/items?after=a%26b" => ("200 OK", json!({"items": [{"id": 2}]}).to_string()),
        _ => ("400 Bad Request", String::new()),
    });
    let mut sandbox = Sandbox::new();
    sandbox.env.push(("API", server.url.trim_end_matches('/').into()));
    assert_eq!(ids(&sandbox.run(&example("http-cursor"), "", 0).events()), range(3));
}

#[test]
fn files_that_kafka_announces_are_read_and_then_committed() {
    let (kafka, mut sandbox) = (Kafka::shared(), Sandbox::new());
    let topic = kafka.topic(1);
    sandbox.env.extend([("KAFKA_BROKERS", kafka.brokers.clone()), ("TOPIC", topic.clone())]);
    for (name, ids) in [("inbox/a", 0..3), ("inbox/b", 3..5), ("secret", 9..10)] {
        sandbox.write(name, numbered(ids));
    }
    sandbox.start(&example("announced-files"));
    kafka.send(&topic, 0, &["a", "gone", "../secret", "b"].map(|path| format!("{{\"path\":\"{path}\"}}\n")).concat());
    let commits = kafka.commits(&topic, 1);
    until(|| commits() == [4]);
    assert_eq!(ids(&sandbox.events("out.jsonl")), range(5));
    assert_eq!(sandbox.events("dead.jsonl").len(), 2);
}

#[test]
fn a_sink_in_the_block_writes_each_iteration_to_its_own_file() {
    let config = r#"sources: {in: {type: stdin}}
operators:
  each: {type: loop_start, from: in, per: event, init: 'name = rows[0].id', output: '[rows[0], rows[0]]'}
  done: {type: loop_end, from: each, loop: each}
sinks: {out: {type: file, from: each, path: "part-${name}.jsonl"}}"#;
    let sandbox = Sandbox::new();
    sandbox.run(config, numbered(0..40), 0);
    for id in 0..40 {
        assert_eq!(ids(&sandbox.events(&format!("part-{id}.jsonl"))), [id, id]);
    }
}

/// Each of 40 iterations takes a moment, and the state behind the loop numbers what they give.
const SLOW: &str = r#"daemon: {data_dir: data, checkpoint_interval: 10ms}
sources:
  list: {type: file, path: list.jsonl}
  steps: {type: tick, every: 10ms, count: 3}
operators:
  each: {type: loop_start, from: list, init: i = 0, output: 'id = get!(rows, [i, "id"])'}
  mark: {type: map, from: steps, set: {id: $id * 3 + tick, version: 1}}
  done: {type: loop_end, from: mark, loop: each, update: i = i + 1, while: i < length(rows)}
  count: {type: script, from: done, state: '0', script: '.n = state; state = state + 1'}
sinks: {out: {type: file, from: count, path: out.jsonl}}
"#;
const EACH_EVENT: (&str, &str) = ("init: i = 0", "per: event, init: i = 0");

/// Starts one of the two kinds of loop, interrupts it twice, and gives all that came out.
fn interrupted(config: &str, interrupt: fn(&mut Sandbox)) -> Vec<Value> {
    let mut sandbox = Sandbox::new();
    sandbox.write("list.jsonl", numbered(0..40));
    // It stays up once the loop is over, however late the interruption comes.
    let config = config.replace("sources:", "sources:\n  idle: {type: tick, every: 1h}");
    sandbox.write("p.yaml", &config);
    for count in [20, 70] {
        sandbox.resume();
        sandbox.wait_for("out.jsonl", count);
        interrupt(&mut sandbox);
    }
    sandbox.resume();
    until(|| sandbox.node("each")["status"] == "ended");
    sandbox.stop();
    sandbox.events("out.jsonl")
}

#[test]
fn a_stop_falls_between_iterations_and_repeats_nothing() {
    for config in [SLOW.into(), SLOW.replace(EACH_EVENT.0, EACH_EVENT.1)] {
        let events = interrupted(&config, Sandbox::stop);
        assert_eq!((ids(&events), column(&events, "n")), (range(120), range(120)));
    }
}

#[test]
fn after_a_kill_it_goes_on_from_an_iteration_and_state_counts_nothing_twice() {
    for config in [SLOW.into(), SLOW.replace(EACH_EVENT.0, EACH_EVENT.1)] {
        let events = interrupted(&config, |sandbox| {
            until(|| sandbox.metric("state_bytes", &["count"]) > 0.0);
            sandbox.kill();
        });
        assert_eq!(ids(&events), column(&events, "n"));
        assert_eq!(ids(&events).into_iter().collect::<std::collections::BTreeSet<_>>().len(), 120);
    }
}

#[test]
fn a_reload_of_the_block_falls_between_iterations() {
    let (mut sandbox, config) =
        (Sandbox::new(), SLOW.replace(EACH_EVENT.0, EACH_EVENT.1).replace("list.jsonl", "list.jsonl, follow: true"));
    sandbox.write("list.jsonl", numbered(0..30));
    sandbox.start(&config);
    sandbox.output(4);
    assert_has(&sandbox.refused("set id=1", 1), "belongs to a loop");
    sandbox.save("p.yaml", config.replace("version: 1", "version: 2"));
    sandbox.cli("reload");
    sandbox.append("list.jsonl", numbered(30..40));
    let events = sandbox.output(120);
    let versions = column(&events, "version");
    assert_eq!((ids(&events), versions[0], versions[119]), (range(120), 1, 2));
    assert!(versions.chunks(3).all(|iteration| iteration[0] == iteration[2]), "{versions:?}");
}

#[test]
fn a_dead_sink_behind_a_loop_is_mended_in_the_middle_of_an_iteration() {
    let (mut sandbox, server) = (Sandbox::new(), Server::healthy());
    let config = |url: &str| {
        format!(
            "sources: {{once: {{type: tick, every: 1h}}, scan: {{type: file, path: big.jsonl}}}}
operators: {{each: {{type: loop_start, from: once, per: event}}, done: {{type: loop_end, from: scan, loop: each}}}}
sinks: {{out: {{type: http, from: done, url: '{url}', buffer: {{max_size: 64KiB}}}}}}"
        )
    };
    sandbox.write("big.jsonl", padded(0..40_000));
    sandbox.start(&config(&format!("http://127.0.0.1:{}", free_port())));
    sandbox.wait_for_error("out", "refused");
    sandbox.save("p.yaml", config(&server.url));
    sandbox.cli("reload");
    until(|| sandbox.metric("events_out_total", &["node=\"out\"", "port=\"out\""]) == 40_000.0);
    assert_eq!(ids(&server.taken()), range(40_000));
}

#[test]
fn a_loop_that_never_ends_stops_at_its_limit() {
    let config = "sources: {once: {type: inline, events: [{}]}}
operators: {each: {type: loop_start, from: once, max_iterations: 500, output: rows}, done: {type: loop_end, from: each, loop: each, while: true}}
sinks: {out: {type: stdout, from: done}}";
    let done = Sandbox::new().run(config, "", 3);
    assert_eq!(done.events().len(), 500);
    assert_has(&done.stderr, "has not ended after 500 iterations");
}

#[test]
fn rows_that_a_loop_passes_on_keep_their_bytes() {
    let rows = "{\"z\":1.10,\"big\":123456789012345678901234567890}\n{\"b\":5.0,\"a\":[3e2]}\n";
    let config = |codec: &str, per: &str| {
        format!(
            "sources: {{in: {{type: file, path: in.jsonl, codec: {codec}}}}}
operators: {{each: {{type: loop_start, from: in, per: {per}, output: rows}}, done: {{type: loop_end, from: each, loop: each}}}}
sinks: {{out: {{type: stdout, from: done}}}}"
        )
    };
    let sandbox = Sandbox::new();
    sandbox.write("in.jsonl", rows);
    for per in ["input", "event"] {
        assert_eq!(sandbox.run(&config("json", per), "", 0).stdout, rows);
        assert_has(&sandbox.run(&config("bytes", per), "", 3).stderr, "a row is opaque bytes");
    }
}
