//! What the engine keeps for one node.

use std::sync::Arc;

use serde_json::Value;

use super::held::Held;
use super::intake::Intake;
use super::loops::{Frame, Looping};
use headgate_data::event::time::Micros;
use headgate_model::node::{Binding, Delay, Limits, Operator, Prepared, Runnable, Signal, State, Status, UnboundNode};
use headgate_model::vars::{Lookup, VariableValues};

#[derive(Default)]
pub(crate) struct Slot {
    pub written: VariableValues,
    /// What the node runs, or else `obstacle` says why it cannot.
    pub prepared: Option<Prepared>,
    pub obstacle: Option<String>,
    pub limits: Limits,
    /// Its control inputs have caught up.
    pub released: bool,
    pub ended: bool,
    /// It is in the block of a loop, between two iterations.
    pub idle: bool,
    /// The variables of the iterations that it is in, outermost first. They hide written values.
    pub frames: Vec<Frame>,
    pub looping: Looping,
    pub held: Held,
    /// Something that it feeds is full or not ready.
    pub held_back: bool,
    /// It, or something that it feeds, cannot take more.
    pub stalled: bool,
    /// When last looked at, its sources were kept from reaching it.
    pub starved: bool,
    /// `None` unless its `metrics` port has a link.
    pub interval: Option<super::report::Interval>,
    /// It has changed since its last snapshot.
    pub unsaved: bool,
    /// A checkpoint found it busy, so one is taken as soon as it is not.
    pub owes_checkpoint: bool,
    pub instance: Instance,
    pub intake: Intake,
    pub published: Published,
}

/// The stateful side of an operator.
#[derive(Default)]
pub(crate) struct Instance {
    pub operator: Option<Box<dyn Operator>>,
    /// State that waits for the variables that its operator needs.
    pub dormant: Option<State>,
    /// A signal that has not been answered with "done" yet.
    pub signal: Option<Signal>,
    /// Why the operator has not taken its signal or its first held batch, and when to ask it again.
    pub delay: Option<(Delay, Micros)>,
    pub ports_ended: Vec<bool>,
    /// Its last signal was a timer, although a port had ended.
    pub has_deferred_end: bool,
    /// The sizes of the last whole state and of the changes stored since. `None` asks for a whole one.
    pub stored: Option<(usize, usize)>,
}

/// What the world outside the engine was last told.
#[derive(Default)]
pub(crate) struct Published {
    pub status: Option<(Status, Option<String>)>,
    pub connected: bool,
    /// The connector that runs was made from older options.
    pub outdated: bool,
    pub held_back: bool,
    pub buffered: Option<usize>,
    pub warned_of_overwrite: bool,
}

/// A node prepared for new values, which has replaced nothing yet.
#[derive(Default)]
pub(crate) struct Rebinding {
    pub prepared: Option<Prepared>,
    pub obstacle: Option<String>,
    limits: Limits,
    operator: Option<Box<dyn Operator>>,
}

impl Rebinding {
    pub fn new(unbound: &UnboundNode, written: Lookup) -> Result<Rebinding, String> {
        match unbound.prepare(written) {
            Ok(Binding::Ready(prepared, limits)) => {
                Ok(Rebinding { prepared: Some(prepared), limits, ..Rebinding::default() })
            }
            Ok(Binding::Missing(names, limits)) => Ok(Rebinding {
                limits,
                ..Rebinding::paused(format!("no value has arrived for ${}", names.join(", $")))
            }),
            Err(problems) => Err(problems.into_iter().map(|problem| problem.message).collect::<Vec<_>>().join("; ")),
        }
    }

    pub fn paused(why: String) -> Rebinding {
        Rebinding { obstacle: Some(why), ..Rebinding::default() }
    }

    /// Makes a new instance, if the node is a stateful operator that can run.
    pub fn instantiate(mut self, state: Option<&State>) -> Result<Rebinding, String> {
        if let Some(Prepared { body: Runnable::Stateful(factory), .. }) = &self.prepared {
            self.operator = Some(factory.build(state)?);
        }
        Ok(self)
    }
}

pub(crate) fn written_value(registers: &VariableValues, name: &str) -> Option<Arc<Value>> {
    registers.get(name)?.value.clone()
}

pub(crate) fn scoped_value(frames: &[Frame], name: &str) -> Option<Arc<Value>> {
    frames.iter().rev().find_map(|frame| frame.get(name)).cloned()
}

impl Slot {
    pub fn is_ready(&self) -> bool {
        self.released && self.prepared.is_some()
    }

    /// Refuses new options for a source that is in the middle of input which it cannot take up again.
    pub fn check_replaceable(&self, unbound: &UnboundNode) -> Result<(), String> {
        match unbound.shape.runs_once && self.published.connected && !self.ended {
            true => Err("its options cannot change in the middle of its input".into()),
            false => Ok(()),
        }
    }

    /// It can take a batch now, without overtaking any.
    pub fn is_open(&self) -> bool {
        self.is_ready() && self.held.is_empty() && self.instance.signal.is_none()
    }

    pub fn is_busy(&self) -> bool {
        matches!(self.instance.delay, Some((Delay::Busy, _)))
    }

    /// Why its operator has given up for now.
    pub fn breakdown(&self) -> Option<&String> {
        if let Some((Delay::Paused(why), _)) = &self.instance.delay { Some(why) } else { None }
    }

    pub fn timer(&self) -> Option<Micros> {
        self.instance.operator.as_ref().filter(|_| self.is_open() && !self.ended)?.timer()
    }

    pub fn rebind(&mut self, Rebinding { prepared, obstacle, limits, operator }: Rebinding) {
        match (operator, &mut self.instance.operator, &prepared) {
            (Some(operator), ..) => (self.instance.operator, self.instance.dormant) = (Some(operator), None),
            (None, Some(operator), Some(Prepared { body: Runnable::Stateful(factory), .. })) => {
                operator.reconfigure(&**factory)
            }
            _ => {}
        }
        (self.prepared, self.obstacle, self.limits, self.published.outdated) = (prepared, obstacle, limits, true);
    }
}
