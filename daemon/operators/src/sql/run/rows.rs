//! Reads the rows that go into an aggregation, and writes those that come out.

use super::accumulator::Accumulator;
use super::calc::{passes, window_columns};
use crate::keyed::{MAX_KEY_BYTES, ordered_time, time_of, write_canonical};
use crate::sql::step::{Aggregation, SqlExpr, WINDOW_COLUMNS, WindowKind};
use headgate_data::event::time::{self, Micros};
use headgate_data::event::{Event, Form, Path, RowBuffer, json};
use headgate_model::expr::{Fault, Kind, Row, Scope, Value};

/// The most rows that one call emits when many are due at once.
pub(super) const MAX_ROWS_PER_CALL: usize = 4_096;

/// A windowed key begins with its window's start, in bytes that sort as the time does.
pub(super) const START: usize = 8;

pub(super) fn set_start(key: &mut [u8], start: Micros) {
    key[..START].copy_from_slice(&ordered_time(start));
}

/// Appends the keys' values as a JSON list.
#[inline(always)]
pub(super) fn write_key<'a>(keys: &'a [SqlExpr], row: &Row<'a>, out: &mut Vec<u8>) -> Result<(), String> {
    out.push(b'[');
    for (index, key) in keys.iter().enumerate() {
        if index > 0 {
            out.push(b',');
        }
        write_canonical(&key.term, row, out).map_err(|fault| format!("the key `{}`: {fault}", key.text))?;
    }
    out.push(b']');
    if out.len() > MAX_KEY_BYTES { Err("the key is longer than 1 MiB".into()) } else { Ok(()) }
}

/// The event as an object, without its row kind. Opaque bytes are written to `text` for that.
#[inline]
pub(super) fn object_of<'a>(event: Event<'a>, text: &'a mut Vec<u8>) -> &'a [u8] {
    if event.form() != Form::Opaque {
        return event.bytes();
    }
    text.clear();
    event.write_json(text);
    text
}

/// Replaces `out` with the object and these further members. `write` appends the value of the one with this index.
pub(super) fn with_members<'a>(
    object: &[u8],
    names: impl IntoIterator<Item = &'a Path>,
    out: &mut Vec<u8>,
    mut write: impl FnMut(usize, &mut Vec<u8>) -> Result<(), Fault>,
) -> Result<(), Fault> {
    object.strip_suffix(b"}").unwrap_or(b"{").trim_ascii_end().clone_into(out);
    for (index, name) in names.into_iter().enumerate() {
        if out.len() > 1 {
            out.push(b',');
        }
        out.extend_from_slice(name.name.with_colon());
        write(index, out)?;
    }
    out.push(b'}');
    Ok(())
}

/// A group, as an operator has it while it works on it.
#[derive(Default)]
pub(super) struct Group {
    pub rows: i64,
    /// One accumulator for each aggregate call.
    pub values: Vec<Accumulator>,
    /// The row that was last sent for the group, packed. Empty if there is none.
    pub shown: Vec<u8>,
    /// The end of the group's window.
    pub end: Option<Micros>,
}

pub(super) struct Rows {
    pub aggregation: Aggregation,
    pub retracts: bool,
    pub max_future: Micros,
}

/// Buffers that are kept between rows.
#[derive(Default)]
pub(super) struct Scratch {
    pub key: Vec<u8>,
    text: Vec<u8>,
    minute: time::LastMinute,
}

pub(super) struct InputRow<'a> {
    /// The row's event time. `None` without a window, or if the row fails WHERE and has no usable time.
    pub time: Option<Micros>,
    /// One value for each aggregate call. `None` if the row fails WHERE.
    pub inputs: Option<&'a [Value<'a>]>,
    /// 1 adds the row, and -1 retracts it.
    pub sign: i64,
}

#[cold]
fn too_far_ahead(time: Micros) -> String {
    format!("the window's time, {}, is further ahead of the clock than `max_future`", time::format(time))
}

impl Rows {
    /// Evaluates a row's time, key and aggregate inputs. The key is left in `scratch`.
    #[inline(always)]
    pub fn read<'a>(
        &'a self,
        event: Event<'a>,
        scope: &'a Scope,
        now: Micros,
        scratch: &mut Scratch,
    ) -> Result<InputRow<'a>, String> {
        let Aggregation { window, condition, keys, calls, .. } = &self.aggregation;
        let row = Row::new(event, scope);
        let sign = if event.kind().retracts() { -1 } else { 1 };
        let mut time = None;
        if let Some(window) = window {
            time = Some(match window.time_of(&row, &mut scratch.minute) {
                Ok(time) if time - now > self.max_future => Err(too_far_ahead(time)),
                time => time,
            });
        }
        scratch.key.clear();
        if window.is_some() {
            scratch.key.extend([0; START]);
        }
        if !passes("WHERE", condition, &row)? {
            // A row that fails WHERE still extends and merges sessions, so its key is needed.
            let is_session = window.as_ref().is_some_and(|window| window.kind == WindowKind::Session);
            let time =
                time.and_then(Result::ok).filter(|_| !is_session || write_key(keys, &row, &mut scratch.key).is_ok());
            return Ok(InputRow { time, inputs: None, sign });
        }
        let time = time.transpose()?;
        write_key(keys, &row, &mut scratch.key)?;
        let inputs = scope.values(calls.len());
        for (input, call) in inputs.iter_mut().zip(calls) {
            if !call.read_number(&row, input) {
                *input =
                    call.input(&row, &mut scratch.text).map_err(|fault| format!("{}: {fault}", call.argument.text))?;
            }
        }
        Ok(InputRow { time, inputs: Some(inputs), sign })
    }

    /// Returns whether the group passes HAVING, and if so replaces `out` with its row.
    pub fn finish(&self, key: &[u8], group: &Group, scope: &Scope, out: &mut RowBuffer) -> Result<bool, String> {
        let Aggregation { window, key_kinds, calls, having, select, .. } = &self.aggregation;
        let list = if window.is_some() { &key[START..] } else { key };
        let slots = scope.values(WINDOW_COLUMNS.len() + calls.len() + key_kinds.len());
        let (bounds, rest) = slots.split_at_mut(WINDOW_COLUMNS.len());
        let (results, keys) = rest.split_at_mut(calls.len());
        bounds.copy_from_slice(&window_columns(time_of(key), group.end.unwrap_or(0)));
        for ((slot, text), &kind) in keys.iter_mut().zip(json::items(list)).zip(key_kinds) {
            *slot = Kind::read(kind, text, scope);
        }
        let filled = results.iter_mut().zip(group.values.iter().zip(calls)).try_for_each(|(slot, (value, call))| {
            *slot = value.result(call, scope).map_err(|fault| format!("{}: {fault}", call.argument.text))?;
            Ok(())
        });
        let row = Row::of_slots(slots, scope);
        let written = filled.and_then(|()| passes("HAVING", having, &row)).and_then(|passes| {
            if passes {
                out.write(|out| select.write(&row, out))?;
            }
            Ok(passes)
        });
        written.map_err(|why| {
            let during = window
                .as_ref()
                .map(|_| format!(" of the window from {}", time::format(time_of(key))))
                .unwrap_or_default();
            format!("the group {}{during}: {why}", json::excerpt(&String::from_utf8_lossy(list)))
        })
    }
}
