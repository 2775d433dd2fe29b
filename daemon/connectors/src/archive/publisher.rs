//! Publishes committed files, each until it succeeds.

use std::io;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use super::content;
use super::file::{Address, ClosedFile};
use super::folder::Folder;
use super::record::State;
use super::s3::Prefix;
use super::target::{MayContinue, Target};
use crate::POLL_INTERVAL;
use crate::s3::Bucket;
use crate::segment_log::Segments;
use headgate_model::node::stats::{self, node_log};
use headgate_model::node::{Backoff, Stats};

const MAX_BACKOFF: Duration = Duration::from_secs(10);
/// A file that was opened before `to` changed goes to the new target after this many failures of its own.
const ATTEMPTS_AT_OLD_TARGET: u32 = 3;

/// What the publishers of one run share.
pub struct Shared<'a> {
    pub to: &'a Address,
    pub s3: Option<&'a Bucket>,
    /// Somebody is waiting for the run, and can mend a fault of a folder.
    pub is_finite: bool,
    pub stats: &'a Stats,
    /// Whether a new attempt may begin.
    pub is_running: MayContinue<'a>,
    /// Whether an attempt that has begun may go on.
    pub may_finish: MayContinue<'a>,
    /// How many publishers have failed at their last attempt.
    pub failing: AtomicUsize,
}

pub enum Outcome {
    Published,
    /// The sink is stopping, and its next run finds the file in the log.
    Stopped,
    Failed(String),
}

pub struct Publisher<'a> {
    shared: &'a Shared<'a>,
    /// The target that was used last, which keeps its connection.
    target: Option<(Address, Box<dyn Target + 'a>)>,
    is_failing: bool,
}

