//! The end of a pipeline.
//!
//! ```text
//! Draining ───► Checkpointing ───► Closing ───► Closed
//!    └──────────────┴─ the deadline ──▲
//! ```

use std::time::Duration;

use headgate_model::node::stats::node_log;
use headgate_model::plan::Role;

use super::connectors::Connectors;
use super::environment::{Environment, Notice};
use crate::engine::Engine;
use crate::graph::GraphNode;
use crate::node::Arrival;

/// How long a node gets to deliver what it has buffered, where the last checkpoint could store that instead.
const GRACE: Duration = Duration::from_secs(2);
/// How long connectors get to close, where nothing is lost or repeated if they cannot.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(3);
/// They get this long even if the deadline has passed.
const MIN_CLOSE_TIME: Duration = Duration::from_millis(500);

#[derive(Clone, Copy, PartialEq)]
enum Phase {
    /// The sources are stopping, and their last events are on their way to the sinks.
    Draining,
    /// Nothing moves any more, and the last checkpoint is being stored.
    Checkpointing,
    /// The connectors are committing and closing, until this time at the latest.
    Closing(Duration),
    Closed,
}

pub(super) struct Shutdown {
    phase: Phase,
    began: Duration,
    deadline: Duration,
    /// The transactional sinks have been told to deliver what they have staged.
    is_flushing: bool,
}

/// The parts of the pipeline that a shutdown works on.
pub(super) struct Parts<'a, E> {
    pub engine: &'a mut Engine,
    pub connectors: &'a mut Connectors,
    pub environment: &'a mut E,
    /// The reasons why the run has not ended cleanly.
    pub failures: &'a mut Vec<String>,
}

impl Shutdown {
    pub fn begin(within: Duration, uptime: Duration, parts: Parts<impl Environment>) -> Shutdown {
        parts.engine.stop_sources();
        let graph = parts.engine.graph().clone();
        // A source in a loop is needed until the iteration is over.
        for source in graph.nodes.iter().filter(|node| node.role() == Role::Source && !node.is_in_loop()) {
            let Some(connector) = parts.connectors.get_mut(source.id) else { continue };
            connector.shut_down_source(parts.environment);
            if connector.run().is_none() {
                parts.engine.offer(source.id, Arrival::End);
            }
        }
        Shutdown { phase: Phase::Draining, began: uptime, deadline: uptime.saturating_add(within), is_flushing: false }
    }

    pub fn shorten(&mut self, within: Duration, uptime: Duration) {
        self.deadline = self.deadline.min(uptime.saturating_add(within));
    }

    pub fn is_closed(&self) -> bool {
        self.phase == Phase::Closed
    }

    /// The time that is set aside for each of the last two steps of a drain: the answers to requests, and the store.
    fn margin(&self) -> Duration {
        (self.deadline.saturating_sub(self.began) / 4).min(GRACE)
    }

    /// During the drain: until when a sink that has been stopped may wait for the answer to what it has sent.
    pub fn abort_sinks_at(&self) -> Option<Duration> {
        (self.phase == Phase::Draining).then(|| self.deadline - self.margin())
    }

    fn grace_ends(&self) -> Duration {
        self.began + self.margin()
    }

    /// When a blocking sink that is still delivering is stopped, so that the rest of its buffer can be stored in time.
    fn delivery_ends(&self) -> Duration {
        self.deadline - 2 * self.margin()
    }

    pub fn next_timer(&self, uptime: Duration) -> Option<Duration> {
        match self.phase {
            Phase::Draining => {
                // A sink can begin to fail at any time, and does not tell the engine.
                let next_look = uptime + GRACE / 10;
                let steps =
                    [self.grace_ends(), self.delivery_ends(), next_look].into_iter().filter(|&due| due > uptime);
                steps.chain([self.deadline]).min()
            }
            Phase::Checkpointing => Some(self.deadline),
            Phase::Closing(until) => Some(until),
            Phase::Closed => None,
        }
    }

