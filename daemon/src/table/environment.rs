//! A pipeline that is being built, and running it.

use std::cell::RefCell;
use std::sync::{Arc, mpsc};

use indexmap::IndexMap;
use serde_json::Value;

use super::{
    DefaultContext, Error, ExpressionSerializationContext, InlineFunction, OperationSerializationContext,
    RegisteringContext, SqlSerializationContext, Table, TableDescriptor, option_value,
};
use headgate_model::plan::SourceText;
use headgate_operators::sql::text::{name, string, with};
use headgate_runtime::{Embedded, Ending, Inputs, Supervisor};

/// Makes an [`Environment`].
pub struct EnvironmentBuilder(Environment);

impl EnvironmentBuilder {
    /// The pipeline's name. Default: `pipeline`.
    #[must_use]
    pub fn name(self, name: &str) -> EnvironmentBuilder {
        self.set("name", name)
    }

    /// What a `.sql` file can SET, such as `daemon.data_dir` or `daemon.plugin_dir`.
    #[must_use]
    pub fn set(mut self, key: &str, value: impl Into<Value>) -> EnvironmentBuilder {
        self.0.settings.insert(key.into(), value.into());
        self
    }

    /// Default: [`DefaultContext`].
    #[must_use]
    pub fn sql_serialization_context(self, context: impl SqlSerializationContext + 'static) -> EnvironmentBuilder {
        EnvironmentBuilder(Environment { context: Arc::new(context), ..self.0 })
    }

    /// An environment with no tables yet.
    pub fn build(self) -> Environment {
        self.0
    }
}

/// One pipeline. It is also the context for writing any of its parts.
pub struct Environment {
    context: Arc<dyn SqlSerializationContext>,
    settings: IndexMap<String, Value>,
    variables: Vec<(String, Value)>,
    lookup_tables: Vec<(String, Vec<(String, Value)>)>,
    /// Sources and sinks by name. A sink also has the query that fills it.
    tables: Vec<(String, TableDescriptor, Option<Table>)>,
}

impl Environment {
    /// The start of every pipeline.
    pub fn builder() -> EnvironmentBuilder {
        let settings = IndexMap::from([("name".into(), "pipeline".into())]);
        EnvironmentBuilder(Environment {
            context: Arc::new(DefaultContext),
            settings,
            variables: Vec::new(),
            lookup_tables: Vec::new(),
            tables: Vec::new(),
        })
    }

    /// Gives a control variable its default.
    pub fn variable(&mut self, name: &str, default: impl Into<Value>) {
        self.variables.push((name.into(), default.into()));
    }

    /// Adds a source.
    pub fn create_table(&mut self, name: &str, source: TableDescriptor) -> Table {
        self.tables.push((name.into(), source, None));
        Table::scan(name)
    }

    /// Adds a lookup table for [`Table::join_lookup`], with the options that it has in a pipeline file.
    pub fn create_lookup_table<'a>(&mut self, name: &str, options: impl IntoIterator<Item = (&'a str, Value)>) {
        self.lookup_tables.push((name.into(), options.into_iter().map(|(key, value)| (key.into(), value)).collect()));
    }

    /// Adds a sink for a table's rows.
    pub fn insert_into(&mut self, name: &str, sink: TableDescriptor, rows: Table) {
        self.tables.push((name.into(), sink, Some(rows)));
    }

    /// The pipeline as a `.sql` file.
    pub fn to_sql(&self) -> Result<String, Error> {
        self.write(&*self.context)
    }

    /// Runs the pipeline, closures included, until its sources have ended. One that is endless stops on SIGTERM or
    /// SIGINT. Relative paths start at the working directory, and logs go to the program's `tracing` subscriber.
    ///
    /// It is an error if events were left on an `err` port with no link.
    pub fn run(&self) -> Result<(), Error> {
        let context = RegisteringContext::default();
        run(self.write(&context)?, Arc::new(context))
    }

    /// Runs the text of a `.sql` file in the same way, with the closures that this environment's context has registered.
    pub fn run_sql(&self, text: &str) -> Result<(), Error> {
        run(text.into(), self.context.clone())
    }

    fn write(&self, context: &dyn SqlSerializationContext) -> Result<String, Error> {
        let writer = Writer { context, functions: RefCell::default() };
        let mut tables = Vec::new();
        for (table, options) in &self.lookup_tables {
            let options = options.iter().map(|(key, value)| format!("{} = {}", string(key), option_value(value)));
            tables.push(format!("CREATE LOOKUP TABLE {}{};", name(table), with(options)));
        }
        for (table, descriptor, rows) in &self.tables {
            tables.push(descriptor.definition(table, &writer)?);
            if let Some(rows) = rows {
                let query = rows.to_sql(&writer)?;
                tables.push(format!("INSERT INTO {} {query};", name(table)));
            }
        }
        let settings =
            self.settings.iter().map(|(key, value)| format!("SET {} = {};", string(key), option_value(value)));
        let variables = self
            .variables
            .iter()
            .map(|(variable, value)| format!("CREATE VARIABLE {} DEFAULT {};", name(variable), option_value(value)));
        let functions =
            writer.functions.into_inner().into_iter().map(|(identifier, function)| function.definition(&identifier));
        Ok(settings.chain(variables).chain(functions).chain(tables).collect::<Vec<_>>().join("\n\n") + "\n")
    }
}

