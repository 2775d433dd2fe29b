//! Gives a pipeline a new graph in two steps, so that several pipelines change together or not at all.

use std::sync::mpsc;
use std::time::{Duration, Instant};

use super::connectors::Connector;
use super::source_context::Notice;
use super::{Handle, Pipeline};
use headgate_compiler::compile::Compiled;
use headgate_compiler::config::NameStyle;
use headgate_engine::{Graph, Staged, stranded};
use headgate_model::node::stats::Subject;
use headgate_model::node::{NodeId, NodeIds, Positions, Runnable, Stored};
use headgate_model::plan::Role;

/// How long a reload waits for the nodes that it removes to deliver what they hold.
const DELIVERY_LIMIT: Duration = Duration::from_secs(3);
const ITERATION_LIMIT: Duration = Duration::from_secs(10);

/// A pipeline that holds still, between two batches, until this is committed or dropped.
pub(crate) struct Restaging {
    staged: mpsc::Receiver<Result<(), String>>,
    verdict: mpsc::Sender<()>,
    done: mpsc::Receiver<Vec<String>>,
}

impl Restaging {
    pub fn staged(&self) -> Result<(), String> {
        self.staged.recv().unwrap_or_else(|_| Err("the pipeline has shut down".into()))
    }

    /// Returns its warnings.
    pub fn commit(self) -> Vec<String> {
        let _ = self.verdict.send(());
        self.done.recv().unwrap_or_default()
    }
}

impl Handle {
    /// Waits until no loop that `new` changes is iterating. Those loops then stand until [`Handle::resume`].
    pub(crate) fn pause_changed_loops(&self, new: &Graph, reset: &[String]) -> Result<(), String> {
        let (starts, began) = (self.graph().changed_loops(new, reset), Instant::now());
        while !starts.is_empty() {
            let starts = starts.clone();
            match self.ask(move |pipeline| pipeline.engine.pause_loops(&starts).map(String::from)).recv().ok().flatten()
            {
                None => break,
                Some(name) if began.elapsed() > ITERATION_LIMIT => {
                    return Err(format!(
                        "the loop `{name}` can change only between iterations, and this one has gone on for 10 seconds; reload again later"
                    ));
                }
                Some(_) => std::thread::sleep(Duration::from_millis(5)),
            }
        }
        Ok(())
    }

    /// Pauses the intake until the nodes that are not `kept` hold nothing. It stays paused until [`Handle::resume`].
    pub(crate) fn empty_all_but(&self, kept: &[NodeId], reset: &[String]) -> Result<(), String> {
        let (graph, began) = (self.graph(), Instant::now());
        let leaves = |node: &&headgate_engine::GraphNode| {
            !kept.contains(&node.id) && !reset.iter().any(|name| name == node.config_name())
        };
        let leaving: Vec<_> = graph.nodes.iter().filter(leaves).map(|node| node.id).collect();
        while !leaving.is_empty() {
            let leaving = leaving.clone();
            match self.ask(move |pipeline| pipeline.prepare_to_remove(leaving)).recv().unwrap_or(Ok(true)) {
                Ok(true) => break,
                outcome if began.elapsed() > DELIVERY_LIMIT => return outcome.map(drop),
                _ => std::thread::sleep(Duration::from_millis(5)),
            }
        }
        Ok(())
    }

    pub(crate) fn resume(&self) {
        self.ask(|pipeline| {
            pipeline.leaving.clear();
            pipeline.engine.pause_loops(&[]);
            let is_stopping = pipeline.shutdown.is_some();
            pipeline.connectors.values_mut().filter(|_| !is_stopping).for_each(Connector::resume);
        });
    }

