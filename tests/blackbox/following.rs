//! Followed files that are many, busy, preallocated, old or in another encoding.

use std::os::unix::fs::{FileExt, symlink};
use std::sync::mpsc;

use crate::files::{TAIL, gzip};
use crate::support::web::Server;
use crate::support::*;

#[test]
fn there_may_be_more_files_than_descriptors() {
    const FILES: u64 = 300;
    let mut sandbox = Sandbox::new();
    let write_each = |sandbox: &Sandbox, first: u64| {
        for file in 0..FILES {
            sandbox.append(&format!("logs/{file}.log"), numbered(first + file..first + file + 1));
        }
    };
    sandbox.write("logs/.keep", "");
    sandbox.write("p.yaml", TAIL.replace("app.log*", "*.log"));
    write_each(&sandbox, 0);
    let mut limited = sandbox.command("prlimit");
    sandbox.launch(limited.args(["--nofile=128:128", BINARY, "run", "p.yaml"]));
    sandbox.output(FILES as usize);
    write_each(&sandbox, FILES);
    for file in 0..FILES {
        sandbox.rename(&format!("logs/{file}.log"), &format!("logs/{file}.log.1"));
    }
    write_each(&sandbox, 2 * FILES);
    sandbox.output(3 * FILES as usize);
    sandbox.stop();
    assert!(sorted(ids(&sandbox.output(0))) == range(3 * FILES));
}

#[test]
fn a_file_with_a_backlog_does_not_keep_the_others_waiting() {
    let (release, released) = mpsc::channel::<()>();
    let server = Server::new(move |_| ("200 OK", format!("{:?}", released.recv())));
    let mut sandbox = Sandbox::new();
    sandbox.write("logs/busy", padded(0..150_000));
    let sink = format!("http, url: '{}', buffer: {{max_size: 1KiB}}, from: logs", server.url);
    let config = TAIL.replace("app.log*", "*").replace("daemon: {", "daemon: {workers: 1, ");
    sandbox.start(&config.replace("file, from: logs, path: out.jsonl", &sink));
    until(|| sandbox.metric("backpressure_seconds_total", &["logs[1]"]) > 0.1);
    sandbox.write("logs/quiet", numbered(150_000..150_001));
    let descriptors = || std::fs::read_dir(format!("/proc/{}/fd", sandbox.pid())).unwrap().flatten();
    until(|| descriptors().any(|open| open.path().read_link().is_ok_and(|file| file.ends_with("logs/quiet"))));
    drop(release);
    until(|| server.count() > 60_000);
    assert!(ids(&server.taken())[..60_000].contains(&150_000));
}

#[test]
fn space_that_a_writer_has_set_aside_is_read_as_it_is_filled() {
    let mut sandbox = Sandbox::new();
    sandbox.write("logs/app.log", numbered(0..1) + &"\0".repeat(2 << 20));
    sandbox.start(TAIL);
    let file = std::fs::File::options().write(true).open(sandbox.path("logs/app.log")).unwrap();
    let mut end = numbered(0..1).len() as u64;
    for id in 1..5 {
        sandbox.output(id as usize);
        if id == 2 {
            sandbox.stop();
            sandbox.resume();
        }
        // After a power cut, a writer goes on behind the space that it had set aside.
        end += if id == 4 { 1 << 20 } else { 0 };
        file.write_all_at(numbered(id..id + 1).as_bytes(), end).unwrap();
        end += numbered(id..id + 1).len() as u64;
    }
    assert_eq!(ids(&sandbox.output(5)), range(5));
    assert_eq!(sandbox.cli("results logs.err"), "");
}

#[test]
fn a_file_that_is_one_object_needs_no_line_end() {
    let mut sandbox = Sandbox::new();
    sandbox.write("logs/app.log", "{\"id\":0}");
    sandbox.start(TAIL);
    sandbox.output(1);
    sandbox.append("logs/app.log", "\n{\"id\":1}\n");
    assert_eq!(ids(&sandbox.output(2)), range(2));
}

