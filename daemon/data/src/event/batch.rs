//! A batch is a list of rows over shared, immutable bytes, so forwarding an event copies none of them.

use std::any::Any;
use std::borrow::Cow;
use std::ops::Range;
use std::sync::Arc;

use super::index::{Field, GROUP, Index};
use super::key::{self, Key};
use super::pool::BYTES;
use super::{Form, KafkaRecord, Path, Provenance, Raw, RowKind, json, simd};

#[derive(Clone, Copy, Debug)]
pub(super) struct Row {
    pub start: u32,
    pub len: u32,
    pub first_field: u32,
    pub field_count: u32,
    /// The line or record that this row came from, as an index into the batch's provenance.
    pub origin: u32,
    pub form: Form,
    pub kind: RowKind,
}

impl Row {
    #[inline(always)]
    pub fn object(bytes: Range<usize>, fields: Range<usize>) -> Row {
        let start = bytes.start as u32;
        let len = (bytes.end - bytes.start) as u32;
        let first_field = fields.start as u32;
        let field_count = (fields.end - fields.start) as u32;
        Row { start, len, first_field, field_count, origin: 0, form: Form::Object, kind: RowKind::Plain }
    }

    #[inline(always)]
    pub fn fields(&self) -> Range<usize> {
        self.first_field as usize..self.first_field as usize + self.field_count as usize
    }
}

pub(super) struct Block {
    pub bytes: Vec<u8>,
    pub index: Index,
    pub provenance: Arc<Provenance>,
}

/// How many rows ahead iteration prefetches. A batch is larger than a core's own cache, and may have been written by
/// another core.
const PREFETCH_DISTANCE: usize = 4;

impl Block {
    /// Prefetches as much as a typical event has, since a loop over the row's real length would be mispredicted.
    #[inline(always)]
    fn prefetch(&self, row: &Row) {
        let bytes = self.bytes.as_ptr();
        let fields = self.index.fields.as_ptr().wrapping_add(row.first_field as usize);
        for line in 0..6 {
            simd::prefetch(bytes.wrapping_add(row.start as usize + line * 64));
        }
        for line in 0..3 {
            simd::prefetch(fields.cast::<u8>().wrapping_add(line * 64));
        }
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        BYTES.give(std::mem::take(&mut self.bytes));
        self.index.recycle();
    }
}

#[derive(Clone)]
pub struct Batch {
    pub(super) block: Arc<Block>,
    pub(super) rows: Arc<Vec<Row>>,
    /// What one operator has computed about these rows for the next operator, which must also work without a summary.
    pub(super) summary: Option<Arc<dyn Any + Send + Sync>>,
}

impl Batch {
    pub fn len(&self) -> usize {
        self.rows.len()
    }

    pub fn is_empty(&self) -> bool {
        self.rows.is_empty()
    }

