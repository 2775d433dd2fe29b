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
}

/// Reads the value of `@time`.
pub fn read_time(value: &Value) -> Result<Micros, String> {
    let time = value.as_str().map_or_else(|| time::from_millis(value.as_f64()?), time::parse_strict);
    time.ok_or_else(|| {
        format!("`@time` must be RFC 3339 or epoch milliseconds, found {}", json::excerpt(&value.to_string()))
    })
}

impl Message {
    pub fn new(stamp: &Stamp, values: impl IntoIterator<Item = (String, Option<Value>, usize)>) -> Message {
        let write = |(name, value, size): (String, Option<Value>, usize)| {
            let size = size + name.len();
            (name, Written { value: value.map(Arc::new), stamp: stamp.clone(), size, hidden_default: None })
        };
        Message { writes: values.into_iter().map(write).collect() }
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
        let mut values = IndexMap::new();
        if event.form() == Form::Tombstone {
            let key = event.kafka().and_then(|(records, record)| std::str::from_utf8(records.key(record)?).ok());
            values.insert(key.ok_or("a tombstone needs the name of a variable as its key")?.to_owned(), (None, 0));
        } else {
            for (name, text) in event.members().take(2_000) {
                let value = super::parse_value(text).map_err(|error| format!("`{}`: {error}", json::excerpt(&name)))?;
                if name == "@time" {
                    stamp.time = read_time(&value)?;
                } else {
                    values.insert(name.into_owned(), (Some(value), text.len()));
                }
            }
            if event.members().nth(2_000).is_some() {
                return Err("a node holds at most 1,000 variables".into());
            }
        }
        Message::check_time(stamp.time, arrival)?;
        Ok(Message::new(&stamp, values.into_iter().map(|(name, (value, size))| (name, value, size))))
    }
}
