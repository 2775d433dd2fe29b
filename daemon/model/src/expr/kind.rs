//! The types that JSON lacks. A query knows them from schemas and casts, and has its terms read fields accordingly.

use super::decimal::{Decimal, Rounding};
use super::{Scope, Type, Value};
use headgate_data::event::time;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Timestamp,
    Date,
    /// With its number of places, if all values have the same.
    Decimal(Option<u8>),
}

impl Kind {
    pub fn of(declared: Type) -> Option<Kind> {
        match declared {
            Type::Timestamp => Some(Kind::Timestamp),
            Type::Date => Some(Kind::Date),
            Type::Decimal { scale, .. } => Some(Kind::Decimal(Some(scale))),
            Type::Bool | Type::Int | Type::Float | Type::Text => None,
        }
    }

    /// The kind of a column that has values of both kinds.
    pub fn unite(self, other: Kind) -> Option<Kind> {
        match (self, other) {
            (Kind::Decimal(own), Kind::Decimal(more)) => Some(Kind::Decimal(own.zip(more).map(|(a, b)| a.max(b)))),
            _ => Some(self).filter(|_| self == other),
        }
    }

    /// The value of JSON text. A decimal is read from its digits, so no float rounds it.
    #[inline]
    pub fn read<'a>(kind: Option<Kind>, text: &'a [u8], scope: &'a Scope) -> Value<'a> {
        match kind {
            Some(Kind::Decimal(_)) if let Some(exact) = Decimal::parse(text, None) => Value::Decimal(exact),
            _ => Value::of_json(text, scope),
        }
    }

    /// The value as one of this kind, or as it is if it does not read as one.
    pub(super) fn convert(self, value: Value) -> Value {
        let converted = match (self, value) {
            (Kind::Timestamp, Value::Text(text)) => time::parse(text).map(Value::Time),
            (Kind::Date, Value::Text(text)) if text.len() == 10 => {
                time::parse(text).map(|time| Value::Date(time.div_euclid(time::DAY) as i32))
            }
            (Kind::Decimal(scale), Value::Int(_) | Value::Float(_) | Value::Wide(_) | Value::Decimal(_)) => {
                let widened = |exact: Decimal| match scale.filter(|&scale| scale > exact.scale()) {
                    Some(scale) => exact.with_places(scale.into(), Rounding::Nearest).unwrap_or(exact),
                    None => exact,
                };
                value.decimal().ok().map(widened).map(Value::Decimal)
            }
            _ => None,
        };
        converted.unwrap_or(value)
    }
}
