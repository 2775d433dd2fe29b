//! Events on an `err` port that has no link: counted, logged at a limited rate, and kept if there is a store.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use super::Pipeline;
use headgate_data::event::{Batch, json};
use headgate_engine::{Graph, GraphNode};
use headgate_model::node::NodeId;
use headgate_model::node::stats::{self, node_log};

const LINES: usize = 5;
const PER: Duration = Duration::from_secs(10);
const LONGEST_REASON: usize = 1_000;

#[derive(Default)]
pub(super) struct Unhandled(BTreeMap<NodeId, Allowance>);

struct Allowance {
    since: Instant,
    seen: usize,
}

impl Allowance {
    fn close(&self, node: &GraphNode) {
        if self.seen > LINES {
            node_log!(
                warn,
                node.stats(),
                "{} more events went to `{}.err` without a line here",
                self.seen - LINES,
                node.config_name()
            );
        }
    }
}

impl Unhandled {
    pub fn forget(&mut self, node: NodeId) {
        self.0.remove(&node);
    }

    pub fn close(&self, graph: &Graph) {
        self.0
            .iter()
            .filter_map(|(&id, allowance)| Some((graph.node(id)?, allowance)))
            .for_each(|(node, allowance)| allowance.close(node));
    }

    fn log(&mut self, node: &GraphNode, batch: &Batch) {
        let fresh = || Allowance { since: Instant::now(), seen: 0 };
        let allowance = self.0.entry(node.id).or_insert_with(fresh);
        if allowance.since.elapsed() > PER {
            std::mem::replace(allowance, fresh()).close(node);
        }
        for event in batch.iter().take(LINES.saturating_sub(allowance.seen)) {
            let why = json::as_text(event.field("error").unwrap_or_default());
            let place = event.place().map(|place| place + ": ").unwrap_or_default();
            node_log!(
                warn,
                node.stats(),
                "{place}{}",
                why[..why.floor_char_boundary(LONGEST_REASON)].replace('\n', " ")
            );
        }
        allowance.seen += batch.len();
    }
}

impl Pipeline {
    pub(super) fn keep_unhandled(&mut self, id: NodeId, batch: &Batch) {
        let Some(node) = self.engine.graph().node(id) else { return };
        self.handle.outcome.lock().unhandled += batch.len() as u64;
        self.unhandled.log(node, batch);
        let kept = self.handle.is_durable().then(|| {
            self.handle.store.keep_errors(self.engine.graph().first_id(node.config_name()).unwrap_or(id), batch)
        });
        if let Some(Err(why)) = &kept {
            node.stats().report_error(format!("`err` events cannot be kept: {why}"));
        }
        if kept != Some(Ok(())) {
            node.stats().cell(stats::DROPPED, &[("reason", "unlinked_err")]).add(batch.len() as u64);
        }
    }
}
