//! Loops. A `loop_start` keeps its input in its buffer, and wakes the nodes of its block once for each iteration.
//!
//! Between iterations a block's nodes are idle and count as ended. Nodes outside it look at the start's end instead.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::task::{Poll, ready};

use headgate_data::event::Batch;
use headgate_data::event::time::Micros;
use headgate_model::node::{NodeId, Positions, Runnable};
use headgate_model::plan::Role;

use crate::binding::{Bound, Instance, Values, values_of};
use crate::dataflow::Dataflow;
use crate::effect::Effect;
use crate::graph::Block;
use crate::node::{Frame, OperatorState, Suspension, scoped_value, written_value};
use crate::origin::Origin;
use crate::ports::Outputs;
use crate::shadow;

/// The most input that a loop takes as `rows`. As values, rows need several times this much memory.
const MAX_ROWS_WEIGHT: usize = 256 << 20;

/// What an iteration runs for.
#[derive(Clone)]
struct Cause {
    /// The event, for a loop that runs for each event. Otherwise empty.
    event: Batch,
    origin: Origin,
}

/// An iteration whose block is not awake yet, because a plugin's worker is still starting.
struct Opening {
    cause: Cause,
    frame: Frame,
    outputs: Outputs,
    /// The isolated plugins that are ready, with the values that each was bound to.
    bound: BTreeMap<NodeId, (Values, Bound)>,
}

#[derive(Default)]
enum LoopPhase {
    #[default]
    BetweenIterations,
    Opening(Box<Opening>),
    Iterating(Cause),
}

#[derive(Default)]
struct LoopState {
    phase: LoopPhase,
    /// For a loop over its whole input: the buffered batches below this number are its rows.
    rows_end: u64,
}

#[derive(Default)]
pub(crate) struct Loops {
    /// By the id of the loop's start.
    states: BTreeMap<NodeId, LoopState>,
    /// The loops that begin no iteration, because a reload is waiting to change them.
    paused: Vec<NodeId>,
}

impl Loops {
    pub fn is_iterating(&self, start: NodeId) -> bool {
        self.states.get(&start).is_some_and(|state| !matches!(state.phase, LoopPhase::BetweenIterations))
    }

    pub fn is_any_iterating(&self) -> bool {
        self.states.keys().any(|&start| self.is_iterating(start))
    }

    /// Keeps these loops, and no others, from beginning iterations. Returns one of them that has yet to end one.
    pub fn pause(&mut self, starts: &[NodeId]) -> Option<NodeId> {
        self.paused = starts.to_vec();
        starts.iter().copied().find(|&start| self.is_iterating(start))
    }

    /// After a change of the graph, makes each block idle unless its loop is iterating.
    pub fn graph_changed(&mut self, flow: &mut Dataflow) {
        self.states.retain(|&id, _| flow.graph().node(id).is_some_and(|node| node.block.is_some()));
        let graph = flow.graph().clone();
        for (index, place) in graph.nodes.iter().enumerate() {
            if place.within.first().is_some_and(|&start| !self.is_iterating(graph.nodes[start].id)) {
                if flow.node(index).config().is_connected() {
                    flow.node_mut(index).config_mut().set_connected(false);
                    flow.emit(Effect::Connect(place.id, None));
                }
                flow.node_mut(index).sleep();
            }
        }
    }

    /// Begins or ends an iteration of the loop that starts at `index`, and returns whether anything changed.
    pub fn step(&mut self, flow: &mut Dataflow, index: usize, block: &Block, now: Micros) -> bool {
        let id = flow.graph().nodes[index].id;
        let is_paused = self.paused.contains(&id);
        let mut the_loop = Loop { state: self.states.entry(id).or_default(), flow, index, block, now };
        match std::mem::take(&mut the_loop.state.phase) {
            LoopPhase::BetweenIterations => the_loop.begin_if_due(is_paused),
            LoopPhase::Opening(opening) => the_loop.wake_block(opening),
            LoopPhase::Iterating(cause) => the_loop.end_if_drained(cause),
        }
    }
}

/// One loop during one step. Its phase has been taken out of `state`, and each method puts the next one there.
struct Loop<'a> {
    state: &'a mut LoopState,
    flow: &'a mut Dataflow,
    index: usize,
    block: &'a Block,
    now: Micros,
}

