//! The thread that a candidate runs on, and the limits that it runs under.

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, mpsc};
use std::task::{Wake, Waker};
use std::thread::{self, Thread};
use std::time::Duration;

use headgate_engine::{CandidateHost, ShadowPlan};
use headgate_model::node::{Deadline, stats};

use crate::threads::{CANDIDATE_THREAD, spawn};

/// A candidate that takes longer for one batch has failed.
pub(super) const BATCH_TIMEOUT: Duration = Duration::from_secs(10);

struct Unparker(Thread);

impl Wake for Unparker {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}

pub(super) struct Host {
    plan: Arc<ShadowPlan>,
    waker: Waker,
    deadline: Cell<Option<Deadline>>,
}

impl Host {
    /// Runs `work` on a thread whose panic ends only the work.
    pub fn run<T: Send + 'static>(
        plan: Arc<ShadowPlan>,
        work: impl FnOnce(&Host) -> T + Send + 'static,
    ) -> mpsc::Receiver<T> {
        let (reply, outcome) = mpsc::channel();
        spawn(CANDIDATE_THREAD, move || {
            let host = Host { plan, waker: Arc::new(Unparker(thread::current())).into(), deadline: Cell::new(None) };
            if let Ok(done) = catch_unwind(AssertUnwindSafe(|| work(&host))) {
                let _ = reply.send(done);
            }
        });
        outcome
    }

    pub fn begin_batch(&self) {
        self.deadline.set(Deadline::after(BATCH_TIMEOUT));
        Deadline::set_for_thread(self.deadline.get());
    }

    /// A live node would get a new worker, but a candidate that crashes has shown what it is.
    pub fn check_workers(&self) -> Result<(), String> {
        let Some(node) = self.plan.members().find(|node| node.stats().total(stats::WORKER_CRASHES) > 0) else {
            return Ok(());
        };
        Err(format!(
            "the worker process of the plugin node `{}` has died or hung; the daemon's log has the \
            details",
            node.config_name()
        ))
    }
}

impl CandidateHost for Host {
    fn waker(&self) -> &Waker {
        &self.waker
    }

    fn wait(&self) {
        thread::park_timeout(Duration::from_millis(10));
    }

    fn check(&self) -> Result<(), String> {
        match self.deadline.get() {
            Some(deadline) if deadline.has_passed() => Err("it took more than 10 seconds for one batch".into()),
            _ => Ok(()),
        }
    }
}
