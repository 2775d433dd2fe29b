//! Runs the common forms of VRL on the event's bytes, with no value tree and no allocation.
//!
//! A run has no effect until it has finished, so it may give up at any point. It gives up on every error and on every
//! unsupported value, and VRL then runs the script for that event.

use std::cmp::Ordering;

use vrl::parser::ast::Opcode;

use super::forms::{Form, Function, Shortcut};
use super::machine::Bindings;
use headgate_data::event::time::Micros;
use headgate_data::event::{self, Change, Event, OUT, Output, Path};
use headgate_model::expr::{Scope, Value};

/// Why an expression has no value.
enum Stop {
    /// VRL would give an error that `??` catches.
    Error,
    Abort,
    GiveUp,
}

pub(super) enum Outcome {
    Sent,
    Aborted,
}

/// Runs a shortcut for each event of one batch in turn.
pub(super) struct Runner<'a> {
    shortcut: &'a Shortcut,
    /// The initial values of the locals: null, except for those that stand for `$name`s.
    locals: Vec<Value<'a>>,
    scope: Scope,
    changes: Vec<Change<'a>>,
    text: Vec<u8>,
}

impl<'a> Runner<'a> {
    /// `None` if a variable is a list or an object.
    pub fn new(shortcut: &'a Shortcut, bindings: &'a Bindings, now: Micros) -> Option<Runner<'a>> {
        let locals = shortcut.locals.iter().map(|local| bindings.get(local).map_or(Some(Value::Null), scalar));
        let locals = locals.collect::<Option<_>>()?;
        Some(Runner { shortcut, locals, scope: Scope::new(now), changes: Vec::new(), text: Vec::new() })
    }

    #[inline]
    pub fn run(&mut self, event: Event, output: &mut Output) -> Option<Outcome> {
        if event.form() == event::Form::Opaque {
            return None;
        }
        self.scope.reset();
        self.changes.clear();
        self.text.clear();
        let locals = if self.locals.is_empty() { &mut [] } else { self.scope.values(self.locals.len()) };
        for (local, value) in locals.iter_mut().zip(&self.locals) {
            *local = *value;
        }
        let mut run = Run { event, scope: &self.scope, locals, changes: &mut self.changes, text: &mut self.text };
        match run.block(&self.shortcut.body) {
            Ok(_) if self.changes.is_empty() => output.forward(OUT, event),
            Ok(_) => output.edit(OUT, event, &self.changes, &self.text).ok()?,
            Err(Stop::Abort) => return Some(Outcome::Aborted),
            Err(Stop::Error | Stop::GiveUp) => return None,
        }
        Some(Outcome::Sent)
    }
}

fn scalar(value: &vrl::value::Value) -> Option<Value<'_>> {
    Some(match value {
        vrl::value::Value::Null => Value::Null,
        vrl::value::Value::Boolean(flag) => Value::Bool(*flag),
        vrl::value::Value::Integer(number) => Value::Int(*number),
        vrl::value::Value::Float(number) => Value::Float(**number),
        vrl::value::Value::String(text) => Value::Text(text),
        _ => return None,
    })
}

/// The run for one event. Its values are null, booleans, integers, finite floats or strings.
struct Run<'r, 'a, 'e> {
    event: Event<'e>,
    scope: &'e Scope,
    locals: &'e mut [Value<'e>],
    changes: &'r mut Vec<Change<'a>>,
    text: &'r mut Vec<u8>,
}

