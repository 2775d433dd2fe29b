//! The engine's methods for live changes: writes of variables, shadow runs, replays and reloads.

use std::collections::BTreeSet;
use std::sync::Arc;

use headgate_data::event::time::Micros;
use headgate_model::node::NodeId;

use super::Engine;
use crate::checkpoint::ChangeStatus;
use crate::dataflow::Stopping;
use crate::graph::GraphNode;
use crate::node::Suspension;
use crate::reload::{self, PreparedReload, Reload, ReloadError};
use crate::replay::{self, Replayed};
use crate::shadow::{self, Fork, Record, ShadowPlan};
use crate::storage::Variable;
use crate::variables::{PendingWrite, Refusal, WriteStep};

const NODE_IS_GONE: &str = "a reload has removed the node";

impl Engine {
    /// Takes a write of the API one step further.
    pub fn write(&mut self, write: &mut PendingWrite, now: Micros) -> Result<WriteStep, Refusal> {
        debug_assert!(self.is_at_rest());
        let step = write.step(&mut self.flow, &mut self.history, now);
        shadow::trace_values(&mut self.flow, Some(&self.history));
        step
    }

    /// Begins a shadow run. `None` means that an operator is not ready: ask again, or call [`Engine::stop_shadow`].
    pub fn poll_fork(&mut self, plan: &Arc<ShadowPlan>, now: Micros) -> Result<Option<Fork>, String> {
        debug_assert!(self.is_at_rest());
        shadow::poll_fork(&mut self.flow, &self.history, plan, now)
    }

    /// What has happened since the last call, for the candidate. `None` if no run is under way. A reload ends one.
    pub fn take_records(&mut self, now: Micros) -> Option<Vec<Record>> {
        self.flow.tracer().map(|tracer| tracer.take(now))
    }

    pub fn stop_shadow(&mut self) {
        self.flow.set_tracer(None);
        shadow::resume(&mut self.flow);
    }

    /// Whether a node can be given events to replay now.
    pub fn can_replay(&self, node: NodeId) -> Result<bool, String> {
        replay::has_room(&self.flow, self.flow.index(node).ok_or(NODE_IS_GONE)?)
    }

    /// Sends events through a node again. [`Engine::change_status`] tells when a checkpoint covers them.
    pub fn replay(&mut self, node: NodeId, replayed: Replayed, now: Micros) -> Result<(), String> {
        debug_assert!(self.is_at_rest());
        let index = self.flow.index(node).ok_or(NODE_IS_GONE)?;
        replay::send(&mut self.flow, index, replayed, now)?;
        self.checkpointer.graph_changing(&mut self.flow);
        self.checkpointer.graph_changed(&self.flow, &BTreeSet::from([node]), Vec::new());
        Ok(())
    }

    /// The store has lost its values of these variables to a refused write, so the present ones are stored again.
    pub fn store_again(&mut self, variables: Vec<Variable>) {
        for Variable { scope, name, .. } in variables {
            self.history.mark_unsaved(scope, name);
        }
        self.checkpointer.flush_variables();
    }

    /// Keeps these loops from beginning iterations. Returns the name of one that has yet to end one.
    pub fn pause_loops(&mut self, starts: &[NodeId]) -> Option<&str> {
        self.loops.pause(starts).and_then(|start| self.flow.graph().node(start)).map(GraphNode::config_name)
    }

    /// Takes chunks only from the sources among these nodes, so that the others' buffers can drain.
    pub fn pause_sources_except(&mut self, nodes: Vec<NodeId>) {
        self.scheduler.restrict_to(nodes);
    }

    /// Succeeds once [`Engine::prepare_reload`] needs nothing more from the workers of plugins.
    pub fn poll_reload(&mut self, reload: &mut Reload) -> Result<(), ReloadError> {
        debug_assert!(self.is_at_rest());
        reload.poll_workers(&mut self.flow, &mut self.history)
    }

    pub fn prepare_reload(&mut self, reload: &mut Reload) -> Result<PreparedReload, ReloadError> {
        debug_assert!(self.is_at_rest());
        reload.prepare(&mut self.flow, &mut self.history)
    }

    /// Returns warnings for whoever asked for the change. [`Engine::change_status`] tells when it is stored.
    pub fn commit_reload(&mut self, prepared: PreparedReload) -> Vec<String> {
        debug_assert!(self.is_at_rest());
        self.checkpointer.graph_changing(&mut self.flow);
        let committed = reload::commit(&mut self.flow, &mut self.history, prepared);
        for &id in &committed.removed {
            self.control_ports.forget(id);
            self.idle_timeouts.forget(id);
            self.reporter.forget(id);
            self.status.forget(id);
        }
        self.scheduler.forget_chains();
        self.loops.graph_changed(&mut self.flow);
        self.checkpointer.graph_changed(&self.flow, &committed.changed, committed.orphans);
        committed.warnings
    }

    /// Lets go of all that was paused or suspended for a reload.
    pub fn resume(&mut self) {
        self.loops.pause(&[]);
        if self.flow.stopping() == Stopping::No {
            self.flush_sinks(|_| false);
        }
        self.scheduler.restrict_to(Vec::new());
        for index in self.flow.indices() {
            self.flow.node_mut(index).set_suspended(Suspension::Reload, false);
        }
    }

    pub fn change_status(&self) -> ChangeStatus {
        self.checkpointer.change_status(&self.flow)
    }
}
