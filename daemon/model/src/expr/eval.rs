//! Evaluates terms for one event.

use std::sync::{Arc, LazyLock};

use super::operators::{Comparison, equal};
use super::term::{Lookup, Term};
use super::{Fault, Kind, Scope, Value, cast, lookup};
use crate::lookup::Field;
use headgate_data::event::{Batch, Builder, Event, Form, Provenance, time};

pub struct Row<'a> {
    pub event: Event<'a>,
    pub scope: &'a Scope,
    pub slots: &'a [Value<'a>],
}

impl<'a> Row<'a> {
    #[inline(always)]
    pub fn new(event: Event<'a>, scope: &'a Scope) -> Row<'a> {
        Row { event, scope, slots: &[] }
    }

    /// A row that has no fields.
    #[inline]
    pub fn of_slots(slots: &'a [Value<'a>], scope: &'a Scope) -> Row<'a> {
        static BLANK: LazyLock<Batch> = LazyLock::new(|| {
            let mut builder = Builder::default();
            builder.push_blank(Form::Object, Provenance::NOWHERE);
            builder.finish(Arc::default())
        });
        BLANK.get(0).map_or_else(|| unreachable!("the batch has one row"), |event| Row { event, scope, slots })
    }
}

impl Term {
    /// Leaves are inlined into their parents, which saves a call for most operands.
    #[inline(always)]
    pub fn value<'a>(&'a self, row: &Row<'a>) -> Result<Value<'a>, Fault> {
        match self {
            Term::Constant(constant) => Ok(constant.value()),
            Term::Field(path) => Ok(read_field(path, row)),
            _ => self.compute(row),
        }
    }

    /// Whether the term is true, as opposed to false or NULL.
    #[inline]
    pub fn holds<'a>(&'a self, row: &Row<'a>) -> Result<bool, Fault> {
        Ok(self.truth(row)? == Some(true))
    }

    /// Appends the value as JSON. A field that is merely copied keeps its spelling.
    #[inline(always)]
    pub fn write_json<'a>(&'a self, row: &Row<'a>, out: &mut Vec<u8>) -> Result<(), Fault> {
        if let Term::Field(path) = self
            && let Some(raw) = row.event.raw(path)
        {
            raw.append_to(out);
            return Ok(());
        }
        self.write_computed(row, out)
    }

    fn write_computed<'a>(&'a self, row: &Row<'a>, out: &mut Vec<u8>) -> Result<(), Fault> {
        match self {
            Term::Compare(..) => self.truth(row)?.map_or(Value::Null, Value::Bool).write_json(out),
            Term::Declared(Kind::Date | Kind::Decimal(None), field) if matches!(**field, Term::Field(_)) => {
                field.write_json(row, out)
            }
            _ => self.value(row)?.write_json(out),
        }
    }

    /// Like [`Term::value`], but a field's number has all the digits that it is written with.
    fn exact_value<'a>(&'a self, row: &Row<'a>) -> Result<Value<'a>, Fault> {
        if let Term::Field(path) = self
            && let Some(text @ [b'-' | b'0'..=b'9', ..]) = row.event.get(path)
            && text.contains(&b'.')
        {
            return Ok(Kind::read(Some(Kind::Decimal(None)), text, row.scope));
        }
        self.value(row)
    }

    /// `None` is SQL's unknown. Comparing a field with a constant is inlined, as leaves are.
    #[inline(always)]
    fn truth<'a>(&'a self, row: &Row<'a>) -> Result<Option<bool>, Fault> {
        if let Term::Compare(comparison, pair) = self
            && let [Term::Field(path), Term::Constant(constant)] = &pair[..]
            && let Some(raw) = row.event.raw(path)
            && let Some(truth) = comparison.apply_to_raw(raw, constant)
        {
            return Ok(Some(truth));
        }
        self.decide(row)
    }

    fn decide<'a>(&'a self, row: &Row<'a>) -> Result<Option<bool>, Fault> {
        match self {
            Term::Compare(comparison, pair) => comparison.apply(pair[0].value(row)?, pair[1].value(row)?),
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
            Term::Event => Value::Json(if row.event.form() == Form::Opaque { b"{}" } else { row.event.bytes() }),
            Term::Declared(kind @ Kind::Decimal(_), term) => kind.convert(term.exact_value(row)?),
            Term::Declared(kind, term) => kind.convert(term.value(row)?),
            Term::AsTimes(term) => return compare_as_times(term, row),
            Term::Slot(place) => row.slots.get(*place).copied().unwrap_or(Value::Null),
            Term::Custom(function, terms) => {
                let values = arguments(terms, row)?;
                let name = function.name();
                let call = |out: &mut _| function.call(values, row.scope.now, out);
                row.scope.json(|out| call(out).map_err(|why| format!("{name}: {why}").into()))?
            }
            Term::Metadata(path) => row.scope.json(|out| {
                row.event.write_metadata(path, out);
                Ok(())
            })?,
            Term::Compare(..) | Term::Logic { .. } | Term::Not(_) => known(self.decide(row)?),
            Term::Index(pair) => pair[0].value(row)?.index(pair[1].value(row)?, row.scope)?,
            Term::IsNull(term) => Value::Bool(term.value(row)?.is_null()),
            Term::Distinct(pair) => is_distinct(pair[0].value(row)?, pair[1].value(row)?)?,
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
            Term::Cast { term, to, or_null } => {
                let value = if to.reads_digits() { term.exact_value(row)? } else { term.value(row)? };
                match cast::cast(value, *to, row.scope) {
                    Err(_) if *or_null => Value::Null,
                    result => result?,
                }
            }
            Term::Call(function, terms) if let [term] = &terms[..] => function.run(&[term.value(row)?], row.scope)?,
            Term::Call(function, terms) => function.run(arguments(terms, row)?, row.scope)?,
            Term::Lookup(call) => look_up(call, row).map_err(|fault| format!("lookup: {fault}"))?,
            Term::Match(syntax, terms, compiled) => syntax.run(arguments(terms, row)?, compiled.as_ref(), row.scope)?,
        })
    }
}

