//! Checks for the functions that reshape lists and objects.

use memchr::memmem;
use vrl::value::Value;

use crate::script::limits::{
    LimitCheck, MAX_PADDING, OBJECT_SIZE, VALUE_SIZE, bytes_of, check_nesting, check_size, check_text, check_work,
};

/// `set` fills a list with nulls up to the index.
pub(super) fn set([value, path, ..]: &[Value; 4]) -> LimitCheck {
    let path = path.as_array().unwrap_or_default();
    check_nesting(path.len())?;
    let mut present = Some(value);
    let mut padding = 0;
    for step in path {
        let Some(index) = step.as_integer() else {
            present = present.and_then(|object| object.as_object()?.get(&step.to_str_lossy()?));
            continue;
        };
        let items = present.and_then(Value::as_array).unwrap_or_default();
        let distance = index.unsigned_abs() as usize;
        let added = distance.saturating_sub(items.len());
        padding = added.saturating_add(padding);
        if padding > MAX_PADDING {
            return Err(format!("the index {index} would add more than 1,000,000 items"));
        }
        present = if index < 0 {
            // The nulls go in at the front, one at a time.
            check_work(added * distance * VALUE_SIZE)?;
            items.len().checked_sub(distance).map(|place| &items[place])
        } else {
            items.get(distance)
        };
    }
    Ok(())
}

/// `zip` goes on until one of its lists ends, so with no lists it would never stop.
pub(super) fn zip([lists, ..]: &[Value; 4]) -> LimitCheck {
    if lists.as_array().is_some_and(<[_]>::is_empty) { Err("there are no lists to zip".into()) } else { Ok(()) }
}

/// The total length of the paths to everything in a value, if each key has `separator` more bytes and each leaf `extra`.
fn path_lengths(value: &Value, prefix: usize, separator: usize, extra: usize, enters_lists: bool) -> usize {
    let within = |inner, key: usize| path_lengths(inner, prefix + key + separator, separator, extra, enters_lists);
    prefix
        + match value {
            Value::Object(members) => members.iter().map(|(key, member)| within(member, key.len())).sum(),
            Value::Array(items) if enters_lists => items.iter().map(|item| within(item, 1)).sum(),
            _ => extra,
        }
}

pub(super) fn flatten([value, separator, ..]: &[Value; 4]) -> LimitCheck {
    check_size(path_lengths(value, 0, bytes_of(separator).len(), 0, false))
}

pub(super) fn encode_key_value([value, between, after, _]: &[Value; 4]) -> LimitCheck {
    check_text(path_lengths(value, 0, 1, bytes_of(between).len() + bytes_of(after).len(), true))
}

pub(super) fn encode_json([value, is_pretty, ..]: &[Value; 4]) -> LimitCheck {
    fn indentation(value: &Value, depth: usize) -> usize {
        2 * depth
            + match value {
                Value::Object(members) => members.values().map(|member| indentation(member, depth + 1)).sum(),
                Value::Array(items) => items.iter().map(|item| indentation(item, depth + 1)).sum(),
                _ => 0,
            }
    }
    if is_pretty.as_boolean() == Some(true) { check_text(indentation(value, 0)) } else { Ok(()) }
}

pub(super) fn unflatten([value, separator, is_recursive, _]: &[Value; 4]) -> LimitCheck {
    /// Returns how many objects the keys' separators can add.
    fn levels(value: &Value, depth: usize, separator: &memmem::Finder, is_recursive: bool) -> Result<usize, String> {
        let mut total = 0;
        for (key, member) in value.as_object().into_iter().flatten() {
            let added = separator.find_iter(key.as_bytes()).count();
            check_nesting(depth + added)?;
            // The rest of the key is copied at each level.
            check_work(added * key.len())?;
            total += added;
            if is_recursive {
                total += levels(member, depth + added + 1, separator, true)?;
            }
        }
        Ok(total)
    }
    let separator = if separator.is_null() { b"." } else { bytes_of(separator) };
    if separator.is_empty() {
        return Err("`separator` must be a string that is not empty".into());
    }
    let is_recursive = is_recursive.as_boolean() != Some(false);
    check_size(levels(value, 1, &memmem::Finder::new(separator), is_recursive)? * OBJECT_SIZE)
}
