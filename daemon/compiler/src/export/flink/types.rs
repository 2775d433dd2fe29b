//! The types that Flink needs for every column, from a port's schema or from sample events.

use indexmap::IndexMap;
use serde_json::Value;

use headgate_data::event::time;

#[derive(Clone, PartialEq)]
pub(super) enum Type {
    /// Nothing but NULL has been seen.
    Unknown,
    Bool,
    Int,
    Float,
    Text,
    /// Text that is a time in RFC 3339.
    Stamp,
    /// Inside an expression only: a time or an interval, as milliseconds in a BIGINT.
    Time,
    Span,
    Row(IndexMap<String, Type>),
    List(Box<Type>),
}

pub(super) fn name(text: &str) -> String {
    format!("`{}`", text.replace('`', "``"))
}

impl Type {
    /// The type that a port's schema names, or `None` if the name is too vague for a Flink column.
    pub fn declared(kind: &str) -> Option<Type> {
        let known = [
            ("string", Type::Text),
            ("int", Type::Int),
            ("float", Type::Float),
            ("bool", Type::Bool),
            ("timestamp", Type::Stamp),
        ];
        known.into_iter().find(|(name, _)| *name == kind).map(|(_, found)| found)
    }

    pub fn of(value: &Value) -> Result<Type, String> {
        Ok(match value {
            Value::Null => Type::Unknown,
            Value::Bool(_) => Type::Bool,
            Value::Number(number) if number.is_i64() => Type::Int,
            Value::Number(_) => Type::Float,
            Value::String(text) if time::parse_strict(text).is_some() => Type::Stamp,
            Value::String(_) => Type::Text,
            Value::Array(items) => {
                Type::List(Box::new(items.iter().try_fold(Type::Unknown, |all, item| all.unite(&Type::of(item)?))?))
            }
            Value::Object(members) => Type::Row(
                members
                    .iter()
                    .map(|(key, value)| Ok((key.clone(), Type::of(value)?)))
                    .collect::<Result<_, String>>()?,
            ),
        })
    }

    /// The type that holds the values of both.
    pub fn unite(&self, other: &Type) -> Result<Type, String> {
        Ok(match (self, other) {
            _ if self == other => self.clone(),
            (Type::Unknown, known) | (known, Type::Unknown) => known.clone(),
            (Type::Int | Type::Float, Type::Int | Type::Float) => Type::Float,
            (Type::Text | Type::Stamp, Type::Text | Type::Stamp) => Type::Text,
            (Type::List(own), Type::List(other)) => Type::List(Box::new(own.unite(other)?)),
            (Type::Row(own), Type::Row(other)) => {
                let mut fields = own.clone();
                for (key, more) in other {
                    let field = fields.entry(key.clone()).or_insert(Type::Unknown);
                    *field = field.unite(more).map_err(|why| format!("`{key}`: {why}"))?;
                }
                Type::Row(fields)
            }
            _ => return Err(format!("a column cannot be both {} and {}", self.sql(), other.sql())),
        })
    }

    /// Makes floats of the integers, so that a later fraction is not cut off.
    pub fn widen_integers(&mut self) {
        match self {
            Type::Int => *self = Type::Float,
            Type::List(item) => item.widen_integers(),
            Type::Row(fields) => {
                for field in fields.values_mut() {
                    field.widen_integers();
                }
            }
            _ => {}
        }
    }

    pub fn sql(&self) -> String {
        match self {
            Type::Bool => "BOOLEAN".into(),
            Type::Int | Type::Time | Type::Span => "BIGINT".into(),
            Type::Float => "DOUBLE".into(),
            Type::Unknown | Type::Text | Type::Stamp => "STRING".into(),
            Type::List(item) => format!("ARRAY<{}>", item.sql()),
            Type::Row(fields) if fields.is_empty() => "MAP<STRING, STRING>".into(),
            Type::Row(fields) => {
                format!(
                    "ROW<{}>",
                    fields
                        .iter()
                        .map(|(key, field)| format!("{} {}", name(key), field.sql()))
                        .collect::<Vec<_>>()
                        .join(", ")
                )
            }
        }
    }
}
