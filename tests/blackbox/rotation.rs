//! Followed files that are renamed, copied, truncated, compressed and deleted.

use rustix::process::Signal;

use crate::files::{TAIL, gzip};
use crate::support::*;

/// The daemon has had the time to repeat something, and has not.
#[track_caller]
fn ends_with_each_once(sandbox: &mut Sandbox, count: u64) {
    sandbox.output(count as usize);
    sandbox.stop();
    sandbox.resume();
    pause(2_300);
    sandbox.stop();
    assert_eq!(sorted(ids(&sandbox.output(0))), range(count));
}

fn started(config: &str, count: u64) -> Sandbox {
    let mut sandbox = Sandbox::new();
    sandbox.write("logs/app.log", numbered(0..count));
    sandbox.start(config);
    sandbox.output(count as usize);
    sandbox
}

#[test]
fn a_new_file_with_an_old_inode_is_read_from_its_start() {
    let mut sandbox = started(TAIL, 5);
    sandbox.stop();
    // Rewriting in place keeps the inode for certain, and its birth time too.
    sandbox.write("logs/app.log", numbered(5..15));
    sandbox.resume();
    sandbox.output(15);
    sandbox.remove("logs/app.log");
    sandbox.write("logs/app.log", numbered(15..30));
    ends_with_each_once(&mut sandbox, 30);
}

#[test]
fn a_file_that_is_truncated_and_refilled_past_the_offset_starts_over() {
    let mut sandbox = started(TAIL, 500);
    sandbox.write("logs/app.log", numbered(500..2_000));
    ends_with_each_once(&mut sandbox, 2_000);
}

#[test]
fn rotation_while_the_daemon_is_down_is_found_even_outside_the_glob() {
    let mut sandbox = started(&TAIL.replace("app.log*", "app.log"), 5);
    let rotations: [&dyn Fn(&Sandbox); 3] = [
        &|sandbox| sandbox.rename("logs/app.log", "logs/app.log.1"),
        &|sandbox| sandbox.write("logs/app.log-20260101", sandbox.text("logs/app.log")),
        &|sandbox| sandbox.write("logs/app.log.2.gz", gzip(&sandbox.text("logs/app.log"))),
    ];
    for (rotate, first) in rotations.iter().zip([5, 15, 25]) {
        sandbox.stop();
        sandbox.append("logs/app.log", numbered(first..first + 5));
        rotate(&sandbox);
        sandbox.write("logs/app.log", numbered(first + 5..first + 10));
        sandbox.resume();
        assert_eq!(ids(&sandbox.output(first as usize + 10)), range(first + 10));
    }
    ends_with_each_once(&mut sandbox, 35);
}

#[test]
fn a_writer_may_go_on_with_a_renamed_file() {
    let mut sandbox = started(&TAIL.replace("app.log*", "app.log"), 5);
    sandbox.rename("logs/app.log", "logs/app.log.1");
    sandbox.write("logs/app.log", numbered(5..6));
    sandbox.output(6);
    sandbox.append("logs/app.log.1", numbered(6..8));
    ends_with_each_once(&mut sandbox, 8);
}

#[test]
fn lines_that_were_read_between_the_copy_and_the_truncation_do_not_repeat_the_copy() {
    let mut sandbox = started(TAIL, 5);
    sandbox.write("logs/app.log.1", sandbox.text("logs/app.log"));
    sandbox.append("logs/app.log", numbered(5..7));
    sandbox.output(7);
    sandbox.write("logs/app.log", numbered(7..9));
    ends_with_each_once(&mut sandbox, 9);
}

#[test]
fn a_file_that_only_starts_like_another_is_read_whole() {
    let mut sandbox = started(TAIL, 300);
    sandbox.write("logs/app.log.b", numbered(0..200) + &numbered(1_000..1_001));
    assert_eq!(sandbox.output(501).len(), 501);
    sandbox.stop();
}

