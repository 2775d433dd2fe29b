//! The operators that run a query's steps.

mod accumulator;
mod calc;
mod datum;
mod deduplicate;
mod group;
mod groups;
mod local;
mod open_windows;
mod partials;
mod rows;
mod shown;
mod signature;
mod values;
mod watermark;
mod window;

use std::sync::Arc;
use std::time::Duration;

use super::options::SqlOptions;
use super::step::Step;
use crate::keyed::{Factory, KeyLimits};
use headgate_data::event::time;
use headgate_model::node::stats::Cell;
use headgate_model::node::{Changelog, Context, Runnable, Span};

/// Builds the operator for a step. `written` is the step before its variables were bound, and `bound` is the step
/// after. `row_digest` is a hash of all that decides the rows which it makes from its state.
pub(super) fn runnable(
    written: &Step,
    lineage: &[String],
    bound: Step,
    row_digest: u64,
    options: &SqlOptions,
    context: &Context,
) -> Runnable {
    let inflow = context.inflow;
    let span = |span, seconds| time::span(Span::or(span, Duration::from_secs(seconds)));
    // A finite run must give complete final rows, so its keys never expire and are never evicted.
    let limits = || {
        if inflow.finite {
            KeyLimits::at_most(options.max_keys)
        } else {
            KeyLimits::new(options.ttl.map(|ttl| ttl.0), options.max_keys, options.when_full, context.stats)
        }
    };
    let retracts = inflow.changelog != Changelog::Inserts;
    let max_future = span(options.max_future, 3_600);
    let signature = signature::Signature::of(written, lineage, retracts);
    let finite = inflow.finite;
    match bound {
        Step::Calc(calc) => Runnable::Stateless(Arc::new(calc)),
        Step::Union => {
            Runnable::Stateless(Arc::new(super::step::Calc { condition: None, select: super::step::Projection::all() }))
        }
        Step::Windows(window) => Runnable::Stateless(Arc::new(window)),
        Step::Local(aggregation) => {
            Runnable::Stateless(Arc::new(local::Local(rows::Rows { aggregation, retracts, max_future })))
        }
        Step::Deduplicate(ranking) => Factory::<deduplicate::Deduplicate>::runnable(deduplicate::Setup {
            ranking,
            limits: limits(),
            signature,
            finite,
        }),
        Step::Global(aggregation) if aggregation.window.is_none() => {
            let rows = rows::Rows { aggregation, retracts, max_future };
            Factory::<group::GroupAggregate>::runnable(group::Setup {
                rows,
                limits: limits(),
                signature,
                row_digest,
                finite,
                unmatched: if retracts { context.stats.dropped("forgotten_key") } else { Cell::default() },
            })
        }
        Step::Global(aggregation) => {
            let policy = watermark::WatermarkPolicy {
                lateness: (!finite || options.lateness.is_some()).then(|| span(options.lateness, 0)),
                idle_timeout: (!finite)
                    .then(|| span(options.idle_timeout, IDLE_TIMEOUT.as_secs()).saturating_add(inflow.delay)),
                delay: inflow.delay,
            };
            Factory::<window::WindowAggregate>::runnable(window::Setup {
                rows: rows::Rows { aggregation, retracts, max_future },
                limits: KeyLimits::at_most(options.max_keys),
                sources: inflow.sources.clone(),
                stats: context.stats.clone(),
                signature,
                policy,
            })
        }
    }
}

pub(super) const IDLE_TIMEOUT: Duration = Duration::from_secs(60);
