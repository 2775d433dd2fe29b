//! Operations on tables. Each is one SELECT around the one before.

use std::sync::Arc;
use std::time::Duration;

use super::{Error, Expression, InlineFunction, Model, OperationSerializationContext};
use headgate_operators::sql::text::{interval, name};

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
    Join { left: Table, aliases: [String; 2], right: Joined, condition: Expression, columns: Vec<Expression> },
    Unnest { from: Table, list: Expression, column: String },
    Windows(Table, Window),
    Distinct(Table),
    Top { from: Table, rank: Expression, count: Expression, column: String },
    Sort { from: Table, order: Vec<Expression>, limit: Option<Expression> },
    Apply(Table, InlineFunction),
    Predict(Table, Model),
}

enum Joined {
    Rows(JoinKind, Table),
    Lookup(JoinKind, String),
}

/// Which rows a join keeps even if they have no partner.
#[derive(Clone, Copy)]
#[non_exhaustive]
pub enum JoinKind {
    /// None.
    Inner,
    /// Those of the left side.
    Left,
    /// Those of the right side.
    Right,
    /// Those of both sides.
    Full,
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

    /// These `columns` of each pair of rows that passes the condition. Both read a side's fields through its alias, as in
    /// `col("o").get("id")`. A condition that bounds the distance between two times makes it an interval join.
    #[must_use]
    pub fn join(
        &self,
        kind: JoinKind,
        other: &Table,
        aliases: [&str; 2],
        condition: Expression,
        columns: impl IntoIterator<Item = Expression>,
    ) -> Table {
        let (left, right) = (self.clone(), Joined::Rows(kind, other.clone()));
        Table::of(Operation::Join { left, aliases: aliases.map(String::from), right, condition, columns: all(columns) })
    }

    /// Like [`Table::join`], with the lookup table of this name as it is when a row comes.
    #[must_use]
    pub fn join_lookup(
        &self,
        kind: JoinKind,
        table: &str,
        aliases: [&str; 2],
        condition: Expression,
        columns: impl IntoIterator<Item = Expression>,
    ) -> Table {
        let (left, right) = (self.clone(), Joined::Lookup(kind, table.into()));
        Table::of(Operation::Join { left, aliases: aliases.map(String::from), right, condition, columns: all(columns) })
    }

    /// Each row once for each item of a list, with that item as `column`.
    #[must_use]
    pub fn unnest(&self, list: Expression, column: &str) -> Table {
        Table::of(Operation::Unnest { from: self.clone(), list, column: column.into() })
    }

    /// Each row only once.
    #[must_use]
    pub fn distinct(&self) -> Table {
        Table::of(Operation::Distinct(self.clone()))
    }

    /// The rows whose `rank` is at most `count`, with that rank as `column`. The rank is `row_number`, `rank` or
    /// `dense_rank`, with [`Expression::over`].
    #[must_use]
    pub fn top(&self, rank: Expression, count: Expression, column: &str) -> Table {
        Table::of(Operation::Top { from: self.clone(), rank, count, column: column.into() })
    }

    /// The rows of finite input in this order, and no more than `limit` of them.
    #[must_use]
    pub fn order_by(&self, order: impl IntoIterator<Item = Expression>, limit: Option<Expression>) -> Table {
        Table::of(Operation::Sort { from: self.clone(), order: all(order), limit })
    }

    /// The rows with the columns of their TUMBLE or HOP windows, for a join or a rank by window.
    #[must_use]
    pub fn with_windows(&self, window: Window) -> Table {
        Table::of(Operation::Windows(self.clone(), window))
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
        let windowed = |table: &Table, Window { function, time, lengths }: &Window, keys: &[String]| {
            let lengths = lengths.iter().map(|length| interval(*length)).collect::<Vec<_>>().join(", ");
            let is_split = *function == "SESSION" && !keys.is_empty();
            let partition = if is_split { format!(" PARTITION BY ({})", keys.join(", ")) } else { String::new() };
            let (table, time) = (table.reference(context)?, time.to_sql(values)?);
            Ok::<_, Error>(format!("{function}(TABLE {table}{partition}, DESCRIPTOR({time}), {lengths})"))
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
            Operation::Windows(table, window) => format!("SELECT * FROM TABLE({})", windowed(table, window, &[])?),
            Operation::Aggregate { from: table, window: Some(window), keys, columns } => {
                let keys = list(keys)?;
                let table = windowed(table, window, &keys)?;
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
            Operation::Join { left, aliases, right, condition, columns } => {
                let (kind, right) = match right {
                    Joined::Rows(kind, table) => (kind, table.reference(context)?),
                    Joined::Lookup(kind, table) => (kind, format!("{} FOR SYSTEM_TIME AS OF PROCTIME()", name(table))),
                };
                let (kind, [own, other]) =
                    (["INNER", "LEFT", "RIGHT", "FULL"][*kind as usize], aliases.each_ref().map(|it| name(it)));
                let (columns, left, condition) =
                    (columns_of(columns)?.join(", "), left.reference(context)?, condition.to_sql(values)?);
                format!("SELECT {columns} FROM {left} AS {own} {kind} JOIN {right} AS {other} ON {condition}")
            }
            Operation::Unnest { from: table, list, column } => {
                let (table, list, column) = (table.reference(context)?, list.to_sql(values)?, name(column));
                format!(
                    "SELECT _row.*, _list._item AS {column} FROM {table} AS _row CROSS JOIN UNNEST({list}) AS _list(_item)"
                )
            }
            Operation::Distinct(table) => format!("SELECT DISTINCT * {}", from(table)?),
            Operation::Top { from: table, rank, count, column } => {
                let (rank, count, column) = (rank.to_sql(values)?, count.to_sql(values)?, name(column));
                format!("SELECT *, {rank} AS {column} {} QUALIFY {column} <= {count}", from(table)?)
            }
            Operation::Sort { from: table, order, limit } => {
                format!(
                    "SELECT * {}{}{}",
                    from(table)?,
                    clause(" ORDER BY ", &list(order)?),
                    clause(" LIMIT ", &list(limit.as_slice())?)
                )
            }
            Operation::Apply(table, function) => format!("SELECT * {}", applied(table, function)?),
            Operation::Predict(table, model) => {
                format!("SELECT *{} {}", model.columns(values)?, applied(table, &model.function)?)
            }
        })
    }
}
