//! The engine as its caller sees it. Each method hands its work to the part that owns it.

mod changes;
mod stopping;

use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

use headgate_data::event::Batch;
use headgate_data::event::time::Micros;
use headgate_model::node::stats::{self, node_log};
use headgate_model::node::{Ack, ChunkNumber, NodeId, Runnable, SinkInput, SinkPosition, SinkProgress, Source};
use headgate_model::plan::Role;

use crate::backpressure::{self, IdleTimeouts};
use crate::binding::BindResult;
use crate::chain::{FinishedJob, Job};
use crate::checkpoint::Checkpointer;
use crate::dataflow::{Dataflow, ReadyCursor};
use crate::effect::Effect;
use crate::graph::{Graph, GraphNode};
use crate::loops::Loops;
use crate::node::{Arrival, Node, Phase, SourceState};
use crate::release::Releaser;
use crate::reports::Reporter;
use crate::scheduler::{self, Scheduler};
use crate::status::{self, StatusPublisher};
use crate::storage::{ReadError, StoreReply};
use crate::variables::{self, ControlPorts, Refusal, VariableHistory, VariableView};
use crate::{idle, operators, shadow, sinks};

/// Moves the events of one pipeline, and takes its checkpoints.
///
/// The engine is *at rest* when no job is running and no control message waits for that. Variables and the graph change
/// only at rest, and checkpoints are cut only then, so each of these happens at one point in every source's order.
///
/// # Order of calls
///
/// A new engine has no nodes, so the first thing to do is a reload. From then on, the caller repeats these steps:
///
/// 1. Report what has happened outside: [`offer`](Self::offer), [`complete`](Self::complete), [`ack`](Self::ack),
///    [`requeue`](Self::requeue), [`store_replied`](Self::store_replied) and [`bound`](Self::bound), in any order.
/// 2. Call [`advance`](Self::advance), and then [`poll_checkpoints`](Self::poll_checkpoints).
/// 3. Take the work for other threads: [`next_job`](Self::next_job) and [`next_for_sink`](Self::next_for_sink).
/// 4. Carry out [`take_effects`](Self::take_effects), in their order.
/// 5. If step 2 returned false twice and steps 3 and 4 gave nothing, sleep until something happens, the waker is woken,
///    or [`next_timer`](Self::next_timer) or [`next_checkpoint_timer`](Self::next_checkpoint_timer) is reached.
///
/// For a change, the caller starts no job until [`is_at_rest`](Self::is_at_rest), and then does one of these:
///
/// - It calls [`write`](Self::write), until that says that it is done.
/// - It calls [`replay`](Self::replay) once, or [`poll_fork`](Self::poll_fork) until that gives a fork.
/// - It calls [`poll_reload`](Self::poll_reload) until that succeeds, then [`prepare_reload`](Self::prepare_reload),
///   then [`commit_reload`](Self::commit_reload) with no other call in between, and last [`resume`](Self::resume),
///   which also ends a reload that was refused.
pub struct Engine {
    flow: Dataflow,
    scheduler: Scheduler,
    control_ports: ControlPorts,
    history: VariableHistory,
    releaser: Releaser,
    idle_timeouts: IdleTimeouts,
    loops: Loops,
    reporter: Reporter,
    checkpointer: Checkpointer,
    status: StatusPublisher,
}

impl Engine {
    /// `is_durable` says whether the store outlasts the process. `waker` is woken when a plugin's worker has answered.
    pub fn new(is_durable: bool, waker: Waker) -> Engine {
        Engine {
            flow: Dataflow::new(is_durable, waker),
            scheduler: Scheduler::default(),
            control_ports: ControlPorts::default(),
            history: VariableHistory::default(),
            releaser: Releaser::default(),
            idle_timeouts: IdleTimeouts::default(),
            loops: Loops::default(),
            reporter: Reporter::default(),
            checkpointer: Checkpointer::default(),
            status: StatusPublisher::default(),
        }
    }

