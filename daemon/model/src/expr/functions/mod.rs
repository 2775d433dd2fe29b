//! The function library: one table for each family.

pub(super) mod clock;
mod general;
mod hash;
mod number;
pub(super) mod pattern;
mod text;

use std::ops::RangeInclusive;

pub(super) use text::JOIN;

use super::operators::Arithmetic;
use super::term::{Constant, Term};
use super::{Fault, Scope, Value};
use headgate_data::event::Path;
use headgate_data::event::time::Micros;
use pattern::Syntax;

type Body = for<'a> fn(&[Value<'a>], &'a Scope) -> Result<Value<'a>, Fault>;

const MANY: usize = usize::MAX;

pub struct Function {
    names: &'static [&'static str],
    arguments: RangeInclusive<usize>,
    /// Most functions give NULL, without running, when an argument is NULL.
    takes_null: bool,
    body: Body,
}

const fn function(names: &'static [&'static str], arguments: RangeInclusive<usize>, body: Body) -> Function {
    Function { names, arguments, takes_null: false, body }
}

/// A function that the user has defined.
pub trait Custom: Send + Sync {
    fn name(&self) -> &str;

    /// Appends the JSON text of its value, on one line.
    fn call(&self, arguments: &[Value], now: Micros, out: &mut Vec<u8>) -> Result<(), String>;
}

impl Function {
    pub fn name(&self) -> &'static str {
        self.names[0]
    }

    const fn taking_null(mut self) -> Function {
        self.takes_null = true;
        self
    }

    #[inline]
    pub fn run<'a>(&self, arguments: &[Value<'a>], scope: &'a Scope) -> Result<Value<'a>, Fault> {
        if !self.takes_null && arguments.iter().any(|argument| argument.is_null()) {
            return Ok(Value::Null);
        }
        (self.body)(arguments, scope).map_err(|fault| format!("{}: {fault}", self.names[0]).into())
    }
}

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
    let count = count.ok_or_else(|| super::unknown("function", name, names()))?;
    if !count.contains(&arguments.len()) {
        let wanted = match count.into_inner() {
            (1, 1) => "1 argument".to_owned(),
            (least, most) if least == most => format!("{least} arguments"),
            (least, MANY) => format!("{least} or more arguments"),
            (least, most) => format!("{least} to {most} arguments"),
        };
        return Err(format!("`{name}` takes {wanted}, not {}", arguments.len()));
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

/// Refuses to build a text that no event could hold.
fn check_length(length: usize) -> Result<(), Fault> {
    if length > headgate_data::codec::MAX_EVENT_SIZE {
        Err("the result would be larger than 16 MiB".into())
    } else {
        Ok(())
    }
}
