//! What a sink's buffer does when it is full.

use std::sync::atomic::Ordering::SeqCst;

use crate::support::web::Server;
use crate::support::*;

const COUNT: u64 = 250_000;

fn behind(server: &Server, options: &str) -> Sandbox {
    let mut sandbox = Sandbox::new();
    sandbox.write("in.jsonl", padded(0..COUNT));
    sandbox.start(&format!(
        "daemon: {{data_dir: data, checkpoint_interval: 50ms, workers: 2}}
variables: {{min: 0}}
sources: {{logs: {{type: file, path: in.jsonl, follow: true}}, other: {{type: tick, every: 10ms}}}}
operators: {{keep: {{type: filter, from: logs, where: id >= $min}}}}
sinks:
  out: {{type: http, from: keep, url: '{}', retry: {{max_backoff: 50ms}}, {options}}}
  beside: {{type: file, from: other, path: out.jsonl}}",
        server.url
    ));
    sandbox
}

fn read(sandbox: &Sandbox) -> u64 {
    sandbox.node("logs")["out"]["out"].as_u64().unwrap()
}

#[test]
fn block_pauses_only_the_sources_that_reach_the_sink() {
    let (server, switch) = Server::switched();
    let sandbox = behind(&server, "buffer: {max_size: 64KiB}");
    until(|| sandbox.metric("backpressure_seconds_total", &["logs[1]"]) > 0.3);
    assert!(read(&sandbox) < COUNT / 10);
    assert_eq!(sandbox.metric("buffer_fill_ratio", &["out[4]"]), 1.0);
    sandbox.cli("set min=-1");
    sandbox.output(sandbox.output(0).len() + 5);
    switch.store(true, SeqCst);
    until(|| server.count() as u64 >= COUNT);
    assert!(ids(&server.taken()) == range(COUNT));
}

#[test]
fn drop_counts_every_event_that_it_gives_up() {
    let (server, switch) = Server::switched();
    let sandbox = behind(&server, "buffer: {max_size: 64KiB, when_full: drop}");
    until(|| sandbox.node("out")["in"]["in"] == COUNT);
    switch.store(true, SeqCst);
    until(|| sandbox.metric("buffer_bytes", &["out[4]"]) == 0.0);
    let dropped = sandbox.metric("events_dropped_total", &["reason=\"buffer_full\""]) as u64;
    assert!(dropped > COUNT / 2 && ids(&server.taken()) == range(COUNT - dropped));
}

#[test]
fn disk_confirms_so_the_input_may_go_and_a_crash_loses_nothing() {
    let (server, switch) = Server::switched();
    let mut sandbox = behind(&server, "buffer: {max_size: 1MiB, when_full: disk}");
    until(|| read(&sandbox) == COUNT && sandbox.metric("checkpoint_age_seconds", &["logs[1]"]) == 0.0);
    sandbox.kill();
    sandbox.remove("in.jsonl");
    sandbox.resume();
    sandbox.stop();
    switch.store(true, SeqCst);
    sandbox.resume();
    until(|| server.count() > 0);
    sandbox.stop();
    sandbox.resume();
    until(|| server.count() as u64 >= COUNT);
    assert!(ids(&server.taken()) == range(COUNT));
}

#[test]
fn disk_blocks_at_max_spill() {
    let (server, switch) = Server::switched();
    let sandbox = behind(&server, "max_spill: 2MiB, buffer: {max_size: 64KiB, when_full: disk}");
    sandbox.wait_for_error("out", "max_spill");
    pause(300);
    assert!(read(&sandbox) < COUNT / 5);
    switch.store(true, SeqCst);
    until(|| server.count() as u64 >= COUNT);
}

#[test]
fn a_stop_waits_for_the_answer_to_a_request_under_way() {
    let (mut sandbox, (arrive, arrived)) = (Sandbox::new(), std::sync::mpsc::channel());
    let server = Server::new(move |_| {
        if arrive.send(()).is_ok() {
            pause(5_500);
        }
        ("200 OK", String::new())
    });
    sandbox.write("in.jsonl", numbered(0..3));
    let sink = format!("{{type: http, from: logs, url: '{}', buffer: {{when_full: disk}}}}", server.url);
    sandbox.start(&format!("{{daemon: {{data_dir: data}}, sources: {{logs: {{type: file, path: in.jsonl, follow: true}}}}, sinks: {{out: {sink}}}}}"));
    { arrived }.recv().unwrap();
    sandbox.stop();
    sandbox.append("in.jsonl", numbered(3..4));
    sandbox.resume();
    until(|| server.count() >= 4);
    assert_eq!(ids(&server.taken()), range(4));
}

#[test]
fn a_batch_that_is_larger_than_a_disk_buffers_memory_does_not_wait_for_its_timeout() {
    let server = Server::healthy();
    let mut sandbox = Sandbox::new();
    sandbox.write("in.jsonl", padded(0..30_000));
    sandbox.start(&format!(
        "daemon: {{data_dir: data}}
sources: {{logs: {{type: file, path: in.jsonl, follow: true}}}}
sinks:
  out: {{type: http, from: logs, url: '{}', batch: {{timeout: 1h, max_events: 100000, max_size: 16MiB}}, buffer: {{max_size: 256KiB, when_full: disk}}}}",
        server.url
    ));
    until(|| server.count() > 20_000);
}
