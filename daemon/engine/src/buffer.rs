//! The batches that a node cannot take yet, or that a sink has not confirmed. They wait in memory, then in the spool.
//!
//! The buffer does no I/O. It collects requests for the store, and is told the replies.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::sync::Arc;

use headgate_data::event::Batch;
use headgate_model::node::{Epoch, NodeId};

use crate::origin::Origin;
use crate::storage::{BatchHeader, BufferRange, BufferSnapshot, StoreRequest};

/// How far ahead of an operator its spooled batches are read.
const READ_AHEAD: usize = 4 << 20;

enum Content {
    InMemory(Batch),
    /// The store has been asked to write the batch, which leaves memory once it has.
    Spilling(Batch),
    OnDisk,
    Loading,
}

struct Entry {
    header: BatchHeader,
    origin: Origin,
    content: Content,
    /// The spool has the batch, whether or not it is in memory too.
    is_spooled: bool,
}

impl Entry {
    fn batch(&self) -> Option<&Batch> {
        match &self.content {
            Content::InMemory(batch) | Content::Spilling(batch) => Some(batch),
            Content::OnDisk | Content::Loading => None,
        }
    }
}

/// The weights of a buffer's entries, by where they are.
#[derive(Default)]
struct Weights {
    total: usize,
    in_memory: usize,
    spilling: usize,
}

impl Weights {
    fn of(&mut self, content: &Content) -> Option<&mut usize> {
        match content {
            Content::InMemory(_) => Some(&mut self.in_memory),
            Content::Spilling(_) => Some(&mut self.spilling),
            Content::OnDisk | Content::Loading => None,
        }
    }

    fn add(&mut self, entry: &Entry) {
        self.total += entry.header.weight;
        if let Some(weight) = self.of(&entry.content) {
            *weight += entry.header.weight;
        }
    }

    fn remove(&mut self, entry: &Entry) {
        self.total -= entry.header.weight;
        if let Some(weight) = self.of(&entry.content) {
            *weight -= entry.header.weight;
        }
    }
}

pub(crate) struct NodeBuffer {
    node: NodeId,
    is_durable: bool,
    /// Their numbers have no gaps.
    entries: VecDeque<Entry>,
    next_number: u64,
    /// How many events of the first entry have been confirmed, or have had their iterations of a loop.
    done: usize,
    /// How many entries are with the sink, and their weight.
    sent: usize,
    sent_weight: usize,
    weights: Weights,
    /// The number of the last entry of each source and epoch, among the entries from `stored_end` on.
    last_of_origin: BTreeMap<(NodeId, Epoch), u64>,
    /// A stored checkpoint covers the entries below this number.
    stored_end: u64,
    /// For an operator: the last snapshot has the entries below this number.
    snapshot_end: u64,
    /// Why the spool refused a batch, which is therefore still in memory.
    spool_error: Option<String>,
    requests: Vec<StoreRequest>,
}

