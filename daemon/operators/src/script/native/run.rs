//! Runs a native program for one event after another.

use bumpalo::collections::Vec as ArenaVec;
use chrono::{DateTime, Utc};
use vrl::parser::ast::Opcode;

use super::forms::{Form, NativeProgram, Target};
use super::operations::{Function, binary, finite};
use super::parsers::{Parser, Scratch};
use super::value::{Member, Stop, Value, inserted, removed, sorted, with_member};
use super::write::Writer;
use crate::script::machine::Bindings;
use headgate_data::event::time::{self, Micros};
use headgate_data::event::{self, Event, OUT, Output, Path};
use headgate_model::expr::Scope;

/// After giving up on this many events in a row, a runner leaves the rest of its batch to the interpreter.
const MAX_MISSES: usize = 32;

pub(in crate::script) enum Outcome {
    Sent,
    Aborted,
}

/// Serves the events of one batch.
pub(in crate::script) struct Runner<'a> {
    program: &'a NativeProgram,
    /// The initial values of the locals: null, except for those that stand for `$name`s.
    locals: Vec<Value<'a>>,
    now: DateTime<Utc>,
    scope: Scope,
    /// One for each of the program's parsers.
    scratch: Vec<Scratch>,
    writer: Writer<'a>,
    misses: usize,
}

impl<'a> Runner<'a> {
    /// `None` if a variable is a list or an object.
    pub fn new(program: &'a NativeProgram, bindings: &'a Bindings, now: Micros) -> Option<Runner<'a>> {
        let locals = program.locals.iter().map(|local| bindings.get(local).map_or(Some(Value::Null), scalar));
        Some(Runner {
            program,
            locals: locals.collect::<Option<_>>()?,
            now: time::calendar(now).unwrap_or_default(),
            scope: Scope::new(now),
            scratch: program.parsers.iter().map(|_| Scratch::default()).collect(),
            writer: Writer::default(),
            misses: 0,
        })
    }

    /// `None` if the interpreter must run the script for this event.
    #[inline]
    pub fn run(&mut self, event: Event, output: &mut Output) -> Option<Outcome> {
        if self.misses >= MAX_MISSES || event.form() == event::Form::Opaque {
            return None;
        }
        self.scope.reset();
        let arena = self.scope.arena();
        let mut run = Run {
            event,
            scope: &self.scope,
            now: self.now,
            parsers: (&self.program.parsers, &mut self.scratch),
            locals: arena.alloc_slice_copy(&self.locals),
            written: ArenaVec::with_capacity_in(self.program.writes, arena),
            whole: None,
        };
        let sent = run.block(&self.program.body).and_then(|_| match run.whole {
            Some(members) => self.writer.send_whole(event, members, run.scope, output),
            None if run.written.is_empty() => {
                output.forward(OUT, event);
                Ok(())
            }
            None => self.writer.send_edited(event, &run.written, run.scope, output),
        });
        let outcome = match sent {
            Ok(()) => Some(Outcome::Sent),
            Err(Stop::Abort) => Some(Outcome::Aborted),
            Err(Stop::Error | Stop::GiveUp) => None,
        };
        self.misses = if outcome.is_some() { 0 } else { self.misses + 1 };
        outcome
    }
}

fn scalar(value: &vrl::value::Value) -> Option<Value<'_>> {
    Some(match value {
        vrl::value::Value::Null => Value::Null,
        vrl::value::Value::Boolean(flag) => Value::Bool(*flag),
        vrl::value::Value::Integer(number) => Value::Int(*number),
        vrl::value::Value::Float(number) => finite(**number).ok()?,
        vrl::value::Value::String(text) => Value::Text(text),
        _ => return None,
    })
}

/// The run for one event. It keeps the event as the interpreter's `View` does, since that decides how it is written.
struct Run<'r, 'a, 'e> {
    event: Event<'e>,
    scope: &'e Scope,
    now: DateTime<Utc>,
    parsers: (&'a [Parser], &'r mut [Scratch]),
    locals: &'e mut [Value<'e>],
    /// The top-level fields that were assigned or removed.
    written: ArenaVec<'e, (&'a Path, Option<Value<'e>>)>,
    /// The whole event, once the script has used `.`. From then on all reads and writes use it.
    whole: Option<&'e [Member<'e>]>,
}

