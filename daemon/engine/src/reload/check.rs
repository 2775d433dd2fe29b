//! Checks off the engine's thread whether all of a large state fits an edited operator.

use std::sync::Arc;

use headgate_model::node::{Binding, NodeId, Prepared, Runnable};
use headgate_state::Shard;

use crate::binding::Values;
use crate::graph::Graph;

pub(super) struct StateCheck {
    pub graph: Arc<Graph>,
    pub index: usize,
    pub values: Values,
    pub shard: Shard,
}

impl StateCheck {
    /// Options that cannot be bound are left for the reload itself to refuse.
    pub fn run(self) -> (NodeId, Result<(), String>) {
        let node = &self.graph.nodes[self.index];
        let verdict = match node.unbound.prepare(&|name| self.values.get(name).cloned()) {
            Ok(Binding::Ready(Prepared { body: Runnable::Stateful(factory), .. }, _)) => factory.check(&self.shard),
            _ => Ok(()),
        };
        (node.id, verdict)
    }
}
