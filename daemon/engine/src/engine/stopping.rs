//! The engine's methods for the steps of a shutdown.

use headgate_model::node::NodeId;
use headgate_model::plan::Role;

use super::Engine;
use crate::dataflow::Stopping;
use crate::graph::GraphNode;
use crate::node::{Node, Phase};
use crate::{backpressure, operators, sinks};

impl Engine {
    /// Begins a shutdown. From here on, the end of a source does not mean that its input was whole.
    pub(crate) fn stop_sources(&mut self) {
        self.resume();
        backpressure::update(&mut self.flow);
        self.flow.stop(Stopping::Sources);
        for index in self.flow.indices() {
            let (place, node) = self.flow.get_mut(index);
            if node.pressure().is_backpressured
                && !place.is_in_loop()
                && let Some(source) = node.source_mut()
            {
                source.drop_replayable_from_now_on();
            }
        }
    }

    /// With a store, operators leave the batches that they have buffered to the last checkpoint.
    pub(crate) fn stop_operators(&mut self) {
        self.flow.stop(Stopping::Operators);
    }

    /// During a shutdown, when there is nothing left to do: whether all events have gone as far as the sinks.
    pub(crate) fn is_drained(&self) -> bool {
        let is_done = |(place, node): (&GraphNode, &Node)| match place.role() {
            Role::Source => node.has_ended() || node.phase() == Phase::Failed,
            // With no store, nothing would keep the events that wait for a retry.
            _ => !node.operator().is_some_and(|it| it.is_flushing() || (it.awaits_retry() && !self.is_durable())),
        };
        self.is_at_rest()
            && !self.is_awaiting_worker()
            && !self.loops.is_any_iterating()
            && self.flow.iter().all(is_done)
            // An operator that can run may still be reading its buffer from the spool.
            && !self.flow.indices().any(|index| operators::is_loading(&self.flow, index))
    }

    /// Whether a sink's user has asked for its events to be delivered rather than stored.
    pub(crate) fn is_blocking_sink(&self, sink: NodeId) -> bool {
        self.flow.index(sink).is_some_and(|index| !sinks::stores_unconfirmed(&self.flow, index))
    }

    pub(crate) fn request_final_checkpoint(&mut self) {
        self.checkpointer.request_final(&self.flow);
    }

    /// `None` until the last checkpoint has been stored or has failed for good.
    pub(crate) fn final_checkpoint(&self) -> Option<Result<(), &str>> {
        self.checkpointer.is_idle(&self.flow).then(|| self.checkpointer.cut_error().map_or(Ok(()), Err))
    }

    pub(crate) fn checkpoint_write_error(&self) -> Option<&str> {
        self.checkpointer.write_error()
    }
}
