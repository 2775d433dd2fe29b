//! `diff` and `shadow`.

use crate::support::*;

fn config(operators: &str) -> String {
    format!(
        "daemon: {{data_dir: data}}
variables: {{most: 1000000}}
sources: {{logs: {{type: file, path: in.jsonl, follow: true}}}}
operators: {{{operators}}}
sinks: {{out: {{type: file, from: last, path: out.jsonl}}}}"
    )
}

fn counting(statement: &str) -> String {
    config(&format!(
        "last: {{type: script, from: logs, state: '{{\"n\": 0}}', script: 'state.n = state.n + 1; .n = state.n; {statement}'}}"
    ))
}

fn started(config: &str) -> Sandbox {
    let mut sandbox = Sandbox::new();
    sandbox.tally(1, "plugins/tally.so");
    sandbox.write("in.jsonl", numbered(0..100));
    sandbox.start(config);
    sandbox.output(1);
    sandbox
}

/// The report on a candidate, which is in a folder of its own.
#[track_caller]
fn shadow(sandbox: &Sandbox, candidate: &str, flags: &str, status: i32) -> Value {
    sandbox.write("drafts/next.yaml", candidate);
    sandbox.json(&format!("shadow drafts/next.yaml {flags}"), status)
}

fn port<'a>(report: &'a Value, node: &str, port: &str) -> &'a Value {
    report["ports"]
        .as_array()
        .unwrap()
        .iter()
        .find(|it| it["node"] == node && it["port"] == port)
        .unwrap_or(&Value::Null)
}

