//! Checkpoints: a snapshot of one connected part, which may be stored once its sinks have confirmed all before it.

use std::collections::{BTreeSet, VecDeque};

use super::Engine;
use super::held::Shelf;
use headgate_data::event::ERR;
use headgate_model::node::stats::{self, node_log};
use headgate_model::node::{BufferRange, ChunkNumber, NodeId, NodeSnapshot, Scope, State, Variable};
use headgate_model::plan::Role;

/// Changes may grow this far past the size of the whole state before a whole one replaces them.
const CHANGE_SLACK: usize = 1 << 20;

#[derive(Default)]
pub struct Checkpoint {
    pub number: u64,
    pub nodes: Vec<NodeSnapshot>,
    /// Newer than the snapshot, which is safe since they merge by stamp.
    pub variables: Vec<Variable>,
    /// The sinks whose confirmations it relies on.
    pub sinks: Vec<NodeId>,
    /// The last chunk of each source that it covers.
    pub chunk_numbers: Vec<(NodeId, ChunkNumber)>,
}

#[derive(Default)]
pub(crate) struct Checkpoints {
    begun: u64,
    pending: Vec<Pending>,
}

struct Pending {
    number: u64,
    members: BTreeSet<NodeId>,
    /// Sinks to wait for, upstream first, each with the number of the first batch that need not be confirmed.
    /// A sink fed by another's `err` gets its number only when that one has passed.
    barriers: VecDeque<(NodeId, Option<u64>)>,
    /// Operators behind a sink's `err`. What reaches them after the snapshot must move on, since that has no room for it.
    late_operators: Vec<NodeId>,
    /// `None` once it is being stored.
    checkpoint: Option<Checkpoint>,
}

impl Checkpoints {
    pub fn forget(&mut self, id: NodeId) {
        for checkpoint in self.pending.iter_mut().filter_map(|pending| pending.checkpoint.as_mut()) {
            checkpoint.nodes.retain(|node| node.id != id);
        }
    }
}

impl Engine {
    /// Whether this node's part has changes, and no checkpoint under way that the next one must wait for.
    pub fn can_checkpoint(&self, id: NodeId) -> bool {
        let checkpoint_group = self.graph.node(id).map(|node| node.checkpoint_group);
        let members = || {
            (0..self.slots.len()).filter(|&index| Some(self.graph.nodes[index].checkpoint_group) == checkpoint_group)
        };
        members().any(|index| self.slots[index].unsaved) && !members().any(|index| self.holds_up_checkpoint(index))
    }

    fn holds_up_checkpoint(&self, index: usize) -> bool {
        let (node, slot) = (&self.graph.nodes[index], &self.slots[index]);
        let holds_unstorable = !self.spool.is_durable() && node.role() == Role::Operator && !slot.held.is_empty();
        let is_at_work =
            !self.stopping && slot.instance.operator.as_ref().is_some_and(|operator| !operator.is_ready_to_save());
        holds_unstorable
            || is_at_work
            || slot.looping.is_iterating
            || self.checkpoints.pending.iter().any(|pending| pending.members.contains(&node.id))
    }

    /// Whether an operator that is always busy when a checkpoint is due is now between two calls.
    pub fn has_gap_for_checkpoint(&self) -> bool {
        self.graph
            .nodes
            .iter()
            .zip(&self.slots)
            .any(|(node, slot)| slot.owes_checkpoint && self.can_checkpoint(node.id))
    }

    pub fn has_pending_checkpoints(&self) -> bool {
        !self.checkpoints.pending.is_empty()
    }

    pub fn has_changes(&self) -> bool {
        self.slots.iter().any(|slot| slot.unsaved)
    }

