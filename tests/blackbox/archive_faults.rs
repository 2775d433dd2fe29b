//! The `archive` sink under crashes, damage and a failing target.

use std::os::unix::fs::FileExt;

use rustix::process::{Resource, Rlimit, prlimit};

use crate::support::archive::{Mode, S3};
use crate::support::*;

fn config(to: &str, options: &str) -> String {
    format!(
        "daemon: {{data_dir: data, checkpoint_interval: 30ms}}
variables: {{to: '{to}'}}
sources: {{in: {{type: file, path: in.jsonl, follow: true}}}}
sinks: {{cold: {{type: archive, from: in, to: $to, compression: none, {options}}}}}"
    )
}

/// Starts a daemon that soon tries to upload this many events.
fn uploading(s3: &S3, count: u64) -> Sandbox {
    let mut sandbox = Sandbox::new();
    sandbox.write("in.jsonl", numbered(0..count));
    sandbox.start(&config("s3://one/app", &format!("roll: {{max_age: 50ms}}, {}", s3.option())));
    sandbox
}

/// A daemon that was killed with 100 events in an open file, and the path of its only segment.
fn killed_with_an_open_file() -> (Sandbox, std::path::PathBuf) {
    let mut sandbox = Sandbox::new();
    sandbox.write("in.jsonl", numbered(0..50));
    sandbox.start(&config("cold", ""));
    sandbox.spooled(50);
    sandbox.append("in.jsonl", numbered(50..100));
    sandbox.spooled(100);
    sandbox.kill();
    let segment = sandbox.path("data/p.sinks").join(&sandbox.files_in("data/p.sinks")[0]);
    (sandbox, segment)
}

#[test]
fn kills_neither_lose_nor_repeat_an_event() {
    let mut sandbox = Sandbox::new();
    sandbox.write("in.jsonl", "");
    sandbox
        .start(&config("cold", "partition: '{{ id % 4 }}', roll: {max_age: 40ms, max_size: 2KiB}, max_spill: 64KiB"));
    for step in 0..120 {
        sandbox.append("in.jsonl", numbered(step * 100..step * 100 + 100));
        pause(step % 11);
        if step % 13 == 12 {
            sandbox.kill();
            sandbox.resume();
        }
    }
    until(|| sandbox.archived("cold").len() >= 12_000);
    sandbox.stop();
    assert_eq!(sandbox.archived("cold"), range(12_000));
    assert!(glob::glob(&format!("{}/**/*.tmp", sandbox.path("cold").display())).unwrap().next().is_none());
}

#[test]
fn spooled_events_keep_their_node_from_being_removed_or_given_another_type() {
    let (mut sandbox, _) = killed_with_an_open_file();
    let original = sandbox.text("p.yaml");
    let retyped = original.replace("type: archive, from: in, to: $to, compression: none", "type: discard, from: in");
    assert_has(&sandbox.run(&original.replace("cold: {", "other: {"), "", 1).stderr, "`cold` still holds 100 events");
    assert_has(&sandbox.run(&retyped, "", 1).stderr, "a sink of another type cannot deliver");
    sandbox.start(&original);
    until(|| sandbox.archived("cold") == range(100));

    let s3 = S3::new(Mode::Down);
    let mut sandbox = uploading(&s3, 100);
    sandbox.wait_for_error("cold", "503");
    sandbox.save("p.yaml", &retyped);
    assert_has(&sandbox.refused("reload", 1), "a sink of another type cannot deliver");
    sandbox.save("p.yaml", retyped.replace("cold: {", "other: {"));
    assert_has(&sandbox.refused("reload", 1), "`cold` still holds 100 events");
    sandbox.cli("reload --reset-state cold");
    sandbox.logs("removed with 100 undelivered events");
    sandbox.stop();
}

#[test]
fn a_damaged_record_costs_only_its_own_events() {
    let (mut sandbox, segment) = killed_with_an_open_file();
    let place = memchr::memmem::find(&std::fs::read(&segment).unwrap(), b"{\"id\":7}").unwrap();
    std::fs::File::options().write(true).open(segment).unwrap().write_all_at(b"?", place as u64).unwrap();
    sandbox.resume();
    until(|| sandbox.metric("events_dropped_total", &["damaged"]) == 50.0);
    assert_eq!(sandbox.archived("cold"), Vec::from_iter(50..100));
}

