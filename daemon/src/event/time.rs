//! Points in time, as events spell them.

use chrono::{DateTime, NaiveDate, NaiveDateTime, NaiveTime, SecondsFormat, Utc};

/// Microseconds since 1970 UTC.
pub(crate) type Micros = i64;

pub(crate) const MILLISECOND: Micros = 1_000;
pub(crate) const SECOND: Micros = 1_000_000;

/// Reads RFC 3339.
pub(crate) fn parse_strict(text: &str) -> Option<Micros> {
    DateTime::parse_from_rfc3339(text).ok().map(|time| time.timestamp_micros())
}

/// Reads RFC 3339, or an SQL date or timestamp, which counts as UTC.
pub(crate) fn parse(text: &str) -> Option<Micros> {
    parse_strict(text).or_else(|| {
        let with_time = |format| NaiveDateTime::parse_from_str(text, format).ok();
        let time = with_time("%Y-%m-%d %H:%M:%S%.f").or_else(|| with_time("%Y-%m-%dT%H:%M:%S%.f"));
        let time = time.or_else(|| Some(NaiveDate::parse_from_str(text, "%Y-%m-%d").ok()?.and_time(NaiveTime::MIN)));
        time.map(|time| time.and_utc().timestamp_micros())
    })
}

pub(crate) fn from_millis(millis: f64) -> Option<Micros> {
    let micros = (millis.trunc() as i64).checked_mul(MILLISECOND)?.checked_add((millis.fract() * 1e3).round() as i64)?;
    calendar(micros).filter(|_| millis.is_finite()).map(|_| micros)
}

pub(crate) fn calendar(time: Micros) -> Option<DateTime<Utc>> {
    DateTime::from_timestamp_micros(time)
}

/// RFC 3339 in UTC, with a fraction only where there is one.
pub(crate) fn format(time: Micros) -> String {
    calendar(time).unwrap_or_default().to_rfc3339_opts(SecondsFormat::AutoSi, true)
}

pub(crate) fn span(duration: std::time::Duration) -> Micros {
    duration.as_micros().try_into().unwrap_or(Micros::MAX)
}

/// The system clock. The engine and operators never call this: they are handed the time.
pub(crate) fn now() -> Micros {
    Utc::now().timestamp_micros()
}
