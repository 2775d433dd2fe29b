//! What nodes leave in a checkpoint and get back from it: the terms between the engine and the store.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::{Moves, NodeId, Positions, State};
use crate::event::Batch;
use crate::plan::Role;
use crate::vars::Written;

/// The ids that a pipeline's nodes have, by role and name.
#[derive(Clone, Default, PartialEq)]
pub(crate) struct Roster {
    pub ids: BTreeMap<(Role, String), NodeId>,
    /// The highest id ever given out.
    pub last: NodeId,
}

/// What changed in one node since its last snapshot.
#[derive(Clone, Default)]
pub(crate) struct NodeSnapshot {
    pub id: NodeId,
    pub moves: Moves,
    /// With the kind of operator that it belongs to.
    pub state: Option<(String, State)>,
    pub held: Option<HeldRange>,
}

/// Which of a node's spooled batches a checkpoint covers.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct HeldRange {
    pub first: u64,
    pub end: u64,
    /// Events of the first batch that a sink has already confirmed.
    pub done: usize,
}

/// What is known of a held batch without reading it.
#[derive(Clone)]
pub(crate) struct HeldBatch {
    pub number: u64,
    pub port: Arc<str>,
    pub events: usize,
    pub weight: usize,
}

/// Whose written values these are.
#[derive(Clone, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub(crate) enum Scope {
    Node(NodeId),
    /// What this output port has written, for nodes that are linked to it later.
    Port(NodeId, String),
    /// What the API has written to the whole pipeline.
    Pipeline,
}

#[derive(Clone)]
pub(crate) struct Variable {
    pub scope: Scope,
    pub name: String,
    pub written: Written,
}

#[derive(Clone, Default)]
pub(crate) struct Stored {
    pub nodes: BTreeMap<NodeId, StoredNode>,
    pub variables: Vec<Variable>,
}

#[derive(Clone, Default)]
pub(crate) struct StoredNode {
    pub positions: Positions,
    pub state: Option<(String, State)>,
    pub range: HeldRange,
    pub held: Vec<HeldBatch>,
}

/// Keeps held batches out of memory.
pub(crate) trait Spool: Send + Sync {
    /// Whether checkpoints are stored, and with them what is put here.
    fn is_durable(&self) -> bool;

    fn put(&self, node: NodeId, about: &HeldBatch, batch: &Batch) -> Result<(), String>;

    fn get(&self, node: NodeId, number: u64) -> Result<Batch, String>;

    /// The batch has moved on. A durable spool keeps it until a checkpoint has passed it.
    fn release(&self, node: NodeId, number: u64);
}
