//! Forks a pipeline's state for a candidate.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use headgate_engine::{Fork, ShadowPlan};
use parking_lot::Mutex;
use serde_json::Value;

use super::handle::{HAS_CLOSED, Handle};
use super::shadow_feed::ShadowFeed;
use super::shared::Shared;

/// The operators that are to be forked take no events while one of them is not ready, so this wait is short.
const FORK_TIMEOUT: Duration = Duration::from_secs(10);
const POLL_INTERVAL: Duration = Duration::from_millis(1);

/// The right to fork a pipeline. A candidate's thread holds it, so candidates that hang cannot pile up.
pub(crate) struct CandidateTurn(Arc<Shared>);

impl Drop for CandidateTurn {
    fn drop(&mut self) {
        self.0.has_candidate.store(false, SeqCst);
    }
}

impl Handle {
    pub(crate) fn candidate_turn(&self) -> Result<CandidateTurn, String> {
        if self.shared().has_candidate.swap(true, SeqCst) {
            return Err(
                "another candidate is running beside this pipeline, for `headgate shadow` or `headgate diff`; \
                try again when it has ended"
                    .into(),
            );
        }
        Ok(CandidateTurn(self.shared().clone()))
    }

    /// The report of the last shadow run, as the API gives it.
    pub fn last_shadow(&self) -> &Mutex<Option<Value>> {
        &self.shared().last_shadow
    }

    /// From the fork on, `feed` gets what happens to the live nodes. The caller must have the turn.
    pub(crate) fn fork(&self, plan: &Arc<ShadowPlan>, feed: &Arc<ShadowFeed>) -> Result<Fork, String> {
        let began = Instant::now();
        loop {
            let (plan, feed, is_last_try) = (plan.clone(), feed.clone(), began.elapsed() > FORK_TIMEOUT);
            let forking = self.ask(move |pipeline, now, threads| {
                // The engine may not have noticed yet that the run before has ended, and would end this one with it.
                if threads.shadow_feed.take().is_some() {
                    pipeline.engine_mut().stop_shadow();
                }
                let outcome = match pipeline.engine_mut().poll_fork(&plan, now.wall) {
                    Ok(None) if is_last_try => {
                        Err("an operator is still busy after 10 seconds; try again later".into())
                    }
                    outcome => outcome,
                };
                match &outcome {
                    Ok(Some(_)) => threads.shadow_feed = Some(feed),
                    Ok(None) => {}
                    Err(_) => pipeline.engine_mut().stop_shadow(),
                }
                outcome
            });
            match forking.recv().map_err(|_| HAS_CLOSED)?? {
                Some(fork) => return Ok(fork),
                None => std::thread::sleep(POLL_INTERVAL),
            }
        }
    }
}
