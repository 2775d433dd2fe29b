//! The batcher against a model of a destination, on a virtual clock. `SCHEDULES` sets how many seeded schedules are
//! played, and `SEED` the first.
#![allow(clippy::unwrap_used)]

mod destination;
mod timing;

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use fastrand::Rng;

use super::batcher::{Attempt, Batcher, MAX_OPEN_KEYS};
use super::{BatchLimits, Order, Verdict};
use destination::{Destination, Flaw, TestEvent, indices, size};

struct InFlight {
    attempt: Attempt,
    /// The destination handles the request at one time, and its answer arrives at a later one.
    verdict: Option<Verdict>,
    due: Duration,
}

struct World {
    rng: Rng,
    now: Duration,
    limits: BatchLimits,
    order: Order,
    events: Vec<TestEvent>,
    destination: Destination,
    /// The engine gives the sink at most this many unconfirmed events.
    window: usize,
    confirmed: usize,
    /// How many more times the sink is replaced.
    stops: usize,
}

impl World {
    fn new(seed: u64) -> World {
        let mut rng = Rng::with_seed(seed);
        // The waits between retries are drawn from the thread's generator.
        fastrand::seed(seed);
        let order = [Order::Any, Order::Stream, Order::Row][rng.usize(..3)];
        let keys = [1, 1, 3, 2 * MAX_OPEN_KEYS as u16][rng.usize(..4)];
        let (identities, flaw_rate) = ([1, 7, 500][rng.usize(..3)], [0, 3, 60][rng.usize(..3)]);
        let mut event = |_| {
            let identity = (order != Order::Any && rng.u8(..10) > 0).then(|| rng.u16(..identities));
            let flaw = [Flaw::Unencodable, Flaw::Invalid, Flaw::Oversized][rng.usize(..3)];
            let flaw = if rng.u8(..100) < flaw_rate { flaw } else { Flaw::None };
            TestEvent { key: identity.unwrap_or(rng.u16(..)) % keys, identity, padding: rng.usize(..60), flaw }
        };
        let events = (0..400).map(&mut event).collect();
        let limits = BatchLimits {
            max_events: [1, 5, 40, 1_000][rng.usize(..4)],
            max_size: [1, 300, 5_000][rng.usize(..3)],
            linger: Duration::from_millis([0, 50, 60_000][rng.usize(..3)]),
            concurrency: [1, 2, 5][rng.usize(..3)],
            max_backoff: Duration::from_secs(2),
        };
        let destination = Destination {
            has_item_results: order != Order::Stream && rng.bool(),
            throttles_large: rng.bool(),
            failure_rate: [0, 10, 50][rng.usize(..3)],
            loses_answers: rng.u8(..3) == 0,
            log: Vec::new(),
            rows: HashMap::new(),
        };
        let (window, stops) = ([3, 50, 1_000][rng.usize(..3)], [0, 0, 4][rng.usize(..3)]);
        World { rng, now: Duration::ZERO, limits, order, events, destination, window, confirmed: 0, stops }
    }

    /// One run of the sink, from the first unconfirmed event until all are confirmed or it is replaced.
    fn run(&mut self) {
        let mut batcher = Batcher::new(self.limits, self.rng.u64(..));
        let (mut taken, mut in_flight, mut is_stopping) = (self.confirmed, Vec::new(), false);
        for _ in 0..1_000_000 {
            let available = self.events.len().min(self.confirmed + self.window);
            if !is_stopping {
                let end = available.min(taken + self.rng.usize(..30));
                for index in taken..end {
                    self.give(index, &mut batcher);
                }
                taken = end;
                if taken == available && self.limits.linger > Duration::from_secs(1) {
                    batcher.flush();
                }
                if self.stops > 0 && self.rng.u8(..40) == 0 {
                    self.stops -= 1;
                    is_stopping = true;
                    batcher.stop();
                }
            }
            while let Some(attempt) = batcher.poll(self.now) {
                self.check_attempt(&attempt, &in_flight);
                in_flight.push(InFlight { attempt, verdict: None, due: self.later() });
            }
            assert!(batcher.next_timer().is_none_or(|due| due > self.now), "a timer is due, but nothing is sent");
            assert_eq!(batcher.is_sending(), !in_flight.is_empty());
            self.confirm(&mut batcher);
            if in_flight.is_empty() && (is_stopping || self.confirmed == self.events.len()) {
                return;
            }
            let has_input = !is_stopping && taken < self.events.len().min(self.confirmed + self.window);
            let input_at = has_input.then(|| self.later());
            let next = in_flight.iter().map(|request| request.due).chain(batcher.next_timer()).chain(input_at).min();
            self.now = next.expect("events are unconfirmed, but nothing is going to happen");
            self.advance(&mut in_flight, &mut batcher);
        }
        panic!("the run does not end");
    }

