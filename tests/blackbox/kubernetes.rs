//! The `kubernetes` source on files as kubelet keeps them. `tests/destinations` has its tests with an API server.

use std::io::Write;
use std::ops::Range;

use crate::sockets::messages;
use crate::support::*;

const FOLDER: &str = "pods/shop_cart-1_0c9d/app";
const LOG: &str = "pods/shop_cart-1_0c9d/app/0.log";

fn config(options: &str) -> String {
    format!(
        "daemon: {{data_dir: data, checkpoint_interval: 20ms}}
sources: {{pods: {{type: kubernetes, path: 'pods/*/*/*.log', {options}}}}}
sinks: {{out: {{type: file, from: pods, path: out.jsonl}}, dead: {{type: file, from: pods.err, path: dead.jsonl}}}}"
    )
}

fn sandbox() -> Sandbox {
    let mut sandbox = Sandbox::new();
    // The tests may run in a pod themselves.
    sandbox.env.push(("KUBERNETES_SERVICE_HOST", String::new()));
    std::fs::create_dir_all(sandbox.path(FOLDER)).unwrap();
    sandbox
}

fn cri(lines: &[&str]) -> String {
    lines.iter().map(|line| format!("2026-01-01T00:00:00.000000001Z {line}\n")).collect()
}

/// Each number is written in two pieces.
fn numbers(range: Range<u64>) -> String {
    range.map(|number| cri(&["stdout P 0", &format!("stdout F {number}")])).collect()
}

fn numbers_in(events: &[Value]) -> Vec<u64> {
    messages(events).iter().map(|message| message.parse().unwrap()).collect()
}

#[test]
fn an_event_has_its_first_pieces_time_and_the_names_in_its_path() {
    let sandbox = sandbox();
    let log = b"2026-01-01T01:00:00.5+01:00 stderr P \xe2\x82\n2026-01-01T00:00:01Z stderr F \xac \xff\nno time\n";
    sandbox.write(LOG, log);
    sandbox.run(&config("follow: false"), "", 0);
    let names = json!({"namespace": "shop", "pod": "cart-1", "uid": "0c9d", "container": "app"});
    let expected = json!({"timestamp": "2026-01-01T01:00:00.5+01:00", "stream": "stderr", "message": "€ \u{fffd}", "kubernetes": names});
    assert_eq!(sandbox.events("out.jsonl"), [expected]);
    let error = &sandbox.events("dead.jsonl")[0];
    assert_eq!((&error["raw"], &error["position"]["line"]), (&json!("no time"), &json!(3)));
}

#[test]
fn the_links_in_the_containers_folder_give_the_same_names() {
    let sandbox = sandbox();
    sandbox.write(LOG, cri(&["stdout F a"]));
    std::os::unix::fs::symlink(sandbox.path(LOG), sandbox.path("cart-1_shop_app-77.log")).unwrap();
    sandbox.run(&config("follow: false").replace("pods/*/*/*.log", "cart*.log"), "", 0);
    assert_eq!(sandbox.events("out.jsonl")[0]["kubernetes"]["uid"], "0c9d");
}

#[test]
fn a_crash_between_two_pieces_loses_and_repeats_nothing() {
    let mut sandbox = sandbox();
    sandbox.write(LOG, cri(&["stdout P first ", "stderr F one", "stderr F two"]));
    sandbox.start(&config(""));
    sandbox.output(2);
    sandbox.checkpointed();
    sandbox.kill();
    sandbox.append(LOG, cri(&["stdout F half", "stderr F three"]));
    sandbox.resume();
    assert_eq!(messages(&sandbox.output(4)), ["one", "two", "first half", "three"]);
}

#[test]
fn a_pause_ends_a_trace_in_each_stream() {
    let mut sandbox = sandbox();
    sandbox.write(LOG, cri(&["stdout F failed", "stderr F slow", "stdout F  at main", "stderr F  by 2s"]));
    sandbox.start(&config(r"multiline: {start: '^\S', timeout: 100ms}"));
    assert_eq!(messages(&sandbox.output(2)), ["failed\n at main", "slow\n by 2s"]);
}

