//! The threads that run the parallel stages of all pipelines.

use std::sync::{Arc, OnceLock, mpsc};

use parking_lot::Mutex;

type Work = Box<dyn FnOnce() + Send>;

pub(crate) struct Workers {
    pub count: usize,
    /// Bounded by the pipelines, which each keep only a few jobs out. The threads start with the first job.
    queue: OnceLock<mpsc::Sender<Work>>,
}

impl Workers {
    pub fn new(count: usize) -> Workers {
        Workers { count, queue: OnceLock::new() }
    }

    pub fn run(&self, work: impl FnOnce() + Send + 'static) {
        let start = || {
            let (sender, receiver) = mpsc::channel::<Work>();
            let receiver = Arc::new(Mutex::new(receiver));
            for receiver in std::iter::repeat_n(receiver, self.count) {
                crate::threads::spawn("worker", move || {
                    // The lock is released before the work runs.
                    let next = || receiver.lock().recv().ok();
                    while let Some(work) = next() {
                        work();
                    }
                });
            }
            sender
        };
        let _ = self.queue.get_or_init(start).send(Box::new(work));
    }
}
