//! The text that describes each operator of a query, in Flink's style.

use super::step::{
    Aggregation, Calc, Correlate, EventTime, Join, JoinKind, Over, Pairing, Projection, Rank, Ranking, Sort, Spread,
    SqlExpr, Step, Window, WindowKind,
};
use headgate_data::event::Path;
use headgate_data::event::time::Micros;

fn joined(texts: impl Iterator<Item = String>) -> String {
    texts.collect::<Vec<_>>().join(", ")
}

fn listed<'a>(label: &str, formulas: impl IntoIterator<Item = &'a SqlExpr>) -> Option<String> {
    let text = joined(formulas.into_iter().map(|formula| formula.text.clone()));
    (!text.is_empty()).then(|| format!("{label}=[{text}]"))
}

fn length(length: Micros) -> impl std::fmt::Display {
    humantime::format_duration(std::time::Duration::from_micros(length.unsigned_abs()))
}

impl Projection {
    fn detail(&self) -> String {
        let star = self.except.as_ref().map(|except| {
            let names =
                joined(except.iter().filter(|path| !path.name.starts_with('#')).map(|path| path.name.to_string()));
            let part = |part: &Spread| match part {
                Spread::Members(path) | Spread::Column(path, _) => path.name.to_string(),
            };
            let kept = if self.spread.is_empty() { "*".into() } else { joined(self.spread.iter().map(part)) };
            if names.is_empty() { kept } else { format!("{kept} EXCEPT ({names})") }
        });
        let column = |(name, SqlExpr { text, .. }): &(Path, SqlExpr)| {
            if **text == *name.name { text.clone() } else { format!("{text} AS {name}") }
        };
        format!("select=[{}]", joined(star.into_iter().chain(self.columns.iter().map(column))))
    }
}

impl Window {
    fn detail(&self) -> String {
        let lengths = match self.kind {
            WindowKind::Tumble => format!("size=[{}]", length(self.size)),
            WindowKind::Hop => format!("size=[{}], slide=[{}]", length(self.size), length(self.slide)),
            WindowKind::Session => format!("gap=[{}]", length(self.size)),
        };
        let offset = if self.offset == 0 { String::new() } else { format!(", offset=[{}]", length(self.offset)) };
        format!("window=[{}(time=[{}], {lengths}{offset})]", self.kind.name(), self.time.text)
    }
}

impl Sort {
    fn detail(&self) -> String {
        let way = if self.descending { "DESC" } else { "ASC" };
        format!("{} {way}{}", self.by.text, if self.nulls_first { " NULLS FIRST" } else { "" })
    }
}

impl Ranking {
    fn order_detail(&self) -> String {
        let arrival = if self.keeps_last { "last to arrive" } else { "first to arrive" };
        if self.order.is_empty() { arrival.into() } else { joined(self.order.iter().map(Sort::detail)) }
    }
}

impl Rank {
    fn detail(&self) -> Vec<Option<String>> {
        let order = Some(format!("orderBy=[{}]", self.ranking.order_detail()));
        if self.is_sort {
            return vec![order, listed("offset", &self.offset), listed("fetch", &self.limit)];
        }
        vec![
            Some(format!("rankType=[{}]", self.function.name())),
            listed("rankEnd", &self.limit),
            listed("partitionBy", &self.ranking.keys),
            order,
            Some(format!("outputRankNumber=[{}]", self.column.is_some())),
        ]
    }
}

impl Over {
    fn detail(&self) -> Vec<Option<String>> {
        let time = self.time.as_ref().map_or("PROCTIME()", |time| &time.time.text);
        let order = joined([format!("{time} ASC")].into_iter().chain(self.ties.iter().map(Sort::detail)));
        let aggregates = self.aggregates.iter().map(|aggregate| {
            let reach = match aggregate.preceding {
                None => "UNBOUNDED".into(),
                Some(span) if self.is_range => length(span).to_string(),
                Some(rows) => rows.to_string(),
            };
            format!(
                "{} {} {reach} PRECEDING",
                aggregate.call.argument.text,
                if self.is_range { "RANGE" } else { "ROWS" }
            )
        });
        let lags = self.lags.iter().map(|lag| format!("LAG({}, {})", lag.value.text, lag.offset));
        let select = joined(aggregates.chain(lags));
        vec![listed("partitionBy", &self.keys), Some(format!("orderBy=[{order}]")), Some(format!("select=[{select}]"))]
    }
}

impl Pairing {
    fn detail(&self) -> Vec<Option<String>> {
        let kind = match self.kind {
            JoinKind::Inner => "InnerJoin",
            JoinKind::Left => "LeftOuterJoin",
            JoinKind::Right => "RightOuterJoin",
            JoinKind::Full => "FullOuterJoin",
        };
        vec![
            Some(format!("joinType=[{kind}]")),
            (!self.text.is_empty()).then(|| format!("where=[{}]", self.text)),
            Some(format!("select=[{}]", joined(self.columns.iter().map(|(name, _)| name.name.to_string())))),
        ]
    }
}

impl Step {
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
            Step::Deduplicate(ranking) => {
                vec![listed("key", &ranking.keys), Some(format!("order=[{}]", ranking.order_detail()))]
            }
            Step::Rank(rank) => rank.detail(),
            Step::Over(over) => over.detail(),
            Step::Join(Join { pairing, times, .. }) => {
                let times = times.iter().flat_map(|times| &times.sides).map(|side: &EventTime| &side.time);
                [pairing.detail(), vec![listed("time", times)]].concat()
            }
            Step::Correlate(Correlate { source, table, pairing, .. }) => {
                let own = table
                    .as_ref()
                    .map_or_else(|| format!("invocation=[UNNEST({})]", source.text), |it| format!("table=[{it}]"));
                [vec![Some(own)], pairing.detail()].concat()
            }
        };
        details.into_iter().flatten().collect()
    }
}
