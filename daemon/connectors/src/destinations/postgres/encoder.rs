//! Encodes events without knowing the table, which may change before they are sent.
//!
//! An item is one byte for its operation, the identity of its row behind its length, and a JSON object.

use std::borrow::Cow;

use crate::batching::{Item, ItemEncoder, Order};
use headgate_data::event::{Event, Form, Path, Step, json};
use headgate_model::expr::Scope;

const WRITE: u8 = b'+';
const RETRACT: u8 = b'-';

pub(super) struct RowEncoder {
    key: Vec<(String, Path)>,
}

/// An item, taken apart.
pub(super) struct Change<'a> {
    pub retracts: bool,
    /// Empty without a key.
    pub identity: &'a [u8],
    pub object: &'a [u8],
}

impl Change<'_> {
    pub fn of(item: &[u8]) -> Change<'_> {
        let length = u32::from_le_bytes([item[1], item[2], item[3], item[4]]);
        let (identity, object) = item[5..].split_at(length as usize);
        Change { retracts: item[0] == RETRACT, identity, object }
    }
}

impl RowEncoder {
    pub fn new(key: &[String]) -> RowEncoder {
        RowEncoder { key: key.iter().map(|name| (name.clone(), Path::field(name))).collect() }
    }

    /// A tombstone has no fields, so its row is named by its Kafka key: an object with the key's columns, or the text
    /// of the only one.
    fn key_of_tombstone<'a>(&self, event: Event<'a>) -> Result<Cow<'a, [u8]>, String> {
        let key = event.kafka().and_then(|(records, record)| records.key(record));
        let text = str::from_utf8(key.ok_or("key: the tombstone has no Kafka key")?);
        let text = text.map_err(|_| "key: the tombstone's Kafka key is not text")?;
        if text.trim_start().starts_with('{') && serde_json::from_str::<serde::de::IgnoredAny>(text).is_ok() {
            return Ok(text.trim().as_bytes().into());
        }
        let [(name, _)] = &self.key[..] else {
            return Err("key: the tombstone's Kafka key is not a JSON object".into());
        };
        Ok(serde_json::json!({ name: text }).to_string().into_bytes().into())
    }
}

impl ItemEncoder for RowEncoder {
    fn encode(&mut self, event: Event, _: &Scope, item: &mut Item) -> Result<(), String> {
        let is_tombstone = event.form() == Form::Tombstone && !self.key.is_empty();
        let kafka_key = if is_tombstone { Some(self.key_of_tombstone(event)?) } else { None };
        for (name, path) in &self.key {
            let value = kafka_key.as_ref().map_or_else(|| event.get(path), |key| Step::member(key, name));
            let value = value.filter(|value| *value != b"null").ok_or_else(|| format!("key: `{name}` is NULL"))?;
            // The server takes 7, 7.0 and "7" for one key.
            match json::string_body(value) {
                Some(body) => append_sized(json::unescape(body).as_bytes(), &mut item.identity),
                None => append_sized(value.strip_suffix(b".0").unwrap_or(value), &mut item.identity),
            }
            item.order = Order::Row;
        }
        item.bytes.push(if is_tombstone || event.kind().retracts() { RETRACT } else { WRITE });
        append_sized(&item.identity, &mut item.bytes);
        match kafka_key {
            Some(key) => json::write_compact(&mut item.bytes, &key),
            None => event.write_json(&mut item.bytes),
        }
        Ok(())
    }
}

fn append_sized(bytes: &[u8], out: &mut Vec<u8>) {
    out.extend_from_slice(&(bytes.len() as u32).to_le_bytes());
    out.extend_from_slice(bytes);
}
