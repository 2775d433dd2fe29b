//! Carries watermarks from the operators that have one to those that go by it, and keeps the inputs of a join level.

use headgate_data::event::time::Micros;
use headgate_model::node::{Operator, Signal};

use crate::dataflow::Dataflow;
use crate::node::{OperatorState, Phase};

fn instance(flow: &Dataflow, index: usize) -> Option<&dyn Operator> {
    flow.node(index).operator().and_then(OperatorState::instance)
}

/// The watermark that an operator has not yet been told of, if there is one. The operator must have no batch buffered.
pub(crate) fn due_signal(flow: &Dataflow, index: usize) -> Option<Signal> {
    let operator = instance(flow, index)?;
    flow.graph().nodes[index].feeds.iter().enumerate().find_map(|(port, feeders)| {
        let known = operator.input_watermark(port)?;
        let time = lowest_watermark(flow, feeders).filter(|&time| time > known && time < Micros::MAX)?;
        Some(Signal::Watermark { port, time })
    })
}

/// A watermark must not overtake the rows that were sent before it. Those are routed at once, unless they wait in a
/// buffer or a job, so it passes a stateless operator whenever that one has neither.
fn lowest_watermark(flow: &Dataflow, feeders: &[usize]) -> Option<Micros> {
    let (mut lowest, mut open, mut seen) = (Micros::MAX, feeders.to_vec(), Vec::new());
    while let Some(index) = open.pop() {
        let (place, node) = flow.get(index);
        if node.has_ended() || seen.contains(&index) {
            continue;
        } else if place.unbound.shape.stateful {
            lowest = lowest.min(instance(flow, index)?.output_watermark()?);
        } else if node.operator().is_some_and(|operator| !operator.has_jobs()) && node.buffer().is_empty() {
            open.extend(place.feeders());
        } else {
            return None;
        }
        seen.push(index);
    }
    Some(lowest)
}

/// The sources that should give no more for now, because a join would only store their rows until its other input has
/// caught up. Each waits only for a source that has input to give and is free to give it, so none waits for ever.
pub(crate) fn sources_ahead(flow: &Dataflow) -> Vec<usize> {
    let mut waits = Vec::new();
    let ready = flow.ready_indices().map(|index| (index, &flow.graph().nodes[index]));
    for (index, place) in ready.filter(|(_, it)| it.feeds.len() == 2 && !it.is_in_loop()) {
        let Some(lagging) = instance(flow, index).and_then(Operator::lagging_port) else { continue };
        let [behind, ahead] = [lagging, 1 - lagging].map(|port| {
            let ids = place.feeds[port].iter().flat_map(|&feeder| flow.node(feeder).sources().iter());
            ids.filter_map(|&id| flow.index(id)).collect::<Vec<_>>()
        });
        for &source in ahead.iter().filter(|source| !behind.contains(source) && may_wait(flow, **source)) {
            waits.extend(behind.iter().filter(|&&other| will_deliver(flow, other)).map(|&other| (source, other)));
        }
    }
    let is_waiting = |source: usize| waits.iter().any(|&(waiting, _)| waiting == source);
    waits.iter().filter(|&&(_, awaited)| !is_waiting(awaited)).map(|&(source, _)| source).collect()
}

fn may_wait(flow: &Dataflow, source: usize) -> bool {
    let place = &flow.graph().nodes[source];
    !place.feeds_control && place.table_readers.is_empty() && !place.is_in_loop() && !flow.is_stopping(source)
}

fn will_deliver(flow: &Dataflow, index: usize) -> bool {
    let (place, node) = flow.get(index);
    let Some(source) = node.source() else { return false };
    let has_backlog = || source.is_replayable() && !source.is_caught_up() && place.stats().status().1.is_none();
    node.phase() == Phase::Running
        && node.is_ready()
        && !node.pressure().is_backpressured
        && (source.is_busy() || has_backlog())
}
