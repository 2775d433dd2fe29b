//! What the conversions of both formats share: errors that name their field, and the spelling of floats.

use std::fmt;

use headgate_data::event::{WarningKind, json};

/// Why a value cannot be converted. It is boxed so that the results of the common case stay small.
#[derive(Debug)]
pub(super) struct Fault(Box<(Vec<String>, String)>);

impl Fault {
    #[cold]
    pub fn new(why: impl Into<String>) -> Fault {
        Fault(Box::new((Vec::new(), why.into())))
    }

    #[cold]
    pub fn expected(what: &str, found: &[u8]) -> Fault {
        Fault::new(format!("expected {what}, found {}", json::excerpt(&String::from_utf8_lossy(found))))
    }

    /// Says in which field it has happened. The innermost field is named first.
    #[cold]
    pub fn within(mut self, field: &str) -> Fault {
        self.0.0.push(field.into());
        self
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let (fields, why) = &*self.0;
        let path = fields.iter().rev().map(String::as_str).collect::<Vec<_>>().join(".");
        if path.is_empty() { out.write_str(why) } else { write!(out, "the field `{}`: {why}", json::excerpt(&path)) }
    }
}

pub(super) const TOO_DEEP: &str = "it is nested too deeply";

/// The field of an event that stands for a record which is no object.
pub(super) const VALUE: &str = "value";

/// JSON has no numbers for what is not finite, so those are strings. A `f32` keeps its own shortest spelling.
pub(super) fn write_float<T: Copy + Into<f64> + serde::Serialize>(out: &mut Vec<u8>, number: T) {
    match number.into() {
        f64::INFINITY => json::write_string(out, "Infinity"),
        f64::NEG_INFINITY => json::write_string(out, "-Infinity"),
        wide if wide.is_nan() => json::write_string(out, "NaN"),
        _ => json::write_value(out, &number),
    }
}

#[cold]
pub(super) fn warn_of_unwritten(field: &str) {
    WarningKind::UnwrittenField.raise(|| {
        let advice = if field == "@op" { "; to write a changelog, set `changelog`" } else { "" };
        format!("the schema has no field `{}`, so that field is not written{advice}", json::excerpt(field))
    });
}
