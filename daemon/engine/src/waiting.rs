//! Who may move: back-pressure, waiting for control inputs, and telling the outside about both.

use super::{Arrival, Effect, Engine};
use headgate_data::event::ERR;
use headgate_data::event::time::Micros;
use headgate_model::node::stats::{self, node_log};
use headgate_model::node::{Status, WhenFull};
use headgate_model::plan::Role;

impl Engine {
    fn is_jammed(&self, index: usize) -> bool {
        let slot = &self.slots[index];
        slot.limits.when_full != WhenFull::Drop && slot.held.is_jammed(slot.limits.disk)
    }

    /// A node is held back while something that it feeds cannot take more. One that feeds a control port goes on,
    /// and its data is held further down, until that reaches `max_spill`.
    pub(crate) fn find_stalls(&mut self) {
        let graph = self.graph.clone();
        let (mut stalled, mut jammed) = (vec![false; self.slots.len()], vec![false; self.slots.len()]);
        for &index in graph.order.iter().rev() {
            let (node, slot) = (&graph.nodes[index], &self.slots[index]);
            let [stalled_below, jammed_below] =
                [&stalled, &jammed].map(|flags| node.consumers().any(|next| flags[next]));
            let stalls = match node.role() {
                Role::Source => false,
                _ if slot.idle => false,
                _ if !slot.is_ready() => !self.is_stopping(index),
                // It needs all its input before it can begin.
                _ if node.block.as_ref().is_some_and(|block| !block.per_event) => false,
                Role::Operator => !slot.is_open(),
                Role::Sink => self.is_full(index),
            };
            (stalled[index], jammed[index]) = (stalled_below || stalls, jammed_below || self.is_jammed(index));
            self.slots[index].stalled = stalled[index] || jammed[index];
            self.slots[index].held_back = jammed_below || (stalled_below && !node.feeds_control);
        }
        for (node, slot) in graph.nodes.iter().zip(&mut self.slots) {
            // Refused control messages must not pile up without end either.
            slot.held_back |=
                node.controlled.iter().flat_map(|&next| graph.nodes[next].consumers_of(ERR)).any(|next| jammed[next]);
            slot.held_back |= node.fed_back.iter().any(|&next| jammed[next] || (stalled[next] && !node.feeds_control));
        }
    }

    /// An input that is held back, or cannot reach its origin, is not idle.
    pub(crate) fn excuse_silence(&mut self, now: Micros) {
        for (index, node) in
            self.graph.nodes.iter().enumerate().filter(|(_, node)| !node.unbound.inflow.sources.is_empty())
        {
            let is_due = self.slots[index].timer().is_some_and(|due| due <= now);
            let is_kept = |source: usize| {
                let slot = &self.slots[source];
                (slot.held_back && !slot.intake.queue.is_empty())
                    || (is_due
                        && !slot.ended
                        && (!slot.is_ready() || self.graph.nodes[source].stats().status().1.is_some()))
            };
            let starved = node.unbound.inflow.sources.iter().filter_map(|&id| self.graph.index(id)).any(is_kept);
            let slot = &mut self.slots[index];
            if std::mem::replace(&mut slot.starved, starved) || starved {
                slot.instance.operator.iter_mut().for_each(|operator| operator.suspend_idle_timeouts(now));
            }
        }
    }

    /// Lets go of the nodes whose control inputs have caught up.
    pub(crate) fn release_waiting(&mut self) -> bool {
        if (0..self.slots.len()).all(|index| self.slots[index].released || self.is_stopping(index)) {
            return false;
        }
        let mut settled = vec![false; self.slots.len()];
        for &index in &self.graph.order {
            let (node, slot) = (&self.graph.nodes[index], &self.slots[index]);
            let awaits_end = node.role() == Role::Operator
                && node
                    .ends_with
                    .iter()
                    .zip(&slot.instance.ports_ended)
                    .any(|(feeders, ended)| !ended && feeders.iter().all(|&feeder| self.slots[feeder].ended));
            settled[index] = match node.role() {
                _ if slot.idle => true,
                Role::Source => slot.intake.caught_up,
                _ => slot.is_open() && !awaits_end && node.ends_with.iter().flatten().all(|&feeder| settled[feeder]),
            };
        }
        let mut released = false;
        for (node, slot) in self.graph.nodes.iter().zip(&mut self.slots).filter(|(_, slot)| !slot.released) {
            let has_heard = node.controls.iter().all(|link| !link.awaited || settled[link.settles_with]);
            slot.released = has_heard && (!self.stopping || node.is_in_loop());
            released |= slot.released;
        }
        if released {
            self.forget_stages();
        }
        released
    }

