//! Decides which items are sent together, and when. It has no I/O, and is given the time.

use std::collections::{HashMap, VecDeque};
use std::time::Duration;

use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::confirmations::Confirmations;
use super::options::BatchLimits;
use super::protocol::{ItemFailure, Verdict};
use super::request::{Item, Order, Request, RequestBuilder, same_bytes};
use super::slot::Slot;
use headgate_model::node::Ack;

/// The most keys that have an open request in one lane. Another key closes the oldest.
pub(super) const MAX_OPEN_KEYS: usize = 64;
/// A request is halved each time that it has met a rate limit this often.
const THROTTLED_BEFORE_HALVING: u32 = 3;

/// Call it in this order, again and again:
///
/// 1. Give it each new event with [`push`](Self::push), [`refuse`](Self::refuse) or [`skip`](Self::skip), and each answer
///    with [`complete`](Self::complete). Call [`flush`](Self::flush) if open requests should not wait for more items.
/// 2. Send what [`poll`](Self::poll) returns, until that is `None`.
/// 3. Confirm what [`take_ack`](Self::take_ack) returns.
/// 4. Wait for an event, an answer, or [`next_timer`](Self::next_timer).
///
/// After [`stop`](Self::stop), give it no more events, and go on until [`is_sending`](Self::is_sending) is false in step 4.
///
/// A *lane* is the path of an item to the destination. Items that have an order take the lane of the slot that their
/// identity hashes to. All other items take the last lane, which any slot serves.
pub(super) struct Batcher {
    limits: BatchLimits,
    /// Keeps a sender from choosing identities whose hashes collide.
    seed: u64,
    slots: Vec<Slot>,
    /// The requests of each lane that still take items, oldest first.
    open: Vec<Vec<OpenRequest>>,
    /// The closed requests of the last lane.
    shared: VecDeque<Request>,
    confirmations: Confirmations,
    /// Below `limits.max_size` after a request was too large.
    max_size: usize,
    /// The size of the items of the last request that was closed.
    last_size: usize,
    /// The number after the highest one that has been sent.
    sent_end: u64,
    is_stopping: bool,
}

struct OpenRequest {
    builder: RequestBuilder,
    due: Duration,
}

/// A request in flight.
pub(super) struct Attempt {
    slot: usize,
    pub request: Request,
}

/// What became of an attempt.
#[derive(Debug, PartialEq)]
pub(super) enum Outcome {
    Stored,
    /// Some items are stored. If others will be sent again, this is the reason of the first.
    Partial(Option<String>),
    /// All items will be sent again.
    Failed(String),
    Halved(String),
    Refused,
}

impl Batcher {
    pub fn new(limits: BatchLimits, seed: u64) -> Batcher {
        Batcher {
            limits,
            seed,
            slots: (0..limits.concurrency).map(|_| Slot::new()).collect(),
            open: (0..=limits.concurrency).map(|_| Vec::new()).collect(),
            shared: VecDeque::new(),
            confirmations: Confirmations::default(),
            max_size: limits.max_size,
            last_size: 0,
            sent_end: 0,
            is_stopping: false,
        }
    }

    /// The item's lane, and the hash of its identity if it is a row.
    #[inline]
    fn route(&self, item: &Item) -> (usize, Option<u64>) {
        if item.order == Order::Any {
            // A single slot promises the order of all events.
            return (if self.slots.len() == 1 { 0 } else { self.slots.len() }, None);
        }
        let hash = xxh3_64_with_seed(&item.identity, self.seed);
        ((hash % self.slots.len() as u64) as usize, (item.order == Order::Row).then_some(hash))
    }

    /// The open request with the item's key, and whether the item fits in it.
    #[inline]
    fn find_open(&self, lane: usize, item: &Item) -> Option<(usize, bool)> {
        let place = self.open[lane].iter().position(|open| same_bytes(open.builder.key(), &item.key))?;
        Some((place, self.open[lane][place].builder.size_with(item) <= self.max_size))
    }

    /// Adds the next event to an open request. False if it would begin a request, in which case it has not been added.
    #[inline]
    pub fn try_append(&mut self, item: &Item) -> bool {
        let (lane, row) = self.route(item);
        match self.find_open(lane, item) {
            Some((place, true)) => self.append(lane, place, row, item),
            Some((place, false)) => {
                self.close(lane, place);
                return false;
            }
            None => return false,
        }
        true
    }

