//! VRL's operators, and those of its functions that parse nothing.

use std::cmp::Ordering;

use vrl::parser::ast::Opcode;

use super::value::{Stop, Value, merged};
use headgate_model::expr::Scope;

/// A run gives up on making a longer text, well before the limit of the interpreter applies.
const MAX_LENGTH: usize = 256 << 10;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Function {
    Downcase,
    Upcase,
    Strlen,
    Contains,
    StartsWith,
    EndsWith,
    IsNull,
    IsString,
    IsObject,
    String,
    Int,
    Float,
    Bool,
    Object,
    ToString,
    ToInt,
    ToFloat,
    Merge,
}

impl Function {
    pub fn named(name: &str, argument_count: usize) -> Option<Function> {
        Some(match (name, argument_count) {
            ("downcase", 1) => Function::Downcase,
            ("upcase", 1) => Function::Upcase,
            ("strlen", 1) => Function::Strlen,
            ("contains", 2) => Function::Contains,
            ("starts_with", 2) => Function::StartsWith,
            ("ends_with", 2) => Function::EndsWith,
            ("is_null", 1) => Function::IsNull,
            ("is_string", 1) => Function::IsString,
            ("is_object", 1) => Function::IsObject,
            ("string", 1) => Function::String,
            ("int", 1) => Function::Int,
            ("float", 1) => Function::Float,
            ("bool", 1) => Function::Bool,
            ("object", 1) => Function::Object,
            ("to_string", 1) => Function::ToString,
            ("to_int", 1) => Function::ToInt,
            ("to_float", 1) => Function::ToFloat,
            ("merge", 2) => Function::Merge,
            _ => return None,
        })
    }

    /// What `ok` gets in `ok, err = …` when the call fails.
    pub fn default_value(self) -> Option<Value<'static>> {
        match self {
            Function::String | Function::ToString => Some(Value::Text("")),
            Function::Int | Function::ToInt => Some(Value::Int(0)),
            Function::Float | Function::ToFloat => Some(Value::Float(0.0)),
            _ => None,
        }
    }

    #[inline(always)]
    pub fn call<'e>(self, first: Value<'e>, second: Value<'e>, scope: &'e Scope) -> Result<Value<'e>, Stop> {
        use Value::{Bool, ErrorText, Float, Int, Null, Object, Text};
        Ok(match (self, first, second) {
            (Function::Downcase, Text(text), _) => Text(scope.lowercase(text)),
            (Function::Upcase, Text(text), _) => Text(scope.uppercase(text)),
            (Function::Strlen, Text(text), _) => Int(text.chars().count() as i64),
            (Function::Contains, Text(text), Text(part)) => Bool(text.contains(part)),
            (Function::StartsWith, Text(text), Text(part)) => Bool(text.starts_with(part)),
            (Function::EndsWith, Text(text), Text(part)) => Bool(text.ends_with(part)),
            (Function::IsNull, ..) => Bool(matches!(first, Null)),
            (Function::IsString, ..) => Bool(matches!(first, Text(_) | ErrorText)),
            (Function::IsObject, ..) => Bool(matches!(first, Object(_))),
            (Function::String | Function::ToString, Text(_), _)
            | (Function::Int | Function::ToInt, Int(_), _)
            | (Function::Float | Function::ToFloat, Float(_), _)
            | (Function::Object, Object(_), _)
            | (Function::Bool, Bool(_), _) => first,
            (Function::ToString, Null, _) => Text(""),
            (Function::ToString, Int(number), _) => Text(scope.show(number)),
            (Function::ToInt, Null, _) => Int(0),
            (Function::ToInt, Float(number), _) => Int(number as i64),
            (Function::ToInt, Text(text), _) => Int(text.parse().map_err(|_| Stop::Error)?),
            (Function::ToFloat, Null, _) => Float(0.0),
            (Function::ToFloat, Int(number), _) => Float(number as f64),
            (Function::ToFloat, Text(text), _) => finite(text.parse().map_err(|_| Stop::Error)?)?,
            (Function::Merge, Object(first), Object(second)) => merged(first, second, scope),
            (Function::ToString | Function::ToInt | Function::ToFloat, ..) | (_, ErrorText, _) | (_, _, ErrorText) => {
                return Err(Stop::GiveUp);
            }
            _ => return Err(Stop::Error),
        })
    }
}

#[inline(always)]
pub(super) fn finite(number: f64) -> Result<Value<'static>, Stop> {
    if number.is_finite() { Ok(Value::Float(number)) } else { Err(Stop::GiveUp) }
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
fn is_scalar(value: Value) -> bool {
    matches!(value, Value::Null | Value::Bool(_) | Value::Int(_) | Value::Float(_) | Value::Text(_))
}

/// Any operator whose two sides have both been evaluated.
#[inline(always)]
pub(super) fn binary<'e>(code: Opcode, left: Value<'e>, right: Value<'e>, scope: &'e Scope) -> Result<Value<'e>, Stop> {
    use Value::{Bool, Int, Null, Object, Text};
    if !(is_scalar(left) && is_scalar(right)) {
        return match (code, left, right) {
            (Opcode::Eq | Opcode::Ne, Null, _) | (Opcode::Eq | Opcode::Ne, _, Null) => Ok(Bool(code == Opcode::Ne)),
            (Opcode::Merge, Object(left), Object(right)) => Ok(merged(left, right, scope)),
            _ => Err(Stop::GiveUp),
        };
    }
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
    let calculated =
        |step: fn(f64, f64) -> f64| finite(floats().map(|(left, right)| step(left, right)).ok_or(Stop::Error)?);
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
        (Opcode::Add, Text(left), Text(right)) if left.len() + right.len() > MAX_LENGTH => return Err(Stop::GiveUp),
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
