//! Delivers the messages that reach control ports.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::rc::Rc;
use std::sync::Arc;
use std::task::{Poll, ready};

use headgate_data::event::Batch;
use headgate_data::event::time::Micros;
use headgate_model::node::NodeId;
use headgate_model::node::stats::node_log;
use headgate_model::vars::{Message, Written};

use super::history::VariableHistory;
use super::update::{Update, refuse};
use crate::dataflow::{ControlBatch, Dataflow};
use crate::graph::Target;
use crate::node::{Phase, Suspension};
use crate::origin::Origin;
use crate::storage::Scope;

/// A message with the port that it left by.
struct Envelope {
    message: Message,
    sender: NodeId,
    scope: Scope,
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
                Rc::new(Envelope { message, sender: sender.id, scope: Scope::Port(sender.id, port_name.clone()) })
            });
            for (index, refused) in &mut receivers {
                let envelope = match &envelope {
                    Ok(envelope) => envelope,
                    Err(why) => {
                        refused.push((row, why.clone()));
                        continue;
                    }
                };
                let id = graph.nodes[*index].id;
                let is_behind = self.deferred.contains_key(&id);
                match if is_behind { Poll::Pending } else { self.deliver(flow, history, *index, envelope) } {
                    Poll::Ready(Ok(())) => {}
                    Poll::Ready(Err(why)) => refused.push((row, why)),
                    Poll::Pending => {
                        let (envelope, event) = (envelope.clone(), batch.slice(row..row + 1));
                        self.deferred.entry(id).or_default().push_back(Deferred {
                            envelope,
                            event,
                            origin: origin.clone(),
                        });
                        flow.node_mut(*index).set_suspended(Suspension::ControlMessage, true);
                    }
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

    /// Delivers the deferred messages that can be by now, and returns whether there were any. Their nodes are
    /// suspended and therefore in no job, so jobs may be running.
    pub fn deliver_deferred(&mut self, flow: &mut Dataflow, history: &mut VariableHistory, now: Micros) -> bool {
        let mut has_progressed = false;
        for (id, mut queue) in std::mem::take(&mut self.deferred) {
            let Some(index) = flow.index(id) else { continue };
            while let Some(Deferred { envelope, event, origin }) = queue.front()
                && let Poll::Ready(outcome) = self.deliver(flow, history, index, envelope)
            {
                if let Err(why) = outcome {
                    refuse(flow, index, event, &[(0, why)], origin, now);
                }
                queue.pop_front();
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
    ) -> Poll<Result<(), String>> {
        // The node's successor is being built for the present values.
        if flow.node(index).is_suspended_for(Suspension::Reload) {
            return Poll::Pending;
        }
        let sender = flow.index(envelope.sender);
        let shared_loop = sender.and_then(|sender| flow.graph().common_loop(sender, index));
        let update = match shared_loop {
            Some(start) => Update::in_loop(flow, index, start, &envelope.message)?,
            None => Update::new(flow, index, &envelope.message)?,
        };
        let bound = match update.binding(flow) {
            Some((values, instance)) => Some(ready!(flow.poll_bind(index, values, instance))?),
            None => None,
        };
        if let (Some(sender), None) = (sender, shared_loop) {
            self.warn_of_overwrite(flow, sender, &update);
            history.record(&envelope.scope, &envelope.message.writes);
        }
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
