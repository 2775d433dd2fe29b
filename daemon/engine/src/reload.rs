//! Changes the graph: the first one, a reload and a plugin swap are all this. Staging may fail; committing cannot.

use std::sync::Arc;

use super::control::fit;
use super::held::Held;
use super::slot::{Instance, Rebinding, Slot, scoped_value, written_value};
use super::{Arrival, Effect, Engine, Graph, GraphNode};
use headgate_model::node::stats::{self, node_log};
use headgate_model::node::{Runnable, Scope, Signal, State, Stored, StoredNode};
use headgate_model::plan::Role;
use headgate_model::vars::VariableValues;

/// A graph that is ready to replace the running one.
pub struct Staged {
    graph: Graph,
    nodes: Vec<StagedNode>,
}

struct StagedNode {
    written: VariableValues,
    /// `None` if the node goes on as it is.
    rebinding: Option<Rebinding>,
    /// `Some` if the old instance goes: the state for the new one.
    handover: Option<Option<State>>,
    /// What the store holds for a node that starts.
    stored: StoredNode,
}

/// Why a node that holds events cannot be removed.
pub fn stranded(node: &str, events: impl std::fmt::Display) -> String {
    let advice = format!("keep it until they are delivered, or drop them with `--reset-state {node}`");
    format!("node `{node}` still holds {events} events; {advice}")
}

/// Why a node cannot lose one of its operators.
pub fn orphaned(node: &str) -> String {
    format!(
        "node `{node}`: its state does not fit what it would become; to start it afresh, pass `--reset-state {node}`"
    )
}

impl Staged {
    /// Lets each new or changed connector claim what could be refused, such as a port.
    pub fn reserve(&self) -> Result<(), String> {
        self.graph.nodes.iter().zip(&self.nodes).try_for_each(|(node, staged)| {
            let prepared = staged.rebinding.as_ref().and_then(|rebinding| rebinding.prepared.as_ref());
            // What a control input has yet to set may well replace a default that cannot be opened.
            let is_final = (node.controls.is_empty() || node.unbound.uses.is_empty()) && !node.is_in_loop();
            let reserved = match prepared.map(|prepared| &prepared.body).filter(|_| is_final) {
                Some(Runnable::Source(source)) => source.reserve(),
                Some(Runnable::Sink(sink)) => sink.reserve(),
                _ => Ok(()),
            };
            reserved.map_err(|why| format!("node `{}`: {why}", node.config_name()))
        })
    }
}

impl Engine {
    /// Builds all that `graph` needs, leaving the running one as it is. The engine must be at rest.
    /// `stored` is for a start, and `reset` names the nodes that may lose what they hold.
    pub fn stage(&mut self, graph: Graph, mut stored: Stored, reset: &[String]) -> Result<Staged, String> {
        let is_reset = |node: &GraphNode| reset.iter().any(|name| name == node.config_name());
        if let Some((node, events)) = self.holding().find(|(node, _)| graph.index(node.id).is_none() && !is_reset(node))
        {
            return Err(stranded(node.config_name(), events));
        }
        for (node, slot) in self.graph.nodes.iter().zip(&mut self.slots) {
            let is_dropped =
                graph.index(node.id).is_none() && graph.nodes.iter().any(|new| new.config_name() == node.config_name());
            if is_dropped && !is_reset(node) && slot.instance.whole_state()?.is_some_and(|state| !state.log.is_empty())
            {
                return Err(orphaned(node.config_name()));
            }
        }
        for variable in std::mem::take(&mut stored.variables) {
            self.ledger.arrivals.pass(if variable.written.stamp.origin.contains('/') {
                0
            } else {
                variable.written.stamp.sequence
            });
            self.ledger.histories.entry(variable.scope).or_default().merge(&variable.name, &variable.written);
        }
        let stage = |node: &GraphNode| {
            let stored = stored.nodes.remove(&node.id).unwrap_or_default();
            self.stage_node(&graph, node, stored, is_reset(node))
                .map_err(|why| format!("node `{}`: {why}", node.config_name()))
        };
        Ok(Staged { nodes: graph.nodes.iter().map(stage).collect::<Result<_, _>>()?, graph })
    }

