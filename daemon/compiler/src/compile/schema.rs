//! The JSON Schema of a pipeline file. The options come from their types, and are widened to what the binder converts.

use serde_json::{Map, Value, json};

use super::registry::{option_schemas, table_schemas};
use crate::config::DaemonOptions;
use headgate_model::node::{PortOptions, schema_of, with_limits};
use headgate_model::plan::{Role, TestMetadata};

pub fn file_schema() -> Value {
    json!({
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "Headgate pipeline",
        "type": "object",
        "additionalProperties": false,
        "properties": {
            "$schema": {"description": "Where an editor finds this schema.", "type": "string"},
            "name": {"description": "The pipeline's name. Default: the file's stem.", "type": ["string", "number"]},
            "daemon": described("The daemon's own options, in at most one file.", widened(&schema_of::<DaemonOptions>())),
            "variables": {"description": "Defaults for `$name`.", "type": ["object", "null"]},
            "control": described("Ports whose events set the variables of every node that uses one.", links()),
            "sources": described("Where events come from, by name.", nodes(Role::Source)),
            "operators": described("The operators that filter, change and aggregate events, by \
                name.", nodes(Role::Operator)),
            "sinks": described("The sinks that events are sent to, by name.", nodes(Role::Sink)),
            "tables": described("Lookup tables, by name.", tables()),
            "tests": {"description": "What `headgate test` runs.", "type": "array", "items": test()},
        },
    })
}

fn described(description: &str, mut schema: Value) -> Value {
    schema["description"] = description.into();
    schema
}

fn links() -> Value {
    json!({"type": ["string", "array", "null"], "items": {"type": "string"}})
}

/// A node's `type` chooses its other options.
fn nodes(role: Role) -> Value {
    let mut names = Vec::new();
    let mut choices = Vec::new();
    for (_, name, schema) in option_schemas().into_iter().filter(|(own, ..)| *own == role) {
        let mut options = widened_object(&with_limits(schema, role));
        names.push(json!({"const": name, "description": options["description"]}));
        for (name, schema) in common_options(role) {
            options["properties"][name] = schema;
        }
        choices.push(json!({"if": {"properties": {"type": {"const": name}}, "required": ["type"]}, "then": options}));
    }
    let kind = json!({"description": "What the node is.", "oneOf": names});
    let node = json!({"type": "object", "required": ["type"], "properties": {"type": kind}, "allOf": choices});
    json!({"type": ["object", "null"], "additionalProperties": node})
}

/// A table that has `from` is fed by ports, and any other is read from a file.
fn tables() -> Value {
    let [of_file, of_port] = table_schemas().map(|(role, _, schema)| {
        let mut options = widened_object(&with_limits(schema, role));
        for (name, schema) in common_options(role).into_iter().filter(|(name, _)| *name != "type") {
            options["properties"][name] = schema;
        }
        options
    });
    let table = json!({"type": "object", "if": {"required": ["from"]}, "then": of_port, "else": of_file});
    json!({"type": ["object", "null"], "additionalProperties": table})
}

fn common_options(role: Role) -> Vec<(&'static str, Value)> {
    let outputs = json!({"type": "object", "additionalProperties": schema_of::<PortOptions>()});
    let from = json!({"anyOf": [links(), {"type": "object", "additionalProperties": links()}]});
    let keep = json!({"type": "integer", "minimum": 1});
    let options = [
        ("type", "What the node is.", json!({})),
        (
            "from",
            "The nodes that feed this node: `node`, `node.port`, a list of those, or a map from input port to \
            those.",
            from,
        ),
        ("control", "Ports whose events set its variables.", links()),
        ("variables", "Defaults for this node, over the pipeline's.", json!({"type": ["object", "null"]})),
        ("description", "Your own text for the detail in the node's description.", json!({})),
        ("outputs", "Labels, kinds and schemas for its ports.", widened(&outputs)),
        (
            "view",
            "Whether the node's output is kept, for the web page and `headgate results`. Default: \
            false.",
            widened(&json!({"type": "boolean"})),
        ),
        ("keep", "How many results are kept for each port. Default: 10,000.", widened(&keep)),
    ];
    let applies = |(name, ..): &(&str, &str, Value)| role != Role::Source || *name != "from";
    options.into_iter().filter(applies).map(|(name, meaning, schema)| (name, described(meaning, schema))).collect()
}

