//! Loops. A `loop_start` holds its input, and wakes its block once for each iteration.
//!
//! Between iterations a block's nodes are idle and count as ended. Nodes outside it look at the start's end instead.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::Value;

use super::control::fit;
use super::graph::Block;
use super::held::Shelf;
use super::slot::{Rebinding, Slot, scoped_value, written_value};
use super::{Effect, Engine};
use headgate_data::event::Batch;
use headgate_data::event::time::Micros;
use headgate_model::node::{LoopDriver, NodeId, Runnable};
use headgate_model::plan::Role;
use headgate_model::vars::Message;

/// As values, rows take several times this.
const MAX_ROWS: usize = 256 << 20;

/// The variables of one iteration.
pub(crate) type Frame = BTreeMap<String, Arc<Value>>;

/// What the engine keeps for a `loop_start`.
#[derive(Default)]
pub(crate) struct Looping {
    pub is_iterating: bool,
    /// How many of its held batches are its rows.
    batches: usize,
    /// A checkpoint found it iterating, so the next iteration waits for one.
    owes_checkpoint: bool,
    /// A reload is waiting to change its block.
    is_paused: bool,
}

impl Slot {
    fn looper(&mut self) -> Option<&mut dyn LoopDriver> {
        self.instance.operator.as_mut()?.as_loop_driver()
    }

    pub(crate) fn sleep(&mut self) {
        (self.idle, self.ended, self.released) = (true, true, true);
        (self.instance.operator, self.instance.dormant, self.instance.signal) = (None, None, None);
    }
}

impl Engine {
    pub(crate) fn step_loop(&mut self, index: usize, block: &Block, now: Micros) -> bool {
        let (node, slot) = (&self.graph.nodes[index], &self.slots[index]);
        if slot.looping.is_iterating {
            let is_drained =
                block.members.iter().all(|&member| self.slots[member].ended && self.slots[member].held.is_empty());
            is_drained.then(|| self.close_iteration(index, block, now));
            return is_drained;
        }
        // Without a store, events that are waiting for their turn would be lost.
        let is_stopped =
            self.is_stopping(index) && (self.spool.is_durable() || !(block.per_event || slot.held.is_empty()));
        if slot.ended || !slot.is_ready() || is_stopped {
            return false;
        }
        let has_all_input = node.ends_with.iter().flatten().all(|&feeder| self.slots[feeder].ended);
        if slot.held.is_empty() {
            let slot = &mut self.slots[index];
            slot.ended = has_all_input;
            slot.instance.ports_ended.fill(has_all_input);
            return has_all_input;
        }
        if !block.per_event && (slot.held.weight() > MAX_ROWS || slot.held.is_jammed(slot.limits.disk)) {
            let why = slot.held.spool_fault.as_deref().unwrap_or(
                "its input takes over 256 MiB with its index, which is too much for `rows`; try `per: event`",
            );
            self.effects.push(Effect::Failed(format!("node `{}` ({}): {why}", node.config_name(), node.name)));
            return false;
        }
        let waits = slot.held_back || slot.looping.is_paused || self.yields_to_checkpoint(index);
        if waits || !(block.per_event || has_all_input) {
            return false;
        }
        self.open_iteration(index, block, now).map_err(|why| self.effects.push(Effect::Failed(why))).is_ok()
    }

    /// The event that the loop runs for, or no event if it runs for its whole input.
    fn cause(&mut self, index: usize, block: &Block) -> Result<Batch, String> {
        let shelf = Shelf(&*self.spool, self.graph.nodes[index].id);
        if block.per_event { self.slots[index].held.first_event(shelf) } else { Ok(Batch::default()) }
    }

    /// The error is the spool's.
    fn open_iteration(&mut self, index: usize, block: &Block, now: Micros) -> Result<(), String> {
        let (graph, cause) = (self.graph.clone(), self.cause(index, block)?);
        let (node, slot) = (&graph.nodes[index], &mut self.slots[index]);
        if !slot.looper().is_some_and(|looper| looper.has_rows()) {
            let rows =
                if block.per_event { vec![cause.clone()] } else { slot.held.all(Shelf(&*self.spool, node.id))? };
            slot.looping.batches = rows.len();
            node.count_in(0, rows.iter().map(Batch::len).sum());
            slot.looper().into_iter().for_each(|looper| node.timed(|| looper.take_rows(&rows)));
        }
        slot.unsaved = true;
        let (looper, mut frame) = (slot.looper().ok_or("a loop has no start")?, Ok(Frame::new()));
        let leaving = node.run(&cause, |output| {
            frame = looper.open(cause.get(0), now, output).and_then(|()| {
                block.names_in_use.iter().map(|name| Ok((name.clone(), Arc::new(looper.value(name)?)))).collect()
            });
        });
        match frame.and_then(|frame| self.wake_block(index, block, &frame, &cause, now)) {
            Ok(()) => {
                self.slots[index].looping.is_iterating = true;
                self.route(index, leaving, None, now);
            }
            Err(why) => {
                self.report(index, &cause, &why, now);
                self.drop_rows(index, block);
            }
        }
        Ok(())
    }

