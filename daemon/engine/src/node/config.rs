//! A node's variables, and the options that they give it at present.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::task::Poll;

use headgate_model::node::{Limits, Prepared, Runnable, UnboundNode};
use headgate_model::vars::VariableValues;
use serde_json::Value;

use crate::binding::{BindResult, Bound, Values};

/// The variables of one iteration of a loop.
pub(crate) type Frame = BTreeMap<String, Arc<Value>>;

pub(crate) fn written_value(written: &VariableValues, name: &str) -> Option<Arc<Value>> {
    written.get(name)?.value.clone()
}

pub(crate) fn scoped_value(frames: &[Frame], name: &str) -> Option<Arc<Value>> {
    frames.iter().rev().find_map(|frame| frame.get(name)).cloned()
}

/// A binding on another thread. A node has one at a time.
#[derive(Default)]
enum BackgroundBind {
    #[default]
    None,
    Running,
    Done(Box<BindResult>),
}

#[derive(Default)]
pub(crate) struct NodeConfig {
    written: VariableValues,
    /// The variables of the iterations that the node is in, outermost first. They hide written values.
    frames: Vec<Frame>,
    /// `None` if the node cannot run, in which case `obstacle` says why.
    prepared: Option<Prepared>,
    obstacle: Option<String>,
    limits: Limits,
    /// The caller has been told to run a connector for the node.
    is_connected: bool,
    /// That connector was made from older options.
    is_connector_outdated: bool,
    background: BackgroundBind,
}

impl NodeConfig {
    pub fn written(&self) -> &VariableValues {
        &self.written
    }

    pub fn written_mut(&mut self) -> &mut VariableValues {
        &mut self.written
    }

    pub fn frames(&self) -> &[Frame] {
        &self.frames
    }

    pub fn set_frames(&mut self, frames: Vec<Frame>) {
        self.frames = frames;
    }

    /// The value of a variable, unless only a default gives it one.
    pub fn value(&self, name: &str) -> Option<Arc<Value>> {
        scoped_value(&self.frames, name).or_else(|| written_value(&self.written, name))
    }

    pub fn prepared(&self) -> Option<&Prepared> {
        self.prepared.as_ref()
    }

    pub fn runnable(&self) -> Option<&Runnable> {
        self.prepared.as_ref().map(|prepared| &prepared.body)
    }

    pub fn obstacle(&self) -> Option<&str> {
        self.obstacle.as_deref()
    }

    pub fn limits(&self) -> Limits {
        self.limits
    }

    pub fn replace(&mut self, bound: Bound) {
        self.prepared = bound.prepared;
        self.obstacle = bound.obstacle;
        self.limits = bound.limits;
        self.is_connector_outdated = true;
    }

    pub fn is_connected(&self) -> bool {
        self.is_connected
    }

    /// Whether the connector must be started, stopped or replaced, given whether the node should have one.
    pub fn is_connector_stale(&self, should_run: bool) -> bool {
        self.is_connector_outdated || self.is_connected != should_run
    }

    pub fn set_connected(&mut self, is_connected: bool) {
        self.is_connected = is_connected;
        self.is_connector_outdated = false;
    }

    pub fn is_binding(&self) -> bool {
        matches!(self.background, BackgroundBind::Running)
    }

    /// The result of the background binding, if it asked for the same. `Ready(None)` means that the caller must start
    /// one, which from then on counts as running.
    pub fn poll_background(
        &mut self,
        unbound: &UnboundNode,
        values: &Values,
        needs_new_instance: bool,
    ) -> Poll<Option<BindResult>> {
        match std::mem::replace(&mut self.background, BackgroundBind::Running) {
            BackgroundBind::Running => Poll::Pending,
            BackgroundBind::Done(result) if result.answers(unbound, values, needs_new_instance) => {
                self.background = BackgroundBind::None;
                Poll::Ready(Some(*result))
            }
            BackgroundBind::Done(_) | BackgroundBind::None => Poll::Ready(None),
        }
    }

    pub fn finish_background(&mut self, result: BindResult) {
        if self.is_binding() {
            self.background = BackgroundBind::Done(Box::new(result));
        }
    }

    /// Forgets the background binding, whose instance may have been made from state that is gone.
    pub fn cancel_background(&mut self) {
        self.background = BackgroundBind::None;
    }
}
