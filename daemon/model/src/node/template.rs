//! Templates: options whose text is worked out for each event.

use std::fmt::Write;

use crate::expr::{Expression, Scope};
use headgate_data::event::{Event, json};

/// The longest name that Linux file systems take.
const MAX_NAME_BYTES: usize = 255;

pub struct Template {
    /// The option's name, for errors.
    option: String,
    prefix: String,
    placeholders: Vec<Placeholder>,
}

pub(super) struct Placeholder {
    pub sql: String,
    pub expression: Expression,
    /// The fixed text that follows.
    pub suffix: String,
}

impl Template {
    pub(super) fn new(option: String, prefix: String, placeholders: Vec<Placeholder>) -> Template {
        Template { option, prefix, placeholders }
    }

    /// Names the entry of a map that the template is, as in `labels.app`.
    pub fn of_entry(self, key: &str) -> Template {
        Template { option: format!("{}.{key}", self.option), ..self }
    }

    /// The text, if it has no expressions.
    pub fn constant(&self) -> Option<&str> {
        self.placeholders.is_empty().then_some(&self.prefix)
    }

    /// The fixed text before the first expression.
    pub fn prefix(&self) -> &str {
        &self.prefix
    }

    /// All fixed text, in the parts that the expressions separate.
    pub fn fixed_parts(&self) -> impl Iterator<Item = &str> {
        std::iter::once(self.prefix()).chain(self.placeholders.iter().map(|placeholder| placeholder.suffix.as_str()))
    }

    /// Replaces the content of `out` with the text for this event.
    pub fn render(&self, event: Event, scope: &Scope, out: &mut String) -> Result<(), String> {
        self.render_with(event, scope, out, |value, out| {
            out.push_str(value);
            Ok(())
        })
    }

    fn render_with(
        &self,
        event: Event,
        scope: &Scope,
        out: &mut String,
        append: impl Fn(&str, &mut String) -> Result<(), String>,
    ) -> Result<(), String> {
        out.clear();
        out.push_str(&self.prefix);
        for Placeholder { sql, expression, suffix } in &self.placeholders {
            let appended = match expression.value(event, scope) {
                Ok(value) if value.is_null() => Err("is NULL".into()),
                value => match value.and_then(|value| value.text(scope)) {
                    Ok(text) => append(text, out),
                    Err(fault) => Err(format!("fails: {fault}")),
                },
            };
            appended.map_err(|why| format!("{}: `{sql}` {why}", self.option))?;
            out.push_str(suffix);
        }
        Ok(())
    }
}

/// A template whose values are each part of one name in a path.
pub struct PathTemplate(pub(super) Template);

impl PathTemplate {
    pub fn template(&self) -> &Template {
        &self.0
    }

    /// Replaces the content of `out` with the path for this event. In values, `/`, `%` and control characters are
    /// percent-encoded, so different values give different paths.
    pub fn render(&self, event: Event, scope: &Scope, out: &mut String) -> Result<(), String> {
        self.0.render_with(event, scope, out, append_to_name)?;
        if out.len() > MAX_NAME_BYTES
            && let Some(name) = out.split('/').find(|name| name.len() > MAX_NAME_BYTES)
        {
            let (option, name) = (&self.0.option, json::excerpt(name));
            return Err(format!("{option}: the name {name:?} is longer than {MAX_NAME_BYTES} bytes"));
        }
        Ok(())
    }
}

fn append_to_name(value: &str, out: &mut String) -> Result<(), String> {
    if matches!(value, "" | "." | "..") {
        return Err(format!("is {value:?}, which cannot be part of a path"));
    } else if value.len() > MAX_NAME_BYTES {
        return Err(format!("is longer than {MAX_NAME_BYTES} bytes, so it cannot be part of a path"));
    }
    let mut rest = value;
    while let Some(at) = rest.bytes().position(|byte| matches!(byte, b'/' | b'%') || byte.is_ascii_control()) {
        let _ = write!(out, "{}%{:02X}", &rest[..at], rest.as_bytes()[at]);
        rest = &rest[at + 1..];
    }
    out.push_str(rest);
    Ok(())
}
