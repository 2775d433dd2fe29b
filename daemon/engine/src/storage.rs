//! What the engine asks of the store, and what it gets back. The store works through the requests in their order.

use std::collections::BTreeMap;
use std::sync::Arc;

use headgate_data::event::Batch;
use headgate_model::node::{NodeId, Positions, State};
use headgate_model::vars::Written;
use headgate_state::Delta;

pub enum StoreRequest {
    /// Put a batch in the spool, so that it can leave memory.
    WriteBatch(NodeId, BatchHeader, Batch),
    ReadBatch(NodeId, u64),
    /// Delete a node's spooled batches below this number. Only a temporary store is asked, since a durable one goes by
    /// its checkpoints. There is no reply.
    DeleteBatches(NodeId, u64),
    /// Keep events that left by an `err` port with no link.
    KeepErrors(NodeId, Batch),
    /// Sync the sinks, and then write this in one transaction. The engine asks for one checkpoint at a time.
    WriteCheckpoint(Checkpoint),
}

pub enum StoreReply {
    BatchWritten(NodeId, u64, Result<(), String>),
    BatchRead(NodeId, u64, Result<Batch, ReadError>),
    /// The store is done with `err` events of this weight, whether it could keep them or not.
    ErrorsKept(NodeId, usize),
    CheckpointWritten(Result<(), CheckpointError>),
}

pub enum ReadError {
    /// The batch is lost, but the rest of the store can be used.
    Damaged(String),
    Unavailable(String),
}

pub enum CheckpointError {
    /// Nothing was written, and a later attempt may succeed.
    Retry(String),
    /// A sink could not be synced. The kernel may have dropped the pages, so a second sync would pass falsely.
    Fatal(String),
}

/// What changed since the last stored checkpoint.
#[derive(Default)]
pub struct Checkpoint {
    pub nodes: Vec<(NodeId, Arc<NodeSnapshot>)>,
    pub buffers: Vec<(NodeId, BufferSnapshot)>,
    /// Nodes that have left the graph. All that they stored is deleted.
    pub removed: Vec<NodeId>,
    /// These may be newer than the snapshots, which is safe because variables merge by stamp.
    pub variables: Vec<Variable>,
}

/// What changed in a source or an operator.
#[derive(Clone, Default)]
pub struct NodeSnapshot {
    /// All stored positions are deleted before `position_updates` apply.
    pub clears_positions: bool,
    pub position_updates: BTreeMap<String, Option<String>>,
    /// With the title of the node type that it belongs to.
    pub state: Option<(String, State)>,
    /// The change to the operator's shard, if `state` is there and the operator has one. A state without a delta deletes
    /// any shard that is stored.
    pub delta: Option<Delta>,
    /// For a control input: it has caught up, in this run or an earlier one.
    pub has_caught_up: bool,
    /// For an operator: it has handled the end of its input, and no event has come since.
    pub has_finished: bool,
}

impl NodeSnapshot {
    /// Makes this snapshot do what storing it and then `newer` would do.
    pub(crate) fn append(&mut self, newer: NodeSnapshot) {
        if newer.clears_positions {
            self.clears_positions = true;
            self.position_updates.clear();
        }
        self.position_updates.extend(newer.position_updates);
        if newer.state.is_some() {
            self.delta = match (self.delta.take(), newer.delta) {
                (Some(earlier), Some(later)) => Some(earlier.followed_by(later)),
                (_, later) => later,
            };
        }
        match (&mut self.state, newer.state) {
            (Some((_, state)), Some((_, changes))) if !changes.whole => {
                state.version = changes.version;
                state.log.extend(changes.log);
            }
            (state, newer @ Some(_)) => *state = newer,
            (_, None) => {}
        }
        self.has_caught_up = newer.has_caught_up;
        self.has_finished = newer.has_finished;
    }
}

#[derive(Clone)]
pub struct BufferSnapshot {
    pub range: BufferRange,
    /// The batches in the range that may not be in the spool yet.
    pub batches: Vec<(BatchHeader, Batch)>,
}

/// The numbers of the batches in a node's buffer, from `first` up to but not including `end`.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct BufferRange {
    pub first: u64,
    pub end: u64,
    /// How many events of the first batch the node has already dealt with.
    pub done: usize,
}

/// What is known of a buffered batch without reading it.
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

#[derive(Clone, PartialEq)]
pub struct Variable {
    pub scope: Scope,
    pub name: String,
    pub written: Written,
}

/// What a store holds when its pipeline starts.
#[derive(Clone, Default)]
pub struct Stored {
    pub nodes: BTreeMap<NodeId, StoredNode>,
    pub variables: Vec<Variable>,
}

#[derive(Clone, Default)]
pub struct StoredNode {
    /// The name that the node had, by which one that is no longer configured is reported.
    pub name: String,
    pub positions: Positions,
    pub state: Option<(String, State)>,
    pub has_caught_up: bool,
    pub has_finished: bool,
    pub range: BufferRange,
    /// One for each number in `range`.
    pub batches: Vec<BatchHeader>,
}

impl StoredNode {
    pub(crate) fn without_state(&self) -> StoredNode {
        StoredNode {
            name: self.name.clone(),
            positions: self.positions.clone(),
            state: None,
            batches: self.batches.clone(),
            ..*self
        }
    }
}
