//! The `metrics` port: a node's counts for each interval, as events.

use std::collections::BTreeMap;
use std::sync::Arc;

use headgate_data::event::time::{MILLISECOND, Micros};
use headgate_data::event::{Builder, Provenance, json};
use headgate_model::node::NodeId;
use indexmap::IndexMap;
use serde::Serialize;

use crate::dataflow::{Dataflow, Stopping};
use crate::graph::GraphNode;

/// Events by port.
type Counts = IndexMap<String, u64>;

#[derive(Serialize)]
struct Report<'a> {
    node: &'a str,
    operator: &'a str,
    interval_ms: i64,
    r#in: Counts,
    out: Counts,
}

/// A node's counts at the beginning of an interval.
struct Interval {
    began: Micros,
    events_in: Counts,
    events_out: Counts,
    /// The node has ended, and its last report has been sent.
    is_after_end: bool,
}

impl Interval {
    fn begin(node: &GraphNode, now: Micros, is_after_end: bool) -> Interval {
        let inputs = node.unbound.shape.inputs.iter().take(node.feeds.len()).enumerate();
        let outputs = node.outputs[..node.metrics_port()].iter().enumerate();
        Interval {
            began: now,
            events_in: inputs.map(|(index, name)| (name.clone(), node.events_in(index))).collect(),
            events_out: outputs.map(|(index, port)| (port.name.clone(), node.events_out(index))).collect(),
            is_after_end,
        }
    }
}

fn growth(before: &Counts, after: &Counts) -> Counts {
    let since = |port: &String| before.get(port).copied().unwrap_or(0);
    after.iter().map(|(port, count)| (port.clone(), count.saturating_sub(since(port)))).collect()
}

/// The present intervals of the nodes whose `metrics` port has a link.
#[derive(Default)]
pub(crate) struct Reporter {
    intervals: BTreeMap<NodeId, Interval>,
}

impl Reporter {
    pub fn next_timer(&self, flow: &Dataflow) -> Option<Micros> {
        self.intervals.keys().filter_map(|&id| self.due(flow, flow.index(id)?)).min()
    }

    /// While what takes the reports is full, the interval grows, so no count is lost.
    fn due(&self, flow: &Dataflow, index: usize) -> Option<Micros> {
        let (place, node) = flow.get(index);
        let interval = self.intervals.get(&place.id).filter(|interval| !interval.is_after_end)?;
        let mut receivers = place.links[place.metrics_port()].iter().filter_map(|target| target.data());
        if flow.stopping() != Stopping::No || receivers.any(|(next, _)| flow.node(next).pressure().is_input_blocked) {
            return None;
        }
        Some(interval.began.saturating_add(node.config().limits().report_every))
    }

    /// Sends a node's report if it is due, and returns whether it did. Call this right after the node's own step, so
    /// that its last report leaves before any other node sees its end.
    pub fn step(&mut self, flow: &mut Dataflow, index: usize, now: Micros) -> bool {
        let place = &flow.graph().nodes[index];
        if place.links[place.metrics_port()].is_empty() {
            self.forget(place.id);
            return false;
        }
        let (is_due, is_over) = (self.due(flow, index).is_some_and(|due| due <= now), flow.is_over(index));
        let interval = self.intervals.entry(place.id).or_insert_with(|| Interval::begin(place, now, false));
        // A reload can start an ended node again.
        interval.is_after_end &= is_over;
        if interval.is_after_end || !(is_due || is_over) {
            return false;
        }
        let past = std::mem::replace(interval, Interval::begin(place, now, is_over));
        let report = Report {
            node: place.config_name(),
            operator: &place.name,
            interval_ms: (now - past.began).max(0) / MILLISECOND,
            r#in: growth(&past.events_in, &interval.events_in),
            out: growth(&past.events_out, &interval.events_out),
        };
        let mut builder = Builder::default();
        builder.push_written(Provenance::NOWHERE, |out| json::write_value(out, &report));
        let batch = builder.finish(Arc::default());
        let outputs = place.run(&batch, |output| {
            for event in batch.iter() {
                output.forward(place.metrics_port(), event);
            }
        });
        flow.route(index, outputs, &flow.origin_without_source(), now);
        true
    }

    pub fn forget(&mut self, node: NodeId) {
        self.intervals.remove(&node);
    }
}
