//! Reads the calls that have OVER: ranks, aggregates over a frame, and LAG.

use indexmap::IndexMap;
use sqlparser::ast::{self, WindowFrameBound, WindowFrameUnits};

use super::aggregates::{Inner, aggregate_named, plain_arguments, read_call, shown, sorts};
use super::step::{Aggregate, EventTime, Lag, Over, OverAggregate, RankFunction, Ranking, Sort, SqlExpr};
use super::terms::check_fixed;
use headgate_data::event::Path;
use headgate_model::expr::{Constant, Term, Value};

/// The furthest back that LAG and a frame of rows may reach.
const MAX_ROWS_BACK: i64 = 1_000_000;

pub(super) fn rank_named(name: &str) -> Option<RankFunction> {
    let all = [RankFunction::RowNumber, RankFunction::Rank, RankFunction::DenseRank];
    all.into_iter().find(|function| function.name().eq_ignore_ascii_case(name))
}

fn specification(call: &ast::Function) -> Result<&ast::WindowSpec, String> {
    match &call.over {
        Some(ast::WindowType::WindowSpec(own)) if own.window_name.is_none() => Ok(own),
        _ => Err(format!("`{}` needs OVER (PARTITION BY … ORDER BY …)", shown(call))),
    }
}

fn partition_keys(window: &ast::WindowSpec, inner: &mut Inner) -> Result<Vec<SqlExpr>, String> {
    let key = |expr| inner(expr, "PARTITION BY").and_then(|key| check_fixed(&key, "a partitioning key").map(|()| key));
    window.partition_by.iter().map(key).collect()
}

fn is_arrival(order: &[Sort]) -> bool {
    matches!(order, [Sort { by: SqlExpr { term: Term::Call(function, _), .. }, .. }] if function.name() == "now")
}

pub(super) fn read_rank(function: RankFunction, call: &ast::Function, inner: &mut Inner) -> Result<Ranking, String> {
    let window = specification(call).ok().filter(|window| window.window_frame.is_none());
    let window = window.filter(|_| plain_arguments(call).is_some_and(|arguments| arguments.is_empty()));
    let window =
        window.ok_or_else(|| format!("write {}() OVER (PARTITION BY … ORDER BY …), with no frame", function.name()))?;
    let (keys, mut order) = (partition_keys(window, inner)?, sorts(&window.order_by, inner)?);
    let keeps_last = order.first().is_some_and(|first| first.descending);
    if is_arrival(&order) {
        order.clear();
    }
    if order.is_empty() && function != RankFunction::RowNumber {
        return Err(format!("{}() needs ORDER BY with a column", function.name()));
    }
    Ok(Ranking { keys, order, keeps_last })
}

/// The steps for the aggregates and LAGs of one SELECT. Each writes its results to fields that no query can name.
#[derive(Default)]
pub(super) struct Overs {
    pub steps: IndexMap<String, Over>,
    pub columns: Vec<Path>,
}

