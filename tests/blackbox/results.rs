//! Results that are kept for each port, and trying events on a node.

use crate::support::web::{self, Server};
use crate::support::*;

const VIEWED: &str = r#"
daemon: {data_dir: data, checkpoint_interval: 20ms, workers: 3}
variables: {every: 10}
sources: {logs: {type: file, path: in.jsonl, follow: true}}
operators:
  split:
    type: script
    from: logs
    view: true
    keep: 1000
    state: '{"n": 0}'
    script: |
      state.n = state.n + 1
      if mod!(int!(.id), $every) == 0 { emit({"id": .id, "n": state.n}, port: "some") }
      emit({"html-content": "<p>" + to_string(state.n) + "</p>"}, port: "chart")
    finish: 'emit(state, port: "last")'
    outputs: {some: {}, last: {}, chart: {kind: visualization}}
sinks: {out: {type: file, from: split, path: out.jsonl}}"#;

fn page(sandbox: &Sandbox, node: &str, query: &str) -> Value {
    let (status, page) = sandbox.api(&format!("GET /v1/pipelines/p/nodes/{node}/results?{query}"), "");
    assert_eq!(status, 200, "{page}");
    page
}

fn started(config: &str, input: &str, node: &str, last: u64) -> Sandbox {
    let mut sandbox = Sandbox::new();
    sandbox.write("in.jsonl", input);
    sandbox.start(config);
    until(|| page(&sandbox, node, "limit=0")["last"] == last);
    sandbox
}

#[test]
fn each_port_keeps_its_newest_rows_through_reloads_kills_and_stops() {
    let mut sandbox = started(VIEWED, &numbered(0..2_500), "split", 2_500);
    let kept = |sandbox: &Sandbox, arguments: &str| ids(&parse_lines(&sandbox.cli(&format!("results {arguments}"))));
    assert!(kept(&sandbox, "split").into_iter().eq(1_500..2_500));
    assert!(kept(&sandbox, "split.some").into_iter().eq((0..2_500).step_by(10)));
    let rows = [json!({"id": 1600}), json!({"id": 1601})];
    assert_eq!(
        page(&sandbox, "split", "after=1600&limit=2"),
        json!({"kind": "table", "rows": rows, "next": 1602, "dropped": 1500, "last": 2500})
    );
    assert_eq!(page(&sandbox, "split", "port=chart")["rows"], json!([{"html-content": "<p>2500</p>"}]));

    sandbox.checkpointed();
    sandbox.kill();
    sandbox.append("in.jsonl", numbered(2_500..2_510));
    sandbox.resume();
    sandbox.output(2_510);
    assert!(kept(&sandbox, "split").into_iter().eq(1_510..2_510));
    sandbox.save("p.yaml", VIEWED.replace("keep: 1000", "keep: 5"));
    sandbox.cli("reload");
    sandbox.append("in.jsonl", numbered(2_510..2_511));
    sandbox.output(2_511);
    sandbox.stop();
    assert_eq!(kept(&sandbox, "split --data-dir data --after 2508"), [2_508, 2_509, 2_510]);
    assert_eq!(sandbox.cli("results split.last --data-dir data"), "");
    assert_has(&sandbox.refused("results split.smoe --data-dir data", 1), "did you mean `some`");

    sandbox.start(&VIEWED.replace("view: true", "view: false"));
    assert_has(&sandbox.refused("results split --data-dir data", 1), "keeps no events");
}

