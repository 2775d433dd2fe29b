//! What the engine needs its caller to do.

use headgate_data::event::Batch;
use headgate_model::node::{ChunkNumber, NodeId, Positions, Runnable};

use crate::binding::BindRequest;
use crate::storage::StoreRequest;
use crate::variable_change::VariableChange;

pub enum Effect {
    /// Stop this node's connector if one is running, and then run the given one.
    Connect(NodeId, Option<Runnable>),
    /// A source has joined the graph, and goes on from these positions.
    AddSource(NodeId, Positions),
    /// The source's positions are replaced by these. Whatever its present connector still reads must not be offered.
    Rewind(NodeId, Positions),
    /// The engine is done with a chunk of this size, so the source may read further ahead.
    Consumed(NodeId, usize),
    /// The source's chunks up to this one are safe, so it may acknowledge them to its origin.
    Acknowledge(NodeId, ChunkNumber),
    /// Give this to the store, and the reply to [`crate::Engine::store_replied`].
    Store(StoreRequest),
    /// Run this on another thread, and give the result to [`crate::Engine::bound`].
    Bind(Box<BindRequest>),
    /// These events left by an `err` port that has no link.
    Unhandled(NodeId, Batch),
    /// These events left by a port, given by its index, that a view or a tap watches.
    Observed(NodeId, usize, Batch),
    /// A control message or the end of a value has changed variables, or was refused.
    VariablesChanged(Box<VariableChange>),
    /// The node is no longer in the graph.
    Removed(NodeId),
    /// The run cannot go on.
    Failed(String),
}
