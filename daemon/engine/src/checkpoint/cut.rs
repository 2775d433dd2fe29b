//! Takes the snapshot with which a checkpoint begins.

use std::sync::Arc;

use headgate_model::node::stats;

use super::leases::LeaseMark;
use super::pending::Snapshot;
use crate::dataflow::Dataflow;
use crate::storage::NodeSnapshot;

/// Snapshots these nodes. No job may be running. The error has the index of the operator that could not save.
pub(super) fn cut(flow: &mut Dataflow, members: &[usize]) -> Result<Snapshot, (usize, String)> {
    let mut snapshot = Snapshot::default();
    // Operators go first, since only they can fail, and the positions must then stay for the next attempt.
    for &index in members {
        if let Err(why) = add_operator(flow, index, &mut snapshot) {
            for &member in members {
                if let Some(operator) = flow.node_mut(member).operator_mut() {
                    operator.discard_snapshot();
                }
            }
            return Err((index, why));
        }
    }
    for &index in members {
        snapshot.lease_marks.extend(LeaseMark::take(flow, index).map(|mark| (flow.graph().nodes[index].id, mark)));
        let (place, node) = flow.get_mut(index);
        node.mark_clean();
        if let Some(source) = node.source_mut() {
            let (changes, chunk) = source.snapshot();
            snapshot.nodes.insert(place.id, Arc::new(changes));
            snapshot.chunks.insert(place.id, chunk);
        } else if let Some((sink, buffer)) = node.sink_mut() {
            sink.staging.cut(buffer.numbers().end);
            snapshot.sink_ends.insert(place.id, buffer.numbers().end);
        }
    }
    Ok(snapshot)
}

fn add_operator(flow: &mut Dataflow, index: usize, snapshot: &mut Snapshot) -> Result<(), String> {
    let is_durable = flow.is_durable();
    let (place, node) = flow.get_mut(index);
    let is_dirty = node.is_dirty();
    let Some(operator) = node.operator_mut() else { return Ok(()) };
    let (state, delta) = operator.snapshot(is_dirty)?.map_or((None, None), |(state, delta)| (Some(state), delta));
    if state.is_some() && place.unbound.shape.stateful {
        place.stats().cell(stats::STATE, &[]).set(operator.stored_bytes() as u64);
    }
    let changes = NodeSnapshot {
        state: state.map(|state| (place.unbound.spec.kind.title(), state)),
        delta,
        has_finished: operator.has_finished(),
        ..NodeSnapshot::default()
    };
    snapshot.nodes.insert(place.id, Arc::new(changes));
    if is_durable {
        snapshot.operator_buffers.insert(place.id, node.buffer_mut().snapshot_all());
    }
    Ok(())
}