    fn stage_node(
        &mut self,
        graph: &Graph,
        node: &GraphNode,
        mut stored: StoredNode,
        reset: bool,
    ) -> Result<StagedNode, String> {
        let (unbound, running) = (&node.unbound, self.graph.clone());
        let old = running.index(node.id);
        let written = self.inherit(graph, node, old);
        let loops = |graph: &Graph, node: &GraphNode| {
            node.within.iter().map(|&start| graph.nodes[start].id).collect::<Vec<_>>()
        };
        let stays = old.filter(|&old| loops(&running, &running.nodes[old]) == loops(graph, node));
        // The values of an iteration that is over must not keep a change from being made.
        let frames = stays
            .map(|old| &self.slots[old])
            .filter(|slot| !slot.idle)
            .map(|slot| slot.frames.clone())
            .unwrap_or_default();
        let lookup = |name: &str| scoped_value(&frames, name).or_else(|| written_value(&written, name));
        let same_code = stays.is_some_and(|old| running.nodes[old].unbound.is_same(unbound)) && !reset;
        if let Some(old) = old {
            let slot = &self.slots[old];
            if stays.is_none() && !slot.held.is_empty() {
                return Err("it still holds events, so it cannot move into or out of a loop yet".into());
            }
            for (name, value) in written.iter().filter(|(name, _)| unbound.uses.contains_key(*name)) {
                if running.nodes[old].unbound.spec.defaults.get(name) != unbound.spec.defaults.get(name) {
                    fit(unbound, name, value).map_err(|why| format!("{why}; unset the written value first"))?;
                }
            }
            let before = |name: &str| {
                running.nodes[old]
                    .unbound
                    .value(name, &|name| scoped_value(&frames, name).or_else(|| written_value(&slot.written, name)))
            };
            if same_code && unbound.uses.keys().all(|name| before(name) == unbound.value(name, &lookup)) {
                return Ok(StagedNode { written, rebinding: None, handover: None, stored });
            }
            if running.nodes[old].unbound.shape.runs_once {
                slot.check_replaceable(unbound)?;
            }
            if let Some(port) = slot.held.ports().find(|port| !unbound.shape.inputs.iter().any(|input| input == port)) {
                return Err(format!("it still holds events for the input port `{port}`, which it would lose"));
            }
        }
        let rebinding = match Rebinding::new(unbound, &lookup) {
            Ok(rebinding) => rebinding,
            // A stored value must not keep the daemon from starting, since only a running one can unset it.
            Err(why) if running.nodes.is_empty() => Rebinding::paused(why),
            Err(why) => return Err(format!("{why}; change or unset the written value first")),
        };
        if same_code && old.is_some_and(|old| self.slots[old].instance.operator.is_some()) {
            return Ok(StagedNode { written, rebinding: Some(rebinding), handover: None, stored });
        }
        let advice = format!("to start it afresh, pass `--reset-state {}`", node.config_name());
        let state = match old {
            _ if reset => None,
            Some(old) => self.slots[old]
                .instance
                .whole_state()
                .map_err(|why| format!("{why}; {advice}"))?
                .map(|state| (running.nodes[old].unbound.spec.kind.title(), state)),
            None => stored.state.take(),
        };
        let state = match state.filter(|(_, state)| !state.log.is_empty()) {
            Some((owner, _)) if owner != unbound.spec.kind.title() || !unbound.shape.stateful => {
                return Err(format!("its state belongs to {owner} and does not fit what it would become; {advice}"));
            }
            state => state.map(|(_, state)| state),
        };
        let rebinding = rebinding
            .instantiate(state.as_ref())
            .map_err(|why| if state.is_some() { format!("{why}; {advice}") } else { why })?;
        Ok(StagedNode { written, rebinding: Some(rebinding), handover: Some(state), stored })
    }

