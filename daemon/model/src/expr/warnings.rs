//! Notices values that are read as the rules say, and likely not as they were meant.

use std::cmp::Ordering;

use super::Value;
use super::operators::order;
use super::value::read_number;
use headgate_data::event::json::excerpt;
use headgate_data::event::{Event, Path, WarningKind, time};

/// As seconds, these are the years from 2001 to 2128. As milliseconds, they are all in early 1970.
const LIKELY_SECONDS: std::ops::Range<f64> = 1e9..5e9;

/// For two texts that have been ordered as text.
#[inline]
pub(super) fn check_text_order(left: &str, right: &str, found: Ordering) {
    let is_numeric = |text: &str| text.starts_with(|first: char| first.is_ascii_digit() || first == '-');
    if is_numeric(left) && is_numeric(right) {
        compare_otherwise(left, right, found);
    }
}

fn compare_otherwise(left: &str, right: &str, found: Ordering) {
    let spelling = |text: &str| (text.len(), text.as_bytes().get(10).copied(), text.ends_with('Z'));
    let (meant, kind) = if left.as_bytes().get(4) != Some(&b'-') {
        (read_number(left).and_then(|left| order(left, read_number(right)?).ok()), "DOUBLE")
    } else if spelling(left) != spelling(right) && left.len() > 10 && right.len() > 10 {
        (time::parse(left).and_then(|left| Some(left.cmp(&time::parse(right)?))), "TIMESTAMP")
    } else {
        return;
    };
    if meant == Some(found.reverse()) && found.is_ne() {
        let (first, second) = if found.is_lt() { (left, right) } else { (right, left) };
        WarningKind::TextOrder.raise(|| {
            let (first, second) = (excerpt(first), excerpt(second));
            format!(
                "{first:?} comes before {second:?}, since both are text; to go by their values, cast with `::{kind}`"
            )
        });
    }
}

/// For a number that has been read as epoch milliseconds.
#[inline]
pub(super) fn check_time_unit(value: Value, number: f64) {
    if LIKELY_SECONDS.contains(&number) {
        WarningKind::TimeUnit.raise(|| {
            format!("{value} is read as epoch milliseconds, and so lies in 1970; for seconds, use `from_unixtime`")
        });
    }
}

/// For a field that an event lacks.
#[cold]
pub(super) fn check_name(path: &Path, event: Event) {
    fn letters(name: &str) -> impl Iterator<Item = char> {
        name.chars().filter(|letter| letter.is_alphanumeric()).flat_map(char::to_lowercase)
    }
    if event.field(&path.name).is_none()
        && let Some((name, _)) = event.members().take(100).find(|(name, _)| letters(name).eq(letters(&path.name)))
    {
        WarningKind::FieldName
            .raise(|| format!("`{}` is NULL, since the event's field is spelt `{}`", path.name, excerpt(&name)));
    }
}
