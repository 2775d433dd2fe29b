//! The scanner and the splicer against `serde_json`, on seeded random input.

use std::sync::Arc;

use fastrand::Rng;
use serde_json::Value;

use super::marks::Lanes;
use super::scan::Cause;
use super::*;

const NAMES: [&str; 7] = ["a", "b", "ab", "é", "q\"", "😀", ""];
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
    // Half of all objects are written as programs write them, which the scanner has a short way for.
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
        let (at, byte) = (rng.usize(..line.len()), pick(rng, b"\"\\{}[],:0-.eu d\t\x01\xff\xc3"));
        match rng.u8(..4) {
            0 => line[at] = byte,
            1 => line.insert(at, byte),
            2 if line.len() > 1 => drop(line.remove(at)),
            _ => line.truncate(at + 1),
        }
    }
    line
}

fn batch(text: &str) -> Batch {
    Builder::from_lines(text.into(), |_, _, flaw| panic!("{text}: {flaw}")).finish(Arc::default())
}

fn parsed(text: &[u8]) -> Value {
    serde_json::from_slice(text).unwrap_or_else(|error| panic!("{}: {error}", String::from_utf8_lossy(text)))
}

fn assert_index_matches(event: Event) {
    let whole = parsed(event.bytes());
    for name in NAMES {
        assert_eq!(event.field(name).map(parsed).as_ref(), whole.get(name), "{name} of {whole}");
        for inner in NAMES {
            let path = Path { name: name.into(), steps: vec![Step::Key(inner.into())] };
            assert_eq!(event.get(&path).map(parsed).as_ref(), whole[name].get(inner));
        }
    }
}

#[test]
fn every_instruction_set_marks_the_same_bytes() {
    let mut rng = Rng::with_seed(1);
    for length in 0..600 {
        let dense = rng.bool();
        let bytes: Vec<u8> = (0..length).map(|_| if dense { rng.u8(..40) } else { rng.u8(..) }).collect();
        let marked = (0..length).filter(|&at| matches!(bytes[at as usize], b'"' | b'\\' | ..0x20));
        let expected: Vec<u32> = marked.chain([length]).collect();
        for lanes in Lanes::available() {
            let mut marks = vec![9];
            lanes.mark(&bytes, &mut marks);
            assert_eq!(marks, expected, "{lanes:?}");
        }
    }
}

#[test]
fn the_scanner_accepts_exactly_the_lines_that_serde_json_does() {
    let mut rng = Rng::with_seed(2);
    let out_of_range = |line: &Vec<u8>| {
        serde_json::from_slice::<Value>(line).is_err_and(|error| error.to_string().contains("out of range"))
    };
    let lines: Vec<_> = (0..20_000).map(|_| damaged(&mut rng)).filter(|line| !out_of_range(line)).collect();
    let mut rejected = Vec::new();
    let builder = Builder::from_lines(lines.join(&b'\n'), |line, raw, _| rejected.push((line as usize, raw.to_vec())));
    let scanned = builder.finish(Arc::default());
    let (mut events, mut rejected) = (scanned.iter(), rejected.into_iter());
    for (number, line) in lines.iter().enumerate().filter(|(_, line)| !line.trim_ascii().is_empty()) {
        let expected = serde_json::from_slice::<Value>(line);
        assert_eq!(Scanner::default().validate(line).is_ok(), expected.is_ok(), "{}", String::from_utf8_lossy(line));
        if expected.is_ok_and(|value| value.is_object()) {
            let event = events.next().unwrap();
            assert_eq!((event.ordinal(), event.bytes()), (number as u64 + 1, line.trim_ascii()));
            assert_index_matches(event);
        } else {
            assert_eq!(rejected.next(), Some((number, line.clone())));
        }
    }
    assert!(events.next().is_none() && rejected.next().is_none());
    assert!((5_000..15_000).contains(&scanned.len()), "both outcomes are well covered");
}

