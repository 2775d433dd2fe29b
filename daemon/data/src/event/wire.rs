//! A batch for another process, in two parts. The table has, for each event, its code as in the store (u8), its origin
//! and its length (u32, little-endian). The lines are the events' bytes, each with a newline after it.

use std::borrow::Cow;
use std::sync::Arc;

use super::stored::code_of;
use super::{BYTES, Batch, Builder, Form, Provenance};

const ENTRY: usize = 9;

impl Batch {
    pub fn to_wire(&self) -> (Vec<u8>, Cow<'_, [u8]>) {
        let mut table = Vec::with_capacity(self.len() * ENTRY);
        for row in self.rows.iter() {
            table.push(code_of(super::Event { block: &self.block, row }));
            table.extend_from_slice(&row.origin.to_le_bytes());
            table.extend_from_slice(&row.len.to_le_bytes());
        }
        let copied = || {
            let mut lines = BYTES.take(self.size() + self.len());
            for event in self.iter() {
                lines.extend_from_slice(event.bytes());
                lines.push(b'\n');
            }
            Cow::Owned(lines)
        };
        (table, self.as_lines().map_or_else(copied, Cow::Borrowed))
    }

    /// `None` if the parts do not agree.
    pub fn from_wire(table: &[u8], lines: Vec<u8>, provenance: Provenance) -> Option<Batch> {
        let entries = table.as_chunks::<ENTRY>().0.iter().map(|&[code, a, b, c, d, e, f, g, h]| {
            (code, u32::from_le_bytes([a, b, c, d]), u32::from_le_bytes([e, f, g, h]))
        });
        let mut builder = Builder::from_lines(lines, |_, _, _| {});
        let take_over = |(row, (code, origin, length)): (&mut super::batch::Row, _)| {
            row.origin = origin;
            row.set_code(code).is_some() && row.len == length && row.form != Form::Opaque
        };
        // The scanner rejects opaque bytes and deeply nested `err` events, so such a batch is rebuilt row by row.
        if builder.rows.len() != entries.len() || !builder.rows.iter_mut().zip(entries.clone()).all(take_over) {
            let lines = std::mem::take(&mut builder).bytes;
            let mut rest = &lines[..];
            for (code, origin, length) in entries {
                builder.push_coded(code, origin, rest.split_off(..=length as usize)?.strip_suffix(b"\n")?)?;
            }
        }
        Some(builder.finish(Arc::new(provenance)))
    }
}