    pub fn graph(&self) -> &Arc<Graph> {
        self.flow.graph()
    }

    pub fn is_durable(&self) -> bool {
        self.flow.is_durable()
    }

    /// Says where keyed state goes when it outgrows its share of memory.
    pub fn set_storage(&mut self, storage: headgate_state::Storage) {
        self.flow.set_storage(storage);
    }

    pub fn set_checkpoint_interval(&mut self, interval: Duration) {
        self.checkpointer.set_interval(interval);
    }

    pub fn offer(&mut self, source: NodeId, arrival: Arrival) {
        if let Some(source) = self.flow.find_mut(source).and_then(Node::source_mut) {
            source.push(arrival);
        }
    }

    /// A client is waiting for this chunk to be acknowledged, so its checkpoint does not wait for the interval.
    pub fn await_acknowledgement(&mut self, source: NodeId, chunk: ChunkNumber) {
        if let Some(source) = self.flow.find_mut(source).and_then(Node::source_mut) {
            source.await_acknowledgement(chunk);
        }
    }

    pub fn complete(&mut self, job: FinishedJob, now: Micros) {
        self.scheduler.complete(&mut self.flow, job, now);
    }

    pub fn ack(&mut self, sink: NodeId, ack: Ack, position: Option<SinkPosition>, now: Micros) {
        if let Some(index) = self.flow.index(sink) {
            sinks::ack(&mut self.flow, index, ack, position, now);
        }
    }

    /// Sends events to a sink's `err` port that it has confirmed earlier.
    pub fn reject(
        &mut self,
        sink: NodeId,
        batch: &headgate_data::event::Batch,
        refused: &[(usize, String)],
        now: Micros,
    ) {
        if let Some(index) = self.flow.index(sink) {
            sinks::reject(&mut self.flow, index, batch, refused, now);
        }
    }

    /// The sink's connector has ended, so what it did not confirm is sent again.
    pub fn requeue(&mut self, sink: NodeId) {
        if let Some(node) = self.flow.find_mut(sink) {
            node.buffer_mut().requeue();
        }
    }

    pub fn store_replied(&mut self, reply: StoreReply, now: Micros) {
        match reply {
            StoreReply::CheckpointWritten(result) => {
                self.checkpointer.written(&mut self.flow, &mut self.history, result)
            }
            StoreReply::BatchRead(_, _, Err(ReadError::Unavailable(why))) => self.flow.emit(Effect::Failed(why)),
            StoreReply::BatchRead(id, number, Err(ReadError::Damaged(why))) => {
                self.discard_batch(id, number, &why, now)
            }
            StoreReply::BatchRead(id, number, Ok(batch)) if let Some(node) = self.flow.find_mut(id) => {
                node.buffer_mut().batch_read(number, batch);
            }
            StoreReply::BatchWritten(id, number, result) if let Some(node) = self.flow.find_mut(id) => {
                node.buffer_mut().batch_written(number, result);
            }
            StoreReply::ErrorsKept(id, weight) if let Some(node) = self.flow.find_mut(id) => {
                node.remove_unkept_errors(weight);
            }
            // The node has been removed since the request.
            StoreReply::BatchRead(..) | StoreReply::BatchWritten(..) | StoreReply::ErrorsKept(..) => {}
        }
    }

    /// A damaged batch costs only its own events, which are counted and reported on the node's `err` port.
    fn discard_batch(&mut self, id: NodeId, number: u64, why: &str, now: Micros) {
        let Some(index) = self.flow.index(id) else { return };
        let (place, node) = self.flow.get_mut(index);
        let events = node.buffer_mut().discard(number);
        node.mark_dirty();
        let why = format!("{events} buffered events are lost, because their batch in the store is damaged: {why}");
        place.stats().cell(stats::DROPPED, &[("reason", "damaged")]).add(events as u64);
        node_log!(error, place.stats(), "{why}");
        self.flow.report_error(index, &Batch::default(), &why, &self.flow.origin_without_source(), now);
    }

