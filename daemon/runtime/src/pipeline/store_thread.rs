//! The thread that does all of a pipeline's writing to its store, in order, so that the engine never waits for the disk.

use std::sync::{Arc, OnceLock, mpsc};

use crate::store::Store;
use crate::threads::spawn;

type Job = Box<dyn FnOnce(&Store) + Send>;

pub(super) struct StoreThread {
    store: Arc<Store>,
    /// The engine bounds what it asks for. The thread starts with the first job.
    jobs: OnceLock<mpsc::Sender<Job>>,
}

impl StoreThread {
    pub fn new(store: Arc<Store>) -> StoreThread {
        StoreThread { store, jobs: OnceLock::new() }
    }

    pub fn run(&self, job: impl FnOnce(&Store) + Send + 'static) {
        let start = || {
            let ((sender, jobs), store) = (mpsc::channel(), Arc::downgrade(&self.store));
            spawn("store", move || {
                let mut may_have_garbage = false;
                // Cleaning up takes turns with the jobs, and goes on while there are none.
                while let Ok(job) = next(&jobs, may_have_garbage)
                    && let Some(store) = store.upgrade()
                {
                    if let Some(job) = job {
                        job(&store);
                    }
                    // A step that fails is tried again after the next job.
                    may_have_garbage = store.clean_up().unwrap_or(false);
                }
            });
            sender
        };
        let _ = self.jobs.get_or_init(start).send(Box::new(job));
    }

    /// Runs a job after those before it, and waits for its result.
    pub fn wait_for<T: Send + 'static>(
        &self,
        job: impl FnOnce(&Store) -> Result<T, String> + Send + 'static,
    ) -> Result<T, String> {
        let (reply, result) = mpsc::channel();
        self.run(move |store| drop(reply.send(job(store))));
        result.recv().map_err(|_| "the store's thread has ended")?
    }
}

/// Waits for the next job, unless there is other work to do meanwhile.
fn next(jobs: &mpsc::Receiver<Job>, has_other_work: bool) -> Result<Option<Job>, mpsc::RecvError> {
    if has_other_work { Ok(jobs.try_recv().ok()) } else { jobs.recv().map(Some) }
}
