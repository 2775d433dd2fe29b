//! The engine's side of a sink. Events stay in the sink's buffer until it confirms them, so it can be replaced.

use headgate_data::event::time::Micros;
use headgate_data::event::{Batch, OUT};
use headgate_model::node::{Ack, Runnable, SinkInput, SinkPosition, SinkProgress, WhenFull, stats};

use crate::dataflow::{Dataflow, Stopping};
use crate::graph::GraphNode;
use crate::node::{Node, SourceState};
use crate::ports::Outputs;

/// Ends a sink whose input has ended and is all confirmed. Returns whether it did.
pub(crate) fn step(flow: &mut Dataflow, index: usize) -> bool {
    let (place, node) = flow.get(index);
    // What reads the `err` port must not end while a staged event can still go there.
    let may_refuse = place.unbound.shape.is_exactly_once && node.staged_events() > 0 && !place.is_in_loop();
    let ends = !node.has_ended() && node.is_open() && flow.has_input_ended(index) && !may_refuse;
    if ends {
        flow.node_mut(index).end();
    }
    ends
}

pub(crate) fn next_input(flow: &mut Dataflow, index: usize) -> Option<SinkInput> {
    let node = flow.node_mut(index);
    let window = node.config().limits().memory;
    let takes_row_kinds = matches!(node.config().runnable(), Some(Runnable::Sink(sink)) if sink.takes_row_kinds());
    let (sink, buffer) = node.sink_mut()?;
    match sink.next(buffer, window)? {
        SinkInput::Batch(batch) if !takes_row_kinds => Some(SinkInput::Batch(batch.with_kinds_written())),
        input => Some(input),
    }
}

/// Whether a sink with `when_full: block` is holding its sources back.
pub(crate) fn is_full(sink: &Node) -> bool {
    let limits = sink.config().limits();
    limits.when_full == WhenFull::Block && sink.buffer().weight() >= limits.memory
}

/// Whether checkpoints store what this sink has not confirmed, as opposed to waiting for it.
pub(crate) fn stores_unconfirmed(flow: &Dataflow, index: usize) -> bool {
    let node = flow.node(index);
    flow.is_durable() && (node.config().limits().when_full != WhenFull::Block || !node.is_ready())
}

/// Whether the sink gets no more batches until it confirms some, so that it should not wait to fill a request.
pub(crate) fn is_draining(flow: &Dataflow, index: usize) -> bool {
    let (node, buffer) = (flow.node(index), flow.node(index).buffer());
    let has_all = buffer.next_to_send() == buffer.numbers().end;
    buffer.sent_weight() >= node.config().limits().memory
        || (has_all && (flow.stopping() != Stopping::No || flow.has_input_ended(index)))
}

/// `None` for a sink that is not transactional.
pub(crate) fn progress(flow: &Dataflow, index: usize) -> Option<SinkProgress> {
    let (place, node) = flow.get(index);
    let sink = node.sink().filter(|_| place.unbound.shape.is_transactional)?;
    // Without a store, a client gets its answer only once its events are delivered.
    let mut sources = node.sources().iter().filter_map(|&id| flow.node(flow.index(id)?).source());
    let is_awaited = !flow.is_durable() && sources.any(SourceState::is_awaited);
    let is_ending = place.unbound.shape.is_exactly_once && !place.is_in_loop() && flow.has_input_ended(index);
    let has_all_input = node.buffer().is_empty() && (sink.is_flush_requested || flow.is_over(index) || is_ending);
    let (confirmed, committed) = (sink.staging.confirmed(), sink.staging.committed());
    Some(SinkProgress { confirmed, committed, must_flush: is_awaited || has_all_input })
}

/// Why a finished run cannot deliver what a sink staged in an earlier one: only an iteration starts a sink in a loop.
pub(crate) fn stranded_in_loop(flow: &Dataflow) -> Option<String> {
    let is_stranded = |&index: &usize| {
        let (place, node) = flow.get(index);
        place.is_in_loop() && node.staged_events() > 0 && flow.is_over(index) && !node.config().is_connected()
    };
    let (place, node) = flow.get(flow.ready_indices().find(is_stranded)?);
    let (name, events) = (place.config_name(), node.staged_events());
    Some(format!("node `{name}` holds {events} events from an earlier run, and delivers them only once its loop runs"))
}

/// Removes confirmed events from the sink's buffer, and sends those that it refused to its `err` port.
pub(crate) fn ack(flow: &mut Dataflow, index: usize, ack: Ack, position: Option<SinkPosition>, now: Micros) {
    // The last run of a node that a reload has given another type may still speak of its position.
    if let Some(position) = position.filter(|_| flow.graph().nodes[index].unbound.shape.is_transactional) {
        advance(flow.node_mut(index), ack.events, position);
    }
    let Ack { events, mut refused } = ack;
    refused.sort_by_key(|&(position, _)| position);
    let (mut refused, mut confirmed) = (&refused[..], 0);
    while let Some((batch, origin)) = flow.node_mut(index).buffer_mut().ack(events - confirmed) {
        let (own, later) =
            refused.split_at(refused.partition_point(|(position, _)| *position < confirmed + batch.len()));
        let outputs = sort_out(&flow.graph().nodes[index], &batch, confirmed, own);
        refused = later;
        confirmed += batch.len();
        flow.node_mut(index).mark_dirty();
        flow.route(index, outputs, &origin, now);
    }
}

pub(crate) fn reject(flow: &mut Dataflow, index: usize, batch: &Batch, refused: &[(usize, String)], now: Micros) {
    let outputs = flow.graph().nodes[index].take(0, batch, |output| {
        for (event, why) in refused.iter().filter_map(|(position, why)| Some((batch.get(*position)?, why))) {
            output.reject(event, why);
        }
    });
    flow.route(index, outputs, &flow.own_origin(index), now);
}

/// Notes the position that a transactional sink has reached by staging this many events of its oldest batch.
fn advance(node: &mut Node, events: usize, position: SinkPosition) {
    let Some((sink, buffer)) = node.sink_mut() else { return };
    if let Some((number, origin)) = buffer.origins().next().filter(|_| events > 0) {
        sink.staging.add_batch(number, origin, position.staged);
    }
    if sink.staging.advance(position) {
        node.mark_dirty();
    }
}

/// Counts a confirmed batch, whose first event is at `offset` in its [`Ack`], and returns what leaves the sink.
fn sort_out(sink: &GraphNode, batch: &Batch, offset: usize, refused: &[(usize, String)]) -> Outputs {
    let is_watched = sink.is_watched(OUT);
    let batch = &if is_watched { batch.clone().with_kinds_written() } else { batch.clone() };
    let (mut accepted, mut bytes) = (batch.len(), batch.size());
    let outputs = sink.take(0, batch, |output| {
        for (position, why) in refused {
            let Some(event) = batch.get(position - offset) else { continue };
            output.reject(event, why);
            accepted -= 1;
            bytes -= event.bytes().len();
        }
        if is_watched {
            for (row, event) in batch.iter().enumerate() {
                if refused.binary_search_by_key(&(offset + row), |&(position, _)| position).is_err() {
                    output.forward(OUT, event);
                }
            }
        }
    });
    if !is_watched {
        sink.count_out(OUT, accepted);
    }
    sink.stats().cell(stats::BYTES_OUT, &[]).add(bytes as u64);
    outputs
}
