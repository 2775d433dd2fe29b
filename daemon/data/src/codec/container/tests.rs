use fastrand::Rng;
use serde_json::Value;

use crate::codec::fuzz::{decoding, read};
use crate::codec::{FramePosition, Framer, Input};

/// Each line is the second, the stream's last letters, the tag and the text.
fn cri(lines: &[&str]) -> Vec<u8> {
    let line = |line: &&str| {
        let (second, rest) = line.split_once(' ').unwrap();
        format!("2026-01-01T00:00:{second}.000000001Z std{rest}\n")
    };
    lines.iter().map(line).collect::<String>().into()
}

fn messages(events: &[String]) -> Vec<String> {
    let message = |event: &String| serde_json::from_str::<Value>(event).unwrap()["message"].as_str().unwrap().into();
    events.iter().map(message).collect()
}

#[test]
fn each_stream_gives_its_own_lines_once_wherever_reading_restarts() {
    for seed in 0..300 {
        let mut rng = Rng::with_seed(seed);
        let mut expected = [Vec::new(), Vec::new()];
        let mut unwritten = [Vec::new(), Vec::new()];
        for (stream, name) in ["stdout", "stderr"].into_iter().enumerate() {
            for number in 0..rng.usize(..6) {
                let lines: Vec<_> =
                    (0..rng.usize(1..4)).map(|line| format!("{}{name} {number} €", " ".repeat(line))).collect();
                for line in &lines {
                    let pieces: Vec<_> = line.as_bytes().chunks(rng.usize(2..20)).collect();
                    for (place, piece) in pieces.iter().enumerate() {
                        let tag = if place + 1 == pieces.len() { "F" } else { "P" };
                        unwritten[stream].push(
                            [format!("2026-01-01T01:00:00+01:00 {name} {tag} ").as_bytes(), piece, b"\n"].concat(),
                        );
                    }
                }
                expected[stream].push(lines.join("\n"));
            }
            unwritten[stream].reverse();
        }
        let (mut file, mut bad) = (Vec::new(), 0);
        while unwritten.iter().any(|pieces| !pieces.is_empty()) {
            file.extend(unwritten[rng.usize(..2)].pop().unwrap_or_default());
            if rng.u8(..10) == 0 {
                file.extend(b"torn\n");
                bad += 1;
            }
        }
        let step = rng.usize(1..200);
        let [events, errors] = read(&decoding(Some(r"^\S"), 1 << 20), &file, step, || rng.bool());
        let found = ["stdout", "stderr"]
            .map(|name| messages(&events).into_iter().filter(|message| message.starts_with(name)).collect::<Vec<_>>());
        assert_eq!((found, errors.len()), (expected, bad), "seed {seed}");
    }
}

#[test]
fn a_busy_stream_ends_the_other_ones_wait_by_the_times_in_the_log() {
    let file =
        cri(&["00 err F a", "00 err F  b", "01 out P c", "02 err F d", "31 err F e", "32 err F f", "33 out F  g"]);
    let [events, _] = read(&decoding(Some(r"^\S"), 1 << 20), &file, file.len(), || false);
    assert_eq!(messages(&events), ["a\n b", "d", "c", "e", "f", " g"]);
}

#[test]
fn the_zeros_of_a_power_cut_end_a_torn_line() {
    let [torn, after] = [["00 out F torn"], ["09 out F a\0\0\0\0\0\0\0\0b"]].map(|line| cri(&line));
    let file = [torn.trim_ascii_end(), &[0; 64], &after].concat();
    let [events, _] = read(&decoding(None, 1 << 20), &file, file.len(), || false);
    assert_eq!(messages(&events), ["torn", "a\0\0\0\0\0\0\0\0b"]);
}

#[test]
fn a_pause_ends_a_multiline_event_but_not_a_line() {
    let mut framer = Framer::new(decoding(Some(r"^\S"), 1 << 20), FramePosition::default());
    framer.push(&cri(&["00 out F a", "00 out P  b", "00 err F c"]));
    let count = |chunk: Option<crate::codec::Chunk>| chunk.map_or(0, |chunk| chunk.decode("n").events.len());
    assert_eq!(count(framer.cut(Input::Quiet)), 1);
    assert!(framer.has_unfinished_line() && framer.frame_position().offset == 0);
    assert_eq!(count(framer.cut_unfinished()), 1);
    assert!(!framer.has_partial_record() && framer.frame_position().offset > 0);
}

#[test]
fn text_past_the_limit_is_split_and_a_bad_line_names_its_place() {
    let piece = format!("00 out P {}", "x".repeat(40));
    let huge = format!("00 err F {}", "y".repeat(200));
    let mut file = cri(&[&piece, &piece, &huge, &piece, "00 out F:more !\r", "00 out F", "00 in F z"]);
    file.extend(b"\0\0\0yesterday stdout F a\n{\"log\": 5}\n\n");
    let [events, errors] = read(&decoding(None, 100), &file, 7, || false);
    assert_eq!(messages(&events), ["x".repeat(80), "x".repeat(40) + "!", String::new()]);
    let expected = [(3, "larger than max_event_size"), (7, "neither `stdout`"), (8, "RFC 3339"), (9, "Docker's JSON")];
    assert_eq!(errors.len(), expected.len());
    for (error, (line, cause)) in errors.iter().zip(expected) {
        assert!(error.contains(cause) && error.contains(&format!("\"line\":{line}")), "{error}");
    }
}
