//! A node type: what `type` names. A built-in type is one struct of options that implements [`Options`].

use std::any::Any;
use std::collections::HashMap;
use std::marker::PhantomData;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::template::Placeholder;
use super::{
    Code, CompileContext, FilePath, Inflow, Leases, NodeShape, OperatorFactory, Outflow, PathTemplate,
    PathTemplateText, Sink, Source, Sql, Stats, Template, TemplateText, Transform,
};
use crate::expr::{Expression, Parsed};
use crate::lookup::Table;
use crate::plan::Diagnostics;
use crate::vars::{Lookup, Problem};
use headgate_data::codec::BatchFormat;

/// The options struct gives the node type its schema, its documentation and its `$name` binding.
pub trait Options: DeserializeOwned + JsonSchema + 'static {
    /// What the graph needs to know. In `options`, a value that is not known yet is null.
    fn shape(_options: &Value) -> Result<NodeShape, Invalid> {
        Ok(NodeShape::default())
    }

    /// Compiles options that are programs. The shape in the result is used in place of [`Options::shape`].
    fn compile(_setting: &CompileContext, _diagnostics: &mut Diagnostics) -> Option<Code> {
        None
    }

    /// Checks the options and builds what runs, without any I/O.
    fn prepare(self, context: &Context) -> Result<Runnable, Invalid>;
}

pub trait NodeType: Send + Sync {
    /// The type's name in CamelCase, for compact names and descriptions.
    fn title(&self) -> String;

    /// The plugin builds behind this type: its own and its codec's. They change whenever the type's code does.
    fn revisions(&self) -> Vec<Revision> {
        Vec::new()
    }

    fn schema(&self) -> Value;

    fn compile(&self, _setting: &CompileContext, _diagnostics: &mut Diagnostics) -> Option<Code> {
        None
    }

    /// What a node's description shows in place of its options.
    fn detail(&self) -> Option<Vec<String>> {
        None
    }

    /// `None` for a node type that works the same on any input. The error says why the type cannot take this input.
    fn outflow(&self, _inflow: &Inflow) -> Option<Result<Outflow, Problem>> {
        None
    }

    fn shape(&self, options: &Value) -> Result<NodeShape, Invalid>;

    fn prepare(&self, options: Value, context: &Context) -> Result<Runnable, Invalid>;
}

/// The build of a plugin that a node type comes from.
#[derive(Clone, PartialEq)]
pub struct Revision {
    pub file: PathBuf,
    pub name: String,
    pub version: String,
    pub digest: String,
    /// The plugin runs in a worker process.
    pub is_isolated: bool,
}

#[derive(Clone)]
pub enum Runnable {
    Source(Arc<dyn Source>),
    Stateless(Arc<dyn Transform>),
    Stateful(Arc<dyn OperatorFactory>),
    Sink(Arc<dyn Sink>),
}

/// Why options were refused.
pub struct Invalid {
    pub option: &'static str,
    pub why: String,
}

impl Invalid {
    pub fn new(option: &'static str, why: impl ToString) -> Invalid {
        Invalid { option, why: why.to_string() }
    }

