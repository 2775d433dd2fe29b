//! Walks written options along their schema: puts in variables and secrets, converts, and collects every fault.
//!
//! A schema's `format` says how text is treated. `sql`, `query` and `vrl` are taken as they are; `path`, `glob` and `url`
//! guard what a variable brings in; `json` turns any value into its JSON text; `template` and `path-template` become the
//! list of their parts. `x-fixed` refuses variables, and an `x-implied` object that is left out counts as empty.

use std::collections::BTreeMap;

use serde_json::{Map, Value};

use super::schema::Schema;
use super::url::for_url;
use super::{Lookup, Piece, Secrets, Shape, Spot, Tree, convert, pieces, template};
use crate::expr::unknown;

#[derive(Clone, Debug)]
pub struct Problem {
    pub spot: Spot,
    pub message: String,
}

pub struct Binder<'a> {
    lookup: Lookup<'a>,
    secrets: &'a Secrets,
    pub problems: Vec<Problem>,
    /// The variables that were met outside SQL, with the first place of each.
    pub used: BTreeMap<String, Spot>,
    /// The SQL that was met, with its place and its option's name.
    pub sql: Vec<(Spot, String, String)>,
    /// The references to secrets that were met.
    pub secrets_used: Vec<String>,
}

/// The option that is being bound, and the rules that apply to it.
#[derive(Clone, Copy)]
struct OptionContext<'a> {
    option: &'a str,
    schema: Schema<'a>,
    fixed: bool,
    /// The variable whose value this is. Its text is never expanded.
    variable: Option<&'a str>,
}

impl<'a> Binder<'a> {
    pub fn new(lookup: Lookup<'a>, secrets: &'a Secrets) -> Self {
        Binder {
            lookup,
            secrets,
            problems: Vec::new(),
            used: BTreeMap::new(),
            sql: Vec::new(),
            secrets_used: Vec::new(),
        }
    }

    /// The options as JSON, with null wherever a variable has no value or there is a problem.
    pub fn bind(&mut self, tree: &Tree, option: &str, schema: &Value) -> Value {
        self.value(tree, OptionContext { option, schema: Schema::new(schema), fixed: false, variable: None })
            .unwrap_or_default()
    }

    fn refuse<T>(&mut self, spot: Spot, context: OptionContext, why: impl std::fmt::Display) -> Option<T> {
        let message = match (context.option, context.variable) {
            ("", _) => why.to_string(),
            (option, None) => format!("`{option}`: {why}"),
            (option, Some(name)) => format!("`{option}` from ${name}: {why}"),
        };
        self.problems.push(Problem { spot, message });
        None
    }

    fn value(&mut self, tree: &Tree, mut context: OptionContext) -> Option<Value> {
        context.fixed |= context.schema.get("x-fixed").is_some();
        let kind = context.schema.kind();
        let format = context.schema.format();
        let is_code = matches!(format, "sql" | "query" | "vrl");
        if let (Shape::Text(text), None, false) = (&tree.shape, context.variable, is_code)
            && let [Piece::Whole(name)] = pieces(text)[..]
        {
            let value = self.variable(name, tree.spot, context)?;
            return self.value(&Tree::of(&value, tree.spot), OptionContext { variable: Some(name), ..context });
        }
        match (&tree.shape, kind) {
            _ if format == "json" => Some(Value::String(self.json_text(tree, context)?)),
            _ if matches!(format, "template" | "path-template") => self.template(tree, context),
            (Shape::Null, _) if format == "sql" => self.scalar("NULL", tree, context),
            (Shape::Null, "") => Some(Value::Null),
            (Shape::Map(_), "object" | "") | (Shape::Null, "object") => Some(self.object(tree, context)),
            (Shape::List(items), "array" | "") => self.list(items, tree.spot, context),
            (_, "array") => self.list(std::slice::from_ref(tree), tree.spot, context),
            (Shape::Text(text), _) if !is_code => {
                let text = self.expand(text, tree.spot, context)?;
                self.scalar(&text, tree, context)
            }
            (Shape::Null | Shape::List(_) | Shape::Map(_), _) => self.mismatch(tree, context),
            _ => self.scalar(tree.scalar()?, tree, context),
        }
    }

    fn variable(&mut self, name: &str, spot: Spot, context: OptionContext) -> Option<std::sync::Arc<Value>> {
        if context.fixed {
            return self.refuse(
                spot,
                context,
                format!("this is fixed when the pipeline is built, so it cannot take ${name}"),
            );
        }
        self.used.entry(name.into()).or_insert(spot);
        (self.lookup)(name)
    }

