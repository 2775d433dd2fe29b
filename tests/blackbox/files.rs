//! Reading, following and writing files, short of rotation.

use std::io::Write;

use crate::support::*;

pub const TAIL: &str = "
daemon: {data_dir: data, checkpoint_interval: 20ms}
sources: {logs: {type: file, path: 'logs/app.log*', follow: true}}
sinks: {out: {type: file, from: logs, path: out.jsonl}}";

pub fn gzip(text: &str) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(text.as_bytes()).unwrap();
    encoder.finish().unwrap()
}

fn utf16(text: &str) -> Vec<u8> {
    text.encode_utf16().flat_map(u16::to_le_bytes).collect()
}

#[test]
fn a_glob_reads_packed_files_too_and_a_second_run_only_what_is_new() {
    let sandbox = Sandbox::new();
    sandbox.write("logs/a.gz", [gzip(&numbered(0..1)), gzip(&numbered(1..2))].concat());
    sandbox.write("logs/b.zst", zstd::encode_all(numbered(2..4).as_bytes(), 1).unwrap());
    sandbox.write("logs/c", utf16("\u{feff}{\"id\":4}\r\n{\"id\":5}"));
    sandbox.write("logs/d", numbered(6..7));
    sandbox.write("logs/d.copy", numbered(6..7));
    for name in ["logs/.hidden", "logs/skip.tmp", "logs/folder/inner"] {
        sandbox.write(name, numbered(99..100));
    }
    let config = TAIL.replace("'logs/app.log*', follow: true", "'logs/*', exclude: '*.tmp'");
    sandbox.run(&config, "", 0);
    assert_eq!(ids(&sandbox.output(0)), [0, 1, 2, 3, 4, 5, 6, 6]);
    sandbox.append("logs/d", numbered(7..8));
    sandbox.run(&config, "", 0);
    sandbox.run(&config, "", 0);
    assert_eq!(ids(&sandbox.output(0))[8..], [7]);
    sandbox.cli("run p.yaml --reset-state logs");
    assert_eq!(sandbox.output(0).len(), 18);
}

#[test]
fn a_damaged_archive_gives_what_it_can_and_says_so() {
    let (sandbox, packed) = (Sandbox::new(), gzip(&numbered(0..50_000)));
    sandbox.write("logs/app.log.gz", &packed[..packed.len() / 2]);
    sandbox.write("logs/app.log.next", numbered(77..78));
    assert_has(&sandbox.run(&TAIL.replace(", follow: true", ""), "", 3).stderr, "cut short or damaged");
    let mut read = ids(&sandbox.output(10_000));
    assert_eq!(read.pop(), Some(77));
    assert!(read == range(read.len() as u64));
}

#[test]
fn a_followed_file_may_arrive_in_pieces() {
    let mut sandbox = Sandbox::new();
    sandbox.start(TAIL);
    let contents = [
        ("", numbered(0..300).into_bytes()),
        (".gz", gzip(&numbered(300..600))),
        ("-wide", utf16(&format!("\u{feff}{}", numbered(600..900)))),
    ];
    sandbox.write("logs/other", "");
    for (suffix, content) in contents {
        for piece in content.chunks(content.len() / 4 + 1) {
            sandbox.append(&format!("logs/app.log{suffix}"), piece);
            pause(60);
        }
    }
    sandbox.output(900);
    sandbox.stop();
    assert_eq!(sorted(ids(&sandbox.output(0))), range(900));
    assert_eq!(sandbox.cli("results logs.err --data-dir data"), "");
}

#[test]
fn start_end_skips_only_what_was_there_at_the_first_start() {
    let mut sandbox = Sandbox::new();
    sandbox.write("logs/app.log", "name;age\nold;1\nhal");
    sandbox.start(&TAIL.replace("follow: true", "follow: true, start: end, codec: csv"));
    until(|| sandbox.node("logs")["status"] == "running");
    pause(300);
    sandbox.stop();
    sandbox.append("logs/app.log", "f;2\nnew;3\n");
    sandbox.resume();
    sandbox.output(1);
    sandbox.write("logs/app.log.b", "city\nOslo\n");
    assert_eq!(sandbox.output(2), [json!({"name": "new", "age": "3"}), json!({"city": "Oslo"})]);
}

#[test]
fn a_multiline_event_ends_at_the_next_or_after_a_quiet_time_but_not_at_a_restart() {
    let mut sandbox = Sandbox::new();
    let config = TAIL.replace("follow: true", "follow: true, codec: text, multiline: {start: '^\\S', timeout: 1h}");
    sandbox.write("logs/app.log", "one\n  at a\ntwo\n  at b\n");
    sandbox.start(&config);
    sandbox.output(1);
    sandbox.stop();
    sandbox.append("logs/app.log", "  at c\n");
    sandbox.start(&config.replace("1h", "100ms"));
    assert_eq!(sandbox.output(2), [json!({"message": "one\n  at a"}), json!({"message": "two\n  at b\n  at c"})]);
}

