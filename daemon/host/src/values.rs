//! Between JSON text and the values of the ABI.

use headgate_plugin::abi;

use headgate_data::event::{Scanner, json, time, words};
use headgate_model::expr::{Scope, Value};

/// A value from a plugin, with its text already borrowed.
pub(crate) struct NewValue<'a> {
    pub raw: &'a abi::Value,
    pub text: &'a [u8],
}

/// The result points into `json` or `scope`.
#[inline]
pub(crate) fn read_as(json: Option<&[u8]>, kind: abi::Kind, scope: &Scope) -> abi::Value {
    let json = match json {
        None => return abi::Value::of(abi::MISSING),
        Some(b"null") => return abi::Value::of(abi::NULL),
        Some(json) if kind == abi::JSON => return abi::Value::with_text(kind, json),
        Some(json) => json,
    };
    let unfit = |kind| abi::Value::with_text(kind, json);
    let value = Value::of_json(json, scope);
    match (kind, value) {
        (abi::BOOL, Value::Bool(flag)) => abi::Value { integer: flag.into(), ..abi::Value::of(kind) },
        (abi::STRING, Value::Text(text)) => abi::Value::with_text(kind, text.as_bytes()),
        (abi::TIME, _) => {
            value.time().map_or(unfit(abi::WRONG_TYPE), |integer| abi::Value { integer, ..abi::Value::of(kind) })
        }
        (abi::INT | abi::FLOAT, _) => match value.float() {
            Ok(number) if !number.is_finite() => unfit(abi::OUT_OF_RANGE),
            Ok(number) if kind == abi::FLOAT => abi::Value { number, ..abi::Value::of(kind) },
            Ok(number) if number.fract() == 0.0 => value
                .integer()
                .map_or(unfit(abi::OUT_OF_RANGE), |integer| abi::Value { integer, ..abi::Value::of(kind) }),
            _ => unfit(abi::WRONG_TYPE),
        },
        _ => unfit(abi::WRONG_TYPE),
    }
}

#[inline(always)]
pub(crate) fn write_value(
    NewValue { raw, text }: &NewValue,
    scanner: &mut Scanner,
    out: &mut Vec<u8>,
) -> Result<(), String> {
    match raw.kind {
        _ if text.len() > 256 << 20 => return Err("it is larger than 256 MiB".into()),
        abi::MISSING => {}
        abi::NULL => out.extend_from_slice(b"null"),
        abi::BOOL => json::write_bool(out, raw.integer != 0),
        abi::INT => json::write_integer(out, raw.integer),
        abi::FLOAT => json::write_float(out, raw.number)?,
        abi::TIME => time::write_json(time::calendar(raw.integer).ok_or("the time is out of range")?, out),
        abi::STRING if words::plain_text(text).is_some() => {
            out.push(b'"');
            out.extend_from_slice(text);
            out.push(b'"');
        }
        abi::STRING => json::write_string(out, std::str::from_utf8(text).map_err(|_| "it is not valid UTF-8")?),
        abi::JSON => {
            scanner.validate(text).map_err(|flaw| flaw.to_string())?;
            json::write_compact(out, text);
        }
        other => return Err(format!("{other} is not a kind that can be written")),
    }
    Ok(())
}
