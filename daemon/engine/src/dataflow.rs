//! The running graph: each node with its state, and the routing of batches along the links.
//!
//! The engine's other parts work on a [`Dataflow`], and none of them knows another's fields.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::task::{Poll, Waker};

use headgate_data::event::time::Micros;
use headgate_data::event::{Batch, ERR};
use headgate_model::node::{Epoch, NodeId, Positions, Runnable, Tape, WhenFull, Work, stats};
use headgate_model::plan::Role;
use headgate_state::Storage;

use crate::binding::{BindRequest, Bound, Instance, Values, bind};
use crate::effect::Effect;
use crate::graph::{Graph, GraphNode, Target};
use crate::node::{Node, OperatorState, Phase};
use crate::origin::Origin;
use crate::ports::Outputs;
use crate::ready::{ReadyCursor, ReadyList};
use crate::shadow::{Call, Cause, Record, ShadowPlan, Tracer};
use crate::storage::StoreRequest;

/// Jobs that were out when a sink's buffer filled still arrive. This much of them stays in memory.
const OVERSHOOT: usize = 16 << 20;

/// Control messages on their way to the control ports that an output port is linked to.
pub(crate) struct ControlBatch {
    pub sender: usize,
    pub port: usize,
    pub batch: Batch,
    pub origin: Origin,
}

/// How far a shutdown has got.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub(crate) enum Stopping {
    No,
    /// The sources are stopping, so their ends do not mean that their input was whole.
    Sources,
    /// Operators begin no more batches either, since a checkpoint will store what they have buffered.
    Operators,
}

pub(crate) struct Dataflow {
    graph: Arc<Graph>,
    /// One for each node of the graph, in the same order.
    nodes: Vec<Node>,
    indices: HashMap<NodeId, usize>,
    ready: ReadyList,
    is_durable: bool,
    waker: Waker,
    /// Without it, keyed state stays in memory however large it is.
    storage: Option<Storage>,
    stopping: Stopping,
    /// The epoch that new input belongs to.
    epoch: Epoch,
    /// Changes whenever a stateless operator may have joined or left a parallel chain.
    chain_revision: u64,
    /// These wait for the engine to come to rest.
    controls: Vec<ControlBatch>,
    effects: Vec<Effect>,
    tracer: Option<Tracer>,
}

impl Dataflow {
    pub fn new(is_durable: bool, waker: Waker) -> Dataflow {
        Dataflow {
            graph: Arc::default(),
            nodes: Vec::new(),
            indices: HashMap::new(),
            ready: ReadyList::default(),
            is_durable,
            waker,
            storage: None,
            stopping: Stopping::No,
            epoch: Epoch::default().next(),
            chain_revision: 0,
            controls: Vec::new(),
            effects: Vec::new(),
            tracer: None,
        }
    }

    pub fn graph(&self) -> &Arc<Graph> {
        &self.graph
    }

    /// Takes the graph and its nodes away, for a reload that gives new ones to [`Dataflow::install`].
    pub fn uninstall(&mut self) -> (Arc<Graph>, Vec<Node>) {
        self.indices.clear();
        self.ready = ReadyList::default();
        self.tracer = None;
        (std::mem::take(&mut self.graph), std::mem::take(&mut self.nodes))
    }

    pub fn install(&mut self, graph: Arc<Graph>, mut nodes: Vec<Node>) {
        for (node, sources) in nodes.iter_mut().zip(graph.upstream_sources()) {
            node.set_sources(sources.into_iter().collect());
        }
        for (place, node) in graph.nodes.iter().zip(&mut nodes) {
            if let Some((sink, _)) = node.sink_mut() {
                sink.staging.set_checkpointed(self.is_durable || place.unbound.leases.is_some());
            } else if let Some(leases) = place.unbound.leases.as_ref().filter(|_| place.role() == Role::Source) {
                leases.reset(|name| graph.leased_with(place).all(|other| other.unbound.spec.node != name));
            }
        }
        self.indices = graph.nodes.iter().enumerate().map(|(index, node)| (node.id, index)).collect();
        self.ready = ReadyList::new(&graph.order);
        self.graph = graph;
        self.nodes = nodes;
        self.invalidate_chains();
    }

    pub fn index(&self, id: NodeId) -> Option<usize> {
        self.indices.get(&id).copied()
    }

    pub fn indices(&self) -> std::ops::Range<usize> {
        0..self.nodes.len()
    }

    /// The nodes on the ready list, in the graph's order.
    pub fn ready_indices(&self) -> impl Iterator<Item = usize> {
        let mut cursor = ReadyCursor::default();
        std::iter::from_fn(move || cursor.next(self))
    }

    pub fn ready_list(&self) -> &ReadyList {
        &self.ready
    }

    pub fn ready_list_mut(&mut self) -> &mut ReadyList {
        &mut self.ready
    }

    pub fn node(&self, index: usize) -> &Node {
        &self.nodes[index]
    }

    pub fn node_mut(&mut self, index: usize) -> &mut Node {
        self.get_mut(index).1
    }

