//! Delivers the messages that reach control ports.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::rc::Rc;
use std::sync::Arc;
use std::task::{Poll, ready};

use headgate_data::event::time::Micros;
use headgate_data::event::{Batch, json};
use headgate_model::expr::nearest;
use headgate_model::node::NodeId;
use headgate_model::node::stats::node_log;
use headgate_model::vars::{Message, Written};

use super::history::VariableHistory;
use super::update::{Update, refuse};
use crate::binding::Bound;
use crate::dataflow::{ControlBatch, Dataflow};
use crate::effect::Effect;
use crate::graph::{Graph, GraphNode, Target};
use crate::node::{Phase, Suspension};
use crate::origin::Origin;
use crate::storage::Scope;
use crate::variable_change::VariableChange;

const MAX_WARNED_NAMES: usize = 100;

/// A message with the port that it left by. One without a sender has no writes, and stands for the end of earlier ones.
struct Envelope {
    message: Message,
    sender: Option<Sender>,
    /// What the message has changed at the nodes that have had it so far.
    change: RefCell<VariableChange>,
}

struct Sender {
    id: NodeId,
    scope: Scope,
}

impl Envelope {
    fn new(message: Message, sender: Option<(Sender, Arc<str>)>) -> Rc<Envelope> {
        let (sender, label) = sender.unzip();
        let first = message.writes.first().map(|(_, written)| written);
        let change = VariableChange {
            sender: label,
            claimed_by: message.claimed_by.clone(),
            until: first.and_then(|written| written.until),
            is_unset: first.is_some_and(|written| written.value.is_none()),
            ..VariableChange::default()
        };
        Rc::new(Envelope { message, sender, change: change.into() })
    }

    /// Reports the change, unless a node has yet to take the message.
    fn release(self: Rc<Envelope>, flow: &mut Dataflow) {
        if let Some(change) = Rc::into_inner(self).map(|it| it.change.into_inner()).filter(VariableChange::is_notable) {
            flow.emit(Effect::VariablesChanged(Box::new(change)));
        }
    }
}

/// A message that waits for a plugin's worker to check it, or for an earlier message that does.
struct Deferred {
    envelope: Rc<Envelope>,
    /// The event that it was read from, for the `err` port.
    event: Batch,
    origin: Origin,
}

#[derive(Default)]
pub(crate) struct ControlPorts {
    /// By the receiving node, which takes no data meanwhile. The senders' sources pause too, which bounds the queues.
    deferred: BTreeMap<NodeId, VecDeque<Deferred>>,
    warned_of_overwrite: BTreeSet<NodeId>,
    warned_of_names: BTreeSet<String>,
}

impl ControlPorts {
    pub fn has_deferred(&self) -> bool {
        !self.deferred.is_empty()
    }

    pub fn forget(&mut self, node: NodeId) {
        self.deferred.remove(&node);
        self.warned_of_overwrite.remove(&node);
    }

    /// Delivers the messages that have been routed, and returns whether there were any. No job may be running.
    /// Messages that their refusals give rise to wait for the next call.
    pub fn deliver_routed(&mut self, flow: &mut Dataflow, history: &mut VariableHistory, now: Micros) -> bool {
        let batches = flow.take_controls();
        for batch in &batches {
            self.deliver_batch(flow, history, batch, now);
        }
        !batches.is_empty()
    }

