//! The control port: applies messages whole or not at all.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::slot::{Rebinding, scoped_value, written_value};
use super::{Engine, Target};
use headgate_data::event::Batch;
use headgate_data::event::time::Micros;
use headgate_model::node::stats::{self, node_log};
use headgate_model::node::{Scope, UnboundNode};
use headgate_model::vars::{Arrivals, Message, VariableValues, Written, keep_kind};

/// What the engine knows of variables beyond each node's own.
#[derive(Default)]
pub(crate) struct Ledger {
    pub arrivals: Arrivals,
    /// What each port and the API have written, for nodes that a reload adds.
    pub histories: BTreeMap<Scope, VariableValues>,
    pub unsaved: BTreeSet<(Scope, String)>,
}

/// A message that one node has accepted but not applied.
pub(crate) struct Update {
    pub index: usize,
    pub writes: Vec<(String, Written)>,
    any_stale: bool,
    rebinding: Option<Rebinding>,
}

/// The write with its value converted to the kind of the node's default.
pub(crate) fn fit(unbound: &UnboundNode, name: &str, written: &Written) -> Result<Written, String> {
    let (mut written, Some(default)) = (written.clone(), unbound.spec.defaults.get(name)) else {
        return Ok(written.clone());
    };
    if let Some(value) = &written.value
        && let Some(converted) = keep_kind(value, &default.value).map_err(|why| format!("${name}: {why}"))?
    {
        written.value = Some(Arc::new(converted));
    }
    written.hidden_default = Some(default.digest());
    Ok(written)
}

impl Ledger {
    pub(crate) fn record(&mut self, scope: Scope, writes: &[(String, Written)]) {
        let history = self.histories.entry(scope.clone()).or_default();
        if history.check_room(writes).is_ok() {
            let merged = writes.iter().filter(|(name, written)| history.merge(name, written));
            self.unsaved.extend(merged.map(|(name, _)| (scope.clone(), name.clone())));
        }
    }
}

impl Engine {
    pub(crate) fn accept(&self, index: usize, message: &Message) -> Result<Update, String> {
        let (unbound, slot) = (&self.graph.nodes[index].unbound, &self.slots[index]);
        let mut writes = Vec::new();
        for (name, written) in &message.writes {
            let written = fit(unbound, name, written)?;
            writes.extend((!slot.written.is_stale(name, &written.stamp)).then(|| (name.clone(), written)));
        }
        slot.written.check_room(&writes)?;
        let before = |name: &str| scoped_value(&slot.frames, name).or_else(|| written_value(&slot.written, name));
        let after = |name: &str| {
            let new = writes.iter().find(|(key, _)| key == name && scoped_value(&slot.frames, name).is_none());
            new.map_or_else(|| before(name), |(_, new)| new.value.clone())
        };
        let matters =
            |name: &str| unbound.uses.contains_key(name) && unbound.value(name, &before) != unbound.value(name, &after);
        let rebinding = match writes.iter().any(|(name, _)| matters(name)) {
            false => None,
            true if let Err(why) = slot.check_replaceable(unbound) => return Err(why),
            true if slot.instance.operator.is_some() => Some(Rebinding::new(unbound, &after)?),
            true => Some(Rebinding::new(unbound, &after)?.instantiate(slot.instance.dormant.as_ref())?),
        };
        Ok(Update { index, any_stale: writes.len() < message.writes.len(), writes, rebinding })
    }

    pub(crate) fn apply(&mut self, Update { index, writes, any_stale, rebinding }: Update) {
        let (node, slot) = (&self.graph.nodes[index], &mut self.slots[index]);
        for (name, written) in &writes {
            slot.written.merge(name, written);
            self.ledger.unsaved.insert((Scope::Node(node.id), name.clone()));
        }
        for (result, _) in
            [("applied", !writes.is_empty()), ("stale", any_stale)].into_iter().filter(|&(_, counts)| counts)
        {
            node.stats().cell(stats::CONTROL_UPDATES, &[("result", result)]).add(1);
        }
        if let Some(rebinding) = rebinding {
            slot.rebind(rebinding);
            self.forget_stages();
        }
    }

