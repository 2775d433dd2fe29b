//! Decides when each group is checkpointed, and has the store write the complete checkpoints.

use std::collections::BTreeSet;
use std::time::Duration;

use headgate_model::node::stats::{self, node_log};
use headgate_model::node::{Backoff, NodeId};
use headgate_model::plan::Role;

use super::group::{Change, Group, Moment, Need};
use super::pending::Alignment;
use crate::dataflow::Dataflow;
use crate::effect::Effect;
use crate::loops::Loops;
use crate::node::Suspension;
use crate::storage::{Checkpoint, CheckpointError, Scope, StoreRequest};
use crate::variables::VariableHistory;

const MAX_RETRY_INTERVAL: Duration = Duration::from_secs(2);

/// Whether the last change of the graph is in the store.
#[derive(Debug, PartialEq)]
pub enum ChangeStatus {
    Stored,
    /// The checkpoint cannot begin until this node is between two iterations or two calls.
    WaitingFor(String),
    UnderWay,
    /// The checkpoint has failed for this reason, and will be tried again.
    Failing(String),
}

/// What the store is writing besides the groups' checkpoints, and must be given again if it fails.
struct Write {
    /// The write was asked for whether or not a group had a checkpoint.
    is_flush: bool,
    sources: Vec<NodeId>,
    variables: Vec<(Scope, String)>,
    orphans: Vec<NodeId>,
}

/// Why the last write failed.
struct WriteFailure {
    why: String,
    sources: Vec<NodeId>,
    backoff: Backoff,
    /// `None` until the next poll, which knows the time.
    retry_at: Option<Duration>,
}

#[derive(Default)]
pub(crate) struct Checkpointer {
    groups: Vec<Group>,
    interval: Duration,
    /// When the groups with changes were last made due.
    last_tick: Option<Duration>,
    is_final: bool,
    wants_rest: bool,
    /// Nodes that only the store still knows.
    orphans: Vec<NodeId>,
    /// The unsaved variables are to be written even if no group has a checkpoint.
    flushes_variables: bool,
    write: Option<Write>,
    write_failure: Option<WriteFailure>,
}

impl Checkpointer {
    pub fn set_interval(&mut self, interval: Duration) {
        self.interval = interval;
    }

    /// Whether a cut is waiting for the running jobs to finish, so that no new one may start.
    pub fn wants_rest(&self) -> bool {
        self.wants_rest
    }

    /// Why a source's checkpoints are failing, if they are.
    pub fn error_for(&self, source: NodeId) -> Option<&str> {
        let failure = self.write_failure.as_ref().filter(|failure| failure.sources.contains(&source))?;
        Some(&failure.why)
    }

    /// Call this before the nodes' indices change.
    pub fn graph_changing(&mut self, flow: &mut Dataflow) {
        for group in &mut self.groups {
            group.resume(flow);
        }
    }

    /// `changed` are the nodes that a reload has added, removed, replaced or relinked. `orphans` are nodes that were
    /// never in this engine's graph, but that the store has.
    pub fn graph_changed(&mut self, flow: &Dataflow, changed: &BTreeSet<NodeId>, orphans: Vec<NodeId>) {
        if flow.is_durable() {
            self.join_linked_groups(flow);
            let removed: Vec<_> = changed.iter().copied().filter(|&id| flow.index(id).is_none()).collect();
            for group in self.groups.iter_mut().filter(|group| !group.ids().is_disjoint(changed)) {
                group.mark_changed(&removed);
            }
            self.orphans.extend(orphans);
            self.flushes_variables = true;
        } else {
            let is_source = |&id: &NodeId| flow.graph().node(id).is_some_and(|node| node.role() == Role::Source);
            self.groups.retain(|group| group.ids().iter().any(is_source));
            for source in flow.graph().nodes.iter().filter(|node| node.role() == Role::Source) {
                let own = Group::new(flow.graph().leased_with(source).map(|node| node.id).chain([source.id]).collect());
                match self.groups.iter_mut().find(|group| group.ids().contains(&source.id)) {
                    Some(group) => group.join(own),
                    None => self.groups.push(own),
                }
            }
        }
        for group in &mut self.groups {
            group.locate(flow);
        }
    }

