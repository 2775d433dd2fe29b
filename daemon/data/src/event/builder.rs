//! Builds batches, from JSON text or by copying the events of another batch.

use std::sync::Arc;

use super::batch::{Block, Row};
use super::grammar::JsonError;
use super::index::Index;
use super::pool::BYTES;
use super::{Batch, Event, Form, Provenance, RowKind, Scanner, json};

/// Rows are stored with a newline after each, so a batch can be written out as JSON lines without a copy.
#[derive(Default)]
pub struct Builder {
    pub(super) bytes: Vec<u8>,
    pub(super) index: Index,
    pub(super) rows: Vec<Row>,
    pub(super) scanner: Scanner,
}

impl Builder {
    pub fn with_room(bytes: usize) -> Builder {
        Builder { bytes: BYTES.take(bytes), index: Index::with_room_for(bytes), ..Builder::default() }
    }

    /// A builder with room for the events of `input` and a few more fields in each, since growing would copy the
    /// buffers.
    pub(super) fn for_edits_of(input: &Batch) -> Builder {
        let fields: usize = input.rows.iter().map(|row| row.field_count as usize + 3).sum();
        let bytes = BYTES.take(input.size() + input.len() * 48);
        let rows = Vec::with_capacity(input.len());
        Builder { bytes, index: Index::with_room(fields), rows, scanner: Scanner::default() }
    }

    pub(super) fn exact(bytes: usize, fields: usize, rows: usize) -> Builder {
        let bytes = Vec::with_capacity(bytes);
        let index = Index::exact(fields);
        let rows = Vec::with_capacity(rows);
        Builder { bytes, index, rows, scanner: Scanner::default() }
    }

    /// Indexes JSON lines in place. `reject` gets each bad line with its number, from 0.
    pub fn from_lines(bytes: Vec<u8>, reject: impl FnMut(u32, &[u8], JsonError)) -> Builder {
        let mut index = Index::with_room_for(bytes.len());
        let mut scanner = Scanner::default();
        let mut rows = Vec::with_capacity(bytes.len() / 256 + 1);
        scanner.lines(&bytes, &mut index, &mut rows, reject);
        Builder { bytes, index, rows, scanner }
    }

    pub(crate) fn size(&self) -> usize {
        self.bytes.len() + self.index.weight()
    }

    pub fn with_origins(mut self, origin: impl Fn(u32) -> u32) -> Builder {
        for row in &mut self.rows {
            row.origin = origin(row.origin);
        }
        self
    }

    /// Moves events that were added late to the place of the record that they stem from.
    pub fn sort_by_origin(&mut self) {
        if self.rows.is_sorted_by_key(|row| row.origin) {
            return;
        }
        let size = self.bytes.len();
        let batch = std::mem::replace(self, Builder::with_room(size)).finish(Arc::default());
        let mut events: Vec<_> = batch.iter().collect();
        events.sort_by_key(|event| event.row.origin);
        for event in events {
            self.copy(event);
        }
    }

    /// Adds the object in `text`, joined into one line if it has several.
    pub fn push_json(&mut self, text: &[u8], origin: u32) -> Result<(), JsonError> {
        let spaces = text.len() - text.trim_ascii_start().len();
        let base = self.bytes.len();
        let row = self.scanner.object(text, base.wrapping_sub(spaces), &mut self.index)?;
        let object = &text[spaces..][..row.len as usize];
        if memchr::memchr2(b'\n', b'\r', object).is_some() {
            self.index.truncate(row.first_field as usize);
            self.push_written(origin, |out| json::write_compact(out, object));
        } else {
            self.push_row(object, Row { origin, ..row });
        }
        Ok(())
    }

    /// Adds the object that `write` appends, which must be valid and on one line.
    pub fn push_written(&mut self, origin: u32, write: impl FnOnce(&mut Vec<u8>)) {
        let start = self.bytes.len();
        write(&mut self.bytes);
        // Wrapping an event, as `err` does, may exceed the depth limit for input.
        let limit = std::mem::replace(&mut self.scanner.max_depth, json::MAX_DEPTH * 8);
        let scanned = self.scanner.object(&self.bytes[start..], start, &mut self.index);
        self.scanner.max_depth = limit;
        let row = scanned
            .unwrap_or_else(|_| Row { start: start as u32, ..self.fieldless(self.bytes.len() - start, Form::Opaque) });
        self.rows.push(Row { origin, ..row });
        self.bytes.push(b'\n');
    }

    pub fn push_opaque(&mut self, bytes: &[u8], origin: u32) {
        self.push_row(bytes, Row { origin, ..self.fieldless(bytes.len(), Form::Opaque) });
    }

