//! What each operator of a query does.

use headgate_data::event::Path;
use headgate_data::event::time::Micros;
use headgate_model::expr::{Kind, Term};
pub use headgate_model::node::watermark::TimeAttribute;

/// The columns that a window adds. They are also the first slots of an aggregated row.
pub const WINDOW_COLUMNS: [&str; 3] = ["window_start", "window_end", "window_time"];

#[derive(Clone)]
pub enum Step {
    Calc(Calc),
    Union,
    /// Gives each row its windows' columns.
    Windows(Window),
    /// Pre-aggregates a batch for the `Global` step that follows.
    Local(Aggregation),
    Global(Aggregation),
    Deduplicate(Ranking),
    /// Top-N, and ORDER BY with LIMIT.
    Rank(Rank),
    Over(Over),
    Join(Join),
    /// A join that keeps no state: UNNEST, or a lookup.
    Correlate(Correlate),
}

/// A term, with its text as it was typed.
#[derive(Clone)]
pub struct SqlExpr {
    pub term: Term,
    pub text: String,
}

#[derive(Clone)]
pub struct Calc {
    pub condition: Option<SqlExpr>,
    pub select: Projection,
}

#[derive(Clone, Default)]
pub struct Projection {
    /// `Some` keeps all fields but these.
    pub except: Option<Vec<Path>>,
    /// For the `*` of a join: where the fields that are kept come from. The first of a name wins.
    pub spread: Vec<Spread>,
    pub columns: Vec<(Path, SqlExpr)>,
}

#[derive(Clone)]
pub enum Spread {
    /// The members of the object in this field.
    Members(Path),
    Column(Path, SqlExpr),
}

#[derive(Clone, Copy, PartialEq)]
pub enum WindowKind {
    Tumble,
    Hop,
    Session,
}

#[derive(Clone)]
pub struct Window {
    pub kind: WindowKind,
    pub time: SqlExpr,
    pub attribute: Option<TimeAttribute>,
    /// A session's gap is both its size and its slide.
    pub size: Micros,
    pub slide: Micros,
    pub offset: Micros,
}

/// `having` and `select` read slots: the window's columns, then the calls, then the keys.
#[derive(Clone, Default)]
pub struct Aggregation {
    pub window: Option<Window>,
    /// A window applies WHERE itself, since the rows that fail the condition still advance the watermark.
    pub condition: Option<SqlExpr>,
    pub keys: Vec<SqlExpr>,
    pub key_kinds: Vec<Option<Kind>>,
    pub calls: Vec<Call>,
    pub having: Option<SqlExpr>,
    pub select: Projection,
}