impl<'a: 'e, 'e> Run<'_, 'a, 'e> {
    #[inline]
    fn block(&mut self, forms: &'a [Form]) -> Result<Value<'e>, Stop> {
        forms.iter().try_fold(Value::Null, |_, form| self.value(form))
    }

    /// Leaves are inlined into their parents.
    #[inline(always)]
    fn value(&mut self, form: &'a Form) -> Result<Value<'e>, Stop> {
        let value = match form {
            Form::Constant(constant) => return Ok(constant.value()),
            Form::Field { path, is_assigned: true } if let Some(text) = self.written(path) => {
                text.map_or(Value::Null, |text| Value::of_json(text, self.scope))
            }
            Form::Field { path, .. } => self.event.raw(path).map_or(Value::Null, |raw| Value::of_raw(raw, self.scope)),
            _ => return self.compute(form),
        };
        match value {
            Value::Json(_) | Value::Wide(_) => Err(Stop::GiveUp),
            Value::Float(number) if !number.is_finite() => Err(Stop::GiveUp),
            _ => Ok(value),
        }
    }

    /// The JSON at `path`, if this run has changed the path's top-level field.
    fn written(&self, path: &Path) -> Option<Option<&'e [u8]>> {
        let value = self.changes.iter().find(|change| change.path.name == path.name)?.value.clone();
        Some(value.filter(|_| path.steps.is_empty()).map(|range| self.scope.keep(&self.text[range])))
    }

    #[inline]
    fn change(&mut self, new: Change<'a>) {
        match self.changes.iter_mut().find(|change| change.path.name == new.path.name) {
            Some(change) => *change = new,
            None => self.changes.push(new),
        }
    }

    fn compute(&mut self, form: &'a Form) -> Result<Value<'e>, Stop> {
        Ok(match form {
            Form::Constant(_) | Form::Field { .. } => return self.value(form),
            Form::Local(place) => self.locals[*place],
            Form::Exists(path) => Value::Bool(self.written(path).unwrap_or_else(|| self.event.get(path)).is_some()),
            Form::Assign(place, form) => {
                self.locals[*place] = self.value(form)?;
                self.locals[*place]
            }
            Form::Set(path, form) => {
                let value = self.value(form)?;
                let start = self.text.len();
                value.write_json(self.text).map_err(|_| Stop::GiveUp)?;
                self.change(Change { path, value: Some(start..self.text.len()) });
                value
            }
            Form::Remove(path, old) => {
                let old = old.as_ref().map_or(Ok(Value::Null), |old| self.value(old))?;
                self.change(Change { path, value: None });
                old
            }
            Form::Block(forms) => return self.block(forms),
            Form::If(condition, [then, otherwise]) => match self.value(condition)? {
                Value::Bool(holds) => return self.block(if holds { then } else { otherwise }),
                _ => return Err(Stop::GiveUp),
            },
            Form::Not(form) => match self.value(form)? {
                Value::Bool(flag) => Value::Bool(!flag),
                _ => return Err(Stop::GiveUp),
            },
            Form::Abort => return Err(Stop::Abort),
            Form::Binary(code, pair) => match (code, self.value(&pair[0])) {
                (Opcode::Err, Err(Stop::Error)) => return self.value(&pair[1]),
                // VRL catches an `abort` here, and turns one on the right of `||` into an error.
                (Opcode::Err, Err(_)) => return Err(Stop::GiveUp),
                (Opcode::Or, Ok(Value::Null | Value::Bool(false))) => self.value(&pair[1]).map_err(|_| Stop::GiveUp)?,
                (Opcode::Err | Opcode::Or, left) => return left,
                (Opcode::And, Ok(Value::Null | Value::Bool(false))) => Value::Bool(false),
                (_, left) => return binary(*code, left?, self.value(&pair[1])?, self.scope),
            },
            Form::Call { function, arguments, is_fatal } => {
                let first = self.value(&arguments[0]);
                let called = first.and_then(|first| match arguments.get(1) {
                    Some(second) => call(*function, first, self.value(second)?, self.scope),
                    None => call(*function, first, Value::Null, self.scope),
                });
                return called
                    .map_err(|stop| if *is_fatal || matches!(stop, Stop::Abort) { Stop::GiveUp } else { stop });
            }
        })
    }
}

#[inline(always)]
fn float(value: Value) -> Option<f64> {
    match value {
        Value::Int(number) => Some(number as f64),
        Value::Float(number) => Some(number),
        _ => None,
    }
}

#[inline(always)]
fn binary<'e>(code: Opcode, left: Value<'e>, right: Value<'e>, scope: &'e Scope) -> Result<Value<'e>, Stop> {
    use Value::{Bool, Int, Null, Text};
    let floats = || float(left).zip(float(right));
    let order = || match (left, right) {
        (Int(left), Int(right)) => Ok(left.cmp(&right)),
        (Text(left), Text(right)) => Ok(left.cmp(right)),
        _ => floats().and_then(|(left, right)| left.partial_cmp(&right)).ok_or(Stop::Error),
    };
    let are_equal = || match (left, right) {
        (Text(left), Text(right)) => left == right,
        (Bool(left), Bool(right)) => left == right,
        (Null, Null) => true,
        _ => floats().is_some_and(|(left, right)| left == right),
    };
    let calculated = |step: fn(f64, f64) -> f64| {
        let result = floats().map(|(left, right)| step(left, right)).ok_or(Stop::Error)?;
        if result.is_finite() { Ok(Value::Float(result)) } else { Err(Stop::GiveUp) }
    };
    Ok(match (code, left, right) {
        (Opcode::Eq, ..) => Bool(are_equal()),
        (Opcode::Ne, ..) => Bool(!are_equal()),
        (Opcode::Gt, ..) => Bool(order()? == Ordering::Greater),
        (Opcode::Ge, ..) => Bool(order()? != Ordering::Less),
        (Opcode::Lt, ..) => Bool(order()? == Ordering::Less),
        (Opcode::Le, ..) => Bool(order()? != Ordering::Greater),
        (Opcode::And, Bool(_), Bool(_)) => right,
        (Opcode::And, Bool(_), Null) => Bool(false),
        (Opcode::Add, Int(left), Int(right)) => Int(left.checked_add(right).ok_or(Stop::GiveUp)?),
        (Opcode::Sub, Int(left), Int(right)) => Int(left.checked_sub(right).ok_or(Stop::GiveUp)?),
        (Opcode::Mul, Int(left), Int(right)) => Int(left.checked_mul(right).ok_or(Stop::GiveUp)?),
        (Opcode::Add, Text(left), Text(right)) => Text(scope.text(|out| out.extend([left, right]))),
        (Opcode::Add, text @ Text(_), Null) | (Opcode::Add, Null, text @ Text(_)) => text,
        (Opcode::Mul, Text(_), _) | (Opcode::Mul, _, Text(_)) => return Err(Stop::GiveUp),
        (Opcode::Add, ..) => calculated(|left, right| left + right)?,
        (Opcode::Sub, ..) => calculated(|left, right| left - right)?,
        (Opcode::Mul, ..) => calculated(|left, right| left * right)?,
        (Opcode::Div, ..) => calculated(|left, right| left / right)?,
        _ => return Err(Stop::GiveUp),
    })
}