#[test]
fn a_parallel_stage_a_query_and_a_sink_keep_their_order_and_their_own_ports() {
    let server = Server::new(|request| {
        (if request.body.contains("\"id\":1}") { "400 Bad Request" } else { "200 OK" }, String::new())
    });
    let config = format!(
        "daemon: {{workers: 3}}
sources: {{logs: {{type: file, path: in.jsonl, follow: true}}}}
operators:
  few: {{type: filter, from: logs, where: id < 3, view: true, keep: 100000}}
  q: {{type: sql, view: true, query: SELECT count(*) AS n FROM few WHERE 1 / id > 0}}
  bare: {{type: map, from: few, remove: pad}}
sinks: {{out: {{type: http, from: bare, url: '{}', batch: {{max_events: 1}}, view: true}}}}",
        server.url
    );
    let sandbox = started(&config, &padded(0..50_000), "out", 2);
    until(|| page(&sandbox, "few", "port=unmatched&limit=0")["last"] == 49_997);
    assert!(ids(&parse_lines(&sandbox.cli("results few.unmatched"))).into_iter().eq(3..50_000));
    assert_eq!(page(&sandbox, "q", "")["rows"], json!([{"n": 2, "@op": "+I"}]));
    assert_eq!(page(&sandbox, "q", "port=err")["rows"][0]["event"]["id"], 0);
    assert_eq!(page(&sandbox, "out", "")["rows"], json!([{"id": 0}, {"id": 2}]));
    assert_eq!(sandbox.node("out")["out"], json!({"out": 2, "err": 1}));
}

#[test]
fn a_request_that_cannot_be_met_says_why() {
    let sandbox = started(VIEWED, &numbered(0..3), "split", 3);
    for (route, status, why) in [
        ("split/results?port=smoe", 404, "did you mean `some`"),
        ("spilt/results", 404, "did you mean `split`"),
        ("logs/results", 404, "view: true"),
        ("split/results?after=4", 400, "newest event is number 3"),
        ("split/results?after=-1", 400, "after"),
        ("split/export?format=xls", 400, "jsonl"),
        ("split/tap?rate=0", 400, "rate"),
        ("split/tap?port=metrics", 404, "linked"),
    ] {
        let reply = sandbox.api(&format!("GET /v1/pipelines/p/nodes/{route}"), "");
        assert_eq!(reply.0, status, "{route}");
        assert_has(reply.1["error"].as_str().unwrap(), why);
    }
    for route in ["nodes/split/export", "nodes/split/tap", "live"] {
        let protocol = "Sec-WebSocket-Protocol: headgate, bearer.00";
        assert_eq!(web::request(sandbox.port, &format!("GET /v1/pipelines/p/{route}"), &[protocol], "").0, 401);
    }
}

#[test]
fn exports_have_every_column_and_keep_text_as_text() {
    let config = "sources: {logs: {type: file, path: in.jsonl, follow: true, view: true}}";
    let input = "{}\n{\"a\":\"=1+1\",\"big\":123456789012345678901234567890}\n{\"<b>\":\"<script>\\\"\",\"a\":[1]}\n";
    let sandbox = started(config, input, "logs", 3);
    assert_eq!(sandbox.cli("results logs"), input);
    let csv = "a,big,<b>\n\"\",,\n'=1+1,123456789012345678901234567890,\n[1],,\"<script>\"\"\"\n";
    assert_eq!(sandbox.cli("results logs --format csv"), csv);
    assert_has(&sandbox.cli("results logs --format html"), "<th>&lt;b&gt;\n<tr><td><td><td>\n<tr><td>=1+1");
    assert_has(&sandbox.cli("results logs --format html"), "<td>&lt;script&gt;&quot;\n</table>");
    let token = format!("Authorization: Bearer {}", sandbox.cli("token").trim());
    assert_has(&web::request(sandbox.port, "GET /v1/pipelines/p/nodes/logs/export?format=csv", &[&token], "").1, csv);
}

