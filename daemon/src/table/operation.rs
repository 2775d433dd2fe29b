//! Operations on tables. Each is one SELECT around the one before.

use std::sync::Arc;
use std::time::Duration;

use super::descriptor::interval;
use super::{Error, Expression, InlineFunction, Model, OperationSerializationContext};
use headgate_operators::sql::text::name;

/// A stream of rows: a source, or what operations have made of others.
#[derive(Clone)]
pub struct Table(Arc<Operation>);

enum Operation {
    Scan(String),
    Select { from: Table, keeps_all: bool, columns: Vec<Expression> },
    Filter(Table, Expression),
    Aggregate { from: Table, window: Option<Window>, keys: Vec<Expression>, columns: Vec<Expression> },
    Deduplicate { from: Table, keys: Vec<Expression>, order: Expression, keeps_greatest: bool },
    Union(Table, Table),
    Apply(Table, InlineFunction),
    Predict(Table, Model),
}

/// Windows of event time. Their rows have the columns `window_start` and `window_end`.
#[derive(Clone)]
pub struct Window {
    function: &'static str,
    time: Expression,
    lengths: Vec<Duration>,
}

impl Window {
    /// Windows that follow each other.
    pub fn tumble(time: Expression, size: Duration) -> Window {
        Window { function: "TUMBLE", time, lengths: vec![size] }
    }

    /// Windows that begin every `slide`, and so overlap.
    pub fn hop(time: Expression, slide: Duration, size: Duration) -> Window {
        Window { function: "HOP", time, lengths: vec![slide, size] }
    }

    /// Windows that end once a key has had no row for `gap`.
    pub fn session(time: Expression, gap: Duration) -> Window {
        Window { function: "SESSION", time, lengths: vec![gap] }
    }
}

fn all(expressions: impl IntoIterator<Item = Expression>) -> Vec<Expression> {
    expressions.into_iter().collect()
}

impl Table {
    fn of(operation: Operation) -> Table {
        Table(Arc::new(operation))
    }

    pub(super) fn scan(table: &str) -> Table {
        Table::of(Operation::Scan(table.into()))
    }

    /// Rows with just these columns.
    #[must_use]
    pub fn select(&self, columns: impl IntoIterator<Item = Expression>) -> Table {
        Table::of(Operation::Select { from: self.clone(), keeps_all: false, columns: all(columns) })
    }

    /// The same rows, with these columns added or replaced.
    #[must_use]
    pub fn add_columns(&self, columns: impl IntoIterator<Item = Expression>) -> Table {
        Table::of(Operation::Select { from: self.clone(), keeps_all: true, columns: all(columns) })
    }

    /// The rows for which the condition is true.
    #[must_use]
    pub fn filter(&self, condition: Expression) -> Table {
        Table::of(Operation::Filter(self.clone(), condition))
    }

    /// A row for each value of the keys. `columns` are made of keys and aggregates.
    #[must_use]
    pub fn aggregate(
        &self,
        keys: impl IntoIterator<Item = Expression>,
        columns: impl IntoIterator<Item = Expression>,
    ) -> Table {
        Table::of(Operation::Aggregate { from: self.clone(), window: None, keys: all(keys), columns: all(columns) })
    }

    /// A row for each window and value of the keys.
    #[must_use]
    pub fn window(
        &self,
        window: Window,
        keys: impl IntoIterator<Item = Expression>,
        columns: impl IntoIterator<Item = Expression>,
    ) -> Table {
        Table::of(Operation::Aggregate {
            from: self.clone(),
            window: Some(window),
            keys: all(keys),
            columns: all(columns),
        })
    }

    /// For each value of the keys, the row for which `order` is least.
    #[must_use]
    pub fn first_by(&self, keys: impl IntoIterator<Item = Expression>, order: Expression) -> Table {
        Table::of(Operation::Deduplicate { from: self.clone(), keys: all(keys), order, keeps_greatest: false })
    }

    /// For each value of the keys, the row for which `order` is greatest.
    #[must_use]
    pub fn last_by(&self, keys: impl IntoIterator<Item = Expression>, order: Expression) -> Table {
        Table::of(Operation::Deduplicate { from: self.clone(), keys: all(keys), order, keeps_greatest: true })
    }

    /// The rows of both.
    #[must_use]
    pub fn union_all(&self, other: &Table) -> Table {
        Table::of(Operation::Union(self.clone(), other.clone()))
    }

