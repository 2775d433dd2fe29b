//! Runs a candidate's operators as the records of the live graph say.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::task::Waker;

use headgate_data::event::time::Micros;
use headgate_data::event::{Batch, Path};
use headgate_model::node::{Delay, NodeId, Operator, Progress, Runnable, Signal, State, Tape, Work};

use super::comparison::{Comparison, PortReport, Side};
use super::fork::{Fork, ForkedNode};
use super::plan::{PortId, ShadowPlan};
use super::tracer::{Call, Cause, Fact, Record};
use crate::binding::{Instance, Values, bind};
use crate::graph::GraphNode;
use crate::ports::Outputs;

/// A timer that is due again after this many calls waits for the next tick.
const MAX_TIMER_CALLS: usize = 1_000;

enum Input {
    Batch {
        port: usize,
        batch: Batch,
        now: Micros,
    },
    /// The live counterpart has buffered what came before this, so the member must not take it yet either.
    Buffered,
    /// The counterpart had buffered this batch before the fork, so the member gets it when the counterpart does.
    FromBefore,
}

struct Member {
    /// The member's index in the candidate graph.
    index: usize,
    values: Values,
    /// `None` while a variable is missing.
    runnable: Option<Runnable>,
    instance: Option<Box<dyn Operator>>,
    /// State that waits for the instance to be built.
    dormant: Option<State>,
    inputs: VecDeque<Input>,
    live_timer: Option<Micros>,
    /// The member has answered an end in fewer parts than its counterpart, which is not done yet.
    has_ended: bool,
}

pub struct Candidate<'a> {
    plan: Arc<ShadowPlan>,
    members: BTreeMap<NodeId, Member>,
    comparison: Comparison,
    events: usize,
    has_had_input: bool,
    host: &'a dyn CandidateHost,
}

/// What a candidate needs from its thread.
pub trait CandidateHost {
    /// A plugin's worker wakes this when it has answered.
    fn waker(&self) -> &Waker;

    /// Waits a moment, or until the waker is woken.
    fn wait(&self);

    /// Fails if the present record has taken too long.
    fn check(&self) -> Result<(), String>;
}

fn within(node: &GraphNode) -> impl Fn(String) -> String {
    move |why| format!("node `{}`: {why}", node.config_name())
}

