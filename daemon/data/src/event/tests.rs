//! The scanner and the splicer against `serde_json`, on seeded random input.

use std::sync::Arc;

use fastrand::Rng;
use serde_json::Value;

use super::fuzz::{NAMES, check_splice, checked_scan, is_comparable};
use super::grammar::JsonErrorKind;
use super::marks::SimdLevel;
use super::*;

const NUMBERS: [&str; 9] =
    ["0", "-0", "7", "-12", "5.0", "3e-4", "1.25E+2", "12345678", "123456789012345678901234567890"];

fn pick<T: Copy>(rng: &mut Rng, from: &[T]) -> T {
    from[rng.usize(..from.len())]
}

fn string(rng: &mut Rng, text: &str) -> String {
    match rng.u8(..4) {
        0 => format!("\"{}\"", text.encode_utf16().map(|unit| format!("\\u{unit:04x}")).collect::<String>()),
        _ => Value::from(text).to_string(),
    }
}

fn value(rng: &mut Rng, depth: u8) -> String {
    match rng.u8(..if depth < 3 { 7 } else { 4 }) {
        0 => pick(rng, &["true", "false", "null"]).into(),
        1 => pick(rng, &NUMBERS).into(),
        2 | 3 => {
            let pieces = ["x", "\\", "\"", "\n", "東", "😀", "},", "a long plain stretch of ordinary text"];
            let text: String = (0..rng.u8(..6)).map(|_| pick(rng, &pieces)).collect();
            string(rng, &text)
        }
        4 => format!("[{}]", (0..rng.u8(..4)).map(|_| spaced(rng, depth)).collect::<Vec<_>>().join(",")),
        _ => object(rng, depth + 1),
    }
}

fn spaced(rng: &mut Rng, depth: u8) -> String {
    let spaces = ["", "", "", " ", "\t "];
    format!("{}{}{}", pick(rng, &spaces), value(rng, depth + 1), pick(rng, &spaces))
}

fn object(rng: &mut Rng, depth: u8) -> String {
    let members = (0..if depth == 0 && rng.u8(..8) == 0 { 40 } else { rng.u8(..6) }).map(|_| {
        let name = pick(rng, &NAMES);
        format!("{}{}:{}", pick(rng, &["", "", " "]), string(rng, name), spaced(rng, depth))
    });
    let text = format!("{{{}}}", members.collect::<Vec<_>>().join(","));
    // Half of all objects are written as programs write them, to exercise the scanner's fast path.
    match rng.u8(..4) {
        0 | 1 => text,
        style => {
            let mut compact = Vec::new();
            json::write_compact(&mut compact, text.as_bytes());
            String::from_utf8(compact).unwrap().replace("\":", if style == 2 { "\": " } else { "\":" })
        }
    }
}

fn damaged(rng: &mut Rng) -> Vec<u8> {
    let mut line = object(rng, 0).into_bytes();
    for _ in 0..rng.u8(..3) {
        let at = rng.usize(..line.len());
        let byte = pick(rng, b"\"\\{}[],:0-.eu d\t\x01\xff\xc3");
        match rng.u8(..4) {
            0 => line[at] = byte,
            1 => line.insert(at, byte),
            2 if line.len() > 1 => drop(line.remove(at)),
            _ => line.truncate(at + 1),
        }
    }
    line
}

#[test]
fn every_instruction_set_marks_the_same_bytes() {
    let mut rng = Rng::with_seed(1);
    for length in 0..600 {
        let dense = rng.bool();
        let bytes: Vec<u8> = (0..length).map(|_| if dense { rng.u8(..40) } else { rng.u8(..) }).collect();
        let marked = (0..length).filter(|&at| matches!(bytes[at as usize], b'"' | b'\\' | ..0x20));
        let expected: Vec<u32> = marked.chain([length]).collect();
        for simd_level in SimdLevel::available() {
            let mut marks = vec![9];
            simd_level.mark(&bytes, &mut marks);
            assert_eq!(marks, expected, "{simd_level:?}");
        }
    }
}

#[test]
fn the_scanner_accepts_exactly_the_lines_that_serde_json_does() {
    let mut rng = Rng::with_seed(2);
    let lines: Vec<_> = (0..20_000).map(|_| damaged(&mut rng)).filter(|line| is_comparable(line)).collect();
    let scanned = checked_scan(&lines.join(&b'\n'));
    assert!((5_000..15_000).contains(&scanned.len()), "both outcomes are well covered");
}

