//! When checkpoints are taken, and the thread that stores them while events flow on.

use std::sync::{Arc, Weak, mpsc};
use std::time::{Duration, Instant};

use super::{Handle, Message, Pipeline};
use crate::store::StoredResults;
use headgate_connectors::Backoff;
use headgate_engine::Checkpoint;
use headgate_model::node::{ChunkNumber, NodeId, Runnable, Sink, Stats};

const MAX_RETIRED: usize = 64;

#[derive(Default)]
pub(super) struct Saver {
    /// Bounded, since each part of the pipeline has one checkpoint under way at most.
    queue: Option<mpsc::Sender<Saving>>,
    last_begun: Option<Instant>,
    /// The last snapshot failed, so the next waits for the interval whoever asks for it.
    is_failing: bool,
    /// How many checkpoints are with the thread.
    pub in_hand: usize,
    /// Sinks that have ended since the last checkpoint, whose confirmations the next one relies on too.
    retired: Vec<Arc<dyn Sink>>,
}

struct Saving {
    checkpoint: Checkpoint,
    sinks: Vec<Arc<dyn Sink>>,
    /// Newer than the snapshot, so a crash may repeat some and loses none.
    results: Vec<(NodeId, String, StoredResults)>,
    /// Where a failure to store it shows.
    sources: Vec<Arc<Stats>>,
}

impl Saver {
    pub fn retire(&mut self, sink: &Arc<dyn Sink>) {
        if !self.retired.iter().any(|known| Arc::ptr_eq(known, sink)) {
            self.retired.push(sink.clone());
        }
        if self.retired.len() > MAX_RETIRED {
            let _ = self.retired.remove(0).sync();
        }
    }
}

impl Pipeline {
    pub(super) fn checkpoint_due(&self) -> Option<Instant> {
        let due = || {
            self.saver
                .last_begun
                .map_or_else(Instant::now, |last| last + self.daemon.settings.read().checkpoint_interval)
        };
        // While jobs are out, their return is what wakes the loop.
        (self.engine.has_changes() && self.engine.is_at_rest()).then(due)
    }

    pub(super) fn wants_checkpoint(&self) -> bool {
        let is_due =
            self.saver.last_begun.is_none_or(|last| last.elapsed() >= self.daemon.settings.read().checkpoint_interval);
        let is_awaited = || {
            self.connectors
                .iter()
                .any(|(&id, source)| source.read_ahead.wants_checkpoint() && self.engine.can_checkpoint(id))
        };
        self.engine.has_changes()
            && (is_due
                || self.engine.awaits_checkpoint()
                || self.engine.has_gap_for_checkpoint()
                || (!self.saver.is_failing && is_awaited()))
    }

    /// The engine must be at rest. Tells whether any was begun.
    pub(super) fn begin_checkpoints(&mut self) -> bool {
        self.saver.last_begun = Some(Instant::now());
        let sources = self.engine.begin_checkpoints();
        self.saver.is_failing = self.connectors.keys().any(|&id| self.engine.can_checkpoint(id));
        for (_, source) in self.connectors.iter_mut().filter(|(id, _)| sources.contains(id)) {
            source.unsaved_since = [source.unsaved_since[1], source.read_ahead.is_ahead().then(Instant::now)];
        }
        !sources.is_empty()
    }

    pub(super) fn note_unsaved(&mut self, node: NodeId) {
        let Some(source) = self.connectors.get_mut(&node) else { return };
        if source.unsaved_since[1].is_none() {
            source.unsaved_since[1] = Some(Instant::now());
            source.stats.set_unsaved_since(source.unsaved_since[0].or(source.unsaved_since[1]));
        }
    }

    pub(super) fn store_ripe_checkpoints(&mut self) -> bool {
        let (ripe, graph) = (self.engine.ripe_checkpoints(), self.engine.graph().clone());
        let had_any = !ripe.is_empty();
        for checkpoint in ripe {
            self.saver.in_hand += 1;
            let sources = || checkpoint.chunk_numbers.iter().filter_map(|&(id, _)| graph.node(id));
            // Syncing is worth its cost only where something will remember that these events are done.
            if !self.handle.is_durable() && !sources().any(|source| source.unbound.shape.acknowledges) {
                self.stored(checkpoint.number, &checkpoint.chunk_numbers);
                continue;
            }
            let running = checkpoint.sinks.iter().filter_map(|id| match &self.connectors.get(id)?.run.as_ref()?.body {
                Runnable::Sink(sink) => Some(sink.clone()),
                _ => None,
            });
            let sinks = running.chain(self.saver.retired.drain(..)).collect();
            let results = if self.handle.is_durable() { self.handle.views.take_unsaved() } else { Vec::new() };
            let saving = Saving {
                sinks,
                results,
                sources: sources().map(|source| source.stats().clone()).collect(),
                checkpoint,
            };
            let _ = self.saver.queue.get_or_insert_with(|| start(Arc::downgrade(&self.handle))).send(saving);
        }
        had_any
    }

    pub(super) fn stored(&mut self, number: u64, chunk_numbers: &[(NodeId, ChunkNumber)]) {
        self.saver.in_hand -= 1;
        self.engine.checkpoint_stored(number);
        for &(node, chunk_number) in chunk_numbers {
            let Some(source) = self.connectors.get_mut(&node) else { continue };
            source.read_ahead.commit(chunk_number);
            source.unsaved_since[0] = None;
            source.stats.set_unsaved_since(source.unsaved_since[1]);
        }
    }

    /// Stores the variables that no checkpoint has carried.
    pub(super) fn store_variables(&mut self) -> Result<(), String> {
        let variables = self.engine.take_unsaved_variables();
        if variables.is_empty() || !self.handle.is_durable() {
            return Ok(());
        }
        self.handle.store.save(&[], &variables).inspect_err(|_| self.engine.give_back_variables(variables))
    }
}

fn start(handle: Weak<Handle>) -> mpsc::Sender<Saving> {
    let (queue, savings) = mpsc::channel();
    crate::spawn("store", move || _ = savings.into_iter().try_for_each(|saving| save(&*handle.upgrade()?, saving)));
    queue
}

/// Tries until it succeeds, since later checkpoints hold only what changed after this one. `None` ends the thread.
fn save(handle: &Handle, Saving { checkpoint, sinks, results, sources }: Saving) -> Option<()> {
    // After a failed sync the kernel may have dropped the pages, and a second one would pass. Only reading again helps.
    if let Err(why) = sinks.iter().try_for_each(|sink| sink.sync()) {
        handle.inbox.send(Message::Failed(why));
        return None;
    }
    let (mut backoff, mut has_failed) = (Backoff::up_to(Duration::from_secs(2)), false);
    let store = || {
        (!results.is_empty()).then(|| handle.store.keep_results(&results)).transpose()?;
        handle.store.save(&checkpoint.nodes, &checkpoint.variables)
    };
    while let Some(Err(why)) = handle.is_durable().then(store) {
        sources.iter().for_each(|stats| {
            stats.report_error(format!("no checkpoint can be stored, so nothing is acknowledged: {why}"))
        });
        has_failed = true;
        std::thread::sleep(backoff.step());
        handle.inbox.send(Message::Nudge).then_some(())?;
    }
    sources.iter().filter(|_| has_failed).for_each(|stats| stats.clear_error());
    handle.inbox.send(Message::Stored(checkpoint.number, checkpoint.chunk_numbers)).then_some(())
}