    /// A node's own written values, with whatever its control inputs and the API wrote before it could hear them.
    fn inherit(&self, graph: &Graph, node: &GraphNode, old: Option<usize>) -> VariableValues {
        let own = old.map(|old| &self.slots[old].written).or(self.ledger.histories.get(&Scope::Node(node.id)));
        let mut written = own.cloned().unwrap_or_default();
        let ports = node
            .controls
            .iter()
            .map(|link| Scope::Port(graph.nodes[link.node].id, graph.nodes[link.node].outputs[link.port].name.clone()));
        let histories = ports.chain([Scope::Pipeline]).filter_map(|scope| self.ledger.histories.get(&scope));
        // What was written to a query was written to all its operators.
        let siblings = self
            .graph
            .nodes
            .iter()
            .zip(&self.slots)
            .filter(|(other, _)| other.config_name() == node.config_name() && other.id != node.id);
        let histories = histories.chain(siblings.map(|(_, slot)| &slot.written));
        let known = old.map(|old| &self.graph.nodes[old]);
        let was_linked = |link: &super::ControlLink| {
            let same = |other: &super::ControlLink| self.graph.nodes[other.node].id == graph.nodes[link.node].id;
            known.is_some_and(|known| known.controls.iter().any(same))
        };
        // A node that was listening has these values already, or refused them.
        let was_listening = |name: &str| {
            node.controls.iter().all(was_linked) && known.is_some_and(|known| known.unbound.uses.contains_key(name))
        };
        for (name, value) in histories.flat_map(VariableValues::iter) {
            let is_newer = written.get(name).is_none_or(|own| own.stamp < value.stamp);
            if let (true, Ok(value)) = (
                is_newer && node.unbound.uses.contains_key(name) && !was_listening(name),
                fit(&node.unbound, name, value),
            ) {
                written.merge(name, &value);
            }
        }
        written
    }

    /// Returns warnings for whoever asked for the change.
    pub fn commit(&mut self, Staged { mut graph, nodes }: Staged) -> Vec<String> {
        let mut warnings = Vec::new();
        graph.install_meters();
        let running = std::mem::replace(&mut self.graph, Arc::new(graph));
        let mut old: Vec<_> = std::mem::take(&mut self.slots).into_iter().map(Some).collect();
        for (node, staged) in self.graph.clone().nodes.iter().zip(nodes) {
            let before = running.index(node.id);
            let slot = before.and_then(|index| old[index].take());
            let edited =
                before.is_none_or(|index| running.nodes[index].unbound.spec.defaults != node.unbound.spec.defaults);
            let slot = self.install(node, slot, staged);
            warnings.extend(edited.then(|| hidden_defaults(node, &slot.written)).into_iter().flatten());
            warnings.extend(unheard_controls(&running, &self.graph, node));
            self.slots.push(slot);
        }
        for (node, slot) in running.nodes.iter().zip(old).filter_map(|(node, slot)| Some((node, slot?))) {
            let unread = slot.intake.queue.iter().filter(
                |arrival| matches!(arrival, Arrival::Chunk { position_updates, .. } if position_updates.is_empty()),
            );
            if let lost @ (1.., _) | lost @ (_, 1..) = (slot.held.events(), unread.count()) {
                node_log!(
                    warn,
                    node.stats(),
                    "removed with {} undelivered events and {} undecoded reads",
                    lost.0,
                    lost.1
                );
            }
            self.checkpoints.forget(node.id);
            self.ledger.histories.retain(|scope, _| !matches!(scope, Scope::Port(id, _) if *id == node.id));
            self.effects.push(Effect::Removed(node.id));
        }
        self.reopen_ports();
        self.settle_blocks();
        self.forget_stages();
        warnings
    }

