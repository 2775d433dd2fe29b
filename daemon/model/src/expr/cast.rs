//! CAST.

use super::decimal::{Decimal, MAX_DIGITS, Rounding};
use super::hints::unknown;
use super::{Fault, Scope, Value};
use headgate_data::event::time::DAY;

pub const BARE_DECIMAL: &str =
    "DECIMAL without a precision is a float; for exact numbers write its digits and places, as in DECIMAL(18, 2)";

#[derive(Clone, Copy, PartialEq)]
pub enum Type {
    Bool,
    Int,
    Float,
    Text,
    Timestamp,
    Date,
    Decimal { precision: u8, scale: u8 },
}

impl Type {
    pub fn name(self) -> String {
        match self {
            Type::Bool => "BOOLEAN".into(),
            Type::Int => "BIGINT".into(),
            Type::Float => "DOUBLE".into(),
            Type::Text => "VARCHAR".into(),
            Type::Timestamp => "TIMESTAMP".into(),
            Type::Date => "DATE".into(),
            Type::Decimal { precision, scale } => format!("DECIMAL({precision}, {scale})"),
        }
    }

    /// The type that SQL spells so, in any case.
    pub fn parse(text: &str) -> Result<Type, String> {
        let name = text.to_uppercase();
        if let Some(sizes) = ["DECIMAL(", "NUMERIC(", "DEC("].iter().find_map(|start| name.strip_prefix(start)) {
            let sizes = sizes.strip_suffix(')').map(|sizes| sizes.split_once(',').unwrap_or((sizes, "0")));
            return match sizes.map(|(precision, scale)| (precision.trim().parse(), scale.trim().parse())) {
                Some((Ok(precision @ 1..=MAX_DIGITS), Ok(scale))) if scale <= precision => {
                    Ok(Type::Decimal { precision, scale })
                }
                _ => Err(format!("`{text}` must have 1 to 38 digits, and no more places than digits")),
            };
        }
        Ok(match name.as_str() {
            "BOOLEAN" | "BOOL" => Type::Bool,
            "BIGINT" | "INT" | "INTEGER" => Type::Int,
            "DOUBLE" | "DOUBLE PRECISION" | "FLOAT" | "REAL" | "DECIMAL" | "NUMERIC" => Type::Float,
            "VARCHAR" | "STRING" | "TEXT" => Type::Text,
            "TIMESTAMP" | "TIMESTAMP(3)" | "TIMESTAMP(6)" | "TIMESTAMPTZ" | "TIMESTAMP WITH TIME ZONE" => {
                Type::Timestamp
            }
            "TIMESTAMP_LTZ" | "TIMESTAMP_LTZ(3)" | "TIMESTAMP_LTZ(6)" => Type::Timestamp,
            "DATE" => Type::Date,
            _ => {
                let known = ["BOOLEAN", "BIGINT", "DOUBLE", "DECIMAL(p, s)", "VARCHAR", "TIMESTAMP", "DATE"];
                return Err(unknown("type", &name, known));
            }
        })
    }

    /// Whether the cast must see a number's own digits, which a float may have rounded.
    pub(super) fn reads_digits(self) -> bool {
        matches!(self, Type::Int | Type::Decimal { .. })
    }
}

pub fn cast<'a>(value: Value<'a>, to: Type, scope: &'a Scope) -> Result<Value<'a>, Fault> {
    Ok(match (value, to) {
        (Value::Null, _) | (Value::Bool(_), Type::Bool) | (Value::Int(_), Type::Int) => value,
        (_, Type::Text) => Value::Text(value.text(scope)?),
        (_, Type::Timestamp) => Value::Time(value.time()?),
        (_, Type::Date) => Value::Date(value.time().map_err(|_| value.is_not("a date"))?.div_euclid(DAY) as i32),
        (Value::Bool(flag), _) => cast(Value::Int(flag.into()), to, scope)?,
        (Value::Text(text), Type::Bool) => {
            let among = |words: [&str; 4]| words.iter().any(|word| text.trim().eq_ignore_ascii_case(word));
            match (among(["true", "t", "yes", "1"]), among(["false", "f", "no", "0"])) {
                (false, false) => return Err(value.is_not("a boolean")),
                (flag, _) => Value::Bool(flag),
            }
        }
        (_, Type::Bool) => Value::Bool(value.float()? != 0.0),
        (_, Type::Float) => super::operators::finite(value.float()?)?,
        (_, Type::Int) => match value.number()? {
            Value::Float(number) if !matches!(value, Value::Text(_)) => {
                Value::Int(Value::Float(number.round()).integer()?)
            }
            number @ Value::Int(_) => number,
            number => {
                let whole = rounded(value, 0).and_then(|whole| whole.digits().try_into().ok());
                Value::Int(whole.ok_or_else(|| number.is_not("a 64-bit integer"))?)
            }
        },
        (_, Type::Decimal { precision, scale }) => match rounded(value, scale).filter(|exact| exact.fits(precision)) {
            Some(exact) => Value::Decimal(exact),
            None => return Err(value.number()?.is_not(&format!("a number that fits {}", to.name()))),
        },
    })
}

fn rounded(value: Value, scale: u8) -> Option<Decimal> {
    match value {
        Value::Text(text) => Decimal::parse(text.as_bytes(), Some(scale)),
        _ => value.decimal().ok()?.with_places(scale.into(), Rounding::Nearest),
    }
}
