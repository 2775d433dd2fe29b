//! A plugin version with options that it has accepted, from which instances are made in workers.

use std::sync::Arc;

use headgate_model::node::{NodeShape, Stats};
use headgate_model::node_log;

use super::launcher::Launcher;
use super::protocol::Reports;
use crate::series::{self, Kind};
use crate::session;

#[derive(Clone)]
pub(crate) struct Remote {
    pub launcher: Arc<Launcher>,
    pub options: Arc<[u8]>,
    pub shape: Arc<NodeShape>,
    pub stats: Arc<Stats>,
    pub max_batch: usize,
}

/// Passes a worker's log lines, counts and gauges on to the node.
pub(crate) fn publish(stats: &Stats, Reports { logs, counts, gauges }: &Reports) {
    for (level, message) in logs {
        session::log(stats, *level, message);
    }
    let counted =
        counts.iter().map(|(key, amount)| series::cell(stats, Kind::Counter, key).map(|cell| cell.add(*amount)));
    let set =
        gauges.iter().map(|(key, value)| series::cell(stats, Kind::Gauge, key).map(|cell| cell.set(value.to_bits())));
    for why in counted.chain(set).filter_map(Result::err).filter(|_| stats.may_log_error()) {
        node_log!(warn, stats, "a metric of the plugin is left out: {why}");
    }
}
