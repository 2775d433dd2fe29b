//! The `journald` source, on journal files that systemd's own tools write and read.

use std::io::Write;
use std::process::Stdio;

use crate::sockets::messages;
use crate::support::*;

const IMPORTER: &str = "/usr/lib/systemd/systemd-journal-remote";

fn config(options: &str) -> String {
    format!(
        "daemon: {{data_dir: data, checkpoint_interval: 20ms}}
sources: {{host: {{type: journald, directory: journal, {options}}}}}
sinks: {{out: {{type: file, from: host, path: out.jsonl}}}}"
    )
}

/// Adds an entry for this second of 2026 to a file. Each field is `NAME=value`.
fn log(sandbox: &Sandbox, file: &str, second: u64, fields: &[&[u8]]) {
    let micros = (1_767_225_600 + second) * 1_000_000 + 250;
    let times = format!("__REALTIME_TIMESTAMP={micros}\n__MONOTONIC_TIMESTAMP={}\n", second + 1);
    // The machine reboots every 100 seconds.
    let mut entry = format!("{times}_BOOT_ID={}123456789abcdef0123456789abcdef\n", second / 100).into_bytes();
    for field in fields {
        let (name, value) = field.split_at(field.iter().position(|&byte| byte == b'=').unwrap());
        entry.extend([name, b"\n", &(value.len() as u64 - 1).to_le_bytes(), &value[1..], b"\n"].concat());
    }
    std::fs::create_dir_all(sandbox.path("journal")).unwrap();
    let mut importer = sandbox.command(IMPORTER);
    let output = format!("--output={}", sandbox.path(&format!("journal/{file}.journal")).display());
    let mut importer = importer.args([&output, "-"]).stdin(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    importer.stdin.take().unwrap().write_all(&[&entry[..], b"\n"].concat()).unwrap();
    assert!(importer.wait().unwrap().success());
}

fn say(sandbox: &Sandbox, file: &str, second: u64, unit: &str) {
    log(sandbox, file, second, &[format!("MESSAGE={second}").as_bytes(), format!("_SYSTEMD_UNIT={unit}").as_bytes()]);
}

#[test]
#[ignore = "needs systemd-journal-remote"]
fn an_entry_keeps_every_field_whatever_its_bytes() {
    let sandbox = Sandbox::new();
    let usual: [&[u8]; 4] = [b"_SYSTEMD_UNIT=web.service", b"_HOSTNAME=edge-1", b"_PID=412", b"PRIORITY=3"];
    log(&sandbox, "a", 1, &[&usual[..], &[b"MESSAGE=\x1b[31mred\xff", b"TAG=a", b"TAG=\x01"]].concat());
    log(&sandbox, "a", 2, &[b"_SYSTEMD_UNIT=init.scope", b"_PID=1", b"UNIT=web.service", b"PRIORITY=high"]);
    log(&sandbox, "a", 3, &[b"_SYSTEMD_UNIT=cron.service", b"_PID=9", b"UNIT=web.service", b"MESSAGE=forged"]);
    say(&sandbox, "a", 4, "db@main.service");
    sandbox.run(&config("follow: false, units: [web, 'db@*']"), "", 0);
    let boot = "0123456789abcdef0123456789abcdef";
    let events = sandbox.events("out.jsonl");
    let first = json!({
        "timestamp": "2026-01-01T00:00:01.000250Z", "message": "\u{1b}[31mred\u{fffd}", "unit": "web.service", "priority": 3,
        "host": "edge-1", "pid": 412, "fields": {"_BOOT_ID": boot, "TAG": ["a", "\u{1}"]},
    });
    let second = json!({
        "timestamp": "2026-01-01T00:00:02.000250Z", "message": "", "unit": "web.service", "pid": 1,
        "fields": {"_BOOT_ID": boot, "_SYSTEMD_UNIT": "init.scope", "UNIT": "web.service", "PRIORITY": "high"},
    });
    assert_eq!(events[..2], [first, second]);
    assert_eq!(messages(&events[2..]), ["4"]);
}

#[test]
#[ignore = "needs systemd-journal-remote"]
fn a_crash_of_the_daemon_or_of_journalctl_loses_and_repeats_nothing() {
    let mut sandbox = Sandbox::new();
    say(&sandbox, "a", 1, "web.service");
    sandbox.start(&config("start: end, units: [web]"));
    // The checkpoint has the position at the end, although no entry has been read.
    until(|| sandbox.metric("checkpoint_age_seconds", &[]) == 0.0 && !sandbox.workers().is_empty());
    pause(500);
    sandbox.kill();
    say(&sandbox, "a", 2, "web.service");
    say(&sandbox, "a", 3, "cron.service");
    sandbox.resume();
    sandbox.output(1);
    sandbox.checkpointed();
    sandbox.kill();
    for second in 4..20 {
        say(&sandbox, "b", second, "web.service");
    }
    sandbox.resume();
    sandbox.output(17);
    rustix::process::kill_process(sandbox.workers()[0], rustix::process::Signal::KILL).unwrap();
    say(&sandbox, "b", 20, "web.service");
    let expected: Vec<_> = [2].into_iter().chain(4..21).map(|second| second.to_string()).collect();
    assert_eq!(messages(&sandbox.output(18)), expected);
    let journalctl = sandbox.workers()[0];
    sandbox.stop();
    assert!(!is_running(journalctl));
}

#[test]
#[ignore = "needs systemd-journal-remote"]
fn entries_after_a_deleted_position_are_all_read_and_the_gap_is_logged() {
    let sandbox = Sandbox::new();
    say(&sandbox, "a", 1, "web.service");
    sandbox.run(&config("follow: false"), "", 0);
    sandbox.remove("journal/a.journal");
    say(&sandbox, "b", 5, "web.service");
    say(&sandbox, "b", 6, "web.service");
    assert_has(&sandbox.run(&config("follow: false"), "", 0).stderr, "no longer has the entry that was read last");
    assert_eq!(messages(&sandbox.events("out.jsonl")), ["1", "5", "6"]);
}

#[test]
#[ignore = "needs systemd-journal-remote"]
fn every_boot_is_read() {
    let mut sandbox = Sandbox::new();
    std::fs::create_dir(sandbox.path("journal")).unwrap();
    sandbox.start(&config(""));
    say(&sandbox, "a", 1, "web.service");
    sandbox.output(1);
    sandbox.stop();
    for second in [2, 103] {
        say(&sandbox, "a", second, "web.service");
    }
    sandbox.resume();
    sandbox.output(3);
    say(&sandbox, "a", 204, "web.service");
    assert_eq!(messages(&sandbox.output(4)), ["1", "2", "103", "204"]);
}

#[test]
#[ignore = "needs systemd-journal-remote"]
fn files_that_end_at_the_same_time_are_not_read_again() {
    let sandbox = Sandbox::new();
    log(&sandbox, "a", 1, &[b"MESSAGE=a", b"_SYSTEMD_SLICE=web.slice"]);
    log(&sandbox, "b", 1, &[b"MESSAGE=b", b"_SYSTEMD_SLICE=web.slice"]);
    for _ in 0..3 {
        sandbox.run(&config("follow: false, units: [web.slice]"), "", 0);
    }
    assert_eq!(sandbox.events("out.jsonl").len(), 2);
}

#[test]
#[ignore = "needs systemd-journal-remote"]
fn a_missing_folder_shows_in_the_status_until_it_appears() {
    let mut sandbox = Sandbox::new();
    sandbox.start(&config(""));
    sandbox.wait_for_error("host", "No such file or directory");
    say(&sandbox, "a", 1, "web.service");
    assert_eq!(messages(&sandbox.output(1)), ["1"]);
}

#[test]
fn a_machine_without_journalctl_is_told_so() {
    let mut sandbox = Sandbox::new();
    std::os::unix::fs::symlink("/usr/bin/timeout", sandbox.path("timeout")).unwrap();
    sandbox.env.push(("PATH", sandbox.path("").display().to_string()));
    assert_has(&sandbox.run(&config("follow: false"), "", 1).stderr, "cannot run journalctl");
}