impl Overs {
    /// Returns the term that stands for the call's result.
    pub fn add(&mut self, name: &str, call: &ast::Function, inner: &mut Inner) -> Result<Term, String> {
        let function = aggregate_named(name);
        if function.is_none() && name != "lag" {
            return Err(format!(
                "`{name}` with OVER is not supported; aggregates, LAG, ROW_NUMBER, RANK and DENSE_RANK are"
            ));
        }
        let window = specification(call)?;
        let (keys, mut order) = (partition_keys(window, inner)?, sorts(&window.order_by, inner)?);
        if order.first().is_none_or(|first| first.descending || first.nulls_first) {
            return Err(
                "OVER needs ORDER BY with a time that ascends, or with PROCTIME() for the order of arrival".into()
            );
        }
        for sort in &order {
            check_fixed(&sort.by, "the order of OVER")?;
        }
        let (by_arrival, first) = (is_arrival(&order), order.remove(0));
        let time = (!by_arrival).then_some(EventTime { time: first.by, window_start: None, attribute: None });
        let (is_range, preceding) = match (&window.window_frame, function) {
            (None, _) => (function.is_some() && !by_arrival, None),
            (Some(frame), Some(_)) => read_frame(frame, inner)?,
            (Some(_), None) => return Err("LAG takes no frame".into()),
        };
        let column = Path::field(&format!("#over{}", self.columns.len() + 1));
        let parts = keys.iter().map(|key| key.term.signature()).chain(order.iter().map(Sort::signature));
        let signature =
            format!("{:?} {:?} {is_range}", Vec::from_iter(parts), time.as_ref().map(|it| it.time.term.signature()));
        let new = || Over { keys, time, ties: order, is_range, aggregates: Vec::new(), lags: Vec::new() };
        let step = self.steps.entry(signature).or_insert_with(new);
        match function {
            Some(function) => {
                let mut call = read_call(name, function, call, inner)?;
                call.argument.text = call.argument.text.split(" OVER (").next().unwrap_or_default().into();
                // With no order of their own these go by the frame's, and so a row can leave the frame again.
                call.function = match call.function {
                    Aggregate::First => Aggregate::ArgMin,
                    Aggregate::Last => Aggregate::ArgMax,
                    other => other,
                };
                step.aggregates.push(OverAggregate { column: column.clone(), call, preceding });
            }
            None => step.lags.push(read_lag(column.clone(), call, inner)?),
        }
        self.columns.push(column.clone());
        Ok(Term::Field(column))
    }
}

fn row_count(formula: &SqlExpr) -> Result<i64, String> {
    check_fixed(formula, "a number of rows")?;
    match formula.term {
        Term::Constant(Constant::Plain(Value::Int(count @ 0..=MAX_ROWS_BACK))) => Ok(count),
        _ => Err(format!("expected a number of rows from 0 to 1,000,000, found `{}`", formula.text)),
    }
}

/// Returns whether the frame is a RANGE, and how far back it reaches.
fn read_frame(frame: &ast::WindowFrame, inner: &mut Inner) -> Result<(bool, Option<i64>), String> {
    let is_range = frame.units == WindowFrameUnits::Range;
    let length = match (&frame.start_bound, &frame.end_bound) {
        _ if frame.units == WindowFrameUnits::Groups => {
            return Err("GROUPS is not supported; ROWS and RANGE are".into());
        }
        (WindowFrameBound::CurrentRow, None | Some(WindowFrameBound::CurrentRow)) => return Ok((is_range, Some(0))),
        (WindowFrameBound::Preceding(length), None | Some(WindowFrameBound::CurrentRow)) => length,
        _ => return Err("a frame that ends anywhere but at CURRENT ROW is not supported".into()),
    };
    let Some(length) = length.as_deref().map(|length| inner(length, "a frame")).transpose()? else {
        return Ok((is_range, None));
    };
    check_fixed(&length, "a frame's length")?;
    match length.term {
        _ if !is_range => Ok((false, Some(row_count(&length)?))),
        Term::Constant(Constant::Plain(Value::Interval(span @ 0..0x80_0000_0000_0000))) => Ok((true, Some(span))),
        _ => Err(format!("RANGE takes a fixed length such as INTERVAL '1' MINUTE, not `{}`", length.text)),
    }
}

fn read_lag(column: Path, call: &ast::Function, inner: &mut Inner) -> Result<Lag, String> {
    let arguments = plain_arguments(call).filter(|arguments| (1..=3).contains(&arguments.len()));
    let usage = || format!("`{}` is not supported; LAG takes a value, a number of rows and a default", shown(call));
    let mut arguments = arguments.ok_or_else(usage)?.into_iter().map(|argument| inner(argument, "LAG"));
    let value = arguments.next().ok_or_else(usage)??;
    let offset = arguments.next().map_or(Ok(1), |offset| row_count(&offset?))?;
    let default = arguments.next().unwrap_or_else(|| Ok(SqlExpr { term: Term::NULL, text: "NULL".into() }))?;
    Ok(Lag { column, value, offset: offset.unsigned_abs(), default })
}
