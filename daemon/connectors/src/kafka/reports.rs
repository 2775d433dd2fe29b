//! What the brokers have said of each unconfirmed event. Events are numbered in the order in which the sink took them.
//!
//! A broker refuses a whole batch for the sake of one record, or for the batch's size. The records of such a batch are
//! *returned*: they have no outcome, and wait here to be sent again.

use std::collections::{BTreeMap, HashMap, VecDeque};

use rdkafka::error::RDKafkaErrorCode as Code;
use rdkafka::message::{BorrowedMessage, Message, OwnedMessage};

use headgate_model::node::Ack;

pub(super) enum Outcome {
    Delivered,
    Refused(String),
    /// The event is not at fault, so it is sent again by a new client.
    Failed(Code),
    /// The event is a part of the next event's record, and is confirmed or refused together with that.
    AsNext,
}

impl Outcome {
    /// The outcome of a record that has failed alone.
    pub fn of_failure(code: Code) -> Outcome {
        Outcome::refusal(code).map_or(Outcome::Failed(code), Outcome::Refused)
    }

    /// Why a record goes to `err`, if the failure is the record's own.
    pub fn refusal(code: Code) -> Option<String> {
        is_refusal(code).then(|| format!("Kafka refused the record: {code}"))
    }
}

fn is_refusal(code: Code) -> bool {
    is_invalid(code)
        || matches!(code, Code::MessageSizeTooLarge | Code::MessageBatchTooLarge | Code::InvalidDifferentRecord)
}

fn is_invalid(code: Code) -> bool {
    matches!(code, Code::InvalidRecord | Code::InvalidTimestamp)
}

fn key_of(message: &BorrowedMessage) -> Option<(String, Vec<u8>)> {
    message.key().map(|key| (message.topic().into(), key.into()))
}

pub(super) struct Returned {
    pub message: OwnedMessage,
    pub code: Code,
}

/// The order in which the records of one key have reached the topic, since a record of that key was returned.
#[derive(Default)]
struct KeyOrder {
    /// The latest event that has been delivered. It has no outcome yet, since it may have to be sent again.
    newest: Option<(usize, OwnedMessage)>,
    /// An earlier event was delivered after `newest`, so the key has a stale value in the topic.
    is_stale: bool,
}

#[derive(Default)]
pub(super) struct Reports {
    /// The number of the event at the front of `outcomes`.
    first: usize,
    outcomes: VecDeque<Option<Outcome>>,
    returned: BTreeMap<usize, Returned>,
    /// By topic and key.
    keys: HashMap<(String, Vec<u8>), KeyOrder>,
    /// The brokers say which records of a batch are the invalid ones, as they do since Kafka 2.4.
    names_invalid_records: bool,
}

impl Reports {
    /// Adds events without an outcome, and returns the number of the first.
    pub fn add(&mut self, count: usize) -> usize {
        let known = self.outcomes.len();
        self.outcomes.resize_with(known + count, || None);
        self.first + known
    }

    pub fn unconfirmed(&self) -> usize {
        self.outcomes.len()
    }

    pub fn record(&mut self, number: usize, outcome: Outcome) {
        if let Some(slot) = self.outcomes.get_mut(number.wrapping_sub(self.first)) {
            *slot = Some(outcome);
        }
    }

    pub fn note_delivered(&mut self, number: usize, message: &BorrowedMessage) {
        let order = if self.keys.is_empty() { None } else { key_of(message).and_then(|key| self.keys.get_mut(&key)) };
        let Some(order) = order else { return self.record(number, Outcome::Delivered) };
        order.is_stale = order.newest.as_ref().is_some_and(|(newest, _)| *newest > number);
        if order.is_stale {
            self.record(number, Outcome::Delivered);
        } else if let Some((earlier, _)) = order.newest.replace((number, message.detach())) {
            self.record(earlier, Outcome::Delivered);
        }
    }

    pub fn note_failed(&mut self, number: usize, message: &BorrowedMessage, code: Code) {
        if !is_refusal(code) {
            return self.record(number, Outcome::Failed(code));
        }
        self.names_invalid_records |= code == Code::InvalidDifferentRecord;
        if let Some(key) = key_of(message) {
            self.keys.entry(key).or_default();
        }
        self.returned.insert(number, Returned { message: message.detach(), code });
    }

    pub fn returned(&self) -> usize {
        self.returned.len()
    }

    /// Refuses the returned record with this number, if there is one, and gives the broker's reason.
    pub fn refuse_if_returned(&mut self, number: usize) -> Option<Code> {
        let code = self.returned.remove(&number)?.code;
        self.record(number, Outcome::of_failure(code));
        Some(code)
    }

    /// Takes at most `count` of the earliest returned records. Those that a broker has named as invalid are refused.
    pub fn take_returned(&mut self, count: usize) -> Vec<(usize, OwnedMessage)> {
        let mut taken = Vec::new();
        while taken.len() < count
            && let Some((number, Returned { message, code })) = self.returned.pop_first()
        {
            if self.names_invalid_records && is_invalid(code) {
                self.record(number, Outcome::of_failure(code));
            } else {
                taken.push((number, message));
            }
        }
        taken
    }

    /// Takes the newest record of each key whose value in the topic is stale, and lets the other keys' be confirmed.
    /// No record may be returned or in flight.
    pub fn take_overtaken_keys(&mut self) -> Vec<(usize, OwnedMessage)> {
        let mut stale = Vec::new();
        for order in std::mem::take(&mut self.keys).into_values() {
            match order.newest {
                Some(newest) if order.is_stale => stale.push(newest),
                Some((number, _)) => self.record(number, Outcome::Delivered),
                None => {}
            }
        }
        stale.sort_by_key(|(number, _)| *number);
        stale
    }

    /// Removes the events before the first that is neither delivered nor refused.
    pub fn take_ack(&mut self) -> Ack {
        let mut ack = Ack::default();
        while let Some(outcome @ (Outcome::Delivered | Outcome::Refused(_))) = self.first_outcome() {
            if let Outcome::Refused(why) = outcome {
                ack.refused.push((ack.events, why.clone()));
            }
            self.outcomes.pop_front();
            ack.events += 1;
        }
        self.first += ack.events;
        ack
    }

    fn first_outcome(&self) -> Option<&Outcome> {
        self.outcomes.iter().find(|outcome| !matches!(outcome, Some(Outcome::AsNext)))?.as_ref()
    }

    /// Why the earliest unconfirmed event has failed.
    pub fn failure(&self) -> Option<Code> {
        match self.first_outcome() {
            Some(Outcome::Failed(code)) => Some(*code),
            _ => None,
        }
    }
}
