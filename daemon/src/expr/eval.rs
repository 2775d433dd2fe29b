//! Evaluates terms for one event.

use std::cell::RefCell;
use std::fmt::{Display, Write};

use bumpalo::Bump;
use bumpalo::collections::String as Text;

use super::functions::pattern::Patterns;
use super::operators::{Comparison, equal};
use super::term::Term;
use super::{Fault, Value, cast};
use crate::event::Event;
use crate::event::time::Micros;

/// What the evaluations of one batch share: the time, and memory for the text that they make.
pub(crate) struct Scope {
    pub(super) now: Micros,
    pub(super) arena: Bump,
    pub(super) patterns: RefCell<Patterns>,
    scratch: RefCell<Vec<u8>>,
}

impl Scope {
    pub fn new(now: Micros) -> Scope {
        Scope { now, arena: Bump::new(), patterns: RefCell::default(), scratch: RefCell::default() }
    }

    /// Frees the values of the last event.
    #[inline]
    pub fn reset(&mut self) {
        self.arena.reset();
    }

    pub(super) fn text(&self, write: impl FnOnce(&mut Text)) -> &str {
        let mut text = Text::new_in(&self.arena);
        write(&mut text);
        text.into_bump_str()
    }

    pub(super) fn show(&self, value: impl Display) -> &str {
        self.text(|out| write!(out, "{value}").unwrap_or_default())
    }

    /// The value whose JSON text `write` appends, or NULL if it appends nothing.
    pub(super) fn json(&self, write: impl FnOnce(&mut Vec<u8>) -> Result<(), Fault>) -> Result<Value<'_>, Fault> {
        let mut text = self.scratch.borrow_mut();
        text.clear();
        write(&mut text)?;
        Ok(Value::of_json(self.arena.alloc_slice_copy(&text), self))
    }
}

pub(super) struct Row<'a> {
    pub event: Event<'a>,
    pub scope: &'a Scope,
}

impl Term {
    /// Leaves are inlined into their parents, which saves a call for most operands.
    #[inline(always)]
    pub(super) fn value<'a>(&'a self, row: &Row<'a>) -> Result<Value<'a>, Fault> {
        match self {
            Term::Constant(constant) => Ok(constant.value()),
            Term::Field(path) => Ok(read_field(path, row)),
            _ => self.compute(row),
        }
    }

    /// `None` is SQL's unknown.
    pub(super) fn truth<'a>(&'a self, row: &Row<'a>) -> Result<Option<bool>, Fault> {
        match self {
            Term::Compare(comparison, pair) => {
                if let [Term::Field(path), Term::Constant(constant)] = &pair[..]
                    && let Some(json) = row.event.get(path)
                    && let Some(truth) = comparison.apply_to_text(json, constant.value())
                {
                    return Ok(Some(truth));
                }
                comparison.apply(pair[0].value(row)?, pair[1].value(row)?)
            }
            Term::Logic { stops_at, terms } => {
                let mut outcome = Some(!stops_at);
                for term in terms {
                    match term.truth(row)? {
                        Some(truth) if truth == *stops_at => return Ok(Some(truth)),
                        Some(_) => {}
                        None => outcome = None,
                    }
                }
                Ok(outcome)
            }
            Term::Not(term) => Ok(term.truth(row)?.map(|truth| !truth)),
            _ => match self.value(row)? {
                Value::Null => Ok(None),
                Value::Bool(truth) => Ok(Some(truth)),
                other => Err(other.is_not("true or false")),
            },
        }
    }

    fn compute<'a>(&'a self, row: &Row<'a>) -> Result<Value<'a>, Fault> {
        let known = |truth: Option<bool>| truth.map_or(Value::Null, Value::Bool);
        Ok(match self {
            Term::Constant(_) | Term::Field(_) => return self.value(row),
            Term::Variable(name) => return Err(format!("${name} has no value").into()),
            Term::Metadata(path) => row.scope.json(|out| {
                row.event.write_metadata(path, out);
                Ok(())
            })?,
            Term::Compare(..) | Term::Logic { .. } | Term::Not(_) => known(self.truth(row)?),
            Term::Index(pair) => pair[0].value(row)?.index(pair[1].value(row)?, row.scope)?,
            Term::IsNull(term) => Value::Bool(term.value(row)?.is_null()),
            Term::Distinct(pair) => Value::Bool(match (pair[0].value(row)?, pair[1].value(row)?) {
                (Value::Null, other) | (other, Value::Null) => !other.is_null(),
                (left, right) => !equal(left, right)?,
            }),
            Term::Arithmetic(arithmetic, pair) => arithmetic.apply(pair[0].value(row)?, pair[1].value(row)?)?,
            Term::In(terms, set) => match (terms[0].value(row)?, set) {
                (Value::Text(text), Some(set)) => Value::Bool(set.contains(text)),
                (value, _) => known(is_among(value, &terms[1..], row)?),
            },
            Term::Case { subject, arms } => return choose(subject.as_deref(), arms, row),
            Term::Coalesce(terms) => {
                let mut values = terms.iter().map(|term| term.value(row));
                return values.find(|value| !matches!(value, Ok(Value::Null))).unwrap_or(Ok(Value::Null));
            }
            Term::Cast { term, to, or_null } => match cast::cast(term.value(row)?, *to, row.scope) {
                Err(_) if *or_null => Value::Null,
                result => result?,
            },
            Term::Call(function, terms) => function.run(arguments(terms, row)?, row.scope)?,
            Term::Match(syntax, terms, compiled) => syntax.run(arguments(terms, row)?, compiled.as_ref(), row.scope)?,
        })
    }
}

#[inline(always)]
fn read_field<'a>(path: &crate::event::Path, row: &Row<'a>) -> Value<'a> {
    row.event.get(path).map_or(Value::Null, |text| Value::of_json(text, row.scope))
}

#[inline(always)]
fn arguments<'a>(terms: &'a [Term], row: &Row<'a>) -> Result<&'a [Value<'a>], Fault> {
    let values = row.scope.arena.alloc_slice_fill_copy(terms.len(), Value::Null);
    for (value, term) in values.iter_mut().zip(terms) {
        *value = term.value(row)?;
    }
    Ok(values)
}

/// A candidate that is a list stands for its items, so `x IN ($allowed)` works.
fn is_among<'a>(value: Value<'a>, candidates: &'a [Term], row: &Row<'a>) -> Result<Option<bool>, Fault> {
    let mut outcome = Some(false);
    for candidate in candidates {
        let candidate = candidate.value(row)?;
        let items = candidate.items(row.scope).filter(|_| value.items(row.scope).is_none());
        let single = items.is_none().then_some(candidate);
        for item in single.into_iter().chain(items.into_iter().flatten()) {
            match Comparison::Equal.apply(value, item)? {
                Some(true) => return Ok(Some(true)),
                Some(false) => {}
                None => outcome = None,
            }
        }
    }
    Ok(outcome)
}

fn choose<'a>(subject: Option<&'a Term>, arms: &'a [Term], row: &Row<'a>) -> Result<Value<'a>, Fault> {
    let subject = subject.map(|subject| subject.value(row)).transpose()?;
    let (pairs, fallback) = arms.as_chunks();
    for [condition, result] in pairs {
        let truth = match subject {
            Some(subject) => Comparison::Equal.apply(subject, condition.value(row)?)?,
            None => condition.truth(row)?,
        };
        if truth == Some(true) {
            return result.value(row);
        }
    }
    fallback.first().map_or(Ok(Value::Null), |fallback| fallback.value(row))
}
