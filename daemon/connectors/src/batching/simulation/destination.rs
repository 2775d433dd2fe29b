//! A model of a destination, and of the events that it is sent.

use std::collections::HashMap;
use std::time::Duration;

use fastrand::Rng;

use crate::batching::{Item, ItemFailure, Order, Request, Verdict};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Flaw {
    None,
    /// The encoder refuses the event.
    Unencodable,
    /// The destination refuses its content.
    Invalid,
    /// It is over the destination's size limit by itself.
    Oversized,
}

#[derive(Clone, Copy, Debug)]
pub struct TestEvent {
    pub key: u16,
    pub identity: Option<u16>,
    pub padding: usize,
    pub flaw: Flaw,
}

pub const SIZE_LIMIT: usize = 600;

impl TestEvent {
    /// The item starts with the event's index.
    pub fn encode(self, index: usize, order: Order) -> Item {
        let padding = if self.flaw == Flaw::Oversized { SIZE_LIMIT } else { self.padding };
        Item {
            key: self.key.to_le_bytes().into(),
            group: vec![b'g'; index % 3 * 5],
            bytes: [&index.to_le_bytes()[..], &vec![0; padding]].concat(),
            order: if self.identity.is_some() { order } else { Order::Any },
            identity: self.identity.map_or(Vec::new(), |identity| identity.to_le_bytes().into()),
        }
    }
}

pub fn indices(request: &Request) -> Vec<usize> {
    request.items().map(|(_, bytes)| usize::from_le_bytes(bytes[..8].try_into().unwrap())).collect()
}

/// The size of a request as the destination sees it.
pub fn size(request: &Request) -> usize {
    request.key().len() + request.by_group().iter().map(|(group, _)| group.len()).sum::<usize>() + request.bytes().len()
}

pub struct Destination {
    /// It answers for each item, as opposed to storing all or nothing.
    pub has_item_results: bool,
    /// It answers a request over the size limit as it does a rate limit, unless that has only one item.
    pub throttles_large: bool,
    /// How many attempts in a hundred fail, and how many items.
    pub failure_rate: u8,
    /// Some of those failures come after the request was stored.
    pub loses_answers: bool,
    /// The index of each event that was stored, in the order of storing.
    pub log: Vec<usize>,
    /// The last write of each identity.
    pub rows: HashMap<u16, usize>,
}

impl Destination {
    pub fn receive(&mut self, request: &Request, events: &[TestEvent], rng: &mut Rng) -> Verdict {
        let indices = indices(request);
        let retry =
            |rng: &mut Rng| Verdict::Retry { why: "down".into(), after: Duration::from_millis(rng.u64(..3) * 700) };
        if rng.u8(..100) < self.failure_rate {
            return retry(rng);
        } else if size(request) > SIZE_LIMIT && self.throttles_large && indices.len() > 1 {
            return Verdict::Throttled { why: "slow down".into(), after: Duration::ZERO };
        } else if size(request) > SIZE_LIMIT {
            return Verdict::TooLarge("Oversized".into());
        } else if !self.has_item_results && indices.iter().any(|&index| events[index].flaw == Flaw::Invalid) {
            return Verdict::Invalid("Invalid".into());
        }
        let mut failures = Vec::new();
        for (position, &index) in indices.iter().enumerate() {
            if self.has_item_results && rng.u8(..100) < self.failure_rate {
                failures.push((position, ItemFailure::Retry("busy".into())));
            } else if events[index].flaw == Flaw::Invalid {
                failures.push((position, ItemFailure::Refused("Invalid".into())));
            } else {
                self.log.push(index);
                self.rows.extend(events[index].identity.map(|identity| (identity, index)));
            }
        }
        if self.loses_answers && rng.u8(..100) < self.failure_rate {
            return retry(rng);
        }
        if self.has_item_results { Verdict::Items(failures) } else { Verdict::Stored }
    }
}
