//! String functions. Positions and lengths count characters, from 1.

use super::definition::{Function, MANY, check_length, function};
use crate::expr::{Fault, Scope, Value};

/// The `||` operator.
pub(in crate::expr) const JOIN: Function =
    function(&["||"], 2..=2, |parts, scope| match (parts[0].items(scope), parts[1].items(scope)) {
        (Some(first), Some(second)) => super::general::list(first.chain(second), scope),
        _ => join("", parts.iter().copied(), scope),
    });

pub(super) const ALL: &[Function] = &[
    function(&["hostname"], 0..=0, |_, _| Ok(Value::Text(crate::host_name()))),
    function(&["lower"], 1..=1, |args, scope| Ok(Value::Text(scope.lowercase(args[0].string()?)))),
    function(&["upper"], 1..=1, |args, scope| Ok(Value::Text(scope.uppercase(args[0].string()?)))),
    function(&["concat"], 1..=MANY, |args, scope| join("", args.iter().copied(), scope)).taking_null(),
    function(&["concat_ws"], 2..=MANY, |args, scope| match args[0] {
        Value::Null => Ok(Value::Null),
        separator => join(separator.string()?, args[1..].iter().copied(), scope),
    })
    .taking_null(),
    function(&["array_join"], 2..=2, |args, scope| {
        join(args[1].string()?, args[0].items(scope).ok_or_else(|| args[0].is_not("a list"))?, scope)
    }),
    function(&["trim", "btrim"], 1..=2, |args, _| Ok(Value::Text(args[0].string()?.trim_matches(trimmed(args)?)))),
    function(&["ltrim"], 1..=2, |args, _| Ok(Value::Text(args[0].string()?.trim_start_matches(trimmed(args)?)))),
    function(&["rtrim"], 1..=2, |args, _| Ok(Value::Text(args[0].string()?.trim_end_matches(trimmed(args)?)))),
    function(&["starts_with"], 2..=2, |args, _| Ok(Value::Bool(args[0].string()?.starts_with(args[1].string()?)))),
    function(&["ends_with"], 2..=2, |args, _| Ok(Value::Bool(args[0].string()?.ends_with(args[1].string()?)))),
    function(&["strpos", "instr"], 2..=2, |args, _| position(args[0], args[1])),
    function(&["substring", "substr"], 2..=3, |args, _| {
        let text = args[0].string()?;
        let start = args[1].integer()?;
        let from = if start < 0 { text.chars().count() as i64 + start } else { start - 1 };
        let length = args.get(2).map_or(Ok(i64::MAX), |length| length.integer())?;
        Ok(slice(text, from, from.saturating_add(length)))
    }),
    function(&["left"], 2..=2, |args, _| {
        let text = args[0].string()?;
        let count = args[1].integer()?;
        Ok(slice(text, 0, if count < 0 { text.chars().count() as i64 + count } else { count }))
    }),
    function(&["right"], 2..=2, |args, _| {
        let text = args[0].string()?;
        let count = args[1].integer()?;
        Ok(slice(text, if count < 0 { count.saturating_neg() } else { text.chars().count() as i64 - count }, i64::MAX))
    }),
    function(&["replace"], 3..=3, |args, scope| match (args[0].string()?, args[1].string()?) {
        (_, "") => Ok(args[0]),
        (text, from) => join(args[2].string()?, text.split(from).map(Value::Text), scope),
    }),
    function(&["reverse"], 1..=1, |args, scope| {
        let text = args[0].string()?;
        Ok(Value::Text(scope.text(|out| out.extend(text.chars().rev()))))
    }),
    function(&["repeat"], 2..=2, |args, scope| {
        let text = args[0].string()?;
        let count = args[1].integer()?.max(0) as usize;
        check_length(text.len().saturating_mul(count))?;
        Ok(Value::Text(scope.show(text.repeat(count))))
    }),
    function(&["lpad"], 2..=3, |args, scope| pad(args, true, scope)),
    function(&["rpad"], 2..=3, |args, scope| pad(args, false, scope)),
    function(&["split_part"], 3..=3, |args, _| {
        let text = args[0].string()?;
        let separator = separator(args[1])?;
        let number = args[2].integer()?;
        let part = match number {
            0 => return Err("parts are numbered from 1, or from -1 at the end".into()),
            1.. => text.split(separator).nth(number as usize - 1),
            _ => text.rsplit(separator).nth(number.unsigned_abs() as usize - 1),
        };
        Ok(Value::Text(part.unwrap_or_default()))
    }),
    function(&["split", "string_split"], 2..=2, |args, scope| {
        super::general::list(args[0].string()?.split(separator(args[1])?).map(Value::Text), scope)
    }),
];

pub(super) fn position(text: Value, wanted: Value) -> Result<Value<'static>, Fault> {
    let text = text.string()?;
    Ok(Value::Int(text.find(wanted.string()?).map_or(0, |at| text[..at].chars().count() as i64 + 1)))
}

pub(super) fn separator(value: Value<'_>) -> Result<&str, Fault> {
    Some(value.string()?).filter(|text| !text.is_empty()).ok_or_else(|| "the separator is empty".into())
}

/// Joins the values that are not NULL, each as its text.
#[inline]
fn join<'a>(separator: &str, parts: impl Iterator<Item = Value<'a>>, scope: &'a Scope) -> Result<Value<'a>, Fault> {
    let mut joined = bumpalo::collections::String::new_in(&scope.arena);
    for (index, part) in parts.filter(|part| !part.is_null()).enumerate() {
        let separator = if index > 0 { separator } else { "" };
        let part = part.text(scope)?;
        check_length(joined.len() + separator.len() + part.len())?;
        joined.push_str(separator);
        joined.push_str(part);
    }
    Ok(Value::Text(joined.into_bump_str()))
}

fn trimmed<'a>(args: &[Value<'a>]) -> Result<impl Fn(char) -> bool + 'a, Fault> {
    let listed = args.get(1).map(|listed| listed.string()).transpose()?;
    Ok(move |letter: char| listed.map_or(letter.is_whitespace(), |listed| listed.contains(letter)))
}

/// Characters `from..to`, counted from 0 and clamped to the text.
fn slice(text: &str, from: i64, to: i64) -> Value<'_> {
    let offset = |count: i64| text.char_indices().nth(count.max(0) as usize).map_or(text.len(), |(at, _)| at);
    Value::Text(&text[offset(from)..offset(to.max(from))])
}

fn pad<'a>(args: &[Value<'a>], before: bool, scope: &'a Scope) -> Result<Value<'a>, Fault> {
    let text = args[0].string()?;
    let width = args[1].integer()?.max(0) as usize;
    let filler = args.get(2).map_or(Ok(" "), |filler| filler.string())?;
    check_length(width)?;
    let padding = filler.chars().cycle().take(width.saturating_sub(text.chars().count()));
    let text = text.chars().take(width);
    Ok(Value::Text(
        scope.text(|out| if before { out.extend(padding.chain(text)) } else { out.extend(text.chain(padding)) }),
    ))
}
