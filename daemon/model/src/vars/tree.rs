//! Options as the user wrote them: numbers keep their spelling, and every value has its line and column.

use std::fmt;

use serde_json::Value;

/// A line and column, from 1. Zero means that the value came from no file.
#[derive(Clone, Copy, Debug, Default, Eq, Ord, PartialEq, PartialOrd)]
pub struct Spot {
    pub line: u32,
    pub column: u32,
}

#[derive(Clone, Debug, Default)]
pub struct Tree {
    pub spot: Spot,
    pub shape: Shape,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub enum Shape {
    #[default]
    Null,
    Bool(bool),
    /// Valid as a JSON number.
    Number(String),
    Text(String),
    List(Vec<Tree>),
    Map(Vec<Entry>),
}

#[derive(Clone, Debug)]
pub struct Entry {
    pub key: String,
    pub spot: Spot,
    pub value: Tree,
}

// Moving a node within its file does not change it.
impl PartialEq for Tree {
    fn eq(&self, other: &Tree) -> bool {
        self.shape == other.shape
    }
}

impl PartialEq for Entry {
    fn eq(&self, other: &Entry) -> bool {
        self.key == other.key && self.value == other.value
    }
}

impl Tree {
    pub fn of(value: &Value, spot: Spot) -> Tree {
        let entry = |(key, value): (&String, _)| Entry { key: key.clone(), spot, value: Tree::of(value, spot) };
        let shape = match value {
            Value::Null => Shape::Null,
            Value::Bool(flag) => Shape::Bool(*flag),
            Value::Number(number) => Shape::Number(number.to_string()),
            Value::String(text) => Shape::Text(text.clone()),
            Value::Array(items) => Shape::List(items.iter().map(|item| Tree::of(item, spot)).collect()),
            Value::Object(members) => Shape::Map(members.iter().map(entry).collect()),
        };
        Tree { spot, shape }
    }

    pub fn entries(&self) -> &[Entry] {
        if let Shape::Map(entries) = &self.shape { entries } else { &[] }
    }

    pub fn get(&self, key: &str) -> Option<&Tree> {
        self.entries().iter().find(|entry| entry.key == key).map(|entry| &entry.value)
    }

    /// A string, number or boolean as text.
    pub fn scalar(&self) -> Option<&str> {
        match &self.shape {
            Shape::Bool(flag) => Some(if *flag { "true" } else { "false" }),
            Shape::Number(text) | Shape::Text(text) => Some(text),
            _ => None,
        }
    }

    /// As JSON, with numbers spelt as they were written.
    pub fn to_json(&self) -> String {
        let member = |entry: &Entry| format!("{}:{}", Value::from(entry.key.as_str()), entry.value.to_json());
        match &self.shape {
            Shape::Text(text) => Value::from(text.as_str()).to_string(),
            Shape::List(items) => format!("[{}]", items.iter().map(Tree::to_json).collect::<Vec<_>>().join(",")),
            Shape::Map(entries) => format!("{{{}}}", entries.iter().map(member).collect::<Vec<_>>().join(",")),
            _ => self.scalar().unwrap_or("null").into(),
        }
    }

    /// Calls `visit` with every string value, at any depth.
    pub fn each_text(&self, visit: &mut impl FnMut(&str)) {
        match &self.shape {
            Shape::Text(text) => visit(text),
            Shape::List(items) => {
                for item in items {
                    item.each_text(visit);
                }
            }
            Shape::Map(entries) => {
                for entry in entries {
                    entry.value.each_text(visit);
                }
            }
            _ => {}
        }
    }

    /// The value in a message: scalars in full, containers by kind.
    pub fn brief(&self) -> String {
        match &self.shape {
            Shape::Null => "nothing".into(),
            Shape::Text(text) => format!("{:?}", headgate_data::event::json::excerpt(text)),
            Shape::List(_) => "a list".into(),
            Shape::Map(_) => "an object".into(),
            _ => headgate_data::event::json::excerpt(self.scalar().unwrap_or_default()).into_owned(),
        }
    }
}

/// On one line and without its own brackets, as descriptions show it.
impl fmt::Display for Tree {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let inner = |tree: &Tree| match tree.shape {
            Shape::List(_) => format!("[{tree}]"),
            Shape::Map(_) => format!("{{{tree}}}"),
            _ => tree.to_string(),
        };
        let text = match &self.shape {
            Shape::List(items) => items.iter().map(inner).collect::<Vec<_>>().join(", "),
            Shape::Map(entries) => entries
                .iter()
                .map(|entry| format!("{}: {}", entry.key, inner(&entry.value)))
                .collect::<Vec<_>>()
                .join(", "),
            _ => self.scalar().unwrap_or("null").lines().map(str::trim).collect::<Vec<_>>().join(" "),
        };
        out.write_str(&text)
    }
}