    fn deliver_batch(
        &mut self,
        flow: &mut Dataflow,
        history: &mut VariableHistory,
        control: &ControlBatch,
        now: Micros,
    ) {
        let (graph, ControlBatch { batch, origin, .. }) = (flow.graph().clone(), control);
        let sender = &graph.nodes[control.sender];
        let port_name = &sender.outputs[control.port].name;
        let label: Arc<str> = match control.port {
            0 => sender.config_name().into(),
            _ => format!("{}.{port_name}", sender.config_name()).into(),
        };
        let receiver = |target: &Target| if let Target::Control { node } = target { Some(*node) } else { None };
        let mut receivers: Vec<_> =
            sender.links[control.port].iter().filter_map(receiver).map(|index| (index, Vec::new())).collect();
        for (row, event) in batch.iter().enumerate().filter(|(_, event)| !event.kind().retracts()) {
            let envelope = Message::read(event, &label, history.next_arrival(now)).map(|message| {
                self.warn_of_unused(&graph, sender, &message);
                let scope = Scope::Port(sender.id, port_name.clone());
                Envelope::new(message, Some((Sender { id: sender.id, scope }, label.clone())))
            });
            for (index, refused) in &mut receivers {
                let envelope = match &envelope {
                    Ok(envelope) => envelope,
                    Err(why) => {
                        refused.push((row, why.clone()));
                        continue;
                    }
                };
                let event = || batch.slice(row..row + 1);
                if let Err(why) = self.deliver_or_defer(flow, history, *index, envelope, (&event, origin), now) {
                    refused.push((row, why));
                }
            }
            match envelope {
                Ok(envelope) => envelope.release(flow),
                Err(why) => {
                    let change =
                        VariableChange { sender: Some(label.clone()), refusal: Some(why), ..Default::default() };
                    flow.emit(Effect::VariablesChanged(Box::new(change)));
                }
            }
        }
        receivers.retain(|(_, refused)| !refused.is_empty());
        // The operators of one query refuse alike, and share their `err` port.
        receivers.dedup_by_key(|(index, refused)| (graph.nodes[*index].config_name(), refused.clone()));
        for (index, refused) in receivers {
            refuse(flow, index, batch, &refused, origin, now);
        }
    }

    fn deliver_or_defer(
        &mut self,
        flow: &mut Dataflow,
        history: &mut VariableHistory,
        index: usize,
        envelope: &Rc<Envelope>,
        (event, origin): (&dyn Fn() -> Batch, &Origin),
        now: Micros,
    ) -> Result<(), String> {
        let id = flow.graph().nodes[index].id;
        if !self.deferred.contains_key(&id)
            && let Poll::Ready(outcome) = self.deliver(flow, history, index, envelope, now)
        {
            return outcome;
        }
        let deferred = Deferred { envelope: envelope.clone(), event: event(), origin: origin.clone() };
        self.deferred.entry(id).or_default().push_back(deferred);
        flow.node_mut(index).set_suspended(Suspension::ControlMessage, true);
        flow.invalidate_chains();
        Ok(())
    }

    /// Takes away the writes that have ended, and returns whether any could have. No job may be running.
    pub fn expire(&mut self, flow: &mut Dataflow, history: &mut VariableHistory, now: Micros) -> bool {
        if history.next_end().is_none_or(|end| end > now) {
            return false;
        }
        history.expire(now);
        let envelope = Envelope::new(Message { writes: Vec::new(), claimed_by: None }, None);
        let origin = flow.origin_without_source();
        for index in flow.indices() {
            let written = flow.node(index).config().written();
            let has_ended = written.ended(now).next().is_some();
            history.expect_end(written.iter().filter_map(|(_, written)| written.until).filter(|&end| end > now).min());
            if has_ended {
                // An expiry cannot be refused.
                let _ = self.deliver_or_defer(flow, history, index, &envelope, (&Batch::default, &origin), now);
            }
        }
        envelope.release(flow);
        true
    }

    /// Warns once of each name that no node uses, since writing it does nothing.
    fn warn_of_unused(&mut self, graph: &Graph, sender: &GraphNode, message: &Message) {
        let used = || graph.nodes.iter().flat_map(|node| node.unbound.uses.keys().map(String::as_str));
        for (name, _) in &message.writes {
            if self.warned_of_names.len() >= MAX_WARNED_NAMES || self.warned_of_names.contains(name) {
                continue;
            }
            // A message may well carry other fields, so only a name that looks like a mistake is reported.
            let advice = match name.split_once('.').map(|(start, _)| start) {
                _ if used().any(|known| known == name) => continue,
                Some(start) if used().any(|known| known == start) => format!(
                    "a control message can set ${start} only \
                    as a whole, not one key of it"
                ),
                _ if let Some(near) = nearest(name, used()) => format!("did you mean `{near}`?"),
                _ if message.writes.iter().all(|(name, _)| used().all(|known| known != name)) => {
                    "it does nothing".into()
                }
                _ => continue,
            };
            self.warned_of_names.insert(name.clone());
            node_log!(
                warn,
                sender.stats(),
                "a control message sets `{}`, which no node uses; {advice}",
                json::excerpt(name)
            );
        }
    }

