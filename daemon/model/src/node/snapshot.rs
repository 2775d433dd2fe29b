//! What nodes leave in a checkpoint and get back from it: the terms between the engine and the store.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::{NodeId, PositionUpdates, Positions, State};
use crate::plan::Role;
use crate::vars::Written;
use headgate_data::event::Batch;

/// The ids that a pipeline's nodes have, by role and name.
#[derive(Clone, Default, PartialEq)]
pub struct NodeIds {
    pub ids: BTreeMap<(Role, String), NodeId>,
    /// The highest id ever given out.
    pub last: NodeId,
}

/// What changed in one node since its last snapshot.
#[derive(Clone, Default)]
pub struct NodeSnapshot {
    pub id: NodeId,
    pub position_updates: PositionUpdates,
    /// With the kind of operator that it belongs to.
    pub state: Option<(String, State)>,
    pub held: Option<BufferRange>,
}

/// Which of a node's spooled batches a checkpoint covers.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct BufferRange {
    pub first: u64,
    pub end: u64,
    /// Events of the first batch that a sink has already confirmed.
    pub done: usize,
}

/// What is known of a held batch without reading it.
#[derive(Clone)]
pub struct BatchHeader {
    pub number: u64,
    pub port: Arc<str>,
    pub events: usize,
    pub weight: usize,
}

/// Whose written values these are.
#[derive(Clone, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub enum Scope {
    Node(NodeId),
    /// What this output port has written, for nodes that are linked to it later.
    Port(NodeId, String),
    /// What the API has written to the whole pipeline.
    Pipeline,
}

#[derive(Clone)]
pub struct Variable {
    pub scope: Scope,
    pub name: String,
    pub written: Written,
}

#[derive(Clone, Default)]
pub struct Stored {
    pub nodes: BTreeMap<NodeId, StoredNode>,
    pub variables: Vec<Variable>,
}

#[derive(Clone, Default)]
pub struct StoredNode {
    pub positions: Positions,
    pub state: Option<(String, State)>,
    pub range: BufferRange,
    pub held: Vec<BatchHeader>,
}

/// Keeps held batches out of memory.
pub trait Spool: Send + Sync {
    /// Whether checkpoints are stored, and with them what is put here.
    fn is_durable(&self) -> bool;

    fn put(&self, node: NodeId, about: &BatchHeader, batch: &Batch) -> Result<(), String>;

    fn get(&self, node: NodeId, number: u64) -> Result<Batch, String>;

    /// The batch has moved on. A durable spool keeps it until a checkpoint has passed it.
    fn release(&self, node: NodeId, number: u64);
}