    /// The expressions are found first, so that no variable or secret can bring one in.
    fn template(&mut self, tree: &Tree, context: OptionContext) -> Option<Value> {
        let Some(text) = tree.scalar().filter(|_| tree.shape != Shape::Null) else {
            return self.mismatch(tree, context);
        };
        let parts = match context.variable.map_or_else(|| template::split(text), |_| Ok(vec![text])) {
            Ok(parts) => parts,
            Err(why) => return self.refuse(tree.spot, context, why),
        };
        let mut bound = Vec::new();
        for (place, part) in parts.into_iter().enumerate() {
            if place % 2 == 0 {
                bound.push(self.expand(part, tree.spot, context));
            } else {
                self.sql.push((tree.spot, context.option.into(), part.into()));
                bound.push(Some(part.into()));
            }
        }
        bound.into_iter().collect()
    }

    fn object(&mut self, tree: &Tree, context: OptionContext) -> Value {
        let mut members = Map::new();
        let schema = context.schema;
        let nested =
            |key: &str| if context.option.is_empty() { key.to_owned() } else { format!("{}.{key}", context.option) };
        let mut misspelt = false;
        for entry in tree.entries() {
            let Some(member) = schema.member(&entry.key) else {
                self.refuse::<()>(
                    entry.spot,
                    context,
                    unknown("option", &entry.key, schema.properties().map(|(name, _)| name)),
                );
                misspelt = true;
                continue;
            };
            let is_listed = schema.properties().any(|(name, _)| name == entry.key);
            if entry.value.shape != Shape::Null || !is_listed {
                let value =
                    self.value(&entry.value, OptionContext { option: &nested(&entry.key), schema: member, ..context });
                members.insert(entry.key.clone(), value.unwrap_or_default());
            }
        }
        for (name, member) in schema.properties() {
            if let Some(default) = member.get("default").filter(|default| !default.is_null()) {
                members.entry(name).or_insert_with(|| default.clone());
            } else if member.get("x-implied").is_some() && !members.contains_key(name) {
                let empty = Tree { spot: tree.spot, shape: Shape::Null };
                members.insert(
                    name.into(),
                    self.object(&empty, OptionContext { option: &nested(name), schema: member, ..context }),
                );
            }
        }
        // A misspelt option is most likely the missing one, and has been reported.
        for name in schema.required().filter(|name| !members.contains_key(*name) && !misspelt) {
            self.refuse::<()>(tree.spot, context, format!("the option `{name}` is required"));
        }
        Value::Object(members)
    }

    fn list(&mut self, items: &[Tree], spot: Spot, context: OptionContext) -> Option<Value> {
        if items.is_empty() && context.schema.get("minItems").is_some_and(|least| least != 0) {
            return self.refuse(spot, context, "the list is empty");
        }
        let context = OptionContext { schema: context.schema.items(), ..context };
        Some(items.iter().map(|item| self.value(item, context).unwrap_or_default()).collect())
    }

    fn mismatch<T>(&mut self, tree: &Tree, context: OptionContext) -> Option<T> {
        let wanted = match (context.schema.format(), context.schema.kind()) {
            ("sql", _) => "an SQL expression",
            ("query", _) => "an SQL query",
            ("template" | "path-template", _) => "a template, in quotes if it starts with `{{`",
            ("vrl", _) => "VRL text, in quotes if it starts with a bracket",
            ("duration", _) => "a duration such as 250ms, 5s or 1m",
            ("timeout", _) => "a duration such as 250ms, 5s or 1m, or `never`",
            ("size", _) => "a size such as 64KiB or 1GiB",
            (_, "integer") => "a whole number",
            (_, "number") => "a number",
            (_, "boolean") => "true or false",
            (_, "object") => "an object",
            _ => "a string",
        };
        self.refuse(tree.spot, context, format!("expected {wanted}, found {}", tree.brief()))
    }

    /// `text` is the tree's text after expansion. Messages quote the tree, which never holds a secret.
    fn scalar(&mut self, text: &str, tree: &Tree, context: OptionContext) -> Option<Value> {
        let converted = match (context.schema.kind(), context.schema.format(), &tree.shape) {
            (_, "timeout", _) if text == "never" => Some(text.into()),
            (_, "duration" | "timeout", _) => convert::parse_duration(text).map(|_| text.into()),
            (_, "size", _) => convert::parse_size(text).map(|_| text.into()),
            ("integer", ..) => convert::integer(text).map(Value::Number),
            ("", _, Shape::Number(_)) if convert::is_too_wide(text.as_bytes()) => Some(text.into()),
            ("number", ..) | ("", _, Shape::Number(_)) => convert::number(text).map(Value::Number),
            ("boolean", ..) | ("", _, Shape::Bool(_)) => text.parse().ok().map(Value::Bool),
            ("string" | "", ..) => Some(text.into()),
            _ => None,
        };
        let Some(value) = converted else { return self.mismatch(tree, context) };
        if context.schema.format() == "sql" {
            self.sql.push((tree.spot, context.option.into(), text.into()));
        }
        if let Some(bound) = value.as_f64().and_then(|number| context.schema.violated_bound(number)) {
            return self.refuse(tree.spot, context, format!("must be {bound}, found {}", tree.brief()));
        }
        let choices = context.schema.choices();
        if !choices.is_empty() && !choices.contains(&&value) {
            if context.option == "codec" && value == "parquet" && choices.contains(&&Value::from("bytes")) {
                let why = "Parquet needs whole files, so only the `file` source and the `archive` sink take it";
                return self.refuse(tree.spot, context, why);
            }
            let names: Vec<_> =
                choices.iter().map(|choice| choice.as_str().map_or(choice.to_string(), Into::into)).collect();
            return self.refuse(tree.spot, context, unknown("value", tree.scalar()?, names.iter().map(String::as_str)));
        }
        Some(value)
    }

