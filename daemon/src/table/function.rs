//! Functions that are given in place, and have no name until a context writes them.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use serde_json::Value;

use super::option_value;
use headgate_model::plan::Native;
use headgate_operators::sql::text::{name, string, with};

/// A closure, a script or a plugin. Those that take values are used by [`InlineFunction::call`], and those that take a
/// table by [`Table::apply`](super::Table::apply).
#[derive(Clone)]
pub struct InlineFunction {
    body: Body,
    options: Vec<(String, Value)>,
}

#[derive(Clone)]
enum Body {
    Closure { run: Native, arity: usize, type_name: &'static str },
    Script { parameters: Option<Vec<String>>, text: String },
    Plugin(String),
}

impl InlineFunction {
    fn of(body: Body) -> InlineFunction {
        InlineFunction { body, options: Vec::new() }
    }

    /// A function of `N` values. It runs on several threads at once. An error or a panic sends the event to `err`.
    pub fn closure<const N: usize, F>(function: F) -> InlineFunction
    where
        F: Fn(&[Value; N]) -> Result<Value, Box<dyn std::error::Error + Send + Sync>> + Send + Sync + 'static,
    {
        let run = move |arguments: &[Value]| {
            let arguments = arguments.try_into().map_err(|_| format!("it takes {N} arguments"))?;
            catch_unwind(AssertUnwindSafe(|| function(arguments).map_err(|error| error.to_string())))
                .unwrap_or_else(|_| Err("the closure panicked".into()))
        };
        InlineFunction::of(Body::Closure { run: Arc::new(run), arity: N, type_name: std::any::type_name::<F>() })
    }

    /// A function of values in VRL, whose result is its last expression.
    pub fn script(parameters: &[&str], text: &str) -> InlineFunction {
        InlineFunction::of(Body::Script {
            parameters: Some(parameters.iter().map(|&one| one.into()).collect()),
            text: text.into(),
        })
    }

    /// A function of a table: what the option `script` of a `script` node holds.
    pub fn table_script(text: &str) -> InlineFunction {
        InlineFunction::of(Body::Script { parameters: None, text: text.into() })
    }

    /// A function of a table: a plugin, by its name or path.
    pub fn plugin(plugin: &str) -> InlineFunction {
        InlineFunction::of(Body::Plugin(plugin.into()))
    }

    /// Gives a function of a table another option of its node, such as `state` or `options.step`.
    #[must_use]
    pub fn option(mut self, key: &str, value: impl Into<Value>) -> InlineFunction {
        self.options.push((key.into(), value.into()));
        self
    }

    /// Whether it is Rust code, which SQL text can only refer to.
    pub fn is_closure(&self) -> bool {
        self.native().is_some()
    }

    pub(super) fn native(&self) -> Option<&Native> {
        if let Body::Closure { run, .. } = &self.body { Some(run) } else { None }
    }

    /// A name that identifies the function in every run of a program. All closures in one Rust function have the same
    /// one.
    pub(super) fn fingerprint(&self) -> String {
        let (kind, text) = match &self.body {
            Body::Closure { type_name, .. } => ("closure", (*type_name).to_owned()),
            Body::Script { .. } => ("script", self.definition("f")),
            Body::Plugin(_) => ("plugin", self.definition("f")),
        };
        format!("{kind}_{:012x}", xxhash_rust::xxh3::xxh3_64(text.as_bytes()) >> 16)
    }

    pub(super) fn is(&self, other: &InlineFunction) -> bool {
        match (self.native(), other.native()) {
            (Some(own), Some(other)) => Arc::ptr_eq(own, other),
            _ => self.definition("f") == other.definition("f"),
        }
    }

    pub(super) fn definition(&self, identifier: &str) -> String {
        let (parameters, body, language) = match &self.body {
            Body::Closure { arity, .. } => {
                (Some((1..=*arity).map(|number| format!("x{number}")).collect()), identifier, "RUST")
            }
            Body::Script { parameters, text } => (parameters.clone(), &**text, "VRL"),
            Body::Plugin(plugin) => (None, &**plugin, "PLUGIN"),
        };
        let parameters = parameters
            .map(|all: Vec<_>| format!("({})", all.iter().map(|one| name(one)).collect::<Vec<_>>().join(", ")));
        let options =
            with(self.options.iter().map(|(key, value)| format!("{} = {}", string(key), option_value(value))));
        format!(
            "CREATE FUNCTION {}{} AS {} LANGUAGE {language}{options};",
            name(identifier),
            parameters.unwrap_or_default(),
            string(body)
        )
    }
}