fn test() -> Value {
    let events = json!({"type": "object", "additionalProperties": {"type": "array", "items": {"type": "object"}}});
    let step = json!({
        "send": described("Events for each source, or for an operator or a sink.", events.clone()),
        "rows": described("Rows for each lookup table.", events.clone()),
        "metadata": described("The metadata of the events in `send` or `rows`.", schema_of::<TestMetadata>()),
        "set": {"description": "Variables to write.", "type": "object"},
        "unset": described("Variables to return to their defaults.", links()),
        "advance": {"description": "Moves the clock on by a duration.", "type": "string"},
        "end": {"description": "Ends the input.", "const": true},
    });
    json!({
        "type": "object",
        "additionalProperties": false,
        "anyOf": [{"required": ["expect"]}, {"required": ["expect_any"]}],
        "properties": {
            "name": {"description": "What the test shows."},
            "steps": {
                "description": "What happens, in order.",
                "type": "array",
                "items": {
                    "type": "object",
                    "additionalProperties": false,
                    "properties": step,
                    "if": {"required": ["metadata"]},
                    "then": {"minProperties": 2, "maxProperties": 2},
                    "else": {"maxProperties": 1},
                },
            },
            "expect": described("All the events of each `node.port` that it names.", events),
            "expect_any": {
                "description": "For each `node.port`, conditions in VRL. Each must be true for at least one event.",
                "type": "object",
                "additionalProperties": {"type": "array", "items": {"type": "string"}},
            },
        },
    })
}

fn widened_object(schema: &Value) -> Value {
    let mut object = json!({"type": ["object", "null"], "additionalProperties": false});
    if let Some(properties) = schema["properties"].as_object() {
        let widened: Map<_, _> = properties.iter().map(|(name, option)| (name.clone(), widened(option))).collect();
        object["properties"] = widened.into();
    }
    if let Some(others) = schema.get("additionalProperties") {
        object["additionalProperties"] = widened(others);
    }
    for keyword in ["description", "required"].into_iter().filter(|keyword| schema.get(keyword).is_some()) {
        object[keyword] = schema[keyword].clone();
    }
    object
}

/// Widens an option's schema to all that the binder accepts: null, text with a `$`, a single value for a list, and a
/// number for text.
fn widened(written: &Value) -> Value {
    let schema = written["anyOf"].get(0).unwrap_or(written);
    let is_choice = schema.get("enum").or(schema.get("oneOf")).is_some();
    let literal = match schema["type"].as_str().or(schema["type"][0].as_str()) {
        _ if schema["format"] == "json" => json!({}),
        Some("object") => widened_object(schema),
        Some("string") if schema["type"][1] == "object" => {
            json!({"anyOf": [{"type": "string"}, widened_object(schema)]})
        }
        Some("array") => {
            let item = widened(&schema["items"]);
            json!({"anyOf": [{"type": "array", "items": item}, item]})
        }
        Some("string") if !is_choice => json!({"type": ["string", "number", "boolean"]}),
        _ => schema.clone(),
    };
    let mut choices = vec![literal, json!({"type": ["string", "null"], "pattern": "\\$"})];
    choices.extend(written.get("x-takes-plugin").map(|_| widened_object(&headgate_host::codec_schema())));
    let widened = json!({"anyOf": choices});
    match written["description"].as_str().or(schema["description"].as_str()) {
        Some(description) => described(description, widened),
        None => widened,
    }
}
