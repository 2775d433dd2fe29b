//! Keeps a node from taking data until its control inputs and its lookup tables have caught up.

use headgate_data::event::time::{Micros, SECOND};
use headgate_model::node::stats::node_log;
use headgate_model::plan::Role;

use crate::dataflow::Dataflow;
use crate::node::{Phase, SourceState, Suspension};
use crate::operators;

/// How long a control input that caught up in an earlier run may be silent before its stored values are used.
const SILENCE_TIMEOUT: Micros = 30 * SECOND;

#[derive(Default)]
pub(crate) struct Releaser {
    /// When the first silent control input times out.
    due: Option<Micros>,
}

impl Releaser {
    pub fn next_timer(&self) -> Option<Micros> {
        self.due
    }

    /// Releases the nodes whose control inputs have caught up, and returns whether there were any.
    pub fn step(&mut self, flow: &mut Dataflow, now: Micros) -> bool {
        self.due = None;
        let is_waiting =
            |flow: &Dataflow, index| flow.node(index).phase() == Phase::Waiting && !flow.is_stopping(index);
        if !flow.ready_indices().any(|index| is_waiting(flow, index)) {
            return false;
        }
        self.time_out_silent_inputs(flow, now);
        let (caught_up, mut has_released) = (caught_up_nodes(flow), false);
        for index in flow.indices() {
            let (place, node) = flow.get(index);
            let has_values = place.controls.iter().all(|link| !link.awaited || caught_up[link.caught_up_with]);
            let has_rows = place.tables.iter().all(|link| !link.awaited || caught_up[link.node]);
            if is_waiting(flow, index) && has_values && has_rows && !node.is_suspended_for(Suspension::ControlMessage) {
                flow.node_mut(index).release();
                has_released = true;
            }
        }
        if has_released {
            flow.invalidate_chains();
        }
        has_released
    }

    fn time_out_silent_inputs(&mut self, flow: &mut Dataflow, now: Micros) {
        for index in flow.indices() {
            let (place, node) = flow.get(index);
            let is_awaited = flow.is_any_waiting(&place.controlled) || flow.is_any_waiting(&place.table_readers);
            if !is_awaited || place.finite || node.phase() != Phase::Running || !node.is_ready() {
                continue;
            }
            let (place, node) = flow.get_mut(index);
            let Some(source) = node.source_mut() else { continue };
            let Some(due) = source.note_silence(now).map(|since| since + SILENCE_TIMEOUT) else { continue };
            if due > now {
                self.due = Some(self.due.map_or(due, |other| other.min(due)));
                continue;
            }
            node_log!(
                warn,
                place.stats(),
                "the {} input `{}` has sent nothing for 30 seconds and has not caught up, so the nodes that wait for it go on with their stored values",
                if place.feeds_control { "control" } else { "table" },
                place.config_name()
            );
            source.catch_up();
        }
    }
}

/// For each node, whether all that existed upstream of it at the start has passed through it.
fn caught_up_nodes(flow: &Dataflow) -> Vec<bool> {
    let mut caught_up = vec![false; flow.indices().len()];
    for &index in &flow.graph().order {
        let (place, node) = flow.get(index);
        caught_up[index] = match place.role() {
            _ if node.phase() == Phase::Idle => true,
            Role::Source if place.is_table() => place.is_loaded_file(),
            Role::Source => node.source().is_some_and(SourceState::is_caught_up),
            Role::Operator | Role::Sink => {
                node.is_open()
                    && operators::ended_port(flow, index).is_none()
                    && place.ends_with.iter().flatten().all(|&feeder| caught_up[feeder])
            }
        };
    }
    caught_up
}
