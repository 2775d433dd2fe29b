//! Time functions. They work in UTC, unless they are given a zone.

use chrono::{DateTime, Datelike, NaiveDate, NaiveTime, Timelike, Utc};

use super::definition::{Function, function};
use super::time_format;
use crate::expr::zone::Zone;
use crate::expr::{Fault, Kind, Scope, Value};
use headgate_data::event::time::{self, DAY, MILLISECOND, Micros, SECOND};

pub(super) const ALL: &[Function] = &[
    function(&["now", "current_timestamp", "proctime"], 0..=0, |_, scope| Ok(Value::Time(scope.now)))
        .giving(Kind::Timestamp),
    function(&["epoch_ms"], 1..=1, |args, _| match args[0] {
        Value::Interval(length) => Ok(Value::Int(length / MILLISECOND)),
        time => Ok(Value::Int(time.time()?.div_euclid(MILLISECOND))),
    }),
    function(&["from_unixtime"], 1..=1, |args, _| from_epoch(args[0], 1e3)).giving(Kind::Timestamp),
    function(&["date_trunc"], 2..=3, |args, scope| {
        let (unit, time) = (args[0].string()?, args[1].time()?);
        let Some(zone) = Zone::of(args.get(2), scope)? else { return truncate(unit, time).map(Value::Time) };
        let offset = zone.offset_at(time)?;
        let local = truncate(unit, time + offset)?;
        // An hour that comes twice is two hours, so a short unit keeps the time's own offset.
        let is_short = unit_length(unit).is_some_and(|length| length < DAY);
        Ok(Value::Time(if is_short { local - offset } else { zone.instant_of(local)? }))
    })
    .giving(Kind::Timestamp),
    function(&["date_part"], 2..=2, |args, _| part(args[0].string()?, args[1])),
    function(&["date_diff"], 3..=3, |args, _| difference(args[0].string()?, args[1], args[2]).map(Value::Int)),
    function(&["strftime"], 2..=3, |args, scope| {
        let (time, format, zone) = (calendar(args[0])?, args[1].string()?, Zone::of(args.get(2), scope)?);
        let mut written = Ok(());
        let text = scope.text(|out| written = time_format::write(time, zone.as_ref(), format, out));
        written.map(|()| Value::Text(text))
    }),
    function(&["strptime"], 2..=3, |args, scope| {
        time_format::read(args[0].string()?, args[1].string()?, Zone::of(args.get(2), scope)?.as_ref()).map(Value::Time)
    })
    .giving(Kind::Timestamp),
];

/// `AT TIME ZONE`. A time with no offset is on the zone's clocks, and becomes an instant. An instant becomes such a time.
pub(in crate::expr) const AT_TIME_ZONE: Function = function(&["AT TIME ZONE"], 2..=2, |args, scope| {
    let (time, zone) = (args[0].time()?, Zone::of(args.get(1), scope)?.ok_or("it needs a zone")?);
    match args[0] {
        Value::Text(text) if time::is_local(text) => zone.instant_of(time).map(Value::Time),
        Value::Date(_) => zone.instant_of(time).map(Value::Time),
        _ => Ok(local_text(time + zone.offset_at(time)?, scope)),
    }
})
.giving(Kind::Timestamp);

/// What `TRY_CAST` becomes before `AT TIME ZONE`: a value that reads as a time stays as it is.
pub(in crate::expr) const TIME_OR_NULL: Function =
    function(&["TRY_CAST"], 1..=1, |args, _| Ok(if args[0].time().is_ok() { args[0] } else { Value::Null }));

fn local_text(local: Micros, scope: &Scope) -> Value<'_> {
    Value::Text(scope.show(time::format(local).trim_end_matches('Z')))
}

/// The time that is this many units after 1970, where a unit is `millis` long.
pub(super) fn from_epoch(count: Value, millis: f64) -> Result<Value<'static>, Fault> {
    let unit = if millis == 1e3 { "a time in seconds" } else { "a time" };
    time::from_millis(count.float()? * millis).map(Value::Time).ok_or_else(|| count.is_not(unit))
}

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

/// The months in a unit that has no fixed length.
pub(in crate::expr) fn unit_months(text: &str) -> Option<u32> {
    [("month", 1), ("quarter", 3), ("year", 12)].into_iter().find(|(unit, _)| is_unit(text, unit)).map(|(_, n)| n)
}

pub(super) fn unknown_unit(unit: &str) -> Fault {
    Value::Text(unit).is_not("a unit of time that this function takes")
}

pub(super) fn calendar(value: Value) -> Result<DateTime<Utc>, Fault> {
    time::calendar(value.time()?).ok_or_else(|| value.is_not("a time"))
}

/// The whole units that have passed.
pub(super) fn difference(unit: &str, from: Value, to: Value) -> Result<i64, Fault> {
    if let Some(length) = unit_length(unit) {
        return Ok(to.time()?.checked_sub(from.time()?).ok_or("the time is out of range")? / length);
    }
    let length = unit_months(unit).ok_or_else(|| unknown_unit(unit))?;
    let (from, to) = (calendar(from)?, calendar(to)?);
    let (first, last) = (from.min(to), from.max(to));
    let begun = (last.year() - first.year()) * 12 + last.month() as i32 - first.month() as i32;
    let is_partial = time::add_months(first.timestamp_micros(), begun).is_none_or(|end| end > last.timestamp_micros());
    let whole = i64::from(begun - i32::from(is_partial)) / i64::from(length);
    Ok(if to < from { -whole } else { whole })
}

pub(super) fn truncate(unit: &str, time: Micros) -> Result<Micros, Fault> {
    if let Some(length) = unit_length(unit) {
        // 1970 began on a Thursday, and weeks begin on Monday.
        return Ok(time - (time + 3 * DAY).rem_euclid(length));
    }
    let months = unit_months(unit).ok_or_else(|| unknown_unit(unit))?;
    let date = calendar(Value::Time(time))?;
    let first = NaiveDate::from_ymd_opt(date.year(), date.month0() / months * months + 1, 1);
    Ok(first.ok_or("the time is out of range")?.and_time(NaiveTime::MIN).and_utc().timestamp_micros())
}

pub(super) fn part(unit: &str, value: Value) -> Result<Value<'static>, Fault> {
    type Part = fn(DateTime<Utc>) -> i64;
    const PARTS: [(&str, Part); 11] = [
        ("hour", |time| time.hour().into()),
        ("minute", |time| time.minute().into()),
        ("second", |time| time.second().into()),
        ("year", |time| time.year().into()),
        ("quarter", |time| time.quarter().into()),
        ("month", |time| time.month().into()),
        ("week", |time| time.iso_week().week().into()),
        ("day", |time| time.day().into()),
        ("dow", |time| time.weekday().num_days_from_sunday().into()),
        ("doy", |time| time.ordinal().into()),
        ("millisecond", |time| (time.second() * 1_000 + time.timestamp_subsec_millis()).into()),
    ];
    if is_unit(unit, "epoch") {
        let micros = if let Value::Interval(length) = value { length } else { value.time()? };
        return Ok(if micros % SECOND == 0 { Value::Int(micros / SECOND) } else { Value::Float(micros as f64 / 1e6) });
    }
    let (_, part) = PARTS.into_iter().find(|(name, _)| is_unit(unit, name)).ok_or_else(|| unknown_unit(unit))?;
    Ok(Value::Int(part(calendar(value)?)))
}