    fn expand(&mut self, text: &str, spot: Spot, context: OptionContext) -> Option<String> {
        let format = context.schema.format();
        if context.variable.is_some() {
            return Some(if format == "glob" { escape_glob(text) } else { text.into() });
        }
        let mut expanded = String::new();
        let mut whole = true;
        for piece in pieces(text) {
            let part = match piece {
                Piece::Literal(part) => Some(Ok(part.to_owned())),
                Piece::Secret(reference) => {
                    self.secrets_used.push(reference.into());
                    let is_excused = self.secrets.excused().any(|excused| excused == reference);
                    (!is_excused).then(|| self.secrets.get(reference).map(Into::into))
                }
                Piece::Whole(name) | Piece::Variable(name) => {
                    self.variable(name, spot, context).map(|value| inline(name, &value, format, &expanded))
                }
            };
            match part {
                Some(Ok(part)) => expanded.push_str(&part),
                Some(Err(why)) => {
                    self.refuse::<()>(spot, context, why);
                    whole = false;
                }
                None => whole = false,
            }
        }
        whole.then_some(expanded)
    }

    /// The value as JSON text, with numbers spelt as they were written.
    fn json_text(&mut self, tree: &Tree, context: OptionContext) -> Option<String> {
        let quoted = |text: &str| Value::from(text).to_string();
        let join =
            |parts: Vec<Option<String>>| parts.into_iter().collect::<Option<Vec<_>>>().map(|parts| parts.join(","));
        Some(match &tree.shape {
            Shape::Text(text) => match pieces(text)[..] {
                [Piece::Whole(name)] if context.variable.is_none() => {
                    self.variable(name, tree.spot, context)?.to_string()
                }
                _ => quoted(&self.expand(text, tree.spot, context)?),
            },
            Shape::List(items) => {
                format!("[{}]", join(items.iter().map(|item| self.json_text(item, context)).collect())?)
            }
            Shape::Map(entries) => {
                let member = |entry: &super::Entry| {
                    Some(format!("{}:{}", quoted(&entry.key), self.json_text(&entry.value, context)?))
                };
                format!("{{{}}}", join(entries.iter().map(member).collect())?)
            }
            _ => tree.scalar().unwrap_or("null").into(),
        })
    }
}

/// The text for `${name}` after `before`, made harmless for what the option is.
fn inline(name: &str, value: &Value, format: &str, before: &str) -> Result<String, String> {
    let text = match value {
        Value::String(text) => text.clone(),
        Value::Number(_) | Value::Bool(_) => value.to_string(),
        _ => return Err(format!("${{{name}}} must be a string, number or boolean to go inside text")),
    };
    let after_scheme = before.split_once("://").map(|(_, rest)| rest).filter(|_| format == "url");
    match (format, after_scheme) {
        ("path" | "path-template" | "glob", _)
            if matches!(&*text, "" | ".") || text.contains(['/', '\0']) || text.contains("..") =>
        {
            Err(format!("${{{name}}} is part of a file path, so it may not be empty or hold `/` or `..`"))
        }
        ("glob", _) => Ok(escape_glob(&text)),
        (_, Some(rest)) if !rest.contains(['/', '?']) => {
            if text.contains(['/', '\\', '?', '#', '@']) {
                Err(format!(
                    "${{{name}}} is part of a host name or of the login before it, so it may not hold `/`, `?`, `#` or `@`; \
                     percent-encode those in a password"
                ))
            } else {
                Ok(text)
            }
        }
        (_, Some(rest)) if !rest.contains('?') && matches!(&*text, "." | "..") => {
            Err(format!("${{{name}}} is part of a URL's path, so it may not be `.` or `..`"))
        }
        (_, Some(_)) => Ok(for_url(&text)),
        _ => Ok(text),
    }
}

/// A glob that matches only this text.
pub fn escape_glob(text: &str) -> String {
    glob::Pattern::escape(text).replace('{', "[{]").replace('}', "[}]").replace(',', "[,]")
}
