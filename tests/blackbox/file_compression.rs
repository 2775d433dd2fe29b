//! The file sink's `compression`.

use std::fs;
use std::io::{Read, Write};

use crate::support::*;

const KINDS: [&str; 2] = ["gzip", "zstd"];

fn finite(options: &str) -> String {
    format!("sources: {{in: {{type: stdin}}}}\nsinks: {{out: {{type: file, from: in, {options}}}}}")
}

fn pack(kind: &str, content: &[u8]) -> Vec<u8> {
    if kind == "zstd" {
        return zstd::encode_all(content, 0).unwrap();
    }
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::default());
    encoder.write_all(content).unwrap();
    encoder.finish().unwrap()
}

/// `None` unless the whole file can be read.
fn unpack(sandbox: &Sandbox, kind: &str, name: &str) -> Option<String> {
    let (file, mut text) = (fs::File::open(sandbox.path(name)).ok()?, String::new());
    let read = match kind {
        "zstd" => zstd::Decoder::new(file).unwrap().read_to_string(&mut text),
        _ => flate2::read::MultiGzDecoder::new(file).read_to_string(&mut text),
    };
    read.ok().map(|_| text)
}

#[test]
fn a_second_run_appends_under_the_csv_header_that_is_there() {
    for kind in KINDS {
        let (sandbox, config) = (Sandbox::new(), finite(&format!("path: out, codec: csv, compression: {kind}")));
        sandbox.run(&config, "", 0);
        assert_eq!(unpack(&sandbox, kind, "out").unwrap(), "");
        sandbox.run(&config, "{\"a\":1,\"b\":2}\n", 0);
        sandbox.run(&config, "{\"b\":4,\"a\":3}\n", 0);
        assert_eq!(unpack(&sandbox, kind, "out").unwrap(), "a,b\n1,2\n3,4\n");
    }
}

#[test]
fn a_frame_that_is_torn_anywhere_is_cut_off_and_kept_aside() {
    for kind in KINDS {
        // The torn frame is longer than a block of the search, and holds a whole frame as it is.
        let noise = |length| std::iter::repeat_with(|| fastrand::u8(1..)).take(length).collect::<Vec<_>>();
        let torn = pack(kind, &[noise(100_000), pack(kind, b"inner\n"), noise(100_000)].concat());
        let mut tails = [1, 2, 4, 11, 150_000, torn.len() - 1].map(|length| torn[..length].to_vec()).to_vec();
        tails.push(vec![0; 100]);
        for (whole, tail) in
            ["", "{\"id\":0}\n"].into_iter().flat_map(|whole| tails.iter().map(move |tail| (whole, tail)))
        {
            let sandbox = Sandbox::new();
            sandbox.write("out", if whole.is_empty() { Vec::new() } else { pack(kind, whole.as_bytes()) });
            sandbox.append("out", tail);
            sandbox.run(&finite(&format!("path: out, compression: {kind}")), numbered(1..2), 0);
            assert_eq!(
                unpack(&sandbox, kind, "out"),
                Some(format!("{whole}{}", numbered(1..2))),
                "{kind} {}",
                tail.len()
            );
            assert!(fs::read(sandbox.path("out.torn")).unwrap() == *tail);
        }
    }
}

#[test]
fn another_programs_unended_line_is_ended() {
    for kind in KINDS {
        let sandbox = Sandbox::new();
        sandbox.write("out", pack(kind, b"{\"id\":0}"));
        sandbox.run(&finite(&format!("path: out, compression: {kind}")), numbered(1..2), 0);
        assert_eq!(unpack(&sandbox, kind, "out").unwrap(), numbered(0..2));
    }
}

#[test]
fn a_file_in_another_format_is_refused_untouched() {
    let sandbox = Sandbox::new();
    let [gzip, zstd] = KINDS.map(|kind| pack(kind, b"{}\n"));
    for (content, kind, part) in [
        (b"{}\n".to_vec(), "gzip", "its compression is `none`"),
        (gzip.clone(), "zstd", "its compression is `gzip`"),
        (zstd, "none", "its compression is `zstd`"),
        ([&gzip[..], b"{}\n"].concat(), "gzip", "not compressed"),
        ([&gzip[..], &gzip, b"{}\n"].concat(), "gzip", "not compressed"),
    ] {
        sandbox.write("out", &content);
        assert_has(&sandbox.run(&finite(&format!("path: out, compression: {kind}")), numbered(0..1), 1).stderr, part);
        assert_eq!(fs::read(sandbox.path("out")).unwrap(), content);
    }
}

#[test]
fn after_kills_each_file_reads_whole_and_lacks_no_event() {
    for kind in KINDS {
        let mut sandbox = Sandbox::new();
        sandbox.write("in.jsonl", "");
        sandbox.start(&format!(
            "daemon: {{data_dir: data, checkpoint_interval: 20ms}}
sources: {{in: {{type: file, path: in.jsonl, follow: true}}}}
sinks: {{out: {{type: file, from: in, path_template: 'out/{{{{ id % 3 }}}}', compression: {kind}}}}}"
        ));
        let events = |sandbox: &Sandbox, name: &str| unpack(sandbox, kind, name).map(|text| ids(&parse_lines(&text)));
        for round in 0..3 {
            sandbox.append("in.jsonl", padded(round * 3_000..(round + 1) * 3_000));
            until(|| events(&sandbox, "out/1").is_some_and(|ids| ids.contains(&(round * 3_000 + 1))));
            sandbox.kill();
            // A kill seldom hits a write, so the test tears one itself.
            sandbox.append("out/1", &pack(kind, padded(0..100).as_bytes())[..40]);
            sandbox.resume();
        }
        until(|| events(&sandbox, "out/2").is_some_and(|ids| ids.contains(&8_999)));
        sandbox.stop();
        let mut all = sorted((0..3).flat_map(|file| events(&sandbox, &format!("out/{file}")).unwrap()).collect());
        all.dedup();
        assert_eq!(all, range(9_000));
        assert!(!sandbox.path("out/1.torn").exists());
    }
}

#[test]
fn batches_that_are_compressed_together_keep_their_order_and_their_errors() {
    let sandbox = Sandbox::new();
    let (head, tail) = (padded(0..9_000), padded(9_001..12_000));
    sandbox.write("in.jsonl", format!("{head}{{\"id\":9000,\"odd\":1}}\n{tail}"));
    let config = "sources: {in: {type: file, path: in.jsonl}}
sinks:
  out: {type: file, from: in, path: out, codec: csv, compression: gzip}
  dead: {type: stdout, from: out.err}";
    let errors = sandbox.run(config, "", 0).events();
    assert!(errors.iter().map(|error| &error["event"]["id"]).eq([9_000]));
    let rows = unpack(&sandbox, "gzip", "out").unwrap();
    let ids = rows.lines().skip(1).map(|row| row.split(',').next().unwrap().parse::<u64>().unwrap());
    assert!(ids.eq((0..12_000).filter(|&id| id != 9_000)));
}
