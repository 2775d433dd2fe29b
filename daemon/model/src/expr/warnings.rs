//! Warnings about values that are valid, but are likely not read as the user meant.

use std::fmt::Display;

use headgate_data::event::json::excerpt;
use headgate_data::event::{Event, Path, WarningKind};

/// As seconds, these are the years from 2001 to 2128. As milliseconds, they are all in early 1970.
const LIKELY_SECONDS: std::ops::Range<f64> = 1e9..5e9;

/// Warns if a number that has been read as epoch milliseconds looks like epoch seconds.
#[inline]
pub(super) fn check_time_unit(value: impl Display, number: f64) {
    if LIKELY_SECONDS.contains(&number) {
        WarningKind::TimeUnit.raise(|| {
            format!("{value} is read as epoch milliseconds, and so lies in 1970; for seconds, use `from_unixtime`")
        });
    }
}

/// Warns if an event lacks a field, but has one whose name differs only in case or punctuation.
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
