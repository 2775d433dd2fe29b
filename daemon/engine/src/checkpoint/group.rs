//! The nodes that are checkpointed together, and the way from a checkpoint being due to its cut.

use std::collections::BTreeSet;
use std::time::Duration;

use headgate_model::node::stats::node_log;
use headgate_model::node::{Epoch, NodeId};

use super::cut::cut;
use super::pending::{Alignment, Obstacle, Pending};
use super::quiesce::{Quiescer, Readiness};
use crate::dataflow::Dataflow;
use crate::loops::Loops;
use crate::node::SourceState;

/// How long a checkpoint waits for a buffer before it may store that buffer instead. See `Pending::should_skip_waiting`.
const ALIGNMENT_TIMEOUT: Duration = Duration::from_secs(1);
/// How long a group waits after an operator has failed to save.
const RETRY_INTERVAL: Duration = Duration::from_secs(1);

/// How far a change of the graph has got on its way into the store.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Change {
    Stored,
    /// The store still has the old graph's checkpoint, and nothing may be added to that.
    AwaitingCut,
    AwaitingWrite,
}

/// What a group needs from the checkpointer after a poll.
pub(super) enum Need {
    Nothing,
    /// The group can be cut as soon as no job is running.
    Rest,
    /// An unaligned checkpoint of the group that has the node with this index.
    ForeignCheckpoint(usize),
}

/// With a store, a group is the nodes that data links join. Until a reload is stored, the links that it has removed
/// still count. Without a store there is no state to keep consistent, so each source is a group by itself,
/// apart from the nodes that its state topic commits for.
pub(super) struct Group {
    ids: BTreeSet<NodeId>,
    /// The indices of those that are in the graph, in the graph's order.
    members: Vec<usize>,
    due: Option<Alignment>,
    change: Change,
    /// Nodes that have left the graph, and that the next cut deletes from the store.
    removed: Vec<NodeId>,
    quiescer: Quiescer,
    /// The node that the cut is waiting for.
    waits_for: Option<NodeId>,
    /// Why the last cut failed, and when to try again.
    failure: Option<(String, Duration)>,
    /// The checkpoint that waits for buffers, or for its turn with the store.
    pending: Option<Pending>,
    is_complete: bool,
    /// The checkpoints that the store is writing. There are several only if a reload has joined their groups.
    writing: Vec<Pending>,
}

impl Group {
    pub fn new(ids: BTreeSet<NodeId>) -> Group {
        Group {
            ids,
            members: Vec::new(),
            due: None,
            change: Change::Stored,
            removed: Vec::new(),
            quiescer: Quiescer::default(),
            waits_for: None,
            failure: None,
            pending: None,
            is_complete: false,
            writing: Vec::new(),
        }
    }

    pub fn ids(&self) -> &BTreeSet<NodeId> {
        &self.ids
    }

    pub fn change(&self) -> Change {
        self.change
    }

    pub fn waits_for(&self) -> Option<NodeId> {
        self.waits_for
    }

    pub fn failure(&self) -> Option<&str> {
        self.failure.as_ref().map(|(why, _)| why.as_str())
    }

    /// Finds the group's nodes in a new graph.
    pub fn locate(&mut self, flow: &Dataflow) {
        let graph = flow.graph();
        self.members = graph.order.iter().copied().filter(|&index| self.ids.contains(&graph.nodes[index].id)).collect();
    }

    /// Takes in another group that a reload has linked to this one.
    pub fn join(&mut self, other: Group) {
        self.ids.extend(other.ids);
        self.removed.extend(other.removed);
        self.writing.extend(other.writing);
        self.pending = self.pending.take().into_iter().chain(other.pending).reduce(Pending::followed_by);
        if other.change != Change::Stored {
            self.mark_changed(&[]);
        }
    }

    /// A reload has changed the group. `removed` has the nodes that it removed, of any group.
    pub fn mark_changed(&mut self, removed: &[NodeId]) {
        self.removed.extend(removed.iter().filter(|id| self.ids.contains(id)));
        self.change = Change::AwaitingCut;
        self.due = Some(Alignment::Unaligned);
        self.failure = None;
        self.is_complete = false;
    }

