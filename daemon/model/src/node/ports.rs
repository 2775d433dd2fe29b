//! Output ports, and the schemas that their events must fit.

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::expr::{Kind, Scope, Type, Value, cast, unknown};
use headgate_data::event::{Batch, Change, ERR, Event, Output, Path, json, time};

const TYPES: [&str; 10] =
    ["string", "int", "float", "decimal(p, s)", "bool", "timestamp", "date", "object", "array", "any"];

#[derive(Clone, Default, PartialEq)]
pub struct Port {
    pub name: String,
    pub label: Option<String>,
    pub kind: PortKind,
    /// Leaving the port unlinked is likely a mistake.
    pub needs_link: bool,
    columns: Vec<Column>,
}

#[derive(Clone, Copy, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum PortKind {
    #[default]
    Table,
    Visualization,
}

/// How `outputs` and a plugin's manifest describe a port.
#[derive(Deserialize, JsonSchema)]
pub struct PortOptions {
    /// The port's name for people.
    label: Option<String>,
    /// A visualization's events are `{"html-content": "…"}`.
    kind: Option<PortKind>,
    /// Field names and their types. A `?` after the type allows null or a missing field.
    schema: Option<IndexMap<String, String>>,
}

#[derive(Clone, PartialEq)]
struct Column {
    path: Path,
    kind: &'static str,
    /// For a decimal or a date: the cast that makes a value fit.
    cast: Option<Type>,
    optional: bool,
}

impl Port {
    pub fn named(name: &str) -> Port {
        Port { name: name.into(), ..Port::default() }
    }

    pub fn describe(&mut self, options: PortOptions) -> Result<(), String> {
        if self.name == "err" && (options.schema.is_some() || options.kind.is_some()) {
            return Err("the events of `err` have a fixed shape, so it takes only a `label`".into());
        }
        self.label = options.label.or(self.label.take());
        self.kind = options.kind.unwrap_or(self.kind);
        let column = |(name, text): (String, String)| {
            let bare = text.strip_suffix('?').unwrap_or(&text);
            let (kind, cast) = match bare {
                "decimal" => ("float", None),
                "date" => ("date", Some(Type::Date)),
                _ if bare.starts_with("decimal(") => ("decimal", Some(Type::parse(bare)?)),
                _ => (TYPES.into_iter().find(|kind| *kind == bare).ok_or_else(|| unknown("type", bare, TYPES))?, None),
            };
            Ok::<_, String>(Column { path: Path::field(&name), kind, cast, optional: text.ends_with('?') })
        };
        if let Some(schema) = options.schema {
            self.columns = schema.into_iter().map(column).collect::<Result<_, _>>()?;
        }
        if self.kind == PortKind::Visualization
            && !self.columns.iter().any(|column| &*column.path.name == "html-content")
        {
            self.columns.push(column(("html-content".into(), "string".into()))?);
        }
        Ok(())
    }

    /// Each field of the port's schema, with its type.
    pub fn columns(&self) -> impl Iterator<Item = (&str, &'static str)> {
        self.columns.iter().map(|column| (&*column.path.name, column.kind))
    }

    pub fn has_schema(&self) -> bool {
        !self.columns.is_empty()
    }

    /// Passes each event to `port` with its fields converted, or to `err` if it does not fit.
    pub fn conform(&self, batch: &Batch, port: usize, output: &mut Output) {
        debug_assert_ne!(port, ERR);
        let mut scope = Scope::new(0);
        let mut changes = Vec::new();
        let mut values = Vec::new();
        for event in batch.iter() {
            scope.reset();
            changes.clear();
            values.clear();
            let fitted = self.columns.iter().try_for_each(|column| {
                let start = values.len();
                column.convert(event, &scope, &mut values)?;
                if values.len() > start {
                    changes.push(Change { path: &column.path, value: Some(start..values.len()) });
                }
                Ok(())
            });
            let passed = fitted.and_then(|()| {
                if changes.is_empty() {
                    output.forward(port, event);
                    Ok(())
                } else {
                    output.edit(port, event, &changes, &values)
                }
            });
            if let Err(why) = passed {
                output.reject(event, &format!("does not fit the schema of `{}`: {why}", self.name));
            }
        }
    }
}

impl Column {
    /// Appends the field's new value, or nothing if it is right as it is.
    fn convert(&self, event: Event, scope: &Scope, out: &mut Vec<u8>) -> Result<(), String> {
        let raw = event.get(&self.path).unwrap_or(b"null");
        let value = Value::of_json(raw, scope);
        let converted = match (self.kind, value) {
            (_, Value::Null) if self.optional => return Ok(()),
            (_, Value::Null) => None,
            ("any", _) | ("string", Value::Text(_)) | ("bool", Value::Bool(_)) => return Ok(()),
            ("int" | "float", Value::Int(_) | Value::Wide(_)) | ("float", Value::Float(_)) => return Ok(()),
            ("object", Value::Json([b'{', ..])) | ("array", Value::Json([b'[', ..])) => return Ok(()),
            ("timestamp", Value::Text(text)) if time::parse_strict(text).is_some() => return Ok(()),
            ("string", Value::Json(_)) => None,
            ("string", _) => {
                json::write_string(out, &json::as_text(raw));
                return Ok(());
            }
            ("bool", Value::Text(text)) => [true, false]
                .into_iter()
                .zip(["true", "false"])
                .find(|(_, word)| text.eq_ignore_ascii_case(word))
                .map(|(flag, _)| Value::Bool(flag)),
            ("int", _) => value.integer().ok().map(Value::Int),
            ("float", _) => value.number().ok(),
            ("timestamp", _) => value.time().ok().map(Value::Time),
            (_, Value::Bool(_)) => None,
            _ if let Some(to) = self.cast => {
                let exact = Kind::read(Kind::of(to), raw, scope);
                let fitted = cast(exact, to, scope).map_err(|fault| format!("`{}`: {fault}", self.path))?;
                let start = out.len();
                fitted.write_json(out).map_err(|fault| fault.to_string())?;
                if out[start..] == *raw {
                    out.truncate(start);
                }
                return Ok(());
            }
            _ => None,
        };
        let converted = converted.ok_or_else(|| format!("`{}` must be {}, found {value}", self.path, self.kind))?;
        converted.write_json(out).map_err(|fault| fault.to_string())
    }
}
