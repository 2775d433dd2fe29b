//! What one message changes in one node. A node takes a message whole or not at all.

use std::sync::Arc;

use headgate_data::event::Batch;
use headgate_data::event::time::Micros;
use headgate_model::node::{UnboundNode, stats};
use headgate_model::vars::{Lookup, Message, Written, convert_to_default_type};
use serde_json::Value;

use super::history::VariableHistory;
use crate::binding::{Bound, Instance, Values, bind, values_of};
use crate::dataflow::Dataflow;
use crate::node::{Frame, Phase, scoped_value, written_value};
use crate::origin::Origin;
use crate::storage::Scope;
use crate::variable_change::VariableChange;

/// The write with its value converted to the type of the node's default.
pub(crate) fn convert_to_default(unbound: &UnboundNode, name: &str, written: &Written) -> Result<Written, String> {
    let mut written = written.clone();
    let Some(default) = unbound.spec.defaults.get(name) else { return Ok(written) };
    if let Some(value) = &written.value
        && let Some(converted) =
            convert_to_default_type(value, &default.value).map_err(|why| format!("${name}: {why}"))?
    {
        written.value = Some(Arc::new(converted));
    }
    written.hidden_default = Some(default.digest());
    Ok(written)
}

/// A message that has been checked against a node, but not applied.
pub(super) struct Update {
    index: usize,
    writes: Vec<(String, Written)>,
    has_stale_writes: bool,
    /// For a message from inside a loop: the node's new iteration variables.
    frames: Option<Vec<Frame>>,
    /// The values to bind the node to. `None` if no variable that it uses changes.
    values: Option<Values>,
    /// The variables that the node uses, and that the update touches.
    pub change: VariableChange,
    /// The writes that have ended by this time are forgotten.
    now: Option<Micros>,
}

/// A variable's value as the API shows it, with a default's secrets as their references.
pub(super) fn shown_value(unbound: &UnboundNode, name: &str, written: Lookup) -> Arc<Value> {
    written(name).or_else(|| Some(unbound.spec.defaults.get(name)?.shown.clone())).unwrap_or_default()
}

impl Update {
    /// The update also takes away the writes that have ended by `now`, so a message with no writes does only that.
    pub fn new(flow: &Dataflow, index: usize, message: &Message, now: Micros) -> Result<Update, String> {
        let (place, node) = flow.get(index);
        let (unbound, config) = (&place.unbound, node.config());
        let mut writes = Vec::new();
        for (name, written) in &message.writes {
            let written = convert_to_default(unbound, name, written)?;
            if !config.written().is_stale(name, &written) && !written.has_ended(now) {
                writes.push((name.clone(), written));
            }
        }
        config.written().check_room(&writes)?;
        let new = |name: &str| writes.iter().find(|(key, _)| key == name).map(|(_, written)| written);
        let in_force = |name: &str| config.written().get_with(name, new(name), now);
        let after = |name: &str| scoped_value(config.frames(), name).or_else(|| in_force(name)?.value.clone());
        let touched = writes.iter().map(|(name, _)| name).chain(config.written().ended(now));
        let touched: Vec<_> = touched.filter(|name| unbound.uses.contains_key(*name)).collect();
        let changes = |name: &&String| unbound.value(name, &|name| config.value(name)) != unbound.value(name, &after);
        let values = touched.iter().any(changes).then(|| values_of(unbound, &after));
        let is_hidden = |name: &&String| new(name).is_some() && in_force(name) != new(name);
        let has_hidden = touched.iter().any(is_hidden);
        if values.is_some() || has_hidden {
            node.check_replaceable(unbound)?;
        }
        // A write that comes into force later is checked now, while it can still be refused.
        if has_hidden && !unbound.is_isolated() {
            let later = |name: &str| new(name).map_or_else(|| after(name), |written| written.value.clone());
            bind(unbound, &values_of(unbound, &later), &Instance::Existing)?;
        }
        let shown =
            |lookup: Lookup| touched.iter().map(|&name| (name.clone(), shown_value(unbound, name, lookup))).collect();
        let change =
            VariableChange { before: shown(&|name| config.value(name)), after: shown(&after), ..Default::default() };
        let has_stale_writes = writes.len() < message.writes.len();
        Ok(Update { index, has_stale_writes, writes, frames: None, values, change, now: Some(now) })
    }

