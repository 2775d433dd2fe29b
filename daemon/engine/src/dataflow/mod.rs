//! The running graph: each node with its state.
//!
//! The engine's other parts work on a [`Dataflow`], and none of them knows another's fields.

mod routing;

use std::collections::HashMap;
use std::sync::Arc;
use std::task::{Poll, Waker};

use headgate_data::event::Batch;
use headgate_data::event::time::Micros;
use headgate_model::node::{Epoch, NodeId, Positions, Runnable, Tape, Work, stats};
use headgate_model::plan::Role;
use headgate_state::Storage;

use crate::binding::{BindRequest, Bound, Instance, Values, bind};
use crate::effect::Effect;
use crate::graph::{Graph, GraphNode};
use crate::node::{Node, OperatorState, Phase};
use crate::origin::Origin;
use crate::ports::Outputs;
use crate::ready::ReadyList;
use crate::shadow::{Call, Cause, Record, ShadowPlan, Tracer};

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