    /// Adds an event as [`Event::write_json`] has written it, given whether it was opaque bytes or a row of a changelog.
    pub fn push_restored(&mut self, text: &[u8], (form, kind): (Form, RowKind), origin: u32) -> Result<(), String> {
        match form {
            Form::Object if kind == RowKind::Plain => {
                self.push_json(text, origin).map_err(|error| error.to_string())?
            }
            Form::Object => self.push_written(origin, |out| {
                out.push(b'{');
                for (place, (key, value)) in json::members(text).filter(|(key, _)| *key != b"@op").enumerate() {
                    out.extend([if place > 0 { &b",\""[..] } else { b"\"" }, key, b"\":", value].concat());
                }
                out.push(b'}');
            }),
            Form::Opaque => self.push_opaque(&json::read_raw_member(text).ok_or("it holds no bytes")?, origin),
            _ => self.push_blank(form, origin),
        }
        self.set_kind_of_last(kind);
        Ok(())
    }

    #[inline]
    pub(super) fn set_kind_of_last(&mut self, kind: RowKind) {
        if let Some(row) = self.rows.last_mut() {
            row.kind = kind;
        }
    }

    /// Adds `{}` for a message that has no object.
    pub fn push_blank(&mut self, form: Form, origin: u32) {
        self.push_row(b"{}", Row { origin, ..self.fieldless(2, form) });
    }

    pub(super) fn copy(&mut self, event: Event) {
        let first_field = self.index.len() as u32;
        let distance = (self.bytes.len() as u32).wrapping_sub(event.row.start);
        self.index.copy(&event.block.index, event.row.fields(), distance);
        self.push_row(event.bytes(), Row { first_field, ..*event.row });
    }

    fn fieldless(&self, len: usize, form: Form) -> Row {
        let len = len as u32;
        let first_field = self.index.len() as u32;
        Row { start: 0, len, first_field, field_count: 0, origin: 0, form, kind: RowKind::Plain }
    }

    fn push_row(&mut self, bytes: &[u8], row: Row) {
        self.rows.push(Row { start: self.bytes.len() as u32, ..row });
        self.bytes.extend_from_slice(bytes);
        self.bytes.push(b'\n');
    }

    pub fn finish(mut self, provenance: Arc<Provenance>) -> Batch {
        self.index.seal();
        let block = Block { bytes: self.bytes, index: self.index, provenance };
        Batch { block: Arc::new(block), rows: Arc::new(self.rows), summary: None }
    }
}

impl Default for Batch {
    fn default() -> Self {
        Builder::default().finish(Arc::default())
    }
}

impl Batch {
    /// Opaque events that lie in `bytes`, each with its origin.
    pub(crate) fn of_records(bytes: Vec<u8>, records: impl Iterator<Item = (u32, std::ops::Range<usize>)>) -> Batch {
        let rows = records.map(|(origin, range)| Row { origin, form: Form::Opaque, ..Row::object(range, 0..0) });
        Builder { bytes, rows: rows.collect(), ..Builder::default() }.finish(Arc::default())
    }

    pub(crate) fn of_one(event: Event) -> Batch {
        let mut builder = Builder::default();
        builder.copy(event);
        builder.finish(event.block.provenance.clone())
    }

    /// The same events with each row kind written as the field `@op`, for events that leave the pipeline.
    pub fn with_kinds_written(self) -> Batch {
        if self.rows.iter().all(|row| row.kind == RowKind::Plain) {
            return self;
        }
        let mut builder = Builder::with_room(self.size() + self.len() * 12);
        for event in self.iter() {
            match event.kind() {
                RowKind::Plain => builder.copy(event),
                _ => builder.push_written(event.row.origin, |out| event.write_json(out)),
            }
        }
        builder.finish(self.block.provenance.clone())
    }

    /// The metadata of these events alone, and each event's origin in it.
    pub fn own_provenance(&self) -> (Provenance, Vec<u32>) {
        let mut origins: Vec<_> = self.rows.iter().map(|row| row.origin).collect();
        (self.block.provenance.only_for(origins.iter_mut()), origins)
    }

    /// The same events, copied if they are a small part of the memory that they keep alive.
    pub fn compact(self) -> Batch {
        let size = self.size() + self.len();
        let sheds_metadata = self.block.provenance.is_mostly_unused(self.len());
        if size * 4 >= self.block.bytes.capacity() && !sheds_metadata {
            // The summary is dropped: `weight` does not count it, and it may be out of date once the batch has waited.
            return Batch { summary: None, ..self };
        }
        let fields = self.rows.iter().map(|row| row.field_count as usize).sum();
        let mut builder = Builder::exact(size, fields, self.len());
        for event in self.iter() {
            builder.copy(event);
        }
        if !sheds_metadata {
            return builder.finish(self.block.provenance.clone());
        }
        let provenance = self.block.provenance.only_for(builder.rows.iter_mut().map(|row| &mut row.origin));
        builder.finish(Arc::new(provenance))
    }
}
