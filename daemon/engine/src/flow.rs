//! The serial stage: routes batches along links, runs operators, and sends them their signals.

use std::collections::VecDeque;

use super::held::Shelf;
use super::stage::Stage;
use super::{Effect, Engine, Target};
use headgate_data::event::time::{MILLISECOND, Micros, SECOND};
use headgate_data::event::{Batch, ERR};
use headgate_model::node::{Delay, Progress, Runnable, Signal, Work, stats};
use headgate_model::plan::Role;

impl Engine {
    /// Sends what left a node to everything linked to it, and on from there, until each batch has stopped somewhere.
    /// Links that `stage` has served are passed over.
    pub(crate) fn route(&mut self, from: usize, leaving: Vec<(usize, Batch)>, stage: Option<&Stage>, now: Micros) {
        let graph = self.graph.clone();
        let mut work = VecDeque::from([(from, leaving, stage)]);
        while let Some((from, leaving, stage)) = work.pop_front() {
            for (port, batch) in leaving {
                let targets = &graph.nodes[from].links[port];
                if targets.is_empty() && port == ERR {
                    self.effects.push(Effect::Unhandled(graph.nodes[from].id, batch.clone()));
                }
                if graph.nodes[from].is_watched(port) {
                    self.effects.push(Effect::Seen(graph.nodes[from].id, port, batch.clone()));
                }
                if targets.iter().any(|target| matches!(target, Target::Control { .. })) {
                    self.controls.push_back((from, port, batch.clone()));
                }
                for &target in targets.iter().filter(|&&target| !stage.is_some_and(|stage| stage.serves(target))) {
                    let Some((node, port)) = target.data() else { continue };
                    if self.slots[node].idle || (matches!(target, Target::Feedback { .. }) && self.slots[node].ended) {
                        graph.nodes[node]
                            .stats()
                            .cell(stats::DROPPED, &[("reason", "after_end")])
                            .add(batch.len() as u64);
                    } else if graph.nodes[node].role() == Role::Sink {
                        self.enqueue(node, batch.clone());
                    } else if self.slots[node].is_open()
                        && graph.nodes[node].block.is_none()
                        && self.poll_ready(node, Work::Batch(port, &batch), now)
                    {
                        work.push_back((node, self.process(node, port, &batch, now), None));
                    } else {
                        self.hold(node, port, batch.clone(), self.slots[node].limits.memory);
                    }
                }
            }
        }
    }

    pub(crate) fn hold(&mut self, index: usize, port: usize, batch: Batch, most_in_memory: usize) {
        let (node, slot) = (&self.graph.nodes[index], &mut self.slots[index]);
        let port = node.unbound.shape.inputs[port].as_str().into();
        slot.held.push(port, batch.compact(), most_in_memory, Shelf(&*self.spool, node.id));
        slot.unsaved = true;
    }

    /// Whether the operator can deal with this now.
    fn poll_ready(&mut self, index: usize, work: Work, now: Micros) -> bool {
        let instance = &mut self.slots[index].instance;
        let Some(operator) = &mut instance.operator else { return true };
        let delay = self.graph.nodes[index].timed(|| operator.poll_ready(work, now));
        instance.delay =
            delay.map(|delay| (delay.clone(), now + if delay == Delay::Busy { 5 * MILLISECOND } else { SECOND }));
        instance.delay.is_none()
    }

    fn process(&mut self, index: usize, port: usize, batch: &Batch, now: Micros) -> Vec<(usize, Batch)> {
        let (node, slot) = (&self.graph.nodes[index], &mut self.slots[index]);
        node.count_in(port, batch.len());
        slot.unsaved = true;
        node.run(batch, |output| {
            match (&mut slot.instance.operator, slot.prepared.as_ref().map(|prepared| &prepared.body)) {
                (Some(operator), _) => operator.process(port, batch, now, output),
                (None, Some(Runnable::Stateless(transform))) => transform.apply(port, batch, now, output),
                _ => unreachable!("only ready operators are given batches"),
            }
        })
    }

    /// One unit of an operator's deferred work: a signal, a held batch, or noticing a timer or an end.
    pub(crate) fn step_operator(&mut self, index: usize, now: Micros) -> bool {
        let slot = &self.slots[index];
        // With a store, a shutdown keeps what operators hold. Without one, they flush it.
        if !slot.is_ready() || (self.is_stopping(index) && self.spool.is_durable()) {
            return false;
        }
        match slot.instance.signal {
            None if slot.held.is_empty() => self.notice(index, now),
            _ if slot.held_back => false,
            Some(signal) => self.signal(index, signal, now),
            None => self.take_held(index, now),
        }
    }

    fn notice(&mut self, index: usize, now: Micros) -> bool {
        let (node, slot) = (&self.graph.nodes[index], &self.slots[index]);
        let open_ports = || (0..node.feeds.len()).filter(|&port| !slot.instance.ports_ended[port]);
        let ending = open_ports().find(|&port| node.ends_with[port].iter().all(|&feeder| self.slots[feeder].ended));
        let is_due = slot.timer().is_some_and(|due| due <= now) && !self.stopping;
        let signal = match ending {
            // A timer goes first, but only once, or one that is always due would keep the end away.
            Some(port) if !is_due || slot.instance.has_deferred_end => {
                Signal::End { port, last: open_ports().count() == 1 }
            }
            _ if is_due => Signal::Timer,
            _ => return false,
        };
        let slot = &mut self.slots[index];
        slot.instance.has_deferred_end = ending.is_some() && signal == Signal::Timer;
        slot.instance.signal = Some(signal);
        if !slot.held_back || slot.instance.operator.is_none() {
            self.signal(index, signal, now);
        }
        true
    }

    fn signal(&mut self, index: usize, signal: Signal, now: Micros) -> bool {
        if !self.poll_ready(index, Work::Signal(signal), now) {
            return false;
        }
        let (node, slot) = (&self.graph.nodes[index], &mut self.slots[index]);
        let (mut progress, mut leaving) = (Progress::Done, Vec::new());
        if let Some(operator) = &mut slot.instance.operator {
            leaving = node.run(&Batch::default(), |output| progress = operator.signal(signal, now, output));
            slot.unsaved = true;
        }
        if progress == Progress::Done {
            slot.instance.signal = None;
            if let Signal::End { port, last } = signal {
                (slot.instance.ports_ended[port], slot.ended) = (true, last);
            }
        }
        self.route(index, leaving, None, now);
        true
    }

    fn take_held(&mut self, index: usize, now: Micros) -> bool {
        let graph = self.graph.clone();
        let node = &graph.nodes[index];
        match self.slots[index].held.first(Shelf(&*self.spool, node.id)) {
            Ok(Some((port, batch))) => {
                let port = node.unbound.shape.inputs.iter().position(|name| **name == *port).unwrap_or(0);
                if !self.poll_ready(index, Work::Batch(port, &batch), now) {
                    return false;
                }
                self.slots[index].held.pass_batches(1, Shelf(&*self.spool, node.id));
                let leaving = self.process(index, port, &batch, now);
                self.route(index, leaving, None, now);
                if self.slots[index].held.is_empty() {
                    self.forget_stages();
                }
                true
            }
            Ok(None) => false,
            Err(why) => {
                self.effects.push(Effect::Failed(why));
                false
            }
        }
    }
}
