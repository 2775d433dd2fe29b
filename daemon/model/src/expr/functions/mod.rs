//! The function library: one table for each family.

pub(super) mod clock;
pub(super) mod definition;
mod general;
mod hash;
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

fn library() -> impl Iterator<Item = &'static Function> {
    [text::ALL, number::ALL, clock::ALL, hash::ALL, general::ALL].into_iter().flatten()
}

pub fn names() -> impl Iterator<Item = &'static str> {
    library().flat_map(|function| function.names.iter().copied()).chain(SPECIAL.map(|(name, _)| name))
}

pub(super) fn call(name: &str, mut arguments: Vec<Term>) -> Result<Term, String> {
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
    if let ("strftime" | "strptime", [_, Term::Constant(Constant::Text(format))]) = (name, &arguments[..]) {
        time_format::check(format).map_err(|fault| format!("{name}: {fault}"))?;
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
