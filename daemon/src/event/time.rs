//! Points in time, as events spell them.

use chrono::{DateTime, NaiveDate, NaiveDateTime, NaiveTime, SecondsFormat, Utc};

/// Microseconds since 1970 UTC.
pub(crate) type Micros = i64;

pub(crate) const MILLISECOND: Micros = 1_000;
pub(crate) const SECOND: Micros = 1_000_000;

/// Reads RFC 3339.
pub(crate) fn parse_strict(text: &str) -> Option<Micros> {
    parse_utc(text.as_bytes()).or_else(|| DateTime::parse_from_rfc3339(text).ok().map(|time| time.timestamp_micros()))
}

/// Reads the usual spelling, `2026-01-01T00:00:00Z` with or without a fraction, several times as fast.
#[inline]
pub(crate) fn parse_utc(text: &[u8]) -> Option<Micros> {
    let (start, rest) = text.split_first_chunk::<19>()?;
    let number = |digits: &[u8]| {
        digits.iter().try_fold(0, |number, digit| digit.is_ascii_digit().then(|| number * 10 + u32::from(digit - b'0')))
    };
    let fraction = match rest {
        _ if [4, 7, 10, 13, 16].map(|at| start[at]) != *b"--T::" => return None,
        b"Z" => 0,
        [b'.', digits @ .., b'Z'] if (1..=6).contains(&digits.len()) => {
            number(digits)? * 10u32.pow(6 - digits.len() as u32)
        }
        _ => return None,
    };
    let date = NaiveDate::from_ymd_opt(number(&start[..4])? as i32, number(&start[5..7])?, number(&start[8..10])?)?;
    let time = date.and_hms_opt(number(&start[11..13])?, number(&start[14..16])?, number(&start[17..])?)?;
    Some(time.and_utc().timestamp() * SECOND + Micros::from(fraction))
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
