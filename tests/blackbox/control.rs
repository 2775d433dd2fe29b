//! The control port.

use crate::support::*;

const FILTERED: &str = "
variables: {min: 0}
sources: {logs: {type: file, path: in.jsonl, follow: true}, knobs: {type: file, path: knobs.jsonl, follow: true}}
operators: {big: {type: filter, from: logs, control: knobs, where: id >= $min}}
sinks: {out: {type: file, from: big, path: out.jsonl}, dead: {type: file, from: big.err, path: dead.jsonl}}";

#[test]
fn data_waits_for_a_followed_control_file_and_a_refusal_costs_only_itself() {
    let mut sandbox = Sandbox::new();
    sandbox.write("in.jsonl", numbered(0..10));
    sandbox.write("knobs.jsonl", "{\"min\":1}\n".repeat(20_000) + "{\"min\":\"8\"}\n{\"min\":\"many\",\"other\":1}\n");
    sandbox.start(FILTERED);
    assert_eq!(ids(&sandbox.output(2)), [8, 9]);
    let refusal = sandbox.wait_for("dead.jsonl", 1).remove(0);
    assert_has(refusal["error"].as_str().unwrap(), "$min: expected a number");
    assert_eq!([&refusal["event"]["min"], &sandbox.variable("other")], [&json!("many"), &Value::Null]);
    sandbox.append("knobs.jsonl", "{\"min\":11}\n");
    until(|| sandbox.variable("min") == 11);
    sandbox.append("in.jsonl", numbered(10..12));
    assert_eq!(ids(&sandbox.output(3)), [8, 9, 11]);
}

#[test]
fn a_node_without_a_value_pauses_and_loses_nothing() {
    let mut sandbox = Sandbox::new();
    sandbox.write("in.jsonl", numbered(0..5));
    sandbox.start(&FILTERED.replace("variables: {min: 0}", ""));
    sandbox.logs("node `big` is paused: no value has arrived for $min");
    assert_eq!(sandbox.node("big")["status"], "paused");
    sandbox.cli("set min=2");
    assert_eq!(ids(&sandbox.output(3)), [2, 3, 4]);
    sandbox.cli("unset min");
    sandbox.append("in.jsonl", numbered(5..7));
    until(|| sandbox.node("big")["status"] == "paused");
    sandbox.cli("set min=6");
    assert_eq!(ids(&sandbox.output(4)), [2, 3, 4, 6]);
}

#[test]
fn a_finite_run_fails_for_a_name_that_never_arrives_and_warns_of_an_overwrite() {
    let (sandbox, config) = (Sandbox::new(), FILTERED.replace("variables: {min: 0}", "").replace(", follow: true", ""));
    sandbox.write("in.jsonl", numbered(0..5));
    sandbox.write("knobs.jsonl", "{\"max\":1}\n");
    assert_has(&sandbox.run(&config, "", 1).stderr, "node `big` (Filter[3]): no value has arrived for $min");
    sandbox.write("knobs.jsonl", "{\"min\":1}\n{\"min\":2}\n{\"min\":4}\n");
    assert_eq!(sandbox.run(&config, "", 0).stderr.matches("overwrote $min before its first use").count(), 1);
    assert_eq!(ids(&sandbox.output(1)), [4]);
}

const SELF_FED: &str = "
sources: {in: {type: stdin}}
operators:
  last: {type: filter, from: in, where: last IS NOT NULL}
  tail: {type: filter, from: in, control: last, where: id >= $last - 2 OR id = 0}
sinks: {out: {type: stdout, from: tail}}";

#[test]
fn one_file_feeds_a_value_and_the_filter_that_uses_it() {
    let sandbox = Sandbox::new();
    sandbox.write("in.jsonl", padded(0..100_000) + "{\"last\":99999}\n");
    let config = SELF_FED.replace("stdin", "file, path: in.jsonl");
    assert_eq!(ids(&sandbox.run(&config, "", 0).events()), [0, 99_997, 99_998, 99_999]);
    sandbox.write("in.jsonl", padded(0..200_000));
    assert_has(
        &sandbox.run(&config.replace("control:", "max_spill: 1MiB, control:"), "", 1).stderr,
        "have reached max_spill",
    );
}

