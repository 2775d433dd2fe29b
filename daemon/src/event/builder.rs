//! Makes batches.

use std::sync::Arc;

use super::batch::{Block, Field, Row};
use super::pool::{BYTES, FIELDS};
use super::scan::Flaw;
use super::{Batch, Event, Form, Provenance, RowKind, Scanner, json};

/// Rows are stored with a newline after each, so a batch can be written out as it lies.
#[derive(Default)]
pub(crate) struct Builder {
    pub(super) bytes: Vec<u8>,
    pub(super) fields: Vec<Field>,
    pub(super) rows: Vec<Row>,
    pub(super) scanner: Scanner,
}

impl Builder {
    pub fn with_room(bytes: usize) -> Builder {
        Builder { bytes: BYTES.take(bytes), fields: FIELDS.take(bytes / 24), ..Builder::default() }
    }

    pub(super) fn exact(bytes: usize, fields: usize, rows: usize) -> Builder {
        let (bytes, fields, rows) = (Vec::with_capacity(bytes), Vec::with_capacity(fields), Vec::with_capacity(rows));
        Builder { bytes, fields, rows, scanner: Scanner::default() }
    }

    /// Indexes JSON lines where they lie. `reject` gets each bad line with its number, from 0.
    pub fn from_lines(bytes: Vec<u8>, reject: impl FnMut(u32, &[u8], Flaw)) -> Builder {
        let (mut fields, mut scanner) = (FIELDS.take(bytes.len() / 24), Scanner::default());
        let mut rows = Vec::with_capacity(bytes.len() / 256 + 1);
        scanner.lines(&bytes, &mut fields, &mut rows, reject);
        Builder { bytes, fields, rows, scanner }
    }

    /// Adds the object in `text`, joined into one line if it has several.
    pub fn push_json(&mut self, text: &[u8], origin: u32) -> Result<(), Flaw> {
        let row = self.scanner.object(text, &mut self.fields)?;
        let object = &text[row.start as usize..][..row.len as usize];
        if memchr::memchr2(b'\n', b'\r', object).is_some() {
            self.fields.truncate(row.first_field as usize);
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
        // Wrapping an event, as `err` does, may pass the depth that input is held to.
        let limit = std::mem::replace(&mut self.scanner.max_depth, super::MAX_DEPTH * 8);
        let scanned = self.scanner.object(&self.bytes[start..], &mut self.fields);
        self.scanner.max_depth = limit;
        let row = scanned.unwrap_or_else(|_| self.fieldless(self.bytes.len() - start, Form::Opaque));
        self.rows.push(Row { start: start as u32 + row.start, origin, ..row });
        self.bytes.push(b'\n');
    }

    pub fn push_opaque(&mut self, bytes: &[u8], origin: u32) {
        self.push_row(bytes, Row { origin, ..self.fieldless(bytes.len(), Form::Opaque) });
    }

    /// Adds `{}` for a message that has no object.
    pub fn push_blank(&mut self, form: Form, origin: u32) {
        self.push_row(b"{}", Row { origin, ..self.fieldless(2, form) });
    }

    pub(super) fn copy(&mut self, event: Event) {
        let first_field = self.fields.len() as u32;
        self.fields.extend_from_slice(event.index());
        self.push_row(event.bytes(), Row { first_field, ..*event.row });
    }

    fn fieldless(&self, len: usize, form: Form) -> Row {
        let (len, first_field) = (len as u32, self.fields.len() as u32);
        Row { start: 0, len, first_field, field_count: 0, origin: 0, form, kind: RowKind::Plain }
    }

    fn push_row(&mut self, bytes: &[u8], row: Row) {
        self.rows.push(Row { start: self.bytes.len() as u32, ..row });
        self.bytes.extend_from_slice(bytes);
        self.bytes.push(b'\n');
    }

    pub fn finish(self, provenance: Arc<Provenance>) -> Batch {
        let block = Block { bytes: self.bytes, fields: self.fields, provenance };
        Batch { block: Arc::new(block), rows: Arc::new(self.rows), summary: None }
    }
}