impl<'a> Candidate<'a> {
    /// Builds the operators on their copies of the state. Each failure comes with the name of its node.
    pub fn new(
        Fork { plan, members: forked }: Fork,
        ignored: Vec<Path>,
        host: &'a dyn CandidateHost,
    ) -> Result<Candidate<'a>, Vec<(String, String)>> {
        plan.candidate.install_meters();
        for node in plan.members() {
            node.set_observed(true);
        }
        let (mut members, mut failures) = (BTreeMap::new(), Vec::new());
        for (id, forked) in forked {
            let Some(index) = plan.candidate.index(id) else { continue };
            match Member::new(&plan, index, forked) {
                Ok(member) => _ = members.insert(id, member),
                Err(why) => failures.push((plan.candidate.nodes[index].config_name().to_owned(), why)),
            }
        }
        let comparison = Comparison::new(ignored);
        let candidate = Candidate { plan, members, comparison, events: 0, has_had_input: false, host };
        if failures.is_empty() { Ok(candidate) } else { Err(failures) }
    }

    /// How many events the sources have given since the fork.
    pub fn events(&self) -> usize {
        self.events
    }

    /// Whether any event has reached what is compared. If nothing is to be compared, any event counts.
    pub fn has_seen_events(&self) -> bool {
        let compares_nothing = self.members.is_empty() && self.plan.relinked.iter().all(Vec::is_empty);
        self.has_had_input || !self.comparison.is_empty() || (compares_nothing && self.events > 0)
    }

    /// The memory of the members' state, and of the events that they have yet to take.
    pub fn memory_size(&self) -> usize {
        let weight = |input: &Input| if let Input::Batch { batch, .. } = input { batch.weight() } else { 0 };
        let size = |member: &Member| {
            let shard = member.instance.as_ref().and_then(|instance| instance.shard());
            shard.map_or(0, |shard| shard.memory_size()) + member.inputs.iter().map(weight).sum::<usize>()
        };
        self.members.values().map(size).sum()
    }

    pub fn finish(self) -> Vec<PortReport> {
        self.comparison.finish()
    }

    /// Returns whether both sides have now had the same input, so that the run may end here.
    pub fn follow(&mut self, Record(fact): Record) -> Result<bool, String> {
        let plan = self.plan.clone();
        match fact {
            Fact::Read(count) => self.events += count,
            Fact::Left { node, port, batch, now } if let Some(live) = plan.live.node(node) => {
                let from = (node, live.outputs[port].name.clone());
                self.compare_at_inputs(Side::Live, &from, &batch);
                if !plan.members.contains(&node) || port == live.metrics_port() {
                    self.route(&from, &batch, now)?;
                }
            }
            Fact::Buffered(id)
                if let Some(member) = self.members.get_mut(&id)
                    && !plan.mirrors.contains(&id) =>
            {
                member.inputs.push_back(Input::Buffered);
            }
            Fact::Called(call) => self.follow_call(call)?,
            Fact::Values(id, values) if let Some(member) = self.members.get_mut(&id) => {
                member.values = values;
                member.bind(&plan).map_err(within(&plan.candidate.nodes[member.index]))?;
            }
            Fact::Restarted(id)
                if let Some(member) = self.members.get_mut(&id)
                    && plan.candidate.nodes[member.index].unbound.shape.stateful =>
            {
                (member.instance, member.dormant, member.live_timer) = (None, None, None);
                member.bind(&plan).map_err(within(&plan.candidate.nodes[member.index]))?;
            }
            Fact::IdleSuspended(id, now) => {
                if let Some(instance) = self.members.get_mut(&id).and_then(|member| member.instance.as_mut()) {
                    instance.suspend_idle_timeouts(now);
                }
            }
            Fact::Tick(now) => return self.tick(now).map(|()| true),
            _ => {}
        }
        Ok(false)
    }

    fn follow_call(
        &mut self,
        Call { node: id, cause, now, tape, outputs, timer, has_more }: Call,
    ) -> Result<(), String> {
        let plan = self.plan.clone();
        let Some(live) = plan.live.node(id) else { return Ok(()) };
        for (port, batch) in &outputs {
            self.compare_at_port(Side::Live, live, *port, batch);
        }
        let Some(member) = self.members.get_mut(&id) else { return Ok(()) };
        member.live_timer = timer;
        let inputs = &plan.candidate.nodes[member.index].unbound.shape.inputs;
        let own_port = |port: usize| inputs.iter().position(|name| *name == live.unbound.shape.inputs[port]);
        match cause {
            Cause::Batch { port, batch, was_buffered } => {
                let is_from_before = was_buffered && matches!(member.inputs.front(), Some(Input::FromBefore));
                if is_from_before {
                    member.inputs.pop_front();
                }
                if !is_from_before && !plan.mirrors.contains(&id) {
                    self.take_inputs(id, Some((now, &tape)), was_buffered)?;
                } else if let Some(port) = own_port(port) {
                    self.call(id, Work::Batch(port, &batch), now, &tape)?;
                }
            }
            Cause::Signal(signal) => {
                let has_ended = std::mem::replace(&mut member.has_ended, false);
                self.take_inputs(id, None, false)?;
                let own = match signal {
                    Signal::Timer => self.timer(id).is_some_and(|due| due <= now).then_some(signal),
                    Signal::Watermark { port, time } => {
                        let instance = self.members.get(&id).and_then(|member| member.instance.as_ref());
                        let wants = |&port: &usize| instance.is_some_and(|it| it.input_watermark(port).is_some());
                        own_port(port).filter(wants).map(|port| Signal::Watermark { port, time })
                    }
                    Signal::End { port, last } => own_port(port).map(|port| Signal::End { port, last }),
                };
                let is_done = match own.filter(|_| !has_ended) {
                    Some(own) => self.call_in_parts(id, Work::Signal(own), now, &tape, has_more)?,
                    None => true,
                };
                if let Some(member) = self.members.get_mut(&id) {
                    member.has_ended = is_done && has_more && matches!(signal, Signal::End { .. });
                }
            }
        }
        Ok(())
    }

    fn timer(&self, id: NodeId) -> Option<Micros> {
        self.members.get(&id)?.instance.as_ref()?.timer()
    }

    /// Gives a member the batches that its counterpart is not holding back. `live_call` is the clock and the tape of the
    /// call that has taken them there.
    fn take_inputs(
        &mut self,
        id: NodeId,
        live_call: Option<(Micros, &Tape)>,
        was_buffered: bool,
    ) -> Result<(), String> {
        while let Some(member) = self.members.get_mut(&id) {
            let is_held = member.inputs.iter().any(|input| !matches!(input, Input::Batch { .. }));
            match member.inputs.pop_front_if(|_| was_buffered || !is_held) {
                Some(Input::Batch { port, batch, now }) => {
                    let none = Tape::default();
                    let (now, tape) = live_call.unwrap_or((now, &none));
                    self.call(id, Work::Batch(port, &batch), now, tape)?;
                }
                _ => break,
            }
        }
        Ok(())
    }

    /// Runs what no live call has asked for: the batches and the timers that only the candidate has.
    fn tick(&mut self, now: Micros) -> Result<(), String> {
        let plan = self.plan.clone();
        for id in plan.candidate.order.iter().map(|&index| plan.candidate.nodes[index].id) {
            self.take_inputs(id, None, false)?;
            for _ in 0..MAX_TIMER_CALLS {
                let (Some(member), timer) = (self.members.get(&id), self.timer(id)) else { break };
                // If the counterpart's timer is due too, its call is yet to come and brings the clock with it.
                let waits = !member.inputs.is_empty() || member.live_timer.is_some_and(|due| due <= now);
                if waits || timer.is_none_or(|due| due > now) {
                    break;
                }
                self.call(id, Work::Signal(Signal::Timer), now, &Tape::default())?;
            }
        }
        Ok(())
    }

    fn call(&mut self, id: NodeId, work: Work, now: Micros, tape: &Tape) -> Result<(), String> {
        self.call_in_parts(id, work, now, tape, false).map(drop)
    }

    /// Returns whether the member has given all of its answer.
    fn call_in_parts(
        &mut self,
        id: NodeId,
        work: Work,
        now: Micros,
        tape: &Tape,
        live_has_more: bool,
    ) -> Result<bool, String> {
        let plan = self.plan.clone();
        let mut progress = Progress::More;
        while progress == Progress::More
            && let Some(member) = self.members.get_mut(&id)
        {
            let node = &plan.candidate.nodes[member.index];
            let outputs;
            (outputs, progress) = tape.play(|| member.run_whole(node, work, now, self.host)).map_err(within(node))?;
            self.has_had_input |= matches!(work, Work::Batch(..));
            for (port, batch) in outputs {
                self.compare_at_port(Side::Candidate, node, port, &batch);
                self.route(&(id, node.outputs[port].name.clone()), &batch, now)?;
            }
            // A live operator is asked again for the rest of its answer, and that call is followed too.
            if live_has_more {
                break;
            } else if progress == Progress::More {
                self.host.check().map_err(within(node))?;
            }
        }
        Ok(progress == Progress::Done)
    }

    /// Sends a batch along the candidate's links from a port.
    fn route(&mut self, from: &PortId, batch: &Batch, now: Micros) -> Result<(), String> {
        self.compare_at_inputs(Side::Candidate, from, batch);
        let plan = self.plan.clone();
        let Some(node) = plan.candidate.node(from.0) else { return Ok(()) };
        let Some(output) = node.outputs.iter().position(|port| port.name == from.1) else { return Ok(()) };
        for (index, port) in node.links[output].iter().filter_map(|target| target.data()) {
            let id = plan.candidate.nodes[index].id;
            match self.members.get_mut(&id).filter(|_| !plan.mirrors.contains(&id)) {
                Some(member) if plan.traced.contains(&id) => {
                    member.inputs.push_back(Input::Batch { port, batch: batch.clone(), now });
                }
                // No live call will come for a new node, and the nodes behind it need its output before theirs come.
                Some(_) => self.call(id, Work::Batch(port, batch), now, &Tape::default())?,
                None => {}
            }
        }
        Ok(())
    }

    /// A node that only one side has is compared by its errors, and by what it sends on to other nodes.
    fn compare_at_port(&mut self, side: Side, node: &GraphNode, port: usize, batch: &Batch) {
        let (name, port_name) = (node.config_name(), &node.outputs[port].name);
        let is_in_both = [&self.plan.live, &self.plan.candidate].iter().all(|graph| graph.named(name).next().is_some());
        if node.shows(port) && (is_in_both || port_name == "err") {
            self.comparison.add(name, port_name, side, batch);
        }
    }

    fn compare_at_inputs(&mut self, side: Side, from: &PortId, batch: &Batch) {
        for (_, (id, input)) in self.plan.relinked[side as usize].iter().filter(|(own, _)| own == from) {
            if let Some(node) = self.plan.live.node(*id) {
                self.comparison.add(node.config_name(), input, side, batch);
            }
        }
    }
}

