//! A compiled schema of either format.
//!
//! With a registry, a message starts with a zero byte and the schema's id in four bytes. For Protobuf, a list of numbers
//! then says which of the file's messages it is.

use std::sync::Arc;

use prost_reflect::{FileDescriptor, MessageDescriptor};

use super::avro::AvroSchema;
use super::fault::{Fault, VALUE};
use super::protobuf;
use headgate_data::codec::RecordDecoder;
use headgate_data::event::{Builder, Step};
use headgate_state::varint;

const HEADER_SIZE: usize = 5;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Language {
    Avro,
    Protobuf,
}

/// A schema's text, and the texts that it refers to under their names. Each of those may use the ones before it.
#[derive(Default)]
pub(super) struct SchemaText {
    pub text: String,
    pub references: Vec<(String, String)>,
}

enum Types {
    Avro(AvroSchema),
    /// The message is the one to write, and to read where there is no header.
    Protobuf(MessageDescriptor),
}

pub(crate) struct Schema {
    /// `None` for a schema from a file, whose messages have no header.
    id: Option<u32>,
    types: Types,
}

/// The id in a message's header.
#[inline]
pub(super) fn schema_id(message: &[u8]) -> Option<u32> {
    if let [0, a, b, c, d, ..] = *message { Some(u32::from_be_bytes([a, b, c, d])) } else { None }
}

/// The message that the numbers at the start of `rest` name. An empty list stands for the first one.
fn take_message(file: &FileDescriptor, rest: &mut &[u8]) -> Option<MessageDescriptor> {
    let mut take = || usize::try_from(varint::take_signed(rest)?).ok();
    let count = take()?;
    let outermost = file.messages().nth(if count == 0 { 0 } else { take()? })?;
    (1..count).try_fold(outermost, |outer, _| outer.child_messages().nth(take()?))
}

fn put_message(message: &MessageDescriptor, out: &mut Vec<u8>) {
    // The path alternates between the number of a descriptor's field and a place in that field.
    match message.path() {
        [_, 0] => out.push(0),
        path => {
            varint::put_signed(out, path.len() as i64 / 2);
            for &place in path.iter().skip(1).step_by(2) {
                varint::put_signed(out, place.into());
            }
        }
    }
}

impl Schema {
    pub(super) fn avro(id: Option<u32>, source: &SchemaText) -> Result<Schema, String> {
        let references: Vec<_> = source.references.iter().map(|(_, text)| text.as_str()).collect();
        Ok(Schema { id, types: Types::Avro(AvroSchema::parse(&source.text, &references)?) })
    }

    pub(super) fn protobuf(id: Option<u32>, file: &FileDescriptor, message: Option<&str>) -> Result<Schema, String> {
        Ok(Schema { id, types: Types::Protobuf(protobuf::find_message(file, message)?) })
    }

    #[inline]
    fn body<'a>(&self, message: &'a [u8]) -> &'a [u8] {
        if self.id.is_some() { message.get(HEADER_SIZE..).unwrap_or_default() } else { message }
    }

    fn explain(&self, fault: &Fault) -> String {
        let name = if matches!(self.types, Types::Avro(_)) { "Avro" } else { "Protobuf" };
        self.id.map_or_else(|| format!("{name}: {fault}"), |id| format!("{name}, schema {id}: {fault}"))
    }

    /// Appends a message's value as JSON, which may take `limit` bytes.
    pub fn write_json(&self, message: &[u8], limit: usize, out: &mut Vec<u8>) -> Result<(), String> {
        let (mut rest, end) = (self.body(message), out.len() + limit);
        let written = match &self.types {
            Types::Avro(schema) => schema.write_json(&mut rest, limit, out).and_then(|()| AvroSchema::check_end(rest)),
            Types::Protobuf(kind) => {
                self.message_type(kind, &mut rest).and_then(|kind| protobuf::write_json(&kind, rest, out))
            }
        };
        written.map_err(|fault| self.explain(&fault))?;
        if out.len() > end { Err("as JSON it is larger than max_event_size".into()) } else { Ok(()) }
    }

    #[inline]
    fn push_event(&self, message: &[u8], limit: usize, origin: u32, events: &mut Builder) -> Result<(), String> {
        let mut rest = self.body(message);
        let pushed = match &self.types {
            Types::Avro(schema) => schema.push_event(rest, limit, origin, events),
            Types::Protobuf(kind) => self
                .message_type(kind, &mut rest)
                .and_then(|kind| protobuf::push_event(&kind, rest, (limit, origin), events)),
        };
        pushed.map_err(|fault| self.explain(&fault))
    }

    /// A Protobuf record from a registry starts with the place of its type in the schema.
    fn message_type(&self, first: &MessageDescriptor, rest: &mut &[u8]) -> Result<MessageDescriptor, Fault> {
        if self.id.is_none() {
            return Ok(first.clone());
        }
        take_message(&first.parent_file(), rest)
            .ok_or_else(|| Fault::new("its header names a message that the schema lacks"))
    }

    /// Appends the message for a JSON value.
    pub fn encode(&self, value: &[u8], out: &mut Vec<u8>) -> Result<(), String> {
        if let Some(id) = self.id {
            out.push(0);
            out.extend(id.to_be_bytes());
        }
        let written = match &self.types {
            Types::Avro(schema) => schema.encode(value, out),
            Types::Protobuf(kind) => {
                if self.id.is_some() {
                    put_message(kind, out);
                }
                protobuf::encode(kind, value, out)
            }
        };
        written.map_err(|fault| self.explain(&fault))
    }

    /// Appends the message for an event.
    pub fn encode_event(&self, event: &[u8], out: &mut Vec<u8>) -> Result<(), String> {
        let is_wrapped = matches!(&self.types, Types::Avro(schema) if !schema.is_object());
        self.encode(if is_wrapped { Step::member(event, VALUE).unwrap_or(b"null") } else { event }, out)
    }
}

/// The schemas of one chunk's messages. The source has loaded them, so that no worker waits for a registry.
pub(crate) struct ChunkDecoder {
    schemas: Vec<Arc<Schema>>,
    max_event_size: usize,
}

impl ChunkDecoder {
    pub fn new(max_event_size: usize) -> ChunkDecoder {
        ChunkDecoder { schemas: Vec::new(), max_event_size }
    }

    #[inline]
    pub fn add(&mut self, schema: &Arc<Schema>) {
        if !self.schemas.iter().any(|known| known.id == schema.id) {
            self.schemas.push(schema.clone());
        }
    }
}

impl RecordDecoder for ChunkDecoder {
    fn decode(&self, message: &[u8], origin: u32, events: &mut Builder) -> Result<(), String> {
        let schema = self.schemas.iter().find(|schema| schema.id.is_none() || schema.id == schema_id(message));
        schema.ok_or("its schema is not loaded")?.push_event(message, self.max_event_size, origin, events)
    }
}