#[test]
fn a_truncated_or_missing_spool_is_counted_and_the_sink_goes_on() {
    for keeps_half in [true, false] {
        let (mut sandbox, segment) = killed_with_an_open_file();
        if keeps_half {
            let end = memchr::memmem::find(&std::fs::read(&segment).unwrap(), b"{\"id\":50}").unwrap() - 10;
            std::fs::File::options().write(true).open(segment).unwrap().set_len(end as u64).unwrap();
        } else {
            std::fs::remove_file(segment).unwrap();
        }
        let kept = if keeps_half { 50 } else { 0 };
        sandbox.append("in.jsonl", numbered(100..110));
        sandbox.resume();
        sandbox.spooled(10);
        assert_eq!(sandbox.metric("events_dropped_total", &["damaged"]), (100 - kept) as f64);
        sandbox.kill();
        sandbox.resume();
        until(|| sandbox.archived("cold") == Vec::from_iter((0..kept).chain(100..110)));
    }
}

#[test]
fn a_spool_of_a_newer_format_is_refused_untouched() {
    let (sandbox, segment) = killed_with_an_open_file();
    std::fs::File::options().write(true).open(&segment).unwrap().write_all_at(&[2], 12).unwrap();
    let before = std::fs::read(&segment).unwrap();
    assert_has(&sandbox.refused("run p.yaml", 1), "format 2, from a newer Headgate");
    assert_eq!(std::fs::read(&segment).unwrap(), before);
}

#[test]
fn a_finite_run_fails_on_a_folder_that_it_cannot_write_and_the_next_one_publishes() {
    let sandbox = Sandbox::new();
    sandbox.write("in.jsonl", numbered(0..100));
    sandbox.write("cold/p", "a file in the partition's place");
    let config = config("cold", "partition: p").replace(", follow: true", "");
    assert_has(&sandbox.run(&config, "", 1).stderr, "cannot write to");
    sandbox.remove("cold/p");
    sandbox.run(&config, "", 0);
    assert_eq!(sandbox.archived("cold"), range(100));
}

#[test]
fn a_run_whose_loop_never_starts_the_sink_does_not_pass_over_its_files() {
    let config = r#"daemon: {data_dir: data}
sources: {in: {type: file, path: in.jsonl}}
operators:
  each: {type: loop_start, from: in, per: event, init: 'name = rows[0].id', output: rows}
  done: {type: loop_end, from: each, loop: each}
sinks: {cold: {type: archive, from: each, to: "cold/${name}", compression: none}}"#;
    let sandbox = Sandbox::new();
    sandbox.write("in.jsonl", numbered(0..1));
    sandbox.write("cold/0", "a file in the folder's place");
    sandbox.run(config, "", 1);
    sandbox.remove("cold/0");
    assert_has(&sandbox.run(config, "", 1).stderr, "delivers them only once its loop runs");
    sandbox.append("in.jsonl", numbered(1..2));
    sandbox.run(config, "", 0);
    assert_eq!([sandbox.archived("cold/0"), sandbox.archived("cold/1")], [[0], [1]]);
}

#[test]
fn a_full_disk_shows_in_status_and_costs_nothing() {
    for is_killed in [false, true] {
        let mut sandbox = Sandbox::new();
        sandbox.write("in.jsonl", "");
        sandbox.start(&config("cold", ""));
        let limit = |current| prlimit(Some(sandbox.pid()), Resource::Fsize, Rlimit { current, maximum: None }).unwrap();
        limit(Some(2 << 20));
        sandbox.append("in.jsonl", padded(0..30_000));
        sandbox.wait_for_error("cold", "cannot use the spool");
        if is_killed {
            sandbox.kill();
            sandbox.resume();
        } else {
            limit(None);
        }
        until(|| sandbox.node("cold")["error"].is_null());
        sandbox.stop();
        sandbox.run(&sandbox.text("p.yaml").replace(", follow: true", ""), "", 0);
        assert_eq!(sandbox.archived("cold"), range(30_000));
    }
}

