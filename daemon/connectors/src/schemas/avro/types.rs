//! An Avro schema, and how its JSON text is read.

use std::collections::HashMap;

use serde_json::Value;

use crate::logical::binary::MAX_SCALE;
use crate::logical::times::Unit;
use headgate_data::event::{Path, json};

/// A type's place in its schema.
pub(super) type TypeId = usize;

pub(in crate::schemas) struct AvroSchema {
    pub(super) types: Vec<Type>,
    pub(super) root: TypeId,
}

pub(super) enum Type {
    Null,
    Boolean,
    Int(Logical),
    Long(Logical),
    Float,
    Double,
    /// A `fixed` has a size.
    Bytes(Option<usize>, Logical),
    String,
    Enum(Vec<String>),
    Array(TypeId),
    Map(TypeId),
    Union(Vec<TypeId>),
    Record(Vec<Field>),
}

#[derive(Clone, Copy)]
pub(super) enum Logical {
    None,
    Decimal { precision: usize, scale: usize },
    Date,
    Time(Unit),
    Timestamp { unit: Unit, is_utc: bool },
    Uuid,
    Duration,
}

pub(super) struct Field {
    pub path: Path,
    pub kind: TypeId,
    /// As JSON text, in which each character of a string stands for one byte where the type is `bytes`.
    pub default: Option<String>,
}

impl AvroSchema {
    /// `references` define named types, and each may use those before it.
    pub fn parse(text: &str, references: &[&str]) -> Result<AvroSchema, String> {
        let (mut parser, mut root) = (Parser::default(), 0);
        for text in references.iter().chain([&text]) {
            let schema = serde_json::from_str(text).map_err(|error| format!("it is not JSON: {error}"))?;
            root = parser.parse(&schema, "")?;
        }
        Ok(AvroSchema { types: parser.types, root })
    }

    /// Whether each value of the schema is an object. An event has any other value in a field.
    pub fn is_object(&self) -> bool {
        let is_object = |id: &TypeId| matches!(self.types[*id], Type::Record(_) | Type::Map(_));
        match &self.types[self.root] {
            Type::Union(branches) => branches.iter().all(is_object),
            _ => is_object(&self.root),
        }
    }
}

#[derive(Default)]
struct Parser {
    types: Vec<Type>,
    names: HashMap<String, TypeId>,
}

fn member<'a>(schema: &'a Value, name: &str) -> Result<&'a Value, String> {
    schema.get(name).ok_or_else(|| format!("`{name}` is missing in {}", json::excerpt(&schema.to_string())))
}

fn list<'a>(schema: &'a Value, name: &str) -> Result<&'a Vec<Value>, String> {
    member(schema, name)?.as_array().ok_or_else(|| format!("`{name}` must be a list"))
}

fn text(value: &Value) -> Result<&str, String> {
    value.as_str().ok_or_else(|| format!("expected a name, found {}", json::excerpt(&value.to_string())))
}

fn qualified(name: &str, namespace: &str) -> String {
    if name.contains('.') || namespace.is_empty() {
        name.trim_start_matches('.').into()
    } else {
        format!("{namespace}.{name}")
    }
}

/// The specification has readers ignore a logical type that they do not know, or that does not fit its base type.
fn logical(schema: &Value, base: &str) -> Logical {
    let number = |name| schema.get(name).and_then(Value::as_u64).map(|number| number as usize);
    let timestamp = |unit, name: &str| Logical::Timestamp { unit, is_utc: !name.starts_with("local") };
    match (base, schema["logicalType"].as_str().unwrap_or_default()) {
        ("bytes" | "fixed", "decimal") => match (number("precision"), number("scale").unwrap_or(0)) {
            (Some(precision @ 1..), scale) if scale <= precision.min(MAX_SCALE) => {
                Logical::Decimal { precision, scale }
            }
            _ => Logical::None,
        },
        ("fixed", "uuid") if number("size") == Some(16) => Logical::Uuid,
        ("fixed", "duration") if number("size") == Some(12) => Logical::Duration,
        ("int", "date") => Logical::Date,
        ("int", "time-millis") => Logical::Time(Unit::Millis),
        ("long", "time-micros") => Logical::Time(Unit::Micros),
        ("long", name @ ("timestamp-millis" | "local-timestamp-millis")) => timestamp(Unit::Millis, name),
        ("long", name @ ("timestamp-micros" | "local-timestamp-micros")) => timestamp(Unit::Micros, name),
        ("long", name @ ("timestamp-nanos" | "local-timestamp-nanos")) => timestamp(Unit::Nanos, name),
        _ => Logical::None,
    }
}

