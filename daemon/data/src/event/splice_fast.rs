//! The splicer's fast path, for edits that set or remove top-level fields, each once.
#![allow(unsafe_code)]

use std::ops::Range;

use super::batch::Block;
use super::index::{Field, GROUP};
use super::key::Key;
use super::{Builder, Change, Event};

const MAX_FIELDS: usize = 2 * GROUP;

/// Appends the edited object, its newline and its fields, or gives up before it has written anything.
#[inline(always)]
pub(super) fn splice_fast(event: Event, changes: &[Change], values: &[u8], out: &mut Builder) -> Option<()> {
    let block = event.block;
    let fields = event.row.fields();
    if fields.len() > MAX_FIELDS || changes.len() > MAX_FIELDS {
        return None;
    }
    // Bit sets: the fields that change, the changes that add a field, and the tags seen so far.
    let mut changed = 0_u32;
    let mut added = 0_u32;
    let mut seen = 0_u64;
    let mut change_of = [0_u8; MAX_FIELDS];
    let mut room = event.row.len as usize;
    for (number, Change { path, value }) in changes.iter().enumerate() {
        let name = &path.name;
        let is_alike = |earlier: &Change| earlier.path.name.tag == path.name.tag;
        if !path.steps.is_empty() || (seen >> (name.tag % 64) & 1 == 1 && changes[..number].iter().any(is_alike)) {
            return None;
        }
        seen |= 1 << (name.tag % 64);
        room += name.written.len() + value.as_ref().map_or(0, Range::len) + 1;
        let mut found = block.index.matching(fields.start, fields.len(), name.tag);
        if fields.len() > GROUP {
            found |= block.index.matching(fields.start + GROUP, fields.len() - GROUP, name.tag) << GROUP;
        }
        let place = found.trailing_zeros() as usize;
        if found == 0 {
            added |= 1 << number;
        } else if found.is_power_of_two() && name.is_written_at(&block.index.fields[fields.start + place], &block.bytes)
        {
            changed |= found;
            change_of[place] = number as u8;
        } else {
            return None;
        }
    }
    let mut writer = UncheckedWriter::open(out, room, fields.len() + changes.len());
    let mut kept_from = fields.start;
    while changed != 0 {
        let place = changed.trailing_zeros() as usize;
        writer.copy(block, kept_from..fields.start + place);
        writer.set(&changes[usize::from(change_of[place])], values);
        kept_from = fields.start + place + 1;
        changed &= changed - 1;
    }
    writer.copy(block, kept_from..fields.end);
    while added != 0 {
        writer.set(&changes[added.trailing_zeros() as usize], values);
        added &= added - 1;
    }
    writer.close(out);
    Some(())
}

/// Writes into a builder's spare capacity, keeping the write positions in registers. Each member gets a comma after it.
///
/// The writer is opened with room for the old event and for every change, and each of those is written at most once. A
/// run of old fields plus its comma is no longer than the same run was with the comma or brace that followed it.
struct UncheckedWriter {
    bytes: *mut u8,
    at: usize,
    fields: *mut Field,
    tags: *mut u16,
    count: usize,
}

impl UncheckedWriter {
    /// How far a copy of fixed size may write past the end of its data.
    const SLACK: usize = 16;

    #[inline(always)]
    fn open(out: &mut Builder, bytes: usize, fields: usize) -> UncheckedWriter {
        out.bytes.push(b'{');
        out.bytes.reserve(bytes + UncheckedWriter::SLACK);
        out.index.fields.reserve(fields);
        out.index.tags.reserve(fields + UncheckedWriter::SLACK);
        let fields = out.index.fields.as_mut_ptr();
        let tags = out.index.tags.as_mut_ptr();
        UncheckedWriter { bytes: out.bytes.as_mut_ptr(), at: out.bytes.len(), fields, tags, count: out.index.len() }
    }

    #[inline(always)]
    fn write(&mut self, bytes: &[u8]) {
        // SAFETY: `open` reserved the room, as the comment on `UncheckedWriter` shows.
        unsafe { self.bytes.add(self.at).copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) };
        self.at += bytes.len();
    }

    #[inline(always)]
    fn copy(&mut self, from: &Block, run: Range<usize>) {
        let fields = &from.index.fields[run.clone()];
        let (Some(first), Some(last)) = (fields.first(), fields.last()) else { return };
        let distance = (self.at as u32).wrapping_sub(first.key);
        self.write(&from.bytes[first.key as usize..last.end as usize]);
        self.write(b",");
        for (offset, start) in (0..).step_by(GROUP).zip(run.step_by(GROUP)) {
            let tags = &from.index.tags[start..start + GROUP];
            // SAFETY: `open` reserved the room, as the comment on `UncheckedWriter` shows.
            unsafe { self.tags.add(self.count + offset).copy_from_nonoverlapping(tags.as_ptr(), GROUP) };
        }
        for field in fields {
            // SAFETY: `open` reserved the room, as the comment on `UncheckedWriter` shows.
            unsafe { self.fields.add(self.count).write(field.moved(distance)) };
            self.count += 1;
        }
    }

    #[inline(always)]
    fn set(&mut self, change: &Change, values: &[u8]) {
        let (Some(value), Key { written, start, tag, .. }) = (&change.value, &change.path.name) else { return };
        let key = self.at;
        match written.len() {
            ..=UncheckedWriter::SLACK => self.write(&start.0.to_le_bytes()),
            _ => self.write(written),
        }
        self.at = key + written.len();
        self.write(&values[value.clone()]);
        let [key, value, end] = [key, key + written.len(), self.at].map(|at| at as u32);
        // SAFETY: `open` reserved the room, as the comment on `UncheckedWriter` shows.
        unsafe {
            self.fields.add(self.count).write(Field { key, key_end: value - 1, value, end });
            self.tags.add(self.count).write(*tag);
        }
        self.count += 1;
        self.write(b",");
    }

    #[inline(always)]
    fn close(mut self, out: &mut Builder) {
        self.at -= usize::from(self.count > out.index.len());
        self.write(b"}\n");
        // SAFETY: the bytes have been written up to `at`, and the fields and tags up to `count`.
        unsafe {
            out.bytes.set_len(self.at);
            out.index.fields.set_len(self.count);
            out.index.tags.set_len(self.count);
        }
    }
}
