//! Runs routines, and holds the locals that they share.

use std::sync::LazyLock;
use std::time::Duration;

use regex::Regex;
use vrl::compiler::state::RuntimeState;
use vrl::compiler::{Context, ExpressionError, TimeZone};
use vrl::parser::ast::Ident;
use vrl::value::Value;

use super::compile::Routine;
use super::guard::guarded;
use super::kinds::{self, Kinds};
use super::limits;
use super::syntax::VARIABLE;
use super::target::{Layout, View};
use super::values::{self, Reader};
use headgate_model::node::{self, Deadline, Invalid};

/// The current values of a node's `$name`s, each with the local that stands for it.
#[derive(Default)]
pub(super) struct Bindings(Vec<(Ident, Value)>);

impl Bindings {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn get(&self, local: &Ident) -> Option<&Value> {
        self.0.iter().find(|(known, _)| known == local).map(|(_, value)| value)
    }

    pub fn new(kinds: &Kinds, context: &node::Context) -> Result<Bindings, Invalid> {
        let bind = |(local, kind): (&String, _)| {
            let name = local.strip_prefix(VARIABLE).unwrap_or(local);
            let mut value = context.variable(name).map_or(Value::Null, |value| values::of_variable(&value));
            kinds::coerce(&mut value, kind, &format!("${name}")).map_err(|why| {
                Invalid::new(
                    "",
                    format!(
                        "{why}; in a script, a variable must keep the type of its \
                    default"
                    ),
                )
            })?;
            Ok((Ident::new(local), value))
        };
        kinds.iter().map(bind).collect::<Result<_, _>>().map(Bindings)
    }
}

pub(super) struct Machine {
    locals: RuntimeState,
    /// Fixed, so that a result does not depend on the host.
    zone: TimeZone,
    /// The longest that one run may take.
    pub timeout: Option<Duration>,
}

impl Machine {
    pub fn new(bindings: &Bindings) -> Machine {
        let zone = TimeZone::parse("UTC").unwrap_or_default();
        let mut machine = Machine { locals: RuntimeState::default(), zone, timeout: None };
        machine.bind(bindings);
        machine
    }

    pub fn bind(&mut self, bindings: &Bindings) {
        for (local, value) in &bindings.0 {
            self.swap(local, &mut value.clone());
        }
    }

    pub fn get(&self, local: &Ident) -> &Value {
        self.locals.variable(local).unwrap_or(&Value::Null)
    }

    #[inline]
    pub fn swap(&mut self, local: &Ident, value: &mut Value) {
        match self.locals.variable_mut(local) {
            Some(present) => std::mem::swap(present, value),
            None => self.create(local, value),
        }
    }

    /// Runs a tiny program, since VRL has no other way to create a local.
    #[cold]
    fn create(&mut self, local: &Ident, value: &mut Value) {
        if let Ok(compiled) = vrl::compiler::compile(&format!("{local} = null"), &[]) {
            let layout = Layout::default();
            let reader = Reader::default();
            let _ = compiled.program.resolve(&mut Context::new(
                &mut View::new(&layout, &reader, "", 0),
                &mut self.locals,
                &self.zone,
            ));
        }
        if let Some(present) = self.locals.variable_mut(local) {
            std::mem::swap(present, value);
        }
    }

    /// Returns the routine's value, or `None` if the routine ended in `abort`.
    #[inline]
    pub fn run(&mut self, routine: &Routine, view: &mut View) -> Result<Option<Value>, String> {
        limits::set_deadline(Deadline::of_work(self.timeout));
        let outcome = guarded(|| {
            let result = routine.program.resolve(&mut Context::new(view, &mut self.locals, &self.zone));
            limits::check_deadline().and(result).map_err(limits::unwrap_error)
        });
        for local in &routine.scratch {
            if let Some(value) = self.locals.variable_mut(local) {
                *value = Value::Null;
            }
        }
        match outcome {
            Ok(Ok(value) | Err(ExpressionError::Return { value, .. })) => Ok(Some(value)),
            Ok(Err(ExpressionError::Abort { .. })) => Ok(None),
            Ok(Err(ExpressionError::Interrupted)) => {
                let timeout = humantime::format_duration(self.timeout.unwrap_or_default());
                Err(format!("{}: it ran for longer than its `timeout` of {timeout}", routine.name))
            }
            Ok(Err(error)) => Err(describe(routine, &error)),
            Err(why) => Err(format!("{}: {why}", routine.name)),
        }
    }
}

/// Formats a runtime error, with a line number in place of VRL's byte offsets.
#[cold]
fn describe(routine: &Routine, error: &ExpressionError) -> String {
    static CALL: LazyLock<Option<Regex>> =
        LazyLock::new(|| Regex::new(r#"^function call error for "([^"]+)" at \((\d+):\d+\): "#).ok());
    let message = error.to_string();
    let mut place = routine.name.clone();
    let mut cause = &message[..];
    while let Some(call) = CALL.as_ref().and_then(|call| call.captures(cause)) {
        let before = routine.text.bytes().take(call[2].parse().unwrap_or(0));
        place = format!("{}, line {}: {}", routine.name, before.filter(|&byte| byte == b'\n').count() + 1, &call[1]);
        cause = &cause[call[0].len()..];
    }
    format!("{place}: {}", cause.chars().take(1_000).collect::<String>())
}