#[inline(always)]
fn call<'e>(function: Function, first: Value<'e>, second: Value<'e>, scope: &'e Scope) -> Result<Value<'e>, Stop> {
    use Value::{Bool, Float, Int, Null, Text};
    Ok(match (function, first, second) {
        (Function::Downcase, Text(text), _) => Text(scope.lowercase(text)),
        (Function::Upcase, Text(text), _) => Text(scope.uppercase(text)),
        (Function::Strlen, Text(text), _) => Int(text.chars().count() as i64),
        (Function::Contains, Text(text), Text(part)) => Bool(text.contains(part)),
        (Function::StartsWith, Text(text), Text(part)) => Bool(text.starts_with(part)),
        (Function::EndsWith, Text(text), Text(part)) => Bool(text.ends_with(part)),
        (Function::IsNull, ..) => Bool(first.is_null()),
        (Function::IsString, ..) => Bool(matches!(first, Text(_))),
        (Function::String | Function::ToString, Text(_), _)
        | (Function::Int | Function::ToInt, Int(_), _)
        | (Function::Float | Function::ToFloat, Float(_), _)
        | (Function::Bool, Bool(_), _) => first,
        (Function::ToString, Null, _) => Text(""),
        (Function::ToString, Int(number), _) => Text(scope.show(number)),
        (Function::ToInt, Null, _) => Int(0),
        (Function::ToInt, Float(number), _) => Int(number as i64),
        (Function::ToInt, Text(text), _) if let Ok(number) = text.parse() => Int(number),
        (Function::ToFloat, Int(number), _) => Float(number as f64),
        (Function::ToString | Function::ToInt | Function::ToFloat, ..) => return Err(Stop::GiveUp),
        _ => return Err(Stop::Error),
    })
}
