//! The trait that a codec implements.

use schemars::JsonSchema;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::services::guarded;
use crate::{Event, OUT, Output, Result, Value};

/// A format for sources and sinks. Any value of this type may get any record, so each record must be understood alone.
pub trait Codec: Sized + Send + 'static {
    /// Letters, digits, `_` and `-`.
    const NAME: &'static str;
    /// Shown in metrics and logs.
    const VERSION: &'static str;
    /// How records are found in a stream of bytes.
    const FRAMING: Framing;
    /// Clear this for a codec that only writes.
    const DECODES: bool = true;
    /// Clear this for a codec that only reads.
    const ENCODES: bool = true;

    /// The node's `options`. Their schema tells the daemon how to convert variables.
    type Options: DeserializeOwned + JsonSchema;

    /// Checks the options. An error refuses the configuration or the control message that brought them.
    fn new(options: Self::Options) -> Result<Self>;

    /// Gives the events of one record. An error or a panic sends the record to `err`.
    fn decode(&mut self, record: &[u8], events: Events) -> Result;

    /// Appends the record for one event, without its framing. An error or a panic sends the event to `err`.
    fn encode(&mut self, event: Event, record: &mut Vec<u8>) -> Result;
}

/// How records are found in a stream of bytes. A Kafka message or a datagram is always one record.
#[derive(Clone, Copy, Debug, Eq, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Framing {
    /// Each line of text that is not blank.
    Lines,
    /// Each record follows its length, which is four bytes with the highest first.
    Length,
    /// A whole file, request or connection is one record.
    Message,
}

/// Takes the events of one record.
#[derive(Clone, Copy)]
pub struct Events<'a> {
    record: Event<'a>,
}

impl Events<'_> {
    /// Gives an event that has these fields. This is the quickest way.
    #[inline]
    pub fn push_fields(self, fields: &[(&str, Value)]) {
        self.record.services.emit_members(self.record.row, fields);
    }

    /// Gives an event, which must serialise to an object.
    pub fn push(self, event: &impl Serialize) {
        Output { services: self.record.services }.emit(OUT, Some(self.record), event);
    }
}

#[inline]
pub(crate) fn decode_row<C: Codec>(codec: &mut C, record: Event) {
    if let Err(error) = guarded(|| codec.decode(record.bytes, Events { record })) {
        record.services.reject(record.row, &error.to_string());
    }
}

#[inline]
pub(crate) fn encode_row<C: Codec>(codec: &mut C, event: Event, record: &mut Vec<u8>) {
    record.clear();
    if let Err(error) =
        guarded(|| codec.encode(event, record)).and_then(|()| event.services.emit(OUT, event.row, record, true))
    {
        event.services.reject(event.row, &error.to_string());
    }
}