    /// Once [`Engine::advance`] has returned false: why a run with only finite sources can never finish.
    pub fn dead_end(&self) -> Option<String> {
        let stuck = || {
            self.graph
                .nodes
                .iter()
                .zip(&self.slots)
                .enumerate()
                .filter(|(_, (_, slot))| (!slot.is_ready() || slot.breakdown().is_some()) && !slot.idle)
        };
        stuck().next().filter(|_| self.is_at_rest() && !self.stopping)?;
        let sources = || self.graph.nodes.iter().zip(&self.slots).filter(|(node, _)| node.role() == Role::Source);
        if !sources().all(|(node, slot)| slot.prepared.as_ref().map_or(node.finite, |prepared| prepared.finite)) {
            return None;
        }
        let control_may_come = sources().any(|(node, slot)| node.feeds_control && slot.is_ready() && !slot.ended);
        stuck().find_map(|(index, (node, slot))| {
            let why = self
                .jam(index)
                .or(slot.breakdown().cloned())
                .or(slot.obstacle.clone().filter(|_| slot.released && !control_may_come))?;
            Some(format!("node `{}` ({}): {why}", node.config_name(), node.name))
        })
    }

    fn jam(&self, index: usize) -> Option<String> {
        let slot = &self.slots[index];
        let at_limit = || format!("the events held for it have reached max_spill ({} bytes)", slot.limits.disk);
        self.is_jammed(index).then(|| slot.held.spool_fault.clone().unwrap_or_else(at_limit))
    }

    /// Brings statuses, gauges and connectors up to date.
    pub(crate) fn publish(&mut self) {
        for index in 0..self.slots.len() {
            self.publish_status(index);
            self.publish_pressure(index);
            let is_stopping = self.is_stopping(index);
            let (node, slot) = (&self.graph.nodes[index], &mut self.slots[index]);
            // Only a reload or a loop starts a source that has ended.
            let is_over = slot.idle
                || node.role() == Role::Source
                    && (slot.ended || is_stopping || matches!(slot.intake.queue.back(), Some(Arrival::End)));
            let changed = std::mem::take(&mut slot.published.outdated) || slot.published.connected != slot.is_ready();
            if node.role() != Role::Operator && changed && !is_over {
                slot.published.connected = slot.is_ready();
                let body = slot.prepared.as_ref().filter(|_| slot.released).map(|prepared| prepared.body.clone());
                self.effects.push(Effect::Connect(node.id, body));
            }
        }
    }

    fn publish_status(&mut self, index: usize) {
        let (jam, is_over) = (self.jam(index), self.is_over(index));
        let (node, slot) = (&self.graph.nodes[index], &mut self.slots[index]);
        let status = match slot {
            _ if is_over && slot.held.is_empty() => (Status::Ended, None),
            _ if slot.idle => (Status::Running, None),
            _ if !slot.released => (Status::Waiting, jam),
            _ if let Some(why) = slot.breakdown() => (Status::Paused, Some(why.clone())),
            _ if slot.prepared.is_none() => (Status::Paused, slot.obstacle.clone()),
            _ => (Status::Running, jam),
        };
        if slot.published.status.as_ref() != Some(&status) {
            if let (Status::Paused, Some(why)) = &status {
                node_log!(error, node.stats(), "node `{}` is paused: {why}", node.config_name());
            }
            node.stats().set_status(status.0, status.1.clone());
            slot.published.status = Some(status);
        }
    }

    fn publish_pressure(&mut self, index: usize) {
        let (node, slot) = (&self.graph.nodes[index], &self.slots[index]);
        let held_back = match node.role() {
            Role::Source => slot.held_back && !slot.intake.queue.is_empty(),
            Role::Operator => false,
            Role::Sink => self.is_full(index) || self.is_jammed(index),
        };
        let (slot, stats) = (&mut self.slots[index], node.stats());
        let is_new = slot.published.buffered.is_none();
        if node.role() != Role::Operator
            && (std::mem::replace(&mut slot.published.held_back, held_back) != held_back || is_new)
        {
            stats.set_backpressured(held_back);
        }
        let (weight, limits) = (slot.held.weight(), slot.limits);
        if slot.published.buffered.replace(weight) != Some(weight) && node.role() != Role::Source {
            stats.cell(stats::BUFFER, &[]).set(weight as u64);
            if node.role() == Role::Sink {
                let room = limits.memory + if limits.when_full == WhenFull::Disk { limits.disk } else { 0 };
                stats.cell(stats::BUFFER_FILL, &[]).set((weight * 1_000 / room).min(1_000) as u64);
            }
        }
    }
}
