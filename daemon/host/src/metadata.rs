//! An event's metadata as plugins read and write it.

use indexmap::IndexMap;
use serde_json::value::RawValue;

use headgate_data::event::{Batch, Event, Path, json};

type Members<'a> = IndexMap<String, &'a RawValue>;

/// Appends all of an event's metadata as one object.
pub(crate) fn write_all(event: Event, out: &mut Vec<u8>) {
    let start = out.len();
    event.write_own_metadata(out);
    let has_kafka = event.kafka().is_some() && event.written_kafka().is_none();
    for (name, _) in [("kafka", has_kafka), ("op", event.kind().label().is_some())].into_iter().filter(|it| it.1) {
        out.pop();
        out.extend((out.len() > start + 1).then_some(b','));
        json::write_string(out, name);
        out.push(b':');
        event.write_metadata(&Path::field(name), out);
        out.push(b'}');
    }
}

/// A line for each event, with the JSON of its metadata at `path`, or empty. The empty path gives all of it.
pub(crate) fn column(batch: &Batch, path: &str) -> Vec<u8> {
    let (parsed, mut lines) = (Path::parse(path), Vec::new());
    for event in batch.iter() {
        match &parsed {
            _ if path.is_empty() => write_all(event, &mut lines),
            Ok(path) => event.write_metadata(path, &mut lines),
            Err(_) => {}
        }
        lines.push(b'\n');
    }
    lines
}

/// The metadata of `cause` after the changes of `set_metadata`, on one line.
pub(crate) fn changed(cause: Option<Event>, changes: &[u8]) -> Result<Vec<u8>, String> {
    let changes: Members =
        serde_json::from_slice(changes).map_err(|error| format!("the plugin's metadata is no JSON object: {error}"))?;
    if changes.contains_key("op") {
        return Err("the plugin set the metadata `op`, which only the row's kind can change".into());
    }
    let (mut own, mut text, mut line) = (Vec::new(), Vec::new(), Vec::new());
    if let Some(cause) = cause {
        cause.write_own_metadata(&mut own);
    }
    let mut members: Members = serde_json::from_slice(&own).unwrap_or_default();
    members.extend(changes);
    members.retain(|_, value| value.get() != "null");
    json::write_value(&mut text, &members);
    json::write_compact(&mut line, &text);
    Ok(line)
}
