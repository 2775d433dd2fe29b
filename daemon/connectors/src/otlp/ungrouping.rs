//! Turns a request into one event for each record. Each event repeats the resource, scope and metric of its record.

use super::from_json;
use super::hints::{Place, write_metadata};
use super::signal::Signal;
use super::table::Message;
use super::to_event::{MemberWriter, close};
use super::wire::Fields;
use headgate_data::codec::{Chunk, Codec, READ_SIZE};

/// The request, a resource and a scope are the levels 0 to 2. Their members end an event, and deeper ones begin it.
const SCOPE_LEVEL: usize = 2;
/// About what an event takes in memory besides its text.
const EVENT_OVERHEAD: usize = 64;
/// How much of an oversized record its `err` event shows.
const SHOWN_BYTES: usize = 1_024;

#[derive(Clone, Copy)]
pub(super) struct Limits {
    pub event_size: usize,
    /// For all events of a request together, with their metadata and those that go to `err`.
    pub total_size: usize,
}

/// Why no event of a request is taken.
#[derive(Debug, PartialEq)]
pub(super) enum BadRequest {
    Damaged(String),
    TooLarge,
}

impl From<&str> for BadRequest {
    fn from(why: &str) -> BadRequest {
        BadRequest::Damaged(why.into())
    }
}

#[derive(Default)]
pub(super) struct Ungrouped {
    pub chunks: Vec<Chunk>,
    /// How many records go to `err`, and the reason of the first.
    pub rejected: u64,
    pub first_reason: Option<String>,
    pub unknown_field: Option<String>,
}

pub(super) struct Ungrouper {
    signal: Signal,
    limits: Limits,
    /// As JSON text.
    peer: String,
    writer: MemberWriter,
    /// The members that come before and after a record's own, from the messages around the present record.
    head: Vec<u8>,
    tail: Vec<u8>,
    event: Vec<u8>,
    metadata: String,
    /// The number of records so far.
    origin: u32,
    total_size: usize,
    chunk: Chunk,
    chunk_size: usize,
    result: Ungrouped,
}

impl Ungrouper {
    pub fn new(signal: Signal, limits: Limits, peer: &str) -> Ungrouper {
        Ungrouper {
            signal,
            limits,
            peer: serde_json::Value::from(peer).to_string(),
            writer: MemberWriter::new(limits.event_size),
            head: format!("{{\"signal\":\"{}\",", signal.name()).into_bytes(),
            tail: Vec::new(),
            event: Vec::new(),
            metadata: String::new(),
            origin: 0,
            total_size: 0,
            chunk: Chunk::framed(Codec::Json),
            chunk_size: 0,
            result: Ungrouped::default(),
        }
    }

    pub fn read_json(mut self, body: &[u8]) -> Result<Ungrouped, BadRequest> {
        let converted = from_json::convert(self.signal.request(), body).map_err(BadRequest::Damaged)?;
        self.writer.unknown_field = converted.unknown_field;
        for (record, why) in converted.rejected {
            self.reject(record, why)?;
        }
        self.read_protobuf(&converted.protobuf)
    }

    pub fn read_protobuf(mut self, body: &[u8]) -> Result<Ungrouped, BadRequest> {
        self.group(self.signal.request(), body, 0, None)?;
        if self.chunk_size > 0 {
            self.result.chunks.push(self.chunk);
        }
        Ok(Ungrouped { unknown_field: self.writer.unknown_field, ..self.result })
    }