    pub fn find_mut(&mut self, id: NodeId) -> Option<&mut Node> {
        self.index(id).map(|index| self.node_mut(index))
    }

    /// A node's place in the graph, and its state.
    pub fn get(&self, index: usize) -> (&GraphNode, &Node) {
        (&self.graph.nodes[index], &self.nodes[index])
    }

    /// Puts the node on the ready list, as every change of a node must.
    pub fn get_mut(&mut self, index: usize) -> (&GraphNode, &mut Node) {
        self.ready.add(index);
        (&self.graph.nodes[index], &mut self.nodes[index])
    }

    pub fn iter(&self) -> impl Iterator<Item = (&GraphNode, &Node)> {
        self.graph.nodes.iter().zip(&self.nodes)
    }

    pub fn have_ended(&self, indices: &[usize]) -> bool {
        indices.iter().all(|&index| self.nodes[index].has_ended())
    }

    pub fn is_any_waiting(&self, indices: &[usize]) -> bool {
        indices.iter().any(|&index| self.nodes[index].phase() == Phase::Waiting)
    }

    /// Whether all that feeds a node has ended.
    pub fn has_input_ended(&self, index: usize) -> bool {
        self.graph.nodes[index].ends_with.iter().all(|feeders| self.have_ended(feeders))
    }

    /// Whether a node has ended and no loop will start it again.
    pub fn is_over(&self, index: usize) -> bool {
        self.nodes[self.graph.nodes[index].within.first().copied().unwrap_or(index)].has_ended()
    }

    /// Whether checkpoints are stored, and outlast the process.
    pub fn is_durable(&self) -> bool {
        self.is_durable
    }

    pub fn waker(&self) -> &Waker {
        &self.waker
    }

    pub fn stopping(&self) -> Stopping {
        self.stopping
    }

    /// A shutdown does not apply to a loop's block, so that an iteration runs to its end.
    pub fn is_stopping(&self, index: usize) -> bool {
        self.stopping != Stopping::No && !self.graph.nodes[index].is_in_loop()
    }

    pub fn stop(&mut self, stopping: Stopping) {
        self.stopping = stopping;
        self.ready.add_all();
    }

    /// Ends the present epoch, and returns it.
    pub fn end_epoch(&mut self) -> Epoch {
        let next = self.epoch.next();
        std::mem::replace(&mut self.epoch, next)
    }

    pub fn chain_revision(&self) -> u64 {
        self.chain_revision
    }

    pub fn invalidate_chains(&mut self) {
        self.chain_revision += 1;
    }

    /// `None` unless a shadow run follows the graph.
    pub fn tracer(&mut self) -> Option<&mut Tracer> {
        self.tracer.as_mut()
    }

    pub fn shadow_plan(&self) -> Option<&Arc<ShadowPlan>> {
        self.tracer.as_ref().map(|tracer| &tracer.plan)
    }

    pub fn next_tick(&self) -> Option<Micros> {
        self.tracer.as_ref().map(Tracer::next_tick)
    }

    pub fn set_tracer(&mut self, tracer: Option<Tracer>) {
        self.tracer = tracer;
        self.invalidate_chains();
    }

    pub fn has_controls(&self) -> bool {
        !self.controls.is_empty()
    }

    pub fn take_controls(&mut self) -> Vec<ControlBatch> {
        std::mem::take(&mut self.controls)
    }

    pub fn emit(&mut self, effect: Effect) {
        self.effects.push(effect);
    }

    pub fn take_effects(&mut self) -> Vec<Effect> {
        let mut cursor = ReadyCursor::default();
        while let Some(index) = cursor.next(self) {
            self.effects.extend(self.nodes[index].buffer_mut().take_requests().into_iter().map(Effect::Store));
        }
        std::mem::take(&mut self.effects)
    }

    /// The origin of what a node makes with no batch as its cause: a source's chunk, or the answer to a signal.
    pub fn own_origin(&self, index: usize) -> Origin {
        let node = &self.nodes[index];
        node.iteration_origin().cloned().unwrap_or_else(|| Origin::new(self.epoch, node.sources()))
    }

    pub fn origin_without_source(&self) -> Origin {
        Origin::without_source(self.epoch)
    }

    /// The origin of what an operator makes from its oldest `count` batches.
    pub fn buffered_origin(&self, index: usize, count: usize) -> Origin {
        let node = &self.nodes[index];
        // A snapshot has the batch itself, so its checkpoint need not wait for what the batch leads to.
        let inherit = |(number, origin): (u64, &Origin)| {
            if number < node.buffer().snapshot_end() { origin.in_epoch(self.epoch) } else { origin.clone() }
        };
        node.buffer().origins().take(count).map(inherit).reduce(Origin::merge).unwrap_or_else(|| self.own_origin(index))
    }

