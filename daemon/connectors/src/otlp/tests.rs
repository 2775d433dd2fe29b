//! Seeded requests of every shape that the schema allows, and the cases that no SDK produces.

use fastrand::Rng;

use super::fuzz::{self, batches, encode, ungrouper};
use super::grouping::RecordEncoder;
use super::scalar::Scalar;
use super::signal::Signal;
use super::table::{Field, Kind, MAX_NESTING, Message, Presence};
use super::ungrouping::{BadRequest, Ungrouped};
use super::wire::{Width, put_bits, put_bytes, put_number};
use headgate_data::event::{Batch, Builder, Provenance};

const TEXTS: [&str; 7] = ["a", "NaN", "Infinity", "12", "AAAA", "\"é\\\n\u{0}😀", "null"];
const DOUBLES: [f64; 8] = [-0.0, 2.0, 0.1, 1e300, 5e-324, f64::NAN, f64::INFINITY, f64::NEG_INFINITY];

fn field(number: u8, content: impl AsRef<[u8]>) -> Vec<u8> {
    let mut out = Vec::new();
    put_bytes(&mut out, number, content.as_ref());
    out
}

/// Never zero.
fn random_bits(rng: &mut Rng, scalar: Scalar) -> u64 {
    match scalar {
        Scalar::Bool => 1,
        Scalar::Double => rng.choice(DOUBLES).unwrap().to_bits(),
        Scalar::Enum(_) | Scalar::Severity => rng.choice([1, 2, 5, 99, -1i64]).unwrap() as u64,
        Scalar::Uint32 | Scalar::Sint32 | Scalar::Fixed32 => u64::from(rng.u32(..) >> rng.u32(..32)).max(1),
        _ => [u64::MAX, rng.u64(1..), rng.u64(1..1 << 33) * 10u64.pow(rng.u32(..10))][rng.usize(..3)],
    }
}

fn random_value(rng: &mut Rng, depth: usize) -> Vec<u8> {
    let mut out = Vec::new();
    match rng.u8(..if depth < 3 { 8 } else { 6 }) {
        0 => {}
        1 => put_bytes(&mut out, 1, rng.choice(TEXTS).unwrap().repeat(rng.usize(..3).pow(8)).as_bytes()),
        2 => put_number(&mut out, 2, Width::Varint, rng.u64(..2)),
        3 => put_number(&mut out, 3, Width::Varint, random_bits(rng, Scalar::Int64)),
        4 => put_number(&mut out, 4, Width::Fixed64, random_bits(rng, Scalar::Double)),
        5 => put_bytes(&mut out, 7, &rng.u64(..).to_le_bytes()[..rng.usize(..8)]),
        6 => {
            let items: Vec<_> = (0..rng.usize(..3)).flat_map(|_| field(1, random_value(rng, depth + 1))).collect();
            put_bytes(&mut out, 5, &items);
        }
        _ => put_bytes(&mut out, 6, &random_pairs(rng, 1, depth + 1)),
    }
    out
}

fn random_pairs(rng: &mut Rng, number: u8, depth: usize) -> Vec<u8> {
    let mut out = Vec::new();
    for key in &TEXTS[rng.usize(3..=7)..] {
        let value = if rng.u8(..8) == 0 { Vec::new() } else { field(2, random_value(rng, depth)) };
        put_bytes(&mut out, number, &[field(1, key), value].concat());
    }
    out
}

