//! The function library: one table for each family.

pub(super) mod clock;
pub(super) mod definition;
mod flink;
mod general;
mod hash;
mod java_format;
mod number;
mod pattern;
mod text;
mod time_format;

use std::ops::RangeInclusive;

pub(super) use text::JOIN;

use super::constant::Constant;
use super::hints::unknown;
use super::operators::Arithmetic;
use super::pattern::Syntax;
use super::term::Term;
use super::value::{Fault, Value};
use super::zone::Zone;
use definition::{Function, MANY};
use headgate_data::event::Path;

/// Functions that become terms of their own, because they skip arguments or compile one.
const SPECIAL: [(&str, RangeInclusive<usize>); 9] = [
    ("coalesce", 1..=MANY),
    ("ifnull", 2..=2),
    ("if", 3..=3),
    ("mod", 2..=2),
    ("meta", 1..=1),
    ("regexp_like", 2..=2),
    ("regexp_matches", 2..=2),
    ("regexp_extract", 2..=3),
    ("regexp_replace", 3..=3),
];

/// No function of the user's may have one of these names. The list must not grow, since a new name may be one of theirs.
const RESERVED: [&[Function]; 5] = [text::ALL, number::ALL, clock::ALL, hash::ALL, general::ALL];

fn library() -> impl Iterator<Item = &'static Function> {
    RESERVED.into_iter().chain([general::REPLACEABLE, flink::ALL]).flatten()
}

pub fn is_reserved(name: &str) -> bool {
    RESERVED.into_iter().flatten().any(|function| function.names.contains(&name))
        || SPECIAL.iter().any(|(special, _)| *special == name)
}

pub fn names() -> impl Iterator<Item = &'static str> {
    let others = SPECIAL.map(|(name, _)| name).into_iter().chain(flink::ALIASES.map(|(name, _)| name));
    library().flat_map(|function| function.names.iter().copied()).chain(others)
}

/// A call of a built-in function.
pub fn call(name: &str, mut arguments: Vec<Term>) -> Result<Term, String> {
    let name = flink::ALIASES.iter().find(|(alias, _)| *alias == name).map_or(name, |(_, own)| own);
    let plain = library().find(|function| function.names.contains(&name));
    let special = || SPECIAL.into_iter().find(|(special, _)| *special == name).map(|(_, count)| count);
    let count = plain.map(|function| function.arguments.clone()).or_else(special);
    let count = count.ok_or_else(|| unknown("function", name, names()))?;
    if !count.contains(&arguments.len()) {
        let wanted = match count.into_inner() {
            (1, 1) => "1 argument".to_owned(),
            (least, most) if least == most => format!("{least} arguments"),
            (least, MANY) => format!("{least} or more arguments"),
            (least, most) => format!("{least} to {most} arguments"),
        };
        return Err(format!("`{name}` takes {wanted}, not {}", arguments.len()));
    }
    if let ("timestampadd" | "timestampdiff", [unit, ..]) = (name, &mut arguments[..])
        && let Term::Field(word) = unit
    {
        *unit = Term::text(&word.to_string());
    }
    check_constants(name, &arguments).map_err(|fault| format!("{name}: {fault}"))?;
    // A format that is written out is translated once, and not for each event.
    if let ("date_format", [_, format]) = (name, &mut arguments[..])
        && let Some(Ok(translated)) = format.constant_text().map(java_format::translate)
    {
        *format = Term::text(&translated);
        return call("strftime", arguments);
    }
    Ok(match (plain, name) {
        (Some(function), _) => Term::Call(function, arguments),
        (_, "coalesce" | "ifnull") => Term::Coalesce(arguments),
        (_, "if") => Term::Case { subject: None, arms: arguments },
        (_, "mod") => Term::Arithmetic(Arithmetic::Remainder, Box::new([arguments.remove(0), arguments.remove(0)])),
        (_, "meta") => match &arguments[0] {
            Term::Constant(Constant::Text(path)) => {
                Term::Metadata(Path::parse(path.strip_prefix('%').unwrap_or(path))?)
            }
            _ => return Err("`META` takes a name in quotes, such as META('kafka.key')".into()),
        },
        (_, "regexp_extract") => Term::Match(Syntax::Extract, arguments, None),
        (_, "regexp_replace") => Term::Match(Syntax::Replace, arguments, None),
        _ => Term::Match(Syntax::Search, arguments, None),
    })
}

/// Refuses a format, a unit, a zone or a path that is written out and would fail for every event.
fn check_constants(name: &str, arguments: &[Term]) -> Result<(), Fault> {
    let any_time = Value::Time(0);
    for (place, text) in arguments.iter().enumerate().filter_map(|(place, term)| Some((place, term.constant_text()?))) {
        match (name, place) {
            ("strftime" | "strptime", 1) => time_format::check(text)?,
            ("date_format" | "to_timestamp" | "to_date" | "unix_timestamp", 1) => _ = java_format::translate(text)?,
            ("strftime" | "strptime" | "date_trunc", 2) | ("convert_tz", 1 | 2) => _ = Zone::named(text)?,
            ("date_trunc", 0) => _ = clock::truncate(text, 0)?,
            ("date_part", 0) => _ = clock::part(text, any_time)?,
            ("date_diff" | "timestampdiff" | "timestampadd", 0) => _ = clock::difference(text, any_time, any_time)?,
            ("json_value" | "json_query" | "json_exists", 1) => _ = flink::json_path(text)?,
            _ => {}
        }
    }
    if name == "json_object" && arguments.len() % 2 == 1 {
        return Err("it takes names and values in turn, as in json_object('id', id)".into());
    }
    Ok(())
}
