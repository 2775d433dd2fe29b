//! The work that an operator could not do when a batch was routed to it: buffered batches, and signals.

use headgate_data::event::Batch;
use headgate_data::event::time::Micros;
use headgate_model::node::Work;

use crate::dataflow::{Dataflow, Stopping};
use crate::node::{OperatorState, Suspension};
use crate::shadow::Cause;
use crate::watermarks;

/// Does one unit of an operator's work, and returns whether there was any.
pub(crate) fn step(flow: &mut Dataflow, index: usize, now: Micros) -> bool {
    let node = flow.node(index);
    let Some(operator) = node.operator().filter(|operator| !operator.has_jobs()) else { return false };
    if operator.signal().is_none() && node.buffer().is_empty() {
        return node.is_open() && !keeps_state(flow, index) && raise_due_signal(flow, index, now);
    }
    if !may_work(flow, index) {
        return false;
    }
    if operator.signal().is_some() { deliver_signal(flow, index, now) } else { process_buffered(flow, index, now) }
}

/// With a store, a shutdown keeps an operator's state. Without one, the operator is told of the end, and flushes.
fn keeps_state(flow: &Dataflow, index: usize) -> bool {
    flow.is_stopping(index) && flow.is_durable()
}

/// Whether an operator may go on with its signal or its buffered batches.
fn may_work(flow: &Dataflow, index: usize) -> bool {
    let (place, node) = flow.get(index);
    let Some(operator) = node.operator() else { return false };
    if !node.is_ready()
        || node.is_suspended_for(Suspension::Reload)
        || node.is_suspended_for(Suspension::ControlMessage)
    {
        return false;
    }
    if keeps_state(flow, index) {
        // The last checkpoint cannot be taken in the middle of a flush, so the rest of it goes into the buffers.
        if operator.is_flushing() {
            return !place.consumers().any(|next| crate::backpressure::must_not_grow(flow.node(next)));
        }
        if operator.signal().is_some() || flow.stopping() == Stopping::Operators {
            return false;
        }
    }
    if (node.is_suspended_for(Suspension::Checkpoint) || node.is_suspended_for(Suspension::Fork))
        && !operator.is_flushing()
    {
        // The checkpoint waits for the call that is under way, so its output is taken even under backpressure.
        return operator.is_busy() || (operator.is_delayed() && !node.pressure().is_backpressured);
    }
    !node.pressure().is_backpressured
}

/// Whether some operator is working on another thread, and will move events on without further input.
pub(crate) fn is_any_busy(flow: &Dataflow) -> bool {
    flow.ready_indices()
        .any(|index| flow.node(index).operator().is_some_and(OperatorState::is_busy) && may_work(flow, index))
}

/// Whether an operator that could go on is waiting for a batch from the spool.
pub(crate) fn is_loading(flow: &Dataflow, index: usize) -> bool {
    flow.node(index).buffer().is_loading() && may_work(flow, index)
}

/// When an operator's timer is due, or a paused operator is to be asked again.
pub(crate) fn next_timer(flow: &Dataflow) -> Option<Micros> {
    let due = |index: usize| {
        let node = flow.node(index);
        match node.operator()?.pause() {
            Some((_, retry_at)) => may_work(flow, index).then_some(retry_at),
            None => node.timer().filter(|_| flow.stopping() == Stopping::No),
        }
    };
    flow.ready_indices().filter_map(due).min()
}

/// The first of an operator's ports whose feeders have ended, if the operator is to be told so now.
pub(crate) fn ended_port(flow: &Dataflow, index: usize) -> Option<usize> {
    let (place, node) = flow.get(index);
    let operator = node.operator()?;
    // An operator that has finished before hears of an end only once new input has come, or all ports have ended.
    if operator.has_finished() && !flow.has_input_ended(index) {
        return None;
    }
    operator.open_ports().find(|&port| flow.have_ended(&place.ends_with[port]))
}

fn raise_due_signal(flow: &mut Dataflow, index: usize, now: Micros) -> bool {
    let ended_port = ended_port(flow, index);
    let is_timer_due = flow.stopping() == Stopping::No && flow.node(index).timer().is_some_and(|due| due <= now);
    let watermark = watermarks::due_signal(flow, index).filter(|_| flow.stopping() == Stopping::No);
    if ended_port.is_none() && !is_timer_due && watermark.is_none() {
        return false;
    }
    let node = flow.node_mut(index);
    let is_backpressured = node.pressure().is_backpressured;
    let Some(operator) = node.operator_mut() else { return false };
    if ended_port.is_some() && operator.has_finished() {
        // Its final rows have been sent already, and no event has changed them.
        operator.end_ports();
        node.end();
        return true;
    }
    operator.raise_signal(ended_port, is_timer_due, watermark);
    if !is_backpressured || !operator.has_instance() {
        deliver_signal(flow, index, now);
    }
    true
}

fn deliver_signal(flow: &mut Dataflow, index: usize, now: Micros) -> bool {
    let Some(signal) = flow.node(index).operator().and_then(OperatorState::signal) else { return false };
    if !flow.poll_ready(index, Work::Signal(signal), now) {
        return false;
    }
    let mut has_ended = false;
    let outputs = flow.call(
        index,
        || Cause::Signal(signal),
        now,
        |place, node| {
            let Some(operator) = node.operator_mut() else { return Vec::new() };
            let outputs = place.run(&Batch::default(), |output| has_ended = operator.deliver_signal(now, output));
            if operator.has_instance() {
                node.mark_dirty();
            }
            outputs
        },
    );
    let outputs = flow.check_state(index, &Batch::default(), outputs);
    // A reload may have linked new input while the operator was flushing.
    if has_ended && flow.has_input_ended(index) {
        flow.node_mut(index).end();
    } else if has_ended && let Some(operator) = flow.node_mut(index).operator_mut() {
        operator.reopen_ports();
    }
    flow.route(index, outputs, &flow.own_origin(index), now);
    true
}

fn process_buffered(flow: &mut Dataflow, index: usize, now: Micros) -> bool {
    let (place, node) = flow.get_mut(index);
    let Some((port, batch)) = node.buffer_mut().first() else { return false };
    let port = place.unbound.shape.inputs.iter().position(|name| **name == *port).unwrap_or(0);
    if !flow.poll_ready(index, Work::Batch(port, &batch), now) {
        return false;
    }
    let instance = flow.node(index).operator().and_then(OperatorState::instance);
    let batch = match instance.map(|instance| instance.ready_rows(&batch)) {
        Some(rows) if rows < batch.len() => batch.slice(0..rows),
        _ => batch,
    };
    let origin = flow.buffered_origin(index, 1);
    flow.node_mut(index).buffer_mut().remove_events(batch.len());
    let outputs = flow.process(index, port, &batch, true, now);
    flow.route(index, outputs, &origin, now);
    let node = flow.node(index);
    if node.buffer().is_empty() && !node.operator().is_some_and(OperatorState::has_instance) {
        flow.invalidate_chains();
    }
    true
}