#[derive(Clone)]
pub struct Call {
    pub function: Aggregate,
    /// Rows for which the argument is NULL do not count.
    pub argument: SqlExpr,
    /// Of the argument.
    pub kind: Option<Kind>,
    /// What `arg_min` and `arg_max` compare, and the order of a list.
    pub order: Vec<Sort>,
    /// A percentile or a separator. It reads no field, and only the result depends on it.
    pub parameter: Option<SqlExpr>,
    /// A list has each value once.
    pub is_distinct: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Aggregate {
    Count,
    CountDistinct,
    ApproxCountDistinct,
    Sum,
    SumDistinct,
    DecimalSum,
    Avg,
    AvgDistinct,
    DecimalAvg,
    Min,
    Max,
    First,
    Last,
    ArgMin,
    ArgMax,
    VarSamp,
    VarPop,
    StddevSamp,
    StddevPop,
    ApproxPercentile,
    ArrayAgg,
    ListAgg,
}

#[derive(Clone)]
pub struct Ranking {
    pub keys: Vec<SqlExpr>,
    /// Empty for the order of arrival.
    pub order: Vec<Sort>,
    /// Whether the later row wins a tie.
    pub keeps_last: bool,
}

#[derive(Clone)]
pub struct Sort {
    pub by: SqlExpr,
    pub descending: bool,
    pub nulls_first: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum RankFunction {
    RowNumber,
    Rank,
    DenseRank,
}

#[derive(Clone)]
pub struct Rank {
    pub ranking: Ranking,
    pub function: RankFunction,
    /// How many ranks are sent, after those that `offset` skips. Neither reads a field.
    pub limit: Option<SqlExpr>,
    pub offset: Option<SqlExpr>,
    /// The field that a row's rank is written to, if anything reads it.
    pub column: Option<Path>,
    /// The window that each row belongs to, if the keys have one.
    pub window: Option<EventTime>,
    /// The step is a query's ORDER BY or LIMIT.
    pub is_sort: bool,
}

/// How an operator reads the time of its input's rows.
#[derive(Clone)]
pub struct EventTime {
    /// The row's time, or the end of its window.
    pub time: SqlExpr,
    /// The start of the row's window. The input's time is known to have got that far.
    pub window_start: Option<SqlExpr>,
    pub attribute: Option<TimeAttribute>,
}

/// The calls of one SELECT that have OVER with the same keys and order.
#[derive(Clone)]
pub struct Over {
    pub keys: Vec<SqlExpr>,
    /// `None` for the order of arrival.
    pub time: Option<EventTime>,
    /// The order of rows that have the same time.
    pub ties: Vec<Sort>,
    /// The frames are RANGE, so their lengths are in time, and rows that are level are in each other's frames.
    pub is_range: bool,
    pub aggregates: Vec<OverAggregate>,
    pub lags: Vec<Lag>,
}

#[derive(Clone)]
pub struct OverAggregate {
    pub column: Path,
    pub call: Call,
    /// How far the frame reaches back, in rows or in time. `None` is UNBOUNDED.
    pub preceding: Option<i64>,
}

#[derive(Clone)]
pub struct Lag {
    pub column: Path,
    pub value: SqlExpr,
    pub offset: u64,
    pub default: SqlExpr,
}

#[derive(Clone, Copy, PartialEq)]
pub enum JoinKind {
    Inner,
    Left,
    Right,
    Full,
}

#[derive(Clone)]
pub struct Join {
    pub sides: [JoinSide; 2],
    pub pairing: Pairing,
    /// With times, the watermark frees the rows.
    pub times: Option<Box<JoinTimes>>,
}

#[derive(Clone, Default)]
pub struct JoinSide {
    /// Rows that fail it are dropped before they are joined.
    pub filter: Option<SqlExpr>,
    pub keys: Vec<SqlExpr>,
    pub fields: Vec<JoinField>,
}

/// A value that a join takes from one of its sides.
#[derive(Clone)]
pub struct JoinField {
    /// The top-level field. `None` is the whole row, or UNNEST's item.
    pub source: Option<Path>,
    pub kind: Option<Kind>,
}

/// What is made of a row from each side. A slot is the index of a field: those of the left side, and then the right.
#[derive(Clone)]
pub struct Pairing {
    pub kind: JoinKind,
    /// What the keys, the filters and the times do not already ensure. It reads slots.
    pub condition: Option<SqlExpr>,
    pub columns: Vec<(Path, usize)>,
    /// The whole condition, as it was written.
    pub text: String,
}

#[derive(Clone)]
pub struct JoinTimes {
    pub sides: [EventTime; 2],
    /// The least and the most by which the right row's time may be later than the left's. Both are intervals.
    pub bounds: [SqlExpr; 2],
}

#[derive(Clone)]
pub struct Correlate {
    pub left: JoinSide,
    /// Gives the list of UNNEST, or the row of a lookup table.
    pub source: SqlExpr,
    /// The name of the lookup table.
    pub table: Option<String>,
    pub right: Vec<JoinField>,
    /// The index among `right` of the field that has the item's number.
    pub ordinal: Option<usize>,
    pub pairing: Pairing,
}

impl SqlExpr {
    pub fn field(name: &str) -> SqlExpr {
        SqlExpr { term: Term::Field(Path::field(name)), text: name.into() }
    }
}

impl Aggregate {
    /// Stored state holds this name, so it never changes.
    pub fn name(self) -> &'static str {
        match self {
            Aggregate::Count => "count",
            Aggregate::CountDistinct => "count distinct",
            Aggregate::ApproxCountDistinct => "approx_count_distinct",
            Aggregate::Sum => "sum",
            Aggregate::SumDistinct => "sum distinct",
            Aggregate::DecimalSum => "decimal sum",
            Aggregate::Avg => "avg",
            Aggregate::AvgDistinct => "avg distinct",
            Aggregate::DecimalAvg => "decimal avg",
            Aggregate::Min => "min",
            Aggregate::Max => "max",
            Aggregate::First => "first",
            Aggregate::Last => "last",
            Aggregate::ArgMin => "arg_min",
            Aggregate::ArgMax => "arg_max",
            Aggregate::VarSamp => "var_samp",
            Aggregate::VarPop => "var_pop",
            Aggregate::StddevSamp => "stddev_samp",
            Aggregate::StddevPop => "stddev_pop",
            Aggregate::ApproxPercentile => "approx_percentile",
            Aggregate::ArrayAgg => "array_agg",
            Aggregate::ListAgg => "listagg",
        }
    }

