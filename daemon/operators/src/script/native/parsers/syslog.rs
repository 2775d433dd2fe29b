//! `parse_syslog`. It uses the library that VRL uses, and borrows the fields where VRL copies them.

use bumpalo::collections::Vec as ArenaVec;
use chrono::{Datelike, Utc};
use syslog_loose::{ProcId, Protocol, Variant};

use crate::script::native::value::{Stop, Value, sorted};
use headgate_model::expr::Scope;

/// The present year and month, read once for each batch. VRL takes them from the wall clock, and not from the engine's.
#[derive(Default)]
pub(super) struct Calendar(Option<(i32, u32)>);

pub(super) fn parse<'e>(text: &'e str, calendar: &mut Calendar, scope: &'e Scope) -> Result<Value<'e>, Stop> {
    let (year, present_month) = *calendar.0.get_or_insert_with(|| {
        let today = Utc::now();
        (today.year(), today.month())
    });
    // An old-style time has no year. One from December that is read in January is from the year before.
    let year_of = |(month, ..): syslog_loose::IncompleteDate| year - i32::from(present_month == 1 && month == 12);
    let parsed = syslog_loose::parse_message_with_year_exact_tz(text, year_of, Some(Utc), Variant::Either);
    let parsed = parsed.map_err(|_| Stop::Error)?;
    let process = parsed.procid.map(|id| match id {
        ProcId::PID(number) => Value::Int(number.into()),
        ProcId::Name(name) => Value::Text(name),
    });
    let version = if let Protocol::RFC5424(number) = parsed.protocol { Some(Value::Int(number.into())) } else { None };
    let fields = [
        ("appname", parsed.appname.map(Value::Text)),
        ("facility", parsed.facility.map(|facility| Value::Text(facility.as_str()))),
        ("hostname", parsed.hostname.map(Value::Text)),
        ("message", Some(Value::Text(parsed.msg))),
        ("msgid", parsed.msgid.map(Value::Text)),
        ("procid", process),
        ("severity", parsed.severity.map(|severity| Value::Text(severity.as_str()))),
        ("timestamp", parsed.timestamp.map(|time| Value::Time(time.to_utc()))),
        ("version", version),
    ];
    let mut members = ArenaVec::with_capacity_in(fields.len() + parsed.structured_data.len(), scope.arena());
    members.extend(fields.into_iter().filter_map(|(name, value)| Some((name, value?))));
    if parsed.structured_data.is_empty() {
        return Ok(Value::Object(members.into_bump_slice()));
    }
    for element in &parsed.structured_data {
        let parameters = element.params().map(|(name, value)| (*name, Value::Text(scope.arena().alloc_str(&value))));
        members.push((element.id, Value::Object(sorted(ArenaVec::from_iter_in(parameters, scope.arena())))));
    }
    Ok(Value::Object(sorted(members)))
}