impl<'a: 'e, 'e> Run<'_, 'a, 'e> {
    #[inline]
    fn block(&mut self, forms: &'a [Form]) -> Result<Value<'e>, Stop> {
        let Some((last, earlier)) = forms.split_last() else { return Ok(Value::Null) };
        for form in earlier {
            self.value(form)?;
        }
        self.value(last)
    }

    /// Leaves are inlined into their parents.
    #[inline(always)]
    fn value(&mut self, form: &'a Form) -> Result<Value<'e>, Stop> {
        match form {
            Form::Constant(constant) => Ok(*constant),
            Form::Text(text) => Ok(Value::Text(text)),
            Form::Field { path, is_assigned: false } => self.read(path),
            _ => self.compute(form),
        }
    }

    /// A field that the script never assigns.
    fn read(&self, path: &Path) -> Result<Value<'e>, Stop> {
        let Some(raw) = self.event.raw(path) else { return Ok(Value::Null) };
        Value::of_raw(raw, self.scope)
    }

    /// The present value of the top-level field of `path`.
    fn field(&self, path: &Path) -> Result<Option<Value<'e>>, Stop> {
        if let Some(members) = self.whole {
            return Value::Object(members).member(&path.name, self.scope);
        }
        let written = self.written.iter().find(|(known, _)| known.name == path.name);
        Ok(written.map_or_else(|| self.event.field(&path.name).map(Value::Unread), |(_, value)| *value))
    }

    #[inline]
    fn set_field(&mut self, path: &'a Path, new: Option<Value<'e>>) {
        if let Some(members) = self.whole {
            self.whole = Some(with_member(members, &path.name, new, self.scope));
        } else if let Some((_, value)) = self.written.iter_mut().find(|(known, _)| known.name == path.name) {
            *value = new;
        } else {
            self.written.push((path, new));
        }
    }

