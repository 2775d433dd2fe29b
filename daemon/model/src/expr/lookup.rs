//! Runs `lookup(table, key)` and `lookup(table, key, field)`.

use std::sync::Arc;

use super::{Fault, Scope, Value};
use crate::lookup::{Cell, Field, Table, Version, key};
use headgate_data::event::{json, time, words};

pub(super) fn wrong_width(table: &Table) -> String {
    let names: Vec<_> = table.key.iter().map(|field| &*field.name).collect();
    format!("the key of the table `{}` is `{}`, so the lookup takes {}", table.name, names.join("`, `"), {
        if names.len() == 1 { "one value".into() } else { format!("an ARRAY[…] of {} values", names.len()) }
    })
}

/// `parts` has a value for each field of the table's key, or one list of those.
#[inline]
pub(super) fn run<'a>(
    table: &Arc<Table>,
    parts: &[Value<'a>],
    field: Option<&Field>,
    scope: &'a Scope,
) -> Result<Value<'a>, Fault> {
    let parts = match parts {
        [list @ (Value::Json(_) | Value::Tree(_))] => items(*list, scope)?,
        _ => parts,
    };
    if parts.iter().any(|part| part.is_null()) {
        return Ok(Value::Null);
    } else if parts.len() != table.key.len() {
        return Err(wrong_width(table).into());
    }
    let rows = match scope.pins.version(table) {
        Version::Rows(rows) => rows,
        Version::MaxMind(database) => {
            // Logs have `-` and host names where an address belongs, and those match nothing.
            let Ok(address) = parts[0].text(scope)?.parse() else { return Ok(Value::Null) };
            return scope.json(|out| Ok(database.write_json(address, field, out)?));
        }
    };
    let row = {
        let mut key = scope.scratch.borrow_mut();
        key.clear();
        for part in parts {
            push_part(&mut key, *part)?;
        }
        rows.find(&key)
    };
    let Some(row) = row else { return Ok(Value::Null) };
    let Some(field) = field else {
        return scope.json(|out| {
            row.write_json(out);
            Ok(())
        });
    };
    Ok(match row.get(field) {
        None => Value::Null,
        Some(Cell::Json(text)) => Value::of_json(text, scope),
        Some(Cell::String(body)) => Value::Text(
            words::plain_text(body)
                .unwrap_or_else(|| scope.text(|out| json::unescape_with(body, |piece| out.push_str(piece)))),
        ),
    })
}

fn items<'a>(list: Value<'a>, scope: &'a Scope) -> Result<&'a [Value<'a>], Fault> {
    let items = || list.items(scope).ok_or_else(|| not_a_key(list));
    let values = scope.values(items()?.count());
    for (value, item) in values.iter_mut().zip(items()?) {
        *value = item;
    }
    Ok(values)
}

fn not_a_key(value: Value) -> Fault {
    value.is_not("text or a number as the key")
}

#[inline]
fn push_part(key: &mut Vec<u8>, value: Value) -> Result<(), Fault> {
    match value {
        Value::Text(text) => key::push_text(key, text),
        Value::Int(number) => key::push_integer(key, number),
        Value::Float(number) => key::push_float(key, number),
        Value::Wide(digits) => _ = key::push_json(key, digits.as_bytes()),
        Value::Bool(flag) => key::push_text(key, if flag { "true" } else { "false" }),
        Value::Time(moment) => key::push_text(key, &time::format(moment)),
        Value::Date(days) => key::push_text(key, &time::format_date(days)),
        Value::Decimal(exact) => _ = key::push_json(key, exact.trimmed(0).to_string().as_bytes()),
        Value::Null | Value::Interval(_) | Value::Months(_) | Value::Json(_) | Value::Tree(_) => {
            return Err(not_a_key(value));
        }
    }
    Ok(())
}
