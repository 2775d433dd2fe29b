//! The functions that Flink SQL has under names of its own.

use super::clock::{self, from_epoch, part};
use super::definition::{Function, function};
use super::{java_format, time_format};
use crate::expr::cast::{Type, cast};
use crate::expr::zone::Zone;
use crate::expr::{Arithmetic, Fault, Kind, Scope, Value};
use headgate_data::event::time::{Micros, SECOND};
use headgate_data::event::{Scanner, Step};

pub(super) const ALL: &[Function] = &[
    function(&["year"], 1..=1, |args, _| part("year", args[0])),
    function(&["quarter"], 1..=1, |args, _| part("quarter", args[0])),
    function(&["month"], 1..=1, |args, _| part("month", args[0])),
    function(&["week"], 1..=1, |args, _| part("week", args[0])),
    function(&["dayofyear"], 1..=1, |args, _| part("doy", args[0])),
    function(&["dayofmonth", "day"], 1..=1, |args, _| part("day", args[0])),
    function(&["dayofweek"], 1..=1, |args, _| Arithmetic::Add.apply(part("dow", args[0])?, Value::Int(1))),
    function(&["hour"], 1..=1, |args, _| part("hour", args[0])),
    function(&["minute"], 1..=1, |args, _| part("minute", args[0])),
    function(&["second"], 1..=1, |args, _| part("second", args[0])),
    function(&["date_format"], 2..=2, |args, scope| {
        let (time, format) = (clock::calendar(args[0])?, java_format::translate(args[1].string()?)?);
        let mut written = Ok(());
        let text = scope.text(|out| written = time_format::write(time, None, &format, out));
        written.map(|()| Value::Text(text))
    }),
    function(&["to_timestamp"], 1..=2, |args, _| match args {
        [number @ (Value::Int(_) | Value::Float(_) | Value::Decimal(_))] => from_epoch(*number, 1e3),
        _ => read_time(args).map(Value::Time),
    })
    .giving(Kind::Timestamp),
    function(&["to_timestamp_ltz"], 1..=2, |args, _| match args.get(1).map_or(Ok(3), |digits| digits.integer())? {
        0 => from_epoch(args[0], 1e3),
        3 => from_epoch(args[0], 1.0),
        6 => clock::calendar(Value::Time(args[0].integer()?)).map(|time| Value::Time(time.timestamp_micros())),
        _ => Err("the precision is 0 for seconds, 3 for milliseconds, or 6 for microseconds".into()),
    })
    .giving(Kind::Timestamp),
    function(&["to_date"], 1..=2, |args, scope| cast(Value::Time(read_time(args)?), Type::Date, scope))
        .giving(Kind::Date),
    function(&["unix_timestamp"], 0..=2, |args, scope| {
        Ok(Value::Int(if args.is_empty() { scope.now } else { read_time(args)? }.div_euclid(SECOND)))
    }),
    function(&["timestampdiff"], 3..=3, |args, _| {
        clock::difference(args[0].string()?, args[1], args[2]).map(Value::Int)
    }),
    function(&["timestampadd"], 3..=3, |args, _| {
        let unit = args[0].string()?;
        let months = || clock::unit_months(unit).map(|months| Value::Months(months as i32));
        let one = clock::unit_length(unit).map(Value::Interval).or_else(months);
        let length = Arithmetic::Multiply.apply(one.ok_or_else(|| clock::unknown_unit(unit))?, args[1])?;
        Arithmetic::Add.apply(Value::Time(args[2].time()?), length)
    })
    .giving(Kind::Timestamp),
    function(&["convert_tz"], 3..=3, |args, scope| {
        let (from, to) = (Zone::named(args[1].string()?)?, Zone::named(args[2].string()?)?);
        let instant = from.instant_of(args[0].time()?)?;
        let local = clock::calendar(Value::Time(instant + to.offset_at(instant)?))?;
        Ok(Value::Text(scope.show(local.format("%F %T"))))
    }),
    function(&["split_index"], 3..=3, |args, _| {
        let mut parts = args[0].string()?.split(super::text::separator(args[1])?);
        Ok(usize::try_from(args[2].integer()?).ok().and_then(|place| parts.nth(place)).map_or(Value::Null, Value::Text))
    }),
    function(&["locate"], 2..=2, |args, _| super::text::position(args[1], args[0])),
    function(&["json_value"], 2..=2, |args, scope| match json_at(args[0], args[1].string()?, scope)? {
        None | Some([b'{' | b'[' | b'n', ..]) => Ok(Value::Null),
        Some(text @ [b'"', ..]) => Ok(Value::of_json(text, scope)),
        Some(text) => Ok(Value::Text(str::from_utf8(text).unwrap_or_default())),
    }),
    function(&["json_query"], 2..=2, |args, scope| match json_at(args[0], args[1].string()?, scope)? {
        Some(text @ [b'{' | b'[', ..]) => Ok(Value::Text(str::from_utf8(text).unwrap_or_default())),
        _ => Ok(Value::Null),
    }),
    function(&["json_exists"], 2..=2, |args, scope| {
        Ok(Value::Bool(json_at(args[0], args[1].string()?, scope)?.is_some()))
    }),
];

/// Other names for functions of the library, each with the name that the library has.
pub(super) const ALIASES: [(&str, &str); 6] = [
    ("character_length", "length"),
    ("startswith", "starts_with"),
    ("endswith", "ends_with"),
    ("regexp", "regexp_like"),
    ("json_array", "array"),
    ("nvl", "ifnull"),
];

/// Reads the first argument as a time, in the Java format that the second may give.
fn read_time(args: &[Value]) -> Result<Micros, Fault> {
    match args.get(1) {
        Some(format) => time_format::read(args[0].string()?, &java_format::translate(format.string()?)?, None),
        None => args[0].time(),
    }
}

/// The JSON at a path of a document, which is an object, a list or their text. Text that is not JSON has nothing there.
fn json_at<'a>(document: Value<'a>, path: &str, scope: &'a Scope) -> Result<Option<&'a [u8]>, Fault> {
    let steps = json_path(path)?;
    let text = document.text(scope)?.as_bytes().trim_ascii();
    if matches!(document, Value::Text(_)) && Scanner::default().validate(text).is_err() {
        return Ok(None);
    }
    Ok(steps.iter().try_fold(text, |value, step| step.follow(value)))
}

/// Reads a path such as `$.items[0]['unit price']`.
pub(super) fn json_path(path: &str) -> Result<Vec<Step>, Fault> {
    let invalid = || Value::Text(path).is_not("a path such as $.items[0].name, with no wildcard or filter");
    let mut rest = path.trim().trim_start_matches("lax ").strip_prefix('$').ok_or_else(invalid)?;
    let mut steps = Vec::new();
    while !rest.is_empty() {
        let quoted = [("['", "']"), ("[\"", "\"]"), (".\"", "\"")];
        let step;
        (step, rest) = if let Some((name, after)) =
            quoted.iter().find_map(|(open, close)| rest.strip_prefix(open)?.split_once(close))
        {
            (Step::Key(name.into()), after)
        } else if let Some((index, after)) = rest.strip_prefix('[').and_then(|inside| inside.split_once(']')) {
            (Step::Index(index.trim().parse().map_err(|_| invalid())?), after)
        } else {
            let named = rest.strip_prefix('.').ok_or_else(invalid)?;
            let (name, after) = named.split_at(named.find(['.', '[']).unwrap_or(named.len()));
            (Step::Key(Some(name).filter(|name| !["", "*"].contains(name)).ok_or_else(invalid)?.into()), after)
        };
        steps.push(step);
    }
    Ok(steps)
}