    /// Snapshots each part that has changed and has no checkpoint under way. The engine must be at rest.
    /// Returns the sources of those parts.
    pub fn begin_checkpoints(&mut self) -> Vec<NodeId> {
        let graph = self.graph.clone();
        let changed: BTreeSet<_> = graph
            .nodes
            .iter()
            .zip(&self.slots)
            .filter(|(_, slot)| slot.unsaved)
            .map(|(node, _)| node.checkpoint_group)
            .collect();
        let mut sources = Vec::new();
        for checkpoint_group in changed {
            let members: Vec<_> = graph
                .order
                .iter()
                .copied()
                .filter(|&index| graph.nodes[index].checkpoint_group == checkpoint_group)
                .collect();
            self.note_checkpoint_due(checkpoint_group);
            let is_held_up = members.iter().any(|&index| self.holds_up_checkpoint(index));
            for &index in &members {
                let slot = &mut self.slots[index];
                slot.owes_checkpoint = is_held_up && slot.is_busy();
            }
            if is_held_up {
                continue;
            }
            match self.snapshot(&members) {
                Ok(checkpoint) => {
                    sources.extend(checkpoint.chunk_numbers.iter().map(|&(id, _)| id));
                    self.await_sinks(&members, checkpoint);
                }
                Err((index, why)) => {
                    // Changes that were taken for this snapshot are gone, so the next one must be whole.
                    members.iter().for_each(|&member| self.slots[member].instance.stored = None);
                    node_log!(error, graph.nodes[index].stats(), "no checkpoint can be taken: {why}");
                }
            }
        }
        sources
    }

    fn snapshot(&mut self, members: &[usize]) -> Result<Checkpoint, (usize, String)> {
        let mut checkpoint = Checkpoint::default();
        for &index in members {
            if self.spool.is_durable() && self.graph.nodes[index].role() == Role::Operator {
                checkpoint.nodes.push(self.snapshot_operator(index).map_err(|why| (index, why))?);
            }
        }
        for &index in members {
            let (node, slot) = (&self.graph.nodes[index], &mut self.slots[index]);
            slot.unsaved = false;
            if node.role() == Role::Source {
                let position_updates = std::mem::take(&mut slot.intake.position_updates).into_iter().collect();
                checkpoint.nodes.push(NodeSnapshot { id: node.id, position_updates, ..NodeSnapshot::default() });
                checkpoint.chunk_numbers.push((node.id, slot.intake.chunk_number));
            }
        }
        Ok(checkpoint)
    }

    fn snapshot_operator(&mut self, index: usize) -> Result<NodeSnapshot, String> {
        let (node, slot) = (&self.graph.nodes[index], &mut self.slots[index]);
        let held = Some(slot.held.persist(slot.held.range().end, Shelf(&*self.spool, node.id))?);
        let instance = &mut slot.instance;
        let state = match (&mut instance.operator, instance.stored) {
            (Some(_), Some(_)) if !slot.unsaved => None,
            (Some(operator), stored) => {
                Some(operator.save(stored.is_none_or(|(whole, changes)| changes > whole + CHANGE_SLACK))?)
            }
            // This also clears what an operator that was reset has left in the store.
            (None, None) => Some(instance.dormant.clone().unwrap_or(State { whole: true, ..State::default() })),
            (None, Some(_)) => None,
        };
        if let Some(state) = &state {
            let earlier = instance.stored.filter(|_| !state.whole);
            // Each stored change costs a row, however small it is.
            let (whole, changes) =
                earlier.map_or((state.log.len(), 0), |(whole, changes)| (whole, changes + state.log.len() + 1_024));
            instance.stored = Some((whole, changes));
            if node.unbound.shape.stateful {
                node.stats().cell(stats::STATE, &[]).set((whole + changes) as u64);
            }
        }
        Ok(NodeSnapshot {
            id: node.id,
            position_updates: Vec::new(),
            state: state.map(|state| (node.unbound.spec.kind.title(), state)),
            held,
        })
    }

