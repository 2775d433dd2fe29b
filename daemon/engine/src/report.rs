//! The `metrics` port: a node's counts for each interval, as events.

use std::sync::Arc;

use indexmap::IndexMap;
use serde::Serialize;

use super::Engine;
use headgate_data::event::time::{MILLISECOND, Micros};
use headgate_data::event::{Builder, Provenance, json};

/// Events so far, by port.
pub(crate) type Counts = IndexMap<String, u64>;

/// Where the present interval began.
pub(crate) struct Interval {
    began: Micros,
    counts: [Counts; 2],
    /// The node has ended, and has said so.
    is_last: bool,
}

#[derive(Serialize)]
struct Report<'a> {
    node: &'a str,
    operator: &'a str,
    interval_ms: i64,
    r#in: Counts,
    out: Counts,
}

impl Engine {
    /// While what takes the reports is full, the interval grows and no count is lost.
    pub(crate) fn report_due(&self, index: usize) -> Option<Micros> {
        let (node, slot) = (&self.graph.nodes[index], &self.slots[index]);
        let interval = slot.interval.as_ref().filter(|interval| !interval.is_last)?;
        let is_stalled = node.links[node.metrics_port()]
            .iter()
            .any(|target| target.data().is_some_and(|(next, _)| self.slots[next].stalled));
        (!is_stalled).then(|| interval.began.saturating_add(slot.limits.report_every))
    }

    /// Call it right after the node's own step, so that its last report leaves before anything sees its end.
    pub(crate) fn step_report(&mut self, index: usize, now: Micros) -> bool {
        let (graph, is_due) =
            (self.graph.clone(), self.report_due(index).is_some_and(|due| due <= now) && !self.stopping);
        let is_over = self.is_over(index);
        let (node, slot) = (&graph.nodes[index], &mut self.slots[index]);
        if node.links[node.metrics_port()].is_empty() {
            slot.interval = None;
            return false;
        }
        let fresh = |is_last| Interval { began: now, counts: node.counts(), is_last };
        let interval = slot.interval.get_or_insert_with(|| fresh(false));
        // A reload can start an ended node again.
        interval.is_last &= is_over;
        if interval.is_last || !(is_due || is_over) {
            return false;
        }
        let past = std::mem::replace(interval, fresh(is_over));
        let since = |side: usize| {
            let grown = |(port, count): (&String, &u64)| {
                (port.clone(), count.saturating_sub(past.counts[side].get(port).copied().unwrap_or(0)))
            };
            interval.counts[side].iter().map(grown).collect()
        };
        let interval_ms = (now - past.began).max(0) / MILLISECOND;
        let report =
            Report { node: node.config_name(), operator: &node.name, interval_ms, r#in: since(0), out: since(1) };
        let mut builder = Builder::default();
        builder.push_written(Provenance::NOWHERE, |out| json::write_value(out, &report));
        let batch = builder.finish(Arc::default());
        let leaving =
            node.run(&batch, |output| batch.iter().for_each(|event| output.forward(node.metrics_port(), event)));
        self.route(index, leaving, None, now);
        true
    }
}
