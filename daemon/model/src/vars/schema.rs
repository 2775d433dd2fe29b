//! The part of JSON Schema that describes options. Built-in nodes derive theirs; plugins supply one.

use serde_json::{Map, Value};

static ANYTHING: Value = Value::Bool(true);

#[derive(Clone, Copy)]
pub(super) struct Schema<'a> {
    root: &'a Value,
    /// As written at this place, where `default` and `x-fixed` stand.
    written: &'a Value,
    /// The schema that `written` refers to, or its one alternative besides null.
    body: &'a Value,
}

fn alternatives(schema: &Value) -> &[Value] {
    ["anyOf", "oneOf"].iter().find_map(|key| schema.get(key)?.as_array()).map_or(&[], Vec::as_slice)
}

impl<'a> Schema<'a> {
    pub fn new(root: &'a Value) -> Self {
        Schema { root, written: root, body: root }.at(root)
    }

    fn at(self, written: &'a Value) -> Self {
        let mut body = written;
        // Bounded, since references may form a circle.
        for _ in 0..8 {
            let mut others = alternatives(body).iter().filter(|other| other["type"] != "null");
            let referred = body["$ref"].as_str().and_then(|target| self.root.pointer(target.strip_prefix('#')?));
            body = referred.or(others.next().filter(|_| others.next().is_none())).unwrap_or(body);
        }
        Schema { written, body, ..self }
    }

    pub fn get(self, keyword: &str) -> Option<&'a Value> {
        self.written.get(keyword).or_else(|| self.body.get(keyword))
    }

    pub fn format(self) -> &'a str {
        self.get("format").and_then(Value::as_str).unwrap_or_default()
    }

    /// The one type besides null, or "" if there are several or none.
    pub fn kind(self) -> &'a str {
        match self.get("type") {
            Some(Value::String(kind)) => kind,
            Some(Value::Array(kinds)) => {
                let mut kinds = kinds.iter().filter_map(Value::as_str).filter(|&kind| kind != "null");
                kinds.next().filter(|_| kinds.next().is_none()).unwrap_or_default()
            }
            _ if self.get("properties").is_some() => "object",
            _ if self.choices().first().is_some_and(|choice| choice.is_string()) => "string",
            _ => "",
        }
    }

    /// The allowed values, if they are listed.
    pub fn choices(self) -> Vec<&'a Value> {
        let listed = |schema: &'a Value| match (schema.get("enum"), schema.get("const")) {
            (Some(Value::Array(values)), _) => Some(&values[..]),
            (_, value) => value.map(std::slice::from_ref),
        };
        let others = alternatives(self.body).iter().filter(|other| other["type"] != "null");
        let lists = listed(self.body).map(|list| vec![list]).or_else(|| others.map(listed).collect());
        lists.into_iter().flatten().flatten().filter(|choice| !choice.is_null()).collect()
    }

    pub fn items(self) -> Self {
        self.at(self.get("items").unwrap_or(&ANYTHING))
    }

    fn listed(self) -> Option<&'a Map<String, Value>> {
        self.get("properties")?.as_object()
    }

    pub fn properties(self) -> impl Iterator<Item = (&'a str, Schema<'a>)> {
        self.listed().into_iter().flatten().map(move |(name, schema)| (name.as_str(), self.at(schema)))
    }

    /// `None` for an unknown key. An object that lists its properties takes no others unless it says so.
    pub fn member(self, key: &str) -> Option<Self> {
        let other = self.get("additionalProperties").or(self.listed().is_none().then_some(&ANYTHING));
        let schema = self.listed().and_then(|listed| listed.get(key)).or(other.filter(|other| **other != false))?;
        Some(self.at(schema))
    }

    pub fn required(self) -> impl Iterator<Item = &'a str> {
        self.get("required").and_then(Value::as_array).into_iter().flatten().filter_map(Value::as_str)
    }

    /// Describes the bound that `number` violates, if any.
    pub fn violated_bound(self, number: f64) -> Option<String> {
        let limit = |keyword| self.get(keyword).and_then(Value::as_f64);
        (limit("minimum").filter(|&limit| number < limit).map(|limit| format!("at least {limit}")))
            .or(limit("maximum").filter(|&limit| number > limit).map(|limit| format!("at most {limit}")))
            .or(limit("exclusiveMinimum").filter(|&limit| number <= limit).map(|limit| format!("more than {limit}")))
            .or(limit("exclusiveMaximum").filter(|&limit| number >= limit).map(|limit| format!("less than {limit}")))
    }
}
