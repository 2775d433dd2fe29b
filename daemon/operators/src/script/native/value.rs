//! The values of a native run. They never change, and borrow from the event, the script or the run's arena.

use bumpalo::collections::Vec as ArenaVec;
use chrono::{DateTime, Utc};

use headgate_data::event::{Raw, Step, json};
use headgate_model::expr::{self, Scope};

/// Why an expression has no value.
pub(super) enum Stop {
    /// VRL would give an error that `??` catches.
    Error,
    Abort,
    GiveUp,
}

pub(super) type Member<'e> = (&'e str, Value<'e>);

/// The tag takes a whole word, so that values are copied in aligned pieces, which the processor forwards from its stores.
#[derive(Clone, Copy)]
#[repr(u64)]
pub(super) enum Value<'e> {
    Null,
    Bool(bool),
    Int(i64),
    /// Always finite.
    Float(f64),
    Text(&'e str),
    Time(DateTime<Utc>),
    /// Sorted by key, with each key once.
    Object(&'e [Member<'e>]),
    List(&'e [Value<'e>]),
    /// Part of the event, as its JSON text. This is found only inside an object or a list.
    Unread(&'e [u8]),
    /// The text of an error, which only the interpreter knows. It can be compared with null, and nothing else.
    ErrorText,
}

