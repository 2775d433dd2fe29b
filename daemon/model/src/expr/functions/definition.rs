//! What a function is: an entry of the library, or one that the user has defined.

use std::ops::RangeInclusive;

use crate::expr::{Fault, Kind, Scope, Value};
use crate::lookup::TableSet;
use headgate_data::event::time::Micros;

type Body = for<'a> fn(&[Value<'a>], &'a Scope) -> Result<Value<'a>, Fault>;

pub(super) const MANY: usize = usize::MAX;

pub struct Function {
    pub(super) names: &'static [&'static str],
    pub(super) arguments: RangeInclusive<usize>,
    /// Most functions give NULL, without running, when an argument is NULL.
    takes_null: bool,
    /// The kind of every value that the function gives, if it is one that JSON lacks.
    pub(in crate::expr) kind: Option<Kind>,
    body: Body,
}

pub(super) const fn function(names: &'static [&'static str], arguments: RangeInclusive<usize>, body: Body) -> Function {
    Function { names, arguments, takes_null: false, kind: None, body }
}

/// A function that the user has defined.
pub trait Custom: Send + Sync {
    fn name(&self) -> &str;

    /// The lookup tables that the function reads.
    fn tables(&self) -> TableSet {
        TableSet::default()
    }

    /// Appends the JSON text of its value, on one line.
    fn call(&self, arguments: &[Value], now: Micros, out: &mut Vec<u8>) -> Result<(), String>;
}

impl Function {
    pub fn name(&self) -> &'static str {
        self.names[0]
    }

    pub(super) const fn taking_null(mut self) -> Function {
        self.takes_null = true;
        self
    }

    pub(super) const fn giving(mut self, kind: Kind) -> Function {
        self.kind = Some(kind);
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

/// Refuses to build a text that no event could hold.
pub(super) fn check_length(length: usize) -> Result<(), Fault> {
    if length > headgate_data::codec::MAX_EVENT_SIZE {
        Err("the result would be larger than 16 MiB".into())
    } else {
        Ok(())
    }
}
