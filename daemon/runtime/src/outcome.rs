//! What comes of a start or a reload.

use crate::history::{HistoryEntry, Requester};
use crate::node_changes::NodeChange;
use headgate_model::plan::Diagnostics;

/// Why a daemon cannot start or change.
pub enum Failure {
    /// The user's files or flags are wrong. The text is ready to print.
    Config(String),
    /// The same, with a place for each fault.
    Diagnosed(Diagnostics),
    Run(String),
}

impl Failure {
    pub fn into_text(self) -> String {
        let text = match self {
            Failure::Config(text) | Failure::Run(text) => text,
            Failure::Diagnosed(diagnostics) => diagnostics.to_string(),
        };
        text.trim_start_matches("error: ").trim_end().into()
    }
}

/// What a reload has done.
#[derive(Clone, Default)]
pub struct Report {
    pub changes: Vec<String>,
    pub warnings: Vec<String>,
    pub(crate) nodes: Vec<NodeChange>,
    /// A node whose state has been deleted.
    pub(crate) lost_state: Option<String>,
}

impl Report {
    pub(crate) fn only_pipeline(&self) -> Option<&str> {
        let first = &self.nodes.first()?.pipeline;
        self.nodes.iter().all(|node| node.pipeline == *first).then_some(first)
    }

    /// `remark` starts the summary.
    pub(crate) fn entry(&self, kind: &str, by: &Requester, remark: Option<&str>) -> HistoryEntry {
        let pipeline = self.only_pipeline();
        let part = |node: &NodeChange| match pipeline {
            Some(_) => node.summary(),
            None => format!("{} of `{}`", node.summary(), node.pipeline),
        };
        let parts: Vec<_> = remark.map(String::from).into_iter().chain(self.nodes.iter().map(part)).collect();
        let summary = if parts.is_empty() { "changed no node".into() } else { parts.join(", ") };
        HistoryEntry::new(kind, pipeline, by, Ok(&summary))
    }
}
