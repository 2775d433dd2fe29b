//! A change that is watched for a while.

use std::time::{Duration, Instant};

use super::verdict::WatchedNode;
use crate::daemon::Reply;
use crate::deployment::Versions;
use crate::outcome::Report;
use headgate_compiler::config::Texts;

/// A change that has been applied, with what it takes to judge it and to take it back.
pub(super) struct AppliedChange {
    pub texts_before: Texts,
    pub versions_before: Versions,
    pub nodes: Vec<WatchedNode>,
    /// A node whose state the change has deleted.
    pub lost_state: Option<String>,
}

impl AppliedChange {
    /// Makes one change of two that follow each other.
    pub fn then(mut self, mut later: AppliedChange) -> AppliedChange {
        for node in &mut later.nodes {
            if let Some(place) = self.nodes.iter().position(|earlier| earlier.is_same_node(node)) {
                node.follow(&self.nodes.remove(place));
            }
        }
        self.nodes.append(&mut later.nodes);
        AppliedChange { lost_state: self.lost_state.or(later.lost_state), ..self }
    }
}

pub(super) struct Guard {
    pub change: AppliedChange,
    pub until: Instant,
    pub next_check: Instant,
    /// Those who wait for the outcome, each with what their reload has done.
    pub waiting: Vec<(Reply, Report)>,
}

impl Guard {
    pub fn new(change: AppliedChange, span: Duration) -> Guard {
        let now = Instant::now();
        let until = now + span.min(Duration::from_secs(7 * 86_400));
        Guard { change, until, next_check: now, waiting: Vec::new() }
    }

    /// Ends the guard, and lets the change stay.
    pub fn end(self, remark: &str) {
        tracing::info!("{remark}");
        for (reply, mut report) in self.waiting {
            report.changes.push(remark.into());
            let _ = reply.send(Ok(report));
        }
    }
}