impl<'e> Value<'e> {
    #[inline(always)]
    pub fn of_raw(raw: Raw<'e>, scope: &'e Scope) -> Result<Value<'e>, Stop> {
        if let Some(text) = raw.plain_string() {
            Ok(Value::Text(text))
        } else if let Some((digits, scale)) = raw.short_decimal() {
            Ok(if scale == 1.0 { Value::Int(digits) } else { Value::Float(digits as f64 / scale) })
        } else {
            Value::of_json(raw.bytes(), scope)
        }
    }

    /// Reads one level of JSON text that the scanner has accepted.
    pub fn of_json(text: &'e [u8], scope: &'e Scope) -> Result<Value<'e>, Stop> {
        Value::of_decoded(expr::Value::of_json(text, scope), scope)
    }

    #[inline(always)]
    fn of_decoded(value: expr::Value<'e>, scope: &'e Scope) -> Result<Value<'e>, Stop> {
        Ok(match value {
            expr::Value::Null => Value::Null,
            expr::Value::Bool(flag) => Value::Bool(flag),
            expr::Value::Int(number) => Value::Int(number),
            expr::Value::Float(number) if number.is_finite() => Value::Float(number),
            expr::Value::Text(text) => Value::Text(text),
            expr::Value::Json(text) => Value::of_container(text, scope),
            _ => return Err(Stop::GiveUp),
        })
    }

    #[inline(never)]
    fn of_container(text: &'e [u8], scope: &'e Scope) -> Value<'e> {
        if text.starts_with(b"[") {
            return Value::List(
                ArenaVec::from_iter_in(json::items(text).map(Value::Unread), scope.arena()).into_bump_slice(),
            );
        }
        let members = json::members(text).map(|(key, text)| (scope.unescape(key), Value::Unread(text)));
        Value::Object(sorted(ArenaVec::from_iter_in(members, scope.arena())))
    }

    /// The value itself, read if it was unread.
    #[inline]
    pub fn read(self, scope: &'e Scope) -> Result<Value<'e>, Stop> {
        if let Value::Unread(text) = self { Value::of_json(text, scope) } else { Ok(self) }
    }

    /// The members of an object. Any other value has none.
    fn members(self, scope: &'e Scope) -> Result<&'e [Member<'e>], Stop> {
        Ok(if let Value::Object(members) = self.read(scope)? { members } else { &[] })
    }

    pub fn member(self, key: &str, scope: &'e Scope) -> Result<Option<Value<'e>>, Stop> {
        let members = self.members(scope)?;
        Ok(position(members, key).ok().map(|place| members[place].1))
    }

    /// The value at a path, or null.
    pub fn follow(self, steps: &[Step], scope: &'e Scope) -> Result<Value<'e>, Stop> {
        let mut value = self;
        for step in steps {
            let found = match (step, value) {
                (_, Value::Unread(text)) => step.follow(text).map(Value::Unread),
                (Step::Key(key), _) => value.member(key, scope)?,
                (Step::Index(index), Value::List(items)) => items.get(*index).copied(),
                (Step::Index(_), _) => None,
            };
            value = found.unwrap_or(Value::Null);
        }
        value.read(scope)
    }
}

pub(super) fn position(members: &[Member], key: &str) -> Result<usize, usize> {
    members.binary_search_by(|(own, _)| compare(own, key))
}

/// Most keys differ in their first byte, which spares a call of `memcmp`.
#[inline(always)]
pub(super) fn compare(left: &str, right: &str) -> std::cmp::Ordering {
    left.as_bytes().first().cmp(&right.as_bytes().first()).then_with(|| left.cmp(right))
}

/// Makes an object of members in any order. Of those that have the same key, the last one stays.
pub(super) fn sorted<'e>(mut members: ArenaVec<'e, Member<'e>>) -> &'e [Member<'e>] {
    members.sort_by(|(left, _), (right, _)| compare(left, right));
    members.dedup_by(|later, earlier| {
        let is_repeat = later.0 == earlier.0;
        if is_repeat {
            *earlier = *later;
        }
        is_repeat
    });
    members.into_bump_slice()
}

/// The members of both objects. Where both have a key, the second's value stays.
pub(super) fn merged<'e>(mut first: &'e [Member<'e>], second: &'e [Member<'e>], scope: &'e Scope) -> Value<'e> {
    let mut all = ArenaVec::with_capacity_in(first.len() + second.len(), scope.arena());
    for member in second {
        while let [earlier, rest @ ..] = first
            && compare(earlier.0, member.0).is_le()
        {
            if earlier.0 != member.0 {
                all.push(*earlier);
            }
            first = rest;
        }
        all.push(*member);
    }
    all.extend_from_slice_copy(first);
    Value::Object(all.into_bump_slice())
}

/// `holder` with `new` at the path `keys`. As in VRL, whatever is not an object on the way is replaced by one.
pub(super) fn inserted<'e>(
    holder: Option<Value<'e>>,
    keys: &'e [Box<str>],
    new: Value<'e>,
    scope: &'e Scope,
) -> Result<Value<'e>, Stop> {
    let Some((key, deeper)) = keys.split_first() else { return Ok(new) };
    let holder = holder.unwrap_or(Value::Null).read(scope)?;
    let inner = inserted(holder.member(key, scope)?, deeper, new, scope)?;
    Ok(Value::Object(with_member(holder.members(scope)?, key, Some(inner), scope)))
}

/// What is left of `holder` without the value at the path `keys`, and that value.
pub(super) fn removed<'e>(
    holder: Option<Value<'e>>,
    keys: &'e [Box<str>],
    scope: &'e Scope,
) -> Result<[Option<Value<'e>>; 2], Stop> {
    let (Some((key, deeper)), Some(holder)) = (keys.split_first(), holder) else { return Ok([None, holder]) };
    let holder = holder.read(scope)?;
    Ok(match removed(holder.member(key, scope)?, deeper, scope)? {
        [_, None] => [Some(holder), None],
        [rest, old] => [Some(Value::Object(with_member(holder.members(scope)?, key, rest, scope))), old],
    })
}

/// A copy of an object with one member set or left out.
pub(super) fn with_member<'e>(
    members: &[Member<'e>],
    key: &'e str,
    new: Option<Value<'e>>,
    scope: &'e Scope,
) -> &'e [Member<'e>] {
    let (before, after) = match position(members, key) {
        Ok(place) => (&members[..place], &members[place + 1..]),
        Err(place) => members.split_at(place),
    };
    let mut all = ArenaVec::with_capacity_in(members.len() + 1, scope.arena());
    all.extend_from_slice_copy(before);
    all.extend(new.map(|new| (key, new)));
    all.extend_from_slice_copy(after);
    all.into_bump_slice()
}
