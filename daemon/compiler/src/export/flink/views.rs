//! Operators as Flink's views.

use indexmap::IndexMap;

use super::terms::{Scope, Typed, typed};
use super::types::{Type, name};
use headgate_data::event::Path;
use headgate_data::event::time::{MILLISECOND, Micros};
use headgate_model::expr::Term;
use headgate_operators::sql::step::{
    Aggregate, Aggregation, Calc, Projection, Rank, RankFunction, Ranking, SqlExpr, WINDOW_COLUMNS, Window, WindowKind,
};

/// The column that carries event time from a source's table to a window.
pub(super) const ROWTIME: &str = "`$rowtime`";

/// The columns that carry a record's key and headers from a Kafka source to a Kafka sink, with their types.
pub(super) const RECORD: [(&str, &str); 2] = [("`$key`", "BYTES"), ("`$headers`", "MAP<STRING, BYTES>")];

/// Where a column comes from, if it is a source's field: the source's index, and the field as that table spells it.
pub(super) type Origins = Vec<(usize, Typed)>;

/// A query, and what is known of its rows.
#[derive(Clone, Default)]
pub(super) struct Relation {
    pub sql: String,
    pub columns: IndexMap<String, (Type, Origins)>,
    pub has_rowtime: bool,
    pub has_record: bool,
    pub updates: bool,
}

pub(super) fn interval(length: Micros) -> Result<String, String> {
    let millis = length / MILLISECOND % 1_000;
    let seconds = length / MILLISECOND / 1_000;
    match (seconds / 86_400, seconds / 3_600 % 24, seconds / 60 % 60, seconds % 60) {
        (days, hours, minutes, seconds) if days < 1_000 && length % MILLISECOND == 0 => {
            Ok(format!("INTERVAL '{days} {hours:02}:{minutes:02}:{seconds:02}.{millis:03}' DAY(3) TO SECOND(3)"))
        }
        _ => Err("its intervals are whole milliseconds, and shorter than 1,000 days".into()),
    }
}

pub(super) fn aliased(columns: impl IntoIterator<Item = (String, String)>) -> String {
    let column = |(sql, own): (String, String)| if sql == own { sql } else { format!("{sql} AS {own}") };
    columns.into_iter().map(column).collect::<Vec<_>>().join(",\n  ")
}

impl Relation {
    pub fn scope(&self) -> Scope {
        Scope {
            fields: self.columns.iter().map(|(name, (kind, _))| (name.clone(), kind.clone())).collect(),
            slots: Vec::new(),
        }
    }