    fn whole(&mut self) -> &'e [Member<'e>] {
        if let Some(members) = self.whole {
            return members;
        }
        let original = self.event.raw_members().map(|(key, text)| (self.scope.unescape(key), Value::Unread(text)));
        let mut members = sorted(ArenaVec::from_iter_in(original, self.scope.arena()));
        for (path, value) in &self.written {
            members = with_member(members, &path.name, *value, self.scope);
        }
        self.whole.insert(members)
    }

    #[inline]
    fn assign(&mut self, target: &'a Target, value: Value<'e>) -> Result<(), Stop> {
        match (target, value) {
            (Target::Nothing, _) => {}
            (Target::Event, Value::Object(members)) => self.whole = Some(members),
            (Target::Event, _) => return Err(Stop::GiveUp),
            (Target::Field(path, keys), _) if keys.is_empty() => self.set_field(path, Some(value)),
            (Target::Field(path, keys), _) => {
                let new = inserted(self.field(path)?, keys, value, self.scope)?;
                self.set_field(path, Some(new));
            }
            (Target::Local(place, keys), _) => {
                self.locals[*place] = inserted(Some(self.locals[*place]), keys, value, self.scope)?;
            }
        }
        Ok(())
    }

    /// Returns the old value, which may be unread.
    fn remove(&mut self, target: &'a Target, is_used: bool) -> Result<Option<Value<'e>>, Stop> {
        match target {
            Target::Field(path, keys) if keys.is_empty() && !is_used => {
                self.set_field(path, None);
                Ok(None)
            }
            Target::Field(path, keys) => {
                let [rest, old] = removed(self.field(path)?, keys, self.scope)?;
                self.set_field(path, rest);
                Ok(old)
            }
            Target::Local(place, keys) => {
                let [rest, old] = removed(Some(self.locals[*place]), keys, self.scope)?;
                self.locals[*place] = rest.ok_or(Stop::GiveUp)?;
                Ok(old)
            }
            Target::Nothing | Target::Event => Err(Stop::GiveUp),
        }
    }

    fn exists(&self, target: &'a Target) -> Result<bool, Stop> {
        let (mut found, keys) = match target {
            Target::Field(path, keys) => (self.field(path)?, keys),
            Target::Local(place, keys) => (Some(self.locals[*place]), keys),
            Target::Nothing | Target::Event => return Err(Stop::GiveUp),
        };
        for key in keys {
            found = found.unwrap_or(Value::Null).member(key, self.scope)?;
        }
        Ok(found.is_some())
    }

    fn compute(&mut self, form: &'a Form) -> Result<Value<'e>, Stop> {
        let ending_run =
            |is_fatal: bool, stop| if is_fatal || matches!(stop, Stop::Abort) { Stop::GiveUp } else { stop };
        Ok(match form {
            Form::Constant(_) | Form::Text(_) | Form::Field { is_assigned: false, .. } => return self.value(form),
            Form::Field { path, .. } => self.field(path)?.unwrap_or(Value::Null).follow(&path.steps, self.scope)?,
            Form::Local(place) => self.locals[*place],
            Form::Assign(target, form) => {
                let value = self.value(form)?;
                self.assign(target, value)?;
                value
            }
            Form::Remove(target, is_used) => match self.remove(target, *is_used)? {
                Some(old) if *is_used => old.read(self.scope)?,
                _ => Value::Null,
            },
            Form::Block(forms) => return self.block(forms),
            Form::If(condition, [then, otherwise]) => match self.value(condition)? {
                Value::Bool(holds) => return self.block(if holds { then } else { otherwise }),
                _ => return Err(Stop::GiveUp),
            },
            Form::Not(form) => match self.value(form)? {
                Value::Bool(flag) => Value::Bool(!flag),
                _ => return Err(Stop::GiveUp),
            },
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
                let called = self.value(&arguments[0]).and_then(|first| match arguments.get(1) {
                    None => function.call(first, Value::Null, self.scope),
                    // `merge` fails on its first argument before it evaluates the second.
                    Some(_) if *function == Function::Merge && !matches!(first, Value::Object(_)) => Err(Stop::Error),
                    Some(second) => function.call(first, self.value(second)?, self.scope),
                });
                return called.map_err(|stop| ending_run(*is_fatal, stop));
            }
            Form::Parse { parser, text, is_fatal } => {
                let parsed = self.value(text).and_then(|text| {
                    let (parsers, scratch) = &mut self.parsers;
                    parsers[*parser].parse(text, &mut scratch[*parser], self.scope)
                });
                return parsed.map_err(|stop| ending_run(*is_fatal, stop));
            }
            Form::Abort => return Err(Stop::Abort),
            Form::Unsupported => return Err(Stop::GiveUp),
            _ => return self.compute_rare(form),
        })
    }

    /// Kept apart, so that the stack frame of [`Self::compute`] stays small.
    #[inline(never)]
    fn compute_rare(&mut self, form: &'a Form) -> Result<Value<'e>, Stop> {
        Ok(match form {
            Form::Event => Value::Object(self.whole()),
            Form::Inside(outer, steps) => self.value(outer)?.follow(steps, self.scope)?,
            Form::Exists(target) => Value::Bool(self.exists(target)?),
            Form::Now => Value::Time(self.now),
            Form::TryAssign { targets, value, default } => {
                let (ok, error, result) = match (self.value(value), default) {
                    (Ok(value), _) => (value, Value::Null, value),
                    (Err(Stop::Error), Some(default)) => (*default, Value::ErrorText, Value::ErrorText),
                    (Err(_), _) => return Err(Stop::GiveUp),
                };
                self.assign(&targets[0], ok)?;
                self.assign(&targets[1], error)?;
                result
            }
            Form::Object(forms) => {
                let mut members = ArenaVec::with_capacity_in(forms.len(), self.scope.arena());
                for (key, form) in forms {
                    members.push((&**key, self.value(form)?));
                }
                Value::Object(members.into_bump_slice())
            }
            Form::List(forms) => {
                let mut items = ArenaVec::with_capacity_in(forms.len(), self.scope.arena());
                for form in forms {
                    items.push(self.value(form)?);
                }
                Value::List(items.into_bump_slice())
            }
            _ => return Err(Stop::GiveUp),
        })
    }
}
