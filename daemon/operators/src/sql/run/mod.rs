//! The operators that run a query's steps.

mod accumulator;
mod calc;
mod correlate;
mod datum;
mod deduplicate;
mod event_time;
mod group;
mod groups;
mod inputs;
mod join;
mod local;
mod open_windows;
mod over;
mod pairing;
mod partials;
mod rank;
mod ranked_rows;
mod rows;
mod shown;
mod signature;
mod sketch;
mod sum;
mod values;
mod window;

use std::sync::Arc;
use std::time::Duration;

use super::options::SqlOptions;
use super::step::{Aggregate, Calc, Call, Projection, Rank, RankFunction, SqlExpr, Step, TimeAttribute};
use super::terms::may_change;
use crate::keyed::{Factory, KeyLimits};
use headgate_data::event::time::{self, Micros};
use headgate_model::expr::{Scope, Term};
use headgate_model::node::stats::Cell;
use headgate_model::node::watermark::{TimedPort, WatermarkPolicy, WatermarkSetup};
use headgate_model::node::{Changelog, Context, Runnable, Span};
pub use join::time_bounds;
use signature::Signature;

pub(super) const IDLE_TIMEOUT: Duration = Duration::from_secs(60);

fn calls(step: &mut Step) -> Vec<&mut Call> {
    match step {
        Step::Local(aggregation) | Step::Global(aggregation) => aggregation.calls.iter_mut().collect(),
        Step::Over(over) => over.aggregates.iter_mut().map(|aggregate| &mut aggregate.call).collect(),
        _ => Vec::new(),
    }
}

/// Refuses a count, a fraction or a length that is of no use. The step's variables have been bound.
pub(super) fn check_constants(step: &Step) -> Result<(), String> {
    match step {
        Step::Rank(rank) => _ = rank::Places::of(rank, false)?,
        Step::Join(join) if let Some(times) = &join.times => _ = time_bounds(times)?,
        _ => {}
    }
    calls(&mut step.clone()).into_iter().try_for_each(|call| call.check_parameter(&Scope::new(0)))
}

/// What a step's operator gets from its node's options and from its input.
struct Surroundings<'a> {
    options: &'a SqlOptions,
    context: &'a Context<'a>,
    finite: bool,
    retracts: bool,
}

fn span(span: Option<Span>, default: Duration) -> Micros {
    time::span(Span::or(span, default))
}

impl Surroundings<'_> {
    /// A finite run must give complete final rows, so its keys never expire and are never evicted.
    fn limits(&self) -> KeyLimits {
        let SqlOptions { ttl, max_keys, when_full, .. } = *self.options;
        if self.finite {
            KeyLimits::at_most(max_keys)
        } else {
            KeyLimits::new(ttl.map(|ttl| ttl.0), max_keys, when_full, self.context.stats)
        }
    }

    /// The most rows that an operator stores for one key, or until the watermark passes. Finite input is its own bound.
    fn max_rows(&self) -> usize {
        if self.finite { usize::MAX } else { KeyLimits::at_most(self.options.max_keys).max_keys }
    }

    fn max_future(&self) -> Micros {
        span(self.options.max_future, Duration::from_secs(3_600))
    }

    fn unmatched(&self) -> Cell {
        if self.retracts { self.context.stats.dropped("forgotten_key") } else { Cell::default() }
    }

    /// `attributes` has one entry for each input port.
    fn watermark(&self, attributes: &[Option<TimeAttribute>]) -> WatermarkSetup {
        let (options, inflow) = (self.options, self.context.inflow);
        let idle_timeout =
            options.idle_timeout.map_or(Some(IDLE_TIMEOUT), |timeout| timeout.0).filter(|_| !self.finite);
        let policy = WatermarkPolicy {
            lateness: (!self.finite || options.lateness.is_some()).then(|| span(options.lateness, Duration::ZERO)),
            idle_timeout: idle_timeout.map(|timeout| time::span(timeout).saturating_add(inflow.delay)),
            delay: inflow.delay,
        };
        let port = |(port, &attribute)| TimedPort { sources: inflow.port(port).sources.clone(), attribute };
        let ports = attributes.iter().enumerate().map(port).collect();
        WatermarkSetup { policy, ports, max_future: self.max_future(), stats: self.context.stats.clone() }
    }

    fn rank(&self, rank: Rank, is_adjustable: bool, signature: Signature) -> Result<Runnable, String> {
        let mut places = rank::Places::of(&rank, is_adjustable)?;
        places.depth.take_if(|_| self.retracts);
        Ok(Factory::<rank::TopN>::runnable(rank::Setup {
            watermark: rank.window.as_ref().map(|window| self.watermark(&[window.attribute])),
            limits: if rank.window.is_some() { KeyLimits::at_most(self.options.max_keys) } else { self.limits() },
            max_rows: self.max_rows(),
            finite: self.finite,
            retracts: self.retracts,
            unmatched: self.unmatched(),
            rank,
            places,
            signature,
        }))
    }
}

