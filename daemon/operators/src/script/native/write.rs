//! Writes a run's result as `values::write` would: what has not changed keeps its order and its spelling.

use bumpalo::collections::Vec as ArenaVec;

use super::value::{Member, Stop, Value, position};
use headgate_data::event::{Change, Event, OUT, Output, Path, json, time};
use headgate_model::expr::Scope;

/// A run gives up past these, long before a limit of the interpreter applies.
const MAX_DEPTH: usize = 64;
const MAX_GROWTH: usize = 4 << 20;

/// A member to write, with the text that the event had in its place.
type Placed<'e> = (Member<'e>, Option<&'e [u8]>);

#[derive(Default)]
pub(super) struct Writer<'a> {
    changes: Vec<Change<'a>>,
    text: Vec<u8>,
    /// The last object or list that was found to repeat no key. Neighbouring events often share one.
    last_checked: Vec<u8>,
}

impl<'a> Writer<'a> {
    /// Sends the event with some of its top-level fields changed.
    #[inline]
    pub fn send_edited<'e>(
        &mut self,
        event: Event<'e>,
        written: &[(&'a Path, Option<Value<'e>>)],
        scope: &'e Scope,
        output: &mut Output,
    ) -> Result<(), Stop> {
        self.changes.clear();
        self.text.clear();
        for &(path, value) in written {
            let start = self.text.len();
            match value {
                Some(value @ (Value::Object(_) | Value::List(_))) => {
                    let mut values = ValueWriter { scope, last_checked: &mut self.last_checked, limit: MAX_GROWTH };
                    values.write(value, event.get(path), 1, &mut self.text)?;
                }
                Some(value) => write_scalar(value, &mut self.text)?,
                None => {}
            }
            self.changes.push(Change { path, value: value.map(|_| start..self.text.len()) });
        }
        output.edit(OUT, event, &self.changes, &self.text).map_err(|_| Stop::GiveUp)
    }

    /// Sends an object in the event's place.
    pub fn send_whole<'e>(
        &mut self,
        event: Event<'e>,
        members: &'e [Member<'e>],
        scope: &'e Scope,
        output: &mut Output,
    ) -> Result<(), Stop> {
        let (placed, has_same_keys) = place(members, event.raw_members(), scope)?;
        let mut is_same = has_same_keys;
        let written = output.emit_row(OUT, event, |row| {
            let mut values =
                ValueWriter { scope, last_checked: &mut self.last_checked, limit: row.size() + MAX_GROWTH };
            for &((key, value), before) in placed {
                is_same &= row.add_with(key, |out| values.write(value, before, 1, out)).ok()?;
            }
            // The row is taken back, since an event that has not changed goes on as it is.
            Some(!is_same)
        });
        match written {
            Some(true) => {}
            Some(false) => output.forward(OUT, event),
            None => return Err(Stop::GiveUp),
        }
        Ok(())
    }
}

/// Orders an object's members: first those that `before` has, in its order, and then the new ones. Also returns whether
/// both have the same keys.
fn place<'e>(
    members: &'e [Member<'e>],
    before: impl Iterator<Item = (&'e [u8], &'e [u8])>,
    scope: &'e Scope,
) -> Result<(&'e [Placed<'e>], bool), Stop> {
    let is_placed = scope.arena().alloc_slice_fill_copy(members.len(), false);
    let mut placed = ArenaVec::with_capacity_in(members.len(), scope.arena());
    let mut has_all = true;
    for (key, text) in before {
        match position(members, scope.unescape(key)) {
            Ok(place) if std::mem::replace(&mut is_placed[place], true) => return Err(Stop::GiveUp),
            Ok(place) => placed.push((members[place], Some(text))),
            Err(_) => has_all = false,
        }
    }
    let has_same_keys = has_all && placed.len() == members.len();
    for (member, _) in members.iter().zip(is_placed).filter(|(_, is_placed)| !**is_placed) {
        placed.push((*member, None));
    }
    Ok((placed.into_bump_slice(), has_same_keys))
}

#[inline(always)]
fn write_scalar(value: Value, out: &mut Vec<u8>) -> Result<(), Stop> {
    match value {
        Value::Null => out.extend_from_slice(b"null"),
        Value::Bool(flag) => json::write_bool(out, flag),
        Value::Int(number) => json::write_integer(out, number),
        Value::Float(number) => json::write_float(out, number).map_err(|_| Stop::GiveUp)?,
        Value::Text(text) => json::write_string(out, text),
        Value::Time(instant) => time::write_json(instant, out),
        Value::Object(_) | Value::List(_) | Value::Unread(_) | Value::ErrorText => return Err(Stop::GiveUp),
    }
    Ok(())
}

struct ValueWriter<'w, 'e> {
    scope: &'e Scope,
    last_checked: &'w mut Vec<u8>,
    /// The size that the output must not pass.
    limit: usize,
}