    /// Binds a node to new values. For a plugin in a worker that happens on another thread, and the caller asks again.
    pub fn poll_bind(&mut self, index: usize, values: &Values, instance: Instance) -> Poll<Result<Bound, String>> {
        self.ready.add(index);
        let unbound = &self.graph.nodes[index].unbound;
        if !unbound.is_isolated() {
            return Poll::Ready(bind(unbound, values, &instance).map_err(String::from));
        }
        let config = self.nodes[index].config_mut();
        if let Some(result) = std::task::ready!(config.poll_background(unbound, values, instance.is_new())) {
            return Poll::Ready(result.into_outcome().map_err(String::from));
        }
        self.effects.push(Effect::Bind(Box::new(BindRequest::new(&self.graph, index, values.clone(), instance))));
        Poll::Pending
    }

    pub fn rebind(&mut self, index: usize, bound: Bound) {
        self.node_mut(index).rebind(bound);
        self.invalidate_chains();
    }

    /// Makes a source go on from other positions, and drops what it has read ahead from the present ones.
    pub fn rewind(&mut self, index: usize, positions: Positions) {
        self.ready.add(index);
        let (id, node) = (self.graph.nodes[index].id, &mut self.nodes[index]);
        let Some(source) = node.source_mut() else { return };
        self.effects.extend(source.rewind(&positions).into_iter().map(|size| Effect::Consumed(id, size)));
        self.effects.push(Effect::Rewind(id, positions));
        node.mark_dirty();
    }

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

    /// Whether an operator can deal with this work now.
    pub fn poll_ready(&mut self, index: usize, work: Work, now: Micros) -> bool {
        self.ready.add(index);
        match self.nodes[index].operator_mut().filter(|operator| operator.has_instance()) {
            Some(operator) => {
                self.graph.nodes[index].timed(|| operator.poll_ready(work, now, self.storage.as_ref(), &self.waker))
            }
            None => true,
        }
    }

    /// Runs an operator, for which [`Dataflow::poll_ready`] has just returned true.
    pub fn process(&mut self, index: usize, port: usize, batch: &Batch, was_buffered: bool, now: Micros) -> Outputs {
        let cause = || Cause::Batch { port, batch: batch.clone(), was_buffered };
        let outputs = self.call(index, cause, now, |place, node| {
            place.count_in(port, batch.len());
            node.mark_dirty();
            place.take(port, batch, |output| {
                if let Some(Runnable::Stateless(transform)) = node.config().runnable() {
                    transform.apply(port, batch, now, output);
                } else if let Some(operator) = node.operator_mut() {
                    debug_assert!(operator.has_instance(), "only ready operators are given batches");
                    operator.process(port, batch, now, output);
                }
            })
        });
        self.check_state(index, batch, outputs)
    }

    /// Calls an operator, and records the call if a shadow run follows it.
    pub fn call(
        &mut self,
        index: usize,
        cause: impl FnOnce() -> Cause,
        now: Micros,
        work: impl FnOnce(&GraphNode, &mut Node) -> Outputs,
    ) -> Outputs {
        self.ready.add(index);
        let (place, node) = (&self.graph.nodes[index], &mut self.nodes[index]);
        let Some(tracer) = self.tracer.as_mut().filter(|tracer| tracer.plan.traces(place)) else {
            return work(place, node);
        };
        let (outputs, tape) = Tape::record(|| work(place, node));
        let timer = node.operator().and_then(OperatorState::timer);
        let has_more = node.operator().is_some_and(|operator| operator.signal().is_some());
        tracer.records.push(Record::of_call(Call {
            node: place.id,
            cause: cause(),
            now,
            tape,
            outputs: outputs.clone(),
            timer,
            has_more,
        }));
        outputs
    }

    /// Call this with what an operator has made of a batch. If its state could not be read meanwhile, that is wrong, so
    /// the batch goes to `err` instead and the run fails.
    pub fn check_state(&mut self, index: usize, batch: &Batch, outputs: Outputs) -> Outputs {
        let (place, node) = self.get_mut(index);
        report_state_memory(place, node);
        let Some(why) = node.operator().and_then(OperatorState::failure) else { return outputs };
        let outputs = place.run(batch, |output| {
            for event in batch.iter() {
                output.reject(event, &why);
            }
        });
        let failure = format!("node `{}`: {why}", place.config_name());
        self.emit(Effect::Failed(failure));
        outputs
    }

    pub fn set_storage(&mut self, storage: Storage) {
        self.storage = Some(storage);
    }

    /// Counts restored state against `state_memory`, also that of operators which get no events.
    pub fn admit_shards(&self) {
        for (place, node) in self.graph.nodes.iter().zip(&self.nodes) {
            report_state_memory(place, node);
            if let Some((storage, shard)) = self.storage.as_ref().zip(node.operator().and_then(OperatorState::shard)) {
                storage.admit(shard);
            }
        }
    }
}

fn report_state_memory(place: &GraphNode, node: &Node) {
    if let Some(shard) = node.operator().and_then(OperatorState::shard) {
        shard.report_memory(|| {
            let cell = place.stats().cell(stats::STATE_MEMORY, &[]);
            Box::new(move |bytes| cell.set(bytes as u64))
        });
    }
}