    /// Makes one group of all that either the present groups or the new graph's links join.
    fn join_linked_groups(&mut self, flow: &Dataflow) {
        for component in flow.graph().components() {
            let mut linked: Vec<_> = self.groups.extract_if(.., |group| !group.ids().is_disjoint(&component)).collect();
            if linked.len() == 1 && linked[0].ids().is_superset(&component) {
                self.groups.append(&mut linked);
                continue;
            }
            let joined = self.groups.push_mut(Group::new(component));
            for group in linked {
                joined.join(group);
            }
            joined.mark_changed(&[]);
        }
    }

    /// Once a change is stored, the links that it removed no longer hold its group together.
    fn split_unlinked_groups(&mut self, flow: &mut Dataflow) {
        let components = flow.graph().components();
        let is_loose = |group: &mut Group| {
            group.change() == Change::Stored && !group.has_checkpoint() && !components.contains(group.ids())
        };
        for mut old in self.groups.extract_if(.., is_loose).collect::<Vec<_>>() {
            old.resume(flow);
            for component in components.iter().filter(|component| component.is_subset(old.ids())) {
                let group = self.groups.push_mut(Group::new(component.clone()));
                group.locate(flow);
                if self.is_final {
                    group.request_final(flow);
                }
            }
        }
    }

    pub fn change_status(&self, flow: &Dataflow) -> ChangeStatus {
        let changed = || self.groups.iter().filter(|group| group.change() != Change::Stored);
        let is_flushing = self.flushes_variables || self.write.as_ref().is_some_and(|write| write.is_flush);
        if changed().next().is_none() && !is_flushing {
            ChangeStatus::Stored
        } else if let Some(why) = changed().find_map(Group::failure).or(self.write_error()) {
            ChangeStatus::Failing(why.into())
        } else if let Some(node) = changed().find_map(|group| flow.graph().node(group.waits_for()?)) {
            ChangeStatus::WaitingFor(node.config_name().into())
        } else {
            ChangeStatus::UnderWay
        }
    }

    /// Has the unsaved variables written even if no checkpoint is due.
    pub fn flush_variables(&mut self) {
        self.flushes_variables = true;
    }

    /// Asks for the last checkpoints of the run, which store whatever the sinks have not confirmed.
    pub fn request_final(&mut self, flow: &Dataflow) {
        self.is_final = true;
        self.flushes_variables = flow.is_durable();
        for group in &mut self.groups {
            group.request_final(flow);
        }
    }

    /// Whether the store has all that it can be given.
    pub fn is_idle(&self, flow: &Dataflow) -> bool {
        // Without a store, a checkpoint that waits for a buffer has no other way to complete.
        let is_busy = |group: &Group| match group.failure() {
            Some(_) => false,
            None => group.is_due() || (flow.is_durable() && group.has_checkpoint()),
        };
        self.write.is_none() && !self.flushes_variables && !self.groups.iter().any(is_busy)
    }

    /// Why an operator has kept a checkpoint from being taken.
    pub fn cut_error(&self) -> Option<&str> {
        self.groups.iter().find_map(Group::failure)
    }

    pub fn write_error(&self) -> Option<&str> {
        self.write_failure.as_ref().map(|failure| failure.why.as_str())
    }

    fn next_tick(&self) -> Duration {
        self.last_tick.map_or(Duration::ZERO, |last| last.saturating_add(self.interval))
    }

    /// When to poll again at the latest.
    pub fn next_timer(&self, flow: &Dataflow, uptime: Duration) -> Option<Duration> {
        let has_changes = self.groups.iter().any(|group| !group.is_due() && group.is_dirty(flow));
        let retry = self.write_failure.as_ref().and_then(|failure| failure.retry_at).filter(|&due| due > uptime);
        let own = [has_changes.then(|| self.next_tick()), retry];
        self.groups.iter().map(|group| group.next_timer(uptime)).chain(own).flatten().min()
    }