    /// Whether the result is the least or the greatest of the inputs.
    #[inline]
    pub(super) fn is_extreme(self) -> bool {
        matches!(self, Aggregate::Min | Aggregate::Max | Aggregate::ArgMin | Aggregate::ArgMax)
    }

    #[inline]
    pub(super) fn is_list(self) -> bool {
        matches!(self, Aggregate::ArrayAgg | Aggregate::ListAgg)
    }
}

impl Call {
    pub(super) fn signature(&self) -> String {
        let order: String = self.order.iter().map(|sort| format!(" {}", sort.signature())).collect();
        let distinct = if self.is_distinct { " distinct" } else { "" };
        format!("{} {}{order}{distinct}", self.function.name(), self.argument.term.signature())
    }

    fn formulas(&mut self) -> impl Iterator<Item = &mut SqlExpr> {
        [&mut self.argument].into_iter().chain(sorted_by(&mut self.order)).chain(&mut self.parameter)
    }
}

impl Sort {
    pub(super) fn signature(&self) -> String {
        format!("by {} {} {}", self.descending, self.nulls_first, self.by.term.signature())
    }
}

impl WindowKind {
    pub fn name(self) -> &'static str {
        ["TUMBLE", "HOP", "SESSION"][self as usize]
    }
}

impl RankFunction {
    pub fn name(self) -> &'static str {
        ["ROW_NUMBER", "RANK", "DENSE_RANK"][self as usize]
    }
}

impl JoinKind {
    /// Whether this side is filled with NULL beside a row of the other side that has no partner. 0 is the left.
    pub fn pads(self, side: usize) -> bool {
        self == JoinKind::Full || self == [JoinKind::Right, JoinKind::Left][side]
    }
}

impl Projection {
    pub fn all() -> Projection {
        Projection { except: Some(Vec::new()), ..Projection::default() }
    }

    pub fn of(columns: Vec<(Path, SqlExpr)>) -> Projection {
        Projection { columns, ..Projection::default() }
    }

    pub fn is_all(&self) -> bool {
        self.except.as_ref().is_some_and(Vec::is_empty) && self.spread.is_empty() && self.columns.is_empty()
    }

    fn formulas(&mut self) -> impl Iterator<Item = &mut SqlExpr> {
        let spread = self.spread.iter_mut().filter_map(|part| match part {
            Spread::Column(_, formula) => Some(formula),
            Spread::Members(_) => None,
        });
        spread.chain(self.columns.iter_mut().map(|(_, formula)| formula))
    }
}

fn sorted_by(order: &mut [Sort]) -> impl Iterator<Item = &mut SqlExpr> {
    order.iter_mut().map(|sort| &mut sort.by)
}

impl Ranking {
    fn formulas(&mut self) -> impl Iterator<Item = &mut SqlExpr> {
        self.keys.iter_mut().chain(sorted_by(&mut self.order))
    }
}

impl EventTime {
    fn formulas(&mut self) -> impl Iterator<Item = &mut SqlExpr> {
        [&mut self.time].into_iter().chain(&mut self.window_start)
    }
}

