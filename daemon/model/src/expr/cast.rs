//! CAST.

use super::{Fault, Scope, Value};

#[derive(Clone, Copy, PartialEq)]
pub enum Type {
    Bool,
    Int,
    Float,
    Text,
    Timestamp,
}

impl Type {
    pub fn name(self) -> &'static str {
        ["BOOLEAN", "BIGINT", "DOUBLE", "VARCHAR", "TIMESTAMP"][self as usize]
    }
}

pub(super) fn cast<'a>(value: Value<'a>, to: Type, scope: &'a Scope) -> Result<Value<'a>, Fault> {
    Ok(match (value, to) {
        (Value::Null, _) | (Value::Bool(_), Type::Bool) => value,
        (_, Type::Text) => Value::Text(value.text(scope)?),
        (_, Type::Timestamp) => Value::Time(value.time()?),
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
            Value::Float(number) => Value::Int(Value::Float(number.round()).integer()?),
            number => Value::Int(number.integer()?),
        },
    })
}
