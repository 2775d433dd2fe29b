//! The order of the faults of a run.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

pub struct Schedule<F> {
    pub rng: fastrand::Rng,
    pub faults: Vec<F>,
    seed: u64,
}

impl<F: Copy + Debug + Ord> Schedule<F> {
    /// The kinds are shuffled and then all played, again and again, so that even a short run has every kind.
    pub fn new(kinds: &[F], default_rounds: usize) -> Schedule<F> {
        let setting = |name, default| std::env::var(name).map_or(default, |text: String| text.parse().unwrap());
        let (count, seed) = (setting("FAULTS", default_rounds * kinds.len()), setting("SEED", 1) as u64);
        let (mut rng, mut faults) = (fastrand::Rng::with_seed(seed), Vec::new());
        while faults.len() < count {
            let mut round = kinds.to_vec();
            rng.shuffle(&mut round);
            faults.extend(round);
        }
        faults.truncate(count);
        Schedule { rng, faults, seed }
    }

    pub fn summary(&self) -> String {
        let mut counts = BTreeMap::new();
        for fault in &self.faults {
            *counts.entry(fault).or_insert(0) += 1;
        }
        format!("seed {}: {} faults {counts:?}", self.seed, self.faults.len())
    }
}

/// Ends the threads that write events, also if the test fails.
pub struct SetOnDrop<'a>(pub &'a AtomicBool);

impl Drop for SetOnDrop<'_> {
    fn drop(&mut self) {
        self.0.store(true, SeqCst);
    }
}
