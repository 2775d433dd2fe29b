//! `parse_json`. It uses the library that VRL uses, so both accept the same texts and read the same numbers.

use std::fmt;

use bumpalo::Bump;
use bumpalo::collections::Vec as ArenaVec;
use serde::de::{self, DeserializeSeed, MapAccess, SeqAccess, Visitor};

use crate::script::native::value::{Stop, Value, sorted};
use headgate_model::expr::Scope;

pub(super) fn parse<'e>(text: &'e str, scope: &'e Scope) -> Result<Value<'e>, Stop> {
    if text.starts_with('\u{feff}') {
        return Err(Stop::GiveUp);
    }
    let mut json = serde_json::Deserializer::from_str(text);
    let value = InArena(scope.arena()).deserialize(&mut json).and_then(|value| json.end().map(|()| value));
    value.map_err(|_| Stop::Error)
}

#[derive(Clone, Copy)]
struct InArena<'e>(&'e Bump);

impl<'e> DeserializeSeed<'e> for InArena<'e> {
    type Value = Value<'e>;

    #[inline]
    fn deserialize<D: de::Deserializer<'e>>(self, from: D) -> Result<Value<'e>, D::Error> {
        from.deserialize_any(self)
    }
}

impl<'e> Visitor<'e> for InArena<'e> {
    type Value = Value<'e>;

    fn expecting(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str("any value")
    }

    fn visit_unit<E>(self) -> Result<Value<'e>, E> {
        Ok(Value::Null)
    }

    fn visit_bool<E>(self, flag: bool) -> Result<Value<'e>, E> {
        Ok(Value::Bool(flag))
    }

    fn visit_i64<E>(self, number: i64) -> Result<Value<'e>, E> {
        Ok(Value::Int(number))
    }

    fn visit_u64<E>(self, number: u64) -> Result<Value<'e>, E> {
        Ok(i64::try_from(number).map_or(Value::Float(number as f64), Value::Int))
    }

    fn visit_f64<E>(self, number: f64) -> Result<Value<'e>, E> {
        Ok(Value::Float(number))
    }

    fn visit_borrowed_str<E>(self, text: &'e str) -> Result<Value<'e>, E> {
        Ok(Value::Text(text))
    }

    fn visit_str<E>(self, text: &str) -> Result<Value<'e>, E> {
        Ok(Value::Text(self.0.alloc_str(text)))
    }

    fn visit_seq<A: SeqAccess<'e>>(self, mut from: A) -> Result<Value<'e>, A::Error> {
        let mut items = ArenaVec::new_in(self.0);
        while let Some(item) = from.next_element_seed(self)? {
            items.push(item);
        }
        Ok(Value::List(items.into_bump_slice()))
    }

    fn visit_map<A: MapAccess<'e>>(self, mut from: A) -> Result<Value<'e>, A::Error> {
        let mut members = ArenaVec::with_capacity_in(16, self.0);
        while let Some((Value::Text(key), value)) = from.next_entry_seed(self, self)? {
            members.push((key, value));
        }
        Ok(Value::Object(sorted(members)))
    }
}
