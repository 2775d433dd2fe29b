//! Routes batches along the links, until each has stopped in a buffer, a job or an operator.

use std::collections::VecDeque;

use headgate_data::event::time::Micros;
use headgate_data::event::{Batch, ERR};
use headgate_model::node::{WhenFull, Work, stats};
use headgate_model::plan::Role;

use super::{ControlBatch, Dataflow};
use crate::effect::Effect;
use crate::graph::Target;
use crate::node::{OperatorState, Phase};
use crate::origin::Origin;
use crate::ports::Outputs;
use crate::shadow::Tracer;
use crate::storage::StoreRequest;

/// Jobs that were out when a sink's buffer filled still arrive. This much of them stays in memory.
const OVERSHOOT: usize = 16 << 20;

impl Dataflow {
    /// Sends an error about a node, and about the first event of `cause` if it has one, to the node's `err` port.
    pub fn report_error(&mut self, index: usize, cause: &Batch, why: &str, origin: &Origin, now: Micros) {
        let outputs = self.graph.nodes[index].run(cause, |output| output.report(cause.get(0), why));
        self.route(index, outputs, origin, now);
    }

    /// Sends what left a node to everything linked to it, and on from there, until each batch has stopped somewhere.
    pub fn route(&mut self, from: usize, outputs: Outputs, origin: &Origin, now: Micros) {
        self.route_except(from, outputs, None, origin, now, |_, _, _, _| false);
    }

    /// Gives a batch to an input port as if a link had brought it, and routes what comes of it.
    pub fn send_to(&mut self, target: Target, batch: &Batch, origin: &Origin, now: Micros) {
        if let Some((index, outputs)) = self.enter(target, batch, false, origin, now) {
            self.route(index, outputs, origin, now);
        }
    }

    /// Like [`Dataflow::route`]. For outputs that a worker has made and traced, `is_served` picks the links of `from` that
    /// it has followed too. `hand_over` gets each other sender, link and batch, and returns whether a job will deliver that.
    pub fn route_except(
        &mut self,
        from: usize,
        outputs: Outputs,
        mut is_served: Option<&dyn Fn(Target) -> bool>,
        origin: &Origin,
        now: Micros,
        mut hand_over: impl FnMut(&mut Dataflow, usize, Target, &Batch) -> bool,
    ) {
        let graph = self.graph.clone();
        let mut work = VecDeque::from([(from, outputs)]);
        while let Some((from, outputs)) = work.pop_front() {
            for (port, batch) in outputs {
                if let Some(Tracer { plan, records, .. }) = self.tracer.as_mut().filter(|_| is_served.is_none()) {
                    plan.note_output(&graph.nodes[from], port, &batch, now, records);
                }
                self.leave(from, port, &batch, origin, now);
                for &target in &graph.nodes[from].links[port] {
                    if !is_served.is_some_and(|is_served| is_served(target)) && !hand_over(self, from, target, &batch) {
                        let is_behind_jobs = self.nodes[from].operator().is_some_and(OperatorState::has_instance)
                            && self.nodes[target.node()].operator().is_some_and(OperatorState::has_jobs);
                        work.extend(self.enter(target, &batch, is_behind_jobs, origin, now));
                    }
                }
            }
            is_served = None;
        }
    }

    /// Hands a batch that leaves a port to all but the port's data links.
    fn leave(&mut self, from: usize, port: usize, batch: &Batch, origin: &Origin, now: Micros) {
        let node = &self.graph.nodes[from];
        if node.links[port].is_empty() && port == ERR {
            self.effects.push(Effect::Unhandled(node.id, batch.clone()));
        }
        if port == ERR {
            node.note_errors(batch, now);
            if self.is_durable && (node.links[port].is_empty() || node.keep.is_some()) {
                self.ready.add(from);
                self.nodes[from].add_unkept_errors(batch.weight());
                self.effects.push(Effect::Store(StoreRequest::KeepErrors(node.id, batch.clone())));
            }
        }
        if node.is_watched(port) {
            self.effects.push(Effect::Observed(node.id, port, batch.clone()));
        }
        if node.links[port].iter().any(|target| matches!(target, Target::Control { .. })) {
            self.controls.push(ControlBatch { sender: from, port, batch: batch.clone(), origin: origin.clone() });
        }
    }

    /// Gives a batch to the node at the end of a data link. Returns the node's output if it could take the batch now.
    fn enter(
        &mut self,
        target: Target,
        batch: &Batch,
        must_wait: bool,
        origin: &Origin,
        now: Micros,
    ) -> Option<(usize, Outputs)> {
        let (index, port) = target.data()?;
        let (place, node) = self.get(index);
        if node.phase() == Phase::Idle || (matches!(target, Target::Feedback { .. }) && node.has_ended()) {
            place.stats().cell(stats::DROPPED, &[("reason", "after_end")]).add(batch.len() as u64);
        } else if place.role() == Role::Sink {
            self.enqueue_for_sink(index, batch.clone(), origin);
        } else if node.is_open()
            && !must_wait
            && place.block.is_none()
            && self.poll_ready(index, Work::Batch(port, batch), now)
        {
            return Some((index, self.process(index, port, batch, false, now)));
        } else {
            if let Some(tracer) = &mut self.tracer {
                tracer.buffered(&self.graph.nodes[index]);
            }
            self.buffer(index, port, batch.clone(), origin, self.nodes[index].config().limits().memory);
        }
        None
    }

    fn enqueue_for_sink(&mut self, index: usize, batch: Batch, origin: &Origin) {
        let (place, node) = self.get(index);
        let limits = node.config().limits();
        place.count_in(0, batch.len());
        match limits.when_full {
            WhenFull::Drop if node.buffer().weight() >= limits.memory => {
                place.stats().cell(stats::DROPPED, &[("reason", "buffer_full")]).add(batch.len() as u64);
            }
            WhenFull::Disk => self.buffer(index, 0, batch, origin, limits.memory),
            WhenFull::Block | WhenFull::Drop => self.buffer(index, 0, batch, origin, limits.memory + OVERSHOOT),
        }
    }

    fn buffer(&mut self, index: usize, port: usize, batch: Batch, origin: &Origin, max_memory: usize) {
        let (place, node) = self.get_mut(index);
        let port = place.unbound.shape.inputs[port].as_str().into();
        node.buffer_mut().push(port, batch.compact(), origin.clone(), max_memory);
        node.mark_dirty();
    }
}
