//! A plugin version with options that it has accepted, from which instances are made in workers.

use std::sync::Arc;

use headgate_model::node::{NodeShape, Stats};

use super::launcher::Launcher;
use super::protocol::Reports;
use crate::session;

#[derive(Clone)]
pub(crate) struct Remote {
    pub launcher: Arc<Launcher>,
    pub options: Arc<[u8]>,
    pub shape: Arc<NodeShape>,
    pub stats: Arc<Stats>,
}

impl Remote {
    /// Passes a worker's log lines and counts on to the node.
    pub(super) fn publish(&self, Reports { logs, counts }: &Reports) {
        for (level, message) in logs {
            session::log(&self.stats, *level, message);
        }
        for (name, amount) in counts {
            if let Ok(cell) = session::counter(&self.stats, name) {
                cell.add(*amount);
            }
        }
    }
}
