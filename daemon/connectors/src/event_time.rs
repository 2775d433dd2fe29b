//! The `time` option: the time that a destination records for an event.

use headgate_data::event::{Event, Path, time};
use headgate_model::expr::{Expression, Scope, Value};
use headgate_model::node::{Context, Invalid, Sql};

/// Nanoseconds since 1970 UTC.
pub type Nanos = i64;

pub enum EventTime {
    Expression(Expression),
    /// The field `timestamp`, if the event has one.
    Field(Path),
}

impl EventTime {
    pub fn new(option: Option<&Sql>, context: &Context) -> Result<EventTime, Invalid> {
        match option {
            Some(sql) => context.expression("time", sql).map(EventTime::Expression),
            None => Ok(EventTime::Field(Path::field("timestamp"))),
        }
    }

    /// `None` asks for the clock. The result is never negative.
    pub fn of(&self, event: Event, scope: &Scope) -> Result<Option<Nanos>, String> {
        let (name, value) = match self {
            EventTime::Expression(expression) => ("time", expression.value(event, scope)),
            EventTime::Field(path) => match event.raw(path).map(|raw| Value::of_raw(raw, scope)) {
                None | Some(Value::Null) => return Ok(None),
                Some(value) => ("timestamp", Ok(value)),
            },
        };
        let nanos = value.and_then(|value| nanos(value).map_err(Into::into));
        nanos.map(Some).map_err(|fault| format!("{name}: {fault}"))
    }
}

fn nanos(value: Value) -> Result<Nanos, String> {
    let micros = value.time().map_err(|fault| fault.to_string())?;
    // Expressions keep microseconds, but a field's text may have three more digits.
    let digits = if let Value::Text(text) = value { time::below_micros(text) } else { "" };
    let rest = digits.bytes().chain([b'0'; 3]).take(3).fold(0, |rest, digit| rest * 10 + Nanos::from(digit - b'0'));
    let nanos = micros.checked_mul(1_000).and_then(|nanos| nanos.checked_add(rest)).filter(|&nanos| nanos >= 0);
    nanos.ok_or_else(|| format!("{} is not between the years 1970 and 2262", time::format(micros)))
}
