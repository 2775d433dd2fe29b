//! One partition's state, and what waits to be committed for it.

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;

use super::records::{Changes, NodeState};
use crate::node::ChunkNumber;

/// A moment at which every event up to a chunk, and none after it, had been through all operators and sinks.
#[derive(Clone, Default)]
pub struct Cut {
    /// Counts from 1.
    pub number: u64,
    pub chunk: ChunkNumber,
    /// The sequence number of the first change after the cut.
    pub(super) sequence: u64,
    /// The position of each exactly-once sink.
    pub(super) sinks: BTreeMap<String, u64>,
}

pub(super) struct Output {
    pub sequence: u64,
    pub sink: Arc<str>,
    /// The sink's position after it.
    pub position: u64,
    pub records: Vec<u8>,
}

#[derive(Default)]
pub(super) struct Uncommitted {
    pub changes: VecDeque<(u64, Changes)>,
    pub outputs: Vec<Output>,
    pub bytes: usize,
}

pub struct Lease {
    /// Random, so that no batch which was stored before a restart can have it.
    pub id: u64,
    pub(super) partition: i32,
    /// By the operators' names.
    pub(super) states: Mutex<BTreeMap<String, NodeState>>,
    pub(super) uncommitted: Mutex<Uncommitted>,
    pub(super) failure: OnceLock<String>,
}

impl Lease {
    pub fn uncommitted_bytes(&self) -> usize {
        self.uncommitted.lock().bytes
    }

    /// Why nothing more may be committed under this lease.
    pub fn failure(&self) -> Option<String> {
        self.failure.get().cloned()
    }

    /// Takes out the changes of state and the sinks' records that a cut covers.
    pub fn take_covered(&self, cut: &Cut) -> (Vec<Changes>, Vec<Vec<u8>>) {
        let mut own = self.uncommitted.lock();
        let covered = std::iter::from_fn(|| own.changes.pop_front_if(|(sequence, _)| *sequence < cut.sequence));
        let changes: Vec<_> = covered.map(|(_, changes)| changes).collect();
        // A sink that the cut does not list was removed before it, or added after it.
        let is_covered = |output: &mut Output| {
            cut.sinks.get(&*output.sink).map_or(output.sequence < cut.sequence, |&end| output.position <= end)
        };
        let outputs: Vec<_> = own.outputs.extract_if(.., is_covered).map(|output| output.records).collect();
        own.bytes -= changes.iter().map(Changes::size).chain(outputs.iter().map(Vec::len)).sum::<usize>();
        (changes, outputs)
    }
}