fn random_field(rng: &mut Rng, own: &Field, out: &mut Vec<u8>) {
    match own.kind {
        Kind::Attributes => out.extend(random_pairs(rng, own.number, 0)),
        Kind::Number(scalar) if own.is_list => {
            let mut packed = Vec::new();
            for bits in [0, random_bits(rng, scalar)] {
                put_bits(&mut packed, scalar.width(), bits);
            }
            put_bytes(out, own.number, &packed);
        }
        Kind::Number(scalar) => {
            let bits = if own.keeps_empty() && rng.bool() { 0 } else { random_bits(rng, scalar) };
            put_number(out, own.number, scalar.width(), bits);
        }
        kind => {
            for _ in 0..if own.is_list { rng.usize(1..3) } else { 1 } {
                let content = match kind {
                    Kind::Id(length) => rng.u128(..).to_le_bytes()[..length].to_vec(),
                    Kind::Value => random_value(rng, 0),
                    Kind::Nested(inner) | Kind::Flattened(inner) => random_message(rng, inner),
                    _ => rng.choice(TEXTS).unwrap().into(),
                };
                put_bytes(out, own.number, &content);
            }
        }
    }
}

/// Has one record. Its fields are in the order in which the sink writes them, so the bytes can be compared.
fn random_message(rng: &mut Rng, message: &Message) -> Vec<u8> {
    let (mut out, mut last) = (Vec::new(), 0);
    for own in message.fields {
        if rng.u8(..3) > 0 && own.presence != Presence::Or(last) {
            random_field(rng, own, &mut out);
            last = own.number;
        }
    }
    if let Some(child) = rng.choice(message.children) {
        put_bytes(&mut out, child.number, &random_message(rng, child.message));
    }
    out
}

#[test]
fn random_requests_come_back_byte_for_byte() {
    let mut encoder = RecordEncoder::new();
    for seed in 0..3_000 {
        let signal = Signal::ALL[seed as usize % 3];
        let request = random_message(&mut Rng::with_seed(seed), signal.request());
        let batches = batches(ungrouper(signal).read_protobuf(&request).unwrap());
        let event = batches[0].get(0).unwrap();
        let text = String::from_utf8_lossy(event.bytes());
        assert_eq!(encode(&mut encoder, event), Ok((signal, request)), "seed {seed}: {text}");
    }
}

#[test]
fn damaged_requests_are_refused_or_come_back_the_same() {
    for seed in 0..10_000 {
        let mut rng = Rng::with_seed(seed);
        let mut request = random_message(&mut rng, Signal::ALL[seed as usize % 3].request());
        for _ in 0..rng.usize(1..3) {
            let place = rng.usize(..request.len());
            request[place] ^= 1 << rng.u8(..8);
        }
        fuzz::request(&[&[b'0' + (seed % 3) as u8], &request[..]].concat());
    }
}

fn logs(resource: &[u8], records: &[Vec<u8>]) -> Vec<u8> {
    let records: Vec<_> = records.iter().flat_map(|record| field(2, record)).collect();
    field(1, [field(1, resource), field(2, [field(1, ""), records].concat())].concat())
}

fn texts(ungrouped: Ungrouped) -> Vec<String> {
    let batches = batches(ungrouped);
    batches.iter().flat_map(Batch::iter).map(|event| String::from_utf8(event.bytes().into()).unwrap()).collect()
}

fn pair(key: &str, value: Vec<u8>) -> Vec<u8> {
    [field(1, key), field(2, value)].concat()
}

#[test]
fn fields_may_come_in_any_order_in_pieces_and_unpacked() {
    let [a, b] = ["a", "b"].map(|key| pair(key, field(1, key)));
    let mut point = field(9, &a);
    put_number(&mut point, 6, Width::Fixed64, 1);
    put_number(&mut point, 4, Width::Fixed64, 7);
    point.extend([field(6, 2u64.to_le_bytes()), field(9, &b)].concat());
    put_number(&mut point, 4, Width::Fixed64, 3);
    let metric = [field(9, field(1, point)), field(1, "m")].concat();
    let request = field(1, [field(1, field(1, a)), field(2, field(2, metric)), field(1, field(1, b))].concat());
    let expected = r#"{"signal":"metric","name":"m","unit":"","type":"histogram","temporality":"unspecified","count":3,
"explicit_bounds":[],"bucket_counts":[1,2],"attributes":{"a":"a","b":"b"},"resource":{"a":"a","b":"b"},"scope":{"name":""}}"#;
    assert_eq!(texts(ungrouper(Signal::Metric).read_protobuf(&request).unwrap()), [expected.replace('\n', "")]);
}

