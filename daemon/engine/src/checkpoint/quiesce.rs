//! Brings a group to a moment at which it can be cut: no loop in an iteration, and no plugin's worker in a call.
//!
//! Nodes that have reached such a moment are suspended until the rest have. That goes from upstream to downstream,
//! since an iteration or a call may need the nodes behind it to take its output.

use std::time::Duration;

use headgate_model::node::SaveStatus;

use crate::dataflow::Dataflow;
use crate::loops::Loops;
use crate::node::Suspension;

/// How long suspended nodes wait for one that is still at work, the first time. Each further wait is twice as long.
const FIRST_TIMEOUT: Duration = Duration::from_secs(1);

pub(super) enum Readiness {
    Ready,
    /// The node with this index is not ready yet.
    Waiting(usize),
    /// The operator with this index cannot save its state.
    Failed(usize, String),
}

#[derive(Default)]
pub(super) struct Quiescer {
    /// When the suspended nodes are let go again. `None` while no node is at work.
    deadline: Option<Duration>,
    /// How often they have been let go since the last cut.
    timeouts: u32,
}

impl Quiescer {
    pub fn deadline(&self) -> Option<Duration> {
        self.deadline
    }

    /// `members` are in the graph's order. `interrupt` gives up the calls that workers are in.
    pub fn poll(
        &mut self,
        flow: &mut Dataflow,
        loops: &Loops,
        members: &[usize],
        interrupt: bool,
        uptime: Duration,
    ) -> Readiness {
        let has_timed_out = self.deadline.is_some_and(|deadline| deadline <= uptime);
        if has_timed_out {
            // Saves would only be repeated, so nothing is asked of the others until the slow node is done.
            let is_slow = |&index: &usize| flow.node(index).is_suspended_for(Suspension::Checkpoint);
            if let Some(slow) = members.iter().copied().rfind(is_slow)
                && matches!(status(flow, loops, slow, interrupt), SaveStatus::Working)
            {
                suspend_only(flow, members, |index| index == slow);
                return Readiness::Waiting(slow);
            }
            self.deadline = None;
            self.timeouts += 1;
        }
        let mut readiness = Readiness::Ready;
        for (position, &index) in members.iter().enumerate() {
            match status(flow, loops, index, interrupt) {
                SaveStatus::Ready => {}
                SaveStatus::Saving => readiness = Readiness::Waiting(index),
                SaveStatus::Failed(why) => return Readiness::Failed(index, why),
                SaveStatus::Working => {
                    self.deadline.get_or_insert(uptime + FIRST_TIMEOUT * 2_u32.pow(self.timeouts.min(16)));
                    suspend_only(flow, members, |other| other == index);
                    for &earlier in &members[..position] {
                        suspend_if_slow(flow, earlier);
                    }
                    return Readiness::Waiting(index);
                }
            }
        }
        self.deadline = None;
        for &index in members {
            suspend_if_slow(flow, index);
        }
        readiness
    }

    /// Lets all nodes go on, after the cut or when it is no longer wanted.
    pub fn resume(&mut self, flow: &mut Dataflow, members: &[usize]) {
        *self = Quiescer::default();
        suspend_only(flow, members, |_| false);
    }
}

fn suspend_only(flow: &mut Dataflow, members: &[usize], is_suspended: impl Fn(usize) -> bool) {
    for &index in members {
        flow.node_mut(index).set_suspended(Suspension::Checkpoint, is_suspended(index));
    }
}

/// Suspends a node whose work spans several steps of the engine. Any other can be cut at once whenever it is asked.
fn suspend_if_slow(flow: &mut Dataflow, index: usize) {
    let (place, node) = flow.get_mut(index);
    if !place.is_in_loop() && (place.block.is_some() || (place.unbound.is_isolated() && place.unbound.shape.stateful)) {
        node.set_suspended(Suspension::Checkpoint, true);
    }
}

fn status(flow: &mut Dataflow, loops: &Loops, index: usize, interrupt: bool) -> SaveStatus {
    let (place, node) = flow.get(index);
    // A control input's position must not pass a message that no node has applied yet.
    let has_deferred_message =
        place.controlled.iter().any(|&next| flow.node(next).is_suspended_for(Suspension::ControlMessage));
    if has_deferred_message || loops.is_iterating(place.id) || node.is_suspended_for(Suspension::Reload) {
        return SaveStatus::Working;
    }
    let waker = flow.waker().clone();
    match flow.node_mut(index).operator_mut() {
        Some(operator) if operator.is_flushing() => SaveStatus::Working,
        Some(operator) => operator.poll_save(interrupt, &waker),
        None => SaveStatus::Ready,
    }
}