impl Parser {
    fn parse(&mut self, schema: &Value, namespace: &str) -> Result<TypeId, String> {
        let base = match schema {
            Value::Array(branches) => return self.union(branches, namespace),
            Value::Object(_) if !member(schema, "type")?.is_string() => return self.parse(&schema["type"], namespace),
            Value::Object(_) => text(&schema["type"])?,
            name => text(name)?,
        };
        let kind = match base {
            "null" => Type::Null,
            "boolean" => Type::Boolean,
            "int" => Type::Int(logical(schema, base)),
            "long" => Type::Long(logical(schema, base)),
            "float" => Type::Float,
            "double" => Type::Double,
            "bytes" => Type::Bytes(None, logical(schema, base)),
            "string" => Type::String,
            "array" if schema.is_object() => Type::Array(self.parse(member(schema, "items")?, namespace)?),
            "map" if schema.is_object() => Type::Map(self.parse(member(schema, "values")?, namespace)?),
            "record" | "error" | "enum" | "fixed" if schema.is_object() => return self.named(schema, base, namespace),
            name => {
                let found = self.names.get(&qualified(name, namespace)).or(self.names.get(name));
                return found.copied().ok_or_else(|| format!("the type `{}` is not defined", json::excerpt(name)));
            }
        };
        self.types.push(kind);
        Ok(self.types.len() - 1)
    }

    fn union(&mut self, branches: &[Value], namespace: &str) -> Result<TypeId, String> {
        let branches = branches.iter().map(|branch| self.parse(branch, namespace)).collect::<Result<Vec<_>, _>>()?;
        if branches.iter().any(|&branch| matches!(self.types[branch], Type::Union(_))) {
            return Err("a union holds another union".into());
        }
        self.types.push(Type::Union(branches));
        Ok(self.types.len() - 1)
    }

    fn named(&mut self, schema: &Value, base: &str, outer: &str) -> Result<TypeId, String> {
        let name = qualified(text(member(schema, "name")?)?, schema["namespace"].as_str().unwrap_or(outer));
        let namespace = name.rsplit_once('.').map_or("", |(namespace, _)| namespace);
        // A record may refer to itself, so it gets its place before its fields are read.
        let id = self.types.len();
        self.types.push(Type::Null);
        self.names.insert(name.clone(), id);
        self.types[id] = match base {
            "enum" => {
                let symbols = list(schema, "symbols")?.iter().map(|symbol| text(symbol).map(String::from));
                Type::Enum(symbols.collect::<Result<_, _>>()?)
            }
            "fixed" => {
                let size = member(schema, "size")?.as_u64().ok_or("`size` must be a whole number")?;
                Type::Bytes(Some(size as usize), logical(schema, base))
            }
            _ => {
                let field = |field: &Value| {
                    let (path, default) = (Path::field(text(member(field, "name")?)?), field.get("default"));
                    let kind = self.parse(member(field, "type")?, namespace)?;
                    Ok(Field { path, kind, default: default.map(Value::to_string) })
                };
                Type::Record(list(schema, "fields")?.iter().map(field).collect::<Result<_, String>>()?)
            }
        };
        Ok(id)
    }
}
