//! The `err` events that are on their way into the store.
//!
//! Events flow on while the disk is full. Those that fail meanwhile wait here until a checkpoint fits, since that
//! checkpoint acknowledges them and they could then no longer be replayed.

use std::collections::VecDeque;
use std::sync::Arc;

use crate::store::{KeptErrors, Store};
use headgate_model::node::{NodeId, Stats};

const MAX_WAITING_BYTES: usize = 64 << 20;

pub(super) struct Failed {
    pub node: NodeId,
    pub errors: KeptErrors,
    /// The memory that the events take.
    pub weight: usize,
    pub stats: Arc<Stats>,
    /// The port has no link, so the events are dropped if they are not kept.
    pub is_only_copy: bool,
}

#[derive(Default)]
pub(super) struct ErrorQueue {
    waiting: VecDeque<Failed>,
    weight: usize,
}

impl ErrorQueue {
    pub fn push(&mut self, failed: Failed, store: &Store) {
        self.weight += failed.weight;
        self.waiting.push_back(failed);
        self.write(store);
        self.drop_down_to(MAX_WAITING_BYTES);
    }

    /// Stores the oldest events, as far as they fit.
    pub fn write(&mut self, store: &Store) {
        while let Some(failed) = self.waiting.front() {
            if let Err(why) = store.keep_errors(failed.node, &failed.errors) {
                return failed.stats.report_error(format!("`err` events cannot be kept: {why}"));
            }
            self.weight -= failed.weight;
            self.waiting.pop_front();
        }
    }

    /// Gives up the oldest events.
    pub fn drop_down_to(&mut self, weight: usize) {
        while self.weight > weight
            && let Some(failed) = self.waiting.pop_front()
        {
            self.weight -= failed.weight;
            if failed.is_only_copy {
                failed.stats.dropped("unlinked_err").add(failed.errors.each().count() as u64);
            }
        }
    }
}