    fn await_sinks(&mut self, members: &[usize], mut checkpoint: Checkpoint) {
        let (graph, nodes) = (&self.graph, &self.graph.nodes);
        let is_sink = |index: &usize| nodes[*index].role() == Role::Sink;
        // A refused control message is confirmed by whatever takes the controlled node's `err`.
        let refusals = members
            .iter()
            .flat_map(|&index| &nodes[index].controlled)
            .flat_map(|&index| nodes[index].consumers_of(ERR));
        let reached = graph.downstream(members.iter().copied().chain(refusals));
        let late = graph.downstream(members.iter().copied().filter(is_sink).flat_map(|index| nodes[index].consumers()));
        let barrier = |index: usize| (nodes[index].id, (!late[index]).then(|| self.slots[index].held.range().end));
        let barriers: VecDeque<_> =
            graph.order.iter().copied().filter(is_sink).filter(|&index| reached[index]).map(barrier).collect();
        self.checkpoints.begun += 1;
        (checkpoint.number, checkpoint.sinks) = (self.checkpoints.begun, barriers.iter().map(|&(id, _)| id).collect());
        let members = members.iter().map(|&index| nodes[index].id).collect();
        let late_operators =
            (0..nodes.len()).filter(|index| late[*index] && !is_sink(index)).map(|index| nodes[index].id).collect();
        self.checkpoints.pending.push(Pending {
            late_operators,
            number: checkpoint.number,
            members,
            barriers,
            checkpoint: Some(checkpoint),
        });
    }

    /// The checkpoints that may now be stored. Tell [`Engine::checkpoint_stored`] when each has been.
    pub fn ripe_checkpoints(&mut self) -> Vec<Checkpoint> {
        let mut all = std::mem::take(&mut self.checkpoints.pending);
        let mut ripe: Vec<_> = all.iter_mut().filter_map(|pending| self.pass_barriers(pending)).collect();
        self.checkpoints.pending = all;
        if let Some(first) = ripe.first_mut() {
            first.variables = self.take_unsaved_variables();
        }
        ripe
    }

    fn pass_barriers(&mut self, pending: &mut Pending) -> Option<Checkpoint> {
        while let Some((id, mark)) = pending.barriers.front_mut() {
            if let Some(index) = self.graph.index(*id) {
                let holds = |id: &NodeId| self.graph.index(*id).is_some_and(|index| !self.slots[index].held.is_empty());
                if mark.is_none() && pending.late_operators.iter().any(holds) {
                    return None;
                }
                let stores = self.stores_unconfirmed(index);
                let held = &mut self.slots[index].held;
                let mark = *mark.get_or_insert(held.range().end);
                let range = match held.range().first >= mark {
                    true => BufferRange { first: mark, end: mark, done: 0 },
                    // What came after the snapshot is read again, so it must not come from the spool too.
                    false if stores => held
                        .persist(mark, Shelf(&*self.spool, *id))
                        .map_err(|why| self.graph.nodes[index].stats().report_error(why))
                        .ok()?,
                    false => return None,
                };
                let snapshot = NodeSnapshot { id: *id, held: Some(range), ..NodeSnapshot::default() };
                pending.checkpoint.as_mut()?.nodes.extend(pending.members.contains(id).then_some(snapshot));
            }
            pending.barriers.pop_front();
        }
        pending.checkpoint.take()
    }

    pub fn checkpoint_stored(&mut self, number: u64) {
        self.checkpoints.pending.retain(|pending| pending.number != number);
    }

    /// They could not be stored after all.
    pub fn give_back_variables(&mut self, variables: Vec<Variable>) {
        self.ledger.unsaved.extend(variables.into_iter().map(|variable| (variable.scope, variable.name)));
    }

    pub fn take_unsaved_variables(&mut self) -> Vec<Variable> {
        let variable = |(scope, name): (Scope, String)| {
            let registers = match scope {
                Scope::Node(id) => &self.slots[self.graph.index(id)?].written,
                _ => self.ledger.histories.get(&scope)?,
            };
            Some(Variable { written: registers.get(&name)?.clone(), scope, name })
        };
        let unsaved = self.ledger.unsaved.iter().cloned().filter_map(variable).collect();
        self.ledger.unsaved.clear();
        unsaved
    }
}
