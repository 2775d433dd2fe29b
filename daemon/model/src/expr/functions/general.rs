//! Functions on values of any type, lists and objects.

use std::cmp::Ordering;

use super::definition::{Function, MANY, check_length, function};
use crate::expr::operators::{Comparison, order};
use crate::expr::{Fault, Kind, Scope, Type, Value, cast};
use crate::tape::Tape;
use headgate_data::event::{Scanner, json};

pub(super) const ALL: &[Function] = &[
    function(&["between"], 3..=3, |args, _| {
        let above = Comparison::AtLeast.apply(args[0], args[1])?;
        Ok(match (above, Comparison::AtMost.apply(args[0], args[2])?) {
            (Some(false), _) | (_, Some(false)) => Value::Bool(false),
            (Some(true), Some(true)) => Value::Bool(true),
            _ => Value::Null,
        })
    })
    .taking_null(),
    function(&["nullif"], 2..=2, |args, _| {
        Ok(if Comparison::Equal.apply(args[0], args[1])? == Some(true) { Value::Null } else { args[0] })
    })
    .taking_null(),
    function(&["greatest"], 1..=MANY, |args, _| extreme(args, Ordering::Greater)).taking_null(),
    function(&["least"], 1..=MANY, |args, _| extreme(args, Ordering::Less)).taking_null(),
    function(&["length", "char_length", "cardinality"], 1..=1, |args, scope| {
        let length = match args[0].items(scope) {
            Some(items) => items.count(),
            None => args[0].string()?.chars().count(),
        };
        Ok(Value::Int(length as i64))
    }),
    function(&["contains", "array_contains"], 2..=2, |args, scope| {
        let Some(items) = args[0].items(scope) else {
            return Ok(Value::Bool(args[0].string()?.contains(args[1].string()?)));
        };
        let mut outcomes = items.map(|item| Comparison::Equal.apply(item, args[1]));
        Ok(Value::Bool(outcomes.any(|outcome| matches!(outcome, Ok(Some(true))))))
    }),
    function(&["array"], 0..=MANY, |args, scope| list(args.iter().copied(), scope)).taking_null(),
    function(&["typeof"], 1..=1, |args, scope| {
        Ok(Value::Text(match args[0] {
            Value::Null => "null",
            Value::Bool(_) => "bool",
            Value::Int(_) | Value::Wide(_) => "int",
            Value::Float(_) => "float",
            Value::Text(_) => "string",
            Value::Time(_) => "timestamp",
            Value::Decimal(_) => "decimal",
            Value::Date(_) => "date",
            Value::Interval(_) | Value::Months(_) => "interval",
            container => container.items(scope).map_or("object", |_| "array"),
        }))
    })
    .taking_null(),
    function(&["to_json"], 1..=1, |args, scope| {
        let mut text = Vec::new();
        args[0].write_json(&mut text)?;
        Ok(Value::Text(scope.show(String::from_utf8_lossy(&text))))
    }),
    function(&["parse_json"], 1..=1, |args, scope| {
        let text = args[0].string()?.as_bytes();
        Scanner::default().validate(text).map_err(|error| error.to_string())?;
        scope.json(|out| {
            json::write_compact(out, text);
            Ok(())
        })
    }),
];

/// A function of the user's may have one of these names, and then takes its place.
pub(super) const REPLACEABLE: &[Function] = &[
    function(&["json_object"], 0..=MANY, object).taking_null(),
    function(&["random", "rand"], 0..=0, |_, _| Ok(Value::Float(Tape::next(RANDOM_KEY, fastrand::f64)))),
    function(&["current_date"], 0..=0, |_, scope| cast(Value::Time(scope.now), Type::Date, scope)).giving(Kind::Date),
];

const RANDOM_KEY: u64 = u64::from_be_bytes(*b"random()");

/// `args` has names and values in turn.
fn object<'a>(args: &[Value<'a>], scope: &'a Scope) -> Result<Value<'a>, Fault> {
    scope.json(|out| {
        out.push(b'{');
        for (index, [name, value]) in args.as_chunks().0.iter().enumerate() {
            out.extend((index > 0).then_some(b','));
            json::write_string(out, name.string()?);
            out.push(b':');
            value.write_json(out)?;
            check_length(out.len())?;
        }
        out.push(b'}');
        Ok(())
    })
}

fn extreme<'a>(values: &[Value<'a>], wanted: Ordering) -> Result<Value<'a>, Fault> {
    values.iter().filter(|value| !value.is_null()).try_fold(Value::Null, |best, &value| {
        Ok(if best.is_null() || order(value, best)? == wanted { value } else { best })
    })
}

pub(super) fn list<'a>(items: impl Iterator<Item = Value<'a>>, scope: &'a Scope) -> Result<Value<'a>, Fault> {
    scope.json(|out| {
        out.push(b'[');
        for (index, item) in items.enumerate() {
            if index > 0 {
                out.push(b',');
            }
            item.write_json(out)?;
            check_length(out.len())?;
        }
        out.push(b']');
        Ok(())
    })
}
