//! Reading events.

use std::sync::atomic::{AtomicU64, Ordering};

use serde::Deserialize;

use crate::services::Services;
use crate::{Result, Value, abi};

/// A path into events: `user.country`, `tags[1]`, `"odd name"`, or metadata such as `%kafka.key`.
/// Make each once, in [`Operator::new`](crate::Operator::new).
#[derive(Clone, Debug)]
pub struct Field {
    pub(crate) path: String,
    /// Lets a call find the field's handle without comparing text.
    pub(crate) id: u64,
}

impl Field {
    /// A path that is not valid gives an error wherever it is used.
    pub fn new(path: &str) -> Field {
        static MADE: AtomicU64 = AtomicU64::new(0);
        Field { path: path.into(), id: MADE.fetch_add(1, Ordering::Relaxed) }
    }
}

/// One incoming event. Its readers give `None` for a field that is missing or null, and an error for another type.
#[derive(Clone, Copy)]
pub struct Event<'a> {
    pub(crate) services: &'a dyn Services,
    pub(crate) row: u32,
    pub(crate) bytes: &'a [u8],
}

/// What the host found at a path.
pub(crate) enum Found<'a> {
    Missing,
    Value(Value<'a>),
    /// The JSON text of a value that cannot be converted to the wanted kind.
    WrongType(&'a str),
}

impl<'a> Event<'a> {
    /// A valid JSON object, or anything at all from the `bytes` codec.
    #[inline]
    pub fn bytes(self) -> &'a [u8] {
        self.bytes
    }

    /// The whole event through serde, which is slower than reading a few fields.
    pub fn parse<T: Deserialize<'a>>(self) -> Result<T> {
        Ok(serde_json::from_slice(self.bytes)?)
    }

    #[inline]
    fn read(self, field: &Field, kind: abi::Kind, wanted: &str) -> Result<Option<Value<'a>>> {
        match self.services.read(field, kind, self.row)? {
            Found::Missing => Ok(None),
            Found::Value(value) => Ok(Some(value)),
            Found::WrongType(json) => Err(format!("`{}` must be {wanted}, found {json:.80}", field.path).into()),
        }
    }

    /// A string.
    #[inline]
    pub fn str(self, field: &Field) -> Result<Option<&'a str>> {
        Ok(if let Some(Value::Str(text)) = self.read(field, abi::STRING, "a string")? { Some(text) } else { None })
    }

    /// A whole number, or a string that spells one.
    #[inline]
    pub fn i64(self, field: &Field) -> Result<Option<i64>> {
        Ok(if let Some(Value::Int(number)) = self.read(field, abi::INT, "a 64-bit integer")? {
            Some(number)
        } else {
            None
        })
    }

    /// Any number, or a string that spells one.
    #[inline]
    pub fn f64(self, field: &Field) -> Result<Option<f64>> {
        Ok(if let Some(Value::Float(number)) = self.read(field, abi::FLOAT, "a number")? { Some(number) } else { None })
    }

    /// RFC 3339 text or a number of milliseconds, as microseconds since 1970 UTC.
    pub fn time(self, field: &Field) -> Result<Option<i64>> {
        Ok(if let Some(Value::Int(time)) = self.read(field, abi::TIME, "a time")? { Some(time) } else { None })
    }

    /// True or false.
    #[inline]
    pub fn bool(self, field: &Field) -> Result<Option<bool>> {
        Ok(if let Some(Value::Bool(flag)) = self.read(field, abi::BOOL, "true or false")? { Some(flag) } else { None })
    }

    /// The JSON text of a value of any type. Only a missing field is `None`; null is `"null"`.
    #[inline]
    pub fn json(self, field: &Field) -> Result<Option<&'a str>> {
        Ok(self.read(field, abi::JSON, "JSON")?.map(|value| if let Value::Json(text) = value { text } else { "null" }))
    }
}