impl<'a> Publisher<'a> {
    pub fn new(shared: &'a Shared<'a>) -> Publisher<'a> {
        Publisher { shared, target: None, is_failing: false }
    }

    pub fn publish(&mut self, closed: &mut ClosedFile, segments: &Segments) -> Outcome {
        let (shared, mut backoff, mut failures) = (self.shared, Backoff::up_to(MAX_BACKOFF), 0);
        while (shared.is_running)() {
            let (own, began) = (closed.file.settings.clone(), Instant::now());
            let is_old = closed.state != State::Redirected && !is_same_place(&own.to, shared.to);
            let result = if is_old && (failures >= ATTEMPTS_AT_OLD_TARGET || !self.can_reach(&own.to)) {
                self.redirect(closed, segments)
            } else {
                let to = if is_old { &own.to } else { shared.to };
                self.target(to).and_then(|target| attempt(target, closed, segments, shared.stats))
            };
            if result.is_err() && !(shared.may_finish)() {
                break;
            }
            self.count(result.is_ok(), failures > 0, began.elapsed());
            match result {
                Ok(()) => return Outcome::Published,
                Err(why) if shared.is_finite && !is_old && matches!(shared.to, Address::Folder(_)) => {
                    return Outcome::Failed(why);
                }
                Err(why) => shared.stats.report_error(why),
            }
            failures += 1;
            let retry_at = Instant::now() + backoff.step();
            while Instant::now() < retry_at && (shared.is_running)() {
                std::thread::sleep(POLL_INTERVAL.min(retry_at.saturating_duration_since(Instant::now())));
            }
        }
        Outcome::Stopped
    }

    /// Keys are never stored, so a bucket can be reached only with the present `s3` options, and on their server.
    fn can_reach(&self, address: &Address) -> bool {
        match address {
            Address::Folder(_) => true,
            Address::S3 { endpoint, .. } => self.shared.s3.is_some_and(|s3| s3.endpoint() == endpoint.as_deref()),
        }
    }

    /// Gives up on the target that the file was opened for, unless that turns out to have it.
    fn redirect(&mut self, closed: &mut ClosedFile, segments: &Segments) -> Result<(), String> {
        let (shared, own, path) = (self.shared, closed.file.settings.clone(), closed.path());
        let is_there = match closed.state {
            State::Waiting => Some(false),
            _ if self.can_reach(&own.to) => self.target(&own.to).and_then(|target| target.has(&path)).unwrap_or(None),
            _ => None,
        };
        match is_there {
            Some(true) => return mark(closed, segments, State::Published),
            None if !(shared.is_running)() => return Err("the sink is stopping".into()),
            None => {
                let why = "but the old destination cannot be asked whether it has stored the file, so both may have it";
                node_log!(warn, shared.stats, "{path} goes to the new `to` in place of the old one, {why}");
            }
            Some(false) if shared.stats.may_log_error() => {
                node_log!(warn, shared.stats, "{path} goes to the new `to`, since the old one does not take it");
            }
            Some(false) => {}
        }
        mark(closed, segments, State::Redirected)?;
        attempt(self.target(shared.to)?, closed, segments, shared.stats)
    }

    fn target(&mut self, address: &Address) -> Result<&dyn Target, String> {
        let Shared { s3, may_finish, .. } = *self.shared;
        let known = match self.target.take().filter(|(known, _)| known == address) {
            Some(known) => known,
            None => {
                let target: Box<dyn Target> = match address {
                    Address::Folder(root) => Box::new(Folder { root: root.clone(), may_continue: may_finish }),
                    Address::S3 { url, .. } => {
                        Box::new(Prefix::connect(url, s3.ok_or("`s3` is not set")?, may_finish)?)
                    }
                };
                (address.clone(), target)
            }
        };
        Ok(&*self.target.insert(known).1)
    }

    /// Counts an attempt, and clears the node's error once no publisher is failing.
    fn count(&mut self, is_stored: bool, is_retry: bool, time: Duration) {
        let Shared { stats, failing, .. } = self.shared;
        stats.cell(stats::SINK_REQUESTS, &[("outcome", if is_stored { "stored" } else { "failed" })]).add(1);
        stats.cell(stats::SINK_RETRIES, &[]).add(is_retry.into());
        stats.cell(stats::SINK_REQUEST_TIME, &[]).add(time.as_nanos() as u64);
        match (std::mem::replace(&mut self.is_failing, !is_stored), is_stored) {
            (false, false) => _ = failing.fetch_add(1, Relaxed),
            (true, true) => _ = failing.fetch_sub(1, Relaxed),
            _ => {}
        }
        if failing.load(Relaxed) == 0 {
            stats.clear_error();
        }
    }
}

/// A change of `s3` alone gives the same bucket a new route, so its files follow at once.
fn is_same_place(one: &Address, other: &Address) -> bool {
    match (one, other) {
        (Address::S3 { url: one, .. }, Address::S3 { url: other, .. }) => one == other,
        _ => one == other,
    }
}

/// Tries once to publish a file. Nothing else has its name, so if the target has that name, an earlier attempt worked.
pub fn attempt(target: &dyn Target, closed: &mut ClosedFile, segments: &Segments, stats: &Stats) -> Result<(), String> {
    let path = closed.path();
    if closed.state == State::Waiting {
        mark(closed, segments, State::Attempted)?;
    } else if target.has(&path)? == Some(true) {
        return mark(closed, segments, State::Published);
    }
    let mut lost = 0;
    let size = target.put(&path, &mut |out| content::write(&closed.file, segments, out).map(|events| lost = events))?;
    stats.cell(stats::SINK_REQUEST_BYTES, &[]).add(size);
    if lost > 0 {
        stats.dropped("damaged").add(lost as u64);
        node_log!(error, stats, "{path} lacks {lost} events, because their records in the spool are damaged");
    }
    mark(closed, segments, State::Published)
}

fn mark(closed: &mut ClosedFile, segments: &Segments, state: State) -> Result<(), String> {
    let explain = |error: io::Error| format!("cannot write to the spool: {error}");
    segments.overwrite(closed.closed_at, state as u8).map_err(explain)?;
    closed.state = state;
    Ok(())
}