#[test]
fn splicing_gives_what_editing_a_tree_gives() {
    let mut rng = Rng::with_seed(3);
    for _ in 0..10_000 {
        let input = checked_scan(object(&mut rng, 0).as_bytes());
        let mut edits = Vec::new();
        for _ in 0..rng.u8(..5) {
            let mut path = Path::field(pick(&mut rng, &NAMES));
            for _ in 0..pick(&mut rng, &[0, 0, 1, 2]) {
                let key = Step::Key(pick(&mut rng, &NAMES).into());
                path.steps.push(if rng.u8(..4) == 0 { Step::Index(rng.usize(..2)) } else { key });
            }
            edits.push((path, rng.bool().then(|| value(&mut rng, 2))));
        }
        check_splice(&input, &edits);
    }
}

#[test]
fn nesting_stops_at_the_limit() {
    let nested = |depth: usize| format!("{{\"a\":{}{}}}", "[".repeat(depth - 1), "]".repeat(depth - 1));
    assert_eq!(Scanner::default().validate(nested(128).as_bytes()), Ok(()));
    for depth in [129, 1_000_000] {
        assert_eq!(Scanner::default().validate(nested(depth).as_bytes()).unwrap_err().cause, JsonErrorKind::TooDeep);
    }
}

#[test]
fn a_stored_batch_comes_back_whole_and_a_cut_one_is_refused() {
    let mut builder = Builder::default();
    builder.push_json(b"{\n \"a\": 5.0\n}", 4).unwrap();
    builder.push_opaque(b"\xff\n", 5);
    builder.push_blank(Form::Tombstone, 6);
    let stored = builder.finish(Arc::new(Provenance { file: Some("f".into()), ..Default::default() })).to_stored();
    let back = Batch::from_stored(&stored).unwrap();
    let rows: Vec<_> = back.iter().map(|event| (event.bytes(), event.form(), event.place().unwrap())).collect();
    let expected =
        [(&b"{\"a\":5.0}"[..], Form::Object, "f:5"), (b"\xff\n", Form::Opaque, "f:6"), (b"{}", Form::Tombstone, "f:7")];
    assert_eq!(rows, expected.map(|(bytes, form, place)| (bytes, form, place.to_owned())));
    assert!(Batch::from_stored(&stored[..stored.len() - 1]).is_none());
}

#[test]
fn paths_print_as_they_parse() {
    for text in ["a", "user.country", "tags[1].x", "\"odd name\".\"a.b\"", "\"say \"\"hi\"\"\""] {
        assert_eq!(Path::parse(text).unwrap().to_string(), text);
    }
    for text in ["", "a.", "a[0]", "a[x]", "\"open", "a[1]b"] {
        assert!(Path::parse(text).is_err(), "{text}");
    }
}

#[test]
fn the_fast_path_to_read_a_time_agrees_with_the_library() {
    let mut rng = Rng::with_seed(5);
    let mut read = 0;
    let mut minute = time::LastMinute::default();
    for _ in 0..20_000 {
        let unit = pick(&mut rng, &[1, 1_000, 1_000_000]);
        let micros = rng.i64(-1 << 55..1 << 57) / unit * unit;
        let mut text = time::format(micros).into_bytes();
        minute.parse_utc(&text);
        let at = rng.usize(..text.len());
        text[at] = pick(&mut rng, &[text[at], text[at], b'9', b'0', b'6', b':', b'Z']);
        if let Some(time) = minute.parse_utc(&text) {
            let expected = chrono::DateTime::parse_from_rfc3339(str::from_utf8(&text).unwrap()).unwrap();
            assert_eq!(time, expected.timestamp_micros());
            read += 1;
        }
    }
    assert!(read > 2_000);
}

#[test]
fn times_are_read_as_programs_spell_them_and_never_guessed() {
    for (text, utc) in [
        ("2024-03-01T10:00:05+0100", "2024-03-01T09:00:05Z"),
        ("2024-03-01 10:00:05.5-03", "2024-03-01T13:00:05.500Z"),
        ("2024-03-01 10:00:05 +05:30", "2024-03-01T04:30:05Z"),
        ("2024-03-01 10:00:05,123", "2024-03-01T10:00:05.123Z"),
        ("2024-03-01 10:00:05 +0000 UTC", "2024-03-01T10:00:05Z"),
        (" 2024/03/01 10:00", "2024-03-01T10:00:00Z"),
        ("2024-03-01", "2024-03-01T00:00:00Z"),
    ] {
        assert_eq!(time::parse(text).map(time::format).as_deref(), Some(utc), "{text}");
    }
    for text in
        ["01-03-24", "01-03-24 10:00", "01/03/2024", "2024-03-01 10:00 CET", "2024-03-01 10:00 PM", "2024-02-30"]
    {
        assert_eq!(time::parse(text), None, "{text}");
    }
}