/// Builds the operator for a step. `written` is the step before its variables were bound, and `bound` is the step
/// after. `row_digest` is a hash of all that decides the rows which it makes from its state.
pub(super) fn runnable(
    written: &Step,
    lineage: &[String],
    mut bound: Step,
    row_digest: u64,
    options: &SqlOptions,
    context: &Context,
) -> Result<Runnable, String> {
    let (inflow, mut written) = (context.inflow, written.clone());
    let has_frames = matches!(&bound, Step::Over(over) if over.aggregates.iter().any(|it| it.preceding.is_some()));
    let (finite, retracts) = (inflow.finite, inflow.changelog != Changelog::Inserts);
    // A sketch of distinct values cannot give one back, so they are counted exactly.
    for call in calls(&mut written).into_iter().chain(calls(&mut bound)).filter(|_| retracts || has_frames) {
        if call.function == Aggregate::ApproxCountDistinct {
            call.function = Aggregate::CountDistinct;
        }
    }
    let own = Surroundings { options, context, finite, retracts };
    let signature = Signature::of(&written, lineage, inflow);
    let rows = |aggregation| rows::Rows { aggregation, retracts, max_future: own.max_future() };
    Ok(match bound {
        Step::Calc(calc) => Runnable::Stateless(Arc::new(calc)),
        Step::Union => Runnable::Stateless(Arc::new(Calc { condition: None, select: Projection::all() })),
        Step::Windows(window) => Runnable::Stateless(Arc::new(window)),
        Step::Correlate(correlate) => Runnable::Stateless(Arc::new(correlate::Correlator::new(correlate))),
        Step::Local(aggregation) => Runnable::Stateless(Arc::new(local::Local(rows(aggregation)))),
        // When the first row is taken back the next must take its place, so all of them are kept, as for a rank.
        Step::Deduplicate(ranking) if retracts => {
            let limit = Some(SqlExpr { term: Term::integer(1), text: "1".into() });
            let (function, is_sort) = (RankFunction::RowNumber, false);
            own.rank(
                Rank { ranking, function, limit, offset: None, column: None, window: None, is_sort },
                false,
                signature,
            )?
        }
        Step::Deduplicate(ranking) => Factory::<deduplicate::Deduplicate>::runnable(deduplicate::Setup {
            ranking,
            limits: own.limits(),
            signature,
            finite,
        }),
        Step::Rank(rank) => {
            let has_variable =
                matches!(&written, Step::Rank(Rank { limit: Some(limit), .. }) if may_change(&limit.term));
            own.rank(rank, has_variable && !finite, signature)?
        }
        Step::Over(over) => {
            let watermark = over.time.as_ref().map(|time| own.watermark(&[time.attribute]));
            Factory::<over::OverAggregate>::runnable(over::Setup::new(
                over,
                watermark,
                (own.limits(), own.max_rows()),
                signature,
            ))
        }
        Step::Join(join) => {
            let attributes = join.times.as_ref().map(|times| times.sides.each_ref().map(|side| side.attribute));
            Factory::<join::JoinOperator>::runnable(join::Setup {
                bounds: join.times.as_deref().map(time_bounds).transpose()?.unwrap_or_default(),
                watermark: attributes.map(|attributes| own.watermark(&attributes)),
                pairer: pairing::Pairer::new(join.pairing.clone(), join.sides.iter().flat_map(|side| &side.fields)),
                retracts: [0, 1].map(|port| inflow.port(port).changelog != Changelog::Inserts),
                limits: own.limits(),
                max_rows: own.max_rows(),
                unmatched: own.unmatched(),
                join,
                finite,
                signature,
            })
        }
        Step::Global(aggregation) if aggregation.window.is_some() => {
            Factory::<window::WindowAggregate>::runnable(window::Setup {
                watermark: own.watermark(&[aggregation.window.as_ref().and_then(|window| window.attribute)]),
                limits: KeyLimits::at_most(options.max_keys),
                rows: rows(aggregation),
                signature,
            })
        }
        Step::Global(aggregation) => Factory::<group::GroupAggregate>::runnable(group::Setup {
            rows: rows(aggregation),
            limits: own.limits(),
            signature,
            row_digest,
            finite,
            unmatched: own.unmatched(),
        }),
    })
}