    #[inline]
    pub fn get(&self, index: usize) -> Option<Event<'_>> {
        self.rows.get(index).map(|row| Event { block: &self.block, row })
    }

    #[inline]
    pub fn iter(&self) -> impl ExactSizeIterator<Item = Event<'_>> {
        self.rows.iter().enumerate().map(|(index, row)| {
            if let Some(later) = self.rows.get(index + PREFETCH_DISTANCE) {
                self.block.prefetch(later);
            }
            Event { block: &self.block, row }
        })
    }

    pub fn slice(&self, range: Range<usize>) -> Batch {
        Batch { block: self.block.clone(), rows: Arc::new(self.rows[range].to_vec()), summary: None }
    }

    /// The same rows as plain events.
    pub fn without_kinds(&self) -> Batch {
        let rows = self.rows.iter().map(|row| Row { kind: RowKind::Plain, ..*row }).collect();
        Batch { block: self.block.clone(), rows: Arc::new(rows), summary: None }
    }

    /// The same rows, each with its position as its origin. Their metadata must not be read.
    pub(crate) fn numbered(&self) -> Batch {
        let rows = self.rows.iter().zip(0..).map(|(row, origin)| Row { origin, ..*row }).collect();
        Batch { block: self.block.clone(), rows: Arc::new(rows), summary: None }
    }

    /// The position of an event that was taken from this batch, or from a clone of it.
    pub(crate) fn position_of(&self, event: Event) -> Option<usize> {
        self.rows.element_offset(event.row)
    }

    pub(crate) fn block_bytes(&self, range: Range<usize>) -> &[u8] {
        &self.block.bytes[range]
    }

    pub fn provenance(&self) -> &Provenance {
        &self.block.provenance
    }

    pub fn summary<T: Any>(&self) -> Option<&T> {
        self.summary.as_ref()?.downcast_ref()
    }

    /// The total length of the events, in bytes.
    pub fn size(&self) -> usize {
        self.rows.iter().map(|row| row.len as usize).sum()
    }

    /// The memory that the batch keeps alive. Queues are bounded by this figure.
    pub fn weight(&self) -> usize {
        let Block { bytes, index, provenance } = &*self.block;
        bytes.len() + index.weight() + size_of_val(&self.rows[..]) + provenance.weight() + 256
    }

    /// All events as JSON lines, if that is how they already lie in memory.
    pub fn as_lines(&self) -> Option<&[u8]> {
        let start = self.rows.first()?.start as usize;
        let mut next = start;
        for row in self.rows.iter() {
            let end = next + row.len as usize;
            if row.start as usize != next || row.form == Form::Opaque || self.block.bytes.get(end) != Some(&b'\n') {
                return None;
            }
            next = end + 1;
        }
        Some(&self.block.bytes[start..next])
    }
}

#[derive(Clone, Copy)]
pub struct Event<'a> {
    pub(super) block: &'a Block,
    pub(super) row: &'a Row,
}