#[test]
fn a_named_pipe_is_read_like_standard_input() {
    let sandbox = Sandbox::new();
    succeed(sandbox.command("mkfifo").arg("pipe"));
    let pipe = sandbox.path("pipe");
    std::thread::spawn(move || std::fs::write(pipe, gzip(&numbered(0..3))));
    let config = "{sources: {in: {type: file, path: pipe}}, sinks: {out: {type: stdout, from: in}}}";
    assert_eq!(ids(&sandbox.run(config, "", 0).events()), range(3));
}

#[test]
fn the_sink_mends_a_torn_line_but_keeps_a_whole_one_of_someone_else() {
    let sandbox = Sandbox::new();
    let config = "{sources: {in: {type: stdin}}, sinks: {out: {type: file, from: in, path: out.jsonl}}}";
    sandbox.write("out.jsonl", "{\"id\":0}");
    sandbox.run(config, numbered(1..2), 0);
    sandbox.append("out.jsonl", format!("{{\"id\":2,\"pad\":\"{}", "x".repeat(200_000)));
    assert_has(&sandbox.run(config, numbered(2..3), 0).stderr, "removed an incomplete last line");
    sandbox.append("out.jsonl", "{\"id\":3}");
    sandbox.run(config, numbered(4..5), 0);
    sandbox.append("out.jsonl", "\0\0\0");
    sandbox.run(config, numbered(5..6), 0);
    assert_eq!(sandbox.text("out.jsonl"), numbered(0..6));
}

#[test]
fn the_sink_reopens_a_file_that_was_moved_and_repeats_the_csv_header() {
    let mut sandbox = Sandbox::new();
    sandbox.write("logs/app.log", numbered(0..1));
    sandbox.start(&TAIL.replace("path: out.jsonl", "path: out.csv, codec: csv"));
    until(|| sandbox.text("out.csv") == "id\n0\n");
    sandbox.rename("out.csv", "old.csv");
    sandbox.append("logs/app.log", numbered(1..2));
    until(|| sandbox.text("out.csv") == "id\n1\n");
    sandbox.write("out.csv", "");
    sandbox.append("logs/app.log", numbered(2..3));
    until(|| sandbox.text("out.csv") == "id\n2\n");
    assert_eq!(sandbox.text("old.csv"), "id\n0\n");
}

#[test]
fn the_text_codec_counts_each_byte_that_it_replaces() {
    let mut sandbox = Sandbox::new();
    sandbox.write("logs/app.log", b"caf\xe9 \xff\nplain\n");
    sandbox.start(&TAIL.replace("follow: true", "follow: true, codec: text"));
    assert_eq!(sandbox.output(2)[0], json!({"message": "caf\u{fffd} \u{fffd}"}));
    assert_eq!(sandbox.metric("invalid_utf8_total", &[]), 2.0);
}

#[test]
fn the_sink_cuts_off_a_csv_row_that_was_torn_inside_a_quoted_cell() {
    for kept in ["\"one\n", "\"one\ntw"] {
        let mut sandbox = Sandbox::new();
        sandbox.write("out.csv", "id,text\n0,5\" disk\n");
        sandbox.write("logs/app.log", "{\"id\":1,\"text\":\"one\\ntwo\"}\n");
        sandbox.start(&TAIL.replace("path: out.jsonl", "path: out.csv, codec: csv").replace("data_dir: data, ", ""));
        let whole = "id,text\n0,5\" disk\n1,\"one\ntwo\"\n";
        until(|| sandbox.text("out.csv") == whole);
        sandbox.kill();
        sandbox.append("out.csv", format!("2,{kept}"));
        sandbox.resume();
        until(|| sandbox.text("out.csv") == format!("{whole}1,\"one\ntwo\"\n"));
    }
}

#[test]
fn standard_input_sends_a_multiline_event_after_a_quiet_time() {
    let mut sandbox = Sandbox::new();
    let source = "type: stdin, codec: text, encoding: latin1, multiline: {start: '^\\S', timeout: 50ms}";
    sandbox.write(
        "p.yaml",
        format!("sources: {{in: {{{source}}}}}\nsinks: {{out: {{type: file, from: in, path: out.jsonl}}}}"),
    );
    let mut command = sandbox.command(BINARY);
    sandbox.launch(command.args(["run", "p.yaml"]).stdin(std::process::Stdio::piped()));
    let mut input = sandbox.daemon.as_mut().unwrap().stdin.take().unwrap();
    input.write_all(b"caf\xe9\n  at a\n").unwrap();
    assert_eq!(sandbox.output(1), [json!({"message": "café\n  at a"})]);
    input.write_all(b"next\n").unwrap();
    drop(input);
    sandbox.exits(0);
    assert_eq!(sandbox.output(2)[1], json!({"message": "next"}));
}

#[test]
fn options_that_mislead_are_warned_of() {
    let sandbox = Sandbox::new();
    let config = "sources: {in: {type: stdin, multiline: {start: '^[{]'}}}
sinks: {out: {type: file, from: in, path: 'out-%Y.log.gz', codec: text}}";
    let warnings = sandbox.run(config, "{\"message\":\n\"a\\nb\"}", 0).stderr;
    for part in ["add `codec: text`", "use `path_template`", "set `compression`", "set `escape_newlines`"] {
        assert_has(&warnings, part);
    }
    assert_eq!(sandbox.text("out-%Y.log.gz"), "a\nb\n");
}
