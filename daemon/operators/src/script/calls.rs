//! Wraps each library function, so that a call keeps to the run's deadline and to the checks on its arguments.
//!
//! VRL lets nobody replace a compiled call's arguments. So [`instrument`](super::instrument) puts a call of [`ARGUMENT`]
//! around each argument that is to be checked, and that call reports the value to the [`Frame`] of the enclosing one.

use std::cell::RefCell;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use parking_lot::Mutex;
use vrl::prelude::*;
use xxhash_rust::xxh3::xxh3_64;

use headgate_model::node::Tape;

use super::arguments::{self, Arguments, Check};
use super::limits::{self, LimitCheck};

/// The internal function that reports an argument. The space in its name keeps scripts from calling it.
pub(super) const ARGUMENT: &str = "checked argument";
/// Only a call that is nested in many others is asked for its type this often.
const CACHE_TYPE_AFTER: usize = 64;

/// What is known about the innermost running call that has a rule.
#[derive(Clone, Debug)]
struct Frame {
    check: Check,
    arguments: Arguments,
    /// One bit for each argument whose value is still to come.
    pending: u8,
    /// The total size of the results that the call's closure has given.
    mapped: usize,
    /// How many of those results in a row the function has gone on into.
    descents: usize,
}

impl Frame {
    const EMPTY: Frame =
        Frame { check: arguments::accept, arguments: [const { Value::Null }; 4], pending: 0, mapped: 0, descents: 0 };

    /// The frame that each run of a call starts with, or `None` if the function has no rule.
    fn of_call(function: &str, list: &ArgumentList, state: &TypeState) -> Option<Frame> {
        let rule = arguments::rule(function)?;
        let mut frame = Frame { check: arguments::check_of_call(function, &rule, list, state), ..Frame::EMPTY };
        for (slot, name) in rule.parameters.iter().enumerate() {
            // A function may read a constant when it is compiled, and never evaluate it.
            match list.optional(name).map(|argument| argument.resolve_constant(state)) {
                Some(Some(constant)) => frame.arguments[slot] = constant,
                Some(None) => frame.pending |= 1 << slot,
                None => {}
            }
        }
        Some(frame)
    }

    /// Runs the check once all arguments are known. The last one is only lent to the frame, so it is not copied.
    fn receive(&mut self, slot: usize, value: &mut Value) -> LimitCheck {
        self.pending &= !(1 << slot);
        if self.pending != 0 {
            self.arguments[slot] = value.clone();
            return Ok(());
        }
        std::mem::swap(&mut self.arguments[slot], value);
        let verdict = (self.check)(&self.arguments);
        std::mem::swap(&mut self.arguments[slot], value);
        // `map_values` needs its `recursive` for as long as it runs.
        if value.is_boolean() {
            self.arguments[slot] = value.clone();
        }
        verdict
    }
}

thread_local!(static FRAME: RefCell<Frame> = const { RefCell::new(Frame::EMPTY) });

/// Counts a result of the closure of `map_values`, `map_keys` or `replace_with`, which keep all of them. `item` is
/// what the closure was given.
pub(super) fn count_closure_result(item: Option<&Value>, result: &Value) -> LimitCheck {
    FRAME.with_borrow_mut(|frame| {
        // A recursive `map_values` goes on into the result for a list or an object, and may never come back out.
        let is_entered = frame.arguments[0] == Value::Boolean(true)
            && item.is_some_and(|item| item.is_array() || item.is_object())
            && (result.as_array().is_some_and(|items| !items.is_empty())
                || result.as_object().is_some_and(|members| !members.is_empty()));
        frame.descents = if is_entered { frame.descents + 1 } else { 0 };
        frame.mapped += if is_entered { limits::shallow_size(result) } else { limits::size(result)? };
        limits::check_nesting(frame.descents).and(limits::check_size(frame.mapped))
    })
}

pub(super) fn compile_argument(state: &TypeState, _: &mut FunctionCompileContext, list: ArgumentList) -> Compiled {
    let slot = list.required_literal("slot", state)?.as_integer().unwrap_or(0) as usize;
    let value = list.required("value");
    Ok(Box::new(Argument { slot, kind: value.type_def(state), value: value.into() }))
}

#[derive(Clone, Debug)]
struct Argument {
    slot: usize,
    value: Arc<dyn Expression>,
    /// The type before the argument's own side effects, which VRL has applied by the time that it asks.
    kind: TypeDef,
}