#[test]
fn held_events_are_in_checkpoints() {
    let mut sandbox = Sandbox::new();
    sandbox.write("in.jsonl", padded(0..80_000));
    let config =
        SELF_FED.replace("stdin", "file, path: in.jsonl, follow: true").replace("stdout", "file, path: out.jsonl");
    sandbox.start(&format!("daemon: {{data_dir: data, checkpoint_interval: 50ms}}{config}"));
    until(|| sandbox.node("last")["in"]["in"] == 80_000);
    sandbox.checkpointed();
    sandbox.kill();
    sandbox.write("in.jsonl", "{\"last\":79999}\n");
    sandbox.resume();
    assert_eq!(ids(&sandbox.output(4)), [0, 79_997, 79_998, 79_999]);
}

#[test]
fn a_control_link_can_close_a_cycle() {
    let mut sandbox = Sandbox::new();
    sandbox.write("in.jsonl", numbered(5..6));
    sandbox.start(
        "variables: {highest: 0}
sources: {logs: {type: file, path: in.jsonl, follow: true}}
operators:
  record: {type: filter, from: logs, control: note, where: id > $highest}
  note: {type: map, from: record, set: {highest: id}}
sinks: {out: {type: file, from: record, path: out.jsonl}}",
    );
    until(|| sandbox.variable("highest") == 5);
    sandbox.append("in.jsonl", numbered(3..7));
    assert_eq!(ids(&sandbox.output(2)), [5, 6]);
}

#[test]
fn sources_and_sinks_bind_too_and_a_value_stays_inside_its_path() {
    let mut sandbox = Sandbox::new();
    sandbox.write("logs/a.jsonl", numbered(0..1));
    sandbox.write("logs/[b].jsonl", numbered(1..2));
    sandbox.write("logs/b.jsonl", numbered(7..8));
    sandbox.write("secret", numbered(9..10));
    std::os::unix::fs::symlink(sandbox.path("secret"), sandbox.path("logs/link")).unwrap();
    sandbox.start(
        "variables: {file: logs/a.jsonl, day: mon}
sources: {logs: {type: file, path: $file, root: logs, follow: true}}
sinks: {out: {type: file, from: logs, path: 'out/${day}.jsonl'}}",
    );
    assert_eq!(ids(&sandbox.wait_for("out/mon.jsonl", 1)), [0]);
    assert_has(&sandbox.refused("set file=logs/../secret", 1), "outside `root`");
    assert_has(&sandbox.refused("set day=../x", 1), "may not be empty or hold `/` or `..`");
    sandbox.cli("set file=logs/link");
    sandbox.wait_for_error("logs", "leads outside `root`");
    sandbox.cli("set file=logs/[b].jsonl day=tue");
    sandbox.wait_for("out/tue.jsonl", 1);
    sandbox.stop();
    assert_eq!([sandbox.text("out/mon.jsonl"), sandbox.text("out/tue.jsonl")], [numbered(0..1), numbered(1..2)]);
}

#[test]
fn a_value_is_never_rounded_or_respelt() {
    let (mut sandbox, wide) = (Sandbox::new(), "123456789012345678901234567890");
    sandbox.write("knobs.jsonl", format!("{{\"wanted\":[{wide}]}}\n"));
    sandbox.write("in.jsonl", format!("{{\"id\":{}1}}\n{{\"id\":{wide}}}\n", &wide[..29]));
    sandbox.start(
        &FILTERED
            .replace("min: 0", "min: 0, zip: '01234'")
            .replace("id >= $min", "'id IN ($wanted) AND $min < length($zip)'"),
    );
    until(|| sandbox.text("out.jsonl") == format!("{{\"id\":{wide}}}\n"));
    for text in ["1.10", "1e3", wide] {
        sandbox.cli(&format!("set zip={text}"));
        assert_eq!(sandbox.variable("zip"), text);
    }
    assert_has(&sandbox.refused(&format!("set min={wide}"), 1), "expected a number");
}

#[test]
fn one_key_of_an_object_changes_and_the_rest_stay() {
    let mut sandbox = Sandbox::new();
    sandbox.start(
        &FILTERED.replace("min: 0", "limits: {acme: 1, other: 2}").replace("id >= $min", "'id >= $limits[tenant]'"),
    );
    std::thread::scope(|scope| {
        let sandbox = &sandbox;
        for key in 0..6 {
            scope.spawn(move || sandbox.cli(&format!("set limits.k{key}={key}")));
        }
    });
    sandbox.cli("unset limits.other");
    assert_eq!(sandbox.variable("limits"), json!({"acme": 1, "k0": 0, "k1": 1, "k2": 2, "k3": 3, "k4": 4, "k5": 5}));
}