fn run(text: String, context: Arc<dyn SqlSerializationContext>) -> Result<(), Error> {
    let closures = Box::new(move |identifier: &str| context.registered_function(identifier)?.native().cloned());
    let embedded = Some(Embedded { text: Arc::new(SourceText { path: "pipeline.sql".into(), text }), closures });
    let work = move || {
        let inputs = Inputs {
            paths: Vec::new(),
            flags: Vec::new(),
            overrides: Default::default(),
            embedded,
            allows_missing_secrets: false,
        };
        let mut supervisor = Supervisor::new(inputs).map_err(headgate_runtime::Failure::into_text)?;
        supervisor.start(&[]).map_err(headgate_runtime::Failure::into_text)?;
        let pipelines = supervisor.daemon.pipelines();
        let ending = supervisor.run(false);
        let outcome = pipelines.first().map(|pipeline| pipeline.outcome()).unwrap_or_default();
        match ending {
            Ending::Clean => Ok(()),
            Ending::Unhandled => Err(format!(
                "{} events went to an `err` port that has no link; the log has the reasons",
                outcome.unhandled
            )),
            Ending::Failed => Err(outcome.failure.unwrap_or_else(|| "the pipeline did not drain".into())),
        }
    };
    // The pipeline runs on its own thread, because the caller's stack may be too small for a deep expression.
    let (report, outcome) = mpsc::channel();
    headgate_runtime::spawn("headgate", move || _ = report.send(work()));
    outcome.recv().unwrap_or_else(|_| Err("the pipeline's thread has panicked".into())).map_err(Error::new)
}

/// A context that records each function which a statement refers to.
struct Writer<'a> {
    context: &'a dyn SqlSerializationContext,
    functions: RefCell<IndexMap<String, InlineFunction>>,
}

impl ExpressionSerializationContext for Writer<'_> {
    fn serialize_inline_function(&self, function: &InlineFunction) -> Result<String, Error> {
        let identifier = self.context.serialize_inline_function(function)?;
        if self.functions.borrow_mut().entry(identifier.clone()).or_insert_with(|| function.clone()).is(function) {
            Ok(identifier)
        } else {
            Err(Error::new(format!("the context has given two functions the identifier `{identifier}`")))
        }
    }
}

impl OperationSerializationContext for Writer<'_> {
    fn serialize_inline_function(&self, function: &InlineFunction) -> Result<String, Error> {
        ExpressionSerializationContext::serialize_inline_function(self, function)
    }

    fn expressions(&self) -> &dyn ExpressionSerializationContext {
        self
    }
}

impl ExpressionSerializationContext for Environment {
    fn serialize_inline_function(&self, function: &InlineFunction) -> Result<String, Error> {
        self.context.serialize_inline_function(function)
    }
}

impl OperationSerializationContext for Environment {
    fn serialize_inline_function(&self, function: &InlineFunction) -> Result<String, Error> {
        self.context.serialize_inline_function(function)
    }

    fn expressions(&self) -> &dyn ExpressionSerializationContext {
        self
    }
}