    /// Reads a message that has children. `fault` is what is wrong with the fields of a message around it, and sends
    /// each record to `err`.
    fn group(&mut self, message: &Message, bytes: &[u8], level: usize, fault: Option<&str>) -> Result<(), BadRequest> {
        let fields = Fields::read(bytes)?;
        let lengths = (self.head.len(), self.tail.len(), self.writer.hints.len());
        let out = if level <= SCOPE_LEVEL { &mut self.tail } else { &mut self.head };
        let own_fault = self.writer.members(message, &fields, &Place::default(), out).err();
        let fault = fault.or(own_fault.as_deref());
        for child in message.children.iter().filter(|child| fields.count(child.number) > 0) {
            if child.is_variant {
                let length = self.head.len();
                for piece in ["\"type\":\"", child.protocol_name, "\","] {
                    self.head.extend_from_slice(piece.as_bytes());
                }
                self.group(child.message, &fields.message(child.number)?, level + 1, fault)?;
                self.head.truncate(length);
            } else if child.message.children.is_empty() {
                // A large resource with many records is refused before it has been copied for any of them.
                let least = if fault.is_some() { 0 } else { self.head.len() + self.tail.len() };
                self.check_room(fields.count(child.number).saturating_mul(least + EVENT_OVERHEAD))?;
                for record in fields.all(child.number) {
                    match fault {
                        Some(why) => self.reject(record.bytes()?, why.into())?,
                        None => self.record(child.message, record.bytes()?)?,
                    }
                }
            } else {
                for group in fields.all(child.number) {
                    self.group(child.message, group.bytes()?, level + 1, fault)?;
                }
            }
        }
        self.head.truncate(lengths.0);
        self.tail.truncate(lengths.1);
        self.writer.hints.truncate(lengths.2);
        Ok(())
    }

    fn record(&mut self, message: &Message, bytes: &[u8]) -> Result<(), BadRequest> {
        let shared_hints = self.writer.hints.len();
        let outcome = match self.write_event(message, bytes) {
            // What was written counts too, or many bad records could each have a large resource copied.
            Err(why) => self.spend(self.event.len()).and_then(|()| self.reject(bytes, why)),
            Ok(()) if self.writer.hints.is_empty() => {
                self.chunk.push_record(self.origin, &self.event);
                self.count(self.event.len())
            }
            Ok(()) => {
                write_metadata(&self.peer, &self.writer.hints, &mut self.metadata);
                let origin = self.chunk.provenance.annotate(self.origin, &self.metadata);
                self.chunk.push_record(origin, &self.event);
                self.count(self.event.len() + self.metadata.len())
            }
        };
        self.writer.hints.truncate(shared_hints);
        outcome
    }

    fn write_event(&mut self, message: &Message, bytes: &[u8]) -> Result<(), String> {
        self.event.clone_from(&self.head);
        self.writer.members(message, &Fields::read(bytes)?, &Place::default(), &mut self.event)?;
        self.event.extend_from_slice(&self.tail);
        close(&mut self.event, b'}');
        self.writer.check_size(self.event.len())
    }

    fn reject(&mut self, mut record: &[u8], mut why: String) -> Result<(), BadRequest> {
        self.result.rejected += 1;
        self.result.first_reason.get_or_insert_with(|| why.clone());
        if record.len() > self.limits.event_size.max(SHOWN_BYTES) {
            record = &record[..SHOWN_BYTES];
            why += "; only its start is shown";
        }
        let size = record.len() + why.len() + EVENT_OVERHEAD;
        self.chunk.refuse(self.origin, record, why);
        self.count(size)
    }

    fn check_room(&self, size: usize) -> Result<(), BadRequest> {
        if size > self.limits.total_size - self.total_size { Err(BadRequest::TooLarge) } else { Ok(()) }
    }

    fn spend(&mut self, size: usize) -> Result<(), BadRequest> {
        self.check_room(size)?;
        self.total_size += size;
        Ok(())
    }

    /// Accounts for the record that was just added, and begins another chunk if this one is full.
    fn count(&mut self, size: usize) -> Result<(), BadRequest> {
        let size = size + EVENT_OVERHEAD;
        self.spend(size)?;
        self.origin += 1;
        self.chunk_size += size;
        if self.chunk_size >= READ_SIZE {
            self.result.chunks.push(std::mem::replace(&mut self.chunk, Chunk::framed(Codec::Json)));
            self.chunk_size = 0;
        }
        Ok(())
    }
}