impl NodeBuffer {
    /// A buffer with the batches that the last checkpoint left in the spool.
    pub fn new(node: NodeId, is_durable: bool, range: BufferRange, headers: Vec<BatchHeader>) -> NodeBuffer {
        let (origin, mut weights) = (Origin::without_source(Epoch::default()), Weights::default());
        let entry = |header| Entry { header, origin: origin.clone(), content: Content::OnDisk, is_spooled: true };
        let entries: VecDeque<_> = headers.into_iter().map(entry).collect();
        for entry in &entries {
            weights.add(entry);
        }
        NodeBuffer {
            node,
            is_durable,
            done: if entries.is_empty() { 0 } else { range.done },
            entries,
            next_number: range.end,
            sent: 0,
            sent_weight: 0,
            weights,
            last_of_origin: BTreeMap::new(),
            stored_end: range.end,
            snapshot_end: range.end,
            spool_error: None,
            requests: Vec::new(),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    pub fn batches(&self) -> usize {
        self.entries.len()
    }

    pub fn events(&self) -> usize {
        self.entries.iter().map(|entry| entry.header.events).sum::<usize>() - self.done
    }

    pub fn weight(&self) -> usize {
        self.weights.total
    }

    /// The weight of the batches that wait in memory for the store to write them.
    pub fn spilling_weight(&self) -> usize {
        self.weights.spilling
    }

    pub fn ports(&self) -> impl Iterator<Item = &str> {
        self.entries.iter().map(|entry| &*entry.header.port)
    }

    /// The numbers of its batches.
    pub fn numbers(&self) -> Range<u64> {
        self.next_number - self.entries.len() as u64..self.next_number
    }

    /// Whether the oldest batch is being read from the spool.
    pub fn is_loading(&self) -> bool {
        self.entries.front().is_some_and(|first| matches!(first.content, Content::Loading))
    }

    pub fn spool_error(&self) -> Option<&str> {
        self.spool_error.as_deref()
    }

    /// Whether the buffer must not grow, because its share of the spool is used up or the spool takes nothing.
    pub fn is_spill_full(&self, max_spill: usize) -> bool {
        self.spool_error.is_some() || self.weights.total - self.weights.in_memory >= max_spill
    }

    pub fn has_requests(&self) -> bool {
        !self.requests.is_empty()
    }

    pub fn take_requests(&mut self) -> Vec<StoreRequest> {
        std::mem::take(&mut self.requests)
    }

    pub fn push(&mut self, port: Arc<str>, batch: Batch, origin: Origin, max_memory: usize) {
        let header = BatchHeader { number: self.next_number, port, events: batch.len(), weight: batch.weight() };
        self.next_number += 1;
        for &source in origin.sources() {
            self.last_of_origin.insert((source, origin.epoch()), header.number);
        }
        let content = if self.weights.in_memory < max_memory {
            Content::InMemory(batch)
        } else {
            self.requests.push(StoreRequest::WriteBatch(self.node, header.clone(), batch.clone()));
            Content::Spilling(batch)
        };
        let entry = Entry { header, origin, content, is_spooled: false };
        self.weights.add(&entry);
        self.entries.push_back(entry);
    }

    fn position(&self, number: u64) -> Option<usize> {
        let numbers = self.numbers();
        numbers.contains(&number).then(|| (number - numbers.start) as usize)
    }

    fn set_content(&mut self, position: usize, content: Content) {
        let entry = &mut self.entries[position];
        self.weights.remove(entry);
        entry.content = content;
        self.weights.add(entry);
    }

    pub fn batch_written(&mut self, number: u64, result: Result<(), String>) {
        let Some(position) = self.position(number) else { return };
        let entry = &mut self.entries[position];
        let Content::Spilling(batch) = &entry.content else { return };
        entry.is_spooled |= result.is_ok();
        let is_in_use = position < self.sent.max(1);
        let content = if entry.is_spooled && !is_in_use { Content::OnDisk } else { Content::InMemory(batch.clone()) };
        self.spool_error = result.err().filter(|_| !entry.is_spooled);
        self.set_content(position, content);
    }

    pub fn batch_read(&mut self, number: u64, batch: Batch) {
        if let Some(position) = self.position(number) {
            self.set_content(position, Content::InMemory(batch));
        }
    }

    /// Gives up a batch that the spool has lost, and returns how many events were still in it.
    pub fn discard(&mut self, number: u64) -> usize {
        let Some(position) = self.position(number) else { return 0 };
        self.set_content(position, Content::InMemory(Batch::default()));
        let done = if position == 0 { std::mem::take(&mut self.done) } else { 0 };
        let lost = std::mem::take(&mut self.entries[position].header.events) - done;
        self.remove_discarded();
        lost
    }

    /// Asks for the spooled batches among the first `weight` bytes from `position` on.
    fn load(&mut self, position: usize, weight: usize) {
        let mut ahead = 0;
        for entry in self.entries.range_mut(position..) {
            if matches!(entry.content, Content::OnDisk) {
                entry.content = Content::Loading;
                self.requests.push(StoreRequest::ReadBatch(self.node, entry.header.number));
            }
            ahead += entry.header.weight;
            if ahead >= weight {
                break;
            }
        }
    }

    /// The part of an entry that is still to be dealt with. `None` until it has been read from the spool.
    fn rest_of(&mut self, position: usize, read_ahead: usize) -> Option<Batch> {
        let Some(batch) = self.entries.get(position)?.batch() else {
            self.load(position, read_ahead);
            return None;
        };
        Some(if position == 0 && self.done > 0 { batch.slice(self.done..batch.len()) } else { batch.clone() })
    }

    /// The oldest batch, which stays in the buffer, with the name of its input port.
    pub fn first(&mut self) -> Option<(Arc<str>, Batch)> {
        let batch = self.rest_of(0, READ_AHEAD)?;
        Some((self.entries[0].header.port.clone(), batch))
    }

    /// The oldest event, which stays in the buffer.
    pub fn first_event(&mut self) -> Option<Batch> {
        let Some(batch) = self.entries.front()?.batch() else {
            self.load(0, READ_AHEAD);
            return None;
        };
        Some(batch.slice(self.done..self.done + 1))
    }

    /// All batches, which stay in the buffer. `None` until all are in memory.
    pub fn all(&mut self) -> Option<Vec<Batch>> {
        self.load(0, usize::MAX);
        self.entries.iter().map(|entry| entry.batch().cloned()).collect()
    }

    /// The number and the origin of each batch, oldest first.
    pub fn origins(&self) -> impl Iterator<Item = (u64, &Origin)> {
        self.entries.iter().map(|entry| (entry.header.number, &entry.origin))
    }

    fn remove_first(&mut self) {
        let Some(entry) = self.entries.pop_front() else { return };
        let number = entry.header.number;
        self.weights.remove(&entry);
        self.done = 0;
        if self.sent > 0 {
            self.sent -= 1;
            self.sent_weight -= entry.header.weight;
        }
        for &source in entry.origin.sources() {
            let key = (source, entry.origin.epoch());
            if self.last_of_origin.get(&key) == Some(&number) {
                self.last_of_origin.remove(&key);
            }
        }
        if !self.is_durable && (entry.is_spooled || matches!(entry.content, Content::Spilling(_))) {
            self.requests.push(StoreRequest::DeleteBatches(self.node, number + 1));
        }
        if self.entries.is_empty() {
            self.spool_error = None;
        }
    }

    fn remove_discarded(&mut self) {
        while self.entries.front().is_some_and(|first| first.header.events == 0) {
            self.remove_first();
        }
    }

    /// Removes the batches below a number.
    pub fn remove_until(&mut self, end: u64) {
        while self.entries.front().is_some_and(|first| first.header.number < end) {
            self.remove_first();
        }
        self.remove_discarded();
    }

    /// Marks the oldest events as dealt with. They must all be in the first batch.
    pub fn remove_events(&mut self, count: usize) {
        let Some(first) = self.entries.front() else { return };
        self.done += count;
        if self.done >= first.header.events {
            self.remove_until(first.header.number + 1);
        }
    }

    /// The next batch for a sink, unless `window` bytes are with it already. The batch stays in the buffer.
    pub fn send(&mut self, window: usize) -> Option<Batch> {
        while self.sent_weight < window {
            let batch = self.rest_of(self.sent, window - self.sent_weight)?;
            self.sent_weight += self.entries[self.sent].header.weight;
            self.sent += 1;
            if !batch.is_empty() {
                return Some(batch);
            }
        }
        None
    }

    /// The number of the next batch to send.
    pub fn next_to_send(&self) -> u64 {
        self.numbers().start + self.sent as u64
    }

    pub fn sent_weight(&self) -> usize {
        self.sent_weight
    }

    /// Forgets what was sent, so that the next connector starts at the first unconfirmed event.
    pub fn requeue(&mut self) {
        self.sent = 0;
        self.sent_weight = 0;
    }

    /// Removes up to `events` events of the oldest sent batch, and returns them.
    pub fn ack(&mut self, events: usize) -> Option<(Batch, Origin)> {
        let first = self.entries.front().filter(|_| self.sent > 0 && events > 0)?;
        let (batch, origin) = (first.batch()?, first.origin.clone());
        let rows = self.done..batch.len().min(self.done + events);
        let confirmed = if rows.len() == batch.len() { batch.clone() } else { batch.slice(rows) };
        self.remove_events(confirmed.len());
        Some((confirmed, origin))
    }

    /// Whether a batch with a number of at least `from`, which no stored checkpoint covers, has a matching origin.
    pub fn has_unstored(&self, from: u64, matches: impl Fn(NodeId, Epoch) -> bool) -> bool {
        self.last_of_origin.iter().any(|(&(source, epoch), &last)| last >= from && matches(source, epoch))
    }

    /// Whether a batch with a number below `end` stems from this source.
    pub fn has_any_from(&self, source: NodeId, end: u64) -> bool {
        self.origins().take_while(|(number, _)| *number < end).any(|(_, origin)| origin.sources().contains(&source))
    }

    /// What a checkpoint must store of the batches below `end`.
    pub fn snapshot(&self, end: u64) -> BufferSnapshot {
        let first = self.numbers().start.min(end);
        let unstored = self.position(self.stored_end.max(first)).unwrap_or(self.entries.len());
        let batches = self
            .entries
            .range(unstored..)
            .take_while(|entry| entry.header.number < end)
            .filter(|entry| !entry.is_spooled)
            .filter_map(|entry| Some((entry.header.clone(), entry.batch()?.clone())));
        let range = BufferRange { first, end, done: if first < end { self.done } else { 0 } };
        BufferSnapshot { range, batches: batches.collect() }
    }

    /// Takes all batches into a snapshot, together with the state of the operator that has yet to process them.
    pub fn snapshot_all(&mut self) -> BufferSnapshot {
        self.snapshot_end = self.next_number;
        self.snapshot(self.next_number)
    }

    pub fn snapshot_end(&self) -> u64 {
        self.snapshot_end
    }

    /// A checkpoint that covers the batches below `end` has been stored.
    pub fn mark_stored(&mut self, end: u64) {
        for number in self.stored_end.max(self.numbers().start)..end {
            if let Some(position) = self.position(number) {
                self.entries[position].is_spooled = true;
            }
        }
        self.stored_end = self.stored_end.max(end);
        self.last_of_origin.retain(|_, last| *last >= end);
        if end == self.next_number {
            self.spool_error = None;
        }
    }
}
