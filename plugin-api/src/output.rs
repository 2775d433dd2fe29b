//! Sending events, logs and counts.

use serde::Serialize;

use crate::services::Services;
use crate::{Event, Field, Result, abi};

/// The port that every operator has.
pub const OUT: &str = "out";

/// A field's new value.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum Value<'a> {
    Null,
    Bool(bool),
    Int(i64),
    Float(f64),
    Str(&'a str),
    /// The JSON text of any value.
    Json(&'a str),
}

macro_rules! conversions {
    ($($from:ty => $variant:ident),*) => {$(
        impl<'a> From<$from> for Value<'a> {
            #[inline]
            fn from(value: $from) -> Self {
                Value::$variant(value.into())
            }
        }
    )*};
}

conversions!(bool => Bool, i32 => Int, u32 => Int, i64 => Int, f64 => Float, &'a str => Str);

impl<'a, T: Into<Value<'a>>> From<Option<T>> for Value<'a> {
    fn from(value: Option<T>) -> Self {
        value.map_or(Value::Null, Into::into)
    }
}

/// One step of an edit.
#[derive(Clone, Copy, Debug)]
pub struct Change<'a> {
    pub(crate) field: &'a Field,
    pub(crate) value: Option<Value<'a>>,
}

impl<'a> Change<'a> {
    /// Sets a field, making the objects on its path. A new field goes last.
    #[inline]
    pub fn set(field: &'a Field, value: impl Into<Value<'a>>) -> Self {
        Change { field, value: Some(value.into()) }
    }

    /// Removes a field if it is there.
    #[inline]
    pub fn remove(field: &'a Field) -> Self {
        Change { field, value: None }
    }
}

/// How much a log line matters.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum Level {
    Error,
    Warn,
    Info,
    Debug,
}

/// What a timer goes by.
#[derive(Clone, Copy, Debug, Eq, Hash, Ord, PartialEq, PartialOrd)]
#[non_exhaustive]
pub enum Clock {
    /// [`Context::now`](crate::Context::now).
    Wall,
    /// [`Context::watermark`](crate::Context::watermark).
    EventTime,
}

/// What a row of a changelog does to the result.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum RowKind {
    /// `+I`.
    Insert,
    /// `-U`: takes back a row that the next one replaces.
    UpdateBefore,
    /// `+U`.
    UpdateAfter,
    /// `-D`.
    Delete,
}

/// Writes to the daemon's log and to its metrics page. A node has up to 64 counters and 64 gauges, and 1,000 series of
/// them in all. Further ones are left out.
#[derive(Clone, Copy)]
pub struct Telemetry<'a> {
    pub(crate) services: &'a dyn Services,
}

impl Telemetry<'_> {
    /// Adds to a counter.
    pub fn count(self, name: &str, labels: &[(&str, &str)], amount: u64) {
        self.services.count(name, labels, amount);
    }

    /// Sets a gauge.
    pub fn gauge(self, name: &str, labels: &[(&str, &str)], value: f64) {
        self.services.gauge(name, labels, value);
    }

    /// Writes a line to the log.
    pub fn log(self, level: Level, message: &str) {
        self.services.log(level, message);
    }
}

/// Sends events, logs and counts. An event that cannot be sent, as to an undeclared port, goes to `err` with the
/// reason.
#[derive(Clone, Copy)]
pub struct Output<'a> {
    pub(crate) services: &'a dyn Services,
}

fn row(cause: Option<Event>) -> u32 {
    cause.map_or(abi::NO_ROW, |event| event.row)
}

impl<'a> Output<'a> {
    #[inline]
    fn check(self, row: u32, sent: Result) {
        if let Err(error) = sent {
            self.services.reject(row, &error.to_string());
        }
    }

    /// Sends an event on as it is, without a copy.
    #[inline]
    pub fn forward(self, port: &str, event: Event) {
        self.check(event.row, self.services.forward(port, event.row));
    }

    /// Sends an event on with changes. Its other fields keep their bytes.
    #[inline]
    pub fn edit(self, port: &str, event: Event, changes: &[Change]) {
        self.check(event.row, self.services.edit(port, event.row, changes));
    }

    /// Sends a new event, which must serialise to an object. It gets the metadata of its cause.
    pub fn emit(self, port: &str, cause: Option<Event>, event: &impl Serialize) {
        match serde_json::to_vec(event) {
            Ok(json) => self.emit_json(port, cause, &json),
            Err(error) => self.check(row(cause), Err(error.into())),
        }
    }

    /// Sends a new event from the text of a JSON object.
    pub fn emit_json(self, port: &str, cause: Option<Event>, json: &[u8]) {
        self.check(row(cause), self.services.emit(port, row(cause), json, false));
    }

    /// Sends bytes that have no fields, for a sink with the `bytes` codec.
    pub fn emit_bytes(self, port: &str, cause: Option<Event>, bytes: &[u8]) {
        self.check(row(cause), self.services.emit(port, row(cause), bytes, true));
    }

    /// Asks for [`Operator::timer`](crate::Operator::timer) at this time, in place of any earlier request.
    pub fn set_timer(self, time: Option<i64>) {
        self.services.set_timer(time.unwrap_or(abi::NEVER));
    }

    /// Asks for [`Operator::key_timer`](crate::Operator::key_timer) at this time, in place of the key's earlier timer on
    /// that clock. The daemon keeps these timers with the state. Once all input has ended, it refuses one by event time.
    pub fn set_key_timer(self, key: &str, clock: Clock, time: Option<i64>) -> Result {
        self.services.set_key_timer(key, clock, time.unwrap_or(abi::NEVER))
    }

    /// Changes the metadata of the event that was just sent. Each member of the object replaces the member of that name,
    /// and null removes it.
    pub fn set_metadata(self, changes: &impl Serialize) -> Result {
        self.services.set_metadata(&serde_json::to_vec(changes)?)
    }

    /// Makes the event that was just sent a row of a changelog.
    pub fn set_row_kind(self, kind: RowKind) -> Result {
        self.services.set_row_kind(["+I", "-U", "+U", "-D"][kind as usize])
    }

    /// Gauges, and counters with labels.
    pub fn telemetry(self) -> Telemetry<'a> {
        Telemetry { services: self.services }
    }

    /// Adds to one of up to 64 counters on the metrics page.
    pub fn count(self, name: &str, amount: u64) {
        self.services.count(name, &[], amount);
    }

    /// Writes to the daemon's log.
    pub fn log(self, level: Level, message: &str) {
        self.services.log(level, message);
    }
}
