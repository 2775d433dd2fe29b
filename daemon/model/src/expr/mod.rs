//! SQL expressions over events: parsed once, then bound to the variables' values each time that those change.

mod cast;
mod constant;
mod decimal;
mod declare;
pub mod dialect;
mod eval;
mod functions;
mod hints;
mod kind;
mod lookup;
mod lower;
mod operators;
mod pattern;
mod scope;
mod selection;
mod signature;
mod term;
#[cfg(test)]
mod tests;
mod value;
mod warnings;
mod zone;

use std::collections::BTreeSet;
use std::sync::Arc;

pub use cast::{BARE_DECIMAL, Type, cast};
pub use constant::Constant;
pub use decimal::Decimal;
pub use dialect::is_variable_name;
pub use eval::Row;
pub use functions::clock::unit_length;
pub use functions::definition::Custom;
pub use functions::{call, is_reserved as is_reserved_function, names as function_names};
pub use hints::{bad_pattern, nearest, unknown};
pub use kind::Kind;
pub use lower::{Calls, find_table, lower};
pub use operators::{Arithmetic, Comparison, order};
pub use pattern::Syntax;
pub use scope::Scope;
pub use term::{Lookup, Term};
pub use value::{Fault, Value};

use crate::lookup::TableSet;
use headgate_data::event::Event;

/// An expression whose `$name`s have no values yet.
pub struct Parsed {
    term: Term,
    pub variables: BTreeSet<String>,
}

/// An expression that is ready to run.
pub struct Expression(Term);

impl Parsed {
    pub fn new(text: &str) -> Result<Parsed, String> {
        Parsed::with_tables(text, &TableSet::default())
    }

    /// Parses an expression that may read these tables.
    pub fn with_tables(text: &str, mut tables: &TableSet) -> Result<Parsed, String> {
        let mut variables = BTreeSet::new();
        let term = lower::lower(&dialect::parse(text)?, &mut variables, &mut tables)?;
        // Faults that no variable causes, such as a bad regular expression, show now.
        term.clone().bind(&|_| None)?;
        Ok(Parsed { term, variables })
    }

    /// Adds the tables that the expression reads to `tables`.
    pub fn note_tables(&self, tables: &mut TableSet) {
        self.term.clone().note_tables(tables);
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

    /// The expression's value, if it is just a literal or a variable.
    pub fn constant(&self) -> Option<Value<'_>> {
        if let Term::Constant(constant) = &self.0 { Some(constant.value()) } else { None }
    }

    /// Whether the expression is true, as opposed to false or NULL.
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
