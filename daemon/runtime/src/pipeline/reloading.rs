//! Gives a pipeline a new graph, in steps that let several pipelines change together or not at all.
//!
//! The supervisor's thread takes the steps, and does all the waiting, in this order: [`Change::wait_for_loops`],
//! [`Handle::drain_all_but`], [`Change::wait_for_workers`], [`Change::stage`], [`StagedChange::commit`],
//! [`Handle::resume`] and [`Handle::wait_until_change_is_stored`].

use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use headgate_compiler::compile::Compiled;
use headgate_compiler::config::NameStyle;
use headgate_engine::{ChangeStatus, GraphNode, PreparedReload, Reload, ReloadError, Stored};
use headgate_model::node::stats::Subject;
use headgate_model::node::{NodeId, NodeIds, Positions};

use super::handle::{HAS_CLOSED, Handle};
use super::shared::Shared;
use super::views::LoadedViews;
use crate::store::Store;

/// How long a reload waits for the nodes that it removes to deliver what they hold.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(3);
/// How long it waits for a loop that it changes to end its iteration.
const ITERATION_TIMEOUT: Duration = Duration::from_secs(10);
/// How long it waits for its checkpoint to begin, and to be stored.
const CUT_TIMEOUT: Duration = Duration::from_secs(2);
const STORE_TIMEOUT: Duration = Duration::from_secs(30);
const POLL_INTERVAL: Duration = Duration::from_millis(2);
/// Writes to variables can outdate a plugin's new instance, which is then made again, up to this many times.
const MAX_BINDINGS: usize = 8;

/// A new graph for one pipeline.
pub(crate) struct Change {
    pub pipeline: Arc<Handle>,
    reload: Box<Reload>,
    node_ids: NodeIds,
    reset: Vec<String>,
    bindings: usize,
}

/// A pipeline that holds still, between two batches, until this is committed or cancelled.
pub(crate) struct StagedChange {
    commit: mpsc::Sender<()>,
    done: mpsc::Receiver<(Change, Vec<String>)>,
}

impl StagedChange {
    /// Returns warnings for whoever asked for the change.
    pub fn commit(self) -> Vec<String> {
        let _ = self.commit.send(());
        self.done.recv().map(|(_, warnings)| warnings).unwrap_or_default()
    }

    /// Lets the pipeline go on as it was. The change can be staged again.
    pub fn cancel(self) -> Result<Change, String> {
        drop(self.commit);
        self.done.recv().map(|(change, _)| change).map_err(|_| HAS_CLOSED.into())
    }
}

impl Change {
    /// `stored` is for a pipeline that starts.
    pub fn new(
        pipeline: Arc<Handle>,
        Compiled { graph, node_ids }: Compiled,
        stored: Stored,
        reset: Vec<String>,
    ) -> Change {
        let running = pipeline.graph();
        // Building an operator can already log.
        for node in graph.nodes.iter().filter(|node| running.node(node.id).is_none()) {
            *node.stats().subject.lock() = Subject { pipeline: graph.name.clone(), operator: node.name.clone() };
        }
        Change { reload: Box::new(Reload::new(graph, stored, reset.clone())), pipeline, node_ids, reset, bindings: 0 }
    }

    /// Has a source that is reset go on from these positions.
    pub fn rewind(&mut self, source: NodeId, positions: Positions) {
        self.reload.rewind(source, positions);
    }

    /// A change that could not be stored is refused while that is still possible.
    pub fn check_store(&self) -> Result<(), String> {
        let shared = self.pipeline.shared();
        let is_running = !shared.graph().nodes.is_empty();
        if shared.is_durable() && is_running { shared.store_thread.wait_for(Store::check_writable) } else { Ok(()) }
    }

    /// Waits until no loop that changes is iterating. Those loops then stand until [`Handle::resume`].
    pub fn wait_for_loops(&self) -> Result<(), String> {
        let (starts, began) = (self.pipeline.graph().changed_loops(self.reload.graph(), &self.reset), Instant::now());
        while !starts.is_empty() {
            let starts = starts.clone();
            let pausing =
                self.pipeline.ask(move |pipeline, _, _| pipeline.engine_mut().pause_loops(&starts).map(String::from));
            let Ok(Some(name)) = pausing.recv() else { break };
            if began.elapsed() > ITERATION_TIMEOUT {
                return Err(format!(
                    "the loop `{name}` can change only between iterations, and the current iteration has not ended \
                     after 10 seconds; reload again later"
                ));
            }
            std::thread::sleep(POLL_INTERVAL);
        }
        Ok(())
    }

    /// Has isolated plugins save their state and start their successors, while the rest of the pipeline runs on.
    pub fn wait_for_workers(mut self) -> Result<Change, String> {
        loop {
            let pipeline = self.pipeline.clone();
            let polling = pipeline.ask(move |pipeline, _, _| {
                let is_stopping = pipeline.is_stopping();
                (
                    if is_stopping {
                        Err(shutting_down())
                    } else {
                        pipeline.engine_mut().poll_reload(&mut self.reload)
                    },
                    self,
                )
            });
            let outcome;
            (outcome, self) = polling.recv().map_err(|_| HAS_CLOSED)?;
            match outcome {
                Ok(()) => return Ok(self),
                Err(ReloadError::Refused(why)) => return Err(why),
                Err(ReloadError::Saving) => std::thread::sleep(POLL_INTERVAL),
                Err(ReloadError::Unbound) if self.bindings == MAX_BINDINGS => {
                    return Err("the variables of a plugin keep changing while it starts; reload again later".into());
                }
                Err(ReloadError::Unbound) => {
                    self.bindings += 1;
                    self.reload.bind();
                }
            }
        }
    }

