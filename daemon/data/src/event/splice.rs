//! Edits an event by copying the fields that stay and writing only those that change.

use super::batch::Row;
use super::index::GROUP;
use super::row_writer::RowWriter;
use super::splice_fast::splice_fast;
use super::{Builder, Change, Event, Form, Step, json};

/// Buffers that are kept between events.
#[derive(Default)]
pub(super) struct Splicer {
    /// For each change, whether it has been applied.
    done: Vec<bool>,
    current: Vec<u8>,
    next: Vec<u8>,
}

impl Splicer {
    /// Adds the edited event to `out`, or nothing on an error. Changes apply in order; `values` is valid JSON.
    pub fn splice(&mut self, event: Event, changes: &[Change], values: &[u8], out: &mut Builder) -> Result<(), String> {
        if event.form() == Form::Opaque {
            return Err("the event is opaque bytes, which have no fields to edit".into());
        }
        let start = out.bytes.len();
        let first_field = out.index.len();
        if splice_fast(event, changes, values, out).is_none() {
            let mut row = RowWriter::new(out);
            if let Err(why) = self.write(event, changes, values, &mut row) {
                row.cancel();
                return Err(why);
            }
            row.finish();
        }
        out.rows.push(Row {
            start: start as u32,
            len: (out.bytes.len() - start - 1) as u32,
            first_field: first_field as u32,
            field_count: (out.index.len() - first_field) as u32,
            origin: event.row.origin,
            kind: event.kind(),
            // A deletion stays a deletion, whatever is set on it.
            form: if event.form() == Form::Tombstone { Form::Tombstone } else { Form::Object },
        });
        Ok(())
    }

    #[inline(never)]
    fn write(&mut self, event: Event, changes: &[Change], values: &[u8], row: &mut RowWriter) -> Result<(), String> {
        self.done.clear();
        self.done.resize(changes.len(), false);
        let block = event.block;
        let fields = event.row.fields();
        let mut group = fields.start;
        let mut kept_from = fields.start;
        while group < fields.end {
            let mut candidates = 0;
            for change in changes {
                candidates |= block.index.matching(group, fields.end - group, change.path.name.tag);
            }
            while candidates != 0 {
                let place = group + candidates.trailing_zeros() as usize;
                candidates &= candidates - 1;
                let field = &block.index.fields[place];
                let tag = block.index.tags[place];
                let is_match =
                    |Change { path, .. }: &Change| path.name.tag == tag && path.name.names(field, &block.bytes);
                if let Some(first) = changes.iter().position(is_match) {
                    row.copy(block, kept_from..place);
                    kept_from = place + 1;
                    self.write_field(event, changes, first, values, row)?;
                }
            }
            group += GROUP;
        }
        row.copy(block, kept_from..fields.end);
        (0..changes.len()).try_for_each(|first| self.write_field(event, changes, first, values, row))
    }

    /// Writes, once, the top-level field that `changes[first]` names, with every change to it.
    #[inline(always)]
    fn write_field(
        &mut self,
        event: Event,
        changes: &[Change],
        first: usize,
        values: &[u8],
        row: &mut RowWriter,
    ) -> Result<(), String> {
        if self.done[first] {
            return Ok(());
        }
        let Change { path, value } = &changes[first];
        self.done[first] = true;
        if !path.steps.is_empty() || changes[first + 1..].iter().any(|later| later.path.name.tag == path.name.tag) {
            return self.write_merged(event, changes, first, values, row);
        }
        if let Some(range) = value {
            row.add(&path.name, &values[range.clone()]);
        }
        Ok(())
    }

    /// The slow path of `write_field`, for a field that may have several changes or needs its old value.
    fn write_merged(
        &mut self,
        event: Event,
        changes: &[Change],
        first: usize,
        values: &[u8],
        row: &mut RowWriter,
    ) -> Result<(), String> {
        let name = &changes[first].path.name;
        let mut value = if changes[first].path.steps.is_empty() { None } else { event.field(name) };
        for (index, change) in (first..).zip(&changes[first..]) {
            if index > first && change.path.name != *name {
                continue;
            }
            self.done[index] = true;
            let new = change.value.clone().map(|range| &values[range]);
            if change.path.steps.is_empty() {
                value = new;
                continue;
            }
            self.next.clear();
            let exists = rewrite(value, &change.path.steps, new, &mut self.next)
                .map_err(|why| format!("cannot set `{}`: {why}", change.path))?;
            std::mem::swap(&mut self.current, &mut self.next);
            value = exists.then_some(&self.current[..]);
        }
        if let Some(value) = value {
            row.add(name, value);
        }
        Ok(())
    }
}

/// Appends `old` with the value at `steps` set to `new`, or removed if `new` is `None`. Returns whether a value was
/// appended.
fn rewrite(old: Option<&[u8]>, steps: &[Step], new: Option<&[u8]>, out: &mut Vec<u8>) -> Result<bool, String> {
    let keep = |value: Option<&[u8]>, out: &mut Vec<u8>| {
        if let Some(value) = value {
            out.extend_from_slice(value);
        }
        Ok(value.is_some())
    };
    let Some((step, deeper)) = steps.split_first() else { return keep(new, out) };
    let target = old.and_then(|old| step.follow(old));
    if new.is_none() && target.is_none() {
        return keep(old, out);
    }
    let start = out.len();
    // Every item is written with a comma before it, and the first comma then becomes the bracket.
    let write_target = |name: Option<&str>, out: &mut Vec<u8>| -> Result<(), String> {
        let before = out.len();
        out.push(b',');
        if let Some(name) = name {
            json::write_string(out, name);
            out.push(b':');
        }
        if !rewrite(target, deeper, new, out)? {
            out.truncate(before);
        }
        Ok(())
    };
    let brackets = match (step, old.filter(|old| *old != b"null")) {
        (Step::Key(name), object @ (None | Some([b'{', ..]))) => {
            let mut written = false;
            for (key, value) in json::members(object.unwrap_or_default()) {
                if !json::key_is(key, name) {
                    out.extend_from_slice(b",\"");
                    out.extend_from_slice(key);
                    out.extend_from_slice(b"\":");
                    out.extend_from_slice(value);
                } else if !written {
                    written = true;
                    write_target(Some(name), out)?;
                }
            }
            if !written {
                write_target(Some(name), out)?;
            }
            b"{}"
        }
        (Step::Index(wanted), Some(list)) if target.is_some() => {
            for (index, item) in json::items(list).enumerate() {
                if index == *wanted {
                    write_target(None, out)?;
                } else {
                    out.push(b',');
                    out.extend_from_slice(item);
                }
            }
            b"[]"
        }
        (Step::Key(name), Some(other)) => return Err(format!("{} has no field `{name}`", json::type_name(other))),
        (Step::Index(index), _) => return Err(format!("there is no list with an item {}", index + 1)),
    };
    match out.get_mut(start) {
        Some(comma) => *comma = brackets[0],
        None => out.push(brackets[0]),
    }
    out.push(brackets[1]);
    Ok(true)
}