impl Member {
    fn new(plan: &ShadowPlan, index: usize, forked: ForkedNode) -> Result<Member, String> {
        let node = &plan.candidate.nodes[index];
        let mut dormant = None;
        if let Some((mut state, snapshot)) = forked.state {
            state.shard = snapshot.map(|snapshot| snapshot.open()).transpose()?;
            let owner = plan.live.node(node.id).map(|live| live.unbound.spec.kind.title()).unwrap_or_default();
            if owner == node.unbound.spec.kind.title() && node.unbound.shape.stateful {
                dormant = Some(state);
            } else if !state.is_empty() {
                let new = node.unbound.spec.kind.title();
                return Err(format!(
                    "its state belongs to {owner} and does not fit the node's new definition, a {new}; state goes only \
                     to the same type, or to a plugin of the same name"
                ));
            }
        }
        let shard = dormant.as_ref().and_then(|state| state.shard.clone());
        let buffered = if plan.mirrors.contains(&node.id) { 0 } else { forked.buffered };
        let inputs = (0..buffered).map(|_| Input::FromBefore).collect();
        let mut member = Member {
            index,
            values: forked.values,
            runnable: None,
            instance: None,
            dormant,
            inputs,
            live_timer: forked.timer,
            has_ended: false,
        };
        member.bind(plan)?;
        if let (Some(Runnable::Stateful(factory)), Some(shard)) = (&member.runnable, shard) {
            factory.check(&shard)?;
        }
        Ok(member)
    }

