//! Tells a source with a state topic what it may commit. Another daemon cannot get what is in this one's buffers, so a
//! checkpoint counts only if those had none of the source's events.

use std::collections::BTreeMap;

use headgate_model::node::{ChunkNumber, NodeId};

use crate::dataflow::Dataflow;

/// What a cut notes of such a source.
#[derive(Clone, Copy)]
pub(super) struct LeaseMark {
    sequence: u64,
    is_drained: bool,
}

impl LeaseMark {
    /// Call it once the operators have saved. `None` for a source without a state topic.
    pub fn take(flow: &Dataflow, source: usize) -> Option<LeaseMark> {
        let place = &flow.graph().nodes[source];
        let sequence = place.unbound.leases.as_ref().filter(|_| place.unbound.shape.has_state_topic)?.sequence();
        let is_drained =
            flow.iter().all(|(_, node)| node.operator().is_none() || !node.buffer().has_any_from(place.id, u64::MAX));
        Some(LeaseMark { sequence, is_drained })
    }

    /// Call it when the checkpoint goes to the store. A batch that a sink confirms later may be staged past its position.
    pub fn note_sinks(&mut self, flow: &Dataflow, source: NodeId, sink_ends: &BTreeMap<NodeId, u64>) {
        let is_waiting = |(&sink, &end): (&NodeId, &u64)| {
            flow.index(sink).is_some_and(|index| flow.node(index).buffer().has_any_from(source, end))
        };
        self.is_drained &= !sink_ends.iter().any(is_waiting);
    }

    /// Call it when the checkpoint is stored, and the sinks' positions are committed.
    pub fn publish(self, flow: &Dataflow, source: NodeId, chunk: ChunkNumber, sink_ends: &BTreeMap<NodeId, u64>) {
        let Some(leases) = flow.graph().node(source).and_then(|place| place.unbound.leases.as_ref()) else { return };
        if !self.is_drained {
            return leases.request_drain();
        }
        let position = |&sink: &NodeId| {
            let (place, node) = flow.get(flow.index(sink)?);
            place.unbound.leases.as_ref().and(Some((place.config_name().to_owned(), node.sink()?.staging.committed())))
        };
        leases.publish(chunk, self.sequence, sink_ends.keys().filter_map(position).collect());
    }
}