#[test]
fn a_missing_bucket_shows_in_status_until_it_is_made() {
    let s3 = S3::new(Mode::NoBucket);
    let sandbox = uploading(&s3, 100);
    sandbox.wait_for_error("cold", "NoSuchBucket");
    s3.switch(Mode::Up);
    until(|| s3.archived("one") == range(100) && sandbox.node("cold")["error"].is_null());
    assert!(!sandbox.text("log").contains("hush"));
}

#[test]
fn an_upload_whose_answer_is_lost_is_not_repeated_at_a_new_target() {
    let s3 = S3::new(Mode::LosesAnswers);
    let mut sandbox = uploading(&s3, 100);
    sandbox.wait_for_error("cold", "504");
    sandbox.kill();
    let uploads = s3.upload_count();
    s3.switch(Mode::Up);
    sandbox.start(&sandbox.text("p.yaml").replace("s3://one", "s3://two"));
    sandbox.stop();
    assert_eq!((s3.archived("one"), s3.upload_count()), (range(100), uploads));
}

#[test]
fn a_key_that_cannot_read_repeats_an_upload_under_the_same_name() {
    let s3 = S3::new(Mode::LosesAnswers);
    let sandbox = uploading(&s3, 100);
    sandbox.wait_for_error("cold", "504");
    s3.switch(Mode::WriteOnly);
    until(|| sandbox.metric("sink_requests_total", &["stored"]) == 1.0);
    assert_eq!(s3.archived("one"), range(100));
}

#[test]
fn the_files_of_a_dead_target_follow_a_change_of_it() {
    let s3 = S3::new(Mode::NoBucket);
    let sandbox = uploading(&s3, 100);
    sandbox.wait_for_error("cold", "NoSuchBucket");
    sandbox.cli("set to=cold");
    until(|| sandbox.archived("cold") == range(100) && sandbox.node("cold")["error"].is_null());
}

#[test]
fn a_full_spool_holds_the_source_back_and_outlasts_a_stop() {
    let (s3, mut sandbox) = (S3::new(Mode::Down), Sandbox::new());
    sandbox.write("in.jsonl", padded(0..80_000));
    sandbox.start(&config("s3://one", &format!("max_spill: 1MiB, buffer: {{max_size: 256KiB}}, {}", s3.option())));
    sandbox.wait_for_error("cold", "503");
    until(|| sandbox.metric("sink_spool_bytes", &[]) >= 1_048_576.0);
    pause(300);
    let size = |file: &String| sandbox.path("data/p.sinks").join(file).metadata().unwrap().len();
    assert!(sandbox.files_in("data/p.sinks").iter().map(size).sum::<u64>() < 2 << 20);
    assert!(sandbox.node("in")["out"]["out"].as_u64().unwrap() < 80_000);
    sandbox.stop();
    s3.switch(Mode::Up);
    sandbox.run(&sandbox.text("p.yaml").replace(", follow: true", ""), "", 0);
    assert_eq!(s3.archived("one"), range(80_000));
}

#[test]
fn without_a_data_dir_a_request_is_answered_only_once_its_file_is_published() {
    let (s3, mut sandbox, port) = (S3::new(Mode::Down), Sandbox::new(), free_port());
    sandbox.start(&format!(
        "sources: {{in: {{type: http, listen: '127.0.0.1:{port}'}}}}
sinks: {{cold: {{type: archive, from: in, to: 's3://one', compression: none, {}}}}}",
        s3.option()
    ));
    let client = std::thread::spawn(move || web::request(port, "POST /", &[], numbered(0..10)).0);
    sandbox.wait_for_error("cold", "503");
    assert!(!client.is_finished());
    s3.switch(Mode::Up);
    assert_eq!(client.join().unwrap() / 100, 2);
    assert_eq!(s3.archived("one"), range(10));
    sandbox.stop();
}
