//! The connectors of all sources and sinks of a pipeline.

use std::collections::BTreeMap;
use std::time::Duration;

use headgate_model::node::{NodeId, stats};
use headgate_model::plan::Role;

use super::connector::Connector;
use super::environment::{Environment, Notice, RunId};
use crate::engine::Engine;
use crate::graph::Graph;

#[derive(Default)]
pub(super) struct Connectors {
    by_node: BTreeMap<NodeId, (Role, Connector)>,
    /// The number of the next run.
    next_run: u64,
}

impl Connectors {
    /// Adds a stopped connector for each new source and sink.
    pub fn add_missing(&mut self, graph: &Graph) {
        for node in graph.nodes.iter().filter(|node| node.role() != Role::Operator) {
            self.by_node.entry(node.id).or_insert_with(|| (node.role(), Connector::new()));
            node.stats().cell(stats::CONNECTOR_ERRORS, &[]);
            node.stats().cell(if node.role() == Role::Source { stats::CHECKPOINT_AGE } else { stats::BYTES_OUT }, &[]);
        }
    }

    pub fn remove(&mut self, node: NodeId, environment: &mut impl Environment) {
        if let Some(run) = self.by_node.remove(&node).and_then(|(_, connector)| connector.run()) {
            environment.notify(run, Notice::Detach);
        }
    }

    pub fn get(&self, node: NodeId) -> Option<&Connector> {
        self.by_node.get(&node).map(|(_, connector)| connector)
    }

    pub fn get_mut(&mut self, node: NodeId) -> Option<&mut Connector> {
        self.by_node.get_mut(&node).map(|(_, connector)| connector)
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = (NodeId, Role, &mut Connector)> {
        self.by_node.iter_mut().map(|(&id, (role, connector))| (id, *role, connector))
    }

    pub fn runs(&self) -> impl Iterator<Item = RunId> {
        self.by_node.values().filter_map(|(_, connector)| connector.run())
    }

    pub fn rewind(&mut self, source: NodeId, uptime: Duration, environment: &mut impl Environment) {
        let next_run = self.next_run;
        if let Some(connector) = self.get_mut(source) {
            connector.rewind(next_run, uptime, environment);
        }
    }

    /// Starts the runs that are due, hurries those that are slow to stop, and supplies the sinks. Returns the runs that
    /// are stuck. `abort_sinks_at` is how long a shutdown lets a stopped sink wait for its answers.
    pub fn poll(
        &mut self,
        engine: &mut Engine,
        abort_sinks_at: Option<Duration>,
        uptime: Duration,
        environment: &mut impl Environment,
    ) -> Vec<RunId> {
        let mut stuck = Vec::new();
        for (&id, (role, connector)) in &mut self.by_node {
            let is_sink = *role == Role::Sink;
            stuck.extend(connector.poll_stop(abort_sinks_at.filter(|_| is_sink), uptime, environment));
            if connector.run().is_none()
                && !connector.is_stopped()
                && let Some(node) = engine.graph().node(id)
                && connector.start_if_due(node, self.next_run, uptime, environment)
            {
                self.next_run += 1;
            } else if !is_sink || engine.is_idle(id) {
                continue;
            }
            if let Some(run) = connector.running().filter(|_| is_sink) {
                if let Some(progress) = engine.progress(id) {
                    environment.report_progress(run, progress);
                }
                let input = std::iter::from_fn(|| engine.next_for_sink(id)).collect();
                environment.supply(run, input, engine.is_draining(id));
            }
        }
        stuck
    }

    pub fn next_timer(&self, abort_sinks_at: Option<Duration>, uptime: Duration) -> Option<Duration> {
        let timer = |(role, connector): &(Role, Connector)| {
            connector.next_timer(abort_sinks_at.filter(|_| *role == Role::Sink), uptime)
        };
        self.by_node.values().filter_map(timer).min()
    }
}