#[test]
fn an_empty_file_and_whole_files_that_rotate_away_during_an_outage_are_read() {
    let mut sandbox = Sandbox::new();
    sandbox.write("logs/app.log.9", numbered(900..901));
    sandbox.write("logs/app.log", "");
    sandbox.start(&TAIL.replace("app.log*", "app.log"));
    pause(300);
    sandbox.stop();
    sandbox.write("logs/app.log.1", numbered(0..5));
    pause(20);
    sandbox.write("logs/app.log-20260102.gz", gzip(&numbered(5..8)));
    for name in ["logs/app.error.log", "logs/app-2.log"] {
        sandbox.write(name, numbered(901..902));
    }
    pause(20);
    sandbox.write("logs/app.log", numbered(8..10));
    sandbox.resume();
    sandbox.output(10);
    sandbox.stop();
    assert_eq!(ids(&sandbox.output(0)), range(10));
}

#[test]
fn the_target_of_a_link_may_rotate_during_an_outage() {
    let mut sandbox = Sandbox::new();
    sandbox.write("pods/0.log", numbered(0..5));
    sandbox.write("logs/other", "");
    std::os::unix::fs::symlink("../pods/0.log", sandbox.path("logs/app.log")).unwrap();
    sandbox.start(TAIL);
    sandbox.output(5);
    sandbox.stop();
    sandbox.append("pods/0.log", numbered(5..8));
    sandbox.rename("pods/0.log", "pods/0.log.1");
    sandbox.write("pods/0.log", numbered(8..10));
    sandbox.resume();
    ends_with_each_once(&mut sandbox, 10);
}

#[test]
fn behind_a_dead_sink_new_files_are_still_opened_in_time() {
    let (mut sandbox, (server, switch)) = (Sandbox::new(), web::Server::switched());
    sandbox.write("logs/app.log", padded(0..60_000));
    let sink =
        format!("http, url: '{}', buffer: {{max_size: 1KiB}}, retry: {{max_backoff: 50ms}}, from: logs", server.url);
    sandbox.start(
        &TAIL
            .replace("app.log*", "app.log")
            .replace("daemon: {", "daemon: {workers: 1, ")
            .replace("file, from: logs, path: out.jsonl", &sink),
    );
    until(|| sandbox.metric("backpressure_seconds_total", &["logs[1]"]) > 0.2);
    for first in [60_000, 60_010] {
        sandbox.remove("logs/app.log");
        sandbox.write("logs/app.log", numbered(first..first + 10));
        let descriptors =
            || std::fs::read_dir(format!("/proc/{}/fd", sandbox.pid().as_raw_nonzero())).unwrap().flatten();
        until(|| {
            descriptors().any(|open| open.path().read_link().is_ok_and(|file| file == sandbox.path("logs/app.log")))
        });
    }
    switch.store(true, std::sync::atomic::Ordering::SeqCst);
    until(|| server.count() >= 60_020);
    assert!(ids(&server.taken()) == range(60_020));
}

#[test]
fn a_copy_may_stand_for_a_while_before_the_truncation() {
    let mut sandbox = started(TAIL, 300);
    sandbox.write("logs/app.log.1", sandbox.text("logs/app.log"));
    pause(3_200);
    // A writer that does not append goes on at its old offset.
    sandbox.write("logs/app.log", "\0".repeat(4_000) + &numbered(300..302));
    ends_with_each_once(&mut sandbox, 302);
}

#[test]
fn a_new_file_with_the_header_of_a_deleted_one_is_read_whole() {
    let mut sandbox = started(&TAIL.replace("app.log*", "app*"), 1);
    sandbox.append("logs/app.log", numbered(1..200));
    sandbox.output(200);
    sandbox.stop();
    sandbox.resume();
    sandbox.write("logs/app.b.log", numbered(0..1));
    sandbox.output(201);
    sandbox.append("logs/app.b.log", numbered(300..500));
    sandbox.output(401);
    sandbox.remove("logs/app.b.log");
    pause(1_800);
    sandbox.save("logs/app.b.log.1", numbered(0..1) + &numbered(900..903));
    assert_eq!(ids(&sandbox.output(405))[401..], [0, 900, 901, 902]);
}

