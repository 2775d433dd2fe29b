//! Logs the events on `err` ports that have no link, at a limited rate.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use headgate_data::event::{Batch, json};
use headgate_engine::{Graph, GraphNode};
use headgate_model::node::NodeId;
use headgate_model::node::stats::node_log;

const MAX_LINES: usize = 5;
const PERIOD: Duration = Duration::from_secs(10);
const MAX_REASON_LENGTH: usize = 1_000;

#[derive(Default)]
pub(super) struct UnhandledLog(BTreeMap<NodeId, Allowance>);

struct Allowance {
    since: Instant,
    seen: usize,
}

impl Allowance {
    fn close(&self, node: &GraphNode) {
        if self.seen > MAX_LINES {
            node_log!(
                warn,
                node.stats(),
                "{} more events went to `{}.err` and were not logged one by one",
                self.seen - MAX_LINES,
                node.config_name()
            );
        }
    }
}

impl UnhandledLog {
    pub fn forget(&mut self, node: NodeId) {
        self.0.remove(&node);
    }

    pub fn close(&self, graph: &Graph) {
        for (&id, allowance) in &self.0 {
            if let Some(node) = graph.node(id) {
                allowance.close(node);
            }
        }
    }

    pub fn log(&mut self, node: &GraphNode, batch: &Batch) {
        let fresh = || Allowance { since: Instant::now(), seen: 0 };
        let allowance = self.0.entry(node.id).or_insert_with(fresh);
        if allowance.since.elapsed() > PERIOD {
            std::mem::replace(allowance, fresh()).close(node);
        }
        for event in batch.iter().take(MAX_LINES.saturating_sub(allowance.seen)) {
            let why = json::as_text(event.field("error").unwrap_or_default());
            let place = event.place().map(|place| place + ": ").unwrap_or_default();
            node_log!(
                warn,
                node.stats(),
                "{place}{}",
                why[..why.floor_char_boundary(MAX_REASON_LENGTH)].replace('\n', " ")
            );
        }
        allowance.seen += batch.len();
    }
}
