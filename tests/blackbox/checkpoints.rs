//! What the store keeps through crashes and clean stops.

use crate::plugins::COUNTED;
use crate::support::web::Server;
use crate::support::*;

pub const DURABLE: &str = "daemon: {data_dir: data, checkpoint_interval: 30ms}";

pub fn counted() -> Sandbox {
    let mut sandbox = Sandbox::new();
    sandbox.tally(1, "plugins/tally.so");
    sandbox.write("in.jsonl", numbered(0..3));
    sandbox.start(&format!("{DURABLE}{COUNTED}"));
    sandbox.output(3);
    sandbox
}

#[test]
fn sigterm_in_a_burst_repeats_nothing_and_sigkill_counts_nothing_twice() {
    let mut sandbox = counted();
    for round in 0..4 {
        sandbox.append("in.jsonl", numbered(3 + round * 30_000..30_003 + round * 30_000));
        pause(round * 40);
        sandbox.stop();
        sandbox.resume();
    }
    assert!(ids(&sandbox.output(120_003)) == range(120_003));
    for round in 4..8 {
        sandbox.append("in.jsonl", numbered(3 + round * 30_000..30_003 + round * 30_000));
        pause(round * 30);
        sandbox.kill();
        sandbox.resume();
    }
    until(|| sandbox.text("out.jsonl").contains("\"id\":240002"));
    sandbox.stop();
    let pairs: std::collections::BTreeSet<_> =
        sandbox.output(0).iter().map(|event| (event["id"].as_u64(), event["n"].as_u64())).collect();
    assert!(pairs.into_iter().eq((0..240_003).map(|id| (Some(id), Some(id + 1)))));
}

#[test]
fn no_position_passes_what_a_dead_sink_has_not_taken() {
    let (mut sandbox, (server, switch)) = (Sandbox::new(), Server::switched());
    sandbox.write("in.jsonl", numbered(0..100));
    let sink = format!("sinks: {{out: {{type: http, from: logs, url: '{}'}}}}", server.url);
    sandbox.start(&format!("{DURABLE}\nsources: {{logs: {{type: file, path: in.jsonl, follow: true}}}}\n{sink}"));
    until(|| server.requests().len() > 2 && sandbox.metric("checkpoint_age_seconds", &[]) > 0.1);
    sandbox.kill();
    switch.store(true, std::sync::atomic::Ordering::SeqCst);
    sandbox.resume();
    until(|| server.count() >= 100);
    assert_eq!(ids(&server.taken()), range(100));
}

#[test]
fn ids_hold_across_restarts_and_are_never_given_out_again() {
    let mut sandbox = counted();
    let with = |name: &str| {
        format!("{DURABLE}{COUNTED}").replace("sources: {", &format!("sources: {{{name}: {{type: tick}}, "))
    };
    for (name, expected) in [("first", "first[4]"), ("second", "second[5]"), ("first", "first[6]")] {
        sandbox.stop();
        sandbox.start(&with(name));
        assert_eq!([&sandbox.node(name)["name"], &sandbox.node("count")["name"]], [expected, "Tally[2]"]);
        assert_has(&sandbox.cli("explain p.yaml"), expected);
    }
}

#[test]
fn unlinked_err_events_are_kept_and_can_be_paged() {
    let mut sandbox = counted();
    sandbox.append("in.jsonl", (0..2_500).map(|number| format!("bad {number}\n")).collect::<String>());
    until(|| sandbox.cli("results logs.err").lines().count() == 2_500);
    let raw = |text: String| {
        parse_lines(&text).iter().map(|error| error["raw"].as_str().unwrap().to_owned()).collect::<Vec<_>>()
    };
    assert_eq!(raw(sandbox.cli("results logs.err --after 1999 --limit 2")), ["bad 1999", "bad 2000"]);
    let page = sandbox.api("GET /v1/pipelines/p/nodes/logs/results?port=err&limit=2&after=1", "").1;
    assert_eq!(
        [&page["kind"], &page["next"], &page["rows"][0]["position"]["line"]],
        [&json!("table"), &json!(3), &json!(5)]
    );
    assert_eq!(sandbox.api("GET /v1/pipelines/p/nodes/logs/results?port=nope", "").0, 404);
    sandbox.checkpointed();
    sandbox.kill();
    assert_eq!(raw(sandbox.cli("results logs.err --data-dir data --after 2499")), ["bad 2499"]);
}

#[test]
fn only_the_newest_err_events_are_kept() {
    let sandbox = Sandbox::new();
    sandbox
        .write("in.jsonl", (0..80).map(|number| format!("{number:02}{}\n", " x".repeat(1 << 19))).collect::<String>());
    sandbox.run(&format!("{DURABLE}\nsources: {{logs: {{type: file, path: in.jsonl}}}}"), "", 3);
    let oldest = parse_lines(&sandbox.cli("results logs.err --data-dir data --limit 1")).remove(0);
    assert_eq!(oldest["position"]["line"], 17);
}

#[test]
fn a_refused_event_is_not_acknowledged_while_a_paused_operator_has_it() {
    let (mut sandbox, port, (release, released)) = (Sandbox::new(), free_port(), std::sync::mpsc::channel::<()>());
    let server = Server::new(move |_| ("400 Bad", format!("{:?}", released.recv())));
    sandbox.start(&format!(
        "daemon: {{data_dir: data, checkpoint_interval: 1h}}
sources: {{web: {{type: http, listen: '127.0.0.1:{port}', ack_timeout: 2s}}, knobs: {{type: inline, events: [{{tag: a}}]}}}}
operators: {{tag: {{type: map, from: out.err, control: knobs, set: {{tag: $tag}}}}}}
sinks: {{out: {{type: http, from: web, url: '{}'}}, dead: {{type: file, from: tag, path: out.jsonl}}}}",
        server.url
    ));
    let client = std::thread::spawn(move || web::request(port, "POST /", &[], numbered(0..1)).0);
    until(|| sandbox.node("out")["in"]["in"] == 1);
    sandbox.cli("unset tag");
    drop(release);
    assert_eq!(client.join().unwrap(), 503);
}