    /// What a script or a plugin makes of the rows.
    #[must_use]
    pub fn apply(&self, function: &InlineFunction) -> Table {
        Table::of(Operation::Apply(self.clone(), function.clone()))
    }

    /// The rows, with a model's columns.
    #[must_use]
    pub fn predict(&self, model: &Model) -> Table {
        Table::of(Operation::Predict(self.clone(), model.clone()))
    }

    /// The table as a FROM clause spells it: a name, or a query in parentheses.
    fn reference(&self, context: &dyn OperationSerializationContext) -> Result<String, Error> {
        match &*self.0 {
            Operation::Scan(table) => Ok(name(table)),
            _ => Ok(format!("({})", self.to_sql(context)?)),
        }
    }

    /// The query that gives its rows.
    pub fn to_sql(&self, context: &dyn OperationSerializationContext) -> Result<String, Error> {
        let values = context.expressions();
        let list = |items: &[Expression]| items.iter().map(|item| item.to_sql(values)).collect::<Result<Vec<_>, _>>();
        let columns_of =
            |items: &[Expression]| items.iter().map(|item| item.to_column(values)).collect::<Result<Vec<_>, _>>();
        let clause = |words: &str, items: &[String]| {
            if items.is_empty() { String::new() } else { format!("{words}{}", items.join(", ")) }
        };
        // The alias keeps a field that has the table's name from being read as the table.
        let alias = |table: &Table| if matches!(*table.0, Operation::Scan(_)) { " AS _row" } else { "" };
        let from = |table: &Table| table.reference(context).map(|from| format!("FROM {from}{}", alias(table)));
        let applied = |table: &Table, function| {
            let table = table.reference(context)?;
            let function = context.serialize_inline_function(function)?;
            Ok::<_, Error>(format!("FROM TABLE({}(TABLE {table}))", name(&function)))
        };
        Ok(match &*self.0 {
            Operation::Scan(table) => format!("SELECT * FROM {}", name(table)),
            Operation::Select { from: table, keeps_all, columns } => {
                let columns = keeps_all.then(|| "*".into()).into_iter().chain(columns_of(columns)?);
                format!("SELECT {} {}", columns.collect::<Vec<_>>().join(", "), from(table)?)
            }
            Operation::Filter(table, condition) => {
                format!("SELECT * {} WHERE {}", from(table)?, condition.to_sql(values)?)
            }
            Operation::Aggregate { from: table, window: None, keys, columns } => {
                format!(
                    "SELECT {} {}{}",
                    columns_of(columns)?.join(", "),
                    from(table)?,
                    clause(" GROUP BY ", &list(keys)?)
                )
            }
            Operation::Aggregate { from: table, window: Some(Window { function, time, lengths }), keys, columns } => {
                let keys = list(keys)?;
                let lengths = lengths.iter().map(|length| interval(*length)).collect::<Vec<_>>().join(", ");
                let partition = if *function == "SESSION" && !keys.is_empty() {
                    format!(" PARTITION BY ({})", keys.join(", "))
                } else {
                    String::new()
                };
                let table = format!(
                    "{function}(TABLE {}{partition}, DESCRIPTOR({}), {lengths})",
                    table.reference(context)?,
                    time.to_sql(values)?
                );
                format!(
                    "SELECT {} FROM TABLE({table}) GROUP BY window_start, window_end{}",
                    columns_of(columns)?.join(", "),
                    clause(", ", &keys)
                )
            }
            Operation::Deduplicate { from: table, keys, order, keeps_greatest } => {
                let partition = clause("PARTITION BY ", &list(keys)?);
                let way = if *keeps_greatest { "DESC" } else { "ASC" };
                format!(
                    "SELECT * {} QUALIFY ROW_NUMBER() OVER ({partition} ORDER BY {} {way}) = 1",
                    from(table)?,
                    order.to_sql(values)?
                )
            }
            Operation::Union(first, second) => {
                format!("({}) UNION ALL ({})", first.to_sql(context)?, second.to_sql(context)?)
            }
            Operation::Apply(table, function) => format!("SELECT * {}", applied(table, function)?),
            Operation::Predict(table, model) => {
                format!("SELECT *{} {}", model.columns(values)?, applied(table, &model.function)?)
            }
        })
    }
}