#[test]
fn written_values_outlast_reloads_and_restarts_and_reach_new_nodes() {
    let mut sandbox = Sandbox::new();
    let config = format!("daemon: {{data_dir: data}}{}", FILTERED.replace("min: 0", "min: 0, tag: none"));
    sandbox.write("knobs.jsonl", "{\"tag\":\"blue\"}\n");
    sandbox.start(&config);
    sandbox.cli("set min=5");
    sandbox.kill();
    sandbox.resume();
    until(|| sandbox.variable("tag") == "blue");
    let added = "operators: {new: {type: map, from: big, control: knobs, set: {tag: $tag, min: $min}}, ";
    sandbox.save(
        "p.yaml",
        config.replace("min: 0", "min: 1").replace("from: big,", "from: new,").replace("operators: {", added),
    );
    assert_has(&sandbox.refused("reload", 0), "the default of $min was edited, but a value that was set");
    sandbox.append("in.jsonl", numbered(4..6));
    assert_eq!(sandbox.output(1), [json!({"id": 5, "tag": "blue", "min": 5})]);
    sandbox.cli("unset min");
    sandbox.kill();
    sandbox.resume();
    assert_eq!([sandbox.variable("min"), sandbox.variable("tag")], [json!(1), json!("blue")]);
}

#[test]
fn a_write_to_one_key_copies_no_secret_and_invents_no_key() {
    let mut sandbox = Sandbox::new();
    sandbox.env.push(("PASSWORD", "pa\"ss word".into()));
    sandbox.start(
        "variables: {login: {password: '${env:PASSWORD}', tries: 1}, limits: {a: 1}}
sources: {logs: {type: file, path: in.jsonl, follow: true}}
operators: {m: {type: map, from: logs, set: {a: $limits, b: '$login[''password''] + 1'}}}
sinks: {out: {type: discard, from: m}}",
    );
    assert_has(&sandbox.refused("set login.tries=2", 1), "the default holds a secret");
    assert_eq!(sandbox.variable("login"), json!({"password": "${env:PASSWORD}", "tries": 1}));
    assert_has(&sandbox.refused("unset limits.no.such", 1), "there is no such key");
    assert_has(&sandbox.refused("set @time=1 limits.a=2", 2), "takes no `@time`");
    assert_eq!(sandbox.variable("limits"), json!({"a": 1}));
}

#[test]
fn a_reload_keeps_a_variable_to_its_kind_and_tells_of_values_that_it_has_missed() {
    let mut sandbox = Sandbox::new();
    let config = "variables: {v: 1}
sources: {logs: {type: tick, every: 1h}, knobs: {type: file, path: knobs.jsonl, follow: true}}
operators: {m: {type: map, from: logs, set: {v: $v}}}
sinks: {out: {type: file, from: knobs, path: out.jsonl}, rest: {type: discard, from: m}}";
    sandbox.write("knobs.jsonl", "{\"v\":7}\n");
    sandbox.start(config);
    sandbox.output(1);
    sandbox.cli("set v=5");
    sandbox.save("p.yaml", config.replace("v: 1", "v: [a]"));
    assert_has(&sandbox.refused("reload", 1), "expected a list like its default, found 5; unset the written value");
    sandbox.save("p.yaml", config.replace("from: logs,", "from: logs, control: knobs,"));
    sandbox.logs("node `m` gets only the control messages that `knobs` sends from now on");
}

#[test]
fn a_sink_with_a_root_writes_nowhere_else() {
    let (sandbox, elsewhere) = (Sandbox::new(), Sandbox::new());
    let config = "variables: {to: out/a/b.jsonl}
sources: {in: {type: inline, events: [{id: 1}]}}
sinks: {out: {type: file, from: in, path: $to, root: out}}";
    sandbox.run(config, "", 0);
    assert_eq!(ids(&sandbox.events("out/a/b.jsonl")), [1]);
    assert_has(&sandbox.refused("run p.yaml --set to=out/../b.jsonl", 2), "is outside `root`");
    std::os::unix::fs::symlink(elsewhere.path(""), sandbox.path("out/link")).unwrap();
    assert_has(&sandbox.refused("run p.yaml --set to=out/link/new/b.jsonl", 1), "it leads outside `root`");
    assert!(!elsewhere.path("new").exists());
}
