//! A literal or a variable's value, owned by the expression that uses it.

use std::sync::Arc;

use super::{Scope, Value};
use headgate_data::event::time::Micros;

#[derive(Clone)]
pub enum Constant {
    Plain(Value<'static>),
    Text(Box<str>),
    Wide(Box<str>),
    Bound(Arc<serde_json::Value>),
}

impl Constant {
    pub fn interval(length: Micros) -> Constant {
        Constant::Plain(Value::Interval(length))
    }

    #[inline]
    pub fn value(&self) -> Value<'_> {
        match self {
            Constant::Plain(value) => *value,
            Constant::Text(text) => Value::Text(text),
            Constant::Wide(digits) => Value::Wide(digits),
            Constant::Bound(tree) => Value::Tree(tree),
        }
    }

    pub(super) fn bound(tree: Arc<serde_json::Value>) -> Constant {
        match Value::of_tree(&tree, &Scope::new(0)) {
            Value::Null => Constant::Plain(Value::Null),
            Value::Bool(flag) => Constant::Plain(Value::Bool(flag)),
            Value::Int(number) => Constant::Plain(Value::Int(number)),
            Value::Float(number) => Constant::Plain(Value::Float(number)),
            Value::Text(text) => Constant::Text(text.into()),
            Value::Wide(digits) => Constant::Wide(digits.into()),
            _ => Constant::Bound(tree.clone()),
        }
    }
}