/// Checks whether a missing field is misspelt. Only a batch's first event is checked, so that fields that are often
/// missing stay cheap.
#[inline(always)]
fn note_missing(path: &headgate_data::event::Path, row: &Row) {
    if row.scope.events <= 1 {
        super::warnings::check_name(path, row.event);
    }
}

#[inline(always)]
fn read_field<'a>(path: &headgate_data::event::Path, row: &Row<'a>) -> Value<'a> {
    match row.event.raw(path) {
        Some(raw) => Value::of_raw(raw, row.scope),
        None => {
            note_missing(path, row);
            Value::Null
        }
    }
}

#[inline(always)]
fn arguments<'a>(terms: &'a [Term], row: &Row<'a>) -> Result<&'a [Value<'a>], Fault> {
    let values = row.scope.values(terms.len());
    for (value, term) in values.iter_mut().zip(terms) {
        *value = term.value(row)?;
    }
    Ok(values)
}

#[inline(never)]
fn look_up<'a>(call: &'a Lookup, row: &Row<'a>) -> Result<Value<'a>, Fault> {
    let parts = match &call.arguments[0] {
        // The values of `ARRAY[…]` are used as they are, without being written as a list first.
        Term::Call(function, terms) if function.name() == "array" => arguments(terms, row)?,
        term => &[term.value(row)?],
    };
    let computed = match (&call.field, call.arguments.get(1)) {
        (None, Some(name)) => match name.value(row)? {
            Value::Null => return Ok(Value::Null),
            name => Some(Field::new(name.text(row.scope)?)),
        },
        _ => None,
    };
    lookup::run(&call.table, parts, call.field.as_ref().or(computed.as_ref()), row.scope)
}

fn is_distinct(left: Value, right: Value) -> Result<Value<'static>, Fault> {
    Ok(Value::Bool(match (left, right) {
        (Value::Null, other) | (other, Value::Null) => !other.is_null(),
        _ => !equal(left, right)?,
    }))
}

#[inline(never)]
fn compare_as_times<'a>(comparison: &'a Term, row: &Row<'a>) -> Result<Value<'a>, Fault> {
    let operands = match comparison {
        Term::Compare(_, pair) | Term::Distinct(pair) => &pair[..],
        Term::In(terms, _) | Term::Call(_, terms) => terms,
        _ => return comparison.value(row),
    };
    let (written, times) = (arguments(operands, row)?, row.scope.values(operands.len()));
    for (time, value) in times.iter_mut().zip(written) {
        *time = Kind::Timestamp.convert(*value);
    }
    let is_read = times.iter().all(|time| !matches!(time, Value::Text(_) | Value::Json(_) | Value::Tree(_)));
    let known = |truth: Option<bool>| truth.map_or(Value::Null, Value::Bool);
    Ok(match (comparison, written, &*times) {
        _ if !is_read => return comparison.value(row),
        // Times keep microseconds, so finer digits decide between two that are level.
        (Term::Compare(comparison, _), [Value::Text(left), Value::Text(right)], [Value::Time(a), Value::Time(b)]) => {
            Value::Bool(comparison.holds_for((a, time::below_micros(left)).cmp(&(b, time::below_micros(right)))))
        }
        (Term::Compare(comparison, _), _, &[left, right]) => known(comparison.apply(left, right)?),
        (Term::Distinct(_), _, &[left, right]) => is_distinct(left, right)?,
        (Term::Call(function, _), ..) => function.run(times, row.scope)?,
        _ => known(is_among(times[0], &operands[1..], row)?),
    })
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
