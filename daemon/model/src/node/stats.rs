//! A node's counters and status. The node owns them, not a global registry, so they are removed with the node.

use std::any::Any;
use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::ids::NodeId;
pub use super::metric_names::*;
use super::recent_error::RecentError;
use headgate_data::event::{InputWarning, Partition, WarningKind};

/// A node that takes this long for one batch says so in its status.
pub const STALLED_AFTER: Duration = Duration::from_secs(5);

pub type Labels = Vec<(&'static str, String)>;

#[derive(Clone, Default)]
pub struct Cell(Arc<AtomicU64>);

impl Cell {
    pub fn add(&self, count: u64) {
        self.0.fetch_add(count, Relaxed);
    }

    pub fn set(&self, value: u64) {
        self.0.store(value, Relaxed);
    }

    pub fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }

    /// Adds the nanoseconds that `work` takes. The time is only reported, and never affects behaviour.
    pub fn timed<T>(&self, work: impl FnOnce() -> T) -> T {
        let start = Instant::now();
        let result = work();
        self.add(start.elapsed().as_nanos() as u64);
        result
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, schemars::JsonSchema, serde::Deserialize, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    Running,
    #[default]
    Waiting,
    Paused,
    Ended,
}

#[derive(Default)]
pub struct Stats {
    /// How log lines name the node.
    pub subject: Mutex<Subject>,
    series: Mutex<BTreeMap<(Metric, Labels), Cell>>,
    condition: Mutex<Condition>,
    is_tapped: AtomicBool,
    /// Newest first.
    recent_errors: Mutex<VecDeque<RecentError>>,
    attachment: Mutex<Option<Arc<dyn Any + Send + Sync>>>,
}

#[derive(Clone, Default)]
pub struct Subject {
    pub pipeline: String,
    pub operator: String,
}

#[derive(Default)]
struct Condition {
    status: Status,
    /// Why the engine cannot run the node.
    reason: Option<String>,
    /// The connector's latest error, and when it was reported.
    last_error: Option<(String, Instant)>,
    /// A failure that does not stop the connector's main work.
    side_error: Option<String>,
    warning: Option<String>,
    error_logged: Option<Instant>,
    backpressured_since: Option<Instant>,
    unsaved_since: Option<Instant>,
    /// When each of the batches that the node is working on began, oldest first. There is at most one for each thread.
    working_since: Vec<Instant>,
    /// Says which plugin has not returned from a call inside the daemon.
    hang: Option<String>,
    warned_kinds: Vec<WarningKind>,
    silent_input: Option<(NodeId, Partition)>,
}

/// Logs a line about a node, given its [`Stats`].
#[macro_export]
macro_rules! node_log {
    ($level:ident, $stats:expr, $($message:tt)*) => {{
        let subject = $stats.subject.lock().clone();
        $crate::node::stats::tracing::$level!(pipeline = %subject.pipeline, operator = %subject.operator, $($message)*)
    }};
}
pub use node_log;
#[doc(hidden)]
pub use tracing;

impl Stats {
    pub fn cell(&self, metric: Metric, labels: &[(&'static str, &str)]) -> Cell {
        let labels = labels.iter().map(|&(name, value)| (name, value.to_owned())).collect();
        self.series.lock().entry((metric, labels)).or_default().clone()
    }

    /// The count of events that were dropped for a reason. Call this before the first drop: a series that appears with
    /// a value above 0 shows no increase, so no alert would fire.
    pub fn dropped(&self, reason: &str) -> Cell {
        self.cell(DROPPED, &[("reason", reason)])
    }

    /// A value of the node type's own, which lives as long as the counters do. It is made at the first call.
    pub fn attach<T: Any + Default + Send + Sync>(&self) -> Arc<T> {
        let mut attachment = self.attachment.lock();
        let value: Arc<T> = attachment.take().and_then(|known| known.downcast().ok()).unwrap_or_default();
        *attachment = Some(value.clone());
        value
    }

    /// What [`Stats::attach`] has made, if anything.
    pub fn attachment<T: Any + Send + Sync>(&self) -> Option<Arc<T>> {
        self.attachment.lock().clone()?.downcast().ok()
    }

    /// Runs the node's work on one batch, so that [`Stats::stall`] can report it if it takes long.
    pub fn working<T>(&self, work: impl FnOnce() -> T) -> T {
        let start = Instant::now();
        self.condition.lock().working_since.push(start);
        let result = work();
        let starts = &mut self.condition.lock().working_since;
        if let Some(place) = starts.iter().position(|known| *known == start) {
            starts.remove(place);
        }
        result
    }

    /// Says for how long the node has been working on one batch, if that is long.
    pub fn stall(&self) -> Option<String> {
        let condition = self.condition.lock();
        if condition.hang.is_some() {
            return condition.hang.clone();
        }
        let elapsed = condition.working_since.first()?.elapsed();
        (elapsed >= STALLED_AFTER).then(|| {
            format!("it has been working on one batch for {}s, and `set` and reloads wait for it", elapsed.as_secs())
        })
    }

    /// Forgets the series of a metric whose first label `keep` does not accept.
    pub fn retain(&self, metric: Metric, keep: impl Fn(&str) -> bool) {
        self.series
            .lock()
            .retain(|(known, labels), _| *known != metric || labels.first().is_some_and(|(_, value)| keep(value)));
    }

    pub fn read(&self) -> Vec<(Metric, Labels, f64)> {
        let condition = self.condition.lock();
        let seconds = |since: Option<Instant>| since.map_or(0.0, |since| since.elapsed().as_secs_f64());
        let read = |((metric, labels), cell): (&(Metric, Labels), &Cell)| {
            let value = match *metric {
                BUSY | SINK_REQUEST_TIME => cell.get() as f64 / 1e9,
                BACKPRESSURE => cell.get() as f64 / 1e9 + seconds(condition.backpressured_since),
                CHECKPOINT_AGE => seconds(condition.unsaved_since),
                BUFFER_FILL | WATERMARK => cell.get() as f64 / 1e3,
                PLUGIN_GAUGE => f64::from_bits(cell.get()),
                _ => cell.get() as f64,
            };
            (*metric, labels.clone(), value)
        };
        self.series.lock().iter().map(read).collect()
    }

    pub fn status(&self) -> (Status, Option<String>) {
        let stall = self.stall();
        let condition = self.condition.lock();
        let errors = condition.last_error.iter().map(|(what, _)| what).chain(&condition.side_error).cloned();
        let error = || errors.reduce(|first, second| format!("{first}; {second}"));
        (condition.status, stall.or_else(|| condition.reason.clone()).or_else(error))
    }

    pub fn hang(&self) -> Option<String> {
        self.condition.lock().hang.clone()
    }

    pub fn set_hang(&self, hang: Option<String>) {
        self.condition.lock().hang = hang;
    }

    pub fn set_status(&self, status: Status, reason: Option<String>) {
        let mut condition = self.condition.lock();
        condition.status = status;
        condition.reason = reason;
    }

    /// The source, and the file or partition of it, whose silence holds the node's watermark back. Source 0 stands for rows
    /// that an operator makes.
    pub fn silent_input(&self) -> Option<(NodeId, Partition)> {
        self.condition.lock().silent_input.clone()
    }

    pub fn set_silent_input(&self, input: Option<(NodeId, Partition)>) {
        self.condition.lock().silent_input = input;
    }

    /// What `status` should say of a node that is not failing, as the rest of a sentence that starts with its name.
    pub fn warning(&self) -> Option<String> {
        self.condition.lock().warning.clone()
    }

    pub fn set_warning(&self, warning: Option<String>) {
        self.condition.lock().warning = warning;
    }

    pub fn note_error(&self, error: RecentError) {
        let mut recent = self.recent_errors.lock();
        recent.truncate(RecentError::KEPT - 1);
        recent.push_front(error);
    }

    /// Newest first.
    pub fn recent_errors(&self) -> Vec<RecentError> {
        self.recent_errors.lock().iter().cloned().collect()
    }

    /// The sum of a metric's series.
    pub fn total(&self, metric: Metric) -> u64 {
        self.series.lock().iter().filter(|((known, _), _)| *known == metric).map(|(_, cell)| cell.get()).sum()
    }

    pub fn is_tapped(&self) -> bool {
        self.is_tapped.load(Relaxed)
    }

    pub fn set_tapped(&self, is_tapped: bool) {
        self.is_tapped.store(is_tapped, Relaxed);
    }

    /// Whether a source is waiting for room, or a sink's buffer is full.
    pub fn is_backpressured(&self) -> bool {
        self.condition.lock().backpressured_since.is_some()
    }

    pub fn set_backpressured(&self, is_backpressured: bool) {
        let mut condition = self.condition.lock();
        let since = std::mem::replace(&mut condition.backpressured_since, is_backpressured.then(Instant::now));
        self.cell(BACKPRESSURE, &[]).add(since.map_or(0, |since| since.elapsed().as_nanos() as u64));
    }

    /// Says since when some change has waited for a checkpoint.
    pub fn set_unsaved_since(&self, since: Option<Instant>) {
        self.condition.lock().unsaved_since = since;
    }

    /// Reports a failed attempt that will be repeated. It shows in the status, and is logged at a limited rate.
    pub fn report_error(&self, what: impl std::fmt::Display) {
        self.cell(CONNECTOR_ERRORS, &[]).add(1);
        self.show_error(what.to_string());
        if self.may_log_error() {
            node_log!(warn, self, "{what}");
        }
    }

    /// Reports or clears a failure beside the connector's main work. It is kept apart from that work's errors.
    pub fn set_side_error(&self, what: Option<String>) {
        if let Some(what) = &what {
            self.cell(CONNECTOR_ERRORS, &[]).add(1);
            if self.may_log_error() {
                node_log!(warn, self, "{what}");
            }
        }
        self.condition.lock().side_error = what;
    }

    /// Shows an error in the status, without counting or logging it.
    pub fn show_error(&self, what: String) {
        self.condition.lock().last_error = Some((what, Instant::now()));
    }

    pub fn warn_once(&self, InputWarning { kind, message }: InputWarning) {
        let mut condition = self.condition.lock();
        if !condition.warned_kinds.contains(&kind) {
            condition.warned_kinds.push(kind);
            drop(condition);
            node_log!(warn, self, "{message}");
        }
    }

    /// Limits the rate of error logs: returns true at most once in ten seconds.
    pub fn may_log_error(&self) -> bool {
        let logged = &mut self.condition.lock().error_logged;
        let is_due = logged.is_none_or(|logged| logged.elapsed() > Duration::from_secs(10));
        if is_due {
            *logged = Some(Instant::now());
        }
        is_due
    }

    pub fn clear_error(&self) {
        self.clear_error_after(Duration::ZERO);
    }

    /// Clears the reported error if none has been reported for this long.
    pub fn clear_error_after(&self, quiet: Duration) {
        self.condition.lock().last_error.take_if(|(_, since)| since.elapsed() >= quiet);
    }
}
