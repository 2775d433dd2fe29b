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
    LastMinute::default().parse_utc(text)
}

/// The minute of the time that was read last, which the next mostly shares.
#[derive(Default)]
pub(crate) struct LastMinute(Option<([u8; 16], Micros)>);

impl LastMinute {
    #[inline(always)]
    pub fn parse_utc(&mut self, text: &[u8]) -> Option<Micros> {
        let (minute, [b':', tens, ones, rest @ ..]) = text.split_first_chunk()? else { return None };
        let fraction = match rest {
            b"Z" => 0,
            &[b'.', a, b, c, b'Z'] => number(&[a, b, c])? * 1_000,
            [b'.', digits @ .., b'Z'] if (1..=6).contains(&digits.len()) => {
                number(digits)? * 10u32.pow(6 - digits.len() as u32)
            }
            _ => return None,
        };
        let start = match &self.0 {
            Some((known, start)) if known == minute => *start,
            _ => self.0.insert((*minute, start_of(minute)?)).1,
        };
        let seconds = number(&[*tens, *ones]).filter(|&seconds| seconds < 60)?;
        Some(start + Micros::from(seconds) * SECOND + Micros::from(fraction))
    }
}

#[inline(always)]
fn number(digits: &[u8]) -> Option<u32> {
    digits.iter().try_fold(0, |number, digit| digit.is_ascii_digit().then(|| number * 10 + u32::from(digit - b'0')))
}

fn start_of(minute: &[u8; 16]) -> Option<Micros> {
    let date = NaiveDate::from_ymd_opt(number(&minute[..4])? as i32, number(&minute[5..7])?, number(&minute[8..10])?)?;
    let time = date.and_hms_opt(number(&minute[11..13])?, number(&minute[14..])?, 0)?;
    ([4, 7, 10, 13].map(|at| minute[at]) == *b"--T:").then(|| time.and_utc().timestamp() * SECOND)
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
