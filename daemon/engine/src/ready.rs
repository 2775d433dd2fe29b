//! The ready list: the nodes that the engine looks at in each step, so that idle ones cost an event nothing.
//!
//! Any change of a node puts it on the list, and so does anything that concerns all nodes, such as an end of input. A node
//! leaves the list when the engine has nothing to do, if only such a change could give it work.

use headgate_model::plan::Role;

use crate::dataflow::{Dataflow, Stopping};
use crate::node::{Phase, Pressure};
use crate::{backpressure, operators};

#[derive(Default)]
pub(crate) struct ReadyList {
    /// A bit for each place in the graph's order.
    bits: Vec<u64>,
    /// Each node's place in that order.
    places: Vec<usize>,
}

impl ReadyList {
    /// A list that has all nodes.
    pub fn new(order: &[usize]) -> ReadyList {
        let mut list = ReadyList { bits: vec![0; order.len().div_ceil(64)], places: vec![0; order.len()] };
        for (place, &index) in order.iter().enumerate() {
            list.places[index] = place;
        }
        list.add_all();
        list
    }

    #[inline]
    pub fn add(&mut self, index: usize) {
        self.bits[self.places[index] / 64] |= 1 << (self.places[index] % 64);
    }

    pub fn add_all(&mut self) {
        for (word, bits) in self.bits.iter_mut().enumerate() {
            *bits = u64::MAX >> (64 * (word + 1)).saturating_sub(self.places.len());
        }
    }

    pub fn remove(&mut self, index: usize) {
        self.bits[self.places[index] / 64] &= !(1 << (self.places[index] % 64));
    }

    pub fn contains(&self, index: usize) -> bool {
        self.bits[self.places[index] / 64] >> (self.places[index] % 64) & 1 == 1
    }

    /// The first place from `place` on whose node is on the list.
    #[inline]
    pub fn first_from(&self, place: usize) -> Option<usize> {
        let mut word = place / 64;
        let mut bits = *self.bits.get(word)? & u64::MAX << (place % 64);
        while bits == 0 {
            word += 1;
            bits = *self.bits.get(word)?;
        }
        Some(word * 64 + bits.trailing_zeros() as usize)
    }
}

/// Walks the ready list in the graph's order, while its nodes are changed. It also finds those that are added ahead of it.
#[derive(Default)]
pub(crate) struct ReadyCursor(usize);

impl ReadyCursor {
    #[inline]
    pub fn next(&mut self, flow: &Dataflow) -> Option<usize> {
        self.0 = flow.ready_list().first_from(self.0)? + 1;
        Some(flow.graph().order[self.0 - 1])
    }
}

/// Takes the idle nodes off the list. The last step of the engine and its connectors must have found nothing to do.
pub(crate) fn remove_idle(flow: &mut Dataflow) {
    let mut cursor = ReadyCursor::default();
    while let Some(index) = cursor.next(flow) {
        if is_idle(flow, index) {
            flow.ready_list_mut().remove(index);
        }
    }
    debug_assert!(flow.indices().all(|index| flow.ready_list().contains(index) || is_idle(flow, index)));
}

/// Whether neither time nor another node can give this one work, other than by changing it or by ending.
fn is_idle(flow: &Dataflow, index: usize) -> bool {
    let (place, node) = flow.get(index);
    let is_in_checkpoints = flow.is_durable() || place.role() == Role::Source;
    let depends_on_others = place.is_in_loop()
        || place.block.is_some()
        || place.is_table()
        || place.unbound.leases.is_some()
        || place.unbound.shape.is_transactional
        || !place.links[place.metrics_port()].is_empty();
    let is_settled = flow.stopping() == Stopping::No
        && matches!(node.phase(), Phase::Running | Phase::Ended)
        && node.is_open()
        && node.pressure() == Pressure::default()
        && !backpressure::may_hold_back(flow, index)
        && !(node.is_dirty() && is_in_checkpoints)
        && !node.buffer().has_requests()
        && !node.config().is_binding()
        && node.config().obstacle().is_none();
    let has_work = match (node.source(), node.operator(), node.sink()) {
        (Some(source), ..) => source.is_busy() || source.is_awaited(),
        (_, Some(operator), _) => {
            let goes_by_others =
                operator.instance().is_some_and(|it| place.feeds.len() > 1 || it.input_watermark(0).is_some());
            goes_by_others
                || operator.timer().is_some()
                || operator.is_delayed()
                || operator.has_jobs()
                || operators::ended_port(flow, index).is_some()
        }
        (.., sink) => {
            sink.is_some_and(|sink| sink.has_news() || sink.staging.needs_commit())
                || (!node.has_ended() && flow.has_input_ended(index))
        }
    };
    is_settled && !depends_on_others && !has_work
}
