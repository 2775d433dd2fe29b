//! Follows files as they grow, appear, move, shrink and go.
//!
//! A *log* is a name that the options match. Rotation puts one file after another under that name, and these are the log's
//! *generations*. A generation is recognised by its inode together with its content, so it is found again after it has
//! been renamed, copied or compressed.
//!
//! A log is in one of two states. While it is *settled*, its generations are read from the oldest to the newest. Any sign
//! of a rotation makes it *unsettled*, and nothing of it is read until `survey` has taken a consistent look at its folder
//! and `admit` has matched the files there with the known positions.
//!
//! [`follower::Follower`] does no I/O of its own, and is given the time. This file runs it on a thread.

mod admit;
mod changes;
mod copies;
mod follower;
mod gaps;
mod generation;
mod logs;
#[cfg(test)]
mod simulation;
mod survey;

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::config::SourceConfig;
use changes::Changes;
use follower::Follower;
use headgate_model::node::{Room, SourceContext};

/// Scans also come unasked, for file systems that send no notifications.
const IDLE_SCAN_INTERVAL: Duration = Duration::from_millis(500);
const MAX_IDLE_SCAN_INTERVAL: Duration = Duration::from_secs(60);
const BUSY_SCAN_INTERVAL: Duration = Duration::from_millis(20);
const MAX_BUSY_SCAN_INTERVAL: Duration = Duration::from_secs(1);
/// A full pipeline is waited for in steps of this, so that new files are opened before rotation deletes them.
const MAX_WAIT_FOR_ROOM: Duration = Duration::from_millis(50);

/// The longer a scan takes, the less often it comes, so that many idle files cost little.
fn scan_interval(is_asked_for: bool, cost: Duration) -> Duration {
    if is_asked_for {
        (3 * cost).clamp(BUSY_SCAN_INTERVAL, MAX_BUSY_SCAN_INTERVAL)
    } else {
        (200 * cost).clamp(IDLE_SCAN_INTERVAL, MAX_IDLE_SCAN_INTERVAL)
    }
}

pub(super) fn run(config: &SourceConfig, context: &Arc<dyn SourceContext>) -> Result<(), String> {
    let mut follower = Follower::new(config, &**context)?;
    let mut changes = Changes::new(context);
    let began = Instant::now();
    let mut last_scan_at = None;
    // The lesser of the last two counts, since a busy machine can delay any one scan.
    let mut scan_costs = [Duration::ZERO; 2];
    let mut has_new_names = false;
    loop {
        let noticed = changes.take();
        has_new_names |= noticed.anything;
        for path in &noticed.written {
            follower.notice_write(path);
        }
        let now = began.elapsed();
        let is_asked_for = has_new_names || follower.needs_scan();
        let scan_at =
            last_scan_at.map_or(now, |last| last + scan_interval(is_asked_for, scan_costs[0].min(scan_costs[1])));
        if scan_at <= now {
            follower.scan(now);
            // What has changed in a folder before it was watched is found by another scan.
            has_new_names = changes.watch(follower.folders());
            last_scan_at = Some(began.elapsed());
            scan_costs = [scan_costs[1], began.elapsed() - now];
            continue;
        }
        let pause = follower.poll_timers(now).map_or(scan_at, |due| due.min(scan_at)).saturating_sub(now);
        let room = if follower.has_work() {
            context.room(pause.min(MAX_WAIT_FOR_ROOM))
        } else if context.sleep(pause) {
            continue;
        } else {
            Room::Stop
        };
        match room {
            Room::Free => follower.work(began.elapsed()),
            Room::Full => {}
            Room::Stop => {
                follower.stop();
                return Ok(());
            }
        }
    }
}
