//! A checkpoint between its cut and the store.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use headgate_model::node::{Barrier, ChunkNumber, Epoch, NodeId};

use super::leases::LeaseMark;
use crate::dataflow::Dataflow;
use crate::effect::Effect;
use crate::node::SourceState;
use crate::sinks;
use crate::storage::{BufferSnapshot, Checkpoint, NodeSnapshot};

#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub(super) enum Alignment {
    Aligned,
    Unaligned,
}

/// What a cut has taken from the nodes.
#[derive(Default)]
pub(super) struct Snapshot {
    pub nodes: BTreeMap<NodeId, Arc<NodeSnapshot>>,
    /// An operator's buffer belongs with its state, so it is stored as it was at the cut.
    pub operator_buffers: BTreeMap<NodeId, BufferSnapshot>,
    /// The end of each sink's buffer at the cut. What the sink confirms meanwhile need not be stored.
    pub sink_ends: BTreeMap<NodeId, u64>,
    /// The last chunk of each source.
    pub chunks: BTreeMap<NodeId, ChunkNumber>,
    /// For each source with a state topic.
    pub lease_marks: BTreeMap<NodeId, LeaseMark>,
    /// Nodes that have left the graph since the last cut.
    pub removed: Vec<NodeId>,
}

/// What keeps a checkpoint from being stored. The nodes are given by their indices.
pub(super) enum Obstacle {
    /// These nodes of the checkpoint's own group have batches that it must wait for.
    OwnBuffers(Vec<usize>),
    /// Batches of its epoch have entered a buffer after the cut, and only a new cut can store them.
    LateBatches,
    /// This node of another group has a batch that stems from the checkpoint's sources.
    ForeignBuffer(usize),
}

pub(super) struct Pending {
    epoch: Epoch,
    alignment: Alignment,
    cut_at: Duration,
    /// The sinks have been told that a client is waiting.
    is_awaited: bool,
    snapshot: Snapshot,
}

impl Pending {
    pub fn new(epoch: Epoch, alignment: Alignment, cut_at: Duration, snapshot: Snapshot) -> Pending {
        Pending { epoch, alignment, cut_at, is_awaited: false, snapshot }
    }

    pub fn epoch(&self) -> Epoch {
        self.epoch
    }

    pub fn alignment(&self) -> Alignment {
        self.alignment
    }

    pub fn cut_at(&self) -> Duration {
        self.cut_at
    }

    pub fn sources(&self) -> impl Iterator<Item = NodeId> {
        self.snapshot.chunks.keys().copied()
    }

    /// One checkpoint that does what storing `self` and then `newer` would do.
    pub fn followed_by(self, newer: Pending) -> Pending {
        let (mut merged, later) = (self.snapshot, newer.snapshot);
        for (id, snapshot) in later.nodes {
            Arc::make_mut(merged.nodes.entry(id).or_default()).append(Arc::unwrap_or_clone(snapshot));
        }
        merged.operator_buffers.extend(later.operator_buffers);
        merged.sink_ends.extend(later.sink_ends);
        merged.lease_marks = later
            .lease_marks
            .into_iter()
            .chain(merged.lease_marks.into_iter().filter(|(id, _)| !later.chunks.contains_key(id)))
            .collect();
        merged.chunks.extend(later.chunks);
        merged.removed.extend(later.removed);
        for id in &merged.removed {
            merged.nodes.remove(id);
            merged.operator_buffers.remove(id);
            merged.sink_ends.remove(id);
            merged.chunks.remove(id);
        }
        Pending { snapshot: merged, ..newer }
    }

    /// Puts a barrier behind the batches that the checkpoint covers, in each sink that has any.
    pub fn send_barriers(&mut self, flow: &mut Dataflow, is_awaited: bool) {
        self.is_awaited = is_awaited;
        for index in flow.indices() {
            if self.concerns(flow, index)
                && let Some((sink, buffer)) = flow.node_mut(index).sink_mut()
            {
                sink.add_barrier(Barrier { epoch: self.epoch, is_awaited }, buffer);
            }
        }
    }

    pub fn is_awaited(&self) -> bool {
        self.is_awaited
    }

    /// Whether a node is a sink of the group, or can have batches of the group's sources.
    fn concerns(&self, flow: &Dataflow, index: usize) -> bool {
        let (place, node) = flow.get(index);
        self.snapshot.sink_ends.contains_key(&place.id)
            || node.sources().iter().any(|source| self.snapshot.chunks.contains_key(source))
    }

    /// The end that a node's buffer had at the cut. `None` for a node of another group.
    fn end_at_cut(&self, id: NodeId) -> Option<u64> {
        let operator = self.snapshot.operator_buffers.get(&id).map(|buffer| buffer.range.end);
        operator.or_else(|| self.snapshot.sink_ends.get(&id).copied())
    }

