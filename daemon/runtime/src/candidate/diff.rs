//! What a reload with a candidate would change, and which state it would keep.

use std::collections::BTreeMap;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::compile::{CandidateFiles, CompiledCandidate};
use super::host::Host;
use crate::daemon::Daemon;
use crate::node_changes::{ChangeKind, NodeChange, has_state};
use crate::pipeline::{Handle, ShadowFeed};
use headgate_engine::{Candidate, ShadowPlan};
use headgate_model::vars::scrub;

#[derive(Deserialize, JsonSchema, Serialize)]
pub struct Diff {
    pub pipeline: String,
    pub nodes: Vec<DiffedNode>,
    /// The nodes with state or a position that do not change, and keep it.
    pub unchanged_state: Vec<String>,
    pub warnings: Vec<String>,
}

#[derive(Deserialize, JsonSchema, Serialize)]
pub struct DiffedNode {
    #[serde(flatten)]
    pub change: NodeChange,
    /// Null for a node that has no state or position.
    pub state: Option<StateFate>,
    /// Why the node cannot be built as it would be.
    pub problem: Option<String>,
}

#[derive(Clone, Copy, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum StateFate {
    Kept,
    Deleted,
    /// The reload would be refused without `--reset-state`.
    DoesNotFit,
}

impl Daemon {
    /// Builds the edited operators on copies of their state, which shows whether it fits.
    pub fn diff(&self, pipeline: &Handle, files: &CandidateFiles) -> Result<Diff, String> {
        let running = self.running(&pipeline.name)?;
        let CompiledCandidate { graph, changes, mut changed, warnings } = running.compile_candidate(files)?;
        let is_changed = |name: &str| changes.iter().any(|change| change.node == name);
        let stateful = running.graph.nodes.iter().filter(|node| has_state(node));
        let mut unchanged_state: Vec<_> =
            stateful.map(|node| node.config_name().to_owned()).filter(|name| !is_changed(name)).collect();
        unchanged_state.dedup();
        changed.retain(|name| running.graph.named(name).any(|node| ShadowPlan::can_run(node) && has_state(node)));
        let mut problems = BTreeMap::new();
        if !changed.is_empty() {
            let turn = pipeline.candidate_turn()?;
            let (plan, feed) =
                (Arc::new(ShadowPlan::new(running.graph, graph, &changed, false)), Arc::new(ShadowFeed::default()));
            feed.abandon();
            let fork = pipeline.fork(&plan, &feed)?;
            let building = Host::run(plan, move |host| {
                let _turn = turn;
                host.begin_batch();
                Candidate::new(fork, Vec::new(), host).err().unwrap_or_default()
            });
            problems.extend(building.recv().map_err(|_| "the candidate has panicked")?);
        }
        let node = |change: NodeChange| {
            let problem = problems.remove(&change.node).map(|why: String| scrub(&why).into_owned());
            let fate = match change.change {
                ChangeKind::Removed => StateFate::Deleted,
                _ if problem.is_some() => StateFate::DoesNotFit,
                _ => StateFate::Kept,
            };
            DiffedNode { state: change.has_state.then_some(fate), problem, change }
        };
        let warnings = warnings.iter().map(|warning| scrub(warning).into()).collect();
        Ok(Diff {
            pipeline: pipeline.name.clone(),
            nodes: changes.into_iter().map(node).collect(),
            unchanged_state,
            warnings,
        })
    }
}
