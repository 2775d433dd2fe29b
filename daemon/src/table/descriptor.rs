//! Tables and models, described by a schema and options.

use std::collections::BTreeMap;
use std::time::Duration;

use serde_json::Value;

use super::{
    Error, Expression, ExpressionSerializationContext, InlineFunction, OperationSerializationContext, option_value,
};
use headgate_operators::sql::text::{interval, name, string, with};

type Properties = BTreeMap<String, String>;

/// Columns, in order.
#[derive(Clone, Default)]
pub struct Schema {
    columns: Vec<(String, Column)>,
    watermark: Option<(String, Duration)>,
}

#[derive(Clone)]
enum Column {
    Typed(String),
    Computed(Expression),
}

impl Schema {
    /// A field, with a type as `CREATE TABLE` spells it, such as `BIGINT` or `STRING NOT NULL`.
    #[must_use]
    pub fn column(mut self, column: &str, data_type: &str) -> Schema {
        self.columns.push((column.into(), Column::Typed(data_type.into())));
        self
    }

    /// A column that is computed from the fields.
    #[must_use]
    pub fn computed(mut self, column: &str, expression: Expression) -> Schema {
        self.columns.push((column.into(), Column::Computed(expression)));
        self
    }

    /// Says how far out of order the times in a source's column may be.
    #[must_use]
    pub fn watermark(self, column: &str, lateness: Duration) -> Schema {
        Schema { watermark: Some((column.into(), lateness)), ..self }
    }

    fn properties(&self, context: &dyn ExpressionSerializationContext) -> Result<Properties, Error> {
        let mut properties = Properties::new();
        for (place, (column, kind)) in self.columns.iter().enumerate() {
            let (key, value) = match kind {
                Column::Typed(data_type) => ("data-type", data_type.clone()),
                Column::Computed(expression) => ("expr", expression.to_sql(context)?),
            };
            properties
                .extend([(format!("schema.{place}.name"), column.clone()), (format!("schema.{place}.{key}"), value)]);
        }
        if let Some((column, lateness)) = &self.watermark {
            properties.insert("schema.watermark.0.rowtime".into(), column.clone());
            properties.insert(
                "schema.watermark.0.strategy.expr".into(),
                format!("{} - {}", name(column), interval(*lateness)),
            );
        }
        Ok(properties)
    }

    fn elements(&self, context: &dyn ExpressionSerializationContext) -> Result<Vec<String>, Error> {
        let column = |(column, kind): &(String, Column)| match kind {
            Column::Typed(data_type) => Ok(format!("{} {data_type}", name(column))),
            Column::Computed(expression) => Ok(format!("{} AS {}", name(column), expression.to_sql(context)?)),
        };
        let watermark = self
            .watermark
            .iter()
            .map(|(column, lateness)| Ok(format!("WATERMARK FOR {0} AS {0} - {1}", name(column), interval(*lateness))));
        self.columns.iter().map(column).chain(watermark).collect()
    }
}

/// A source or a sink.
///
/// ```
/// use headgate::table::{Environment, Schema, TableDescriptor, col, lit};
///
/// let schema = Schema::default().column("cents", "BIGINT").computed("price", col("cents") / lit(100));
/// let orders = TableDescriptor::new("file").option("path", "orders.jsonl").schema(schema);
/// let properties = orders.properties(&Environment::builder().build())?;
/// assert_eq!(properties["schema.0.data-type"], "BIGINT");
/// assert_eq!(properties["schema.1.expr"], "(cents / 100)");
/// # Ok::<(), headgate::table::Error>(())
/// ```
#[derive(Clone)]
pub struct TableDescriptor {
    schema: Schema,
    options: Vec<(String, Value)>,
}

impl TableDescriptor {
    /// `connector` is a node type, such as `file` or `kafka`.
    pub fn new(connector: &str) -> TableDescriptor {
        TableDescriptor { schema: Schema::default(), options: Vec::new() }.option("connector", connector)
    }

    /// An option, as a pipeline file has it: `$name` is a variable, and `$$` is a `$`.
    #[must_use]
    pub fn option(mut self, key: &str, value: impl Into<Value>) -> TableDescriptor {
        self.options.push((key.into(), value.into()));
        self
    }

    /// Without one, events may have any fields.
    #[must_use]
    pub fn schema(self, schema: Schema) -> TableDescriptor {
        TableDescriptor { schema, ..self }
    }

    /// Its options, and for each column `schema.N.name` with `schema.N.data-type` or `schema.N.expr`.
    pub fn properties(&self, context: &dyn ExpressionSerializationContext) -> Result<BTreeMap<String, String>, Error> {
        let options = self
            .options
            .iter()
            .map(|(key, value)| (key.clone(), value.as_str().map_or_else(|| value.to_string(), Into::into)));
        Ok(options.chain(self.schema.properties(context)?).collect())
    }

    pub(super) fn definition(
        &self,
        table: &str,
        context: &dyn ExpressionSerializationContext,
    ) -> Result<String, Error> {
        let elements = Some(self.schema.elements(context)?).filter(|elements| !elements.is_empty());
        let elements = elements.map(|elements| format!(" (\n  {}\n)", elements.join(",\n  "))).unwrap_or_default();
        let options =
            with(self.options.iter().map(|(key, value)| format!("{} = {}", string(key), option_value(value))));
        Ok(format!("CREATE TABLE {}{elements}{options};", name(table)))
    }
}

/// A plugin that scores rows, with the columns that it gives. [`Table::predict`](super::Table::predict) applies it.
///
/// ```
/// use headgate::table::{Environment, InlineFunction, Model, Schema, col, lit};
///
/// let output = Schema::default().column("score", "DOUBLE").computed("is_odd", col("score").gt(lit(3)));
/// let model = Model::new(InlineFunction::plugin("anomaly").option("options.field", "latency_ms"), output);
/// let properties = model.properties(&Environment::builder().build())?;
/// assert!(properties["function"].starts_with("plugin_"));
/// assert_eq!(properties["schema.1.name"], "is_odd");
/// # Ok::<(), headgate::table::Error>(())
/// ```
#[derive(Clone)]
pub struct Model {
    pub(super) function: InlineFunction,
    output: Schema,
}

impl Model {
    /// The typed columns of `output` are cast, and its computed ones are added.
    pub fn new(function: InlineFunction, output: Schema) -> Model {
        Model { function, output }
    }

    /// `function`, and its columns as a [`TableDescriptor`] gives them.
    pub fn properties(&self, context: &dyn OperationSerializationContext) -> Result<BTreeMap<String, String>, Error> {
        let mut properties = self.output.properties(context.expressions())?;
        properties.insert("function".into(), context.serialize_inline_function(&self.function)?);
        Ok(properties)
    }

    pub(super) fn columns(&self, context: &dyn ExpressionSerializationContext) -> Result<String, Error> {
        if self.output.watermark.is_some() {
            return Err(Error::new("a model's output takes no watermark; give it to the source"));
        }
        let column = |(column, kind): &(String, Column)| match kind {
            Column::Typed(data_type) => Ok(format!(", CAST({0} AS {data_type}) AS {0}", name(column))),
            Column::Computed(expression) => Ok(format!(", {} AS {}", expression.to_sql(context)?, name(column))),
        };
        self.output.columns.iter().map(column).collect()
    }
}
