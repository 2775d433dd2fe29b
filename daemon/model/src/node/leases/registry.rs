//! The leases of one source. The source, the operators and sinks behind it, and the engine all share this.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};

use parking_lot::Mutex;

use super::lease::{Cut, Lease, Output};
use super::records::{Changes, RestoredState};
use crate::node::ChunkNumber;

/// The reason under which events of a lease that has ended are dropped. The partition's next owner reads them again.
pub const PARTITION_MOVED: &str = "partition_moved";

#[derive(Default)]
pub struct Leases {
    /// The partitions that the group has given to this daemon, each with the operators that were reset while it had no
    /// lease. This is locked before `held`.
    assigned: Mutex<BTreeMap<i32, Vec<String>>>,
    /// The operators that have run in this daemon. One that merely starts without state resets nothing.
    operators: Mutex<BTreeSet<String>>,
    held: Mutex<Vec<Arc<Lease>>>,
    /// Changes whenever `held` does.
    generation: AtomicU64,
    /// Numbers the changes and outputs of all leases.
    sequence: AtomicU64,
    cut: Mutex<Cut>,
    must_drain: AtomicBool,
}

impl Leases {
    pub fn assign(&self, partition: i32) {
        self.assigned.lock().insert(partition, Vec::new());
    }

    pub fn unassign(&self, partition: i32) {
        self.assigned.lock().remove(&partition);
    }

    pub fn grant(&self, partition: i32, state: RestoredState) -> Arc<Lease> {
        let (states, uncommitted, failure) = (Mutex::new(state.into_nodes()), Default::default(), Default::default());
        let lease = Arc::new(Lease { id: fastrand::u64(1..), partition, states, uncommitted, failure });
        let mut assigned = self.assigned.lock();
        self.clear(&lease, &assigned.get_mut(&partition).map(std::mem::take).unwrap_or_default());
        self.held.lock().push(lease.clone());
        self.generation.fetch_add(1, SeqCst);
        lease
    }

    pub fn revoke(&self, lease: &Lease) {
        self.held.lock().retain(|held| held.id != lease.id);
        self.generation.fetch_add(1, SeqCst);
    }

    pub fn get(&self, id: u64) -> Option<Arc<Lease>> {
        self.held.lock().iter().find(|lease| lease.id == id).cloned()
    }

    pub(super) fn held(&self) -> Vec<Arc<Lease>> {
        self.held.lock().clone()
    }

    pub(super) fn generation(&self) -> u64 {
        self.generation.load(SeqCst)
    }

    pub(super) fn add_changes(&self, lease: &Lease, changes: Changes) {
        if changes.size() > 0 {
            let mut own = lease.uncommitted.lock();
            own.bytes += changes.size();
            own.changes.push_back((self.sequence.fetch_add(1, SeqCst), changes));
        }
    }

    /// `position` is the sink's after these records.
    pub fn add_output(&self, lease: &Lease, sink: &Arc<str>, position: u64, records: Vec<u8>) {
        let mut own = lease.uncommitted.lock();
        own.bytes += records.len();
        own.outputs.push(Output {
            sequence: self.sequence.fetch_add(1, SeqCst),
            sink: sink.clone(),
            position,
            records,
        });
    }

    /// Forgets what a sink has staged past a position, since it gets those events again.
    pub fn discard_output(&self, sink: &str, position: u64) {
        for lease in self.held() {
            let mut own = lease.uncommitted.lock();
            let discarded = own.outputs.extract_if(.., |output| *output.sink == *sink && output.position > position);
            own.bytes -= discarded.map(|output| output.records.len()).sum::<usize>();
        }
    }

    pub(super) fn add_operator(&self, name: &str) {
        self.operators.lock().insert(name.into());
    }

    /// Deletes the state of the chosen operators in this daemon's partitions, also in those that are still being restored.
    pub fn reset(&self, is_chosen: impl Fn(&str) -> bool) {
        let names: Vec<_> = self.operators.lock().extract_if(.., |name| is_chosen(name)).collect();
        let mut assigned = self.assigned.lock();
        let held = self.held();
        for lease in &held {
            self.clear(lease, &names);
        }
        for (partition, pending) in assigned.iter_mut() {
            if held.iter().all(|lease| lease.partition != *partition) {
                pending.extend_from_slice(&names);
            }
        }
    }

    fn clear(&self, lease: &Lease, names: &[String]) {
        for (name, mut state) in lease.states.lock().extract_if(.., |name, _| names.contains(name)) {
            state.shard.with(|tables| {
                tables.start_journal();
                tables.clear();
            });
            state.owner = None;
            self.add_changes(lease, state.take_changes(&name, |_, _| {}));
        }
    }

    /// The engine reads this at a cut, once the operators have saved.
    pub fn sequence(&self) -> u64 {
        self.sequence.load(SeqCst)
    }

    /// The checkpoint of a cut is stored, and had no events in any buffer.
    pub fn publish(&self, chunk: ChunkNumber, sequence: u64, sinks: BTreeMap<String, u64>) {
        let mut cut = self.cut.lock();
        *cut = Cut { number: cut.number + 1, chunk, sequence, sinks };
        self.must_drain.store(false, SeqCst);
    }

    /// A checkpoint had events in a buffer, where another daemon could not get them. The source then pauses until one has not.
    pub fn request_drain(&self) {
        self.must_drain.store(true, SeqCst);
    }

    pub fn must_drain(&self) -> bool {
        self.must_drain.load(SeqCst)
    }

    /// The last cut, if it is later than the one with this number.
    pub fn cut_after(&self, number: u64) -> Option<Cut> {
        let cut = self.cut.lock();
        (cut.number > number).then(|| cut.clone())
    }
}