    /// At least the members that are on the ready list, in no more steps than that list or the group has nodes.
    fn ready_members<'a>(&'a self, flow: &'a Dataflow) -> impl Iterator<Item = usize> {
        let is_small = self.members.len() <= 8;
        let ready = (!is_small).then(|| flow.ready_indices()).into_iter().flatten();
        let all = self.members.iter().copied().take_while(move |_| is_small);
        all.chain(ready.filter(|&index| self.ids.contains(&flow.graph().nodes[index].id)))
    }

    pub fn is_dirty(&self, flow: &Dataflow) -> bool {
        self.ready_members(flow).any(|index| flow.node(index).is_dirty())
    }

    /// Changes whenever a checkpoint becomes due or is cut.
    pub fn progress(&self) -> (Option<Alignment>, Option<Epoch>) {
        (self.due, self.pending.as_ref().map(Pending::epoch))
    }

    pub fn is_due(&self) -> bool {
        self.due.is_some()
    }

    /// Whether a checkpoint has been cut, and not stored yet.
    pub fn has_checkpoint(&self) -> bool {
        self.pending.is_some() || !self.writing.is_empty()
    }

    pub fn request(&mut self, alignment: Alignment) {
        if self.due < Some(alignment) {
            self.due = Some(alignment);
        }
    }

    /// Asks for an unaligned checkpoint, and returns whether none was due before.
    pub fn force(&mut self) -> bool {
        self.due.replace(Alignment::Unaligned) != Some(Alignment::Unaligned)
    }

    /// Asks for a checkpoint that leaves nothing waiting in memory.
    pub fn request_final(&mut self, flow: &Dataflow) {
        self.failure = None;
        if self.is_dirty(flow) || self.pending.is_some() {
            self.request(Alignment::Unaligned);
        }
    }

    fn sources<'a>(&'a self, flow: &'a Dataflow) -> impl Iterator<Item = &'a SourceState> {
        self.members.iter().filter_map(|&index| flow.node(index).source())
    }

    /// The next time after `uptime` at which a poll may do something without any other cause.
    pub fn next_timer(&self, uptime: Duration) -> Option<Duration> {
        let alignment = self.pending.as_ref().map(|pending| pending.cut_at() + ALIGNMENT_TIMEOUT);
        let retry = self.failure.as_ref().map(|&(_, retry_at)| retry_at);
        [alignment, retry, self.quiescer.deadline()].into_iter().flatten().filter(|&due| due > uptime).min()
    }

    /// Cuts a checkpoint if one is due and can be, and sees whether the pending one is complete.
    pub fn poll(&mut self, flow: &mut Dataflow, loops: &Loops, moment: Moment) -> Need {
        let is_awaited =
            self.ready_members(flow).any(|index| flow.node(index).source().is_some_and(SourceState::is_awaited));
        if is_awaited && self.sources(flow).any(SourceState::wants_snapshot) {
            self.request(Alignment::Aligned);
        }
        let is_unaligned = |pending: &Pending| pending.alignment() == Alignment::Unaligned;
        let needs_commit = |index: usize| flow.node(index).sink().is_some_and(|sink| sink.staging.needs_commit());
        if self.writing.is_empty()
            && !self.pending.as_ref().is_some_and(is_unaligned)
            && self.ready_members(flow).any(needs_commit)
        {
            self.request(Alignment::Unaligned);
        }
        let mut need = self.check_pending(flow, moment);
        let may_cut = match self.due {
            None => false,
            Some(Alignment::Aligned) => !self.has_checkpoint(),
            Some(Alignment::Unaligned) => true,
        };
        if may_cut && self.failure.as_ref().is_none_or(|&(_, retry_at)| retry_at <= moment.uptime && !moment.is_final) {
            need = match self.try_cut(flow, loops, moment, is_awaited) {
                Need::Nothing => self.check_pending(flow, moment),
                need => need,
            };
        }
        if let Some(pending) = self.pending.as_mut().filter(|pending| is_awaited && !pending.is_awaited()) {
            pending.send_barriers(flow, true);
        }
        need
    }

    fn check_pending(&mut self, flow: &Dataflow, moment: Moment) -> Need {
        self.is_complete = false;
        let Some(pending) = self.pending.as_ref().filter(|_| moment.may_write && self.change != Change::AwaitingCut)
        else {
            return Need::Nothing;
        };
        // A batch is routed in one step, but a control message that has yet to be refused is in no buffer.
        match pending.obstacle(flow) {
            None => self.is_complete = !flow.has_controls(),
            Some(Obstacle::LateBatches) => self.request(Alignment::Unaligned),
            Some(Obstacle::OwnBuffers(buffers)) => {
                if moment.uptime >= pending.cut_at() + ALIGNMENT_TIMEOUT && pending.should_skip_waiting(flow, &buffers)
                {
                    self.request(Alignment::Unaligned);
                }
            }
            Some(Obstacle::ForeignBuffer(index)) if pending.alignment() == Alignment::Unaligned => {
                return Need::ForeignCheckpoint(index);
            }
            Some(Obstacle::ForeignBuffer(_)) => {}
        }
        Need::Nothing
    }

    fn try_cut(&mut self, flow: &mut Dataflow, loops: &Loops, moment: Moment, is_awaited: bool) -> Need {
        let snapshot = match self.quiescer.poll(flow, loops, &self.members, moment.is_final, moment.uptime) {
            Readiness::Waiting(index) => {
                self.waits_for = Some(flow.graph().nodes[index].id);
                return Need::Nothing;
            }
            Readiness::Ready if !moment.is_at_rest => return Need::Rest,
            Readiness::Ready => cut(flow, &self.members),
            Readiness::Failed(index, why) => Err((index, why)),
        };
        self.waits_for = None;
        self.quiescer.resume(flow, &self.members);
        let mut snapshot = match snapshot {
            Ok(snapshot) => snapshot,
            Err((index, why)) => {
                let node = &flow.graph().nodes[index];
                if node.stats().may_log_error() {
                    node_log!(error, node.stats(), "no checkpoint can be taken: {why}");
                }
                self.failure = Some((format!("node `{}`: {why}", node.config_name()), moment.uptime + RETRY_INTERVAL));
                return Need::Nothing;
            }
        };
        snapshot.removed = std::mem::take(&mut self.removed);
        let alignment = match self.due.take() {
            Some(due) if flow.is_durable() && self.change == Change::Stored => due,
            _ if flow.is_durable() => Alignment::Unaligned,
            _ => Alignment::Aligned,
        };
        let cut = Pending::new(flow.end_epoch(), alignment, moment.uptime, snapshot);
        let mut pending = match self.pending.take() {
            Some(earlier) => earlier.followed_by(cut),
            None => cut,
        };
        pending.send_barriers(flow, is_awaited);
        self.pending = Some(pending);
        self.failure = None;
        if self.change == Change::AwaitingCut {
            self.change = Change::AwaitingWrite;
        }
        Need::Nothing
    }

    /// The checkpoint that the last poll found complete, which from now on counts as being written.
    pub fn begin_write(&mut self) -> Option<&mut Pending> {
        let pending = self.pending.take_if(|_| std::mem::take(&mut self.is_complete))?;
        Some(self.writing.push_mut(pending))
    }

    pub fn write_succeeded(&mut self, flow: &mut Dataflow) {
        if self.writing.is_empty() {
            return;
        }
        for written in self.writing.drain(..) {
            written.finish(flow);
        }
        if self.change == Change::AwaitingWrite && self.pending.is_none() {
            self.change = Change::Stored;
        }
    }

    /// Later snapshots hold only what changed after the failed one, so it must go first in the next write.
    pub fn write_failed(&mut self) {
        self.pending = self.writing.drain(..).chain(self.pending.take()).reduce(Pending::followed_by);
    }

    /// Lets go of the nodes that wait for a cut, before the group is dropped or its members are located anew.
    pub fn resume(&mut self, flow: &mut Dataflow) {
        self.quiescer.resume(flow, &self.members);
    }
}

/// What holds for all groups during one poll.
#[derive(Clone, Copy)]
pub(super) struct Moment {
    pub uptime: Duration,
    /// No job is running, so a group can be cut.
    pub is_at_rest: bool,
    /// A complete checkpoint would be written now.
    pub may_write: bool,
    /// These are the last checkpoints of the run, so the calls of plugins are interrupted and nothing is cut twice.
    pub is_final: bool,
}