impl Step {
    pub fn title(&self) -> &'static str {
        let kind = |aggregation: &Aggregation| aggregation.window.as_ref().map(|window| window.kind);
        match self {
            Step::Calc(_) => "Calc",
            Step::Union => "Union",
            Step::Windows(_) => "WindowTableFunction",
            Step::Local(aggregation) => kind(aggregation).map_or("LocalGroupAggregate", |_| "LocalWindowAggregate"),
            Step::Global(aggregation) => match kind(aggregation) {
                None => "GlobalGroupAggregate",
                Some(WindowKind::Session) => "WindowAggregate",
                Some(_) => "GlobalWindowAggregate",
            },
            Step::Deduplicate(_) => "Deduplicate",
            Step::Rank(Rank { is_sort: true, .. }) => "Sort",
            Step::Rank(Rank { window: Some(_), .. }) => "WindowRank",
            Step::Rank(_) => "Rank",
            Step::Over(_) => "OverAggregate",
            Step::Join(Join { times: None, .. }) => "Join",
            Step::Join(Join { times: Some(times), .. }) if times.sides[0].window_start.is_some() => "WindowJoin",
            Step::Join(_) => "IntervalJoin",
            Step::Correlate(Correlate { table: Some(_), .. }) => "LookupJoin",
            Step::Correlate(_) => "Correlate",
        }
    }

    pub(super) fn is_stateful(&self) -> bool {
        matches!(self, Step::Global(_) | Step::Deduplicate(_) | Step::Rank(_) | Step::Over(_) | Step::Join(_))
    }

    /// Whether rows with any key share their state. A window's bounds are no key.
    pub(super) fn is_keyless(&self) -> bool {
        let is_bound = |key: &SqlExpr| matches!(&key.term, Term::Field(path) if ["window_start", "window_end", "window_time"].contains(&&*path.name));
        match self {
            Step::Global(Aggregation { keys, .. })
            | Step::Deduplicate(Ranking { keys, .. })
            | Step::Rank(Rank { ranking: Ranking { keys, .. }, .. })
            | Step::Over(Over { keys, .. }) => keys.iter().all(is_bound),
            _ => false,
        }
    }

    /// Whether the step goes by event time, and so has a `late` port.
    pub(super) fn has_watermark(&self) -> bool {
        match self {
            Step::Global(aggregation) => aggregation.window.is_some(),
            Step::Rank(rank) => rank.window.is_some(),
            Step::Over(over) => over.time.is_some(),
            Step::Join(join) => join.times.is_some(),
            _ => false,
        }
    }

    /// Every term that the step evaluates.
    pub fn terms(&mut self) -> Vec<&mut Term> {
        let formulas: Vec<&mut SqlExpr> = match self {
            Step::Calc(Calc { condition, select }) => condition.iter_mut().chain(select.formulas()).collect(),
            Step::Union => Vec::new(),
            Step::Windows(window) => vec![&mut window.time],
            Step::Local(aggregation) | Step::Global(aggregation) => {
                let Aggregation { window, condition, keys, calls, having, select, .. } = aggregation;
                let read = window.iter_mut().map(|window| &mut window.time).chain(condition).chain(keys);
                read.chain(calls.iter_mut().flat_map(Call::formulas)).chain(having).chain(select.formulas()).collect()
            }
            Step::Deduplicate(ranking) => ranking.formulas().collect(),
            Step::Rank(Rank { ranking, limit, offset, window, .. }) => ranking
                .formulas()
                .chain(limit)
                .chain(offset)
                .chain(window.iter_mut().flat_map(EventTime::formulas))
                .collect(),
            Step::Over(Over { keys, time, ties, aggregates, lags, .. }) => {
                let order = time.iter_mut().flat_map(EventTime::formulas).chain(sorted_by(ties));
                let lags = lags.iter_mut().flat_map(|lag| [&mut lag.value, &mut lag.default]);
                let calls = aggregates.iter_mut().flat_map(|aggregate| aggregate.call.formulas());
                keys.iter_mut().chain(order).chain(calls).chain(lags).collect()
            }
            Step::Join(Join { sides, pairing, times }) => {
                let sides = sides.iter_mut().flat_map(|side| side.filter.iter_mut().chain(&mut side.keys));
                let times = times.iter_mut().flat_map(|times| {
                    let JoinTimes { sides, bounds } = &mut **times;
                    sides.iter_mut().flat_map(EventTime::formulas).chain(bounds)
                });
                sides.chain(times).chain(&mut pairing.condition).collect()
            }
            Step::Correlate(Correlate { left, source, pairing, .. }) => {
                left.filter.iter_mut().chain([source]).chain(&mut pairing.condition).collect()
            }
        };
        formulas.into_iter().map(|formula| &mut formula.term).collect()
    }
}