    /// `stored` is for a pipeline that starts.
    pub(crate) fn restage(&self, compiled: Compiled, stored: Stored, reset: Vec<String>) -> Restaging {
        let ((report, staged), (verdict, heard)) = (mpsc::channel(), mpsc::channel());
        let done = self.ask(move |pipeline| {
            let positions = stored.nodes.iter().map(|(&id, node)| (id, node.positions.clone())).collect();
            let staged = pipeline.stage(compiled.graph, &compiled.node_ids, stored, &reset);
            let _ = report.send(staged.as_ref().map(drop).map_err(String::clone));
            let (Ok(staged), Ok(())) = (staged, heard.recv()) else { return Vec::new() };
            pipeline.commit(staged, &compiled.node_ids, positions, &reset)
        });
        Restaging { staged, verdict, done }
    }
}

impl Pipeline {
    /// Tells whether their sources have stopped. The error names a node that would take events with it.
    fn prepare_to_remove(&mut self, leaving: Vec<NodeId>) -> Result<bool, String> {
        let mut have_stopped = true;
        // A source in a loop is needed for the events that the loop holds, and stops with the last of them.
        let stops =
            |id: &NodeId| leaving.contains(id) && self.engine.graph().node(*id).is_some_and(|node| !node.is_in_loop());
        for (_, source) in
            self.connectors.iter_mut().filter(|(id, connector)| connector.role == Role::Source && stops(id))
        {
            source.suspend();
            have_stopped &= source.run.is_none();
        }
        self.leaving = leaving;
        let nodes = self.engine.graph().nodes.iter();
        let mut holders = self.engine.holding().chain(nodes.map(|node| (node, self.engine.irreplaceable(node.id))));
        let holder = holders.find(|&(node, count)| count > 0 && self.leaving.contains(&node.id));
        holder.map_or(Ok(have_stopped), |(node, count)| {
            Err(stranded(
                node.config_name(),
                if node.role() == Role::Source { "some".into() } else { count.to_string() },
            ))
        })
    }

    fn stage(&mut self, graph: Graph, node_ids: &NodeIds, stored: Stored, reset: &[String]) -> Result<Staged, String> {
        if self.shutdown.is_some() {
            return Err("the pipeline is shutting down".into());
        }
        // Building an operator can already log.
        for node in graph.nodes.iter().filter(|node| self.engine.graph().node(node.id).is_none()) {
            *node.stats().subject.lock() = Subject { pipeline: graph.name.clone(), operator: node.name.clone() };
        }
        let staged = self.engine.stage(graph, stored, reset)?;
        staged.reserve()?;
        self.handle.store.register(node_ids).map(|()| staged)
    }

    fn commit(
        &mut self,
        staged: Staged,
        node_ids: &NodeIds,
        mut positions: std::collections::BTreeMap<NodeId, Positions>,
        reset: &[String],
    ) -> Vec<String> {
        let mut warnings = self.engine.commit(staged);
        let (graph, style) = (self.engine.graph().clone(), self.daemon.settings.read().operator_names);
        for node in &graph.nodes {
            node.stats().subject.lock().operator.clone_from(if style == NameStyle::Full {
                &node.description
            } else {
                &node.name
            });
            if node.role() != Role::Operator {
                let new =
                    || Connector::new(node, positions.remove(&node.id).unwrap_or_default(), self.daemon.workers.count);
                self.connectors.entry(node.id).or_insert_with(new).forgets_positions |=
                    reset.iter().any(|name| name == node.config_name());
            }
        }
        self.apply_effects();
        warnings.extend(self.handle.store.retain(node_ids).and_then(|()| self.store_variables()).err());
        warnings.extend(self.handle.views.arrange(&graph, &self.handle.store, reset).err());
        warnings.iter_mut().for_each(|warning| *warning = format!("pipeline `{}`: {warning}", graph.name));
        *self.handle.graph.lock() = graph;
        self.handle.mark_taps();
        self.handle.outcome.lock().finished = false;
        warnings
    }

    pub(super) fn remove(&mut self, node: NodeId) {
        self.unhandled.forget(node);
        let Some(run) = self.connectors.remove(&node).and_then(|connector| connector.run) else { return };
        run.give(Notice::Disowned);
        if let Runnable::Sink(sink) = &run.body {
            self.saver.retire(sink);
        }
    }
}