/// The same edit on a value tree; `None` where it cannot be made.
fn edit_tree(tree: &mut Value, steps: &[Step], new: Option<Value>) -> Option<()> {
    let (step, deeper) = steps.split_first()?;
    if tree.is_null() && new.is_some() && matches!(step, Step::Key(_)) {
        *tree = Value::Object(Default::default());
    }
    let child = match (tree, step) {
        (Value::Object(map), Step::Key(key)) if new.is_some() => map.entry(&**key).or_insert(Value::Null),
        (Value::Object(map), Step::Key(key)) if deeper.is_empty() => {
            return map.shift_remove(&**key).map(drop).or(Some(()));
        }
        (Value::Object(map), Step::Key(key)) if map.contains_key(&**key) => &mut map[&**key],
        (Value::Array(list), Step::Index(at)) if *at < list.len() => match new.is_none() && deeper.is_empty() {
            true => {
                list.remove(*at);
                return Some(());
            }
            false => &mut list[*at],
        },
        _ => return new.is_none().then_some(()),
    };
    if deeper.is_empty() { new.map(|new| *child = new) } else { edit_tree(child, deeper, new) }
}

#[test]
fn splicing_gives_what_editing_a_tree_gives() {
    let mut rng = Rng::with_seed(3);
    for _ in 0..10_000 {
        let input = batch(&object(&mut rng, 0));
        let event = input.get(0).unwrap();
        let (mut values, mut edits, mut expected) = (String::new(), Vec::new(), Some(parsed(event.bytes())));
        for _ in 0..rng.u8(..5) {
            let mut steps = vec![Step::Key(pick(&mut rng, &NAMES).into())];
            for _ in 0..pick(&mut rng, &[0, 0, 1, 2]) {
                let key = Step::Key(pick(&mut rng, &NAMES).into());
                steps.push(if rng.u8(..4) == 0 { Step::Index(rng.usize(..2)) } else { key });
            }
            let new = rng.bool().then(|| value(&mut rng, 2));
            let tree = new.as_ref().map(|new| parsed(new.as_bytes()));
            expected = expected.and_then(|mut whole| edit_tree(&mut whole, &steps, tree).map(|()| whole));
            let Step::Key(name) = steps.remove(0) else { unreachable!() };
            edits.push((
                Path { name: Box::<str>::into(name), steps },
                new.as_ref().map(|new| values.len()..values.len() + new.len()),
            ));
            values.extend(new);
        }
        let changes: Vec<_> = edits.iter().map(|(path, value)| Change { path, value: value.clone() }).collect();
        let mut output = Output::new("n", &input, &[true, true]);
        assert_eq!(output.edit(OUT, event, &changes, values.as_bytes()).is_ok(), expected.is_some());
        let edited = output.finish().remove(OUT).batch;
        assert_eq!(edited.as_ref().map(|edited| parsed(edited.get(0).unwrap().bytes())), expected);
        for edited in edited.iter().flat_map(Batch::iter) {
            assert_index_matches(edited);
            let named = |name: &str| edits.iter().any(|(path, _)| &*path.name == name);
            let untouched = |event| Event::members(event).filter(|(name, _)| !named(name)).collect::<Vec<_>>();
            assert_eq!(untouched(edited), untouched(event), "other fields keep their order and bytes");
            assert!(edits.iter().all(|(path, _)| edited.members().filter(|(name, _)| *name == *path.name).count() < 2));
        }
    }
}

#[test]
fn nesting_stops_at_the_limit() {
    let nested = |depth: usize| format!("{{\"a\":{}{}}}", "[".repeat(depth - 1), "]".repeat(depth - 1));
    assert_eq!(Scanner::default().validate(nested(128).as_bytes()), Ok(()));
    for depth in [129, 1_000_000] {
        assert_eq!(Scanner::default().validate(nested(depth).as_bytes()).unwrap_err().cause, Cause::TooDeep);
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
fn the_short_way_to_read_a_time_agrees_with_the_library() {
    let (mut rng, mut read) = (Rng::with_seed(5), 0);
    for _ in 0..20_000 {
        let unit = pick(&mut rng, &[1, 1_000, 1_000_000]);
        let micros = rng.i64(-1 << 55..1 << 57) / unit * unit;
        let mut text = time::format(micros).into_bytes();
        let at = rng.usize(..text.len());
        text[at] = pick(&mut rng, &[text[at], text[at], b'9', b'0', b'6', b':', b'Z']);
        if let Some(time) = time::parse_utc(&text) {
            let expected = chrono::DateTime::parse_from_rfc3339(str::from_utf8(&text).unwrap()).unwrap();
            assert_eq!(time, expected.timestamp_micros());
            read += 1;
        }
    }
    assert!(read > 2_000);
}
