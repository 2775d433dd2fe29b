//! The manual against the code. `UPDATE_EXPECTED=1` rewrites the page that is generated.

use std::fmt::Write;

use serde_json::Value;

use headgate_compiler::compile::{option_schemas, table_schemas};
use headgate_model::node::stats;

const INTRODUCTION: &str = "# Node reference

<!-- Generated from the option types. To update it: UPDATE_EXPECTED=1 cargo test --workspace --lib manual -->

This page lists the options of each built-in node type. Where an option's values are listed and it names no default, the
first value is the default. Where an option takes a list, you may write a single value. A name with a dot is an option inside
another: `tls.ca` is written `tls: {ca: ca.pem}`. [Configuration](configuration.md) has the options that every node takes.
";

fn page(name: &str) -> String {
    format!("{}/../docs/{name}.md", env!("CARGO_MANIFEST_DIR"))
}

/// What an optional value's schema says besides null.
fn present(schema: &Value) -> &Value {
    schema["anyOf"].as_array().and_then(|choices| choices.first()).unwrap_or(schema)
}

fn type_in_words(schema: &Value) -> String {
    let listed = schema["enum"].as_array().into_iter().flatten();
    let described = schema["oneOf"].as_array().into_iter().flatten();
    let described =
        described.flat_map(|choice| choice["enum"].as_array().into_iter().flatten().chain([&choice["const"]]));
    let choices: Vec<_> =
        listed.chain(described).filter_map(Value::as_str).map(|choice| format!("`{choice}`")).collect();
    match (schema["type"].as_str().or(schema["type"][0].as_str()).unwrap_or_default(), schema["format"].as_str()) {
        _ if !choices.is_empty() => choices.join(", "),
        ("array", _) => format!("list: {}", type_in_words(&schema["items"])),
        ("object", _) if schema.get("properties").is_some() => "object".into(),
        ("object", _) if schema["additionalProperties"] == true => "map".into(),
        ("object", _) => format!("map: {}", type_in_words(&schema["additionalProperties"])),
        ("string", Some("sql")) => "expression".into(),
        ("string", Some("query")) => "SQL".into(),
        ("string", Some("vrl")) => "VRL".into(),
        ("string", Some("path-template")) => "path template".into(),
        ("string", Some("json")) => "object".into(),
        ("string", Some("timeout")) => "duration".into(),
        ("string", Some(format)) => format.into(),
        (kind, _) => kind.into(),
    }
}

fn write_options(out: &mut String, prefix: &str, schema: &Value) {
    for (name, option) in schema["properties"].as_object().into_iter().flatten() {
        let has_members = present(option).get("properties").is_some();
        if has_members && present(option)["type"][0] != "string" {
            write_options(out, &format!("{prefix}{name}."), present(option));
            continue;
        }
        let is_required = schema["required"].as_array().is_some_and(|names| names.contains(&name.as_str().into()));
        let meaning = option["description"].as_str().or(present(option)["description"].as_str());
        let meaning = meaning.unwrap_or_else(|| panic!("{prefix}{name} has no description")).replace('\n', " ");
        let required = match prefix.strip_suffix('.') {
            _ if !is_required => String::new(),
            Some(parent) => format!("Required with `{parent}`. "),
            None => "Required. ".into(),
        };
        writeln!(out, "| `{prefix}{name}` | {} | {required}{meaning} |", type_in_words(present(option))).unwrap();
        write_options(out, &format!("{prefix}{name}."), present(option));
    }
}

#[test]
fn the_node_reference_is_what_the_options_say() {
    let (mut text, mut section) = (INTRODUCTION.to_owned(), None);
    for (role, name, schema) in option_schemas() {
        if section.replace(role) != Some(role) {
            writeln!(text, "\n## {role:?}s").unwrap();
        }
        let mut options = String::new();
        writeln!(text, "\n### `{name}` {role}\n\n{}", schema["description"].as_str().unwrap()).unwrap();
        write_options(&mut options, "", &schema);
        if !options.is_empty() {
            write!(text, "\n| Option | Type | Meaning |\n|---|---|---|\n{options}").unwrap();
        }
    }
    text += "\n## Tables\n";
    for (_, mark, schema) in table_schemas() {
        writeln!(text, "\n### A table with `{mark}`\n\n{}", schema["description"].as_str().unwrap()).unwrap();
        text += "\n| Option | Type | Meaning |\n|---|---|---|\n";
        write_options(&mut text, "", &schema);
    }
    if std::env::var_os("UPDATE_EXPECTED").is_some() {
        std::fs::write(page("reference/nodes"), &text).unwrap();
    }
    assert!(std::fs::read_to_string(page("reference/nodes")).unwrap() == text, "the node reference is out of date");
}

#[test]
fn every_metric_is_in_the_manual() {
    let text = std::fs::read_to_string(page("reference/metrics")).unwrap();
    for metric in stats::ALL.iter() {
        assert!(text.contains(&format!("`{}`", metric.name)), "{}", metric.name);
    }
}

#[test]
fn the_guide_for_contributors_quotes_the_code_as_it_is() {
    let guide = std::fs::read_to_string(page("../CONTRIBUTING")).unwrap();
    let quotes: Vec<_> = guide.split("```rust\n").skip(1).filter_map(|rest| rest.split("```").next()).collect();
    assert!(include_str!("../../operators/src/builtin/filter.rs").contains(quotes[0]));
    assert!(include_str!("../../compiler/src/compile/registry.rs").contains(quotes[1]));
}
