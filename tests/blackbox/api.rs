//! The routes, the token, the socket and the metrics page.

use std::os::unix::fs::PermissionsExt;

use crate::support::*;

const LIVE: &str = "
variables: {min: 10, limits: {acme: 1}}
sources: {logs: {type: file, path: in.jsonl, follow: true}}
operators:
  big: {type: filter, from: logs, where: id >= $min}
  mark: {type: map, from: big, set: {limit: '$limits[tenant]'}}
sinks: {out: {type: file, from: mark, path: out.jsonl}}";

#[test]
fn over_tcp_only_health_and_metrics_are_open() {
    let mut sandbox = Sandbox::new();
    sandbox.env.retain(|(name, _)| *name != "HEADGATE_TOKEN");
    sandbox.start(LIVE);
    let status = |line, headers: &[&str]| web::request(sandbox.port, line, headers, "").0;
    assert_eq!(["GET /health", "GET /ready", "GET /metrics"].map(|line| status(line, &[])), [200; 3]);
    for line in
        ["GET /v1/pipelines", "POST /v1/reload", "PATCH /v1/pipelines/p/variables", "GET /v1/token", "GET /nothing"]
    {
        assert_eq!(
            [
                status(line, &[]),
                status(line, &["Authorization: Bearer "]),
                status(line, &["Authorization: Bearer guess"])
            ],
            [401; 3]
        );
    }
    let token = sandbox.cli("token");
    let header = format!("Authorization: Bearer {}", token.trim());
    assert_eq!([status("GET /v1/pipelines", &[&header]), status("GET /v1/token", &[&header])], [200, 404]);
    assert!(token.len() > 32 && !sandbox.text("log").contains(token.trim()));
    assert_eq!(sandbox.path("s").metadata().unwrap().permissions().mode() & 0o777, 0o660);
    sandbox.stop();
    assert!(!sandbox.path("s").exists());
}

