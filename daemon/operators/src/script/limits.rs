//! The limits on one run of a script. A stack overflow or a failed allocation cannot be caught, so sizes are checked
//! before VRL builds a value.

use std::cell::Cell;

use vrl::compiler::ExpressionError;
use vrl::diagnostic::Span;
use vrl::value::Value;

use headgate_model::node::Deadline;

pub(super) const MAX_TEXT: usize = 64 << 20;
/// The most memory for one list or object, as [`size`] estimates it.
pub(super) const MAX_SIZE: usize = 256 << 20;
/// VRL copies, compares and frees values by recursion.
pub(super) const MAX_NESTING: usize = 1_000;
/// The most nulls that are added to lists to reach an index.
pub(super) const MAX_PADDING: usize = 1_000_000;
pub(super) const VALUE_SIZE: usize = size_of::<Value>();
/// An object allocates room for about a dozen members, even if it has only one.
pub(super) const OBJECT_SIZE: usize = 640;

pub(super) type LimitCheck = Result<(), String>;

pub(super) fn check_text(length: usize) -> LimitCheck {
    if length > MAX_TEXT { Err("the result would be longer than 64 MiB".into()) } else { Ok(()) }
}

pub(super) fn check_size(size: usize) -> LimitCheck {
    if size > MAX_SIZE { Err("the result would take more than 256 MiB".into()) } else { Ok(()) }
}

pub(super) fn check_nesting(depth: usize) -> LimitCheck {
    if depth > MAX_NESTING { Err("the result would be nested deeper than 1,000 levels".into()) } else { Ok(()) }
}

/// Estimates the memory of a value without its items or members.
pub(super) fn shallow_size(value: &Value) -> usize {
    VALUE_SIZE
        + match value {
            Value::Object(members) => OBJECT_SIZE + members.keys().map(|key| key.len()).sum::<usize>(),
            _ => value.as_bytes().map_or(0, |text| text.len()),
        }
}

/// Estimates the memory of a value, and fails if the value is nested too deeply.
pub(super) fn size(value: &Value) -> Result<usize, String> {
    fn at(value: &Value, depth: usize) -> Result<usize, String> {
        check_nesting(depth)?;
        let add = |total: usize, inner| Ok(total + at(inner, depth + 1)?);
        match value {
            Value::Array(items) => items.iter().try_fold(VALUE_SIZE, add),
            Value::Object(members) => members.values().try_fold(shallow_size(value), add),
            _ => Ok(shallow_size(value)),
        }
    }
    at(value, 0)
}

thread_local!(static DEADLINE: Cell<Option<Deadline>> = const { Cell::new(None) });

/// Sets the deadline of the run that starts on this thread.
#[inline]
pub(super) fn set_deadline(deadline: Option<Deadline>) {
    DEADLINE.set(deadline);
}

/// Fails with the one error that a script cannot catch.
#[inline]
pub(super) fn check_deadline() -> Result<(), ExpressionError> {
    if DEADLINE.get().is_some_and(Deadline::has_passed) { Err(ExpressionError::Interrupted) } else { Ok(()) }
}

/// Marks an error that passes through one of the calls that Headgate inserts. VRL adds the name of a call to every error
/// but an `abort`, and scripts can read that text. So such an error travels as an `abort` at a place that no script has.
pub(super) fn wrap_error(error: ExpressionError) -> ExpressionError {
    match error {
        ExpressionError::Error { message, .. } => {
            ExpressionError::Abort { span: Span::new(usize::MAX, usize::MAX), message: Some(message) }
        }
        other => other,
    }
}

/// Undoes [`wrap_error`].
pub(super) fn unwrap_error(error: ExpressionError) -> ExpressionError {
    match error {
        ExpressionError::Abort { span, message: Some(message) } if span.start() == usize::MAX => message.into(),
        other => other,
    }
}

/// Checks an estimate of how many bytes a function would compare or move. `timeout` cannot interrupt a function.
pub(super) fn check_work(bytes: usize) -> LimitCheck {
    if bytes > 10_000_000_000 { Err("this input would take too long".into()) } else { Ok(()) }
}

/// The bytes of a string. Any other value has none.
pub(super) fn bytes_of(value: &Value) -> &[u8] {
    value.as_bytes().map_or(&[], |bytes| &bytes[..])
}