    /// The inner error gives the change back if it must wait for workers again.
    pub fn stage(mut self) -> Result<Result<StagedChange, Box<Change>>, String> {
        let (handle, shared) = (self.pipeline.clone(), self.pipeline.shared().clone());
        let views = shared.views.load(self.reload.graph(), &shared.store, &self.reset);
        let ((report, staged), (commit, verdict)) = (mpsc::channel(), mpsc::channel());
        let done = handle.ask(move |pipeline, now, threads| {
            pipeline.apply_effects(now, threads);
            let is_stopping = pipeline.is_stopping();
            let prepared =
                if is_stopping { Err(shutting_down()) } else { pipeline.engine_mut().prepare_reload(&mut self.reload) };
            let prepared = match prepared.and_then(reserve) {
                Ok(prepared) => prepared,
                Err(error) => {
                    let _ = report.send(Err(error));
                    return (self, Vec::new());
                }
            };
            let control_topics = &shared.services.control_topics;
            control_topics.stage(&shared.name, &prepared);
            if report.send(Ok(())).is_err() || verdict.recv().is_err() {
                control_topics.cancel(&shared.name);
                return (self, Vec::new());
            }
            control_topics.commit(&shared.name);
            let mut warnings = self.publish(&shared, views);
            warnings.extend(pipeline.commit_reload(prepared, now, threads));
            let warnings = warnings.iter().map(|warning| format!("pipeline `{}`: {warning}", shared.name)).collect();
            (self, warnings)
        });
        let staged_change = StagedChange { commit, done };
        match staged.recv().map_err(|_| HAS_CLOSED)? {
            Ok(()) => Ok(Ok(staged_change)),
            Err(ReloadError::Refused(why)) => {
                // The change holds what the new nodes have claimed, which must be free when the refusal is reported.
                staged_change.cancel()?;
                Err(why)
            }
            Err(ReloadError::Saving | ReloadError::Unbound) => Ok(Err(Box::new(staged_change.cancel()?))),
        }
    }

    /// Shows the new graph to the other threads. Returns warnings.
    fn publish(&self, shared: &Shared, views: LoadedViews) -> Vec<String> {
        let (graph, style) = (self.reload.graph(), shared.services.settings.read().operator_names);
        for node in &graph.nodes {
            let name = if style == NameStyle::Full { &node.description } else { &node.name };
            node.stats().subject.lock().operator.clone_from(name);
        }
        shared.store.register(&self.node_ids);
        let (viewed, warnings) = shared.views.arrange(graph, views, shared.is_durable());
        if shared.is_durable() {
            // Results that are left behind go with the next reload.
            shared.store_thread.run(move |store| drop(store.retain_results(&viewed)));
        }
        shared.set_graph(graph.clone());
        shared.outcome.lock().finished = false;
        warnings
    }
}

fn shutting_down() -> ReloadError {
    ReloadError::Refused("the pipeline is shutting down".into())
}

fn reserve(prepared: PreparedReload) -> Result<PreparedReload, ReloadError> {
    prepared.reserve().map(|()| prepared).map_err(ReloadError::Refused)
}

impl Handle {
    /// Pauses the sources until the nodes that are not `kept` hold nothing. They stay paused until [`Handle::resume`].
    pub(crate) fn drain_all_but(&self, kept: &[NodeId], reset: &[String]) -> Result<(), String> {
        let (graph, began) = (self.graph(), Instant::now());
        let leaves =
            |node: &&GraphNode| !kept.contains(&node.id) && !reset.iter().any(|name| name == node.config_name());
        let leaving: Vec<_> = graph.nodes.iter().filter(leaves).map(|node| node.id).collect();
        while !leaving.is_empty() {
            let leaving = leaving.clone();
            let draining = self.ask(move |pipeline, now, threads| pipeline.drain_for_removal(leaving, now, threads));
            match draining.recv().unwrap_or(Ok(true)) {
                Ok(true) => break,
                outcome if began.elapsed() > DRAIN_TIMEOUT => return outcome.map(drop),
                _ => std::thread::sleep(POLL_INTERVAL),
            }
        }
        Ok(())
    }

    pub(crate) fn resume(&self) {
        self.ask(|pipeline, _, _| pipeline.resume());
    }

    /// Returns a warning if the change is in force but a crash would still undo it.
    pub(crate) fn wait_until_change_is_stored(&self) -> Option<String> {
        let why = self.wait_for_change().err().filter(|why| why != HAS_CLOSED)?;
        let consequence = "if the daemon crashes before the change is stored, it restarts with the new files and the \
            checkpoint from before the change";
        Some(format!("pipeline `{}`: the change is in force but not stored yet ({why}); {consequence}", self.name))
    }

    /// Waits for the checkpoint that covers a reload or a replay.
    pub(super) fn wait_for_change(&self) -> Result<(), String> {
        let began = Instant::now();
        loop {
            match self.ask(|pipeline, _, _| pipeline.engine().change_status()).recv().map_err(|_| HAS_CLOSED)? {
                ChangeStatus::Stored => return Ok(()),
                ChangeStatus::Failing(why) => return Err(why),
                ChangeStatus::WaitingFor(node) if began.elapsed() > CUT_TIMEOUT => {
                    return Err(format!("its checkpoint waits for `{node}` to end an iteration, a call or a flush"));
                }
                _ if began.elapsed() > STORE_TIMEOUT => return Err("the store is still writing".into()),
                ChangeStatus::WaitingFor(_) | ChangeStatus::UnderWay => std::thread::sleep(POLL_INTERVAL),
            }
        }
    }
}