    /// A source that refuses the iteration's values gives no data. If any other node does, nothing is woken.
    fn wake_block(
        &mut self,
        start: usize,
        block: &Block,
        frame: &Frame,
        cause: &Batch,
        now: Micros,
    ) -> Result<(), String> {
        let (graph, mut woken, mut refusals) = (self.graph.clone(), Vec::new(), Vec::new());
        for &index in &block.members {
            let (node, slot) = (&graph.nodes[index], &mut self.slots[index]);
            slot.frames.resize(graph.nodes[start].within.len(), Frame::new());
            slot.frames.push(frame.clone());
            if node.within.last() != Some(&start) {
                continue;
            }
            let lookup = |name: &str| scoped_value(&slot.frames, name).or_else(|| written_value(&slot.written, name));
            let has_instance =
                slot.prepared.as_ref().is_some_and(|prepared| matches!(prepared.body, Runnable::Stateful(_)));
            let is_reusable = node.unbound.uses.is_empty() && !has_instance;
            match (!is_reusable).then(|| Rebinding::new(&node.unbound, &lookup)?.instantiate(None)).transpose() {
                Ok(rebinding) => woken.push((index, rebinding)),
                Err(why) if node.role() == Role::Source => refusals.push((index, why)),
                Err(why) => return Err(format!("node `{}` refuses the iteration's values: {why}", node.config_name())),
            }
        }
        for (index, rebinding) in woken {
            let (node, slot) = (&graph.nodes[index], &mut self.slots[index]);
            (slot.idle, slot.ended, slot.released, slot.intake.caught_up) =
                (false, false, node.controls.is_empty(), false);
            slot.instance.ports_ended.fill(false);
            match node.role() {
                Role::Source => self.effects.push(Effect::Rewind(node.id)),
                // At once, or the last iteration's connector could be lent this one's events.
                Role::Sink if rebinding.is_some() => self.effects.push(Effect::Connect(node.id, None)),
                _ => {}
            }
            slot.published.connected &= node.role() == Role::Sink && rebinding.is_none();
            rebinding.into_iter().for_each(|rebinding| slot.rebind(rebinding));
        }
        self.forget_stages();
        refusals.into_iter().for_each(|(index, why)| self.report(index, cause, &why, now));
        Ok(())
    }

    fn close_iteration(&mut self, index: usize, block: &Block, now: Micros) {
        let (graph, end) = (self.graph.clone(), self.slots[block.end].instance.operator.take());
        let slot = &mut self.slots[index];
        (slot.looping.is_iterating, slot.unsaved) = (false, true);
        let closed =
            slot.looper().zip(end).map(|(looper, end)| graph.nodes[block.end].timed(|| looper.close(&*end, now)));
        block.members.iter().for_each(|&member| self.slots[member].sleep());
        if let Some(Err(why)) = &closed {
            // It is in memory, since it was read when the iteration began.
            let cause = self.cause(index, block).unwrap_or_default();
            self.report(block.end, &cause, why, now);
        }
        if closed != Some(Ok(true)) {
            self.drop_rows(index, block);
        }
    }

    fn drop_rows(&mut self, index: usize, block: &Block) {
        let (slot, shelf) = (&mut self.slots[index], Shelf(&*self.spool, self.graph.nodes[index].id));
        slot.looper().into_iter().for_each(LoopDriver::forget);
        if block.per_event { slot.held.pass_event(shelf) } else { slot.held.pass_batches(slot.looping.batches, shelf) }
    }

    fn report(&mut self, index: usize, cause: &Batch, why: &str, now: Micros) {
        let leaving = self.graph.nodes[index].run(cause, |output| output.report(cause.get(0), why));
        self.route(index, leaving, None, now);
    }