    fn install(&mut self, node: &GraphNode, old: Option<Slot>, staged: StagedNode) -> Slot {
        let StagedNode { written, rebinding, handover, stored } = staged;
        let mut slot =
            old.unwrap_or_else(|| Slot { held: Held::restored(stored.range, stored.held), ..Slot::default() });
        self.ledger.histories.remove(&Scope::Node(node.id));
        for (name, value) in written.iter() {
            if slot.written.get(name) != Some(value) {
                self.ledger.unsaved.insert((Scope::Node(node.id), name.clone()));
            }
        }
        slot.written = written;
        if slot.idle && !node.is_in_loop() {
            (slot.idle, slot.ended, slot.frames) = (false, false, Vec::new());
        }
        if let Some(dormant) = handover {
            let Instance { signal, ports_ended, .. } = std::mem::take(&mut slot.instance);
            let fits = ports_ended.len() == node.feeds.len();
            slot.instance = Instance {
                dormant,
                signal: signal.filter(|_| fits),
                ports_ended: if fits { ports_ended } else { Vec::new() },
                ..Instance::default()
            };
            slot.unsaved |= node.role() == Role::Operator;
            if node.role() == Role::Source {
                slot.intake.queue.retain(|arrival| !matches!(arrival, Arrival::End));
                slot.ended = false;
            }
        }
        rebinding.into_iter().for_each(|rebinding| slot.rebind(rebinding));
        if !node.unbound.uses.is_empty() || !node.controls.is_empty() {
            ["applied", "stale", "refused"]
                .iter()
                .for_each(|result| _ = node.stats().cell(stats::CONTROL_UPDATES, &[("result", result)]));
        }
        slot
    }

    /// A port that had ended is open again if something that has not ended now feeds it.
    fn reopen_ports(&mut self) {
        for &index in &self.graph.order {
            let node = &self.graph.nodes[index];
            let fed: Vec<_> =
                node.ends_with.iter().map(|feeders| feeders.iter().any(|&feeder| !self.slots[feeder].ended)).collect();
            let Slot { instance, ended, .. } = &mut self.slots[index];
            instance.ports_ended.resize(fed.len(), false);
            if node.is_in_loop() {
                continue;
            }
            instance.ports_ended.iter_mut().zip(&fed).for_each(|(ended, fed)| *ended &= !fed);
            if instance.signal.take_if(|signal| matches!(signal, Signal::End { .. })).is_some() {
                instance.delay = None;
            }
            *ended &= !fed.contains(&true) && (node.role() != Role::Operator || !instance.ports_ended.contains(&false));
        }
    }
}

/// Only a port that leads to some control port has its values remembered.
fn unheard_controls(running: &Graph, graph: &Graph, node: &GraphNode) -> Vec<String> {
    let warning = |link: &super::ControlLink| {
        let sender = &graph.nodes[link.node];
        let before = running.node(sender.id).filter(|_| !sender.is_in_loop())?;
        let port = before.outputs.iter().position(|port| port.name == sender.outputs[link.port].name)?;
        let was_heard = before.links[port].iter().any(|target| target.data().is_none());
        let advice = format!("; `--reset-state {}` reads it again", sender.config_name());
        let advice = if sender.role() == Role::Source { &*advice } else { "" };
        (!was_heard && before.given(port) > 0).then(|| {
            format!(
                "node `{}` hears only what `{}` sends from now on, since that was no control input{advice}",
                node.config_name(),
                sender.config_name()
            )
        })
    };
    node.controls.iter().filter_map(warning).collect()
}

fn hidden_defaults<'a>(node: &'a GraphNode, written: &'a VariableValues) -> impl Iterator<Item = String> + 'a {
    node.unbound.uses.keys().filter_map(|name| {
        let (written, default) = (written.get(name)?, node.unbound.spec.defaults.get(name)?);
        let is_hidden = written.hidden_default != Some(default.digest()) && *written.value.as_ref()? != default.value;
        let advice = format!("`headgate unset {name}` returns to the default");
        is_hidden.then(|| {
            format!("node `{}`: a written value hides the edited default of ${name}; {advice}", node.config_name())
        })
    })
}

impl Instance {
    fn whole_state(&mut self) -> Result<Option<State>, String> {
        let Some(operator) = &mut self.operator else { return Ok(self.dormant.clone()) };
        // The operator now counts its changes from here, although this state may never be stored.
        self.stored = None;
        operator.save(true).map(Some).map_err(|why| format!("the running version could not save its state: {why}"))
    }
}
