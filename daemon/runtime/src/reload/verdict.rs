//! Decides whether a change has made things worse.

use std::collections::BTreeMap;
use std::time::Duration;

use headgate_engine::GraphNode;
use headgate_model::node::stats;
use headgate_model::plan::Role;

use crate::daemon::Daemon;
use crate::node_changes::{ChangeKind, NodeChange};
use crate::pipeline::{Counts, Handle};

/// How much the share of `err` events may rise.
const MAX_RISE: f64 = 0.05;
const MIN_EVENTS: u64 = 20;
const RECENT: Duration = Duration::from_secs(60);

/// A pipeline's name and a node's.
type NodeName = (String, String);

/// The recent counts of every node, from just before a change.
pub(super) struct Baseline(BTreeMap<NodeName, Counts>);

/// The operators of a query all have `err` ports, and the first takes the most events.
fn sum<'a>(pieces: impl Iterator<Item = &'a GraphNode>, count: impl Fn(&GraphNode) -> Counts) -> Counts {
    pieces.map(count).fold(Counts::default(), |all, own| Counts {
        taken: all.taken.max(own.taken),
        passed: all.passed + own.passed,
        errors: all.errors + own.errors,
    })
}

fn share(counts: Counts) -> f64 {
    (counts.errors as f64 / counts.taken.max(1) as f64).min(1.0)
}

impl Baseline {
    pub fn take(daemon: &Daemon) -> Baseline {
        let mut all = BTreeMap::new();
        for (pipeline, graph) in daemon.pipelines().iter().map(|pipeline| (pipeline, pipeline.graph())) {
            for name in graph.nodes.iter().map(GraphNode::config_name) {
                let recent = sum(graph.named(name), |node| pipeline.activity().recent(node, RECENT));
                let counts = if recent.taken < MIN_EVENTS { sum(graph.named(name), Counts::of) } else { recent };
                all.insert((graph.name.clone(), name.to_owned()), counts);
            }
        }
        Baseline(all)
    }

    /// Call this right after the change. A new node is held to the worst of those that it may replace.
    pub fn watch(&self, daemon: &Daemon, changes: &[NodeChange]) -> Vec<WatchedNode> {
        let usual =
            |change: &NodeChange| self.0.get(&(change.pipeline.clone(), change.node.clone())).copied().map(share);
        let removed = changes.iter().filter(|change| change.change == ChangeKind::Removed);
        let of_removed = removed.filter_map(usual).fold(0.0, f64::max);
        let watch = |change: &NodeChange| {
            let pipeline = daemon.pipelines.read().get(&change.pipeline)?.clone();
            let (start, failures) = measure(&pipeline, &change.node);
            Some(WatchedNode {
                name: change.node.clone(),
                pipeline,
                usual_share: usual(change).unwrap_or(of_removed),
                start,
                failures,
            })
        };
        changes.iter().filter(|change| change.change != ChangeKind::Removed).filter_map(watch).collect()
    }
}

/// A node's counts, and the number of its connector's failed attempts.
fn measure(pipeline: &Handle, name: &str) -> (Counts, u64) {
    let graph = pipeline.graph();
    let failures = graph.named(name).map(|node| node.stats().total(stats::CONNECTOR_ERRORS)).sum();
    (sum(graph.named(name), Counts::of), failures)
}

pub(super) struct WatchedNode {
    pipeline: std::sync::Arc<Handle>,
    name: String,
    usual_share: f64,
    start: Counts,
    failures: u64,
}

impl WatchedNode {
    pub fn is_same_node(&self, other: &WatchedNode) -> bool {
        (&self.pipeline.name, &self.name) == (&other.pipeline.name, &other.name)
    }

    /// Keeps comparing with the time before an earlier change, which has not proved itself.
    pub fn follow(&mut self, earlier: &WatchedNode) {
        self.usual_share = earlier.usual_share;
    }

    pub fn has_enough_events(&self) -> bool {
        (measure(&self.pipeline, &self.name).0 - self.start).taken >= MIN_EVENTS
    }

    /// Why the node is worse off. Before the end, only a rise that chance cannot explain counts.
    pub fn harm(&self, is_end: bool) -> Option<String> {
        let (graph, name) = (self.pipeline.graph(), &self.name);
        let (counts, failures) = measure(&self.pipeline, name);
        let counts = counts - self.start;
        if is_worse(counts, self.usual_share, is_end) {
            let last = graph.named(name).flat_map(|node| node.stats().recent_errors()).max_by_key(|error| error.time);
            let [now, usual] = [share(counts), self.usual_share].map(|share| (share * 100.0).round());
            let cause = last.map(|last| format!("; the last error was: {}", last.error)).unwrap_or_default();
            return Some(format!(
                "`{name}` sent {now}% of {} events to `err`, compared with {usual}% before the change{cause}",
                counts.taken
            ));
        }
        let node = graph.named(name).next().filter(|_| is_end && counts.passed == 0)?;
        let (status, error) = node.stats().status();
        let is_failing = node.role() != Role::Operator && failures > self.failures;
        error
            .filter(|_| is_failing || status == headgate_model::node::Status::Paused)
            .map(|why| format!("`{name}` failed throughout: {why}"))
    }
}

fn is_worse(counts: Counts, usual_share: f64, is_end: bool) -> bool {
    // Three standard errors, at the share for which they are largest.
    let doubt = if is_end { 0.0 } else { 1.5 / (counts.taken as f64).sqrt() };
    counts.taken >= MIN_EVENTS && share(counts) - usual_share > MAX_RISE + doubt + f64::EPSILON
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rise_counts_from_five_points_and_twenty_events() {
        let worse = |errors, taken, usual, is_end| is_worse(Counts { taken, errors, passed: 0 }, usual, is_end);
        assert!(!worse(19, 19, 0.0, true) && worse(20, 20, 0.0, false));
        assert!(!worse(15, 100, 0.1, true) && worse(16, 100, 0.1, true));
        assert!(!worse(16, 100, 0.1, false) && worse(16_000, 100_000, 0.1, false));
    }
}