    /// Takes the shutdown a step further, and returns whether it did. `is_quiet` says that the engine has nothing to do.
    pub fn poll(&mut self, is_quiet: bool, uptime: Duration, mut parts: Parts<impl Environment>) -> bool {
        let before = self.phase;
        match self.phase {
            Phase::Draining | Phase::Checkpointing if uptime >= self.deadline => {
                parts.failures.push(format!(
                    "the drain did not finish in time ({}); nothing unconfirmed was committed",
                    what_is_left(parts.engine)
                ));
                self.close(self.deadline, uptime, &mut parts);
            }
            Phase::Draining => {
                if uptime >= self.grace_ends() {
                    parts.engine.stop_operators();
                }
                let is_drained = is_quiet && parts.engine.is_drained();
                if is_drained && !std::mem::replace(&mut self.is_flushing, true) {
                    parts.engine.flush_sinks(|_| true);
                    return true;
                }
                if is_drained && self.stop_sinks(uptime, &mut parts) {
                    parts.engine.stop_operators();
                    parts.engine.request_final_checkpoint();
                    self.phase = Phase::Checkpointing;
                }
            }
            Phase::Checkpointing => self.finish_checkpoint(uptime, &mut parts),
            Phase::Closing(_) if parts.connectors.runs().next().is_none() => self.phase = Phase::Closed,
            Phase::Closing(until) if uptime >= until => {
                if owes_commit(&parts) {
                    let why = "Kafka did not take the last offsets within shutdown_timeout, so records will repeat";
                    parts.failures.push(why.into());
                }
                self.phase = Phase::Closed;
            }
            Phase::Closing(_) | Phase::Closed => {}
        }
        self.phase != before
    }

    /// Stops the sinks that have had their time, and returns whether no sink is left that may yet confirm something. A
    /// sink must be quiet before its buffer is stored, or what it delivers meanwhile would be repeated.
    fn stop_sinks(&self, uptime: Duration, parts: &mut Parts<impl Environment>) -> bool {
        let mut are_quiet = true;
        for (sink, _) in parts.engine.buffered() {
            let Some(connector) = parts.connectors.get_mut(sink.id).filter(|connector| !connector.is_stopped()) else {
                continue;
            };
            let is_delivering = parts.engine.is_blocking_sink(sink.id) && sink.stats().status().1.is_none();
            let stop_at = if is_delivering { self.delivery_ends() } else { self.grace_ends() };
            if parts.engine.is_durable() && uptime >= stop_at {
                connector.replace(None, uptime, parts.environment);
            }
            are_quiet &= connector.is_stopped();
        }
        are_quiet
    }

    fn finish_checkpoint(&mut self, uptime: Duration, parts: &mut Parts<impl Environment>) {
        match parts.engine.final_checkpoint() {
            None => return,
            Some(Err(why)) => {
                parts
                    .failures
                    .push(format!("the last checkpoint could not be taken, so the next start repeats events: {why}"));
            }
            Some(Ok(())) if parts.engine.is_durable() => {
                for (node, events) in parts.engine.buffered().filter(|(node, _)| node.role() == Role::Sink) {
                    node_log!(
                        info,
                        node.stats(),
                        "{events} unconfirmed events are stored, and are sent at the next start"
                    );
                }
            }
            Some(Ok(())) if parts.engine.buffered().next().is_some() => {
                let left = what_is_left(parts.engine);
                parts.failures.push(format!("shut down with events neither delivered nor stored: {left}"));
            }
            Some(Ok(())) => {}
        }
        let until = if owes_commit(parts) { self.deadline } else { self.deadline.min(uptime + CLOSE_TIMEOUT) };
        self.close(until, uptime, parts);
    }

    fn close(&mut self, until: Duration, uptime: Duration, parts: &mut Parts<impl Environment>) {
        self.phase = Phase::Closing(until.max(uptime + MIN_CLOSE_TIME));
        for (_, role, connector) in parts.connectors.iter_mut() {
            match connector.run() {
                Some(run) if role == Role::Source => parts.environment.notify(run, Notice::Abort),
                _ => connector.replace(None, uptime, parts.environment),
            }
        }
    }
}

fn what_is_left(engine: &Engine) -> String {
    let describe = |(node, events): (&GraphNode, usize)| format!("`{}` holds {events}", node.config_name());
    let causes: Vec<_> =
        engine.buffered().map(describe).chain(engine.checkpoint_write_error().map(Into::into)).collect();
    if causes.is_empty() { "a source, a plugin or the store was still busy".into() } else { causes.join(", ") }
}

/// Whether a source has yet to tell its origin what no store remembers.
fn owes_commit(parts: &Parts<impl Environment>) -> bool {
    let mut running = parts.connectors.runs().filter_map(|run| parts.engine.graph().node(run.node));
    !parts.engine.is_durable() && running.any(|node| node.unbound.shape.shares_progress)
}