impl Loop<'_> {
    fn begin_if_due(&mut self, is_paused: bool) -> bool {
        let (place, node) = self.flow.get(self.index);
        // Without a store, a stop would lose the events that wait for their turn, so the loop runs for them first.
        let is_stopped = self.flow.is_stopping(self.index)
            && (self.flow.is_durable() || !(self.block.per_event || node.buffer().is_empty()));
        if node.has_ended() || !node.is_ready() || is_stopped {
            return false;
        }
        let has_all_input = self.flow.has_input_ended(self.index);
        if node.buffer().is_empty() {
            if has_all_input {
                let node = self.flow.node_mut(self.index);
                node.end();
                if let Some(operator) = node.operator_mut() {
                    operator.end_ports();
                }
            }
            return has_all_input;
        }
        if !self.block.per_event
            && (node.buffer().weight() > MAX_ROWS_WEIGHT || node.buffer().is_spill_full(node.config().limits().disk))
        {
            let why = node.buffer().spool_error().unwrap_or(
                "the loop's input takes over 256 MiB with its index, which is too much to hold in `rows`; try \
                 `per: event`",
            );
            let failure = format!("node `{}` ({}): {why}", place.config_name(), place.name);
            self.flow.emit(Effect::Failed(failure));
            return false;
        }
        let waits = is_paused || node.pressure().is_backpressured || node.is_suspended_for(Suspension::Checkpoint);
        !waits && (self.block.per_event || has_all_input) && self.begin().is_some()
    }

    /// `None` while the loop's input is being read from the spool.
    fn begin(&mut self) -> Option<()> {
        let (block, now) = (self.block, self.now);
        let origin = self.flow.buffered_origin(self.index, if block.per_event { 1 } else { usize::MAX });
        let (place, node) = self.flow.get_mut(self.index);
        let event = if block.per_event { node.buffer_mut().first_event()? } else { Batch::default() };
        if !node.operator_mut()?.loop_driver()?.has_rows() {
            let rows = if block.per_event { vec![event.clone()] } else { node.buffer_mut().all()? };
            self.state.rows_end = node.buffer().numbers().end;
            place.count_in(0, rows.iter().map(Batch::len).sum());
            let driver = node.operator_mut()?.loop_driver()?;
            place.timed(|| driver.take_rows(&rows));
        }
        node.mark_dirty();
        let (driver, mut frame) = (node.operator_mut()?.loop_driver()?, Ok(Frame::new()));
        let outputs = place.run(&event, |output| {
            frame = driver.open(event.get(0), now, output).and_then(|()| {
                block.names_in_use.iter().map(|name| Ok((name.clone(), Arc::new(driver.value(name)?)))).collect()
            });
        });
        let cause = Cause { event, origin };
        match frame {
            Ok(frame) => _ = self.wake_block(Box::new(Opening { cause, frame, outputs, bound: BTreeMap::new() })),
            Err(why) => self.give_up(&cause, &why),
        }
        Some(())
    }

    /// Returns false while the iteration still waits for a worker.
    fn wake_block(&mut self, mut opening: Box<Opening>) -> bool {
        let members = match self.bind_members(&mut opening) {
            Poll::Pending => {
                self.state.phase = LoopPhase::Opening(opening);
                return false;
            }
            Poll::Ready(Err(why)) => {
                self.give_up(&opening.cause, &why);
                return true;
            }
            Poll::Ready(Ok(members)) => members,
        };
        for &member in &self.block.members {
            let frames = self.frames_for(member, &opening.frame);
            self.flow.node_mut(member).config_mut().set_frames(frames);
        }
        let Opening { cause, outputs, .. } = *opening;
        let mut refusals = Vec::new();
        for (member, outcome) in members {
            match outcome {
                Ok(bound) => self.wake(member, bound, &cause),
                Err(why) => refusals.push((member, why)),
            }
        }
        self.flow.invalidate_chains();
        shadow::trace_iteration(self.flow, self.index);
        for (source, why) in refusals {
            self.flow.report_error(source, &cause.event, &why, &cause.origin, self.now);
        }
        self.flow.route(self.index, outputs, &cause.origin, self.now);
        self.state.phase = LoopPhase::Iterating(cause);
        true
    }

    fn frames_for(&self, member: usize, frame: &Frame) -> Vec<Frame> {
        let mut frames = self.flow.node(member).config().frames().to_vec();
        frames.resize(self.flow.graph().nodes[self.index].within.len(), Frame::new());
        frames.push(frame.clone());
        frames
    }

    /// The values to bind a member to. `None` if it can run as it did in the last iteration.
    fn values_for(&self, member: usize, frame: &Frame) -> Option<Values> {
        let (place, node) = self.flow.get(member);
        if place.unbound.uses.is_empty() && !matches!(node.config().runnable(), Some(Runnable::Stateful(_))) {
            return None;
        }
        let frames = self.frames_for(member, frame);
        let lookup = |name: &str| scoped_value(&frames, name).or_else(|| written_value(node.config().written(), name));
        Some(values_of(&place.unbound, &lookup))
    }

    /// Binds the block's own nodes, as opposed to those of inner loops. A source that refuses the iteration's values
    /// merely gives no data. If any other node refuses them, there is no iteration.
    #[expect(clippy::type_complexity, reason = "each member comes with its own outcome")]
    fn bind_members(
        &mut self,
        opening: &mut Opening,
    ) -> Poll<Result<Vec<(usize, Result<Option<Bound>, String>)>, String>> {
        let (graph, start) = (self.flow.graph().clone(), self.index);
        let own =
            || self.block.members.iter().copied().filter(|&member| graph.nodes[member].within.last() == Some(&start));
        let refusal = |member: usize, why: String| {
            format!("node `{}` refuses the iteration's values: {why}", graph.nodes[member].config_name())
        };
        // Workers go first, so that the other nodes are bound once, to the values that they wake with.
        for member in own().filter(|&member| graph.nodes[member].unbound.is_isolated()) {
            let (id, Some(values)) = (graph.nodes[member].id, self.values_for(member, &opening.frame)) else {
                continue;
            };
            if opening.bound.get(&id).is_none_or(|(known, _)| *known != values) {
                let bound = ready!(self.flow.poll_bind(member, &values, Instance::New(None)));
                opening.bound.insert(id, (values, bound.map_err(|why| refusal(member, why))?));
            }
        }
        let mut members = Vec::new();
        for member in own() {
            let outcome = match (opening.bound.remove(&graph.nodes[member].id), self.values_for(member, &opening.frame))
            {
                (Some((_, bound)), _) => Ok(Some(bound)),
                (None, Some(values)) => ready!(self.flow.poll_bind(member, &values, Instance::New(None))).map(Some),
                (None, None) => Ok(None),
            };
            match outcome {
                Err(why) if graph.nodes[member].role() != Role::Source => {
                    return Poll::Ready(Err(refusal(member, why)));
                }
                outcome => members.push((member, outcome)),
            }
        }
        Poll::Ready(Ok(members))
    }

    fn wake(&mut self, member: usize, bound: Option<Bound>, cause: &Cause) {
        let (place, node) = self.flow.get_mut(member);
        let (id, role) = (place.id, place.role());
        node.wake(!place.controls.is_empty() || !place.tables.is_empty(), cause.origin.clone());
        if role == Role::Source {
            node.config_mut().set_connected(false);
            self.flow.rewind(member, Positions::new());
        } else if role == Role::Sink && bound.is_some() {
            // The last iteration's connector must stop at once, or it could be sent this iteration's events.
            node.config_mut().set_connected(false);
            self.flow.emit(Effect::Connect(id, None));
        }
        if let Some(bound) = bound {
            self.flow.rebind(member, bound);
        }
    }

    fn end_if_drained(&mut self, cause: Cause) -> bool {
        let is_drained =
            |&member: &usize| self.flow.node(member).has_ended() && self.flow.node(member).buffer().is_empty();
        if !self.block.members.iter().all(is_drained) {
            self.state.phase = LoopPhase::Iterating(cause);
            return false;
        }
        let graph = self.flow.graph().clone();
        let end = self.flow.node_mut(self.block.end).operator_mut().and_then(OperatorState::take_instance);
        let node = self.flow.node_mut(self.index);
        node.mark_dirty();
        let goes_on = match node.operator_mut().and_then(OperatorState::loop_driver).zip(end) {
            Some((driver, end)) => graph.nodes[self.block.end].timed(|| driver.close(&*end, self.now)),
            None => Ok(false),
        };
        for &member in &self.block.members {
            self.flow.node_mut(member).sleep();
        }
        if let Err(why) = &goes_on {
            self.flow.report_error(self.block.end, &cause.event, why, &cause.origin, self.now);
        }
        if goes_on != Ok(true) {
            self.remove_rows();
        }
        true
    }

    fn give_up(&mut self, cause: &Cause, why: &str) {
        self.flow.report_error(self.index, &cause.event, why, &cause.origin, self.now);
        self.remove_rows();
    }

    /// The loop has finished, so its input rows can be freed.
    fn remove_rows(&mut self) {
        let node = self.flow.node_mut(self.index);
        if let Some(driver) = node.operator_mut().and_then(OperatorState::loop_driver) {
            driver.forget();
        }
        if self.block.per_event {
            node.buffer_mut().remove_events(1);
        } else {
            node.buffer_mut().remove_until(self.state.rows_end);
        }
    }
}