#[test]
fn a_patch_is_a_control_message() {
    let mut sandbox = Sandbox::new();
    sandbox.start(LIVE);
    let patch = |body| sandbox.api("PATCH /v1/pipelines/p/variables", body);
    assert_eq!(patch(r#"{"min": 3, "@time": "2020-01-02T00:00:00Z"}"#).0, 204);
    assert_eq!(patch(r#"{"min": 4, "@time": "2020-01-01T00:00:00Z"}"#).0, 204);
    let written = json!({"pipeline": "p", "node": "big", "name": "min", "value": 3, "time": "2020-01-02T00:00:00Z", "origin": "api"});
    assert_eq!(sandbox.api("GET /v1/pipelines/p/nodes/big/variables", "").1, json!([written]));
    assert_eq!(sandbox.metric("control_updates_total", &["stale", "Filter[2]"]), 1.0);
    for (body, status, why) in [
        (r#"{"min": 1, "@time": "2999-01-01T00:00:00Z"}"#, 422, "5 minutes ahead"),
        (r#"{"min": 1, "limits": 2}"#, 422, "node `mark` refuses"),
        (r#"{"mni": 1}"#, 422, "unknown variable `mni`"),
        ("[1]", 400, "a JSON object"),
        ("{", 400, "line 1"),
    ] {
        let reply = patch(body);
        assert_eq!(reply.0, status);
        assert_has(reply.1["error"].as_str().unwrap(), why);
    }
    assert_eq!(sandbox.variable("min"), 3);
    assert_eq!(sandbox.api("DELETE /v1/pipelines/p/variables", r#"["min"]"#).0, 204);
    assert_eq!(sandbox.variable("min"), 10);
    assert_eq!(
        ["GET /v1/pipelines/q", "GET /v1/pipelines/p/nodes/bog/variables"].map(|line| sandbox.api(line, "").0),
        [404; 2]
    );
}

#[test]
fn a_pipeline_shows_status_and_counts_by_port() {
    let mut sandbox = Sandbox::new();
    sandbox.write("in.jsonl", numbered(0..12) + "{\"id\":[]}\n");
    sandbox.start(LIVE);
    until(|| sandbox.node("out")["out"]["out"] == 2);
    let filter = sandbox.node("big");
    assert_eq!(
        [&filter["name"], &filter["status"], &filter["error"]],
        [&json!("Filter[2]"), &json!("running"), &Value::Null]
    );
    assert_eq!([&filter["in"], &filter["out"]], [&json!({"in": 13}), &json!({"out": 2, "err": 1, "unmatched": 10})]);
    assert_has(&sandbox.cli("status"), "Filter[2]  big   running  13  2    1    unmatched: 10");
}

fn with_every_role() -> Sandbox {
    let mut sandbox = Sandbox::new();
    sandbox.install_plugins();
    sandbox.write("in.jsonl", numbered(0..12));
    let config = LIVE.replace(
        "sinks: {",
        "  count: {type: plugin, from: mark, plugin: tally}\nsinks: {rest: {type: discard, from: count}, ",
    );
    sandbox
        .start(&format!("name: 'odd \"name\\\\ \\n'\ndaemon: {{data_dir: data, checkpoint_interval: 20ms}}{config}"));
    until(|| {
        sandbox.metric("bytes_out_total", &["rest[5]"]) > 0.0 && sandbox.metric("state_bytes", &["Tally[4]"]) > 0.0
    });
    sandbox
}

#[test]
fn every_node_has_its_series_and_no_label_holds_a_value() {
    let page = with_every_role().metrics();
    for (operator, node, names) in [
        (
            "logs[1]",
            "logs",
            "events_out_total bytes_in_total busy_seconds_total backpressure_seconds_total checkpoint_age_seconds",
        ),
        (
            "Filter[2]",
            "big",
            "events_in_total events_out_total busy_seconds_total control_updates_total buffer_bytes node_up",
        ),
        ("Tally[4]", "count", "plugin_info state_bytes"),
        (
            "out[6]",
            "out",
            "events_in_total events_out_total backpressure_seconds_total buffer_fill_ratio connector_errors_total",
        ),
    ] {
        let labels = format!(r#"{{pipeline="odd \"name\\\\ \\n",operator="{operator}",node="{node}""#);
        for name in names.split(' ') {
            assert_has(&page, &format!("headgate_{name}{labels}"));
        }
    }
    assert_has(&page, "# TYPE headgate_busy_seconds_total counter");
    assert!(!page.contains("in.jsonl") && !page.contains("$min"));
}

#[test]
#[ignore = "needs promtool"]
fn promtool_accepts_the_metrics() {
    let sandbox = with_every_role();
    sandbox.write("page", sandbox.metrics());
    let page = std::fs::File::open(sandbox.path("page")).unwrap();
    succeed(sandbox.command("promtool").args(["check", "metrics"]).stdin(page));
}

#[test]
fn secrets_stay_out_of_logs_descriptions_and_replies() {
    let (mut sandbox, port) = (Sandbox::new(), free_port());
    sandbox.env.push(("WHERE", format!("127.0.0.1:{port}")));
    sandbox.write("key", "hunter2-hunter2\n");
    sandbox.start(
        "variables: {key: '${file:key}'}
sources: {beat: {type: tick, every: 10ms}}
operators: {sign: {type: map, from: beat, set: {n: CAST($key AS INT)}}}
sinks: {out: {type: http, from: beat, url: 'http://${env:WHERE}/?key=${file:key}', headers: {x-key: literal-password}}}",
    );
    sandbox.wait_for_error("out", "${env:WHERE}");
    sandbox.logs("expected a number");
    let all = ["status --json", "status", "vars --json", "explain p.yaml"].map(|line| sandbox.cli(line)).concat()
        + &sandbox.text("log");
    for secret in ["hunter2", "literal-password", &format!(":{port}")] {
        assert!(!all.contains(secret), "{secret} in {all}");
    }
}
