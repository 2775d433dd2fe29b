//! How many events each node has handled lately, from samples of its counters.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Sub;
use std::time::{Duration, Instant};

use headgate_data::event::ERR;
use headgate_engine::{Graph, GraphNode};
use headgate_model::node::{NodeId, stats};
use headgate_model::plan::Role;
use parking_lot::Mutex;

const KEPT: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Default)]
pub struct Counts {
    /// For a source, the records that it has read.
    pub taken: u64,
    /// What has left by a port other than `err` and `metrics`. For a sink, what has been confirmed.
    pub passed: u64,
    pub errors: u64,
}

impl Counts {
    /// Since the node began.
    pub fn of(node: &GraphNode) -> Counts {
        let errors = node.events_out(ERR);
        let passed = (0..node.metrics_port()).filter(|&port| port != ERR).map(|port| node.events_out(port)).sum();
        let taken = if node.role() == Role::Source { passed + errors } else { node.stats().total(stats::EVENTS_IN) };
        Counts { taken, passed, errors }
    }
}

impl Sub for Counts {
    type Output = Counts;

    fn sub(self, earlier: Counts) -> Counts {
        Counts {
            taken: self.taken.saturating_sub(earlier.taken),
            passed: self.passed.saturating_sub(earlier.passed),
            errors: self.errors.saturating_sub(earlier.errors),
        }
    }
}

/// The samples, oldest first.
#[derive(Default)]
pub struct Activity(Mutex<VecDeque<(Instant, BTreeMap<NodeId, Counts>)>>);

impl Activity {
    pub(crate) fn sample(&self, graph: &Graph) {
        let mut samples = self.0.lock();
        while samples.get(1).is_some_and(|(time, _)| time.elapsed() >= KEPT) {
            samples.pop_front();
        }
        samples.push_back((Instant::now(), graph.nodes.iter().map(|node| (node.id, Counts::of(node))).collect()));
    }

    /// What a node has handled in about the last `span`, which is a minute at most.
    pub fn recent(&self, node: &GraphNode, span: Duration) -> Counts {
        let samples = self.0.lock();
        let earlier = samples.iter().rfind(|(time, _)| time.elapsed() >= span.min(KEPT));
        Counts::of(node) - earlier.and_then(|(_, counts)| counts.get(&node.id).copied()).unwrap_or_default()
    }
}
