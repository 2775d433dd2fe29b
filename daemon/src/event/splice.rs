//! Edits an event by copying the fields that stay and writing only those that change.

use std::ops::Range;

use super::batch::{Field, Row};
use super::key::{GROUP, Key};
use super::{Builder, Event, Form, Path, Step, json};

/// Sets a path to a range of the edit's value text, or removes it.
#[derive(Clone)]
pub(crate) struct Change<'a> {
    pub path: &'a Path,
    pub value: Option<Range<usize>>,
}

/// Buffers that are kept between events.
#[derive(Default)]
pub(super) struct Splicer {
    /// Which changes have been dealt with.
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
        let mut draft = Draft { start: out.bytes.len(), first_field: out.fields.len(), out };
        let written = self.write(event, changes, values, &mut draft);
        let Draft { out, start, first_field } = draft;
        if written.is_err() {
            out.bytes.truncate(start);
            out.fields.truncate(first_field);
            return written;
        }
        out.bytes.extend_from_slice(b"}\n");
        out.rows.push(Row {
            start: start as u32,
            len: (out.bytes.len() - start - 1) as u32,
            first_field: first_field as u32,
            field_count: (out.fields.len() - first_field) as u32,
            origin: event.row.origin,
            kind: event.kind(),
            // A deletion stays a deletion, whatever is set on it.
            form: if event.form() == Form::Tombstone { Form::Tombstone } else { Form::Object },
        });
        Ok(())
    }

    fn write(&mut self, event: Event, changes: &[Change], values: &[u8], draft: &mut Draft) -> Result<(), String> {
        self.done.clear();
        self.done.resize(changes.len(), false);
        let (bytes, fields) = (event.bytes(), event.index());
        let mut kept_from = 0;
        draft.out.bytes.push(b'{');
        for group in 0..fields.len().div_ceil(GROUP) {
            let tags = event.tags(group * GROUP);
            let mut candidates = 0;
            for change in changes {
                candidates |= tags.matching(change.path.name.tag);
            }
            while candidates != 0 {
                let index = group * GROUP + candidates.trailing_zeros() as usize;
                candidates &= candidates - 1;
                if let Some(first) = changes.iter().position(|change| change.path.name.names(&fields[index], bytes)) {
                    draft.copy(bytes, &fields[kept_from..index]);
                    kept_from = index + 1;
                    self.write_field(event, changes, first, values, draft)?;
                }
            }
        }
        draft.copy(bytes, &fields[kept_from..]);
        (0..changes.len()).try_for_each(|first| self.write_field(event, changes, first, values, draft))
    }

    /// Writes, once, the top-level field that `changes[first]` names, with every change to it.
    #[inline(always)]
    fn write_field(
        &mut self,
        event: Event,
        changes: &[Change],
        first: usize,
        values: &[u8],
        draft: &mut Draft,
    ) -> Result<(), String> {
        if self.done[first] {
            return Ok(());
        }
        let Change { path, value } = &changes[first];
        self.done[first] = true;
        if !path.steps.is_empty() || changes[first + 1..].iter().any(|later| later.path.name.tag == path.name.tag) {
            return self.write_merged(event, changes, first, values, draft);
        }
        value.iter().for_each(|range| draft.add(&path.name, &values[range.clone()]));
        Ok(())
    }

    /// The same, where that may take several changes or the old value.
    fn write_merged(
        &mut self,
        event: Event,
        changes: &[Change],
        first: usize,
        values: &[u8],
        draft: &mut Draft,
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
            draft.add(name, value);
        }
        Ok(())
    }
}

/// The row being written.
struct Draft<'a> {
    out: &'a mut Builder,
    start: usize,
    first_field: usize,
}

impl Draft<'_> {
    #[inline]
    fn offset(&self) -> u32 {
        (self.out.bytes.len() - self.start) as u32
    }

    #[inline]
    fn separate(&mut self) {
        if self.out.fields.len() > self.first_field {
            self.out.bytes.push(b',');
        }
    }

    /// Copies neighbouring fields in one piece.
    #[inline(always)]
    fn copy(&mut self, bytes: &[u8], run: &[Field]) {
        let (Some(first), Some(last)) = (run.first(), run.last()) else { return };
        self.separate();
        let shift = self.offset().wrapping_sub(first.key - 1);
        self.out.bytes.extend_from_slice(&bytes[first.key as usize - 1..last.end as usize]);
        self.out.fields.extend(run.iter().map(|field| Field {
            key: field.key.wrapping_add(shift),
            tag: field.tag,
            value: field.value.wrapping_add(shift),
            end: field.end.wrapping_add(shift),
        }));
    }

    #[inline(always)]
    fn add(&mut self, name: &Key, value: &[u8]) {
        self.separate();
        let key = self.offset();
        self.out.bytes.extend_from_slice(&name.written);
        self.out.bytes.extend_from_slice(value);
        self.out.fields.push(Field {
            key: key + 1,
            tag: name.tag,
            value: key + name.written.len() as u32,
            end: self.offset(),
        });
    }
}

/// Appends `old` with `new` put in, or taken out, at `steps`. Tells whether there is a value to show for it.
fn rewrite(old: Option<&[u8]>, steps: &[Step], new: Option<&[u8]>, out: &mut Vec<u8>) -> Result<bool, String> {
    let keep =
        |value: Option<&[u8]>, out: &mut Vec<u8>| Ok(value.inspect(|value| out.extend_from_slice(value)).is_some());
    let Some((step, deeper)) = steps.split_first() else { return keep(new, out) };
    let target = old.and_then(|old| step.follow(old));
    if new.is_none() && target.is_none() {
        return keep(old, out);
    }
    let start = out.len();
    // Every item is written with a comma before it, and the first comma then becomes the bracket.
    let write_target = |name: Option<&str>, out: &mut Vec<u8>| {
        let before = out.len();
        out.push(b',');
        if let Some(name) = name {
            json::write_string(out, name);
            out.push(b':');
        }
        rewrite(target, deeper, new, out).map(|exists| out.truncate(if exists { out.len() } else { before }))
    };
    let brackets = match (step, old.filter(|old| *old != b"null")) {
        (Step::Key(name), object @ (None | Some([b'{', ..]))) => {
            let mut written = false;
            for (key, value) in json::members(object.unwrap_or_default()) {
                if !json::key_is(key, name) {
                    [b",\"", key, b"\":", value].iter().for_each(|part| out.extend_from_slice(part));
                } else if !std::mem::replace(&mut written, true) {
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
                match index == *wanted {
                    true => write_target(None, out)?,
                    false => [b",", item].iter().for_each(|part| out.extend_from_slice(part)),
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