fn under_logrotate(directives: &str) {
    let mut sandbox = started(TAIL, 100);
    sandbox.write("rotate.conf", format!("{} {{\nrotate 20\n{directives}\n}}", sandbox.path("logs/app.log").display()));
    for round in 1..8 {
        if round == 4 {
            sandbox.stop();
        }
        sandbox.append("logs/app.log", numbered(round * 100..round * 100 + 100));
        succeed(sandbox.command("logrotate").args(["--force", "--state", "rotate.state", "rotate.conf"]));
        if round == 5 {
            sandbox.resume();
        }
        pause(round % 3 * 100);
    }
    ends_with_each_once(&mut sandbox, 800);
}

#[test]
#[ignore = "needs logrotate"]
fn logrotate_by_rename() {
    under_logrotate("create");
}

#[test]
#[ignore = "needs logrotate"]
fn logrotate_by_copytruncate() {
    under_logrotate("copytruncate");
}

#[test]
#[ignore = "needs logrotate"]
fn logrotate_with_compression() {
    under_logrotate("create\ncompress");
}

#[test]
#[ignore = "needs logrotate"]
fn logrotate_by_copytruncate_with_delayed_compression() {
    under_logrotate("copytruncate\ncompress\ndelaycompress");
}

/// Runs `change` while the daemon gets no time at all.
fn while_frozen(sandbox: &Sandbox, change: impl FnOnce()) {
    sandbox.signal(Signal::STOP);
    until(|| std::fs::read_to_string(format!("/proc/{}/stat", sandbox.pid())).unwrap().contains(") T "));
    change();
    sandbox.signal(Signal::CONT);
}

#[test]
fn generations_that_come_and_go_between_two_looks_are_read_in_order() {
    for folder in ["logs", "logs/old"] {
        let mut sandbox = started(&TAIL.replace("app.log*", "app.log"), 5);
        sandbox.write("logs/old/other", "");
        while_frozen(&sandbox, || {
            for round in 1..12 {
                for age in (1..round).rev() {
                    sandbox.rename(&format!("{folder}/app.log.{age}"), &format!("{folder}/app.log.{}", age + 1));
                }
                sandbox.rename("logs/app.log", &format!("{folder}/app.log.1"));
                sandbox.write("logs/app.log", numbered(round * 5..round * 5 + 5));
            }
        });
        assert_eq!(ids(&sandbox.output(60)), range(60));
        sandbox.stop();
        assert_eq!(sandbox.output(0).len(), 60);
    }
}

#[test]
fn a_rotation_that_cannot_be_followed_is_logged_and_counted() {
    let mut sandbox = started(&TAIL.replace("app.log*", "app.log"), 5);
    assert_eq!(sandbox.metric("file_gaps_total", &[]), 0.0);
    sandbox.stop();
    sandbox.write("logs/app.log.1.xz", b"\xfd7zXZ\0");
    sandbox.save("logs/app.log", numbered(8..10));
    sandbox.resume();
    assert_eq!(ids(&sandbox.output(7))[5..], [8, 9]);
    assert_eq!(sandbox.metric("file_gaps_total", &["possible"]), 1.0);
    sandbox.logs("app.log was removed or truncated");
}

#[test]
fn a_multiline_event_at_the_end_of_a_generation_goes_before_the_next_generation() {
    let mut sandbox = Sandbox::new();
    sandbox.write("logs/app.log", "one\ntwo\n  at a\n");
    sandbox.start(&TAIL.replace("follow: true", "follow: true, codec: text, multiline: {start: '^\\S', timeout: 1h}"));
    sandbox.output(1);
    sandbox.rename("logs/app.log", "logs/app.log.1");
    sandbox.write("logs/app.log", "three\nfour\n");
    assert_eq!(sandbox.output(3)[1..], [json!({"message": "two\n  at a"}), json!({"message": "three"})]);
}