    /// For a message from inside the loop that begins at `start`. Its values last for that loop's iteration.
    pub fn in_loop(flow: &Dataflow, index: usize, start: usize, message: &Message) -> Result<Update, String> {
        let ((place, node), start) = (flow.get(index), &flow.graph().nodes[start]);
        let mut frames = node.config().frames().to_vec();
        if let Some((frame, block)) = frames.get_mut(start.within.len()).zip(start.block.as_ref()) {
            let is_wanted = |name: &String| place.unbound.uses.contains_key(name) && !block.names_in_use.contains(name);
            for (name, written) in message.writes.iter().filter(|(name, _)| is_wanted(name)) {
                match convert_to_default(&place.unbound, name, written)?.value {
                    Some(value) => frame.insert(name.clone(), value),
                    None => frame.remove(name),
                };
            }
        }
        let lookup = |name: &str| scoped_value(&frames, name).or_else(|| written_value(node.config().written(), name));
        let rebinds = frames != node.config().frames() && node.phase() != Phase::Idle;
        let values = rebinds.then(|| values_of(&place.unbound, &lookup));
        Ok(Update {
            index,
            writes: Vec::new(),
            has_stale_writes: false,
            frames: Some(frames),
            values,
            change: Default::default(),
            now: None,
        })
    }

    pub fn index(&self) -> usize {
        self.index
    }

    pub fn writes(&self) -> &[(String, Written)] {
        &self.writes
    }

    /// What to bind the node to before the update is applied, if anything.
    pub fn binding(&self, flow: &Dataflow) -> Option<(&Values, Instance)> {
        let values = self.values.as_ref()?;
        Some(match flow.node(self.index).operator() {
            Some(operator) if !operator.has_instance() => (values, Instance::New(operator.dormant().cloned())),
            _ => (values, Instance::Existing),
        })
    }

    pub fn apply(self, flow: &mut Dataflow, history: &mut VariableHistory, bound: Option<Bound>) {
        let (place, node) = flow.get_mut(self.index);
        let is_used = |(name, _): &(String, Written)| place.unbound.uses.contains_key(name);
        let has_used = self.writes.iter().any(is_used);
        let results =
            [("applied", has_used), ("unused", !has_used && !self.writes.is_empty()), ("stale", self.has_stale_writes)];
        for (result, counts) in results {
            if counts {
                place.stats().cell(stats::CONTROL_UPDATES, &[("result", result)]).add(1);
            }
        }
        if let Some(now) = self.now {
            node.config_mut().written_mut().expire(now);
        }
        for (name, written) in self.writes {
            history.expect_end(written.until);
            node.config_mut().written_mut().merge(&name, &written);
            history.mark_unsaved(Scope::Node(place.id), name);
        }
        if let Some(frames) = self.frames {
            node.config_mut().set_frames(frames);
        }
        if let Some(bound) = bound {
            flow.rebind(self.index, bound);
        }
    }
}

/// Sends refused messages, given by their rows in `messages`, to a node's `err` port.
pub(super) fn refuse(
    flow: &mut Dataflow,
    index: usize,
    messages: &Batch,
    refused: &[(usize, String)],
    origin: &Origin,
    now: Micros,
) {
    let place = &flow.graph().nodes[index];
    place.stats().cell(stats::CONTROL_UPDATES, &[("result", "refused")]).add(refused.len() as u64);
    let outputs = place.run(messages, |output| {
        for (row, why) in refused {
            output.report(messages.get(*row), &format!("control message refused: {why}"));
        }
    });
    flow.route(index, outputs, origin, now);
}
