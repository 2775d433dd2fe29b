//! Runs one pipeline's graph. It has no thread, socket, file or clock: it is handed input and the time.
//!
//! The engine is *at rest* when no job is out with a worker. Variables, plugins and the graph change only then, so
//! every event sees one version of all of them from its source to its sinks.
//!
//! This crate is internal to Headgate. Its items may change in any release; only the `headgate` crate has a public API.

mod checkpoint;
mod control;
mod flow;
mod graph;
mod held;
mod intake;
mod loops;
mod metering;
mod reload;
mod report;
mod requests;
mod sinks;
mod slot;
mod stage;
mod waiting;

use std::collections::VecDeque;
use std::sync::Arc;

pub use checkpoint::Checkpoint;
pub use graph::{Block, ControlLink, Graph, GraphNode, Target};
pub use intake::Arrival;
pub use reload::{Staged, orphaned, stranded};
pub use requests::{Refusal, VariableView, Write};
pub use stage::{Finished, Job};

use headgate_data::event::Batch;
use headgate_data::event::time::Micros;
use headgate_model::node::{NodeId, Runnable, Spool};
use headgate_model::plan::Role;
use slot::Slot;

/// What the engine needs done outside.
pub enum Effect {
    /// Stop this node's connector, if it has one running, and then run the given one.
    Connect(NodeId, Option<Runnable>),
    /// This source's next connector reads from the beginning.
    Rewind(NodeId),
    /// A chunk of this source, of this size, has been dealt with.
    Consumed(NodeId, usize),
    /// These events left by an `err` port that has no link.
    Unhandled(NodeId, Batch),
    /// These events left by a port, given by its place, that a view or a tap watches.
    Seen(NodeId, usize, Batch),
    /// The node is no longer in the graph.
    Removed(NodeId),
    /// The run cannot go on.
    Failed(String),
}

pub struct Engine {
    graph: Arc<Graph>,
    /// One for each node of the graph, in its order.
    slots: Vec<Slot>,
    spool: Arc<dyn Spool>,
    jobs: intake::Jobs,
    /// Control messages that wait for the engine to come to rest, with the node and port that they left by.
    controls: VecDeque<(usize, usize, Batch)>,
    ledger: control::Ledger,
    checkpoints: checkpoint::Checkpoints,
    effects: Vec<Effect>,
    stopping: bool,
}

impl Engine {
    /// An engine with no nodes. [`Engine::stage`] and [`Engine::commit`] give it a graph.
    pub fn new(spool: Arc<dyn Spool>) -> Engine {
        Engine {
            graph: Arc::default(),
            slots: Vec::new(),
            spool,
            jobs: Default::default(),
            controls: VecDeque::new(),
            ledger: Default::default(),
            checkpoints: Default::default(),
            effects: Vec::new(),
            stopping: false,
        }
    }

    pub fn graph(&self) -> &Arc<Graph> {
        &self.graph
    }

    pub fn take_effects(&mut self) -> Vec<Effect> {
        std::mem::take(&mut self.effects)
    }

    pub fn is_at_rest(&self) -> bool {
        self.jobs.is_empty() && self.controls.is_empty()
    }

    /// Does a bounded amount of what has become possible. Call it again while it returns true.
    pub fn advance(&mut self, now: Micros) -> bool {
        let mut progressed = self.jobs.is_empty() && self.apply_controls(now);
        if !self.controls.is_empty() {
            return progressed;
        }
        self.find_stalls();
        self.excuse_silence(now);
        let graph = self.graph.clone();
        for &index in &graph.order {
            progressed |= match graph.nodes[index].role() {
                _ if self.slots[index].idle => false,
                _ if let Some(block) = &graph.nodes[index].block => self.step_loop(index, block, now),
                Role::Source => self.step_source(index),
                Role::Operator => self.step_operator(index, now),
                Role::Sink => self.step_sink(index),
            };
            progressed |= self.step_report(index, now);
            if !self.controls.is_empty() {
                return true;
            }
        }
        progressed |= self.release_waiting();
        self.publish();
        progressed
    }

    /// When an operator's timer or a report is due.
    pub fn next_timer(&self) -> Option<Micros> {
        let reports = (0..self.slots.len()).filter_map(|index| self.report_due(index));
        let timer = self.slots.iter().filter_map(Slot::timer).chain(reports).min().filter(|_| !self.stopping);
        self.delayed().filter_map(|slot| Some(slot.instance.delay.as_ref()?.1)).chain(timer).min()
    }

    /// The operators that will be asked again about their work.
    fn delayed(&self) -> impl Iterator<Item = &Slot> {
        let is_asked = |&(index, slot): &(usize, &Slot)| {
            slot.instance.delay.is_some()
                && slot.is_ready()
                && !slot.held_back
                && !(self.is_stopping(index) && self.spool.is_durable())
        };
        self.slots.iter().enumerate().filter(is_asked).map(|(_, slot)| slot)
    }

    /// Whether some operator is working elsewhere, so that more will move without any input.
    pub fn awaits_operator(&self) -> bool {
        self.delayed().any(Slot::is_busy)
    }

    /// Every source has ended, and all that they gave has been confirmed.
    pub fn is_finished(&self) -> bool {
        self.is_at_rest() && self.slots.iter().all(|slot| slot.ended && slot.held.is_empty())
    }

    /// Begins a shutdown: the sources' ends no longer mean that their input was whole.
    pub fn stop(&mut self) {
        self.find_stalls();
        self.stopping = true;
        for (node, slot) in self.graph.nodes.iter().zip(&mut self.slots) {
            slot.intake.leaves_unread = slot.held_back && !node.is_in_loop();
        }
    }

    /// During a shutdown, and once [`Engine::advance`] has returned false: nothing more will move.
    pub fn is_drained(&self) -> bool {
        let done = |(index, slot): (usize, &Slot)| match self.graph.nodes[index].role() {
            Role::Source => slot.ended,
            Role::Operator => !slot.looping.is_iterating,
            Role::Sink => slot.held.is_empty() || !slot.is_ready() || self.stores_unconfirmed(index),
        };
        self.stopping && self.is_at_rest() && !self.awaits_operator() && self.slots.iter().enumerate().all(done)
    }

    /// The nodes that still hold events, with how many.
    pub fn holding(&self) -> impl Iterator<Item = (&GraphNode, usize)> {
        let counts = self.graph.nodes.iter().zip(&self.slots).map(|(node, slot)| (node, slot.held.events()));
        counts.filter(|&(_, events)| events > 0)
    }
}