#[test]
fn a_candidate_has_the_live_state_clock_variables_and_random_numbers() {
    let varying = ".at = now(); .uuid = uuid_v4(); .die = random_int(0, 1000); .most = $most";
    let sandbox = started(&counting(varying));
    let count = sandbox.with_traffic(|| {
        std::thread::scope(|scope| {
            let run = scope.spawn(|| shadow(&sandbox, &counting(&format!("{varying}; del(.nothing)")), "--for 2s", 0));
            while !run.is_finished() {
                sandbox.cli(&format!("set most={}", fastrand::u32(..)));
            }
            assert!(port(&run.join().unwrap(), "last", "out")["same"].as_u64().unwrap() > 0);
        });
        let other = counting(&format!("{varying}; .n = .n * 2; .new = true; del(.most)"));
        let report = shadow(&sandbox, &other, "--events 40", 1);
        let differences = port(&report, "last", "out")["differences"].as_array().unwrap();
        let mut found: Vec<_> = differences.iter().map(|it| format!("{} {}", it["kind"], it["field"])).collect();
        found.sort();
        assert_eq!(found, [r#""added" "new""#, r#""changed" "n""#, r#""removed" "most""#]);
        assert_eq!(sandbox.api("GET /v1/pipelines/p/shadow", "").1, report);
        assert_has(&sandbox.call(&["shadow", "drafts/next.yaml", "--events", "9"], "", 1).stdout, "added    new");
        shadow(&sandbox, &other, "--events 40 --ignore n --ignore new --ignore most", 0);
    });
    assert_eq!(column(&sandbox.output(count as usize), "n"), Vec::from_iter(1..=count), "the live state is untouched");
}

#[test]
fn a_query_is_compared_by_its_results_and_a_sink_is_not_compared() {
    let query = |condition: &str| {
        config(&format!(
            "last: {{type: sql, query: 'SELECT id % 3 AS k, count(*) AS n FROM logs WHERE {condition} GROUP BY id % 3'}}"
        ))
    };
    let sandbox = started(&query("id >= 0"));
    sandbox.with_traffic(|| {
        let report = shadow(&sandbox, &query("id > -1").replace("out.jsonl", "other.jsonl"), "--events 200", 0);
        assert_eq!(report["not_compared"], json!(["out"]));
        assert_eq!(shadow(&sandbox, &query("id % 2 = 0"), "--events 200", 1)["verdict"], "different");
    });
    assert!(!sandbox.path("other.jsonl").exists());
}

#[test]
fn a_plugin_is_tried_in_a_worker_on_its_state() {
    let sandbox = started(&config("last: {type: plugin, from: logs, plugin: tally}"));
    sandbox.tally(2, "v2.so");
    sandbox.with_traffic(|| {
        let report = sandbox.json("shadow --plugin tally=v2.so --events 40", 1);
        assert_eq!(port(&report, "last", "out")["differences"][0]["example"], json!({"live": 1, "candidate": 2}));
        sandbox.cli("shadow --plugin tally=v2.so --events 40 --ignore version");
        assert_has(&sandbox.refused("shadow --plugin taly=v2.so", 1), "did you mean `tally`");
    });
    until(|| sandbox.workers().is_empty());
}

#[test]
fn a_candidate_that_crashes_hangs_or_eats_memory_costs_no_event() {
    let python = |body: &str| {
        format!(
            "import os, time\nfrom headgate_plugin import Operator\nclass A(Operator):\n  def process(s, e, p):\n    {body}\n    yield e"
        )
    };
    let sandbox = started(&config("last: {type: map, from: logs}"));
    let count = sandbox.with_traffic(|| {
        for (body, why) in [("os.abort()", "has died"), ("time.sleep(600)", "more than 10 seconds")] {
            sandbox.write("own.py", python(body));
            let report = shadow(&sandbox, &config("last: {type: plugin, from: logs, plugin: ./own.py}"), "--for 1m", 1);
            assert_eq!(report["verdict"], "failed");
            assert_has(report["error"].as_str().unwrap(), why);
        }
        let greedy = "last: {type: script, from: logs, key: id, state: '{\"s\": \"\"}',
            script: 's = \"0123456789abcdef\"; for_each(split(\"abcdefghijklmnopqr\", \"\")) -> |_i, _v| { s = s + s }; state.s = truncate(s, 8000000)'}";
        assert_has(shadow(&sandbox, &config(greedy), "--for 1m", 1)["error"].as_str().unwrap(), "512 MiB");
    });
    assert_eq!(ids(&sandbox.output(count as usize)), range(count));
}

#[test]
fn a_reload_ends_a_run_and_an_interrupted_command_frees_the_pipeline() {
    let sandbox = started(&counting(""));
    let is_running = || {
        sandbox
            .command(BINARY)
            .args(["shadow", "p.yaml", "--for", "1ms"])
            .output()
            .is_ok_and(|done| done.stderr.windows(7).any(|word| word == b"another"))
    };
    let begin = || {
        loop {
            let mut command = sandbox.command(BINARY);
            let mut child = command
                .args(["shadow", "p.yaml", "--for", "1h"])
                .stdout(std::process::Stdio::null())
                .stderr(std::process::Stdio::piped())
                .spawn()
                .unwrap();
            until(|| child.try_wait().unwrap().is_some() || is_running());
            // The probe may have had the turn.
            if child.try_wait().unwrap().is_none() {
                break child;
            }
        }
    };
    let mut first = begin();
    first.kill().and_then(|()| first.wait()).unwrap();
    until(|| !is_running());
    let second = begin();
    pause(500);
    sandbox.save("p.yaml", counting(".x = 1"));
    assert_has(&String::from_utf8(second.wait_with_output().unwrap().stderr).unwrap(), "reload");
}

#[test]
fn diff_tells_which_state_stays() {
    let script =
        |value: u32| format!("state: '{{\"n\": 0}}'\nscript: |\n  state.n = state.n + 1\n  .a = {value}\n  .b = 2");
    let operators =
        "first: {type: plugin, from: logs, plugin: tally}, last: {type: script, from: first, script_file: s.yaml}";
    let mut sandbox = Sandbox::new();
    sandbox.tally(1, "plugins/tally.so");
    sandbox.write("s.yaml", script(1));
    sandbox.write("in.jsonl", numbered(0..1));
    sandbox.start(&config(operators));
    sandbox.output(1);
    sandbox.write("drafts/p.yaml", config(operators));
    assert_eq!(sandbox.cli("diff drafts/p.yaml"), "no node of `p` would change\n");
    sandbox.write("drafts/s.yaml", script(5));
    sandbox.write("drafts/p.yaml", config(&operators.replace("first", "renamed")));
    let expected = "+ add the operator renamed
~ edit the operator last, which keeps its state
    from:
      - first
      + renamed
    the script file:
      -   .a = 1
      +   .a = 5
- remove the operator first, and delete its state
unchanged, and keeping state or a position: logs
";
    assert_eq!(sandbox.cli("diff drafts/p.yaml"), expected);
    sandbox.write("drafts/p.yaml", config("first: {type: map, from: logs}, last: {type: map, from: first}"));
    assert_eq!(sandbox.json("diff drafts/p.yaml", 1)["nodes"][0]["state"], "does_not_fit");
    sandbox.append("in.jsonl", numbered(1..2));
    assert_eq!(sandbox.output(2)[1]["n"], 2);
}
