//! Scripts in a running daemon. What needs only the engine is in `tests/pipelines/scripts.yaml`.

use std::io::Write;
use std::net::TcpStream;

use crate::support::*;

fn following(node: &str) -> String {
    format!(
        "daemon: {{data_dir: data, checkpoint_interval: 20ms}}
sources: {{in: {{type: file, path: in.jsonl, follow: true}}}}
operators:
  count: {{type: script, from: in, {node}}}
sinks: {{out: {{type: file, from: count, path: out.jsonl}}}}"
    )
}

/// Sends one more event, and gives what it became.
fn next(sandbox: &Sandbox, user: &str) -> Value {
    let count = sandbox.events("out.jsonl").len() + 1;
    sandbox.append("in.jsonl", format!("{{\"user\":\"{user}\"}}\n"));
    sandbox.output(count).remove(count - 1)
}

#[test]
fn state_outlasts_a_kill_and_an_edit_that_it_fits() {
    let config =
        following(r#"key: user, state: '{"n": 0, "since": now()}', script: 'state.n = state.n + 1; .n = state.n'"#);
    let mut sandbox = Sandbox::new();
    sandbox.start(&config);
    assert_eq!(["a", "a", "b"].map(|user| next(&sandbox, user)["n"].clone()), [1, 2, 1]);
    sandbox.checkpointed();
    sandbox.kill();
    sandbox.resume();
    assert_eq!(next(&sandbox, "a")["n"], 3);

    let edited = config
        .replace(r#""n": 0"#, r#""n": 0.0, "new": "x""#)
        .replace(".n = state.n'", ".all = [state.n, state.new, is_timestamp(state.since)]'");
    sandbox.save("p.yaml", &edited);
    sandbox.cli("reload");
    assert_eq!(next(&sandbox, "a")["all"], json!([4.0, "x", true]));

    sandbox.save("p.yaml", edited.replace("key: user", "key: upper(user)"));
    assert_has(&sandbox.refused("reload", 1), "another `key`");
    sandbox.save("p.yaml", following(r#"key: user, state: '{"n": "none"}', script: '.n = state.n'"#));
    assert_has(&sandbox.refused("reload", 1), "`state.n` must be string, found float");
    assert_eq!(next(&sandbox, "b")["all"][0], 2.0);
    sandbox.cli("reload --reset-state count");
    assert_eq!(next(&sandbox, "a")["n"], "none");
}

#[test]
fn a_script_file_is_watched_and_its_errors_point_into_it() {
    let mut sandbox = Sandbox::new();
    sandbox.write("count.yaml", "state: '0'\nscript: |\n  state = state + 1\n  .n = state\n");
    sandbox.start(&following("script_file: count.yaml"));
    assert_eq!(next(&sandbox, "a")["n"], 1);
    sandbox.save("count.yaml", "state: '0'\nscript: |\n  state = state + 1\n  .n = stat\n");
    sandbox.logs("count.yaml:4:8: error: `script`: call to undefined variable");
    assert_eq!(next(&sandbox, "a")["n"], 2);
    sandbox.save("count.yaml", "state: '0'\nscript: |\n  state = state + 10\n  .n = state\n");
    until(|| sandbox.metric("config_reloads_total", &["ok"]) == 1.0);
    assert_eq!(next(&sandbox, "a")["n"], 12);
}

#[test]
fn nodes_share_a_remap_program_in_a_folder_of_pipelines() {
    let sandbox = Sandbox::new();
    sandbox.write("remap.vrl", "# As written for Vector.\n. = parse_key_value!(.message)\n.took = to_float!(del(.ms)) / 1000\nif .level == \"debug\" { abort }\n");
    sandbox.write("other.yaml", "script: .other = true\n");
    sandbox.write(
        "p.yaml",
        "sources: {in: {type: stdin, codec: text}}
operators: {a: {type: script, from: in, script_file: remap.vrl}, b: {type: script, from: a, script_file: other.yaml}}
sinks: {out: {type: stdout, from: b}}",
    );
    let done = sandbox.call(&["run", "."], "level=info ms=250\nlevel=debug ms=1\nlevel=info ms=slow\n", 3);
    assert_eq!(done.events(), [json!({"level": "info", "took": 0.25, "other": true})]);
    assert_has(&done.stderr, "script, line 3: to_float");
}

#[test]
fn a_whole_number_default_refuses_a_fraction_and_aborts_are_counted() {
    let mut sandbox = Sandbox::new();
    sandbox.start(&following(r#"variables: {step: 1}, script: 'if .user == "b" { abort }; .n = $step + 1'"#));
    assert_has(&sandbox.refused("set step=1.5", 1), "`$step` must be integer");
    sandbox.cli("set step=4.0");
    sandbox.append("in.jsonl", "{\"user\":\"b\"}\n");
    assert_eq!(next(&sandbox, "a")["n"].to_string(), "5");
    assert_eq!(sandbox.metric("events_dropped_total", &["abort"]), 1.0);
}

#[test]
fn a_result_that_is_no_event_or_a_panic_in_a_function_costs_only_that_event() {
    let config = r#"sources: {in: {type: stdin}}
operators:
  s:
    type: script
    from: in
    script: |
      if .id == 0 { .x = to_float!(.big) * to_float!(.big) }
      if .id == 1 { .x = "ab" * to_int!(.times) }
      if .id == 4 { .x = format_number(float!(.big)) }
      if .id == 2 { for_each(array!(.list)) -> |_, _| { .x = [.x] } }
sinks: {out: {type: stdout, from: s}, dead: {type: file, from: s.err, path: dead.jsonl}}"#;
    let events = [
        json!({"id": 0, "big": 1e300}),
        json!({"id": 1, "times": i64::MAX}),
        json!({"id": 2, "list": vec![0; 130]}),
        json!({"id": 3}),
        json!({"id": 4, "big": 1e300}),
    ];
    let sandbox = Sandbox::new();
    assert_eq!(ids(&sandbox.run(config, events.map(|event| format!("{event}\n")).concat(), 0).events()), [3]);
    let dead = sandbox.text("dead.jsonl");
    for why in ["inf is not a number", "longer than 64 MiB", "could not cope", "deeper than 128"] {
        assert_has(&dead, why);
    }
}

#[test]
fn feedback_through_a_handler_never_deadlocks_and_the_run_ends() {
    let config = "sources: {in: {type: stdin}}
operators:
  first: {type: script, from: {in: in, back: second}, state: '0', script_for: {back: state = state + 1}, script: ., finish: 'emit({\"id\": state})'}
  second: {type: filter, from: first, where: id % 2 = 0}
sinks: {out: {type: stdout, from: first, buffer: {max_size: 1KiB}}}";
    assert_eq!(ids(&Sandbox::new().run(config, padded(0..20_000), 0).events()), [range(20_000), vec![10_000]].concat());
}

#[test]
fn two_daemons_move_quota_to_the_busier_one_and_its_sum_holds() {
    let ports = [(); 4].map(|()| free_port().to_string());
    let mut daemons = [0, 1].map(|side| {
        let mut sandbox = Sandbox::new();
        let settings = [
            ("TRAFFIC_PORT", &*ports[side]),
            ("OWN_PORT", &ports[2 + side]),
            ("OTHER_PORT", &ports[3 - side]),
            ("EVERY", "200ms"),
        ];
        sandbox.env.extend(settings.map(|(name, value)| (name, value.to_owned())));
        sandbox.start(&std::fs::read_to_string(project("configs/examples/quota-balancing.yaml")).unwrap());
        (TcpStream::connect(format!("127.0.0.1:{}", ports[side])).unwrap(), sandbox)
    });
    let quota = |sandbox: &Sandbox| column(&sandbox.events("quotas.jsonl"), "quota").pop().unwrap_or(50);
    for loads in [[80, 20], [20, 80]] {
        until(|| {
            for ((traffic, _), load) in daemons.iter_mut().zip(loads) {
                traffic.write_all(numbered(0..load / 10).as_bytes()).unwrap();
            }
            pause(10);
            let quotas = daemons.each_ref().map(|(_, sandbox)| quota(sandbox));
            quotas[0].abs_diff(loads[0]) <= 3 && quotas[0] + quotas[1] == 100
        });
    }
}

#[test]
fn a_comment_ends_with_its_line_also_where_that_is_a_lone_carriage_return() {
    let sandbox = Sandbox::new();
    sandbox.write("s.vrl", "# a comment\r.a = 1\r");
    let config = "sources: {i: {type: stdin}}
operators: {s: {type: script, from: i, script_file: s.vrl}}
sinks: {o: {type: stdout, from: s}}";
    assert_eq!(sandbox.run(config, "{}", 0).events(), [json!({"a": 1})]);
}

#[test]
fn a_forgotten_key_is_counted_and_the_first_is_logged() {
    let mut sandbox = Sandbox::new();
    sandbox.start(&following(
        "key: user, variables: {ttl: 1h}, ttl: $ttl, max_keys: 1, when_full: evict, state: '0', script: 'state = state + 1'",
    ));
    let forgotten = |reason| sandbox.metric("keys_forgotten_total", &[reason]);
    for user in ["a", "b", "c"] {
        next(&sandbox, user);
    }
    assert_eq!([forgotten("evict"), forgotten("ttl")], [2.0, 0.0]);
    sandbox.cli("set ttl=1ms");
    until(|| forgotten("ttl") == 1.0);
    for option in ["`ttl` has forgotten a key", "`when_full: evict` has forgotten a key"] {
        assert_eq!(sandbox.text("log").matches(option).count(), 1);
    }
}

#[test]
fn each_reason_for_a_drop_has_its_series_before_the_first_drop() {
    let mut sandbox = Sandbox::new();
    sandbox.start(
        "sources: {in: {type: file, path: in.jsonl, follow: true}}
operators:
  first: {type: script, from: {in: in, back: second}, script_for: {back: 'null'}, script: 'if .a == 1 { abort }'}
  second: {type: filter, from: first, where: a = 2}
  sums: {type: sql, query: 'SELECT a, count(*) AS n FROM second GROUP BY a'}
  total: {type: sql, query: 'SELECT sum(n) AS n FROM sums'}
sinks: {out: {type: discard, from: total}}",
    );
    let expected = [
        ("in", "unlinked_err"),
        ("first", "abort"),
        ("first", "after_end"),
        ("second", "damaged"),
        ("total", "forgotten_key"),
        ("out", "buffer_full"),
        ("out", "damaged"),
    ];
    let metrics = sandbox.metrics();
    for (node, reason) in expected {
        let parts = ["events_dropped_total{".into(), format!("node=\"{node}\""), format!("reason=\"{reason}\"")];
        let is_wanted = |line: &str| parts.iter().all(|part| line.contains(part)) && line.ends_with(" 0");
        assert!(metrics.lines().any(is_wanted), "{node} lacks {reason}:\n{metrics}");
    }
}