    pub fn bound(&mut self, result: BindResult) {
        if let Some(node) = self.flow.find_mut(result.node()) {
            node.config_mut().finish_background(result);
        }
    }

    /// Does a bounded amount of what has become possible, and returns whether there may be more.
    pub fn advance(&mut self, now: Micros) -> bool {
        let (flow, history) = (&mut self.flow, &mut self.history);
        let mut has_progressed = self.control_ports.deliver_deferred(flow, history, now);
        if self.scheduler.running_jobs() == 0 {
            has_progressed |= self.control_ports.expire(flow, history, now);
            has_progressed |= self.control_ports.deliver_routed(flow, history, now);
        }
        if has_progressed {
            shadow::trace_values(flow, Some(history));
        }
        if flow.has_controls() {
            return has_progressed;
        }
        backpressure::update(flow);
        self.idle_timeouts.update(flow, now);
        let graph = flow.graph().clone();
        let mut cursor = ReadyCursor::default();
        while let Some(index) = cursor.next(flow) {
            let had_ended = flow.node(index).has_ended();
            has_progressed |= match graph.nodes[index].role() {
                _ if flow.node(index).phase() == Phase::Idle => false,
                _ if let Some(block) = &graph.nodes[index].block => self.loops.step(flow, index, block, now),
                Role::Source => scheduler::step_source(flow, index),
                Role::Operator => operators::step(flow, index, now),
                Role::Sink => sinks::step(flow, index),
            };
            if flow.node(index).has_ended() != had_ended && !graph.nodes[index].is_in_loop() {
                flow.ready_list_mut().add_all();
            }
            has_progressed |= self.reporter.step(flow, index, now);
            // A control message must apply before the nodes behind its sender go on.
            if flow.has_controls() {
                return true;
            }
        }
        has_progressed |= self.releaser.step(flow, now);
        self.status.publish(flow, |source| self.checkpointer.error_for(source));
        has_progressed
    }

    /// Begins and completes checkpoints, and returns whether there may be more to do. `uptime` never goes back.
    pub fn poll_checkpoints(&mut self, uptime: Duration) -> bool {
        let is_at_rest = self.is_at_rest();
        self.checkpointer.poll(&mut self.flow, &self.loops, &mut self.history, is_at_rest, uptime)
    }

    /// The next chunk to decode. Run the job on any thread, and give the result to [`Engine::complete`].
    pub fn next_job(&mut self, now: Micros) -> Option<Job> {
        let has_value_ended = self.history.next_end().is_some_and(|end| end <= now);
        if self.flow.has_controls() || self.checkpointer.wants_rest() || has_value_ended {
            return None;
        }
        self.scheduler.next_job(&mut self.flow, now)
    }

    /// Lets stateless operators behind a stateful one run in jobs too. The caller must then take
    /// [`Engine::next_continuation`].
    pub fn enable_continuations(&mut self) {
        self.scheduler.enable_continuations();
    }

    /// The next job that goes on with the output of an earlier one. It counts as running already, so run it even while
    /// waiting for the engine to come to rest.
    pub fn next_continuation(&mut self) -> Option<Job> {
        self.scheduler.next_continuation()
    }

    pub fn running_jobs(&self) -> usize {
        self.scheduler.running_jobs()
    }

    /// Call this after a step in which neither the engine nor its connectors had anything to do.
    pub(crate) fn forget_idle_nodes(&mut self) {
        // While a control message waits, a step does not look at the nodes.
        if !self.flow.has_controls() {
            idle::remove_idle(&mut self.flow);
        }
    }

    /// Whether nothing has changed for this node since it was last found idle.
    pub(crate) fn is_idle(&self, node: NodeId) -> bool {
        self.flow.index(node).is_some_and(|index| !self.flow.ready_list().contains(index))
    }

