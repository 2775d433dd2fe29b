//! The fuzz target for records that come as JSON: the journal's entries, and changelogs. It panics if it finds a bug.

use std::sync::Arc;

use super::entry::{Entry, Units};
use headgate_data::event::{Builder, Scanner, Spelling};

/// JSON lines. Whatever is made of them must be valid JSON too.
pub fn records(input: &[u8]) {
    let batch = Builder::from_lines(input.into(), |_, _, _| {}).finish(Arc::default());
    let check = |text: &[u8]| {
        // An event may lie one level deeper than its record.
        let is_valid =
            Scanner::default().validate(text).is_ok() || headgate_data::event::json::is_deeper_than(text, 120);
        assert!(is_valid, "{}", String::from_utf8_lossy(text));
    };
    for entry in batch.iter().map(Entry) {
        let mut event = Vec::new();
        entry.write(&mut event);
        check(&event);
        if let Some(Ok(units)) = entry.cursor().map(|text| Units::new(&[text.into()])) {
            units.include(entry);
        }
    }
    for spelling in [Spelling::Op, Spelling::Debezium] {
        for row in batch.read_changelog(spelling, "fuzz").rows.with_kinds_written().iter() {
            check(row.bytes());
        }
    }
}

#[test]
fn the_seeds_and_past_findings_pass() {
    headgate_data::seeds::replay("records", records);
}