    /// Cuts the checkpoints that are due, and writes those that are complete. Returns whether to poll again at once.
    pub fn poll(
        &mut self,
        flow: &mut Dataflow,
        loops: &Loops,
        history: &mut VariableHistory,
        is_at_rest: bool,
        uptime: Duration,
    ) -> bool {
        if uptime >= self.next_tick() {
            for group in self.groups.iter_mut().filter(|group| !group.is_due() && group.is_dirty(flow)) {
                group.request(Alignment::Aligned);
                self.last_tick = Some(uptime);
            }
        }
        let is_backing_off = self
            .write_failure
            .as_mut()
            .is_some_and(|failure| *failure.retry_at.get_or_insert_with(|| uptime + failure.backoff.step()) > uptime);
        let may_write = self.write.is_none() && !is_backing_off;
        let moment = Moment { uptime, is_at_rest, may_write, is_final: self.is_final };
        let (suspended_before, mut foreign, mut has_progressed) = (suspended_nodes(flow), Vec::new(), false);
        self.wants_rest = false;
        for group in &mut self.groups {
            let before = group.progress();
            match group.poll(flow, loops, moment) {
                Need::Nothing => {}
                Need::Rest => self.wants_rest = true,
                Need::ForeignCheckpoint(index) => foreign.push(flow.graph().nodes[index].id),
            }
            has_progressed |= group.progress() != before;
        }
        has_progressed |= suspended_nodes(flow) != suspended_before;
        for group in self.groups.iter_mut().filter(|group| foreign.iter().any(|id| group.ids().contains(id))) {
            has_progressed |= group.force();
        }
        has_progressed | (may_write && self.begin_write(flow, history))
    }

    fn begin_write(&mut self, flow: &mut Dataflow, history: &mut VariableHistory) -> bool {
        let (mut checkpoint, mut sources, mut has_any) = (Checkpoint::default(), Vec::new(), false);
        for pending in self.groups.iter_mut().filter_map(Group::begin_write) {
            pending.add_to(&mut checkpoint, flow);
            sources.extend(pending.sources());
            has_any = true;
        }
        let is_flush = std::mem::take(&mut self.flushes_variables);
        if !(has_any || (is_flush && (history.has_unsaved() || !self.orphans.is_empty()))) {
            return is_flush;
        }
        checkpoint.variables = history.take_unsaved(flow);
        checkpoint.removed.extend(&self.orphans);
        // Syncing the sinks is worth its cost only where something will remember that their events are done.
        let acknowledges = |&id: &NodeId| flow.graph().node(id).is_some_and(|node| node.unbound.shape.acknowledges);
        let needs_store = flow.is_durable() || sources.iter().any(acknowledges);
        let variables = checkpoint.variables.iter().map(|variable| (variable.scope.clone(), variable.name.clone()));
        self.write = Some(Write {
            is_flush,
            sources,
            variables: variables.collect(),
            orphans: std::mem::take(&mut self.orphans),
        });
        if needs_store {
            flow.emit(Effect::Store(StoreRequest::WriteCheckpoint(checkpoint)));
        } else {
            self.written(flow, history, Ok(()));
        }
        true
    }

    pub fn written(&mut self, flow: &mut Dataflow, history: &mut VariableHistory, result: Result<(), CheckpointError>) {
        let Some(write) = self.write.take() else { return };
        if result.is_err() || self.write_failure.is_some() {
            // The sources show the failure in their status.
            flow.ready_list_mut().add_all();
        }
        let why = match result {
            Ok(()) => {
                self.write_failure = None;
                let had_change = self.groups.iter().any(|group| group.change() != Change::Stored);
                for group in &mut self.groups {
                    group.write_succeeded(flow);
                }
                if had_change {
                    self.split_unlinked_groups(flow);
                }
                return;
            }
            Err(CheckpointError::Fatal(why)) => {
                // The write stays open for good, so that no later checkpoint passes the events that were not synced.
                self.write = Some(write);
                return flow.emit(Effect::Failed(why));
            }
            Err(CheckpointError::Retry(why)) => {
                format!("no checkpoint can be stored, so nothing is acknowledged: {why}")
            }
        };
        for group in &mut self.groups {
            group.write_failed();
        }
        for (scope, name) in write.variables {
            history.mark_unsaved(scope, name);
        }
        self.orphans.extend(write.orphans);
        self.flushes_variables = true;
        for source in write.sources.iter().filter_map(|&id| flow.graph().node(id)) {
            source.stats().cell(stats::CONNECTOR_ERRORS, &[]).add(1);
            if source.stats().may_log_error() {
                node_log!(warn, source.stats(), "{why}");
            }
        }
        let backoff = self.write_failure.take().map_or_else(|| Backoff::up_to(MAX_RETRY_INTERVAL), |last| last.backoff);
        self.write_failure = Some(WriteFailure { why, sources: write.sources, backoff, retry_at: None });
    }
}

fn suspended_nodes(flow: &Dataflow) -> Vec<usize> {
    flow.ready_indices().filter(|&index| flow.node(index).is_suspended_for(Suspension::Checkpoint)).collect()
}