    /// The columns that go along with the rows, and that no query sees.
    pub fn carried(&self) -> impl Iterator<Item = &'static str> + use<> {
        let record = self.has_record.then_some(RECORD.map(|(column, _)| column));
        self.has_rowtime.then_some(ROWTIME).into_iter().chain(record.into_iter().flatten())
    }

    pub fn origins(&self, term: &Term) -> Origins {
        let Term::Field(path) = term else { return Vec::new() };
        let own = self.columns.get(&*path.name).into_iter().flat_map(|(_, origins)| origins);
        own.filter_map(|(source, field)| Some((*source, path.steps.iter().try_fold(field.clone(), Typed::step).ok()?)))
            .collect()
    }

    /// `self.sql` is a table's name, or a query in parentheses.
    pub fn select(
        &self,
        scope: &Scope,
        projection: &Projection,
        condition: Option<String>,
    ) -> Result<Relation, String> {
        if !projection.spread.is_empty() {
            return Err("Flink takes no `*` over a join of tables that may have any field; list the columns".into());
        }
        let is_kept = |column: &&String| {
            projection.except.as_ref().is_some_and(|except| !except.iter().any(|path| *path.name == ***column))
        };
        let kept = self.columns.iter().filter(|(column, _)| is_kept(column));
        let mut columns: IndexMap<_, _> = kept
            .map(|(column, (kind, origins))| (column.clone(), (typed(kind.clone(), name(column)), origins.clone())))
            .collect();
        for (column, formula) in &projection.columns {
            columns
                .insert(column.name.to_string(), (scope.term(&formula.term)?.stored()?, self.origins(&formula.term)));
        }
        if columns.is_empty() {
            return Err("its rows need at least one column".into());
        }
        let rowtime = self.carried().map(|column| (column.into(), column.into()));
        let list = aliased(columns.iter().map(|(column, (value, _))| (value.sql.clone(), name(column))).chain(rowtime));
        let condition = condition.map(|condition| format!("\nWHERE {condition}")).unwrap_or_default();
        let columns = columns.into_iter().map(|(column, (value, origins))| (column, (value.kind, origins))).collect();
        Ok(Relation { sql: format!("SELECT {list}\nFROM {} AS t{condition}", self.sql), columns, ..*self })
    }

    pub fn filter(&self, condition: Option<String>) -> Result<Relation, String> {
        self.select(&self.scope(), &Projection::all(), condition)
    }

    pub fn calc(&self, calc: &Calc) -> Result<Relation, String> {
        let scope = self.scope();
        self.select(
            &scope,
            &calc.select,
            calc.condition.as_ref().map(|condition| scope.condition(&condition.term)).transpose()?,
        )
    }

    /// Columns are matched by name, and one that a side lacks is NULL there.
    pub fn union(sides: &[Relation]) -> Result<Relation, String> {
        let mut all = Relation {
            has_rowtime: sides.iter().all(|side| side.has_rowtime),
            has_record: sides.iter().any(|side| side.has_record),
            updates: sides.iter().any(|side| side.updates),
            ..Relation::default()
        };
        for (column, (kind, origins)) in sides.iter().flat_map(|side| &side.columns) {
            let (known, all_origins) = all.columns.entry(column.clone()).or_insert((Type::Unknown, Vec::new()));
            *known = known.unite(kind).map_err(|why| format!("`{column}`: {why}"))?;
            if sides.iter().all(|side| side.columns.get(column).is_some_and(|(_, origins)| !origins.is_empty())) {
                all_origins.extend_from_slice(origins);
            }
        }
        let select = |side: &Relation| {
            let value = |(column, (kind, _)): (&String, &(Type, _))| {
                let own = side.columns.get(column).map_or(Type::Unknown, |(own, _)| own.clone());
                Ok((typed(own, name(column)).to(kind)?.sql, name(column)))
            };
            let carried = all.carried().map(|column| match RECORD.iter().find(|(own, _)| *own == column) {
                Some((_, kind)) if !side.has_record => Ok((format!("CAST(NULL AS {kind})"), column.into())),
                _ => Ok((column.into(), column.into())),
            });
            let values = all.columns.iter().map(value).chain(carried);
            Ok(format!("SELECT {}\nFROM {}", aliased(values.collect::<Result<Vec<_>, String>>()?), side.sql))
        };
        all.sql = sides.iter().map(select).collect::<Result<Vec<_>, String>>()?.join("\nUNION ALL\n");
        Ok(all)
    }

    /// Assigns rows to windows by arithmetic, which needs no time attribute.
    pub fn windows(&self, window: &Window) -> Result<Relation, String> {
        let [size, slide, offset] =
            [window.size, window.slide, window.offset].map(|length| interval(length).map(|_| length / MILLISECOND));
        let (size, slide, offset) = (size?, slide?, offset?);
        let time = self.scope().term(&window.time.term)?.to(&Type::Time)?.sql;
        let backs =
            (0..size / slide).map(|back| format!("CAST({} AS BIGINT)", back * slide)).collect::<Vec<_>>().join(", ");
        let start = format!("{time} - MOD(MOD({time} - {offset}, {slide}) + {slide}, {slide}) - w.`$back`");
        let from = format!(
            "(SELECT t.*, {start} AS `$start` FROM {} AS t CROSS JOIN UNNEST(ARRAY[{backs}]) AS w (`$back`))",
            self.sql
        );
        let scope = Scope {
            slots: [0, size, size - 1].map(|past| typed(Type::Time, format!("(`$start` + {past})"))).into(),
            ..self.scope()
        };
        let column = |(column, slot)| (Path::field(column), SqlExpr { term: Term::Slot(slot), text: String::new() });
        let projection =
            Projection { columns: WINDOW_COLUMNS.into_iter().zip(0..).map(column).collect(), ..Projection::all() };
        Relation { sql: from, ..self.clone() }.select(&scope, &projection, None)
    }

    pub fn deduplicate(&self, ranking: &Ranking, is_batch: bool) -> Result<Relation, String> {
        let is_key = |column: &String| {
            let covers = |term: &Term| matches!(term, Term::Field(path) if *path == Path::field(column));
            ranking.keys.iter().any(|key| matches!(key.term, Term::Event) || covers(&key.term))
        };
        if ranking.order.is_empty() && self.columns.keys().all(is_key) && self.carried().next().is_none() {
            return Relation { sql: format!("(SELECT DISTINCT * FROM {} AS t)", self.sql), ..self.clone() }
                .filter(None);
        }
        self.ranked(ranking, RankFunction::RowNumber, is_batch)?.filter(Some("`$rank` = 1".into()))
    }

    pub fn top_n(&self, rank: &Rank, is_batch: bool) -> Result<Relation, String> {
        let limit = match rank.limit.as_ref().map(|limit| &limit.term) {
            _ if rank.is_sort => {
                return Err("Flink writes rows in no order, so ORDER BY and LIMIT are not exported".into());
            }
            _ if !is_batch && (rank.window.is_some() || rank.function != RankFunction::RowNumber) => {
                return Err(
                    "RANK(), DENSE_RANK() and a rank for each window are exported only for input that ends".into()
                );
            }
            Some(limit) => self.scope().term(limit)?.to(&Type::Int)?.sql,
            None => return Err("a rank needs a limit".into()),
        };
        let rows =
            Relation { updates: !is_batch, has_rowtime: false, ..self.ranked(&rank.ranking, rank.function, is_batch)? };
        let scope = Scope { slots: vec![typed(Type::Int, "`$rank`".into())], ..self.scope() };
        let columns =
            rank.column.iter().map(|name| (name.clone(), SqlExpr { term: Term::Slot(0), text: String::new() }));
        rows.select(
            &scope,
            &Projection { columns: columns.collect(), ..Projection::all() },
            Some(format!("`$rank` <= {limit}")),
        )
    }

    /// The rows with their rank in the column `$rank`.
    fn ranked(&self, ranking: &Ranking, function: RankFunction, is_batch: bool) -> Result<Relation, String> {
        let scope = self.scope();
        let keys = ranking
            .keys
            .iter()
            .map(|key| Ok(scope.term(&key.term)?.stored()?.sql))
            .collect::<Result<Vec<_>, String>>()?;
        let mut order = Vec::new();
        for sort in &ranking.order {
            let value = scope.term(&sort.by.term)?;
            let value = if value.kind == Type::Stamp { value.to(&Type::Time)? } else { value.stored()? };
            order.push(format!(
                "{} {} NULLS {}",
                value.sql,
                if sort.descending { "DESC" } else { "ASC" },
                if sort.nulls_first { "FIRST" } else { "LAST" }
            ));
        }
        let updates = self.updates || (!is_batch && (ranking.keeps_last || !order.is_empty()));
        if order.is_empty() && is_batch {
            return Err("Flink reads files in no order, so ROW_NUMBER() needs ORDER BY".into());
        }
        if order.is_empty() {
            order.push(format!("PROCTIME() {}", if ranking.keeps_last { "DESC" } else { "ASC" }));
        }
        let partition = if keys.is_empty() { String::new() } else { format!("PARTITION BY {} ", keys.join(", ")) };
        let sql = format!(
            "(SELECT t.*, {}() OVER ({partition}ORDER BY {}) AS `$rank` FROM {} AS t)",
            function.name(),
            order.join(", "),
            self.sql
        );
        Ok(Relation { sql, updates, has_rowtime: self.has_rowtime && !updates, ..self.clone() })
    }

    /// The input rows of an aggregation, with a column for each key and each aggregate's argument.
    pub fn inputs(&self, aggregation: &Aggregation, is_batch: bool) -> Result<Relation, String> {
        let scope = self.scope();
        let mut columns = IndexMap::new();
        for (place, key) in aggregation.keys.iter().enumerate() {
            columns.insert(format!("k{place}"), scope.term(&key.term)?.stored()?);
        }
        for (place, call) in aggregation.calls.iter().enumerate() {
            let value = scope.term(&call.argument.term)?;
            let value = match (call.function, &value.kind) {
                (Aggregate::First | Aggregate::Last, _) => {
                    return Err(format!("`{}` has no fixed result where rows are shuffled", call.function.name()));
                }
                (
                    function @ (Aggregate::ArgMin
                    | Aggregate::ArgMax
                    | Aggregate::ApproxCountDistinct
                    | Aggregate::ApproxPercentile
                    | Aggregate::ArrayAgg
                    | Aggregate::ListAgg
                    | Aggregate::AvgDistinct
                    | Aggregate::VarSamp
                    | Aggregate::VarPop
                    | Aggregate::StddevSamp
                    | Aggregate::StddevPop),
                    _,
                ) => return Err(format!("Flink has no aggregate that gives the same as `{}`", function.name())),
                (Aggregate::Sum | Aggregate::SumDistinct, Type::Int) => {
                    typed(Type::Int, format!("CAST({} AS BIGINT)", value.sql))
                }
                (Aggregate::Sum | Aggregate::SumDistinct | Aggregate::Avg, _) => value.to(&Type::Float)?,
                (Aggregate::Min | Aggregate::Max, Type::Stamp | Type::Time) => value.to(&Type::Time)?,
                _ => value.stored()?,
            };
            columns.insert(format!("a{place}"), value);
        }
        let condition =
            aggregation.condition.as_ref().map_or(Ok("TRUE".into()), |condition| scope.condition(&condition.term))?;
        let rowtime = |window: &Window| {
            if is_batch {
                Ok::<_, String>(format!("TO_TIMESTAMP_LTZ({}, 3)", scope.term(&window.time.term)?.to(&Type::Time)?.sql))
            } else {
                Ok(ROWTIME.into())
            }
        };
        let more = aggregation.window.as_ref().map(rowtime).transpose()?.map(|time| (time, ROWTIME.into()));
        let list = aliased(
            columns
                .iter()
                .map(|(column, value)| (value.sql.clone(), column.clone()))
                .chain([(condition, "counts".into())])
                .chain(more),
        );
        let columns = columns.into_iter().map(|(column, value)| (column, (value.kind, Vec::new()))).collect();
        Ok(Relation { sql: format!("SELECT {list}\nFROM {} AS t", self.sql), columns, ..*self })
    }

    /// `self` is the view of what [`Relation::inputs`] gave.
    pub fn aggregate(&self, aggregation: &Aggregation, is_batch: bool) -> Result<Relation, String> {
        let mut keys: Vec<_> = (0..aggregation.keys.len()).map(|place| format!("k{place}")).collect();
        let mut slots = vec![typed(Type::Unknown, "NULL".into()); WINDOW_COLUMNS.len()];
        let mut list = vec![("COUNT(*) FILTER (WHERE counts)".to_owned(), "counted".to_owned())];
        for (place, call) in aggregation.calls.iter().enumerate() {
            let column = format!("a{place}");
            let kind = self.columns[keys.len() + place].0.clone();
            let (kind, opening) = match call.function {
                Aggregate::Count => (Type::Int, "COUNT(".into()),
                Aggregate::CountDistinct => (Type::Int, "COUNT(DISTINCT ".into()),
                Aggregate::SumDistinct => (kind, "SUM(DISTINCT ".into()),
                function => (kind, format!("{}(", function.name().to_uppercase())),
            };
            list.push((format!("{opening}{column}) FILTER (WHERE counts)"), column.clone()));
            slots.push(typed(kind, column));
        }
        slots.extend(keys.iter().map(|key| typed(self.columns[key].0.clone(), format!("t.{key}"))));
        let from = match &aggregation.window {
            None => self.sql.clone(),
            Some(window) => {
                let millis = |column| {
                    format!(
                        "(UNIX_TIMESTAMP(CAST({column} AS STRING)) * 1000 + MOD(EXTRACT(MILLISECOND FROM {column}), 1000))"
                    )
                };
                let bounds = [millis("window_start"), millis("window_end"), format!("({} - 1)", millis("window_end"))];
                slots.splice(..WINDOW_COLUMNS.len(), bounds.map(|sql| typed(Type::Time, sql)));
                let is_split = window.kind == WindowKind::Session && !keys.is_empty();
                let partition = if is_split { format!(" PARTITION BY ({})", keys.join(", ")) } else { String::new() };
                keys.extend(["window_start".into(), "window_end".into()]);
                let lengths = [
                    (window.kind == WindowKind::Hop).then_some(window.slide),
                    Some(window.size),
                    (window.offset != 0).then_some(window.offset),
                ];
                let lengths = lengths.into_iter().flatten().map(interval).collect::<Result<Vec<_>, _>>()?.join(", ");
                format!(
                    "TABLE({}(TABLE {}{partition}, DESCRIPTOR({ROWTIME}), {lengths}))",
                    window.kind.name(),
                    self.sql
                )
            }
        };
        let group_by = if keys.is_empty() { String::new() } else { format!("\nGROUP BY {}", keys.join(", ")) };
        let sql = format!(
            "(SELECT {}\nFROM {from}{group_by})",
            aliased(keys.iter().map(|key| (key.clone(), key.clone())).chain(list))
        );
        let scope = Scope { slots, ..Scope::default() };
        let having = aggregation.having.iter().map(|having| scope.condition(&having.term));
        let conditions = having
            .chain(aggregation.condition.iter().map(|_| Ok("counted > 0".into())))
            .collect::<Result<Vec<_>, _>>()?;
        let grouped = Relation { sql, updates: !is_batch && aggregation.window.is_none(), ..Relation::default() };
        grouped.select(&scope, &aggregation.select, (!conditions.is_empty()).then(|| conditions.join(" AND ")))
    }
}