#[test]
fn an_encoded_file_goes_on_after_a_restart_and_starts_over_after_a_truncation() {
    let utf16: fn(&str) -> Vec<u8> = |text| text.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let cyrillic: fn(&str) -> Vec<u8> = |text| text.chars().map(|it| if it == 'ж' { 0xe6 } else { it as u8 }).collect();
    for (option, encode, mark) in [("", utf16, "\u{feff}"), (", encoding: cp1251", cyrillic, "")] {
        let lines = |ids| numbered(ids).replace('}', ",\"text\":\"жжжжж\"}");
        let mut sandbox = Sandbox::new();
        sandbox.write("logs/app.log", encode(&format!("{mark}{}", lines(0..100))));
        sandbox.start(&TAIL.replace("follow: true", &format!("follow: true{option}")));
        sandbox.output(100);
        sandbox.stop();
        sandbox.append("logs/app.log", encode(&lines(100..101)));
        sandbox.resume();
        sandbox.output(101);
        sandbox.write("logs/app.log", encode(&format!("{mark}{}", lines(101..300))));
        let events = sandbox.output(300);
        assert_eq!(ids(&events), range(300));
        assert_eq!(events[100]["text"], "жжжжж");
    }
}

#[test]
fn old_files_are_skipped_but_their_new_lines_are_not() {
    for follow in [true, false] {
        let mut sandbox = Sandbox::new();
        sandbox.write("logs/app.log", numbered(0..1));
        sandbox.write("logs/app.log-old", numbered(10..20));
        sandbox.write("logs/app.log-older.gz", gzip(&numbered(20..30)));
        succeed(sandbox.command("touch").args(["-d", "2 hours ago", "logs/app.log-old", "logs/app.log-older.gz"]));
        let config = TAIL.replace("follow: true", &format!("follow: {follow}, ignore_older: 1h"));
        if follow {
            sandbox.start(&config);
        } else {
            sandbox.run(&config, "", 0);
        }
        sandbox.output(1);
        sandbox.append("logs/app.log-old", numbered(1..2));
        if !follow {
            sandbox.run(&config, "", 0);
        }
        assert_eq!(ids(&sandbox.output(2)), range(2));
    }
}

#[test]
fn the_status_says_when_no_file_matches_or_one_cannot_be_read() {
    let mut sandbox = Sandbox::new();
    sandbox.start(TAIL);
    sandbox.wait_for_error("logs", "no file matches");
    sandbox.write("logs/app.log", numbered(0..1));
    until(|| sandbox.node("logs")["error"].is_null());
    succeed(sandbox.command("mkfifo").arg("logs/app.log-pipe"));
    sandbox.wait_for_error("logs", "only regular files");
    sandbox.append("logs/app.log", numbered(1..2));
    assert_eq!(ids(&sandbox.output(2)), range(2));
    sandbox.remove("logs/app.log-pipe");
    until(|| sandbox.node("logs")["error"].is_null());
}

#[test]
fn a_rotated_file_that_cannot_be_read_costs_no_later_generation() {
    let mut sandbox = Sandbox::new();
    sandbox.write("elsewhere", numbered(90..91));
    sandbox.write("logs/app.log", numbered(91..92));
    symlink("../elsewhere", sandbox.path("logs/app.log.9")).unwrap();
    sandbox.start(&TAIL.replace("follow: true", "follow: true, start: end, root: logs"));
    sandbox.wait_for_error("logs", "outside `root`");
    sandbox.rename("logs/app.log", "logs/app.log.1");
    sandbox.save("logs/app.log", numbered(0..3));
    assert_eq!(ids(&sandbox.output(3)), range(3));
}

#[test]
fn globs_have_braces_and_give_each_file_once() {
    let sandbox = Sandbox::new();
    for (id, name) in (0..).zip(["a/x.log", "a/y.json", "b.log", "c.log.bak", "d.txt", "{e,f}.log"]) {
        sandbox.write(&format!("logs/{name}"), numbered(id..id + 1));
    }
    for link in ["again", "once-more"] {
        symlink(".", sandbox.path("logs").join(link)).unwrap();
    }
    let read = |options: &str| {
        let config = format!("sources: {{in: {{type: file, {options}}}}}\nsinks: {{out: {{type: stdout, from: in}}}}");
        sorted(ids(&sandbox.run(&config, "", 0).events()))
    };
    assert_eq!(read("path: 'logs/**/*.{log,json}'"), [0, 1, 2, 5]);
    assert_eq!(read("path: 'logs/*', exclude: '*.{bak,log}'"), [4]);
    assert_eq!(read("path: 'logs/{e,f}.log'"), [5]);
}
