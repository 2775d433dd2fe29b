//! Checks the guarantees of `$name` substitution, on any text.

use std::sync::Arc;

use serde_json::{Value, json};

use super::{Binder, Secrets, Spot, Tree, parse_typed, scrub};

fn bind(written: &str, schema: Value, value: &Value) -> Option<Value> {
    let lookup = |_: &str| Some(Arc::new(value.clone()));
    let secrets = Secrets::default();
    let mut binder = Binder::new(&lookup, &secrets);
    let bound = binder.bind(&Tree::of(&written.into(), Spot::default()), "x", &schema);
    binder.problems.is_empty().then_some(bound)
}

/// An option's text, a newline, and the value of every variable.
pub fn substitution(input: &[u8]) {
    let input = String::from_utf8_lossy(input);
    let (written, value) = input.split_once('\n').unwrap_or((&input, "v"));
    let text = |format: &str| json!({"type": "string", "format": format});
    let typed = parse_typed(value, None);
    for kind in ["integer", "number", "boolean", "array", "object"] {
        bind(written, json!({"type": kind}), &typed);
    }
    for format in ["duration", "size", "glob"] {
        bind(written, text(format), &typed);
    }
    if let Some(Value::String(event)) = bind(written, text("json"), &typed) {
        assert!(serde_json::from_str::<serde::de::IgnoredAny>(&event).is_ok(), "{event}");
    }
    let value = Value::from(value);
    assert_eq!(bind(&written.replace('$', "$$"), text(""), &value), Some(written.into()), "`$$` is a literal");
    assert_eq!(bind(written, text("sql"), &value), Some(written.into()), "SQL is left alone");
    assert_eq!(bind("${v}", text(""), &value), Some(value.clone()), "a value is not expanded again");
    // Whatever the value is, it adds no folder, and no part to a URL.
    for (format, start, separators) in [("path", "a", "/"), ("url", "http://", "/?#@"), ("url", "http://h/", "/?#@&=")]
    {
        let shape = |value: &Value| {
            let bound = bind(&format!("{start}{written}"), text(format), value)?;
            Some(bound.as_str()?.chars().filter(|&letter| separators.contains(letter)).collect::<String>())
        };
        assert!(shape(&value).is_none_or(|found| Some(found) == shape(&"plain".into())));
    }
    scrub(written);
}

#[test]
fn the_seeds_and_past_findings_pass() {
    headgate_data::seeds::replay("substitution", substitution);
}
