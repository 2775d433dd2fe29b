//! How the sink writes the rows of a changelog.

use schemars::JsonSchema;
use serde::Deserialize;

use headgate_data::event::time::{MILLISECOND, Micros};
use headgate_data::event::{Event, Form, RowKind, json};

#[derive(Clone, Copy, Default, Deserialize, JsonSchema, PartialEq)]
#[serde(rename_all = "lowercase")]
pub(super) enum ChangelogFormat {
    #[default]
    Op,
    Debezium,
    Upsert,
}

/// Appends Debezium's envelope for a row, and for the one that it replaces. Returns false for a tombstone.
pub(super) fn write_envelope(
    replaced: Option<Event>,
    event: Event,
    now: Micros,
    out: &mut Vec<u8>,
) -> Result<bool, String> {
    let (before, after, operation): (&[u8], &[u8], _) = match (event.form(), replaced) {
        (Form::Tombstone, _) => return Ok(false),
        (Form::Opaque, _) => return Err("the event is opaque bytes, which are no row".into()),
        (_, Some(old)) => (old.bytes(), event.bytes(), b"u"),
        _ if event.kind().retracts() => (event.bytes(), b"null", b"d"),
        _ => (b"null", event.bytes(), b"c"),
    };
    for part in [b"{\"before\":", before, b",\"after\":", after, b",\"op\":\"", operation, b"\",\"ts_ms\":"] {
        out.extend_from_slice(part);
    }
    json::write_integer(out, now / MILLISECOND);
    out.push(b'}');
    Ok(true)
}

/// Whether the two rows are the halves of one update.
pub(super) fn is_update(first: Event, second: Event) -> bool {
    (first.kind(), second.kind()) == (RowKind::Before, RowKind::After)
}