    pub fn obstacle(&self, flow: &Dataflow) -> Option<Obstacle> {
        let (mut own, mut has_late_batches, mut foreign) = (Vec::new(), false, None);
        for index in flow.indices().filter(|&index| !flow.node(index).buffer().is_empty()) {
            let (place, node) = flow.get(index);
            let Some(end) = self.end_at_cut(place.id) else {
                let is_ours = |source, epoch| epoch <= self.epoch && self.snapshot.chunks.contains_key(&source);
                if node.buffer().has_unstored(0, is_ours) {
                    foreign = Some(index);
                }
                continue;
            };
            let has_from = |number| node.buffer().has_unstored(number, |_, epoch| epoch <= self.epoch);
            let is_sink = node.operator().is_none();
            if self.alignment == Alignment::Unaligned || (is_sink && sinks::stores_unconfirmed(flow, index)) {
                has_late_batches |= has_from(end);
            } else if has_from(if is_sink { 0 } else { end }) {
                own.push(index);
            }
        }
        // A stored position leaves out what a transactional sink has staged past the cut, so for this checkpoint those
        // batches count as not confirmed.
        for index in flow.indices() {
            let (place, node) = flow.get(index);
            let Some(sink) = node.sink() else { continue };
            let is_ours = |source, epoch| epoch <= self.epoch && self.snapshot.chunks.contains_key(&source);
            match self.end_at_cut(place.id) {
                Some(end) => has_late_batches |= sink.staging.has_unsafe(end, |_, epoch| epoch <= self.epoch),
                None if sink.staging.has_unsafe(0, is_ours) => foreign = Some(index),
                None => {}
            }
        }
        match foreign {
            _ if !own.is_empty() => Some(Obstacle::OwnBuffers(own)),
            _ if has_late_batches => Some(Obstacle::LateBatches),
            foreign => foreign.map(Obstacle::ForeignBuffer),
        }
    }

    /// Whether some source has progress to store that should not wait for these buffers. That is so if they hold none of
    /// its events, or if a crash would lose its events for good.
    pub fn should_skip_waiting(&self, flow: &Dataflow, buffers: &[usize]) -> bool {
        self.sources().filter_map(|id| flow.index(id)).any(|index| {
            let (place, node) = flow.get(index);
            let is_in = |&index: &usize| flow.node(index).buffer().has_unstored(0, |source, _| source == place.id);
            let is_at_risk = flow.is_durable() && place.unbound.shape.is_irreplaceable;
            node.source().is_some_and(SourceState::has_unacknowledged) && (is_at_risk || !buffers.iter().any(is_in))
        })
    }

    pub fn add_to(&mut self, checkpoint: &mut Checkpoint, flow: &mut Dataflow) {
        for (&source, mark) in &mut self.snapshot.lease_marks {
            mark.note_sinks(flow, source, &self.snapshot.sink_ends);
        }
        let Snapshot { nodes, operator_buffers, sink_ends, removed, .. } = &self.snapshot;
        checkpoint.nodes.extend(nodes.iter().map(|(&id, snapshot)| (id, snapshot.clone())));
        checkpoint.buffers.extend(operator_buffers.iter().map(|(&id, buffer)| (id, buffer.clone())));
        for (&id, &end) in sink_ends {
            if let Some(index) = flow.index(id) {
                checkpoint.buffers.push((id, flow.node(index).buffer().snapshot(end)));
                if let Some(position) = flow.node_mut(index).sink_mut().and_then(|(sink, _)| sink.staging.begin_write())
                {
                    checkpoint.nodes.push((id, Arc::new(position)));
                }
            }
        }
        checkpoint.removed.extend(removed);
    }

    /// The checkpoint has been stored, so the sources may acknowledge what it covers.
    pub fn finish(self, flow: &mut Dataflow) {
        for index in flow.indices() {
            let (end, is_concerned) = (self.end_at_cut(flow.graph().nodes[index].id), self.concerns(flow, index));
            let node = flow.node_mut(index);
            if let Some(end) = end {
                node.buffer_mut().mark_stored(end);
                if let Some((sink, _)) = node.sink_mut() {
                    sink.staging.write_succeeded(end);
                }
            }
            if is_concerned && let Some((sink, _)) = node.sink_mut() {
                sink.commit(self.epoch);
            }
        }
        for (id, chunk) in self.snapshot.chunks {
            if let Some(mark) = self.snapshot.lease_marks.get(&id) {
                mark.publish(flow, id, chunk, &self.snapshot.sink_ends);
            }
            if let Some(source) = flow.find_mut(id).and_then(|node| node.source_mut()) {
                source.acknowledge(chunk);
                flow.emit(Effect::Acknowledge(id, chunk));
            }
        }
    }
}