impl<'e> ValueWriter<'_, 'e> {
    /// Returns whether the value is the one that `before` spells.
    #[inline]
    fn write(
        &mut self,
        value: Value<'e>,
        before: Option<&'e [u8]>,
        depth: usize,
        out: &mut Vec<u8>,
    ) -> Result<bool, Stop> {
        if out.len() > self.limit {
            return Err(Stop::GiveUp);
        }
        match (value, before) {
            (Value::Object(_) | Value::List(_) | Value::Unread(_), _) | (_, Some(_)) => {
                self.write_over(value, before, depth, out)
            }
            (_, None) => write_scalar(value, out).map(|()| false),
        }
    }

    fn write_over(
        &mut self,
        value: Value<'e>,
        before: Option<&'e [u8]>,
        depth: usize,
        out: &mut Vec<u8>,
    ) -> Result<bool, Stop> {
        let start = out.len();
        let is_same = match (value, before) {
            _ if depth >= MAX_DEPTH => return Err(Stop::GiveUp),
            (Value::Unread(text), Some(before)) if std::ptr::eq(text, before) => {
                self.check_keys(text).map(|()| true)?
            }
            (Value::Unread(_), _) => return self.write(value.read(self.scope)?, before, depth, out),
            (Value::Object(members), _) => self.write_object(members, before, depth, out)?,
            (Value::List(items), _) => self.write_list(items, before, depth, out)?,
            (_, Some(before)) if self.spells(before, value)? => true,
            _ => write_scalar(value, out).map(|()| false)?,
        };
        if let Some(before) = before.filter(|_| is_same) {
            out.truncate(start);
            out.extend_from_slice(before);
        }
        Ok(is_same)
    }

    fn spells(&self, text: &'e [u8], scalar: Value) -> Result<bool, Stop> {
        if let (Value::Text(own), [b'"', body @ .., _]) = (scalar, text) {
            // An escape stands for at least one byte in six.
            return Ok((own.len()..=6 * own.len()).contains(&body.len()) && self.scope.unescape(body) == own);
        } else if matches!(text, [b'"' | b'{' | b'[', ..]) {
            return Ok(false);
        }
        Ok(match (Value::of_json(text, self.scope)?, scalar) {
            (Value::Null, Value::Null) => true,
            (Value::Bool(left), Value::Bool(right)) => left == right,
            (Value::Int(left), Value::Int(right)) => left == right,
            (Value::Float(left), Value::Float(right)) => left == right,
            _ => false,
        })
    }

    fn write_object(
        &mut self,
        members: &'e [Member<'e>],
        before: Option<&'e [u8]>,
        depth: usize,
        out: &mut Vec<u8>,
    ) -> Result<bool, Stop> {
        let before = before.filter(|before| before.starts_with(b"{"));
        let (placed, has_same_keys) = place(members, json::members(before.unwrap_or_default()), self.scope)?;
        let mut is_same = has_same_keys && before.is_some();
        out.push(b'{');
        for (number, &((key, value), before)) in placed.iter().enumerate() {
            if number > 0 {
                out.push(b',');
            }
            json::write_string(out, key);
            out.push(b':');
            is_same &= self.write(value, before, depth + 1, out)?;
        }
        out.push(b'}');
        Ok(is_same)
    }

    fn write_list(
        &mut self,
        items: &[Value<'e>],
        before: Option<&'e [u8]>,
        depth: usize,
        out: &mut Vec<u8>,
    ) -> Result<bool, Stop> {
        let before = before.filter(|before| before.starts_with(b"["));
        let mut earlier = json::items(before.unwrap_or_default());
        let mut is_same = before.is_some();
        out.push(b'[');
        for (number, item) in items.iter().enumerate() {
            if number > 0 {
                out.push(b',');
            }
            is_same &= self.write(*item, earlier.next(), depth + 1, out)?;
        }
        out.push(b']');
        Ok(is_same && earlier.next().is_none())
    }

    /// Gives up on a value that repeats a key anywhere, since the interpreter would write that object anew.
    fn check_keys(&mut self, text: &'e [u8]) -> Result<(), Stop> {
        if matches!(text, [b'{' | b'[', ..]) && text != self.last_checked {
            if repeats_key(text, self.scope) {
                return Err(Stop::GiveUp);
            }
            text.clone_into(self.last_checked);
        }
        Ok(())
    }
}

fn repeats_key<'e>(text: &'e [u8], scope: &'e Scope) -> bool {
    match text {
        [b'[', ..] => json::items(text).any(|item| repeats_key(item, scope)),
        [b'{', ..] => {
            let mut keys = ArenaVec::new_in(scope.arena());
            for (key, value) in json::members(text) {
                if repeats_key(value, scope) {
                    return true;
                }
                keys.push(scope.unescape(key));
            }
            keys.sort_unstable();
            keys.windows(2).any(|pair| pair[0] == pair[1])
        }
        _ => false,
    }
}