impl Expression for Argument {
    fn resolve(&self, context: &mut Context) -> Resolved {
        let mut value = self.value.resolve(context).map_err(limits::wrap_error)?;
        let verdict = FRAME.with_borrow_mut(|frame| frame.receive(self.slot, &mut value));
        verdict.map(|()| value).map_err(|why| limits::wrap_error(why.into()))
    }

    fn resolve_constant(&self, state: &TypeState) -> Option<Value> {
        self.value.resolve_constant(state)
    }

    fn type_info(&self, state: &TypeState) -> TypeInfo {
        TypeInfo::new(state, self.kind.clone())
    }
}

const RANDOM: [&str; 6] = ["random_bool", "random_bytes", "random_float", "random_int", "uuid_v4", "uuid_v7"];

/// A function whose calls are limited.
#[derive(Debug)]
pub(super) struct Limited(pub Box<dyn Function>);

impl Function for Limited {
    fn identifier(&self) -> &'static str {
        self.0.identifier()
    }

    fn description(&self) -> &'static str {
        self.0.description()
    }

    fn category(&self) -> &'static str {
        self.0.category()
    }

    fn return_kind(&self) -> u16 {
        self.0.return_kind()
    }

    fn pure(&self) -> bool {
        self.0.pure()
    }

    fn examples(&self) -> &'static [Example] {
        self.0.examples()
    }

    fn parameters(&self) -> &'static [Parameter] {
        self.0.parameters()
    }

    fn closure(&self) -> Option<closure::Definition> {
        self.0.closure()
    }

    fn compile(&self, state: &TypeState, context: &mut FunctionCompileContext, list: ArgumentList) -> Compiled {
        let frame = Frame::of_call(self.identifier(), &list, state);
        let tape_key = RANDOM.contains(&self.identifier()).then(|| {
            let given = self
                .parameters()
                .iter()
                .map(|parameter| parameter.keyword)
                .filter(|&name| list.optional(name).is_some());
            let given = given.map(|name| list.required_expr(name));
            xxh3_64(given.fold(self.identifier().to_owned(), |call, argument| format!("{call} {argument}")).as_bytes())
        });
        let plain = self.0.compile(state, context, list)?;
        let body = Body { plain, frame, tape_key, type_requests: AtomicUsize::new(0), last_type: Mutex::new(None) };
        Ok(Box::new(Call(Arc::new(body))))
    }
}

/// Shared, since VRL keeps two copies of each closure. Nested closures would double the program at each level.
#[derive(Clone, Debug)]
struct Call(Arc<Body>);

#[derive(Debug)]
struct Body {
    plain: Box<dyn Expression>,
    frame: Option<Frame>,
    /// Set for a call whose result is left to chance. Calls that are written alike have the same key.
    tape_key: Option<u64>,
    type_requests: AtomicUsize,
    /// VRL types a call's arguments twice, so without this cache nested calls would double the work at each level.
    last_type: Mutex<Option<(TypeState, TypeInfo)>>,
}

impl Expression for Call {
    fn resolve(&self, context: &mut Context) -> Resolved {
        limits::check_deadline()?;
        let Body { plain, frame, tape_key, .. } = &*self.0;
        if let Some(key) = tape_key {
            return plain.resolve(context).map(|value| Tape::next(*key, || value)).map_err(limits::unwrap_error);
        }
        let Some(frame) = frame else { return plain.resolve(context).map_err(limits::unwrap_error) };
        if frame.pending == 0 {
            (frame.check)(&frame.arguments)?;
        }
        let outer = FRAME.replace(frame.clone());
        let result = plain.resolve(context);
        FRAME.set(outer);
        result.map_err(limits::unwrap_error)
    }

    fn resolve_constant(&self, state: &TypeState) -> Option<Value> {
        self.0.plain.resolve_constant(state)
    }

    fn type_info(&self, state: &TypeState) -> TypeInfo {
        let Body { plain, type_requests, last_type, .. } = &*self.0;
        if type_requests.fetch_add(1, Relaxed) < CACHE_TYPE_AFTER {
            return plain.type_info(state);
        }
        let mut last = last_type.lock();
        match &*last {
            Some((known, info)) if known == state => info.clone(),
            _ => last.insert((state.clone(), plain.type_info(state))).1.clone(),
        }
    }
}
