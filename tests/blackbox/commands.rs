//! The command line: exit statuses, settings, and finding the daemon.

use crate::support::*;

const COPY: &str = "{sources: {in: {type: stdin}}, sinks: {out: {type: stdout, from: in}}}";

#[test]
fn toml_and_json_mean_what_yaml_does() {
    let sandbox = Sandbox::new();
    let toml = "[variables]\nMin = 1\n[sources.in]\ntype = 'stdin'\n[operators.f]\ntype = 'filter'\nfrom = 'in'\nwhere = 'id > $Min'\n";
    sandbox.write("a.TOML", format!("{toml}[sinks]\nout = {{ type = 'stdout', from = ['f'] }}"));
    let filter = json!({"type": "filter", "from": "in", "where": "id > $Min"});
    let (sources, sinks) = (json!({"in": {"type": "stdin"}}), json!({"out": {"type": "stdout", "from": "f"}}));
    sandbox.write(
        "b.json",
        json!({"variables": {"Min": 1}, "sources": sources, "operators": {"f": filter}, "sinks": sinks}).to_string(),
    );
    for file in ["a.TOML", "b.json"] {
        assert_eq!(ids(&sandbox.call(&["run", file], numbered(0..4), 0).events()), [2, 3]);
        assert_eq!(ids(&sandbox.call(&["run", file, "--set", "Min=2"], numbered(0..4), 0).events()), [3]);
    }
    assert_has(&sandbox.refused("run a.TOML --set min=2", 2), "did you mean `Min`");
    assert_has(&sandbox.refused("check a.TOML b.json", 2), "already has standard input");
}

#[test]
fn the_exit_status_tells_what_went_wrong() {
    let sandbox = Sandbox::new();
    let done = sandbox.run(COPY, "{\"id\":0}\n{oops\n{\"id\":1}\n", 3);
    assert_eq!(ids(&done.events()), [0, 1]);
    assert_has(&done.stderr, "p/in[1]: line 2: invalid JSON at byte 2");
    assert_has(&sandbox.run(&COPY.replace("stdin", "file, path: gone.jsonl"), "", 1).stderr, "no file matches");
    assert_has(&sandbox.run("", "", 2).stderr, "p.yaml: error: the file is empty");
    assert_has(&sandbox.refused("run missing.yaml", 2), "missing.yaml: error: cannot read the file");
    assert_has(&sandbox.refused("status", 1), "no daemon answers");
    assert_has(&sandbox.refused("set min", 2), "NAME=VALUE");
    sandbox.write("p.yaml", COPY);
    assert_has(&sandbox.refused("run p.yaml --workers none", 2), "`workers`: expected a whole number");
}

#[test]
fn a_flood_of_bad_lines_is_logged_in_a_few() {
    let done = Sandbox::new().run(COPY, "\u{1b}[2Jbad\n".repeat(10_000), 3);
    assert!(done.stderr.lines().count() < 10 && !done.stderr.contains('\u{1b}'), "{}", done.stderr);
    assert_has(&done.stderr, "9995 more events went to `in.err`");
}

#[test]
fn a_reader_that_leaves_ends_the_run() {
    let sandbox = Sandbox::new();
    sandbox.write("p.yaml", COPY.replace("stdin", "tick, every: 1ms"));
    let said =
        succeed(sandbox.command("sh").args(["-c", "{ \"$0\" run p.yaml; echo status $? >&2; } | head -n 1", BINARY]));
    for part in ["{\"tick\":0,\"time\":\"", "closed by its reader", "status 1"] {
        assert_has(&said, part);
    }
}

#[test]
fn order_survives_any_number_of_workers() {
    let sandbox = Sandbox::new();
    sandbox.write("in.jsonl", padded(0..60_000));
    let map = "operators: {m: {type: map, from: in, remove: [pad]}}, sinks";
    sandbox.write(
        "p.yaml",
        COPY.replace("stdin", "file, path: in.jsonl").replace("from: in", "from: m").replace("sinks", map),
    );
    for workers in [1, 7] {
        assert!(sandbox.cli(&format!("run p.yaml --workers {workers}")) == numbered(0..60_000));
    }
}

#[test]
fn flags_go_before_the_environment_and_that_before_the_file() {
    let mut sandbox = Sandbox::new();
    sandbox.write("conf/daemon.yaml", "daemon: {data_dir: from-file, log_format: json, operator_names: full}");
    sandbox.write("conf/p.yaml", COPY.replace("stdin", "stdin, codec: json"));
    let line = parse_lines(&sandbox.call(&["run", "conf"], "bad\n", 3).stderr).remove(0);
    assert_eq!([&line["level"], &line["pipeline"], &line["operator"]], ["WARN", "p", "[1]:StdinSource(codec=[json])"]);
    sandbox.env.push(("HEADGATE_DATA_DIR", "from-env".into()));
    sandbox.cli("run conf");
    sandbox.cli("run conf --data-dir from-flag");
    for folder in ["conf/from-file", "from-env", "from-flag"] {
        assert!(sandbox.path(folder).join("p.sqlite").exists());
    }
}

#[test]
fn commands_find_the_default_socket_and_a_second_run_does_without() {
    let mut sandbox = Sandbox::new();
    sandbox.env = vec![("XDG_RUNTIME_DIR", sandbox.path("").display().to_string())];
    sandbox.start(&COPY.replace("stdin", "tick").replace("stdout", "discard"));
    sandbox.write("q.yaml", COPY);
    assert_has(&sandbox.call(&["run", "q.yaml"], "{}", 0).stderr, "commands cannot reach this run");
    assert_has(&sandbox.cli("status"), "running");
    assert_has(&sandbox.refused("run q.yaml --socket headgate/headgate.sock", 1), "cannot listen on the socket");
    sandbox.kill();
    sandbox.resume();
    assert_has(&sandbox.cli("status"), "running");
}

#[test]
fn set_finds_its_pipeline_or_asks() {
    let mut sandbox = Sandbox::new();
    let config = "{variables: {shared: 0, NAME: 0}, sources: {t: {type: tick}}, operators: {f: {type: filter, from: t, where: $shared = $NAME}}}";
    for name in ["p", "q"] {
        sandbox.write(&format!("conf/{name}.yaml"), config.replace("NAME", name));
    }
    sandbox.launch(sandbox.command(BINARY).args(["run", "conf"]));
    sandbox.cli("set q=2");
    assert_has(&sandbox.refused("set shared=1", 1), "`p` or `q`; choose one with `--pipeline`");
    assert_has(&sandbox.refused("set shaerd=1", 1), "did you mean `shared`");
    sandbox.cli("set shared=1 --pipeline p --node f");
    let variables: Vec<Value> = serde_json::from_str(&sandbox.cli("vars --json")).unwrap();
    assert_eq!(column(&variables, "value"), [0, 1, 2, 0]);
}

#[test]
#[ignore = "needs script"]
fn a_finite_run_on_a_terminal_ends_with_a_summary() {
    let sandbox = Sandbox::new();
    sandbox.write("p.yaml", COPY.replace("stdin", "tick, count: 3, every: 1ms").replace("stdout", "discard"));
    let shown =
        succeed(sandbox.command("script").env("BINARY", BINARY).args(["-qec", "\"$BINARY\" run p.yaml", "/dev/null"]));
    for part in ["out[2]    out   ended   3   3    0", "3 events read in"] {
        assert_has(&shown, part);
    }
}
