//! Runs a script over batches. One without state runs on all workers.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use vrl::value::Value;

use super::compile::Routine;
use super::kinds::Kinds;
use super::machine::{Bindings, Machine};
use super::native;
use super::target::{Layout, View};
use super::values::Reader;
use headgate_data::event::time::Micros;
use headgate_data::event::{Batch, Event, OUT, Output};
use headgate_model::node::{Runnable, Stats, Transform, stats};

/// The name of the `state` section, and of the local that holds its value.
pub(super) const STATE: &str = "state";

/// A node's compiled routines, which are valid for any values of its variables.
pub(super) struct Script {
    pub state: Option<Routine>,
    pub main: Routine,
    /// Each input port's name and handler.
    pub inputs: Vec<(String, Option<Routine>)>,
    pub finish: Option<Routine>,
    pub expire: Option<Routine>,
    /// Some section calls `expire_in`.
    pub sets_deadlines: bool,
    pub sets_row_kinds: bool,
    pub persistent: Kinds,
    pub variables: Kinds,
    pub layout: Layout,
    /// The text of `key`.
    pub key: String,
    /// A hash of all sections.
    pub digest: u64,
    /// A hash of the `state` section and of the type of `state`, which most edits leave as they are.
    pub state_digest: u64,
}

pub(super) struct Prepared {
    pub script: Arc<Script>,
    pub bindings: Bindings,
    pub timeout: Option<Duration>,
    pub forwards_on_error: bool,
    aborted: stats::Cell,
}

impl Prepared {
    pub fn new(script: Arc<Script>, bindings: Bindings, timeout: Option<Duration>, stats: &Stats) -> Prepared {
        let aborted =
            if script.main.program.info().abortable { stats.dropped("abort") } else { stats::Cell::default() };
        Prepared { script, bindings, timeout, forwards_on_error: false, aborted }
    }

    pub fn into_stateless(self) -> Runnable {
        Runnable::Stateless(Arc::new(Stateless { prepared: self, spare: Mutex::default() }))
    }

    pub fn machine(&self) -> Machine {
        let mut machine = Machine::new(&self.bindings);
        machine.timeout = self.timeout;
        machine
    }

    /// Calls `run` for each event with the routine of its port, and sends the results on.
    #[inline]
    pub fn process<'a>(
        &'a self,
        (port, batch): (usize, &'a Batch),
        (reader, now): (&'a Reader, Micros),
        output: &mut Output,
        mut run: impl FnMut(&Routine, Event<'a>, &mut View<'a>, &mut Output) -> Result<Option<Value>, String>,
    ) {
        let (name, handler) = &self.script.inputs[port];
        let routine = handler.as_ref().unwrap_or(&self.script.main);
        let mut aborted = 0;
        let mut view = View::new(&self.script.layout, reader, name, now);
        let program = routine.native.as_ref().filter(|_| handler.is_none());
        let mut runner = program.and_then(|program| native::Runner::new(program, &self.bindings, now));
        for event in batch.iter() {
            if let Some(outcome) = runner.as_mut().and_then(|runner| runner.run(event, output)) {
                aborted += u64::from(matches!(outcome, native::Outcome::Aborted));
                continue;
            }
            view.start_run(Some(event));
            let sent = run(routine, event, &mut view, output).and_then(|value| {
                match (value, handler) {
                    (Some(_), None) => view.send_event(OUT).map_err(|why| format!("script: {why}"))?,
                    (None, None) => aborted += 1,
                    (_, Some(_)) => {}
                }
                view.deliver(Some(event), output)
            });
            if let Err(why) = sent {
                output.reject(event, &why);
                if self.forwards_on_error && handler.is_none() {
                    output.forward(OUT, event);
                }
            }
        }
        if aborted > 0 {
            self.aborted.add(aborted);
        }
    }
}

struct Stateless {
    prepared: Prepared,
    /// Idle machines, at most one for each worker. They are reused, since each has its own copy of the variables.
    spare: Mutex<Vec<Machine>>,
}

impl Transform for Stateless {
    fn apply(&self, port: usize, batch: &Batch, now: Micros, output: &mut Output) {
        let spare = self.spare.lock().pop();
        let mut machine = spare.unwrap_or_else(|| self.prepared.machine());
        self.prepared.process((port, batch), (&Reader::for_one_run(), now), output, |routine, _, view, _| {
            machine.run(routine, view)
        });
        self.spare.lock().push(machine);
    }
}
