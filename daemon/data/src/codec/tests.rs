use std::io::{Read, Write};

use serde_json::Value;

use super::*;
use crate::event::InputWarning;

/// Events as JSON text, and errors as `line: message`.
type Outcome = (Vec<String>, Vec<String>);

fn collect(chunk: Chunk, (events, errors): &mut Outcome) {
    let decoded = chunk.decode("n");
    events.extend(decoded.events.iter().map(|event| String::from_utf8_lossy(event.bytes()).into_owned()));
    for event in decoded.errors.iter() {
        let error: Value = serde_json::from_slice(event.bytes()).unwrap();
        errors.push(format!("{}: {}", error["position"]["line"], error["error"].as_str().unwrap()));
    }
}

/// Reads `step` bytes at a time, and resumes from the stored frame position after every read.
fn read_in_steps(decoding: &Decoding, input: &[u8], first: usize, step: usize) -> Outcome {
    let mut frame_position = FramePosition::default();
    let mut outcome = Outcome::default();
    for end in (first..input.len()).step_by(step).chain([input.len()]) {
        let mut framer = Framer::new(decoding.clone(), frame_position);
        framer.push(&input[framer.frame_position().offset as usize..end]);
        while let Some(chunk) = framer.cut(if end == input.len() { Input::Ended } else { Input::Open }) {
            collect(chunk, &mut outcome);
        }
        frame_position = serde_json::from_str(&serde_json::to_string(&framer.frame_position()).unwrap()).unwrap();
    }
    outcome.1.sort();
    outcome
}

#[track_caller]
fn check(decoding: &Decoding, input: &[u8], events: &[&str], errors: &[&str]) {
    let whole = read_in_steps(decoding, input, input.len(), 1);
    assert_eq!(whole.0, events);
    assert_eq!(whole.1.len(), errors.len(), "{:?}", whole.1);
    for (got, wanted) in whole.1.iter().zip(errors) {
        assert!(got.starts_with(wanted), "{got}");
    }
    // Detecting a CSV header looks ahead, so it gets the first rows in one piece.
    let first = if decoding.codec == Codec::Csv { input.len().min(24) } else { 0 };
    for step in [1, 3, 7] {
        assert_eq!(read_in_steps(decoding, input, first, step), whole, "in steps of {step}");
    }
}

fn with(codec: Codec) -> Decoding {
    Decoding { codec, ..Decoding::default() }
}

const A1: &str = r#"{"a":1}"#;
const A2: &str = r#"{"a":2}"#;

#[test]
fn json_is_read_however_it_was_saved() {
    let inputs: [&[u8]; 6] = [
        b"\xef\xbb\xbf{\"a\":1}\r\n\r\n{\"a\":2}",
        b"{\"a\":1}\r{\"a\":2}\r",
        b"[{\"a\":1},{\"a\":2}]",
        b"\n[\n {\n \"a\": 1\n },\n {\"a\":2}\n]\n",
        b"{\n \"a\": 1\n}\n{\n \"a\": 2\n}",
        b"[{\"a\":1}]\n[{\"a\":2}]\n[]",
    ];
    for input in inputs {
        check(&with(Codec::Json), input, &[A1, A2], &[]);
    }
}

fn messages(texts: &[&str]) -> Vec<String> {
    texts.iter().map(|text| serde_json::json!({ "message": text }).to_string()).collect()
}

#[track_caller]
fn check_text(input: &[u8], texts: &[&str]) {
    check(&with(Codec::Text), input, &messages(texts).iter().map(String::as_str).collect::<Vec<_>>(), &[]);
}

#[test]
fn a_carriage_return_ends_a_line_of_text_only_where_there_are_no_newlines() {
    check_text(b"a\rb\rc", &["a", "b", "c"]);
    check_text(b"a\r\nb\rc\nd", &["a", "b\rc", "d"]);
    let progress = b"10%\r20%\nready\na\rb\n";
    let read = |first| read_in_steps(&with(Codec::Text), progress, first, 1).0;
    assert_eq!(read(progress.len()), messages(&["10%\r20%", "ready", "a\rb"]));
    assert_eq!(read(0), messages(&["10%", "20%", "ready", "a\rb"]));
}

