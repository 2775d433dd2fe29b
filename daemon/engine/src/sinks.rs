//! A sink's buffer: events stay in the engine until the sink confirms them.

use super::held::Shelf;
use super::{Effect, Engine};
use headgate_data::event::time::Micros;
use headgate_data::event::{Batch, OUT, Output};
use headgate_model::node::{Ack, NodeId, WhenFull, stats};

/// Jobs that were out when a buffer filled still arrive. This much of them stays in memory.
const OVERSHOOT: usize = 16 << 20;

impl Engine {
    pub(crate) fn enqueue(&mut self, index: usize, batch: Batch) {
        let (node, limits) = (&self.graph.nodes[index], self.slots[index].limits);
        let batch = batch.with_kinds_written();
        node.count_in(0, batch.len());
        match limits.when_full {
            WhenFull::Drop if self.slots[index].held.weight() >= limits.memory => {
                node.stats().cell(stats::DROPPED, &[("reason", "buffer_full")]).add(batch.len() as u64);
            }
            WhenFull::Disk => self.hold(index, 0, batch, limits.memory),
            WhenFull::Block | WhenFull::Drop => self.hold(index, 0, batch, limits.memory + OVERSHOOT),
        }
    }

    /// The next batch that a running sink may have.
    pub fn lend(&mut self, sink: NodeId) -> Option<Batch> {
        let slot = &mut self.slots[self.graph.index(sink)?];
        let lent = slot.held.lend(slot.limits.memory, Shelf(&*self.spool, sink));
        lent.map_err(|why| self.effects.push(Effect::Failed(why))).ok()?
    }

    /// The sink's connector has ended, so what it did not confirm is lent again.
    pub fn recall(&mut self, sink: NodeId) {
        self.graph.index(sink).into_iter().for_each(|index| self.slots[index].held.recall());
    }

    /// The sink has all that it is going to get for now, and should not wait for more.
    pub fn is_draining(&self, sink: NodeId) -> bool {
        let Some(index) = self.graph.index(sink) else { return true };
        self.stopping || self.is_full(index) || !self.is_fed(index)
    }

    pub fn confirm(&mut self, sink: NodeId, Ack { events, mut refused }: Ack, now: Micros) {
        let graph = self.graph.clone();
        let Some(index) = graph.index(sink) else { return };
        let (node, mut settled) = (&graph.nodes[index], 0);
        refused.sort_by_key(|&(place, _)| place);
        let mut refused = refused.into_iter().peekable();
        while let Some(batch) = self.slots[index].held.settle(events - settled, Shelf(&*self.spool, sink)) {
            let (mut accepted, mut bytes, is_watched) = (batch.len(), batch.size(), node.is_watched(OUT));
            let leaving = node.run(&batch, |output| {
                let mut next = 0;
                let mut pass_until = |output: &mut Output, end: usize| {
                    let rows = std::mem::replace(&mut next, end + 1)..if is_watched { end } else { 0 };
                    rows.flat_map(|row| batch.get(row)).for_each(|event| output.forward(OUT, event));
                };
                while let Some((place, why)) = refused.next_if(|(place, _)| *place < settled + batch.len())
                    && let Some(event) = batch.get(place - settled)
                {
                    pass_until(output, place - settled);
                    output.reject(event, &why);
                    (accepted, bytes) = (accepted - 1, bytes - event.bytes().len());
                }
                pass_until(output, batch.len());
            });
            node.count_out(OUT, if is_watched { 0 } else { accepted });
            node.stats().cell(stats::BYTES_OUT, &[]).add(bytes as u64);
            settled += batch.len();
            self.slots[index].unsaved = true;
            self.route(index, leaving, None, now);
        }
    }

    pub(crate) fn step_sink(&mut self, index: usize) -> bool {
        let fed = self.is_fed(index);
        let slot = &mut self.slots[index];
        let ends = !fed && !slot.ended && slot.is_open();
        slot.ended |= ends;
        ends
    }

    fn is_fed(&self, sink: usize) -> bool {
        self.graph.nodes[sink].ends_with.iter().flatten().any(|&feeder| !self.slots[feeder].ended)
    }

    pub(crate) fn is_full(&self, sink: usize) -> bool {
        let (slot, limits) = (&self.slots[sink], self.slots[sink].limits);
        limits.when_full == WhenFull::Block && slot.held.weight() >= limits.memory
    }

    /// Whether checkpoints store what this sink has not confirmed, as opposed to waiting for it.
    pub(crate) fn stores_unconfirmed(&self, sink: usize) -> bool {
        let slot = &self.slots[sink];
        self.spool.is_durable() && (slot.limits.when_full != WhenFull::Block || !slot.is_ready())
    }
}
