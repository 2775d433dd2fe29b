//! The fuzz target for Avro. It takes any bytes, and panics if it finds a bug.

use super::avro::{AvroSchema, ContainerReader};
use headgate_data::event::{Builder, Scanner};

const LIMIT: usize = 1 << 16;

/// The input is a container file, or a schema on the first line and a record after it.
pub fn avro(input: &[u8]) {
    if let Ok(mut reader) = ContainerReader::open(input, 1, LIMIT) {
        for chunk in std::iter::from_fn(|| reader.next_chunk().ok()?).take(10) {
            chunk.decode("fuzz");
        }
    }
    let (text, record) = input.split_at(memchr::memchr(b'\n', input).map_or(0, |end| end + 1));
    let Ok(schema) = AvroSchema::parse(&String::from_utf8_lossy(text), &[]) else { return };
    if Scanner::default().validate(record).is_ok() {
        let _ = schema.encode(record.trim_ascii(), &mut Vec::new());
    }
    let _ = schema.push_event(record, LIMIT, 0, &mut Builder::default());
    let (mut json, mut again) = (Vec::new(), Vec::new());
    if schema.write_json(&mut &*record, LIMIT, &mut json).is_ok() {
        assert!(Scanner::default().validate(&json).is_ok(), "{}", String::from_utf8_lossy(&json));
        if schema.encode(&json, &mut again).is_ok() {
            let mut rest = &again[..];
            assert!(schema.write_json(&mut rest, usize::MAX / 2, &mut Vec::new()).is_ok() && rest.is_empty());
        }
    }
}

#[test]
fn the_seeds_pass() {
    headgate_data::seeds::replay("avro", avro);
}
