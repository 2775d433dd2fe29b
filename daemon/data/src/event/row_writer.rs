//! Writes a new row member by member, and its index as it goes, so that nothing has to scan the row.

use std::ops::Range;

use super::batch::{Block, Row};
use super::index::{Field, Index};
use super::key::{self, Key};
use super::{Builder, json};

pub struct RowWriter<'a> {
    out: &'a mut Builder,
    start: usize,
    first_field: usize,
}

impl<'a> RowWriter<'a> {
    /// The row must end in [`Self::finish`] or [`Self::cancel`].
    #[inline(always)]
    pub(super) fn new(out: &'a mut Builder) -> RowWriter<'a> {
        let (start, first_field) = (out.bytes.len(), out.index.len());
        out.bytes.push(b'{');
        RowWriter { out, start, first_field }
    }

    /// The present length of the buffer that [`Self::add_with`] hands out.
    pub fn size(&self) -> usize {
        self.out.bytes.len()
    }

    /// Writes a comma unless the row has no field yet, and returns the offset at which the next field starts.
    #[inline(always)]
    fn separate(&mut self) -> u32 {
        if self.out.index.len() > self.first_field {
            self.out.bytes.push(b',');
        }
        self.out.bytes.len() as u32
    }

    /// Copies neighbouring fields in one piece.
    #[inline(always)]
    pub(super) fn copy(&mut self, from: &Block, run: Range<usize>) {
        self.copy_indexed(&from.bytes, &from.index, run);
    }

    #[inline(always)]
    fn copy_indexed(&mut self, bytes: &[u8], index: &Index, run: Range<usize>) {
        if !run.is_empty() {
            let start = index.fields[run.start].key;
            let end = index.fields[run.end - 1].end;
            let distance = self.separate().wrapping_sub(start);
            self.out.bytes.extend_from_slice(&bytes[start as usize..end as usize]);
            self.out.index.copy(index, run, distance);
        }
    }

    /// The value must be valid JSON, in UTF-8 and on one line.
    #[inline(always)]
    pub fn add(&mut self, name: &Key, value: &[u8]) {
        self.add_named(name, |out| out.extend_from_slice(value));
    }

    /// Like [`Self::add_with`], for a name that is known beforehand.
    #[inline(always)]
    pub fn add_named<T>(&mut self, name: &Key, write: impl FnOnce(&mut Vec<u8>) -> T) -> T {
        let key = self.separate();
        let bytes = &mut self.out.bytes;
        name.append_to(bytes);
        let value = bytes.len() as u32;
        let result = write(bytes);
        let field = Field { key, key_end: value - 1, value, end: bytes.len() as u32 };
        self.out.index.push(field, name.tag);
        result
    }

    /// Adds a member whose value `write` appends. The value must be valid JSON, in UTF-8 and on one line.
    #[inline(always)]
    pub fn add_with<T>(&mut self, name: &str, write: impl FnOnce(&mut Vec<u8>) -> T) -> T {
        let key = self.separate();
        let bytes = &mut self.out.bytes;
        json::write_string(bytes, name);
        bytes.push(b':');
        let value = bytes.len() as u32;
        let result = write(bytes);
        let field = Field { key, key_end: value - 1, value, end: bytes.len() as u32 };
        self.out.index.push(field, key::tag(name.as_bytes(), name.len()));
        result
    }

    /// Like [`Self::add_with`], for a name as JSON spells it between its quotes.
    #[inline]
    pub fn add_spelt<T>(&mut self, spelt: &[u8], write: impl FnOnce(&mut Vec<u8>) -> T) -> T {
        let (key, name) = (self.separate(), json::unescape(spelt));
        let bytes = &mut self.out.bytes;
        bytes.push(b'"');
        bytes.extend_from_slice(spelt);
        bytes.extend_from_slice(b"\":");
        let value = bytes.len() as u32;
        let result = write(bytes);
        let field = Field { key, key_end: value - 1, value, end: bytes.len() as u32 };
        self.out.index.push(field, key::tag(name.as_bytes(), name.len()));
        result
    }

    /// Closes the object, and returns its row for the caller to add.
    #[inline(always)]
    pub(super) fn finish(self) -> Row {
        self.out.bytes.extend_from_slice(b"}\n");
        Row::object(self.start..self.out.bytes.len() - 1, self.first_field..self.out.index.len())
    }

    pub(super) fn cancel(self) {
        self.out.bytes.truncate(self.start);
        self.out.index.truncate(self.first_field);
    }
}

/// One row with its index, for an operator that must look at a row before it sends it.
#[derive(Default)]
pub struct RowBuffer(Builder);

impl RowBuffer {
    /// Replaces the row. After an error it is empty.
    #[inline]
    pub fn write<E>(&mut self, write: impl FnOnce(&mut RowWriter) -> Result<(), E>) -> Result<(), E> {
        self.0.bytes.clear();
        self.0.index.truncate(0);
        self.0.rows.clear();
        self.0.try_push_members(0, write)
    }

    /// Each key as it is spelt, with its value.
    #[inline]
    pub fn members(&self) -> impl Iterator<Item = (&[u8], &[u8])> {
        self.0.index.fields.iter().map(|field| (field.raw_key(&self.0.bytes), field.value(&self.0.bytes)))
    }

    /// Adds the row's members to another row.
    #[inline]
    pub fn copy_to(&self, row: &mut RowWriter) {
        row.copy_indexed(&self.0.bytes, &self.0.index, 0..self.0.index.len());
    }
}

impl PartialEq for RowBuffer {
    fn eq(&self, other: &RowBuffer) -> bool {
        self.0.bytes == other.0.bytes
    }
}

impl Builder {
    /// Like [`Builder::push_members`]. After an error nothing is added.
    #[inline]
    pub fn try_push_members<E>(
        &mut self,
        origin: u32,
        write: impl FnOnce(&mut RowWriter) -> Result<(), E>,
    ) -> Result<(), E> {
        let mut writer = RowWriter::new(self);
        if let Err(error) = write(&mut writer) {
            writer.cancel();
            return Err(error);
        }
        let row = writer.finish();
        self.rows.push(Row { origin, ..row });
        Ok(())
    }

    /// Adds the object whose members `write` gives.
    #[inline]
    pub fn push_members(&mut self, origin: u32, write: impl FnOnce(&mut RowWriter)) {
        let mut writer = RowWriter::new(self);
        write(&mut writer);
        let row = writer.finish();
        self.rows.push(Row { origin, ..row });
    }
}
