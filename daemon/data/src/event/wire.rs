//! A batch for a worker process of this same program, in two parts: a table, and the events' bytes.
//!
//! The table starts with the number of rows and of fields. Each row is its code as in the store (u8), and the start and
//! length of its bytes and of its fields. The fields' offsets and tags follow, so that the worker need not scan the events
//! again. Numbers are little-endian and have 32 bits, apart from the tags' 16.

use std::sync::Arc;

use super::batch::Row;
use super::index::{Field, Index};
use super::stored::code_of;
use super::{BYTES, Batch, Builder};

const ROW_SIZE: usize = 17;
const FIELD_SIZE: usize = 16;

impl Batch {
    /// The same events, copied unless they fill most of the stretch of memory that they lie in.
    pub fn for_wire(&self) -> Batch {
        let (start, end) = self.extent();
        if end - start <= 2 * (self.size() + self.len()) {
            return self.clone();
        }
        let mut builder = Builder::for_edits_of(self);
        for event in self.iter() {
            builder.copy(event);
        }
        builder.finish(self.block.provenance.clone())
    }

    fn extent(&self) -> (usize, usize) {
        let start = self.rows.iter().map(|row| row.start).min().unwrap_or(0);
        (start as usize, self.rows.iter().map(|row| row.start + row.len).max().unwrap_or(0) as usize)
    }

    /// Without the index, every row has no fields, which suits a reader that parses the events itself.
    pub fn to_wire(&self, with_index: bool) -> (Vec<u8>, &[u8]) {
        let (start, end) = self.extent();
        let fields_of = |row: &Row| if with_index { row.fields() } else { 0..0 };
        let fields: usize = self.rows.iter().map(|row| fields_of(row).len()).sum();
        let mut table = BYTES.take(8 + self.len() * ROW_SIZE + fields * (FIELD_SIZE + 2));
        table.extend_from_slice([self.len() as u32, fields as u32].map(u32::to_le_bytes).as_flattened());
        let mut first_field = 0;
        for row in self.rows.iter() {
            let count = fields_of(row).len() as u32;
            table.push(code_of(super::Event { block: &self.block, row }));
            let numbers = [row.start - start as u32, row.len, first_field, count];
            table.extend_from_slice(numbers.map(u32::to_le_bytes).as_flattened());
            first_field += count;
        }
        let (index, at) = (&self.block.index, table.len());
        table.resize(at + fields * (FIELD_SIZE + 2), 0);
        let (offsets, tags) = table[at..].split_at_mut(fields * FIELD_SIZE);
        let (mut offsets, mut tags) = (offsets.as_chunks_mut::<FIELD_SIZE>().0, tags.as_chunks_mut::<2>().0);
        for run in self.rows.iter().map(fields_of) {
            let (own_offsets, own_tags);
            ((own_offsets, offsets), (own_tags, tags)) =
                (offsets.split_at_mut(run.len()), tags.split_at_mut(run.len()));
            for (out, field) in own_offsets.iter_mut().zip(&index.fields[run.clone()]) {
                let Field { key, key_end, value, end } = field.moved((start as u32).wrapping_neg());
                out.copy_from_slice([key, key_end, value, end].map(u32::to_le_bytes).as_flattened());
            }
            for (out, tag) in own_tags.iter_mut().zip(&index.tags[run]) {
                *out = tag.to_le_bytes();
            }
        }
        (table, &self.block.bytes[start..end])
    }

    /// The parts must be what [`Batch::to_wire`] has made, since the events are not validated again. The events have no
    /// metadata. `None` if the table is cut short.
    pub fn from_wire(mut table: &[u8], bytes: Vec<u8>) -> Option<Batch> {
        fn numbers<const N: usize>(bytes: &[u8]) -> [u32; N] {
            std::array::from_fn(|place| u32::from_le_bytes(bytes.as_chunks().0[place]))
        }
        let [row_count, field_count] = numbers(table.split_off(..8)?).map(|count| count as usize);
        let mut rows = Vec::with_capacity(row_count.min(table.len()));
        for [code, rest @ ..] in table.split_off(..row_count * ROW_SIZE)?.as_chunks::<ROW_SIZE>().0 {
            let [start, length, first, count] = numbers(rest).map(|number| number as usize);
            rows.push_mut(Row::object(start..start + length, first..first + count)).set_code(*code)?;
        }
        let (offsets, tags) = (table.split_off(..field_count * FIELD_SIZE)?, table.get(..field_count * 2)?);
        let mut index = Index::with_room(field_count);
        index.fields.extend(offsets.as_chunks::<FIELD_SIZE>().0.iter().map(|field| {
            let [key, key_end, value, end] = numbers(field);
            Field { key, key_end, value, end }
        }));
        index.tags.extend(tags.as_chunks().0.iter().map(|tag| u16::from_le_bytes(*tag)));
        Some(Builder { bytes, index, rows, ..Builder::default() }.finish(Arc::default()))
    }
}
