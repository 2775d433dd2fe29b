//! Writes dates and times as JSON strings, with every digit. A value that is outside the calendar stays a number.

use chrono::{Datelike, NaiveDate};

use headgate_data::event::json;

const SECONDS_PER_DAY: i64 = 86_400;
const NANOS_PER_SECOND: i64 = 1_000_000_000;
/// The Julian day of 1970-01-01.
const JULIAN_EPOCH: i64 = 2_440_588;

#[derive(Clone, Copy)]
pub(crate) enum Unit {
    Millis,
    Micros,
    Nanos,
}

impl Unit {
    pub fn nanos(self) -> i64 {
        match self {
            Unit::Millis => 1_000_000,
            Unit::Micros => 1_000,
            Unit::Nanos => 1,
        }
    }

    /// A count of this unit as seconds and nanoseconds.
    fn split(self, count: i64) -> (i64, u32) {
        let per_second = NANOS_PER_SECOND / self.nanos();
        (count.div_euclid(per_second), (count.rem_euclid(per_second) * self.nanos()) as u32)
    }
}

pub(crate) fn write_date(out: &mut Vec<u8>, days: i64) {
    match date(days) {
        Some(date) => {
            out.push(b'"');
            push_date(out, date);
            out.push(b'"');
        }
        None => write_outlier(out, days, i32::MAX.into()),
    }
}

pub(crate) fn write_time(out: &mut Vec<u8>, count: i64, unit: Unit) {
    match unit.split(count) {
        (seconds @ 0..=SECONDS_PER_DAY, nanos) => {
            out.push(b'"');
            push_time(out, seconds as u32, nanos);
            out.push(b'"');
        }
        _ => json::write_integer(out, count),
    }
}

pub(crate) fn write_timestamp(out: &mut Vec<u8>, count: i64, unit: Unit, is_utc: bool) {
    let (seconds, nanos) = unit.split(count);
    if count.unsigned_abs() == i64::MAX as u64 || write_instant(out, seconds, nanos, is_utc).is_none() {
        write_outlier(out, count, i64::MAX);
    }
}

/// The timestamps of Spark, Hive and Impala. They are not counted in nanoseconds, which would end at the year 2262.
pub(crate) fn write_julian(out: &mut Vec<u8>, day: i32, nanos_of_day: i64) -> Option<()> {
    let (seconds, nanos) = Unit::Nanos.split(nanos_of_day);
    write_instant(out, (i64::from(day) - JULIAN_EPOCH) * SECONDS_PER_DAY + seconds, nanos, true)
}

/// DuckDB writes infinity as the highest value.
fn write_outlier(out: &mut Vec<u8>, count: i64, highest: i64) {
    match count {
        _ if count == highest => json::write_string(out, "infinity"),
        _ if count == -highest => json::write_string(out, "-infinity"),
        _ => json::write_integer(out, count),
    }
}

pub(crate) fn write_instant(out: &mut Vec<u8>, seconds: i64, nanos: u32, is_utc: bool) -> Option<()> {
    let date = date(seconds.div_euclid(SECONDS_PER_DAY))?;
    out.push(b'"');
    push_date(out, date);
    out.push(b'T');
    push_time(out, seconds.rem_euclid(SECONDS_PER_DAY) as u32, nanos);
    out.extend_from_slice(if is_utc { b"Z\"" } else { b"\"" });
    Some(())
}

fn date(days: i64) -> Option<NaiveDate> {
    NaiveDate::from_epoch_days(days.try_into().ok()?)
}

fn push_date(out: &mut Vec<u8>, date: NaiveDate) {
    let Ok(year @ ..=9_999) = u32::try_from(date.year()) else {
        return out.extend_from_slice(date.to_string().as_bytes());
    };
    push_digits::<4>(out, year);
    for part in [date.month(), date.day()] {
        out.push(b'-');
        push_digits::<2>(out, part);
    }
}

fn push_time(out: &mut Vec<u8>, seconds: u32, nanos: u32) {
    push_digits::<2>(out, seconds / 3_600);
    for part in [seconds / 60 % 60, seconds % 60] {
        out.push(b':');
        push_digits::<2>(out, part);
    }
    if nanos > 0 {
        out.push(b'.');
        push_digits::<9>(out, nanos);
        while out.ends_with(b"000") {
            out.truncate(out.len() - 3);
        }
    }
}

fn push_digits<const COUNT: usize>(out: &mut Vec<u8>, mut number: u32) {
    let mut digits = [b'0'; COUNT];
    for digit in digits.iter_mut().rev() {
        *digit += (number % 10) as u8;
        number /= 10;
    }
    out.extend_from_slice(&digits);
}