/// Kubelet compresses the files of earlier rotations through a temporary name, and then renames the log. The runtime
/// writes on to the renamed file until it is told to open a new one.
fn rotate(sandbox: &Sandbox, turn: u64, late: Range<u64>) {
    let rotated = |turn: u64| format!("{LOG}.20260101-0000{turn:02}");
    if let Some(earlier) = turn.checked_sub(1).map(rotated) {
        let mut packed = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
        packed.write_all(sandbox.text(&earlier).as_bytes()).unwrap();
        sandbox.write(&format!("{earlier}.tmp"), packed.finish().unwrap());
        sandbox.rename(&format!("{earlier}.tmp"), &format!("{earlier}.gz"));
        sandbox.remove(&earlier);
    }
    sandbox.rename(LOG, &rotated(turn));
    sandbox.append(&rotated(turn), numbers(late));
    sandbox.write(LOG, "");
}

#[test]
fn kubelets_rotation_loses_nothing_while_the_daemon_runs_or_is_down() {
    let mut sandbox = sandbox();
    sandbox.write(LOG, "");
    sandbox.start(&config(""));
    for turn in 0..8 {
        let first = turn * 100;
        sandbox.append(LOG, numbers(first..first + 90));
        rotate(&sandbox, turn, first + 90..first + 100);
        if turn <= 3 {
            sandbox.output(first as usize + 100);
        }
        if turn == 3 {
            sandbox.checkpointed();
            sandbox.kill();
        }
    }
    sandbox.append(LOG, numbers(800..810));
    sandbox.resume();
    let events = sandbox.output(810);
    assert_eq!(numbers_in(&events), range(810));
    assert!(events.iter().all(|event| event["kubernetes"]["pod"] == "cart-1"));
}

#[test]
fn a_deleted_pods_last_words_are_sent_and_its_files_are_let_go() {
    let mut sandbox = sandbox();
    sandbox.write(LOG, cri(&["stdout F up"]));
    sandbox.start(&config(""));
    sandbox.output(1);
    let folder = format!("/proc/{}/fd", sandbox.pid().as_raw_nonzero());
    let open_logs = || {
        let targets = std::fs::read_dir(&folder).unwrap().filter_map(|entry| entry.ok()?.path().read_link().ok());
        targets.filter(|target| target.to_string_lossy().contains("/pods/")).count()
    };
    assert_eq!(open_logs(), 1);
    sandbox.append(LOG, cri(&["stdout F stopping", "stderr P out of mem"]));
    std::fs::remove_dir_all(sandbox.path("pods/shop_cart-1_0c9d")).unwrap();
    assert_eq!(messages(&sandbox.output(3)), ["up", "stopping", "out of mem"]);
    until(|| open_logs() == 0);
}

#[test]
fn logs_flow_while_the_api_refuses_and_the_status_says_why() {
    let server = web::Server::new(|_| ("403 Forbidden", r#"{"message":"cannot list resource \"pods\""}"#.into()));
    let mut sandbox = sandbox();
    sandbox.write(LOG, cri(&["stdout F up"]));
    sandbox.start(&config(&format!("api: {{url: '{}', token: t0ken, node: edge-1}}", server.url)));
    let names = &sandbox.output(1)[0]["kubernetes"];
    assert_eq!((&names["node"], names.get("labels")), (&json!("edge-1"), None));
    sandbox.wait_for_error("pods", "answered 403: cannot list resource \"pods\"");
}

#[test]
fn api_options_that_cannot_work_are_refused() {
    for (api, cause) in
        [("{node: a}", "is needed outside a pod"), ("{url: 'http://127.0.0.1:1', node: 'a,b=c'}", "only letters")]
    {
        assert_has(&sandbox().run(&config(&format!("api: {api}")), "", 2).stderr, cause);
    }
}