    fn bind(&mut self, plan: &ShadowPlan) -> Result<(), String> {
        let instance = if self.instance.is_some() { Instance::Existing } else { Instance::New(self.dormant.clone()) };
        let bound = bind(&plan.candidate.nodes[self.index].unbound, &self.values, &instance)?;
        self.runnable = bound.prepared.map(|prepared| prepared.body);
        match (bound.instance, &mut self.instance, &self.runnable) {
            (Some(mut instance), ..) => {
                instance.activate();
                (self.instance, self.dormant) = (Some(instance), None);
            }
            (None, Some(instance), Some(Runnable::Stateful(factory))) => instance.reconfigure(&**factory),
            _ => {}
        }
        Ok(())
    }

    /// A plugin may take a batch in several calls.
    fn run_whole(
        &mut self,
        node: &GraphNode,
        work: Work,
        now: Micros,
        host: &dyn CandidateHost,
    ) -> Result<(Outputs, Progress), String> {
        let Work::Batch(port, batch) = work else {
            self.wait_until_ready(node, work, now, host)?;
            return self.run(node, work, now, host);
        };
        let (mut rest, mut outputs) = (batch.clone(), Outputs::new());
        loop {
            self.wait_until_ready(node, Work::Batch(port, &rest), now, host)?;
            let rows = self.instance.as_ref().map_or(rest.len(), |instance| instance.ready_rows(&rest));
            let first = if rows < rest.len() { rest.slice(0..rows) } else { rest.clone() };
            outputs.extend(self.run(node, Work::Batch(port, &first), now, host)?.0);
            if rows == rest.len() {
                return Ok((outputs, Progress::Done));
            }
            rest = rest.slice(rows..rest.len());
        }
    }

    fn wait_until_ready(
        &mut self,
        node: &GraphNode,
        work: Work,
        now: Micros,
        host: &dyn CandidateHost,
    ) -> Result<(), String> {
        while let Some(delay) =
            self.instance.as_mut().and_then(|it| node.timed(|| it.poll_ready(work, now, host.waker())))
        {
            match delay {
                Delay::Busy => host.check().map(|()| host.wait())?,
                Delay::Paused(why) | Delay::PausedUntil(why, _) => return Err(why),
            }
        }
        Ok(())
    }

    fn run(
        &mut self,
        node: &GraphNode,
        work: Work,
        now: Micros,
        host: &dyn CandidateHost,
    ) -> Result<(Outputs, Progress), String> {
        let mut progress = Progress::Done;
        let outputs = match (work, &mut self.instance, &self.runnable) {
            (_, _, None) => return Err("one of its variables has no value".into()),
            (Work::Batch(port, batch), Some(instance), _) => {
                node.run(batch, |out| instance.process(port, batch, now, out))
            }
            (Work::Batch(port, batch), None, Some(Runnable::Stateless(transform))) => {
                node.run(batch, |out| transform.apply(port, batch, now, out))
            }
            (Work::Signal(signal), Some(instance), _) => {
                node.run(&Batch::default(), |out| progress = instance.signal(signal, now, out))
            }
            _ => Outputs::new(),
        };
        host.check().map(|()| (outputs, progress))
    }
}