    /// Adds the next event.
    pub fn push(&mut self, item: &Item, now: Duration) {
        if self.try_append(item) {
            return;
        }
        let (lane, row) = self.route(item);
        if self.open[lane].len() == MAX_OPEN_KEYS {
            self.close(lane, 0);
        }
        let builder = RequestBuilder::new(&item.key, if self.open[lane].is_empty() { self.last_size } else { 0 });
        self.open[lane].push(OpenRequest { builder, due: now.saturating_add(self.limits.linger) });
        self.append(lane, self.open[lane].len() - 1, row, item);
    }

    #[inline]
    fn append(&mut self, lane: usize, place: usize, row: Option<u64>, item: &Item) {
        let builder = &mut self.open[lane][place].builder;
        builder.push(self.confirmations.add(), row, item);
        if builder.len() >= self.limits.max_events {
            self.close(lane, place);
        }
    }

    pub fn has_open(&self) -> bool {
        self.open.iter().any(|lane| !lane.is_empty())
    }

    /// The next event cannot be encoded.
    pub fn refuse(&mut self, why: String) {
        let number = self.confirmations.add();
        self.confirmations.refuse(number, why);
    }

    /// The next event needs no request.
    pub fn skip(&mut self) {
        let number = self.confirmations.add();
        self.confirmations.settle(number);
    }

    fn close(&mut self, lane: usize, place: usize) {
        let request = self.open[lane].remove(place).builder.finish();
        self.last_size = request.bytes().len().saturating_add(request.bytes().len() / 8).min(self.max_size);
        match self.slots.get_mut(lane) {
            Some(slot) => slot.push_back(request),
            None => self.shared.push_back(request),
        }
    }

    /// Makes the open requests due. Each still takes items until a slot is free for it.
    pub fn flush(&mut self) {
        for open in self.open.iter_mut().flatten() {
            open.due = Duration::ZERO;
        }
    }

    /// The next request to send now, if there is one.
    pub fn poll(&mut self, now: Duration) -> Option<Attempt> {
        for slot in 0..self.slots.len() {
            if self.slots[slot].ready_at().is_none_or(|ready_at| ready_at > now) {
                continue;
            }
            self.refill(slot, now);
            let max_size = Some(self.max_size).filter(|&max_size| max_size < self.limits.max_size);
            if let Some(request) = self.slots[slot].begin(max_size) {
                self.sent_end = self.sent_end.max(request.span().1 + 1);
                return Some(Attempt { slot, request });
            }
        }
        None
    }

    /// Puts the oldest request that a free slot may send at the front of its queue.
    fn refill(&mut self, slot: usize, now: Duration) {
        let shared_lane = self.slots.len();
        for (lane, is_empty) in [(slot, self.slots[slot].first().is_none()), (shared_lane, self.shared.is_empty())] {
            if is_empty && self.open[lane].first().is_some_and(|open| open.due <= now) {
                self.close(lane, 0);
            }
        }
        let own = self.slots[slot].first();
        let goes_first = |shared: &mut Request| own.is_none_or(|own| !own.is_retry && shared.span() < own.span());
        if let Some(request) = self.shared.pop_front_if(goes_first) {
            self.slots[slot].push_front(request);
        }
    }

    /// The time at which [`Batcher::poll`] will have a request without any other cause.
    pub fn next_timer(&self) -> Option<Duration> {
        let due = |lane: usize| self.open[lane].first().map(|open| open.due);
        let timer = |(lane, slot): (usize, &Slot)| {
            let work_at = match slot.first().or(self.shared.front()) {
                Some(_) => Duration::ZERO,
                None => due(lane).into_iter().chain(due(self.slots.len())).min()?,
            };
            Some(work_at.max(slot.ready_at()?))
        };
        self.slots.iter().enumerate().filter_map(timer).min()
    }

    pub fn complete(&mut self, attempt: Attempt, verdict: Verdict, now: Duration) -> Outcome {
        let Attempt { slot, mut request } = attempt;
        request.is_retry = true;
        match verdict {
            Verdict::Stored => self.settle(slot, request, Vec::new(), now),
            Verdict::Dropped { .. } => {
                self.settle(slot, request, Vec::new(), now);
                Outcome::Partial(None)
            }
            Verdict::Items(failures) => self.settle(slot, request, failures, now),
            Verdict::Retry { why, after } => self.retry(slot, request, why, now, after),
            Verdict::Throttled { why, after } => {
                let size = (request.len() > 1).then(|| request.size());
                let outcome = self.retry(slot, request, why, now, after);
                if let Some(size) = size
                    && self.slots[slot].count_throttled().is_multiple_of(THROTTLED_BEFORE_HALVING)
                {
                    self.max_size = self.max_size.min(size / 2);
                }
                outcome
            }
            Verdict::TooLarge(why) if request.len() > 1 => {
                self.max_size = self.max_size.min(request.size() / 2);
                self.halve(slot, request, why)
            }
            Verdict::Invalid(why) if request.len() > 1 => self.halve(slot, request, why),
            Verdict::TooLarge(why) | Verdict::Invalid(why) | Verdict::Refused(why) => {
                for entry in request.entries() {
                    self.confirmations.refuse(entry.number, why.clone());
                }
                self.slots[slot].succeed();
                Outcome::Refused
            }
        }
    }

