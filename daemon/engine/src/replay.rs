//! Sends events that have failed through their node again.

use headgate_data::codec::Decoded;
use headgate_data::event::Batch;
use headgate_data::event::time::Micros;
use headgate_model::plan::Role;

use crate::dataflow::Dataflow;
use crate::graph::Target;
use crate::node::Phase;

pub enum Replayed {
    /// Events for the input port of this name.
    Input(String, Batch),
    /// A source's records, decoded again.
    Output(Decoded),
}

/// Whether a node can be given events now. An error says why it never can.
pub(crate) fn has_room(flow: &Dataflow, index: usize) -> Result<bool, String> {
    let (place, node) = flow.get(index);
    let downstream = flow.graph().downstream([index]);
    if place.is_in_loop() {
        return Err("it is inside a loop, so its events belong to iterations that are over".into());
    } else if flow
        .iter()
        .zip(&downstream)
        .any(|((other, _), is_fed)| *is_fed && other.role() != Role::Source && other.unbound.leases.is_some())
    {
        return Err("its events belong to Kafka partitions whose state is in a `state_topic`; to process them again, \
            write them to the source's topic again"
            .into());
    } else if flow.is_stopping(index) {
        return Err("the pipeline is shutting down".into());
    } else if flow.indices().any(|other| downstream[other] && flow.node(other).phase() == Phase::Ended) {
        return Err("its input has ended, so the nodes after it take no more events".into());
    }
    let is_full = node.sink().is_some() && node.buffer().weight() >= node.config().limits().memory / 2;
    Ok(!is_full && !node.pressure().is_backpressured && (node.operator().is_none() || node.buffer().is_empty()))
}

pub(crate) fn send(flow: &mut Dataflow, index: usize, replayed: Replayed, now: Micros) -> Result<(), String> {
    let (place, origin) = (&flow.graph().nodes[index], flow.own_origin(index));
    match replayed {
        Replayed::Input(name, batch) => {
            let port = place.unbound.shape.inputs.iter().position(|input| *input == name);
            let port = port.ok_or_else(|| format!("it no longer has the input port `{name}`"))?;
            flow.send_to(Target::Data { node: index, port }, &batch, &origin, now);
        }
        Replayed::Output(decoded) => {
            let outputs = place.emit_decoded(decoded);
            flow.route(index, outputs, &origin, now);
        }
    }
    flow.node_mut(index).mark_dirty();
    Ok(())
}
