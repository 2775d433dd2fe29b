//! Warnings about values that are valid, but are likely not read as the user meant.

use std::fmt::Display;

use headgate_data::event::json::excerpt;
use headgate_data::event::{Event, Path, WarningKind};

/// As seconds, these are the years from 2001 to 2128. As milliseconds, they are all in early 1970.
const LIKELY_SECONDS: std::ops::Range<f64> = 1e9..5e9;
/// As milliseconds, these are the years from 1973 to 5138.
const LIKELY_MILLISECONDS: std::ops::Range<f64> = 1e11..1e14;
/// The days that spreadsheets count for the years from 2009 to 2036. No multiple of 100 is taken for one.
const LIKELY_SERIAL_DAYS: std::ops::Range<f64> = 40_000.0..50_000.0;

/// Warns if a number that has been read as epoch milliseconds looks like a time in another unit.
#[inline]
pub(super) fn check_time_unit(value: impl Display, number: f64) {
    if LIKELY_MILLISECONDS.contains(&number) {
        return;
    }
    let (year, month, day) = (number as i64 / 10_000, number as i64 / 100 % 100, number as i64 % 100);
    let consequence = if LIKELY_SECONDS.contains(&number) {
        "in 1970; for seconds, use `from_unixtime`"
    } else if number >= LIKELY_MILLISECONDS.end {
        "thousands of years ahead; for microseconds, use `to_timestamp_ltz(x, 6)`"
    } else if (1900..2200).contains(&year) && (1..=12).contains(&month) && (1..=31).contains(&day) {
        "in 1970; for a date such as 20250301, use `strptime(x::VARCHAR, '%Y%m%d')`"
    } else if LIKELY_SERIAL_DAYS.contains(&number) && day != 0 {
        "in 1970; for a spreadsheet's date, use `TIMESTAMP '1899-12-30' + x * INTERVAL '1' DAY`"
    } else {
        return;
    };
    WarningKind::TimeUnit.raise(|| format!("{value} is read as epoch milliseconds, and so lies {consequence}"));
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
