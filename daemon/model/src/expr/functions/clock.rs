//! Time functions, all in UTC.

use chrono::{DateTime, Datelike, NaiveDate, NaiveTime, Timelike, Utc};

use super::definition::{Function, function};
use super::time_format;
use crate::expr::{Fault, Value};
use headgate_data::event::time::{self, MILLISECOND, Micros, SECOND};

const DAY: Micros = 86_400 * SECOND;

pub(super) const ALL: &[Function] = &[
    function(&["now", "current_timestamp", "proctime"], 0..=0, |_, scope| Ok(Value::Time(scope.now))),
    function(&["epoch_ms"], 1..=1, |args, _| match args[0] {
        Value::Interval(length) => Ok(Value::Int(length / MILLISECOND)),
        time => Ok(Value::Int(time.time()?.div_euclid(MILLISECOND))),
    }),
    function(&["from_unixtime"], 1..=1, |args, _| {
        time::from_millis(args[0].float()? * 1e3).map(Value::Time).ok_or_else(|| args[0].is_not("a time in seconds"))
    }),
    function(&["date_trunc"], 2..=2, |args, _| truncate(args[0].string()?, args[1])),
    function(&["date_part"], 2..=2, |args, _| part(args[0].string()?, args[1])),
    function(&["date_diff"], 3..=3, |args, _| {
        let unit = args[0].string()?;
        Ok(Value::Int((args[2].time()? - args[1].time()?) / unit_length(unit).ok_or_else(|| unknown_unit(unit))?))
    }),
    function(&["strftime"], 2..=2, |args, scope| {
        let time = calendar(args[0])?;
        let format = args[1].string()?;
        let mut written = Ok(());
        let text = scope.text(|out| written = time_format::write(time, format, out));
        written.map(|()| Value::Text(text))
    }),
    function(&["strptime"], 2..=2, |args, _| time_format::read(args[0].string()?, args[1].string()?).map(Value::Time)),
];

fn is_unit(text: &str, unit: &str) -> bool {
    text.strip_suffix(['s', 'S']).unwrap_or(text).eq_ignore_ascii_case(unit)
}

pub fn unit_length(text: &str) -> Option<Micros> {
    let units = [
        ("millisecond", MILLISECOND),
        ("second", SECOND),
        ("minute", 60 * SECOND),
        ("hour", 3_600 * SECOND),
        ("day", DAY),
        ("week", 7 * DAY),
    ];
    units.into_iter().find(|(unit, _)| is_unit(text, unit)).map(|(_, length)| length)
}

fn unknown_unit(unit: &str) -> Fault {
    Value::Text(unit).is_not("a unit of time that this function takes")
}

fn calendar(value: Value) -> Result<DateTime<Utc>, Fault> {
    time::calendar(value.time()?).ok_or_else(|| value.is_not("a time"))
}

fn truncate(unit: &str, value: Value) -> Result<Value<'static>, Fault> {
    if let Some(length) = unit_length(unit) {
        // 1970 began on a Thursday, and weeks begin on Monday.
        let time = value.time()?;
        return Ok(Value::Time(time - (time + 3 * DAY).rem_euclid(length)));
    }
    let months = [("month", 1), ("quarter", 3), ("year", 12)].into_iter().find(|(name, _)| is_unit(unit, name));
    let (_, months) = months.ok_or_else(|| unknown_unit(unit))?;
    let time = calendar(value)?;
    let first = NaiveDate::from_ymd_opt(time.year(), time.month0() / months * months + 1, 1)
        .ok_or_else(|| value.is_not("a time"))?;
    Ok(Value::Time(first.and_time(NaiveTime::MIN).and_utc().timestamp_micros()))
}

fn part(unit: &str, value: Value) -> Result<Value<'static>, Fault> {
    let time = calendar(value)?;
    let parts: [(&str, i64); 12] = [
        ("year", time.year().into()),
        ("quarter", time.quarter().into()),
        ("month", time.month().into()),
        ("week", time.iso_week().week().into()),
        ("day", time.day().into()),
        ("dow", time.weekday().num_days_from_sunday().into()),
        ("doy", time.ordinal().into()),
        ("hour", time.hour().into()),
        ("minute", time.minute().into()),
        ("second", time.second().into()),
        ("millisecond", (time.second() * 1_000 + time.timestamp_subsec_millis()).into()),
        ("epoch", time.timestamp()),
    ];
    parts
        .into_iter()
        .find(|(name, _)| is_unit(unit, name))
        .map(|(_, part)| Value::Int(part))
        .ok_or_else(|| unknown_unit(unit))
}