    fn retry(&mut self, slot: usize, request: Request, why: String, now: Duration, after: Duration) -> Outcome {
        let slot = &mut self.slots[slot];
        slot.push_front(request);
        slot.fail(why.clone(), now, after, self.limits.max_backoff);
        if self.is_stopping {
            slot.truncate(0);
        }
        Outcome::Failed(why)
    }

    fn halve(&mut self, slot: usize, mut request: Request, why: String) -> Outcome {
        let slot = &mut self.slots[slot];
        if let Some(second) = request.split_off(request.len() / 2) {
            slot.push_front(second);
        }
        slot.push_front(request);
        slot.succeed();
        Outcome::Halved(why)
    }

    /// Takes the result of each item: those without a failure are stored.
    fn settle(&mut self, slot: usize, request: Request, failures: Vec<(usize, ItemFailure)>, now: Duration) -> Outcome {
        // The size grows back slowly, since one event may have been the cause, or the limit may have been raised.
        self.max_size = self.max_size.saturating_add(self.max_size / 16 + 1).min(self.limits.max_size);
        if failures.is_empty() {
            for entry in request.entries() {
                self.confirmations.settle(entry.number);
            }
            self.slots[slot].succeed();
            return Outcome::Stored;
        }
        let mut failures: HashMap<_, _> = failures.into_iter().collect();
        let mut stored_rows = foldhash::HashSet::default();
        let mut is_retried = vec![false; request.len()];
        let (mut first_reason, mut has_stored) = (None, false);
        for (position, entry) in request.entries().iter().enumerate().rev() {
            match failures.remove(&position) {
                Some(ItemFailure::Refused(why)) => self.confirmations.refuse(entry.number, why),
                // Sending this write again would undo the later write of its row.
                Some(ItemFailure::Retry(_)) if entry.row.is_some_and(|row| stored_rows.contains(&row)) => {
                    self.confirmations.settle(entry.number);
                }
                Some(ItemFailure::Retry(why)) => {
                    is_retried[position] = true;
                    first_reason = Some(why);
                }
                None => {
                    has_stored = true;
                    stored_rows.extend(entry.row);
                    self.confirmations.settle(entry.number);
                }
            }
        }
        let retried = request.select(|position, _| is_retried[position]).zip(first_reason);
        // A destination that has stored some items is working, so the others get the shortest wait.
        if has_stored || retried.is_none() {
            self.slots[slot].succeed();
        }
        match retried.map(|(request, why)| self.retry(slot, request, why, now, Duration::ZERO)) {
            Some(Outcome::Failed(why)) if has_stored => Outcome::Partial(Some(why)),
            Some(outcome) => outcome,
            None if has_stored => Outcome::Partial(None),
            None => Outcome::Refused,
        }
    }

    pub fn take_ack(&mut self) -> Option<Ack> {
        self.confirmations.take_ack()
    }

    /// Why some request is waiting to be sent again.
    pub fn failure(&self) -> Option<&str> {
        self.slots.iter().find_map(Slot::failure)
    }

    pub fn is_sending(&self) -> bool {
        self.slots.iter().any(Slot::is_sending)
    }

    /// The sink's successor starts at the first event without a result, and would repeat the stored events after it.
    /// So the items before the last one that was sent still get one attempt, and the others are given up.
    pub fn stop(&mut self) {
        self.is_stopping = true;
        for lane in 0..self.open.len() {
            self.open[lane].retain(|open| open.builder.first_number() < self.sent_end);
            while !self.open[lane].is_empty() {
                self.close(lane, 0);
            }
        }
        let end = self.sent_end;
        self.shared = self.shared.iter().filter_map(|request| request.select(|_, entry| entry.number < end)).collect();
        for slot in &mut self.slots {
            let is_backing_off = slot.failure().is_some() && !slot.is_sending();
            slot.truncate(if is_backing_off { 0 } else { end });
        }
    }
}
