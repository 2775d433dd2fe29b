//! The tag that travels with every batch, by which a checkpoint knows what it must wait for.

use std::collections::BTreeSet;
use std::sync::Arc;

use headgate_model::node::{Epoch, NodeId};

/// Stands in the sources of a batch that no source caused, such as a report, or whose sources a restart has forgotten.
pub(crate) const NO_SOURCE: NodeId = 0;

/// Where a batch stems from. What a node makes from a batch inherits its origin, so the origin stays true however the
/// graph changes while the batch waits.
#[derive(Clone)]
pub(crate) struct Origin {
    epoch: Epoch,
    /// Never empty.
    sources: Arc<[NodeId]>,
}

impl Origin {
    pub fn new(epoch: Epoch, sources: &Arc<[NodeId]>) -> Origin {
        if sources.is_empty() { Origin::without_source(epoch) } else { Origin { epoch, sources: sources.clone() } }
    }

    pub fn without_source(epoch: Epoch) -> Origin {
        Origin { epoch, sources: Arc::new([NO_SOURCE]) }
    }

    pub fn epoch(&self) -> Epoch {
        self.epoch
    }

    pub fn sources(&self) -> &[NodeId] {
        &self.sources
    }

    pub fn in_epoch(&self, epoch: Epoch) -> Origin {
        Origin { epoch, sources: self.sources.clone() }
    }

    /// The origin of something that was made from two batches.
    pub fn merge(self, other: Origin) -> Origin {
        let epoch = self.epoch.min(other.epoch);
        if self.sources == other.sources {
            return Origin { epoch, ..self };
        }
        let sources: BTreeSet<_> = self.sources.iter().chain(other.sources()).copied().collect();
        Origin { epoch, sources: sources.into_iter().collect() }
    }
}
