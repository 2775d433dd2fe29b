//! Decides which nodes may leave the ready list.

use headgate_model::plan::Role;

use crate::dataflow::{Dataflow, ReadyCursor, Stopping};
use crate::node::{Phase, Pressure};
use crate::{backpressure, operators};

/// Takes the idle nodes off the list. The last step of the engine and its connectors must have found nothing to do.
pub(crate) fn remove_idle(flow: &mut Dataflow) {
    let mut cursor = ReadyCursor::default();
    while let Some(index) = cursor.next(flow) {
        if is_idle(flow, index) {
            flow.ready_list_mut().remove(index);
        }
    }
    debug_assert!(flow.indices().all(|index| flow.ready_list().contains(index) || is_idle(flow, index)));
}

/// Whether neither time nor another node can give this one work, other than by changing it or by ending.
fn is_idle(flow: &Dataflow, index: usize) -> bool {
    let (place, node) = flow.get(index);
    let is_in_checkpoints = flow.is_durable() || place.role() == Role::Source;
    let depends_on_others = place.is_in_loop()
        || place.block.is_some()
        || place.is_table()
        || place.unbound.leases.is_some()
        || place.unbound.shape.is_transactional
        || !place.links[place.metrics_port()].is_empty();
    let is_settled = flow.stopping() == Stopping::No
        && matches!(node.phase(), Phase::Running | Phase::Ended)
        && node.is_open()
        && node.pressure() == Pressure::default()
        && !backpressure::may_hold_back(flow, index)
        && !(node.is_dirty() && is_in_checkpoints)
        && !node.buffer().has_requests()
        && !node.config().is_binding()
        && node.config().obstacle().is_none();
    let has_work = match (node.source(), node.operator(), node.sink()) {
        (Some(source), ..) => source.is_busy() || source.is_awaited(),
        (_, Some(operator), _) => {
            let goes_by_others =
                operator.instance().is_some_and(|it| place.feeds.len() > 1 || it.input_watermark(0).is_some());
            goes_by_others
                || operator.timer().is_some()
                || operator.is_delayed()
                || operator.has_jobs()
                || operators::ended_port(flow, index).is_some()
        }
        (.., sink) => {
            sink.is_some_and(|sink| sink.has_news() || sink.staging.needs_commit())
                || (!node.has_ended() && flow.has_input_ended(index))
        }
    };
    is_settled && !depends_on_others && !has_work
}
