//! Drives an engine, its connectors and its shutdown from one loop.

use std::time::Duration;

use headgate_model::node::stats::node_log;
use headgate_model::node::{Ack, ConnectorError, NodeId, SinkPosition};
use headgate_model::plan::Role;

use super::connector::{Connector, Exit, ExitContext};
use super::connectors::Connectors;
use super::environment::{Environment, Notice, Now, RunId};
use super::shutdown::{Parts, Shutdown};
use crate::effect::Effect;
use crate::engine::Engine;
use crate::graph::GraphNode;
use crate::node::{Arrival, ArrivedChunk};
use crate::reload::{PreparedReload, holds_events};

/// An [`Engine`] with its connectors. Like the engine, it is handed the time and never waits.
///
/// # Order of calls
///
/// The caller repeats these steps until [`is_closed`](Self::is_closed):
///
/// 1. Report what the runs have said: [`chunk_read`](Self::chunk_read), [`caught_up`](Self::caught_up),
///    [`input_ended`](Self::input_ended), [`ack`](Self::ack) and [`exited`](Self::exited). Report finished jobs and
///    replies to the [`engine`](Self::engine_mut) itself.
/// 2. Call [`step`](Self::step).
/// 3. Take a job from the engine, or make a change if it is at rest. A reload goes as the engine says, but is committed
///    and ended here, by [`commit_reload`](Self::commit_reload) and [`resume`](Self::resume).
/// 4. If steps 2 and 3 did nothing, sleep for [`idle_time`](Self::idle_time), or until something happens.
///
/// [`stop`](Self::stop) may be called at any time.
pub struct Pipeline {
    engine: Engine,
    connectors: Connectors,
    shutdown: Option<Shutdown>,
    failures: Vec<String>,
}

impl Pipeline {
    pub fn new(engine: Engine) -> Pipeline {
        Pipeline { engine, connectors: Connectors::default(), shutdown: None, failures: Vec::new() }
    }

    pub fn engine(&self) -> &Engine {
        &self.engine
    }

    pub fn engine_mut(&mut self) -> &mut Engine {
        &mut self.engine
    }

    pub fn is_stopping(&self) -> bool {
        self.shutdown.is_some()
    }

    pub fn is_closed(&self) -> bool {
        self.shutdown.as_ref().is_some_and(Shutdown::is_closed)
    }

    /// The first reason why the run cannot end cleanly. The caller answers it by stopping the pipeline.
    pub fn failure(&self) -> Option<&str> {
        self.failures.first().map(String::as_str)
    }

    pub fn chunk_read(&mut self, run: RunId, chunk: Box<ArrivedChunk>, environment: &mut impl Environment) {
        let Some(connector) = self.connectors.get(run.node) else { return };
        // After a rewind, the source reads these records again, or is not meant to.
        if chunk.is_replayable() && !connector.is_current_generation(run) {
            environment.apply(self.engine.graph(), Effect::Consumed(run.node, chunk.chunk.size()));
        } else {
            self.engine.offer(run.node, Arrival::Chunk(chunk));
        }
    }

    pub fn caught_up(&mut self, run: RunId) {
        if self.connectors.get(run.node).and_then(Connector::running) == Some(run) {
            self.engine.offer(run.node, Arrival::CaughtUp);
        }
    }

    pub fn input_ended(&mut self, run: RunId) {
        if self.connectors.get_mut(run.node).is_some_and(|connector| connector.input_ended(run)) {
            self.engine.offer(run.node, Arrival::End);
        }
    }

    /// The confirmations of a run that has been detached no longer count.
    pub fn ack(&mut self, run: RunId, ack: Ack, position: Option<SinkPosition>, now: Now) {
        if self.connectors.get(run.node).and_then(Connector::run) == Some(run) {
            self.engine.ack(run.node, ack, position, now.wall);
        }
    }

    pub fn exited(
        &mut self,
        run: RunId,
        result: Result<(), ConnectorError>,
        now: Now,
        environment: &mut impl Environment,
    ) {
        let graph = self.engine.graph().clone();
        let (Some(node), Some(connector)) = (graph.node(run.node), self.connectors.get_mut(run.node)) else { return };
        let is_source = node.role() == Role::Source;
        let exit_context = ExitContext {
            is_finite: graph.is_finite(),
            is_durable: self.engine.is_durable(),
            is_stopped_source: is_source && self.shutdown.is_some() && !node.is_in_loop(),
        };
        let Some(exit) = connector.exited(run, result, exit_context, now.uptime) else { return };
        environment.notify(run, Notice::Detach);
        self.engine.requeue(run.node);
        match exit {
            Exit::Expected(error) => warn(node, error),
            Exit::EndOfInput(error) => {
                warn(node, error);
                self.engine.offer(run.node, Arrival::End);
            }
            Exit::Retrying(why) => node.stats().report_error(why),
            Exit::Fatal(why) => {
                self.failures.push(format!("node `{}` ({}): {why}", node.config_name(), node.name));
                if is_source {
                    self.engine.offer(run.node, Arrival::Failed);
                } else {
                    // What a dead sink holds will never drain.
                    self.stop(Duration::ZERO, now, environment);
                }
            }
        }
    }

