//! Reads an event as a control message, and stamps it.

use std::sync::Arc;

use indexmap::IndexMap;
use serde_json::Value;

use super::{Stamp, Written};
use headgate_data::event::time::{self, MILLISECOND, Micros, SECOND};
use headgate_data::event::{Event, Form, json};

const MAX_AHEAD: Micros = 300 * SECOND;

/// The clock that stamps arrivals. Each reading is later than the last, even if the system clock is set back.
#[derive(Default)]
pub struct ArrivalClock {
    last: Micros,
}

impl ArrivalClock {
    pub fn next(&mut self, now: Micros) -> Micros {
        self.last = now.max(self.last + 1);
        self.last
    }

    /// Makes all further readings later than `time`, which is a reading from before a restart.
    pub fn pass(&mut self, time: Micros) {
        self.last = self.last.max(time);
    }
}

/// Writes that apply together or not at all.
pub struct Message {
    pub writes: Vec<(String, Written)>,
    /// Who the message says has sent it.
    pub claimed_by: Option<String>,
}

/// Reads the value of `@time` or `@until`.
pub fn read_time(key: &str, value: &Value) -> Result<Micros, String> {
    let time = value.as_str().map_or_else(|| time::from_millis(value.as_f64()?), time::parse_strict);
    time.ok_or_else(|| {
        format!("`{key}` must be RFC 3339 or epoch milliseconds, found {}", json::excerpt(&value.to_string()))
    })
}

impl Message {
    pub fn new(
        stamp: &Stamp,
        until: Option<Micros>,
        values: impl IntoIterator<Item = (String, Option<Value>, usize)>,
    ) -> Message {
        let write = |(name, value, size): (String, Option<Value>, usize)| {
            let size = size + name.len();
            (name, Written { value: value.map(Arc::new), stamp: stamp.clone(), until, size, hidden_default: None })
        };
        Message { writes: values.into_iter().map(write).collect(), claimed_by: None }
    }

    pub fn check_time(time: Micros, now: Micros) -> Result<Micros, String> {
        if time > now + MAX_AHEAD {
            return Err(format!("its time, {}, is more than 5 minutes ahead of the clock", time::format(time)));
        }
        Ok(time)
    }

    /// `origin` names the port that the event came from, and `arrival` is the clock's reading for it.
    pub fn read(event: Event, origin: &Arc<str>, arrival: Micros) -> Result<Message, String> {
        if event.form() == Form::Opaque {
            return Err("opaque bytes have no fields to make variables of".into());
        }
        // Every daemon that reads a record stamps it alike, so all of them converge.
        let mut stamp = match event.kafka() {
            Some((records, record)) => Stamp {
                time: record.latest_timestamp.map_or(arrival, |time| time.saturating_mul(MILLISECOND)),
                origin: format!("{origin} {}/{}", records.topic(record), record.partition).into(),
                sequence: record.offset,
            },
            None => Stamp { time: arrival, origin: origin.clone(), sequence: arrival },
        };
        let (mut values, mut until, mut claimed_by) = (IndexMap::new(), None, None);
        if event.form() == Form::Tombstone {
            let key = event.kafka().and_then(|(records, record)| std::str::from_utf8(records.key(record)?).ok());
            let key = key.ok_or("a tombstone needs the name of a variable as its key")?;
            // The tombstone of `NAME@UNTIL` only lets compaction remove that record. The one of `NAME` is the unset.
            if !key.contains('@') {
                values.insert(key.to_owned(), (None, 0));
            }
        } else {
            for (name, text) in event.members().take(2_000) {
                let value = super::parse_value(text).map_err(|error| format!("`{}`: {error}", json::excerpt(&name)))?;
                match &*name {
                    "@time" => stamp.time = read_time(&name, &value)?,
                    "@until" => until = Some(read_time(&name, &value)?),
                    "@by" => claimed_by = Some(json::excerpt(&json::as_text(text)).into_owned()),
                    _ => _ = values.insert(name.into_owned(), (Some(value), text.len())),
                }
            }
            if event.members().nth(2_000).is_some() {
                return Err("a node holds at most 1,000 variables".into());
            }
        }
        Message::check_time(stamp.time, arrival)?;
        let values = values.into_iter().map(|(name, (value, size))| (name, value, size));
        Ok(Message { claimed_by, ..Message::new(&stamp, until, values) })
    }
}