#[test]
fn a_bad_record_or_resource_costs_only_its_own_events() {
    let nested = |depth| field(5, (0..depth).fold(Vec::new(), |inner, _| field(5, field(1, inner))));
    let good = nested(MAX_NESTING);
    for (bad, reason) in [
        (nested(MAX_NESTING + 1), "body: it is nested deeper than 32 levels"),
        (field(3, b"\xff"), "severity: a string is not UTF-8"),
        (field(9, "short"), "trace_id: expected 16 bytes, found 5"),
        (field(1, "text"), "timestamp: a field has the wrong Protobuf type"),
        (vec![0x2a, 9], "a Protobuf message ends in the middle of a field"),
        (field(3, "x".repeat(1 << 20)), "severity: larger than max_event_size (1048576 bytes)"),
        (field(3, "\n".repeat(1 << 19)), "larger than max_event_size (1048576 bytes)"),
        (field(6, "").repeat(1 << 18), "attributes: larger than max_event_size (1048576 bytes)"),
    ] {
        let ungrouped = ungrouper(Signal::Log).read_protobuf(&logs(b"", &[good.clone(), bad, good.clone()])).unwrap();
        assert_eq!((ungrouped.rejected, ungrouped.first_reason.as_deref()), (1, Some(reason)));
        assert_eq!(texts(ungrouped).len(), 2);
    }
    let bad_resource = field(1, pair("a", field(1, b"\xff")));
    let request = [logs(&bad_resource, &[vec![], vec![]]), logs(b"", &[vec![]])].concat();
    let ungrouped = ungrouper(Signal::Log).read_protobuf(&request).unwrap();
    assert_eq!(ungrouped.rejected, 2);
    assert_eq!(texts(ungrouped), [r#"{"signal":"log","attributes":{},"resource":{},"scope":{"name":""}}"#]);
}

#[test]
fn expansion_is_bounded_however_the_records_are_spread() {
    let resource = field(1, pair("a", field(1, "x".repeat(100_000))));
    let in_one_scope = logs(&resource, &vec![Vec::new(); 200]);
    let in_many_scopes = field(1, [field(1, &resource), field(2, field(2, "")).repeat(200)].concat());
    let largest = field(1, pair("a", field(1, "x".repeat((1 << 20) - 40))));
    let all_oversized = field(1, [field(1, largest), field(2, field(2, "")).repeat(200)].concat());
    let all_bad = logs(b"", &vec![vec![0]; 200_000]);
    for request in [in_one_scope, in_many_scopes, all_oversized, all_bad] {
        assert_eq!(ungrouper(Signal::Log).read_protobuf(&request).err(), Some(BadRequest::TooLarge));
    }
}

#[test]
fn only_an_event_that_needs_hints_has_metadata_and_their_form_is_fixed() {
    let records = [field(6, pair("raw", field(1, "aGk="))), field(6, pair("raw", field(7, "hi")))];
    let batches = batches(ungrouper(Signal::Log).read_protobuf(&logs(b"", &records)).unwrap());
    let notes: Vec<_> = batches[0].provenance().notes.iter().map(|note| (note.origin, &*note.metadata)).collect();
    assert_eq!(notes, [(1, r#"{"peer":"127.0.0.1:1","otlp":{"version":1,"hints":["27a3892f68eaef0a"]}}"#)]);
}

#[test]
fn hints_of_a_newer_version_are_refused() {
    let (mut builder, mut provenance) = (Builder::default(), Provenance::default());
    builder.push_json(b"{}", provenance.annotate(0, r#"{"otlp":{"version":2}}"#)).unwrap();
    let refused = encode(&mut RecordEncoder::new(), builder.finish(provenance.into()).get(0).unwrap());
    assert_eq!(refused.unwrap_err(), "the metadata `otlp` has version 2, and this release reads only 1");
}
