//! The batches that a node cannot take yet, or that a sink has not confirmed: in memory, then in the spool.

use std::collections::VecDeque;
use std::sync::Arc;

use headgate_data::event::Batch;
use headgate_model::node::{BatchHeader, BufferRange, NodeId, Spool};

struct Entry {
    about: BatchHeader,
    /// `None` while it is only in the spool.
    batch: Option<Batch>,
    spooled: bool,
}

#[derive(Default)]
pub(crate) struct Held {
    entries: VecDeque<Entry>,
    next_number: u64,
    /// Events of the first entry that have been confirmed, or that a loop has run for.
    done: usize,
    /// How many entries are with the sink, and their weight.
    lent: (usize, usize),
    in_memory: usize,
    weight: usize,
    /// Why the spool refused a batch that is therefore still in memory.
    pub spool_fault: Option<String>,
}

/// The spool, and whose batches these are.
#[derive(Clone, Copy)]
pub(crate) struct Shelf<'a>(pub &'a dyn Spool, pub NodeId);

impl Held {
    pub fn restored(range: BufferRange, batches: Vec<BatchHeader>) -> Held {
        let done = if batches.first().is_some_and(|first| first.number == range.first) { range.done } else { 0 };
        let weight = batches.iter().map(|about| about.weight).sum();
        let entries = batches.into_iter().map(|about| Entry { about, batch: None, spooled: true }).collect();
        Held { entries, next_number: range.end, done, weight, ..Held::default() }
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    pub fn events(&self) -> usize {
        self.entries.iter().map(|entry| entry.about.events).sum::<usize>() - self.done
    }

    pub fn weight(&self) -> usize {
        self.weight
    }

    pub fn ports(&self) -> impl Iterator<Item = &str> {
        self.entries.iter().map(|entry| &*entry.about.port)
    }

    pub fn range(&self) -> BufferRange {
        let first = self.entries.front().map_or(self.next_number, |entry| entry.about.number);
        BufferRange { first, end: self.next_number, done: self.done }
    }

    /// It must not grow: the spool has reached its limit, or takes nothing.
    pub fn is_jammed(&self, most_on_disk: usize) -> bool {
        self.spool_fault.is_some() || self.weight - self.in_memory >= most_on_disk
    }

    pub fn push(&mut self, port: Arc<str>, batch: Batch, most_in_memory: usize, Shelf(spool, node): Shelf) {
        let about = BatchHeader { number: self.next_number, port, events: batch.len(), weight: batch.weight() };
        let mut spooled = false;
        if self.in_memory >= most_in_memory {
            self.spool_fault = spool.put(node, &about, &batch).err();
            spooled = self.spool_fault.is_none();
        }
        self.next_number += 1;
        self.weight += about.weight;
        self.in_memory += if spooled { 0 } else { about.weight };
        self.entries.push_back(Entry { about, batch: (!spooled).then_some(batch), spooled });
    }

    /// Puts the batches before `end` in the spool, so that a checkpoint can cover them.
    pub fn persist(&mut self, end: u64, Shelf(spool, node): Shelf) -> Result<BufferRange, String> {
        for entry in self.entries.iter_mut().filter(|entry| !entry.spooled && entry.about.number < end) {
            entry.batch.iter().try_for_each(|batch| spool.put(node, &entry.about, batch))?;
            (entry.spooled, self.spool_fault) = (true, None);
        }
        Ok(BufferRange { end, ..self.range() })
    }

    fn load(&mut self, index: usize, Shelf(spool, node): Shelf) -> Result<Option<Batch>, String> {
        let Some(entry) = self.entries.get_mut(index) else { return Ok(None) };
        if entry.batch.is_none() {
            entry.batch = Some(spool.get(node, entry.about.number)?);
            self.in_memory += entry.about.weight;
        }
        Ok(entry.batch.clone())
    }

    fn remove_first(&mut self, Shelf(spool, node): Shelf) -> Option<Entry> {
        let entry = self.entries.pop_front()?;
        if entry.spooled {
            spool.release(node, entry.about.number);
        }
        self.weight -= entry.about.weight;
        self.in_memory -= entry.batch.as_ref().map_or(0, |_| entry.about.weight);
        self.spool_fault.take_if(|_| self.entries.is_empty());
        self.done = 0;
        Some(entry)
    }

    /// The oldest batch, which stays held, with the name of its input port.
    pub fn first(&mut self, shelf: Shelf) -> Result<Option<(Arc<str>, Batch)>, String> {
        let batch =
            self.load(0, shelf)?.map(|batch| if self.done > 0 { batch.slice(self.done..batch.len()) } else { batch });
        Ok(self.entries.front().map(|entry| entry.about.port.clone()).zip(batch))
    }

    /// All batches, which stay held.
    pub fn all(&mut self, shelf: Shelf) -> Result<Vec<Batch>, String> {
        (0..self.entries.len()).filter_map(|index| self.load(index, shelf).transpose()).collect()
    }

    pub fn pass_batches(&mut self, count: usize, shelf: Shelf) {
        (0..count).for_each(|_| drop(self.remove_first(shelf)));
    }

    /// The oldest event, which stays held.
    pub fn first_event(&mut self, shelf: Shelf) -> Result<Batch, String> {
        Ok(self.load(0, shelf)?.map(|batch| batch.slice(self.done..self.done + 1)).unwrap_or_default())
    }

    pub fn pass_event(&mut self, shelf: Shelf) {
        self.done += 1;
        if self.entries.front().is_none_or(|first| self.done >= first.about.events) {
            self.remove_first(shelf);
        }
    }

    /// The next batch for a sink, unless `window` bytes are with it already. The batch stays held.
    pub fn lend(&mut self, window: usize, shelf: Shelf) -> Result<Option<Batch>, String> {
        let (index, weight) = self.lent;
        if weight >= window {
            return Ok(None);
        }
        let Some(batch) = self.load(index, shelf)? else { return Ok(None) };
        self.lent = (index + 1, weight + self.entries[index].about.weight);
        Ok(Some(if index == 0 && self.done > 0 { batch.slice(self.done..batch.len()) } else { batch }))
    }

    /// Forgets what was lent, so that the next sink starts at the first unconfirmed event.
    pub fn recall(&mut self) {
        self.lent = (0, 0);
    }

    /// Settles up to `events` events of the oldest lent batch, and returns those.
    pub fn settle(&mut self, events: usize, shelf: Shelf) -> Option<Batch> {
        let batch = self.entries.front().filter(|_| self.lent.0 > 0 && events > 0)?.batch.clone()?;
        let rows = self.done..batch.len().min(self.done + events);
        self.done = rows.end;
        if rows.end == batch.len() {
            let entry = self.remove_first(shelf)?;
            self.lent = (self.lent.0 - 1, self.lent.1 - entry.about.weight);
        }
        Some(if rows.len() == batch.len() { batch } else { batch.slice(rows) })
    }
}