    /// Applies a message that comes from inside one of the node's loops. Its values last for that loop's iteration.
    pub(crate) fn accept_in_loop(&mut self, index: usize, start: usize, message: &Message) -> Result<(), String> {
        let (node, start, slot) = (&self.graph.nodes[index], &self.graph.nodes[start], &mut self.slots[index]);
        let mut frames = slot.frames.clone();
        let Some((frame, block)) = frames.get_mut(start.within.len()).zip(start.block.as_ref()) else { return Ok(()) };
        let is_wanted = |name: &String| node.unbound.uses.contains_key(name) && !block.names_in_use.contains(name);
        for (name, written) in message.writes.iter().filter(|(name, _)| is_wanted(name)) {
            match fit(&node.unbound, name, written)?.value {
                Some(value) => frame.insert(name.clone(), value),
                None => frame.remove(name),
            };
        }
        if frames != slot.frames && !slot.idle {
            let lookup = |name: &str| scoped_value(&frames, name).or_else(|| written_value(&slot.written, name));
            let rebinding = Rebinding::new(&node.unbound, &lookup)?;
            slot.rebind(if slot.instance.operator.is_some() { rebinding } else { rebinding.instantiate(None)? });
        }
        slot.frames = frames;
        self.forget_stages();
        Ok(())
    }

    /// The starts of the outermost loops of a part, upstream first.
    fn loops_of(&self, checkpoint_group: usize) -> impl Iterator<Item = usize> {
        self.graph
            .loops
            .iter()
            .copied()
            .filter(move |&start| self.graph.nodes[start].checkpoint_group == checkpoint_group)
    }

    fn owes_checkpoint(&self, start: usize) -> bool {
        let slot = &self.slots[start];
        slot.looping.owes_checkpoint && (self.spool.is_durable() || slot.held.is_empty())
    }

    /// A loop goes on while one upstream is iterating, since that may need it to take its rows.
    fn yields_to_checkpoint(&self, start: usize) -> bool {
        let mut earlier = self.loops_of(self.graph.nodes[start].checkpoint_group).take_while(|&other| other != start);
        self.owes_checkpoint(start) && !earlier.any(|other| self.slots[other].looping.is_iterating)
    }

    /// Whether a loop is standing between two iterations for a checkpoint.
    pub fn awaits_checkpoint(&self) -> bool {
        let is_still =
            |checkpoint_group| !self.loops_of(checkpoint_group).any(|start| self.slots[start].looping.is_iterating);
        !self.stopping
            && self
                .graph
                .loops
                .iter()
                .any(|&start| self.owes_checkpoint(start) && is_still(self.graph.nodes[start].checkpoint_group))
    }

    /// Call it whenever a part's checkpoint is due. A loop that has waited in vain once goes on, since the iteration
    /// that it waited for may depend on it.
    pub(crate) fn note_checkpoint_due(&mut self, checkpoint_group: usize) {
        let starts: Vec<_> = self.loops_of(checkpoint_group).collect();
        let any_iterates = starts.iter().any(|&start| self.slots[start].looping.is_iterating);
        for start in starts {
            let looping = &mut self.slots[start].looping;
            looping.owes_checkpoint = looping.is_iterating || (any_iterates && !looping.owes_checkpoint);
        }
    }

    /// Lets only the loops that are not among these begin iterations. Gives one of these that has yet to end one.
    pub fn pause_loops(&mut self, starts: &[NodeId]) -> Option<&str> {
        self.graph
            .nodes
            .iter()
            .zip(&mut self.slots)
            .for_each(|(node, slot)| slot.looping.is_paused = starts.contains(&node.id));
        let is_awaited = |(_, slot): &(_, &Slot)| slot.looping.is_paused && slot.looping.is_iterating;
        self.graph.nodes.iter().zip(&self.slots).find(is_awaited).map(|(node, _)| node.config_name())
    }

    /// After a change of the graph: a block is idle unless its loop is iterating.
    pub(crate) fn settle_blocks(&mut self) {
        for (index, node) in self.graph.nodes.iter().enumerate() {
            if node.within.first().is_some_and(|&start| !self.slots[start].looping.is_iterating) {
                let slot = &mut self.slots[index];
                if node.role() != Role::Operator && std::mem::take(&mut slot.published.connected) {
                    self.effects.push(Effect::Connect(node.id, None));
                }
                slot.sleep();
            }
        }
    }

    /// It has ended, and no loop will start it again.
    pub(crate) fn is_over(&self, index: usize) -> bool {
        self.slots[self.graph.nodes[index].within.first().copied().unwrap_or(index)].ended
    }

    /// A shutdown lets an iteration run to its end.
    pub(crate) fn is_stopping(&self, index: usize) -> bool {
        self.stopping && !self.graph.nodes[index].is_in_loop()
    }
}