    /// What to give a sink's running connector next.
    pub fn next_for_sink(&mut self, sink: NodeId) -> Option<SinkInput> {
        let index = self.flow.index(sink)?;
        sinks::next_input(&mut self.flow, index)
    }

    /// Whether the sink gets no more batches until it confirms some.
    pub fn is_draining(&self, sink: NodeId) -> bool {
        self.flow.index(sink).is_none_or(|index| sinks::is_draining(&self.flow, index))
    }

    /// `None` for a sink that is not transactional.
    pub fn progress(&self, sink: NodeId) -> Option<SinkProgress> {
        sinks::progress(&self.flow, self.flow.index(sink)?)
    }

    /// Has the chosen transactional sinks deliver what they have staged, until [`Engine::resume`].
    pub(crate) fn flush_sinks(&mut self, is_chosen: impl Fn(NodeId) -> bool) {
        for index in self.flow.indices() {
            let (place, node) = self.flow.get_mut(index);
            if let Some((sink, _)) = node.sink_mut() {
                sink.is_flush_requested = is_chosen(place.id);
            }
        }
    }

    pub fn take_effects(&mut self) -> Vec<Effect> {
        self.flow.take_effects()
    }

    /// When an operator's timer, a report, the timeout of a control input or the end of a value is due.
    pub fn next_timer(&self) -> Option<Micros> {
        let timers =
            [operators::next_timer(&self.flow), self.reporter.next_timer(&self.flow), self.releaser.next_timer()];
        // A value ends at rest, which the last running job reports by itself.
        let end = self.history.next_end().filter(|_| self.scheduler.running_jobs() == 0);
        timers.into_iter().chain([end, self.flow.next_tick()]).flatten().min()
    }

    pub fn next_checkpoint_timer(&self, uptime: Duration) -> Option<Duration> {
        self.checkpointer.next_timer(&self.flow, uptime)
    }

    pub fn is_at_rest(&self) -> bool {
        self.scheduler.running_jobs() == 0 && !self.flow.has_controls()
    }

    /// Whether a plugin's worker is at work, so that more will move without further input.
    pub fn is_awaiting_worker(&self) -> bool {
        operators::is_any_busy(&self.flow) || self.flow.iter().any(|(_, node)| node.config().is_binding())
    }

    /// Whether every source has ended, and all that they gave has been delivered.
    pub fn is_finished(&self) -> bool {
        self.is_at_rest()
            && !self.control_ports.has_deferred()
            && self.flow.iter().all(|(_, node)| node.has_ended() && !node.holds_events())
    }

    /// Why a run with only finite sources can never finish. Ask only when there is nothing left to do.
    pub fn deadlock(&self) -> Option<String> {
        status::deadlock(&self.flow).or_else(|| sinks::stranded_in_loop(&self.flow)).filter(|_| self.is_at_rest())
    }

    /// The nodes that have events in their buffers or have staged some, with how many.
    pub fn buffered(&self) -> impl Iterator<Item = (&GraphNode, usize)> {
        let holding = self.flow.iter().filter(|(_, node)| node.holds_events());
        holding.map(|(place, node)| (place, node.buffer().events() + node.staged_events()))
    }

    /// How many chunks of a source wait that it could not read again.
    pub fn irreplaceable_chunks(&self, source: NodeId) -> usize {
        let source = self.flow.index(source).and_then(|index| self.flow.node(index).source());
        source.map_or(0, SourceState::irreplaceable_chunks)
    }

    pub fn variables(&self, node: Option<&str>) -> Result<Vec<VariableView>, Refusal> {
        variables::list(&self.flow, &self.history, node)
    }

    /// What a source runs with at present.
    pub fn source(&self, id: NodeId) -> Option<Arc<dyn Source>> {
        match self.flow.node(self.flow.index(id)?).config().runnable()? {
            Runnable::Source(source) => Some(source.clone()),
            _ => None,
        }
    }
}
