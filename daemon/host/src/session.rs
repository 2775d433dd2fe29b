//! What the host keeps for an instance between calls.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use super::faults::Identity;
use super::keyed::Keyed;
use super::worker::Reports;
use headgate_data::event::Path;
use headgate_data::event::time::Micros;
use headgate_model::node::Stats;
use headgate_model::node::stats::{Cell, STALLED_AFTER, node_log};

/// The default of the option `timeout`.
pub(crate) const TIMEOUT: Duration = Duration::from_secs(60);
/// The whole pipeline waits for these hooks.
const EVENT_HOOKS: [&str; 6] = ["process", "timer", "keyed_timer", "end", "decode", "encode"];

/// Asks the daemon for the metadata at a path, and gives a line for each row.
pub(crate) type MetadataFetcher = Box<dyn FnMut(&str) -> Vec<u8> + Send>;

pub(crate) struct Session {
    identity: Option<Arc<Identity>>,
    pub timeout: Duration,
    pub options: Vec<u8>,
    pub timer: Option<Micros>,
    pub stats: Arc<Stats>,
    /// In a worker, logs and counts are collected for the daemon.
    pub reports: Option<Reports>,
    /// In a worker, events come without their metadata.
    pub fetch_metadata: Option<MetadataFetcher>,
    pub ports: Vec<String>,
    /// By handle: the path, and whether it is into metadata.
    pub paths: Vec<(Path, bool)>,
    pub handles: HashMap<String, u32>,
    /// The counters and the gauges that the instance has used, by key.
    pub series: [HashMap<String, Cell>; 2],
    /// `None` while the instance may not use keyed state.
    pub keyed: Option<Keyed>,
    pub permissions: Permissions,
}

/// What the plugin's role, hooks and manifest allow it.
#[derive(Clone, Copy, Default)]
pub(crate) struct Permissions {
    pub retries: bool,
    pub sees_metadata: bool,
    pub sets_row_kinds: bool,
    pub has_keyed_timers: bool,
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

impl Session {
    pub fn new(identity: Option<Arc<Identity>>, options: &[u8], stats: Arc<Stats>) -> Session {
        Session {
            identity,
            timeout: TIMEOUT,
            options: options.into(),
            timer: None,
            stats,
            reports: None,
            fetch_metadata: None,
            ports: Vec::new(),
            paths: Vec::new(),
            handles: HashMap::new(),
            series: Default::default(),
            keyed: None,
            permissions: Permissions::default(),
        }
    }

    /// The text of each path, by its handle.
    pub fn paths(&self) -> impl ExactSizeIterator<Item = String> {
        self.paths.iter().map(|(path, _)| path.to_string())
    }

    /// Returns what runs a hook, so that a crash or a hang in it is known to be the plugin's.
    pub fn watcher<T, F: FnOnce() -> T>(&self, hook: &'static str) -> impl FnOnce(F) -> T + use<T, F> {
        let (identity, stats) = (self.identity.clone(), self.stats.clone());
        let limit = if EVENT_HOOKS.contains(&hook) { STALLED_AFTER } else { self.timeout };
        move |work| match identity {
            Some(identity) => identity.watch(hook, &stats, limit, work),
            None => work(),
        }
    }
}
