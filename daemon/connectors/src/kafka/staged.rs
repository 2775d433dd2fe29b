//! Records that wait for their transaction. An outbox stores them in this form.
//!
//! Each record is its topic, its timestamp or 0, its key, its value, the number of its headers, and their names and values.
//! Numbers are varints. Text has its length before it, and an optional part its length plus 1, or 0 if it is missing.

use rdkafka::message::{Header, Headers};
use rdkafka::producer::BaseRecord;

use super::record_format::RecordWriter;
use super::sender::{Interruption, Record, RecordTarget};
use super::topic_config::TopicConfig;
use crate::outbox::{Refusals, Stager};
use headgate_data::event::Batch;
use headgate_state::varint;

/// What a batch with one record takes besides the record's own bytes.
const BATCH_OVERHEAD: usize = 80;

fn put_optional(out: &mut Vec<u8>, bytes: Option<&[u8]>) {
    varint::put(out, bytes.map_or(0, |bytes| bytes.len() as u64 + 1));
    out.extend_from_slice(bytes.unwrap_or_default());
}

fn take_optional<'a>(rest: &mut &'a [u8]) -> Option<Option<&'a [u8]>> {
    varint::take(rest)?.checked_sub(1).map_or(Some(None), |length| rest.split_off(..length as usize).map(Some))
}

fn take_text<'a>(rest: &mut &'a [u8]) -> Option<&'a str> {
    str::from_utf8(varint::take_bytes(rest)?).ok()
}

pub(super) fn staged_records(mut rest: &[u8]) -> impl Iterator<Item = Record<'_>> {
    std::iter::from_fn(move || {
        let mut record = BaseRecord::with_opaque_to(take_text(&mut rest)?, 0);
        record.timestamp = Some(varint::take_signed(&mut rest)?).filter(|&millis| millis != 0);
        (record.key, record.payload) = (take_optional(&mut rest)?, take_optional(&mut rest)?);
        for _ in 0..varint::take(&mut rest)? {
            let header = Header { key: take_text(&mut rest)?, value: take_optional(&mut rest)? };
            record.headers = Some(record.headers.unwrap_or_default().insert(header));
        }
        Some(record)
    })
}

/// One record that the broker refuses costs its whole transaction, so those that it is known to refuse are kept out.
pub(super) struct RecordStager<'a> {
    pub writer: RecordWriter<'a>,
    pub topic: TopicConfig,
    /// The client's own limit on a record.
    pub max_size: usize,
}

struct Staging<'a> {
    payload: &'a mut Vec<u8>,
    max_size: usize,
    needs_key: bool,
    records: usize,
    refused: Refusals,
    /// The event that shares the next one's record.
    merged: Option<usize>,
}

impl Stager for RecordStager<'_> {
    fn stage(&mut self, batch: &Batch, payload: &mut Vec<u8>) -> Option<(usize, Refusals)> {
        let max_size = self.topic.max_batch_size.map_or(self.max_size, |limit| self.max_size.min(limit as usize));
        let mut staging = Staging {
            payload,
            max_size,
            needs_key: self.topic.is_compacted,
            records: 0,
            refused: Vec::new(),
            merged: None,
        };
        self.writer.write(batch, &mut staging).ok()?;
        Some((staging.records, staging.refused))
    }
}

impl RecordTarget for Staging<'_> {
    fn expect(&mut self, _: usize) -> usize {
        0
    }

    fn refuse(&mut self, number: usize, why: String) {
        self.refused.extend(self.merged.take().into_iter().chain([number]).map(|number| (number, why.clone())));
    }

    fn merge_into_next(&mut self, number: usize) {
        self.merged = Some(number);
    }

    fn send(&mut self, record: Record) -> Result<(), Interruption> {
        let (before, out) = (self.payload.len(), &mut *self.payload);
        varint::put_bytes(out, record.topic.as_bytes());
        let start = out.len();
        varint::put_signed(out, record.timestamp.unwrap_or(0));
        put_optional(out, record.key);
        put_optional(out, record.payload);
        varint::put(out, record.headers.as_ref().map_or(0, Headers::count) as u64);
        for header in record.headers.iter().flat_map(Headers::iter) {
            varint::put_bytes(out, header.key.as_bytes());
            put_optional(out, header.value);
        }
        let why = if out.len() - start + BATCH_OVERHEAD > self.max_size {
            format!(
                "the record is larger than the {} bytes that the topic and `message.max.bytes` allow",
                self.max_size
            )
        } else if self.needs_key && record.key.is_none() {
            "a compacted topic needs a key".into()
        } else {
            (self.records, self.merged) = (self.records + 1, None);
            return Ok(());
        };
        out.truncate(before);
        self.refuse(record.delivery_opaque, why);
        Ok(())
    }
}