    /// Refuses the first option that is given. Each name comes with whether that option is given.
    pub fn refuse_given(options: &[(&'static str, bool)], why: &str) -> Result<(), Invalid> {
        match options.iter().find(|(_, is_given)| *is_given) {
            Some(&(option, _)) => Err(Invalid::new(option, why)),
            None => Ok(()),
        }
    }
}

/// What [`Options::prepare`] may use besides the options.
#[derive(Clone, Copy)]
pub struct Context<'a> {
    pub node: &'a str,
    pub folder: &'a Path,
    pub stats: &'a Arc<Stats>,
    pub shape: &'a NodeShape,
    pub inflow: &'a Inflow,
    /// The most that may be held for the node on disk.
    pub max_spill: usize,
    /// Set for a node that is tied to a state topic.
    pub leases: Option<&'a Arc<Leases>>,
    /// Set for a node whose `codec` is a plugin.
    pub(super) codec: Option<&'a Arc<dyn BatchFormat>>,
    pub(super) compiled: Option<&'a Arc<dyn Any + Send + Sync>>,
    pub(super) table: Option<&'a Arc<Table>>,
    pub(super) lookup: Lookup<'a>,
    pub(super) parsed: &'a HashMap<String, Parsed>,
}

impl<'a> Context<'a> {
    pub fn with_codec(self, codec: &'a Arc<dyn BatchFormat>) -> Context<'a> {
        Context { codec: Some(codec), ..self }
    }

    pub fn expression(&self, option: &'static str, sql: &Sql) -> Result<Expression, Invalid> {
        let parsed =
            self.parsed.get(&sql.0).ok_or_else(|| Invalid::new(option, "an expression cannot come from a variable"))?;
        parsed.bind(self.lookup).map_err(|why| Invalid::new(option, why))
    }

    pub fn template(&self, option: &'static str, text: &TemplateText) -> Result<Template, Invalid> {
        let mut parts = text.0.iter().cloned();
        let prefix = parts.next().unwrap_or_default();
        let mut placeholders = Vec::new();
        while let (Some(sql), Some(suffix)) = (parts.next().map(Sql), parts.next()) {
            placeholders.push(Placeholder { expression: self.expression(option, &sql)?, sql: sql.0, suffix });
        }
        Ok(Template::new(option.into(), prefix, placeholders))
    }

    /// The template gives the path as it is written, so a relative one must still be joined to [`Context::folder`].
    pub fn path_template(&self, option: &'static str, text: &PathTemplateText) -> Result<PathTemplate, Invalid> {
        self.template(option, &text.0).map(PathTemplate)
    }

    /// What [`Options::compile`] made.
    pub fn compiled<T: Any + Send + Sync>(&self) -> Result<Arc<T>, Invalid> {
        self.compiled
            .and_then(|compiled| compiled.clone().downcast().ok())
            .ok_or_else(|| Invalid::new("", "it does not compile"))
    }

    /// The lookup table that the node keeps current.
    pub fn table(&self) -> Result<Arc<Table>, Invalid> {
        self.table.cloned().ok_or_else(|| Invalid::new("", "it belongs under `tables`"))
    }

    pub fn variable(&self, name: &str) -> Option<Arc<Value>> {
        (self.lookup)(name)
    }

    pub fn path(&self, path: &FilePath) -> PathBuf {
        self.folder.join(&path.0)
    }
}

pub fn schema_of<T: JsonSchema>() -> Value {
    let settings = schemars::generate::SchemaSettings::default().with(|settings| settings.inline_subschemas = true);
    settings.into_generator().into_root_schema_for::<T>().to_value()
}

pub struct Builtin<T> {
    title: &'static str,
    schema: OnceLock<Value>,
    options: PhantomData<fn() -> T>,
}

impl<T: Options> Builtin<T> {
    pub fn node_type(title: &'static str) -> Arc<dyn NodeType> {
        Arc::new(Builtin::<T> { title, schema: OnceLock::new(), options: PhantomData })
    }
}

impl<T: Options> NodeType for Builtin<T> {
    fn title(&self) -> String {
        self.title.into()
    }

    fn schema(&self) -> Value {
        self.schema.get_or_init(schema_of::<T>).clone()
    }

    fn compile(&self, setting: &CompileContext, diagnostics: &mut Diagnostics) -> Option<Code> {
        T::compile(setting, diagnostics)
    }

    fn shape(&self, options: &Value) -> Result<NodeShape, Invalid> {
        T::shape(options)
    }

    fn prepare(&self, options: Value, context: &Context) -> Result<Runnable, Invalid> {
        serde_json::from_value::<T>(options).map_err(|error| Invalid::new("", error))?.prepare(context)
    }
}
