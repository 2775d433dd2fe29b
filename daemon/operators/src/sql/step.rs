//! What each operator of a query does, and the text that describes it.

use headgate_data::event::Path;
use headgate_data::event::time::Micros;
use headgate_model::expr::Term;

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
    pub columns: Vec<(Path, SqlExpr)>,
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
    /// A session's gap is both its size and its slide.
    pub size: Micros,
    pub slide: Micros,
    pub offset: Micros,
}

/// `having` and `select` read slots: the window's columns, then the calls, then the keys.
#[derive(Clone)]
pub struct Aggregation {
    pub window: Option<Window>,
    /// A window applies WHERE itself, since the rows that fail the condition still advance the watermark.
    pub condition: Option<SqlExpr>,
    pub keys: Vec<SqlExpr>,
    pub calls: Vec<Call>,
    pub having: Option<SqlExpr>,
    pub select: Projection,
}

#[derive(Clone)]
pub struct Call {
    pub function: Aggregate,
    /// Rows for which the argument is NULL do not count.
    pub argument: SqlExpr,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Aggregate {
    Count,
    CountDistinct,
    Sum,
    Avg,
    Min,
    Max,
    First,
    Last,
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

impl Aggregate {
    pub fn name(self) -> &'static str {
        ["count", "count distinct", "sum", "avg", "min", "max", "first", "last"][self as usize]
    }
}

impl Call {
    pub(super) fn signature(&self) -> String {
        format!("{} {}", self.function.name(), self.argument.term.signature())
    }
}

impl WindowKind {
    pub fn name(self) -> &'static str {
        ["TUMBLE", "HOP", "SESSION"][self as usize]
    }
}

impl Projection {
    pub fn all() -> Projection {
        Projection { except: Some(Vec::new()), columns: Vec::new() }
    }

    pub fn is_all(&self) -> bool {
        self.except.as_ref().is_some_and(Vec::is_empty) && self.columns.is_empty()
    }

    fn detail(&self) -> String {
        let star = self.except.as_ref().map(|except| match &except[..] {
            [] => "*".into(),
            _ => format!("* EXCEPT ({})", joined(except.iter().map(|path| path.name.to_string()))),
        });
        let column = |(name, SqlExpr { text, .. }): &(Path, SqlExpr)| {
            if **text == *name.name { text.clone() } else { format!("{text} AS {name}") }
        };
        format!("select=[{}]", joined(star.into_iter().chain(self.columns.iter().map(column))))
    }
}

fn joined(texts: impl Iterator<Item = String>) -> String {
    texts.collect::<Vec<_>>().join(", ")
}

fn listed<'a>(label: &str, formulas: impl IntoIterator<Item = &'a SqlExpr>) -> Option<String> {
    let text = joined(formulas.into_iter().map(|formula| formula.text.clone()));
    (!text.is_empty()).then(|| format!("{label}=[{text}]"))
}

impl Window {
    fn detail(&self) -> String {
        let length =
            |length: Micros| humantime::format_duration(std::time::Duration::from_micros(length.unsigned_abs()));
        let lengths = match self.kind {
            WindowKind::Tumble => format!("size=[{}]", length(self.size)),
            WindowKind::Hop => format!("size=[{}], slide=[{}]", length(self.size), length(self.slide)),
            WindowKind::Session => format!("gap=[{}]", length(self.size)),
        };
        let offset = if self.offset == 0 { String::new() } else { format!(", offset=[{}]", length(self.offset)) };
        format!("window=[{}(time=[{}], {lengths}{offset})]", self.kind.name(), self.time.text)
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
        }
    }

    pub(super) fn detail(&self) -> Vec<String> {
        let shared = |aggregation: &Aggregation| {
            vec![
                listed("groupBy", &aggregation.keys),
                aggregation.window.as_ref().map(Window::detail),
                listed("where", &aggregation.condition),
            ]
        };
        let details = match self {
            Step::Calc(Calc { condition, select }) => vec![Some(select.detail()), listed("where", condition)],
            Step::Union => vec![Some("all=[true]".into())],
            Step::Windows(window) => vec![Some(window.detail())],
            Step::Local(aggregation) => {
                [shared(aggregation), vec![listed("partial", aggregation.calls.iter().map(|call| &call.argument))]]
                    .concat()
            }
            Step::Global(aggregation) => {
                [shared(aggregation), vec![Some(aggregation.select.detail()), listed("having", &aggregation.having)]]
                    .concat()
            }
            Step::Deduplicate(Ranking { keys, order, keeps_last }) => {
                let sort = |sort: &Sort| {
                    let way = if sort.descending { "DESC" } else { "ASC" };
                    let nulls = if sort.nulls_first { " NULLS FIRST" } else { "" };
                    format!("{} {way}{nulls}", sort.by.text)
                };
                let arrival = if *keeps_last { "last to arrive" } else { "first to arrive" };
                let order = if order.is_empty() { arrival.into() } else { joined(order.iter().map(sort)) };
                vec![listed("key", keys), Some(format!("order=[{order}]"))]
            }
        };
        details.into_iter().flatten().collect()
    }

    /// Every term that the step evaluates.
    pub fn terms(&mut self) -> Vec<&mut Term> {
        fn columns(select: &mut Projection) -> impl Iterator<Item = &mut SqlExpr> {
            select.columns.iter_mut().map(|(_, formula)| formula)
        }
        let formulas: Vec<&mut SqlExpr> = match self {
            Step::Calc(Calc { condition, select }) => condition.iter_mut().chain(columns(select)).collect(),
            Step::Union => Vec::new(),
            Step::Windows(window) => vec![&mut window.time],
            Step::Local(aggregation) | Step::Global(aggregation) => {
                let Aggregation { window, condition, keys, calls, having, select } = aggregation;
                let read = window.iter_mut().map(|window| &mut window.time).chain(condition).chain(keys);
                read.chain(calls.iter_mut().map(|call| &mut call.argument))
                    .chain(having)
                    .chain(columns(select))
                    .collect()
            }
            Step::Deduplicate(Ranking { keys, order, .. }) => {
                keys.iter_mut().chain(order.iter_mut().map(|sort| &mut sort.by)).collect()
            }
        };
        formulas.into_iter().map(|formula| &mut formula.term).collect()
    }
}
