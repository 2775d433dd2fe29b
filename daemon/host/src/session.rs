//! What the host keeps for an instance between calls, and its logs and counters.

use std::collections::HashMap;
use std::sync::Arc;

use super::worker::Reports;
use headgate_data::event::Path;
use headgate_data::event::time::Micros;
use headgate_model::node::Stats;
use headgate_model::node::stats::{self, Cell, node_log};

const MAX_COUNTERS: usize = 64;

pub(crate) struct Session {
    pub options: Vec<u8>,
    pub timer: Option<Micros>,
    pub stats: Arc<Stats>,
    /// In a worker, logs and counts are collected for the daemon.
    pub reports: Option<Reports>,
    pub ports: Vec<String>,
    /// By handle: the path, and whether it is into metadata.
    pub paths: Vec<(Path, bool)>,
    pub handles: HashMap<String, u32>,
    pub counters: Vec<(String, Cell)>,
}

/// Writes a plugin's line to the log.
pub(crate) fn log(stats: &Stats, level: i32, message: &str) {
    match level {
        ..=1 => node_log!(error, stats, "{message}"),
        2 => node_log!(warn, stats, "{message}"),
        3 => node_log!(info, stats, "{message}"),
        _ => node_log!(debug, stats, "{message}"),
    }
}

pub(crate) fn counter(stats: &Stats, name: &str) -> Result<Cell, String> {
    headgate_model::plan::check_name("counter", name)?;
    stats
        .bounded_cell(stats::PLUGIN_COUNTER, &[("counter", name)], MAX_COUNTERS)
        .ok_or_else(|| "a node has at most 64 counters".into())
}

impl Session {
    /// The text of each path, by its handle.
    pub fn paths(&self) -> impl ExactSizeIterator<Item = String> {
        self.paths.iter().map(|(path, _)| path.to_string())
    }

    /// What has been counted since the last call.
    pub fn take_counts(&self) -> Vec<(String, u64)> {
        let take = |(name, cell): &(String, Cell)| {
            let count = cell.get();
            cell.set(0);
            (name.clone(), count)
        };
        self.counters.iter().map(take).collect()
    }

    pub fn new(options: &[u8], stats: Arc<Stats>, ports: Vec<String>) -> Session {
        Session {
            options: options.into(),
            timer: None,
            stats,
            reports: None,
            ports,
            paths: Vec::new(),
            handles: HashMap::new(),
            counters: Vec::new(),
        }
    }
}