    /// Does a bounded amount of work, and returns whether there may be more.
    pub fn step(&mut self, now: Now, environment: &mut impl Environment) -> bool {
        let mut is_busy = self.engine.advance(now.wall);
        is_busy |= self.engine.poll_checkpoints(now.uptime);
        is_busy |= self.apply_effects(now, environment);
        let abort_sinks_at = self.shutdown.as_ref().and_then(Shutdown::abort_sinks_at);
        for run in self.connectors.poll(&mut self.engine, abort_sinks_at, now.uptime, environment) {
            let stuck = ConnectorError::Temporary(
                "it did not stop within 5 seconds, so the daemon goes on without \
                waiting for it"
                    .into(),
            );
            self.exited(run, Err(stuck), now, environment);
            is_busy = true;
        }
        // Supplying a sink may have asked for batches from the spool.
        is_busy |= self.apply_effects(now, environment);
        let Pipeline { engine, connectors, shutdown, failures } = self;
        match shutdown {
            Some(shutdown) => {
                is_busy |= shutdown.poll(!is_busy, now.uptime, Parts { engine, connectors, environment, failures });
            }
            None if !is_busy && failures.is_empty() => {
                failures.extend(engine.deadlock());
                engine.forget_idle_nodes();
            }
            None => {}
        }
        is_busy
    }

    /// How long the caller may sleep if nothing happens. `None` is for ever.
    pub fn idle_time(&self, now: Now) -> Option<Duration> {
        let abort_sinks_at = self.shutdown.as_ref().and_then(Shutdown::abort_sinks_at);
        let deadlines = [
            self.engine.next_checkpoint_timer(now.uptime),
            self.connectors.next_timer(abort_sinks_at, now.uptime),
            self.shutdown.as_ref().and_then(|shutdown| shutdown.next_timer(now.uptime)),
        ];
        let timer =
            self.engine.next_timer().map(|due| Duration::from_micros(due.saturating_sub(now.wall).max(0) as u64));
        deadlines.into_iter().flatten().map(|due| due.saturating_sub(now.uptime)).chain(timer).min()
    }

    /// Returns whether there were any. Effects name ports by their indices, so they must go before the graph changes.
    pub fn apply_effects(&mut self, now: Now, environment: &mut impl Environment) -> bool {
        let effects = self.engine.take_effects();
        let had_any = !effects.is_empty();
        for effect in effects {
            match effect {
                Effect::Connect(node, runnable) => {
                    if let Some(connector) = self.connectors.get_mut(node) {
                        if let Some(runnable) = &runnable {
                            environment.will_start(node, runnable);
                        }
                        connector.replace(runnable, now.uptime, environment);
                    }
                    continue;
                }
                Effect::Failed(why) => {
                    self.abort(why, now, environment);
                    continue;
                }
                Effect::Rewind(source, _) => self.connectors.rewind(source, now.uptime, environment),
                Effect::Removed(node) => self.connectors.remove(node, environment),
                _ => {}
            }
            environment.apply(self.engine.graph(), effect);
        }
        had_any
    }

    /// Before a reload that removes these nodes: stops the sources among them, and pauses all others. Returns whether
    /// those sources have stopped. The error names a node that still has events.
    pub fn drain_for_removal(
        &mut self,
        leaving: Vec<NodeId>,
        now: Now,
        environment: &mut impl Environment,
    ) -> Result<bool, String> {
        let (graph, mut have_stopped) = (self.engine.graph().clone(), true);
        let nodes = || graph.nodes.iter().filter(|node| leaving.contains(&node.id));
        // A source in a loop is needed for the events that the loop holds, and stops with the last of them.
        for source in nodes().filter(|node| node.role() == Role::Source && !node.is_in_loop()) {
            if let Some(connector) = self.connectors.get_mut(source.id).filter(|_| self.shutdown.is_none()) {
                connector.suspend(now.uptime, environment);
                have_stopped &= connector.is_stopped();
            }
        }
        if self.shutdown.is_none() {
            self.engine.pause_sources_except(leaving.clone());
            self.engine.flush_sinks(|sink| leaving.contains(&sink));
        }
        if let Some((node, events)) = self.engine.buffered().find(|(node, _)| leaving.contains(&node.id)) {
            return Err(holds_events(node.config_name(), events));
        }
        match nodes().find(|node| self.engine.irreplaceable_chunks(node.id) > 0) {
            Some(source) => Err(holds_events(source.config_name(), "some")),
            None => Ok(have_stopped),
        }
    }

    /// Returns warnings for whoever asked for the change. Call [`Pipeline::apply_effects`] before it is prepared.
    pub fn commit_reload(
        &mut self,
        prepared: PreparedReload,
        now: Now,
        environment: &mut impl Environment,
    ) -> Vec<String> {
        let warnings = self.engine.commit_reload(prepared);
        self.connectors.add_missing(self.engine.graph());
        self.apply_effects(now, environment);
        warnings
    }

    /// Lets go of all that was paused for a reload, whether that was committed or refused.
    pub fn resume(&mut self) {
        self.engine.resume();
        if self.shutdown.is_none() {
            for (.., connector) in self.connectors.iter_mut() {
                connector.resume();
            }
        }
    }

    /// Drains and closes the pipeline within this time.
    pub fn stop(&mut self, within: Duration, now: Now, environment: &mut impl Environment) {
        let Pipeline { engine, connectors, shutdown, failures } = self;
        match shutdown {
            Some(shutdown) => shutdown.shorten(within, now.uptime),
            None => {
                *shutdown =
                    Some(Shutdown::begin(within, now.uptime, Parts { engine, connectors, environment, failures }))
            }
        }
    }

    /// Fails the pipeline, and closes it without a last checkpoint.
    pub fn abort(&mut self, why: String, now: Now, environment: &mut impl Environment) {
        self.failures.push(why);
        self.stop(Duration::ZERO, now, environment);
    }
}

fn warn(node: &GraphNode, error: Option<String>) {
    if let Some(why) = error {
        node_log!(warn, node.stats(), "{why}");
    }
}
