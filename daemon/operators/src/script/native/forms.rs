//! A script as the native path runs it.

use vrl::parser::ast::{Ident, Opcode};

use super::operations::Function;
use super::parsers::Parser;
use super::value::Value;
use headgate_data::event::{Path, Step};

#[derive(Default)]
pub(in crate::script) struct NativeProgram {
    pub(super) body: Vec<Form>,
    pub(super) locals: Vec<Ident>,
    /// One for each call of a parsing function.
    pub(super) parsers: Vec<Parser>,
    /// How many places in the script change a field.
    pub(super) writes: usize,
}

pub(super) enum Form {
    Constant(Value<'static>),
    Text(Box<str>),
    /// `is_assigned` is true if the script changes the top-level field anywhere before this read.
    Field {
        path: Path,
        is_assigned: bool,
    },
    /// The whole event, `.`.
    Event,
    Local(usize),
    /// A path into the value of a form.
    Inside(Box<Form>, Vec<Step>),
    Exists(Target),
    Assign(Target, Box<Form>),
    /// `ok, err = value`, with what `ok` gets on an error, if that is known.
    TryAssign {
        targets: Box<[Target; 2]>,
        value: Box<Form>,
        default: Option<Value<'static>>,
    },
    /// The flag says whether the script uses the old value.
    Remove(Target, bool),
    /// Sorted by key, which is the order in which VRL evaluates the members.
    Object(Vec<(Box<str>, Form)>),
    List(Vec<Form>),
    Block(Vec<Form>),
    If(Box<Form>, [Vec<Form>; 2]),
    Not(Box<Form>),
    Binary(Opcode, Box<[Form; 2]>),
    Call {
        function: Function,
        arguments: Vec<Form>,
        is_fatal: bool,
    },
    Parse {
        parser: usize,
        text: Box<Form>,
        is_fatal: bool,
    },
    Now,
    Abort,
    /// A branch that only the interpreter can run.
    Unsupported,
}

/// A place that a script changes or asks about.
pub(super) enum Target {
    /// `_`.
    Nothing,
    Event,
    /// A top-level field, and the keys below it.
    Field(Path, Vec<Box<str>>),
    Local(usize, Vec<Box<str>>),
}