    fn later(&mut self) -> Duration {
        self.now + Duration::from_millis(self.rng.u64(1..100))
    }

    fn give(&self, index: usize, batcher: &mut Batcher) {
        match self.events[index] {
            TestEvent { flaw: Flaw::Unencodable, .. } => batcher.refuse("Unencodable".into()),
            event => batcher.push(&event.encode(index, self.order), self.now),
        }
    }

    fn advance(&mut self, in_flight: &mut Vec<InFlight>, batcher: &mut Batcher) {
        while let Some(place) = in_flight.iter().position(|request| request.due <= self.now) {
            let InFlight { attempt, verdict, .. } = in_flight.swap_remove(place);
            if let Some(verdict) = verdict {
                batcher.complete(attempt, verdict, self.now);
            } else {
                let verdict = Some(self.destination.receive(&attempt.request, &self.events, &mut self.rng));
                in_flight.push(InFlight { attempt, verdict, due: self.later() });
            }
        }
    }

    fn check_attempt(&self, attempt: &Attempt, in_flight: &[InFlight]) {
        let own = indices(&attempt.request);
        assert!(in_flight.len() < self.limits.concurrency);
        assert!((1..=self.limits.max_events).contains(&own.len()) && own.is_sorted());
        assert!(own.len() == 1 || size(&attempt.request) <= self.limits.max_size);
        assert!(own.iter().all(|&index| self.events[index].key.to_le_bytes() == attempt.request.key()));
        let others = in_flight.iter().flat_map(|other| indices(&other.attempt.request));
        let unconfirmed: HashSet<_> = others.filter_map(|index| self.events[index].identity).collect();
        let mut identities = own.iter().filter_map(|&index| self.events[index].identity);
        assert!(identities.all(|identity| !unconfirmed.contains(&identity)), "an identity is in two requests");
    }

    fn confirm(&mut self, batcher: &mut Batcher) {
        let Some(ack) = batcher.take_ack() else { return };
        let refused: HashMap<_, _> = ack.refused.into_iter().collect();
        for (position, index) in (self.confirmed..self.confirmed + ack.events).enumerate() {
            let TestEvent { identity, flaw, .. } = self.events[index];
            let is_later_write = |&other: &usize| other > index && self.events[other].identity == identity;
            let is_replaced =
                self.order == Order::Row && identity.is_some() && self.destination.log.iter().any(is_later_write);
            match refused.get(&position) {
                Some(why) => assert_eq!(*why, format!("{flaw:?}"), "event {index} is refused"),
                None => assert!(self.destination.log.contains(&index) || is_replaced, "event {index} is lost"),
            }
        }
        self.confirmed += ack.events;
    }

    fn check_result(&self, has_stops: bool) {
        let Destination { log, rows, failure_rate, loses_answers, has_item_results, throttles_large } =
            &self.destination;
        let is_good = |index: &usize| self.events[*index].flaw == Flaw::None;
        let last_writes = (0..self.events.len()).filter(is_good).filter_map(|at| Some((self.events[at].identity?, at)));
        assert_eq!(*rows, last_writes.collect(), "a row does not end with its last write");

        let mut seen = HashSet::new();
        let firsts: Vec<_> = log.iter().copied().filter(|&index| seen.insert(index)).collect();
        let can_fail = *failure_rate > 0 || *throttles_large;
        let may_repeat = (*loses_answers && *failure_rate > 0) || (has_stops && can_fail);
        assert!(may_repeat || firsts == *log, "an event is stored twice");
        // After a lost answer, the items that had failed are stored after those that had not.
        if *has_item_results && may_repeat {
            return;
        }
        let mut latest = HashMap::new();
        for index in firsts {
            let TestEvent { key, identity, .. } = self.events[index];
            if identity.is_some() {
                assert!(latest.insert((key, identity), index) < Some(index), "event {index} is out of order");
            }
            if self.limits.concurrency == 1 && !has_item_results {
                assert!(latest.insert((key, None), index) < Some(index), "event {index} is out of order");
            }
        }
    }
}

fn play(seed: u64) {
    let mut world = World::new(seed);
    let has_stops = world.stops > 0;
    while world.confirmed < world.events.len() {
        world.run();
    }
    world.check_result(has_stops);
}

#[test]
fn no_schedule_of_answers_loses_an_event_or_reorders_an_identity() {
    let setting = |name, default| std::env::var(name).map_or(default, |text| text.parse().unwrap());
    let first = setting("SEED", 0);
    for seed in first..first + setting("SCHEDULES", 500) {
        assert!(std::panic::catch_unwind(|| play(seed)).is_ok(), "repeat it with SEED={seed} SCHEDULES=1");
    }
}
