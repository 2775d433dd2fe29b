//! Turns results that come in any order into acknowledgements, which cover the oldest events only.

use std::collections::{BTreeMap, VecDeque};

use headgate_model::node::Ack;

/// Bounded by the window of events that the engine lets a sink hold.
#[derive(Default)]
pub(super) struct Confirmations {
    /// The number of the oldest event that has not been acknowledged.
    first: u64,
    /// For each event from `first` on, whether it has its result.
    is_settled: VecDeque<bool>,
    refused: BTreeMap<u64, String>,
}

impl Confirmations {
    /// Numbers a new event.
    #[inline]
    pub fn add(&mut self) -> u64 {
        self.is_settled.push_back(false);
        self.first + self.is_settled.len() as u64 - 1
    }

    #[inline]
    pub fn settle(&mut self, number: u64) {
        self.is_settled[(number - self.first) as usize] = true;
    }

    pub fn refuse(&mut self, number: u64, why: String) {
        self.settle(number);
        self.refused.insert(number, why);
    }

    pub fn take_ack(&mut self) -> Option<Ack> {
        let events = self.is_settled.iter().take_while(|&&is_settled| is_settled).count();
        if events == 0 {
            return None;
        }
        self.is_settled.drain(..events);
        let first = self.first;
        self.first += events as u64;
        let later = self.refused.split_off(&self.first);
        let refused = std::mem::replace(&mut self.refused, later);
        Some(Ack {
            events,
            refused: refused.into_iter().map(|(number, why)| ((number - first) as usize, why)).collect(),
        })
    }
}