#[test]
fn trying_events_uses_the_present_values_and_touches_no_state() {
    let sandbox = started(VIEWED, &numbered(0..3), "split", 3);
    let attempt = |node: &str, body: &str| sandbox.api(&format!("POST /v1/pipelines/p/nodes/{node}/try"), body);
    sandbox.cli("set every=7");
    let (status, tried) = attempt("split", "{\"events\": [{\"id\":\n7}, {\"id\": \"x\"}]}");
    assert_eq!(status, 200, "{tried}");
    assert_eq!(tried["some"], json!({"kind": "table", "rows": [{"id": 7, "n": 1}]}));
    assert_eq!(tried["chart"], json!({"kind": "visualization", "rows": [{"html-content": "<p>1</p>"}]}));
    assert_eq!((&tried["last"]["rows"], &tried["err"]["rows"][0]["event"]), (&json!([{"n": 2}]), &json!({"id": "x"})));
    assert_eq!(attempt("split", r#"{"events": [{"id": 7}], "variables": {"every": 2}}"#).1["some"]["rows"], json!([]));
    for (node, body, status) in [
        ("split", r#"{"events": [1]}"#, 400),
        ("split", r#"{"events": [], "port": "side"}"#, 422),
        ("split", r#"{"events": [], "variables": {"evry": 1}}"#, 422),
        ("logs", r#"{"events": []}"#, 422),
        ("absent", r#"{"events": []}"#, 404),
    ] {
        assert_eq!(attempt(node, body).0, status, "{body}");
    }
    assert_eq!((&sandbox.node("split")["in"]["in"], &page(&sandbox, "split", "")["last"]), (&json!(3), &json!(3)));
}

#[test]
fn a_query_and_a_plugin_that_crashes_can_be_tried() {
    let mut puppet = crate::conformance::Puppet::new(crate::conformance::Language::C, "");
    let query = "operators: {q: {type: sql, query: 'SELECT sum(id) AS n FROM (SELECT id FROM logs UNION ALL SELECT -id FROM puppet.side)'}, ";
    let config = puppet.config(true).replace("operators: {", query);
    puppet.sandbox.start(&config);
    let attempt =
        |node: &str, body: &str| puppet.sandbox.api(&format!("POST /v1/pipelines/p/nodes/{node}/try"), body).1;
    let tried = attempt("q", r#"{"events": [{"id": 1}, {"id": 2}], "port": "puppet.side"}"#);
    assert_eq!(tried["out"]["rows"], json!([{"n": -3}]), "{tried}");
    assert_has(&attempt("puppet", r#"{"events": [{"do": "abort"}]}"#)["err"].to_string(), "signal 6");
}

#[test]
fn the_status_names_what_holds_a_pipeline_up() {
    let (mut sandbox, (dead, _)) = (Sandbox::new(), Server::switched());
    sandbox.write("in.jsonl", padded(0..100_000));
    sandbox.start(&format!(
        "sources: {{logs: {{type: file, path: in.jsonl, follow: true}}, t: {{type: tick}}, knobs: {{type: inline, events: []}}}}
operators: {{gate: {{type: filter, from: t, control: knobs, where: tick > $least}}}}
sinks: {{out: {{type: http, from: logs, url: '{}', buffer: {{max_size: 64KiB}}}}, rest: {{type: discard, from: gate}}}}",
        dead.url
    ));
    until(|| sandbox.cli("status").contains("p: the sink `out` is full, and holds back `logs`: "));
    assert_has(&sandbox.cli("status"), "p: `gate` is paused: no value has arrived for $least");
    assert_eq!(sandbox.cli("ui"), format!("http://127.0.0.1:{}/#token=token%2Dof%2Dthe%2Dtests\n", sandbox.port));
}

#[test]
fn masking_a_number_leaves_the_other_fields() {
    let mut sandbox = Sandbox::new();
    sandbox.env.push(("PIN", "73519246".into()));
    sandbox.start(
        "variables: {pin: '${env:PIN}'}
sources: {t: {type: tick, every: 10ms}}
operators: {m: {type: map, from: t, set: {pin: $pin}, remove: time, view: true}}",
    );
    until(|| page(&sandbox, "m", "")["last"] != 0);
    assert_eq!(page(&sandbox, "m", "")["rows"][0], json!({"tick": 0, "pin": "${env:PIN}"}));
}