#[test]
fn joined_json_is_taken_apart() {
    let zeros = "\0".repeat(30);
    for input in [
        format!("{A1}{A2}"),
        format!("{A1} {A2}\n"),
        format!("\u{feff}{A1}\r\n\u{feff}{A2}\r\n"),
        format!("\u{feff}[{A1}]\u{feff}[{A2}]"),
        format!("{A1}\n{zeros}{A2}\n{zeros}"),
        format!("{zeros}{A1}\0{A2}\n"),
        format!("{{\n\"a\":1}}{zeros}{A2}"),
    ] {
        check(&with(Codec::Json), input.as_bytes(), &[A1, A2], &[]);
    }
    let json = with(Codec::Json);
    check(&json, format!("{A1}\n{A2}{A1}\n{A2}\n").as_bytes(), &[A1, A2, A1, A2], &[]);
    check(&json, format!("{A1}\n{{\"torn{zeros}{A2}\n").as_bytes(), &[A1, A2], &["2: invalid JSON"]);
    check(&json, format!("{A1}\n{A2} was not sent\n").as_bytes(), &[A1], &["2: invalid JSON"]);
}

#[test]
fn a_message_may_hold_several_json_lines() {
    let mut chunk = Chunk::framed(Codec::Json);
    let messages = [format!("{A1}\nbad\n{A2}\n"), A1.into(), format!("{A2}{A2}"), "{\n \"a\": [\n {}\n".into()];
    for (origin, message) in (0..).zip(&messages) {
        chunk.push_message(&with(Codec::Json), origin, Some(message.as_bytes()));
    }
    let mut outcome = Outcome::default();
    collect(chunk, &mut outcome);
    assert_eq!(outcome.0, [A1, A2, A1, A2, A2]);
    assert_eq!(outcome.1.len(), 2);
}

