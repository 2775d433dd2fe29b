//! The daemon's pool of memory for keyed state, and the two threads that move state to disk and merge it there.

use std::sync::mpsc::{self, Receiver, SyncSender};
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use headgate_state::Pool;

use crate::threads::spawn;

const SPILL_RETRY_INTERVAL: Duration = Duration::from_secs(1);
/// No event waits for a merge, and each attempt may fill the disk for a moment.
const MERGE_RETRY_INTERVAL: Duration = Duration::from_secs(30);
const LOG_INTERVAL: Duration = Duration::from_secs(60);

/// The threads start when they first have work, and end with the pool.
pub(crate) fn start(limit: usize) -> Arc<Pool> {
    Arc::new_cyclic(|pool: &Weak<Pool>| {
        let (pool, threads) = (pool.clone(), OnceLock::new());
        Pool::new(limit, move || {
            for thread in threads.get_or_init(|| start_threads(&pool)) {
                let _ = thread.try_send(());
            }
        })
    })
}

fn start_threads(pool: &Weak<Pool>) -> [SyncSender<()>; 2] {
    let ((spill, spills), (merge, merges)) = (mpsc::sync_channel(1), mpsc::sync_channel(1));
    let (spilled_pool, merged_pool, after_spill) = (pool.clone(), pool.clone(), merge.clone());
    spawn("state-spill", move || {
        serve(&spills, &spilled_pool, SPILL_RETRY_INTERVAL, |pool| {
            pool.spill().inspect(|_| _ = after_spill.try_send(()))
        });
    });
    spawn("state-merge", move || serve(&merges, &merged_pool, MERGE_RETRY_INTERVAL, Pool::merge));
    [spill, merge]
}

fn serve(
    calls: &Receiver<()>,
    pool: &Weak<Pool>,
    retry_interval: Duration,
    step: impl Fn(&Pool) -> Result<bool, String>,
) {
    while calls.recv().is_ok() {
        let mut failures = 0_u64;
        loop {
            match pool.upgrade().map_or(Ok(false), |pool| step(&pool)) {
                Ok(true) => {}
                Ok(false) => break,
                Err(why) => {
                    if failures.is_multiple_of(LOG_INTERVAL.as_secs() / retry_interval.as_secs()) {
                        tracing::warn!("{why}");
                    }
                    failures += 1;
                    std::thread::sleep(retry_interval);
                }
            }
        }
    }
}
