//! SQL expressions over events: parsed once, then bound to the variables' values each time that those change.

mod cast;
pub mod dialect;
mod eval;
mod functions;
mod lower;
mod operators;
mod signature;
mod term;
#[cfg(test)]
mod tests;
mod value;
mod warnings;

use std::collections::BTreeSet;
use std::sync::Arc;

pub use cast::Type;
pub use eval::{Row, Scope};
pub use functions::clock::unit_length;
pub use functions::pattern::Syntax;
pub use functions::{Custom, names as function_names};
pub use lower::{Calls, lower};
pub use operators::{Arithmetic, Comparison, order};
pub use term::{Constant, Term};
pub use value::{Fault, Value};

use headgate_data::event::{Event, json};

/// An expression whose `$name`s have no values yet.
pub struct Parsed {
    term: Term,
    pub variables: BTreeSet<String>,
}

/// An expression that is ready to run.
pub struct Expression(Term);

impl Parsed {
    pub fn new(text: &str) -> Result<Parsed, String> {
        let mut variables = BTreeSet::new();
        let term = lower::lower(&dialect::parse(text)?, &mut variables, &mut ())?;
        // Faults that no variable causes, such as a bad regular expression, show now.
        term.clone().bind(&|_| None)?;
        Ok(Parsed { term, variables })
    }

    pub fn bind(&self, lookup: &dyn Fn(&str) -> Option<Arc<serde_json::Value>>) -> Result<Expression, String> {
        let mut term = self.term.clone();
        term.bind(lookup)?;
        Ok(Expression(term))
    }
}

impl Expression {
    #[inline]
    pub fn value<'a>(&'a self, event: Event<'a>, scope: &'a Scope) -> Result<Value<'a>, Fault> {
        self.0.value(&Row::new(event, scope))
    }

    pub fn into_term(self) -> Term {
        self.0
    }

    /// Its value, if it is just a literal or a variable.
    pub fn constant(&self) -> Option<Value<'_>> {
        if let Term::Constant(constant) = &self.0 { Some(constant.value()) } else { None }
    }

    /// Whether it is true, as opposed to false or NULL.
    #[inline]
    pub fn holds(&self, event: Event, scope: &Scope) -> Result<bool, Fault> {
        self.0.holds(&Row::new(event, scope))
    }

    /// Appends the value as JSON. A field that is merely copied keeps its spelling.
    #[inline]
    pub fn write_json(&self, event: Event, scope: &Scope, out: &mut Vec<u8>) -> Result<(), Fault> {
        self.0.write_json(&Row::new(event, scope), out)
    }
}

/// What other pipeline daemons call our options.
const FROM_ELSEWHERE: [(&str, &str); 11] = [
    ("format", "codec"),
    ("topic", "topics"),
    ("include", "path"),
    ("inputs", "from"),
    ("condition", "where"),
    ("bootstrap_servers", "brokers"),
    ("group_id", "group"),
    ("address", "listen"),
    ("uri", "url"),
    ("encoding", "codec"),
    ("decoding", "codec"),
];

pub fn unknown<'a>(what: &str, name: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    let known = Vec::from_iter(known.into_iter().collect::<indexmap::IndexSet<_>>());
    let shown = json::excerpt(name);
    let likeness = |other: &str| strsim::jaro_winkler(&shown.to_lowercase(), &other.to_lowercase());
    let nearest = known.iter().max_by(|a, b| likeness(a).total_cmp(&likeness(b)));
    let translation = FROM_ELSEWHERE.iter().find(|(theirs, ours)| *theirs == name && known.contains(ours));
    let hint = match nearest {
        _ if let Some((_, ours)) = translation => format!("; did you mean `{ours}`?"),
        Some(nearest) if likeness(nearest) >= 0.8 || strsim::levenshtein(&shown, nearest) == 1 => {
            format!("; did you mean `{nearest}`?")
        }
        Some(only) if known.len() == 1 => format!("; there is only `{only}`"),
        Some(nearest) if known.len() > 16 => format!("; the nearest is `{nearest}`"),
        Some(_) => format!("; expected one of `{}`", known.join("`, `")),
        None => String::new(),
    };
    format!("unknown {what} `{shown}`{hint}")
}

/// The library's own text draws the pattern over several lines, and ends with the reason.
pub fn bad_pattern(error: &regex::Error) -> String {
    format!(
        "not a valid pattern: {}",
        error.to_string().lines().last().unwrap_or_default().trim_start_matches("error: ")
    )
}

pub fn is_variable_name(name: &str) -> bool {
    name.starts_with(|first: char| first.is_alphabetic() || first == '_')
        && name.chars().all(|letter| letter.is_alphanumeric() || letter == '_')
}
