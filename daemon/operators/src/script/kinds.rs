//! The types of the locals that persist between runs: `state`, a loop's names, and `$name`s.

use std::collections::BTreeMap;

use vrl::compiler::TypeState;
use vrl::compiler::state::ExternalEnv;
use vrl::prelude::{Collection, Field, Kind, NotNan};
use vrl::value::Value;

/// Types by the local's name.
pub(super) type Kinds = BTreeMap<String, Kind>;

/// Values nested deeper than this have the type `any`, so a type cannot grow without end.
const MAX_DEPTH: usize = 6;

/// A compiler's state in which these locals exist. VRL declares a local only by an assignment.
pub(super) fn declare(kinds: &Kinds) -> TypeState {
    let fields: BTreeMap<Field, _> =
        kinds.values().enumerate().map(|(place, kind)| (format!("f{place}").into(), kind.clone())).collect();
    let prelude: String = kinds.keys().enumerate().map(|(place, name)| format!("{name} = .f{place}\n")).collect();
    let external = ExternalEnv::new_with_kind(Kind::object(fields), Kind::any_object());
    let compiled = vrl::compiler::compile_with_external(&prelude, &[], &external, Default::default());
    let local = compiled.map(|compiled| compiled.program.final_type_info().state.local).unwrap_or_default();
    TypeState { local, external: ExternalEnv::default() }
}

/// Gives all items of a list one type, since their positions differ from run to run.
pub(super) fn generalise(kind: Kind) -> Kind {
    fn within(mut kind: Kind, depth: usize) -> Kind {
        if kind.is_any() || kind.is_json() || kind.is_never() {
            return kind;
        } else if depth > MAX_DEPTH {
            return Kind::any();
        }
        if let Some(list) = kind.as_array_mut() {
            let item = list.reduced_kind().without_undefined();
            *list =
                if item.is_never() { Collection::empty() } else { Collection::from_unknown(within(item, depth + 1)) };
        }
        if let Some(object) = kind.as_object_mut() {
            for member in object.known_mut().values_mut() {
                *member = within(member.clone(), depth + 1);
            }
            if object.is_unknown_exact() {
                object.set_unknown(within(object.unknown_kind(), depth + 1));
            }
        }
        kind
    }
    within(kind, 0)
}

/// The type of a variable that has this default.
pub(super) fn of_default(default: Option<&serde_json::Value>) -> Kind {
    match default {
        Some(serde_json::Value::Bool(_)) => Kind::boolean(),
        Some(serde_json::Value::String(_)) => Kind::bytes(),
        Some(serde_json::Value::Number(number)) if number.is_i64() => Kind::integer(),
        Some(serde_json::Value::Number(number)) if number.is_f64() => Kind::float(),
        Some(serde_json::Value::Array(_)) => Kind::array(Collection::any()),
        Some(serde_json::Value::Object(_)) => Kind::any_object(),
        _ => Kind::any(),
    }
}

/// Coerces `value` to `kind`: converts numbers where that loses nothing, or says what does not fit. Fields that `kind`
/// does not list are left unchanged.
pub(super) fn coerce(value: &mut Value, kind: &Kind, place: &str) -> Result<(), String> {
    const EXACT: f64 = (1_u64 << 53) as f64;
    match value {
        Value::Object(members) if let Some(object) = kind.as_object() => {
            for (key, member) in members.iter_mut() {
                if let Some(kind) = object.known().get(&Field::from(key.as_str())) {
                    coerce(member, kind, &format!("{place}.{key}"))?;
                }
            }
            return Ok(());
        }
        Value::Array(items) if let Some(list) = kind.as_array() => {
            let kind = list.reduced_kind().without_undefined();
            if !kind.is_never() {
                for item in items.iter_mut() {
                    coerce(item, &kind, &format!("{place}[]"))?;
                }
            }
            return Ok(());
        }
        Value::Integer(number) if !kind.contains_integer() && kind.contains_float() => {
            *value = NotNan::new(*number as f64).map_or(Value::Null, Value::Float);
        }
        Value::Float(number)
            if !kind.contains_float() && kind.contains_integer() && number.fract() == 0.0 && number.abs() < EXACT =>
        {
            *value = Value::Integer(**number as i64);
        }
        _ => {}
    }
    if !value.is_object() && !value.is_array() && kind.is_superset(&value.kind()).is_ok() {
        Ok(())
    } else {
        Err(format!("`{place}` must be {kind}, found {}", value.kind()))
    }
}

/// Gives `value` the fields of `fresh` that it lacks.
pub(super) fn add_missing_fields(value: &mut Value, fresh: &Value) {
    if let (Value::Object(members), Value::Object(fresh)) = (value, fresh) {
        for (key, new) in fresh {
            add_missing_fields(members.entry(key.clone()).or_insert_with(|| new.clone()), new);
        }
    }
}
