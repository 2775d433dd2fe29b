//! The log of staged batches, with the place up to which they are delivered. Each change is reported to the engine.

use std::io;

use super::destination::Part;
use super::entry::{Header, Marker, Place};
use crate::segment_log::{Log, Segments};
use headgate_model::node::stats::{self, node_log};
use headgate_model::node::{Ack, SinkContext, SinkPosition};

/// The most that one transaction holds in memory, unless a single batch is larger.
const MAX_TRANSACTION_BYTES: usize = 32 << 20;

pub(super) struct Queue<'a> {
    context: &'a dyn SinkContext,
    log: Log,
    max_size: u64,
    delivered: Place,
    undelivered_items: usize,
    /// A checkpoint is needed at once: for the end of a run, and for the `err` events of a transaction.
    pub must_flush: bool,
    pub awaits_checkpoint: bool,
}

/// The undelivered entries that a checkpoint covers. They can be read without the queue's lock.
pub(super) struct Backlog {
    segments: Segments,
    start: Place,
    end: u64,
}

pub(super) enum Loaded {
    /// The items of one transaction, its marker, and the place after it. There may be no items.
    Parts(Vec<Part>, Marker, Place),
    /// The first entry is damaged, and the next one that can be found is at this offset.
    Damaged(u64),
}

impl<'a> Queue<'a> {
    pub fn open(log: Log, max_size: u64, context: &'a dyn SinkContext) -> io::Result<Queue<'a>> {
        let confirmed = context.progress().confirmed;
        let first = log.segments(0, u64::MAX).starts().next().unwrap_or(log.end());
        let delivered = Place { offset: first.max(confirmed.delivered).min(log.end()), items: 0 };
        let mut queue = Queue {
            context,
            log,
            max_size,
            delivered,
            undelivered_items: 0,
            must_flush: false,
            awaits_checkpoint: false,
        };
        queue.undelivered_items = queue.backlog(u64::MAX).count()?;
        // Entries behind a damaged header would never be found, so each run begins a segment.
        queue.log.rotate()?;
        if queue.log.was_missing() {
            queue.count_as_lost(confirmed.undelivered_events);
        }
        queue.report(Ack::default());
        Ok(queue)
    }

    fn count_as_lost(&self, items: usize) {
        if items > 0 {
            self.context.stats().dropped("damaged").add(items as u64);
            node_log!(
                error,
                self.context.stats(),
                "up to {items} events are lost, since the outbox is damaged or missing"
            );
        }
    }

    pub fn is_full(&self) -> bool {
        self.log.end() - self.delivered.offset >= self.max_size
    }

    pub fn report(&self, ack: Ack) {
        let (staged, delivered) = (self.log.end(), self.delivered.offset);
        self.context.stats().cell(stats::SINK_SPOOL, &[]).set(staged - delivered);
        let needs_commit = self.must_flush || self.awaits_checkpoint || self.is_full();
        self.context.confirm_at(
            ack,
            SinkPosition { staged, delivered, undelivered_events: self.undelivered_items, needs_commit },
        );
    }

    /// Confirms the entry's events, and returns the offset after it.
    pub fn append(&mut self, entry: &[u8], items: usize, ack: Ack) -> io::Result<u64> {
        self.log.append(entry)?;
        self.undelivered_items += items;
        self.report(ack);
        Ok(self.log.end())
    }

    pub fn backlog(&self, committed: u64) -> Backlog {
        let end = committed.min(self.log.end());
        Backlog { segments: self.log.segments(self.delivered.offset, end), start: self.delivered, end }
    }

    /// This many items, up to `place`, have been delivered or refused.
    pub fn advance(&mut self, place: Place, items: usize) -> io::Result<()> {
        self.delivered = place;
        self.undelivered_items = self.undelivered_items.saturating_sub(items);
        let deleted = self.log.delete_before(place.offset);
        self.report(Ack::default());
        deleted
    }

    /// Returns how many items lie before the place.
    fn jump(&mut self, place: Place) -> io::Result<usize> {
        let left = Backlog { start: place, ..self.backlog(u64::MAX) }.count()?;
        let passed = self.undelivered_items.saturating_sub(left);
        self.advance(place, passed).map(|()| passed)
    }

    /// Passes over what the destination says that it has.
    pub fn resume_at(&mut self, Marker { place, tag }: Marker) -> io::Result<()> {
        let Backlog { segments, start, end } = self.backlog(u64::MAX);
        if place > start
            && place.offset < end
            && Header::read(&segments, place.offset)?.is_some_and(|header| header.tag == tag)
        {
            self.jump(place)?;
        }
        Ok(())
    }

    pub fn skip_damage(&mut self, offset: u64) -> io::Result<()> {
        self.jump(Place { offset, items: 0 }).map(|lost| self.count_as_lost(lost))
    }
}

impl Backlog {
    pub fn is_empty(&self) -> bool {
        self.start.offset >= self.end
    }

    fn next_segment(&self, offset: u64) -> u64 {
        self.segments.starts().find(|&start| start > offset).unwrap_or(self.end)
    }

    fn count(&self) -> io::Result<usize> {
        let (mut offset, mut items) = (self.start.offset, 0);
        while offset < self.end {
            let header = Header::read(&self.segments, offset)?;
            items += header.as_ref().map_or(0, |header| header.items);
            offset = header.map_or_else(|| self.next_segment(offset), |header| offset + header.entry_size());
        }
        Ok(items.saturating_sub(self.start.items))
    }

    /// Reads up to `room` items.
    pub fn load(&self, mut room: usize, layout: u8) -> io::Result<Loaded> {
        let (mut parts, mut size, mut next) = (Vec::new(), 0, self.start);
        let mut marker = Marker { place: next, tag: 0 };
        while next.offset < self.end && room > 0 && size < MAX_TRANSACTION_BYTES {
            let (offset, is_first) = (next.offset, next == self.start);
            let Some(header) = Header::read(&self.segments, offset)? else {
                return Ok(if is_first {
                    Loaded::Damaged(self.next_segment(offset))
                } else {
                    Loaded::Parts(parts, marker, next)
                });
            };
            let (items, after) =
                (next.items..header.items.min(next.items.saturating_add(room)), offset + header.entry_size());
            if !items.is_empty() {
                if header.layout != layout {
                    return Err(io::Error::other(
                        "it holds undelivered events of a sink of another type; change the node back to that type",
                    ));
                }
                let Some(payload) = header.payload(&self.segments, offset)? else {
                    return Ok(if is_first { Loaded::Damaged(after) } else { Loaded::Parts(parts, marker, next) });
                };
                (room, size) = (room - items.len(), size + payload.len());
                marker = Marker { place: Place { offset, items: items.end }, tag: header.tag };
                parts.push(Part { payload, items: items.clone() });
            }
            next = if items.end < header.items {
                Place { offset, items: items.end }
            } else {
                Place { offset: after, items: 0 }
            };
        }
        Ok(Loaded::Parts(parts, marker, next))
    }
}