    /// Delivers the deferred messages that can be by now, and returns whether there were any. Their nodes are
    /// suspended and therefore in no job, so jobs may be running.
    pub fn deliver_deferred(&mut self, flow: &mut Dataflow, history: &mut VariableHistory, now: Micros) -> bool {
        let mut has_progressed = false;
        for (id, mut queue) in std::mem::take(&mut self.deferred) {
            let Some(index) = flow.index(id) else { continue };
            while let Some(Deferred { envelope, event, origin }) = queue.front()
                && let Poll::Ready(outcome) = self.deliver(flow, history, index, envelope, now)
            {
                if let Err(why) = outcome {
                    refuse(flow, index, event, &[(0, why)], origin, now);
                }
                if let Some(delivered) = queue.pop_front() {
                    delivered.envelope.release(flow);
                }
                has_progressed = true;
            }
            if queue.is_empty() {
                flow.node_mut(index).set_suspended(Suspension::ControlMessage, false);
                flow.invalidate_chains();
            } else {
                self.deferred.insert(id, queue);
            }
        }
        has_progressed
    }

    fn deliver(
        &mut self,
        flow: &mut Dataflow,
        history: &mut VariableHistory,
        index: usize,
        envelope: &Envelope,
        now: Micros,
    ) -> Poll<Result<(), String>> {
        let Err(why) = ready!(self.update(flow, history, index, envelope, now)) else { return Poll::Ready(Ok(())) };
        let (place, node) = flow.get_mut(index);
        let refusal = Some(format!("node `{}` refuses: {why}", place.config_name()));
        let shown = |(name, written): &(String, Written)| (name.clone(), written.value.clone().unwrap_or_default());
        let after = envelope.message.writes.iter().map(shown).collect();
        envelope.change.borrow_mut().add(VariableChange { refusal, after, ..VariableChange::default() });
        if envelope.sender.is_some() {
            return Poll::Ready(Err(why));
        }
        // The value that has ended must not stay in force, so the node waits for one that it can take.
        node.config_mut().written_mut().expire(now);
        let limits = node.config().limits();
        let why = format!(
            "a temporary value of a variable has expired, and the node refuses the value from before it: \
            {why}"
        );
        flow.rebind(index, Bound { limits, ..Bound::paused(why) });
        Poll::Ready(Ok(()))
    }

    fn update(
        &mut self,
        flow: &mut Dataflow,
        history: &mut VariableHistory,
        index: usize,
        envelope: &Envelope,
        now: Micros,
    ) -> Poll<Result<(), String>> {
        // The node's successor is being built for the present values.
        if flow.node(index).is_suspended_for(Suspension::Reload) {
            return Poll::Pending;
        }
        let sender = envelope.sender.as_ref().and_then(|sender| flow.index(sender.id).zip(Some(&sender.scope)));
        let shared_loop = sender.and_then(|(sender, _)| flow.graph().common_loop(sender, index));
        let mut update = match shared_loop {
            Some(start) => Update::in_loop(flow, index, start, &envelope.message)?,
            None => Update::new(flow, index, &envelope.message, now)?,
        };
        let bound = match update.binding(flow) {
            Some((values, instance)) => Some(ready!(flow.poll_bind(index, values, instance))?),
            None => None,
        };
        if let (Some((sender, scope)), None) = (sender, shared_loop) {
            self.warn_of_overwrite(flow, sender, &update);
            history.record(scope, &envelope.message.writes);
        }
        envelope.change.borrow_mut().add(std::mem::take(&mut update.change));
        update.apply(flow, history, bound);
        Poll::Ready(Ok(()))
    }

    /// A list of values on a finite control input looks like a loop, but only the last of them is ever used.
    fn warn_of_overwrite(&mut self, flow: &Dataflow, sender: usize, update: &Update) {
        let (sender, (place, node)) = (&flow.graph().nodes[sender], flow.get(update.index()));
        if node.phase() != Phase::Waiting || !sender.finite {
            return;
        }
        let overwrites = |(name, new): &&(String, Written)| {
            let old = node.config().written().get(name).filter(|old| old.stamp.origin == new.stamp.origin);
            place.unbound.uses.contains_key(name) && old.is_some_and(|old| old.value != new.value)
        };
        if let Some((name, _)) = update.writes().iter().find(overwrites)
            && self.warned_of_overwrite.insert(place.id)
        {
            let sender = sender.config_name();
            node_log!(
                warn,
                place.stats(),
                "`{sender}` overwrote ${name} before its first use; only the last value counts"
            );
        }
    }
}
