//! The compiled form of an expression, and binding variables into it.

use std::collections::HashSet;
use std::sync::Arc;

use regex::Regex;

use super::cast::Type;
use super::constant::Constant;
use super::functions::definition::{Custom, Function};
use super::kind::Kind;
use super::operators::{Arithmetic, Comparison};
use super::pattern::Syntax;
use super::value::Value;
use crate::lookup::{Field, Table, TableSet};
use headgate_data::event::Path;

#[derive(Clone)]
pub enum Term {
    Constant(Constant),
    /// Only before binding.
    Variable(String),
    Field(Path),
    /// The whole event, as an object.
    Event,
    Metadata(Path),
    /// A value that is given with the row, such as an aggregate.
    Slot(usize),
    Index(Box<[Term; 2]>),
    Not(Box<Term>),
    /// AND when `stops_at` is false, OR when it is true.
    Logic {
        stops_at: bool,
        terms: Vec<Term>,
    },
    IsNull(Box<Term>),
    Compare(Comparison, Box<[Term; 2]>),
    Distinct(Box<[Term; 2]>),
    Arithmetic(Arithmetic, Box<[Term; 2]>),
    /// The value and then the candidates, with those as a set if all are constant strings.
    In(Vec<Term>, Option<Arc<HashSet<Box<str>>>>),
    /// Conditions and results in turn, and the fallback last. With a subject, conditions are values to equal it.
    Case {
        subject: Option<Box<Term>>,
        arms: Vec<Term>,
    },
    Coalesce(Vec<Term>),
    Cast {
        term: Box<Term>,
        to: Type,
        or_null: bool,
    },
    Call(&'static Function, Vec<Term>),
    Custom(Arc<dyn Custom>, Vec<Term>),
    /// A function whose second argument is a pattern, compiled here if it is constant.
    Match(Syntax, Vec<Term>, Option<Regex>),
    Lookup(Box<Lookup>),
    /// A term whose value is known to be of this kind, which its JSON does not show.
    Declared(Kind, Box<Term>),
    /// A comparison whose operands count as times if all of them read as such.
    AsTimes(Box<Term>),
}

/// A call of `lookup`.
#[derive(Clone)]
pub struct Lookup {
    pub table: Arc<Table>,
    /// The key, and then the field's name if the call has one.
    pub arguments: Vec<Term>,
    /// The field, parsed here if its name is constant.
    pub field: Option<Field>,
}

impl Term {
    pub const NULL: Term = Term::Constant(Constant::Plain(Value::Null));

    pub fn text(text: &str) -> Term {
        Term::Constant(Constant::Text(text.into()))
    }

    pub const fn integer(number: i64) -> Term {
        Term::Constant(Constant::Plain(Value::Int(number)))
    }

    /// The term without what [`Term::declare`] has put around it.
    pub fn bare(&self) -> &Term {
        if let Term::Declared(_, term) | Term::AsTimes(term) = self { term.bare() } else { self }
    }

    pub fn constant_text(&self) -> Option<&str> {
        if let Term::Constant(Constant::Text(text)) = self { Some(text) } else { None }
    }

    pub fn children(&mut self) -> impl Iterator<Item = &mut Term> {
        let (one, many): (Option<&mut Term>, &mut [Term]) = match self {
            Term::Constant(_)
            | Term::Variable(_)
            | Term::Field(_)
            | Term::Event
            | Term::Metadata(_)
            | Term::Slot(_) => (None, &mut []),
            Term::Not(term) | Term::IsNull(term) | Term::Cast { term, .. } => (Some(term), &mut []),
            Term::Declared(_, term) | Term::AsTimes(term) => (Some(term), &mut []),
            Term::Index(pair) | Term::Compare(_, pair) | Term::Distinct(pair) | Term::Arithmetic(_, pair) => {
                (None, &mut **pair)
            }
            Term::Logic { terms, .. } | Term::In(terms, _) | Term::Coalesce(terms) => (None, terms),
            Term::Call(_, terms) | Term::Custom(_, terms) | Term::Match(_, terms, _) => (None, terms),
            Term::Lookup(lookup) => (None, &mut lookup.arguments),
            Term::Case { subject, arms } => (subject.as_deref_mut(), arms),
        };
        one.into_iter().chain(many)
    }

    /// Calls `visit` with this term, and then walks the children that the term has after that call.
    pub fn walk<E>(&mut self, visit: &mut impl FnMut(&mut Term) -> Result<(), E>) -> Result<(), E> {
        visit(self)?;
        self.children().try_for_each(|child| child.walk(visit))
    }

    /// Adds the tables that the term reads to `tables`.
    pub fn note_tables(&mut self, tables: &mut TableSet) {
        match self {
            Term::Lookup(lookup) => tables.insert(&lookup.table),
            Term::Custom(function, _) => tables.extend(&function.tables()),
            _ => {}
        }
        for child in self.children() {
            child.note_tables(tables);
        }
    }

    /// Replaces variables by the values that `lookup` has, then compiles constant patterns and `IN` lists.
    pub fn bind(&mut self, lookup: &dyn Fn(&str) -> Option<Arc<serde_json::Value>>) -> Result<(), String> {
        self.children().try_for_each(|child| child.bind(lookup))?;
        match self {
            Term::Variable(name) => {
                if let Some(value) = lookup(name) {
                    *self = Term::Constant(Constant::bound(value));
                }
            }
            Term::Match(syntax, terms, compiled) => {
                *compiled = terms[1].constant_text().map(|pattern| syntax.compile(pattern)).transpose()?;
            }
            Term::Lookup(call) => call.field = call.arguments.get(1).and_then(Term::constant_text).map(Field::new),
            Term::In(terms, set) => {
                let texts: Option<Vec<&str>> = match &terms[1..] {
                    [Term::Constant(Constant::Bound(list))] => {
                        list.as_array().and_then(|list| list.iter().map(serde_json::Value::as_str).collect())
                    }
                    candidates => candidates.iter().map(Term::constant_text).collect(),
                };
                *set = texts
                    .filter(|texts| texts.len() > 8)
                    .map(|texts| Arc::new(texts.into_iter().map(Into::into).collect()));
            }
            _ => {}
        }
        Ok(())
    }
}