impl<'a> Event<'a> {
    /// A JSON object on one line, unless the form is [`Form::Opaque`].
    #[inline]
    pub fn bytes(self) -> &'a [u8] {
        &self.block.bytes[self.row.start as usize..][..self.row.len as usize]
    }

    /// Where the event lies in [`Batch::block_bytes`].
    pub(crate) fn range(self) -> Range<usize> {
        self.row.start as usize..self.row.start as usize + self.row.len as usize
    }

    pub(crate) fn origin(self) -> u32 {
        self.row.origin
    }

    #[inline]
    pub fn form(self) -> Form {
        self.row.form
    }

    #[inline]
    pub fn kind(self) -> RowKind {
        self.row.kind
    }

    /// Whether an input record caused this event, as opposed to a timer or the end of input.
    pub fn was_read(self) -> bool {
        self.block.provenance.input_origin(self.row.origin) != Provenance::NOWHERE
    }

    /// The last field that has the tag and passes `is_match`. If a key occurs twice, the last one wins.
    #[inline(always)]
    fn find(self, tag: u16, is_match: impl Fn(&Field) -> bool) -> Option<&'a Field> {
        let index = &self.block.index;
        let fields = self.row.fields();
        for first in fields.clone().step_by(GROUP).rev() {
            let mut candidates = index.matching(first, fields.end - first, tag);
            while let Some(place) = candidates.checked_ilog2() {
                let field = &index.fields[first + place as usize];
                if is_match(field) {
                    return Some(field);
                }
                candidates ^= 1 << place;
            }
        }
        None
    }

    #[inline(never)]
    fn search(self, name: &Key) -> Option<&'a Field> {
        self.find(name.tag, |field| name.names(field, &self.block.bytes))
    }

    #[inline(always)]
    fn top_level(self, name: &Key) -> Option<&'a Field> {
        let Block { bytes, index, .. } = self.block;
        let fields = self.row.fields();
        if fields.len() <= GROUP {
            let place = index.matching(fields.start, fields.len(), name.tag).checked_ilog2()?;
            let field = index.fields.get(fields.start + place as usize);
            if field.is_some_and(|field| name.is_written_at(field, bytes)) {
                return field;
            }
        }
        self.search(name)
    }

    /// The JSON text of a top-level field.
    pub fn field(self, name: &str) -> Option<&'a [u8]> {
        let tag = key::tag(name.as_bytes(), name.len());
        let bytes = &self.block.bytes;
        self.find(tag, |field| json::key_is(field.raw_key(bytes), name)).map(|field| field.value(bytes))
    }

    #[inline(always)]
    pub fn get(self, path: &Path) -> Option<&'a [u8]> {
        self.raw(path).map(Raw::bytes)
    }

    /// The same as `get`, in a form that is quicker to read.
    #[inline(always)]
    pub fn raw(self, path: &Path) -> Option<Raw<'a>> {
        let field = self.top_level(&path.name)?;
        let raw = Raw::new(&self.block.bytes[field.value as usize..], (field.end - field.value) as usize);
        if path.steps.is_empty() { Some(raw) } else { raw.descend(path) }
    }

    /// Every top-level member in order, duplicates included.
    pub fn members(self) -> impl Iterator<Item = (Cow<'a, str>, &'a [u8])> {
        let Block { bytes, index, .. } = self.block;
        index.fields[self.row.fields()].iter().map(|field| (json::unescape(field.raw_key(bytes)), field.value(bytes)))
    }

    /// The same as `members`, with each key still escaped, which is quicker.
    #[inline]
    pub fn raw_members(self) -> impl DoubleEndedIterator<Item = (&'a [u8], &'a [u8])> + ExactSizeIterator {
        let Block { bytes, index, .. } = self.block;
        index.fields[self.row.fields()].iter().map(|field| (field.raw_key(bytes), field.value(bytes)))
    }

    /// Appends the event as an object. Opaque bytes become `{"raw": …}`, and a row kind becomes `@op`.
    #[inline]
    pub fn write_json(self, out: &mut Vec<u8>) {
        if self.form() == Form::Opaque {
            out.push(b'{');
            json::write_raw_member(out, self.bytes());
            out.push(b'}');
        } else {
            out.extend_from_slice(self.bytes());
        }
        if let Some(label) = self.kind().label() {
            out.pop();
            if self.row.field_count > 0 || self.form() == Form::Opaque {
                out.push(b',');
            }
            out.extend_from_slice(b"\"@op\":\"");
            out.extend_from_slice(label.as_bytes());
            out.extend_from_slice(b"\"}");
        }
    }

    /// Appends the JSON text of a metadata value, or nothing if the event has none there.
    pub fn write_metadata(self, path: &Path, out: &mut Vec<u8>) {
        match self.kind().label() {
            Some(label) if &*path.name == "op" && path.steps.is_empty() => json::write_string(out, label),
            _ => self.block.provenance.write_metadata(self.row.origin, path, out),
        }
    }

    /// Appends all of the event's metadata as an object. It has `kafka` only if a script has written that.
    pub fn write_own_metadata(self, out: &mut Vec<u8>) {
        self.block.provenance.write_own_metadata(self.row.origin, out);
    }

    pub fn peer(self) -> Option<Cow<'a, str>> {
        self.block.provenance.peer(self.row.origin)
    }

    pub fn kafka(self) -> Option<(&'a super::KafkaRecords, &'a KafkaRecord)> {
        self.block.provenance.kafka(self.row.origin)
    }

    /// The JSON that a script has put in place of the metadata `kafka`.
    #[inline]
    pub fn written_kafka(self) -> Option<&'a [u8]> {
        self.block.provenance.written_kafka(self.row.origin)
    }

    /// Where the event was read, as text for a message.
    pub fn place(self) -> Option<String> {
        self.block.provenance.place(self.row.origin)
    }

    /// The event's line or offset in its source, which does not depend on how the input was cut into batches.
    pub fn ordinal(self) -> u64 {
        self.block.provenance.ordinal(self.row.origin)
    }
}
