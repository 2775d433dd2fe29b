//! Points in time, as events spell them.

use std::borrow::Cow;

use chrono::{DateTime, Datelike, Months, NaiveDate, NaiveTime, SecondsFormat, Timelike, Utc};

/// Microseconds since 1970 UTC.
pub type Micros = i64;

pub const MILLISECOND: Micros = 1_000;
pub const SECOND: Micros = 1_000_000;
pub const DAY: Micros = 86_400 * SECOND;

/// Reads RFC 3339.
pub fn parse_strict(text: &str) -> Option<Micros> {
    parse_utc(text.as_bytes()).or_else(|| DateTime::parse_from_rfc3339(text).ok().map(|time| time.timestamp_micros()))
}

/// The digits of an RFC 3339 time's fraction that [`Micros`] cannot hold, without trailing zeros. They compare as text.
pub fn below_micros(text: &str) -> &str {
    let fraction = text.get(19..).and_then(|rest| rest.strip_prefix('.')).unwrap_or_default();
    let digits = fraction.bytes().take_while(u8::is_ascii_digit).count();
    fraction.get(6..digits).unwrap_or_default().trim_end_matches('0')
}

/// Reads the usual spelling, `2026-01-01T00:00:00Z` with or without a fraction, several times as fast as `chrono`.
#[inline]
pub fn parse_utc(text: &[u8]) -> Option<Micros> {
    LastMinute::default().parse_utc(text)
}

/// Caches the minute of the last time that was parsed, since the next time is usually in the same minute.
#[derive(Clone, Default)]
pub struct LastMinute(Option<([u8; 16], Micros)>);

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
            [b'.', digits @ .., b'Z'] if (7..=9).contains(&digits.len()) => {
                number(digits)? / 10u32.pow(digits.len() as u32 - 6)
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

/// Reads RFC 3339, or another spelling that starts with a year of four digits. One with no offset counts as UTC.
pub fn parse(text: &str) -> Option<Micros> {
    parse_strict(text).or_else(|| {
        let (date, clock) = text.trim().split_at_checked(10)?;
        let date = NaiveDate::parse_from_str(date, "%Y-%m-%d").or(NaiveDate::parse_from_str(date, "%Y/%m/%d")).ok()?;
        number(text.trim().as_bytes().get(..4)?)?;
        let clock = if clock.is_empty() { "00:00" } else { clock.strip_prefix([' ', 'T'])? };
        let clock = ["UTC", "GMT"].iter().find_map(|zone| clock.strip_suffix(zone)).unwrap_or(clock);
        let (clock, zone) = clock.split_at(clock.find(['+', '-', 'Z']).unwrap_or(clock.len()));
        let clock = if clock.contains(',') { Cow::from(clock.replace(',', ".")) } else { clock.into() };
        let clock =
            ["%H:%M:%S%.f", "%H:%M"].iter().find_map(|form| NaiveTime::parse_from_str(clock.trim(), form).ok())?;
        Some(date.and_time(clock).and_utc().timestamp_micros() - offset(zone.trim())?)
    })
}

/// Whether a time that [`parse`] reads is spelt without an offset.
pub fn is_local(text: &str) -> bool {
    let clock = text.trim().get(10..).unwrap_or_default();
    parse(text).is_some() && !clock.contains(['+', '-', 'Z', 'z', 'U', 'G'])
}

/// Reads an offset such as `+02`, `+0200` or `+02:00`. No text and `Z` are UTC.
pub fn offset(zone: &str) -> Option<Micros> {
    let (sign, hours, minutes) = match *zone.as_bytes() {
        [] | [b'Z'] => return Some(0),
        [sign, a, b] => (sign, [a, b], *b"00"),
        [sign, a, b, c, d] | [sign, a, b, b':', c, d] => (sign, [a, b], [c, d]),
        _ => return None,
    };
    let minutes =
        number(&hours).filter(|&hours| hours < 24)? * 60 + number(&minutes).filter(|&minutes| minutes < 60)?;
    (sign != b'Z').then(|| Micros::from(minutes) * 60 * if sign == b'-' { -SECOND } else { SECOND })
}

pub fn from_millis(millis: f64) -> Option<Micros> {
    let micros = (millis.trunc() as i64).checked_mul(MILLISECOND)?.checked_add((millis.fract() * 1e3).round() as i64)?;
    calendar(micros).filter(|_| millis.is_finite()).map(|_| micros)
}

pub fn calendar(time: Micros) -> Option<DateTime<Utc>> {
    DateTime::from_timestamp_micros(time)
}

/// A day that the later month lacks becomes that month's last.
pub fn add_months(time: Micros, months: i32) -> Option<Micros> {
    let (time, count) = (calendar(time)?, Months::new(months.unsigned_abs()));
    let moved = if months < 0 { time.checked_sub_months(count) } else { time.checked_add_months(count) };
    moved.map(|time| time.timestamp_micros())
}

/// The date this many days after 1970 began, as `2026-01-31`.
pub fn format_date(days: i32) -> String {
    calendar(Micros::from(days).saturating_mul(DAY)).unwrap_or_default().date_naive().to_string()
}

/// RFC 3339 in UTC, with a fraction only where there is one.
pub fn format(time: Micros) -> String {
    calendar(time).unwrap_or_default().to_rfc3339_opts(SecondsFormat::AutoSi, true)
}

/// Appends a JSON string in RFC 3339, with 0, 3, 6 or 9 decimals.
pub fn write_json(time: DateTime<Utc>, out: &mut Vec<u8>) {
    let (date, clock) = (time.date_naive(), time.time());
    let (year @ 0..=9_999, nanos @ ..1_000_000_000) = (date.year(), clock.nanosecond()) else {
        return super::json::write_string(out, &time.to_rfc3339_opts(SecondsFormat::AutoSi, true));
    };
    let mut text = *b"\"0000-00-00T00:00:00.000000000";
    let mut put = |end: usize, digits: usize, mut number: u32| {
        for digit in text[end - digits..end].iter_mut().rev() {
            *digit += (number % 10) as u8;
            number /= 10;
        }
    };
    put(5, 4, year.cast_unsigned());
    for (end, number) in
        [(8, date.month()), (11, date.day()), (14, clock.hour()), (17, clock.minute()), (20, clock.second())]
    {
        put(end, 2, number);
    }
    put(30, 9, nanos);
    let length = match nanos {
        0 => 20,
        _ if nanos.is_multiple_of(1_000_000) => 24,
        _ if nanos.is_multiple_of(1_000) => 27,
        _ => 30,
    };
    out.extend_from_slice(&text[..length]);
    out.extend_from_slice(b"Z\"");
}

pub fn span(duration: std::time::Duration) -> Micros {
    duration.as_micros().try_into().unwrap_or(Micros::MAX)
}

/// The system clock. The engine and operators never call this: they are handed the time.
pub fn now() -> Micros {
    Utc::now().timestamp_micros()
}