    /// Sends refused messages, given by their rows, to a node's `err`.
    pub(crate) fn refuse(&mut self, index: usize, messages: &Batch, refused: &[(usize, String)], now: Micros) {
        let node = &self.graph.nodes[index];
        node.stats().cell(stats::CONTROL_UPDATES, &[("result", "refused")]).add(refused.len() as u64);
        let leaving = node.run(messages, |output| {
            refused
                .iter()
                .for_each(|(row, why)| output.report(messages.get(*row), &format!("control message refused: {why}")));
        });
        self.route(index, leaving, None, now);
    }

    /// Applies the messages that are waiting. Those that their refusals give rise to wait for the next call.
    pub(crate) fn apply_controls(&mut self, now: Micros) -> bool {
        let waiting = std::mem::take(&mut self.controls);
        waiting.iter().for_each(|(from, port, batch)| self.apply_batch(*from, *port, batch, now));
        !waiting.is_empty()
    }

    fn apply_batch(&mut self, from: usize, port: usize, batch: &Batch, now: Micros) {
        let graph = self.graph.clone();
        let (sender, port_name) = (&graph.nodes[from], &graph.nodes[from].outputs[port].name);
        let origin: Arc<str> = if port == 0 {
            sender.config_name().into()
        } else {
            format!("{}.{port_name}", sender.config_name()).into()
        };
        let controlled = sender.links[port]
            .iter()
            .filter_map(|target| if let Target::Control { node } = target { Some(*node) } else { None });
        let mut refusals: Vec<_> = controlled.map(|index| (index, Vec::new())).collect();
        for (row, event) in batch.iter().enumerate().filter(|(_, event)| !event.kind().retracts()) {
            let (message, mut accepted) = (Message::read(event, &origin, self.ledger.arrivals.next(now)), false);
            for (index, refused) in &mut refusals {
                if let (Some(start), Ok(message)) = (graph.common_loop(from, *index), &message) {
                    refused.extend(self.accept_in_loop(*index, start, message).err().map(|why| (row, why)));
                    continue;
                }
                match message.as_ref().map_err(String::clone).and_then(|message| self.accept(*index, message)) {
                    Ok(update) => {
                        self.warn_of_overwrite(from, &update);
                        self.apply(update);
                        accepted = true;
                    }
                    Err(why) => refused.push((row, why)),
                }
            }
            if let Some(message) = message.ok().filter(|_| accepted) {
                self.ledger.record(Scope::Port(sender.id, port_name.clone()), &message.writes);
            }
        }
        refusals.retain(|(_, refused)| !refused.is_empty());
        // The operators of one query refuse alike, and share their `err`.
        refusals.dedup_by_key(|(index, refused)| (graph.nodes[*index].config_name(), refused.clone()));
        for (index, refused) in refusals {
            self.refuse(index, batch, &refused, now);
        }
    }

    /// A list of values on a finite input looks like a loop, but only the last of them is ever used.
    fn warn_of_overwrite(&mut self, from: usize, update: &Update) {
        let (sender, node, slot) =
            (&self.graph.nodes[from], &self.graph.nodes[update.index], &mut self.slots[update.index]);
        if slot.released || slot.published.warned_of_overwrite || !sender.finite {
            return;
        }
        let overwrites = |(name, new): &&(String, Written)| {
            let old = slot.written.get(name).filter(|old| old.stamp.origin == new.stamp.origin);
            node.unbound.uses.contains_key(name) && old.is_some_and(|old| old.value != new.value)
        };
        if let Some((name, _)) = update.writes.iter().find(overwrites) {
            node_log!(
                warn,
                node.stats(),
                "`{}` overwrote ${name} before its first use; only the last value counts",
                sender.config_name()
            );
            slot.published.warned_of_overwrite = true;
        }
    }
}
