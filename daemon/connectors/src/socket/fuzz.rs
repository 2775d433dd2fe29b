//! Holds every framing and codec to one rule: how the bytes were cut up on their way makes no difference.

use super::deframer::Deframer;
use super::framing::Framing;
use headgate_data::codec::{Chunk, Codec, Decoding, Input};
use headgate_data::event::Form;

const FRAMINGS: [Framing; 4] = [Framing::Newline, Framing::Message, Framing::Length, Framing::OctetCount];
const CODECS: [Codec; 4] = [Codec::Json, Codec::Text, Codec::Csv, Codec::Bytes];

fn events(framing: Framing, decoding: &Decoding, stream: &[u8], step: usize) -> Vec<String> {
    let mut deframer = Deframer::new(framing, decoding);
    let mut events = Vec::new();
    let mut keep = |chunk: Chunk| {
        let decoded = chunk.decode("n");
        for event in decoded.events.iter().chain(decoded.errors.iter()).filter(|event| event.form() == Form::Object) {
            let text = str::from_utf8(event.bytes()).expect("an event is UTF-8");
            assert!(serde_json::from_str::<serde::de::IgnoredAny>(text).is_ok() && !text.contains('\n'), "{text}");
        }
        events.extend(decoded.events.iter().map(|event| event.bytes().escape_ascii().to_string()));
    };
    for (piece, input) in stream.chunks(step).map(|piece| (piece, Input::Open)).chain([(&[][..], Input::Ended)]) {
        if !deframer.is_lost() {
            deframer.push(piece);
            deframer.cut(input, &mut keep);
        }
    }
    events
}

/// Four digits choose the framing, the codec, the options and the size of a read. The rest is the stream.
pub fn framing(input: &[u8]) {
    let Some((choices, stream)) = input.split_first_chunk() else { return };
    let [framing, codec, options, step] = choices.map(|choice| usize::from(choice % 16));
    let framing = FRAMINGS[framing % 4];
    let mut decoding = Decoding { codec: CODECS[codec % 4], ..Decoding::default() };
    if options & 1 != 0 {
        decoding.max_event_size = 40;
    }
    if options & 2 != 0 {
        decoding.delimiter = Some(b',');
        decoding.columns = (options & 4 != 0).then(|| vec!["a".into(), "b".into()]);
    } else if options & 4 != 0 && decoding.codec == Codec::Text {
        decoding.multiline = regex::bytes::Regex::new("^[^ ]").ok();
    }
    let [whole, in_pieces] = [stream.len() + 1, step + 1].map(|step| events(framing, &decoding, stream, step));
    if !depends_on_read_sizes(framing, &decoding, stream) {
        assert_eq!(whole, in_pieces, "{}", input.escape_ascii());
    }
}

/// The streams in which a reader must decide something before it has seen the bytes that would settle it.
fn depends_on_read_sizes(framing: Framing, decoding: &Decoding, stream: &[u8]) -> bool {
    let has_lone_return = stream.windows(2).any(|pair| pair[0] == b'\r' && pair[1] != b'\n');
    match (decoding.codec, framing) {
        // A header is detected from the lines that have come.
        (Codec::Csv, _) => decoding.columns.is_none(),
        // A carriage return ends a line only until a newline has come, or a zero, which counts as one on a socket.
        (Codec::Text, Framing::Newline) => has_lone_return && (stream.contains(&b'\n') || stream.contains(&0)),
        // A line that is too long goes to `err` whole, unless a read happens to end in a gap inside it.
        (Codec::Json, Framing::Newline) => {
            stream.len() > decoding.max_event_size && stream.windows(8).any(|bytes| bytes == [0; 8])
        }
        _ => false,
    }
}

#[test]
fn the_seeds_and_past_findings_pass() {
    headgate_data::seeds::replay("framing", framing);
}

#[test]
fn arrays_with_any_line_ends_are_framed_alike_in_any_pieces() {
    let mut rng = fastrand::Rng::with_seed(1);
    let pieces = ["[", "]", "{", "}", ",", "\r", "\n", "\r\n", " ", "\"", r#"{"a":1}"#, r#""a":"#];
    for _ in 0..5_000 {
        let stream: String = (0..rng.usize(..14)).filter_map(|_| rng.choice(pieces)).collect();
        framing(format!("000{}{stream}", rng.u8(..4)).as_bytes());
    }
}

#[test]
fn syslog_with_any_mix_of_framings_is_framed_alike_in_any_pieces() {
    let mut rng = fastrand::Rng::with_seed(1);
    let pieces = ["<14>a", "5 <14>b", "6 <14>c\0", "7", " ", "\n", "\r\n", "\0", "a line of twenty-five bytes"];
    for _ in 0..5_000 {
        let stream: String = (0..rng.usize(..12)).filter_map(|_| rng.choice(pieces)).collect();
        let choice = if rng.bool() { "01" } else { "31" };
        framing(format!("{choice}{}{}<1{stream}", rng.u8(..2), rng.u8(..4)).as_bytes());
    }
}

#[test]
fn any_mix_of_line_ends_and_zeros_is_framed_alike_in_any_pieces() {
    let mut rng = fastrand::Rng::with_seed(1);
    let gap = "\0".repeat(20);
    let pieces =
        ["\r", "\n", "\r\n", "\0", "\0\0\0\0", &gap, "\u{feff}", " ", ",", "\"", "[", "]", "a", "3 ", r#"{"a":1}"#];
    for _ in 0..5_000 {
        // Most streams have the framing `newline`.
        let (first, others): (_, String) = (rng.u8(..4) * rng.u8(..2), (0..3).map(|_| rng.char('@'..='O')).collect());
        let stream: String = (0..rng.usize(..14)).filter_map(|_| rng.choice(pieces)).collect();
        framing(format!("{first}{others}{stream}").as_bytes());
    }
}

#[test]
fn a_gap_between_lines_that_end_in_carriage_returns_costs_no_event() {
    let stream = b"{\"a\":1}\r{\"a\":2}\r\0\0\0\0\0\0\0\0\0\0\0\0{\"a\":3}\r";
    for step in 1..=stream.len() {
        let found = events(Framing::Newline, &Decoding::default(), stream, step);
        assert_eq!(found, [r#"{\"a\":1}"#, r#"{\"a\":2}"#, r#"{\"a\":3}"#], "in reads of {step}");
    }
}