#[test]
fn the_first_line_is_not_mistaken_for_a_document_or_the_reverse() {
    let json = with(Codec::Json);
    check(&json, b"{\"a\": [{\n  \"b\": 1\n}, {\n  \"b\": 2\n}]}\n", &[r#"{"a":[{"b":1},{"b":2}]}"#], &[]);
    check(&json, b"{\"a\":\n{\"a\":1}\n{\"a\":2}\n", &[A1, A2], &["1: invalid JSON"]);
    for first in ["[main] up", "[1] up", "[2025-03-01 10:00] up"] {
        let input = format!("{first}\n{A1}\n[debug] {A2} is not sent\n");
        check(&json, input.as_bytes(), &[A1], &["1: invalid JSON", "3: invalid JSON"]);
    }
}

#[test]
fn a_quiet_input_gives_its_last_object_without_a_line_end() {
    for (input, events) in [(A1, vec![A1]), ("{\"a\":1}\n{\"a\":2}", vec![A1, A2]), ("{\"a\":1}\n{\"a\":", vec![A1])] {
        let mut framer = Framer::new(with(Codec::Json), FramePosition::default());
        let mut outcome = Outcome::default();
        framer.push(input.as_bytes());
        while let Some(chunk) = framer.cut(Input::Quiet) {
            collect(chunk, &mut outcome);
        }
        assert_eq!((outcome.0, outcome.1.len()), (events.into_iter().map(Into::into).collect(), 0));
    }
}

#[test]
fn zeros_and_marks_in_the_middle_are_no_part_of_any_line() {
    let zeros = "\0".repeat(30);
    check_text(
        format!("a\n{zeros}b\ntorn{zeros}c\n\u{feff}d\0e\n{zeros}").as_bytes(),
        &["a", "b", "torn", "c", "d\0e"],
    );
    check(&with(Codec::Csv), format!("a,b\n1,2\n{zeros}1,2\n").as_bytes(), &[r#"{"a":"1","b":"2"}"#; 2], &[]);
    let small = Decoding { max_event_size: 20, ..with(Codec::Json) };
    check(&small, format!("{A1}\n{zeros}{zeros}{A2}\n").as_bytes(), &[A1, A2], &[]);
}

#[test]
fn a_csv_header_may_change_name_too_few_columns_or_follow_comments() {
    let csv = with(Codec::Csv);
    let first = r#"{"a":"1","b":"2"}"#;
    check(&csv, b"a,b\n1,2\nb,a\n3,4\n", &[first, r#"{"b":"3","a":"4"}"#], &[]);
    check(&csv, b"a,b\n1,2\na,c,b\n3,4,5\n", &[first, r#"{"a":"3","c":"4","b":"5"}"#], &[]);
    check(&csv, b"a,b\n1,2\na,x\n", &[first, r#"{"a":"a","b":"x"}"#], &[]);
    let wide = r#"{"a":"1","b":"2","column_3":"3"}"#;
    check(&csv, b"a,b\n1,2,3\n1,2,3\n1,2\n", &[wide, wide, first], &[]);
    check(&csv, b"a,b\n1,2,3\n1,2\n1,2\n", &[first, first], &["2: the header has 2 columns"]);
    check(&csv, b"# made today\n\n# by us\na,b\n1,2\n", &[first], &[]);
    check(&csv, b"##v1\n#a,b\n1,2\n", &[r##"{"#a":"1","b":"2"}"##], &[]);
    check(&csv, b"#V: 1\n#Fields: a b\n1 2\n#Date: x\n#Fields: c\n3\n", &[first, r#"{"c":"3"}"#], &[]);
    check(&csv, b"#fields\ta\tb\n#types\tx\ty\n1\t2\n#close\n", &[first], &[]);
}

#[test]
fn an_encoding_is_decoded_before_the_framing() {
    // In Shift JIS the second byte of this character is a backslash.
    let bytes = b"{\"a\":\"\x95\x5c\"}\n";
    let mut decoding = with(Codec::Json);
    assert!(!decoding.set_encoding("klingon") && decoding.set_encoding("Shift_JIS"));
    let mut outcome = Outcome::default();
    let mut message = Chunk::framed(Codec::Json);
    message.push_message(&decoding, 0, Some(bytes));
    collect(message, &mut outcome);
    let mut framer = Framer::new(decoding.clone(), FramePosition::default());
    for byte in bytes {
        framer.push(&[*byte]);
    }
    let mut stream = unpack(&bytes[..], &decoding).unwrap();
    while framer.fill(&mut stream).unwrap() > 0 {}
    collect(framer.cut(Input::Ended).unwrap(), &mut outcome);
    assert_eq!(outcome.0, [r#"{"a":"表"}"#; 3]);
}

#[test]
fn text_output_can_keep_each_event_on_one_line() {
    let batch = Chunk::lines(Codec::Json, br#"{"message":"a\r\nb"}"#.into()).decode("n").events;
    for (escape_newlines, text, warnings) in
        [(None, "a\r\nb\n", 1), (Some(false), "a\r\nb\n", 0), (Some(true), "a\\r\\nb\n", 0)]
    {
        let options = WriteOptions { delimiter: None, columns: None, escape_formulas: true, escape_newlines };
        let mut encoder = Encoder::new(&Encoding { codec: Codec::Text, options, plugin: None });
        let (written, raised) = InputWarning::during(|| encoder.lines(&batch, &mut Vec::new(), |_, _| ()).to_vec());
        assert_eq!((&written[..], raised.len()), (text.as_bytes(), warnings));
    }
}

#[test]
fn a_stream_of_blank_lines_is_not_kept() {
    let mut framer = Framer::new(with(Codec::Json), FramePosition::default());
    for _ in 0..100 {
        framer.push(&[b'\n'; 4096]);
        while framer.cut(Input::Open).is_some() {}
        assert!(framer.pending() <= 64 << 10);
    }
}

#[test]
fn bad_json_costs_only_itself() {
    let json = with(Codec::Json);
    check(
        &json,
        b"{\"a\":1}\n{\"a\":\n{\"a\":\"\xff\"}\n{\"a\":2}\n",
        &[A1, A2],
        &["2: invalid JSON at byte 6", "3: invalid"],
    );
    check(&json, b"[{\"a\":1},\n7,\n{\"b\":1,\n{\"a\":2}]", &[A1, A2], &["2: invalid JSON", "3: invalid JSON"]);
    check(&json, b"{\n\"a\":1}\n{\n\"a\": \"open\n}\n{\n\"a\":2}", &[A1, A2], &["3: invalid JSON"]);
    check(&json, b"[INFO] starting\n{\"a\":1}\n", &[A1], &["1: invalid JSON"]);
    check(&json, b"[{\"a\":1},", &[A1], &["1: the input ends before its array is closed"]);
}

#[test]
fn an_oversized_record_is_refused_once() {
    let long = "x".repeat(100);
    let small = |codec| Decoding { max_event_size: 20, ..with(codec) };
    let too_large = ["2: larger than max_event_size (20 bytes)"];
    check(&small(Codec::Json), format!("{A1}\n{{\"a\":\"{long}\"}}\n{A2}\n").as_bytes(), &[A1, A2], &too_large);
    check(&small(Codec::Json), format!("[{A1},\n{{\"a\":\"{long}\"}},{A2}]").as_bytes(), &[A1, A2], &too_large);
    check(&small(Codec::Csv), format!("a\n{long}\n2\n").as_bytes(), &[r#"{"a":"2"}"#], &too_large);
}

#[test]
fn csv_is_read_however_it_was_saved() {
    let rows = [r#"{"id":"007","name":"Zoë"}"#, r#"{"id":"8","name":null}"#];
    for input in [
        "id,name\n007,Zoë\n8,\n",
        "\u{feff}id;name\r\n007;Zoë\r\n;\r\n\r\n8;",
        "id\tname\n\"007\"\t\"Zoë\"\n8\t\"\"\n",
        "sep=|\nid|name\n007|Zoë\n8|\n",
        "Crew\n\nid,name\n007,Zoë\n8,\n",
        "id,name,\n007,Zoë,\n8,,\n",
        "id, name\n007, \"Zoë\"\n8, \n",
        "id,name\n007,Zoë\n\u{feff}id,name\n8,\n",
    ] {
        check(&with(Codec::Csv), input.as_bytes(), &rows, &[]);
    }
    check(&with(Codec::Csv), b"a;b\n1,5;\"x;\"\"y\"\"\nz\"\n", &[r#"{"a":"1,5","b":"x;\"y\"\nz"}"#], &[]);
    check(&with(Codec::Csv), b"a\n\"\"\n\nx\n", &[r#"{"a":null}"#, r#"{"a":"x"}"#], &[]);
    check(&with(Codec::Csv), b"a,b\n\"\",\n,\n", &[r#"{"a":null,"b":null}"#], &[]);
    check(&with(Codec::Csv), b",a,a\n1,2,3\n", &[r#"{"column_1":"1","a":"2","a_3":"3"}"#], &[]);
}

#[test]
fn a_bad_csv_row_costs_only_itself() {
    let good = r#"{"a":"1","b":"2"}"#;
    let errors =
        ["3: the header has 2 columns, but this row has 1", "4: the header has 2", "5: not valid UTF-8", "6: a quote"];
    check(&with(Codec::Csv), b"a,b\n1,2\n1\n1,2,3\n\xe9,2\n\"open,2\n1,2\n", &[good, good], &errors);
}

#[test]
fn quotes_that_are_text_are_never_dropped() {
    let input = b"a\tb\n1\t\"GET /\" 200\n2\t\"say \\\"hi\\\"\"\n";
    check(&with(Codec::Csv), input, &[], &["2: a cell goes on after its closing quote", "3: a cell goes on"]);
    let events = [r#"{"a":"1","b":"\"GET /\" 200"}"#, r#"{"a":"2","b":"\"say \\\"hi\\\"\""}"#];
    check(&Decoding { quoting: false, ..with(Codec::Csv) }, input, &events, &[]);
}

#[test]
fn a_title_is_found_however_slowly_the_rows_come() {
    assert_eq!(read_in_steps(&with(Codec::Csv), b"Report\na,b\n1,2\n", 0, 1).0, [r#"{"a":"1","b":"2"}"#]);
}

#[test]
fn text_replaces_bad_bytes_and_bytes_change_nothing() {
    check(&with(Codec::Text), b"a\r\n\nb\xff", &[r#"{"message":"a"}"#, "{\"message\":\"b\u{fffd}\"}"], &[]);
    assert_eq!(Chunk::lines(Codec::Text, b"\xffa\xfe\n".into()).decode("n").replaced, 2);
    check(&with(Codec::Bytes), b"a\r\n\nb", &["a\r", "", "b"], &[]);
}

#[test]
fn continuation_lines_join_the_line_before() {
    let decoding = Decoding { multiline: Some(regex::bytes::Regex::new(r"^\S").unwrap()), ..with(Codec::Text) };
    let events = [r#"{"message":" lost"}"#, r#"{"message":"one\n at a\n\n at b"}"#, r#"{"message":"two"}"#];
    check(&decoding, b" lost\none\r\n at a\r\n\r\n at b\r\n\ntwo\n", &events, &[]);
}

#[test]
fn compression_and_utf16_are_undone() {
    let text = "é😀\n".repeat(5_000);
    let utf16 =
        |order: fn(u16) -> [u8; 2]| format!("\u{feff}{text}").encode_utf16().flat_map(order).collect::<Vec<_>>();
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), Default::default());
    gzip.write_all(&utf16(u16::to_be_bytes)).unwrap();
    let zstd = zstd::encode_all(text.as_bytes(), 1).unwrap();
    let gzip = gzip.finish().unwrap();
    let padded = [&gzip[..], &[0; 40_000]].concat();
    let after_skippable_frame = [b"\x53\x2a\x4d\x18\x02\0\0\0ab", &zstd[..]].concat();
    for packed in [text.clone().into_bytes(), utf16(u16::to_le_bytes), gzip, padded, zstd, after_skippable_frame] {
        let mut stream = unpack(&packed[..], &with(Codec::Text)).unwrap();
        // A read may have no room for a whole character.
        let mut unpacked = vec![0];
        stream.read_exact(&mut unpacked).unwrap();
        stream.read_to_end(&mut unpacked).unwrap();
        assert_eq!(unpacked, text.as_bytes());
    }
}

#[test]
fn a_read_stays_the_same_size_beside_larger_spare_buffers() {
    for _ in 0..8 {
        crate::event::BYTES.give(Vec::with_capacity(2 * super::READ_SIZE));
    }
    assert_eq!(Framer::new(with(Codec::Json), FramePosition::default()).space().capacity(), super::READ_SIZE);
}

#[test]
fn csv_output_keeps_text_from_running_as_a_formula() {
    let events = "{\"a\":\"=1+1\",\"b\":-5}\n{\"b\":\"x,\\\"y\"}\n{\"c\":1}\n{\"a\":\"-2\",\"b\":[1]}\n";
    let batch = Chunk::lines(Codec::Json, events.into()).decode("n").events;
    let encoding = Encoding {
        plugin: None,
        codec: Codec::Csv,
        options: WriteOptions { delimiter: None, columns: None, escape_formulas: true, escape_newlines: None },
    };
    let write = |mut encoder: Encoder| {
        let mut refused = Vec::new();
        let text = encoder.lines(&batch, &mut Vec::new(), |row, _| refused.push(row)).to_vec();
        (String::from_utf8(text).unwrap(), refused)
    };
    assert_eq!(write(Encoder::new(&encoding)), ("a,b\n'=1+1,-5\n,\"x,\"\"y\"\n-2,[1]\n".into(), vec![2]));
    let plain = Encoding { options: WriteOptions { escape_formulas: false, ..encoding.options }, ..encoding };
    assert_eq!(write(Encoder::resume(&plain, b"c;b;a\n")), (";-5;=1+1\n;\"x,\"\"y\";\n1;;\n;[1];-2\n".into(), vec![]));
}

#[test]
fn csv_that_a_worker_decodes_is_what_the_reader_would_make_of_it() {
    const CELLS: [&[u8]; 24] = [
        b"",
        b"1",
        b"plain",
        b"a",
        b"b",
        b"\"a\"",
        b"\"\"",
        b"\"x,y;z\"",
        b"\"say \"\"hi\"\"\"",
        b"\"\"\"\"",
        b"\"two\nlines\"",
        b"\"open",
        b"\"shut\"more",
        b"in\"side",
        b"back\\slash",
        b"\"tab\t\\\"",
        b" ",
        b"#",
        b"\xff",
        b"\r",
        b"\x01",
        "caf\u{e9}".as_bytes(),
        b"\xef\xbb\xbf",
        b"a cell that is longer than thirty-two bytes",
    ];
    let mut deferred = 0;
    for seed in 0..1_500 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let (delimiter, width) = (b",;\t"[rng.usize(..3)], rng.usize(1..5));
        let (line_end, kinds): (&[u8], _) = (if rng.bool() { b"\n" } else { b"\r\n" }, rng.usize(3..=CELLS.len()));
        let mut input = [&b"a"[..], b"b", b"c\\", b"a name that is long"][..width].join(&delimiter);
        for _ in 0..if seed % 100 == 0 { 3_000 } else { 30 } {
            let count = if rng.usize(..8) == 0 { rng.usize(..6) } else { width };
            input.extend(line_end);
            input.extend((0..count).map(|_| CELLS[rng.usize(..kinds)]).collect::<Vec<_>>().join(&delimiter));
        }
        let decoding = Decoding { delimiter: Some(delimiter), quoting: seed % 5 != 4, ..with(Codec::Csv) };
        let [eager, late] = [usize::MAX, 0].map(|least| {
            let (mut framer, mut outcome) =
                (Framer::new(decoding.clone(), FramePosition::default()), Outcome::default());
            framer.min_deferred_csv = least;
            framer.push(&input);
            while let Some(chunk) = framer.cut(Input::Ended) {
                deferred += chunk.records.rows.iter().map(|rows| rows.count).sum::<u32>();
                collect(chunk, &mut outcome);
            }
            outcome
        });
        assert_eq!(eager, late, "seed {seed}: {}", input.escape_ascii());
    }
    assert!(deferred > 30_000, "only {deferred} rows were left to a worker");
}

#[test]
fn a_csv_row_that_is_too_wide_is_refused_although_it_starts_blank() {
    let decoding = Decoding { delimiter: Some(b','), ..with(Codec::Csv) };
    let errors = ["4: the header has 1 columns, but this row has more"];
    check(&decoding, b"a\n1\n2, \n, ,x\n", &[r#"{"a":"1"}"#, r#"{"a":"2"}"#], &errors);
}
