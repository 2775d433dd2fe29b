//! Runs a script over batches: in parallel on the workers if it has no state, and otherwise serially.

use std::any::Any;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use vrl::parser::ast::Ident;
use vrl::value::Value;

use super::compile::Routine;
use super::kinds::{self, Kinds};
use super::machine::{Bindings, Machine};
use super::target::{Layout, View};
use super::values::Reader;
use super::{shortcut, stored};
use crate::builtin::keyed::{KeyPolicy, Keyed, StateValue};
use headgate_data::event::time::Micros;
use headgate_data::event::{Batch, Event, OUT, Output};
use headgate_model::expr::Scope;
use headgate_model::node::{Operator, OperatorFactory, Progress, Runnable, Signal, State, Stats, Transform, stats};

/// The name of the `state` section, and of the local that holds its value.
pub(super) const STATE: &str = "state";
const STATE_VERSION: u32 = 1;
/// The key of the state entry that identifies the script which wrote the state. The entry holds the script's digest
/// (u64, little-endian) and the text of its `key`. This is not valid JSON, so no event's key can collide with it.
const HEADER: &[u8] = b"script";
const MAX_FINISHED_PER_CALL: usize = 1_024;

/// A node's compiled routines, which are valid for any values of its variables.
pub(super) struct Script {
    pub state: Option<Routine>,
    pub main: Routine,
    /// Each input port's name and handler.
    pub inputs: Vec<(String, Option<Routine>)>,
    pub finish: Option<Routine>,
    pub persistent: Kinds,
    pub variables: Kinds,
    pub layout: Layout,
    /// The text of `key`.
    pub key: String,
    /// A hash of everything that decides the type of `state`.
    pub digest: u64,
}

struct Prepared {
    script: Arc<Script>,
    bindings: Bindings,
    timeout: Option<Duration>,
    aborted: stats::Cell,
}

pub(super) fn runnable(
    script: Arc<Script>,
    bindings: Bindings,
    key_policy: Option<KeyPolicy>,
    timeout: Option<Duration>,
    stats: &Arc<Stats>,
) -> Runnable {
    let aborted = if script.main.program.info().abortable { stats.dropped("abort") } else { stats::Cell::default() };
    let prepared = Prepared { script, bindings, timeout, aborted };
    match key_policy {
        Some(key_policy) => Runnable::Stateful(Arc::new(Factory(Arc::new((prepared, key_policy))))),
        None => Runnable::Stateless(Arc::new(Stateless { prepared, spare: Mutex::default() })),
    }
}

impl Prepared {
    fn machine(&self) -> Machine {
        let mut machine = Machine::new(&self.bindings);
        machine.timeout = self.timeout;
        machine
    }

    /// Calls `run` for each event with the routine of its port, and sends the results on.
    #[inline]
    fn process<'a>(
        &'a self,
        (port, batch): (usize, &'a Batch),
        (reader, now): (&'a Reader, Micros),
        output: &mut Output,
        mut run: impl FnMut(&Routine, Event<'a>, &mut View<'a>) -> Result<Option<Value>, String>,
    ) {
        let (name, handler) = &self.script.inputs[port];
        let routine = handler.as_ref().unwrap_or(&self.script.main);
        let mut aborted = 0;
        let mut view = View::new(&self.script.layout, reader, name, now);
        let shortcut = routine.shortcut.as_ref().filter(|_| handler.is_none());
        let mut shortcut = shortcut.and_then(|shortcut| shortcut::Runner::new(shortcut, &self.bindings, now));
        for event in batch.iter() {
            if let Some(outcome) = shortcut.as_mut().and_then(|shortcut| shortcut.run(event, output)) {
                aborted += u64::from(matches!(outcome, shortcut::Outcome::Aborted));
                continue;
            }
            view.start_run(Some(event));
            let sent = run(routine, event, &mut view).and_then(|value| {
                match (value, handler) {
                    (Some(_), None) => view.send_event(OUT).map_err(|why| format!("script: {why}"))?,
                    (None, None) => aborted += 1,
                    (_, Some(_)) => {}
                }
                view.deliver(Some(event), output)
            });
            if let Err(why) = sent {
                output.reject(event, &why);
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
        self.prepared.process((port, batch), (&Reader::for_one_run(), now), output, |routine, _, view| {
            machine.run(routine, view)
        });
        self.spare.lock().push(machine);
    }
}

struct Factory(Arc<(Prepared, KeyPolicy)>);

/// `None` until the `state` section has run for the key.
#[derive(Default)]
struct KeyState(Option<Value>);

impl StateValue for KeyState {
    fn write(&self, out: &mut Vec<u8>) {
        if let Some(value) = &self.0 {
            stored::write(value, out);
        }
    }

    fn read(mut bytes: &[u8]) -> Option<KeyState> {
        if bytes.is_empty() {
            Some(KeyState(None))
        } else {
            stored::read(&mut bytes).map(|value| KeyState(Some(value)))
        }
    }
}

struct Stateful {
    options: Arc<(Prepared, KeyPolicy)>,
    runner: Runner,
    states: Keyed<KeyState>,
    /// How many keys `finish` has run for.
    finished: usize,
}

struct Runner {
    machine: Machine,
    local: Ident,
}

impl Runner {
    fn first_state(&mut self, script: &Script, view: &mut View) -> Result<Value, String> {
        let Some(section) = &script.state else { return Ok(Value::Null) };
        self.machine.run(section, view)?.ok_or_else(|| "state: it ended in `abort`".into())
    }

    #[inline]
    fn run(
        &mut self,
        script: &Script,
        routine: &Routine,
        state: &mut KeyState,
        view: &mut View,
    ) -> Result<Option<Value>, String> {
        let state = match &mut state.0 {
            _ if script.state.is_none() => return self.machine.run(routine, view),
            Some(state) => state,
            unset => {
                let event = view.event();
                view.start_run(None);
                let first = self.first_state(script, view);
                view.start_run(event);
                unset.insert(first?)
            }
        };
        self.machine.swap(&self.local, state);
        let outcome = self.machine.run(routine, view);
        self.machine.swap(&self.local, state);
        outcome
    }
}

impl OperatorFactory for Factory {
    fn build(&self, state: Option<&State>) -> Result<Box<dyn Operator>, String> {
        let prepared @ Prepared { script, .. } = &self.0.0;
        let damaged = "its stored state is damaged";
        let mut entries = State::open(state, STATE_VERSION)?;
        let header = entries.swap_remove(HEADER).map(|header| header.split_first_chunk().ok_or(damaged)).transpose()?;
        let mut states = Keyed::<KeyState>::restore(entries).ok_or(damaged)?;
        let mut runner = Runner { machine: prepared.machine(), local: Ident::new(STATE) };
        match header {
            Some((_, key)) if key != script.key.as_bytes() && !states.is_empty() => {
                return Err("its state was kept by another `key`".into());
            }
            Some((digest, _)) if u64::from_le_bytes(*digest) != script.digest => {
                migrate_state(script, &mut states, &mut runner)?
            }
            _ => {}
        }
        Ok(Box::new(Stateful { options: self.0.clone(), runner, states, finished: 0 }))
    }
}

/// Migrates state that another version of the script wrote. Fields that the `state` section has gained are added.
fn migrate_state(script: &Script, states: &mut Keyed<KeyState>, runner: &mut Runner) -> Result<(), String> {
    let reader = Reader::default();
    let mut view = View::new(&script.layout, &reader, "", states.last_use());
    for (key, state) in states.values_mut() {
        let Some(value) = &mut state.0 else { continue };
        let kind = script.persistent.get(STATE);
        view.start_run(None);
        view.key = key.into();
        kinds::add_missing_fields(value, &runner.first_state(script, &mut view)?);
        let kind = kind.ok_or("it has state, but the script has no `state` section any more")?;
        kinds::coerce(value, kind, STATE).map_err(|why| format!("its state does not fit the script, where {why}"))?;
    }
    Ok(())
}

impl Operator for Stateful {
    fn process(&mut self, port: usize, batch: &Batch, now: Micros, output: &mut Output) {
        let (prepared, key_policy) = &*self.options;
        let mut scope = Scope::new(now);
        self.states.expire(now, key_policy);
        prepared.process((port, batch), (&Reader::default(), now), output, |routine, event, view| {
            scope.reset();
            key_policy.key_of(event, &scope, &mut view.key)?;
            self.runner.run(&prepared.script, routine, self.states.touch(&view.key, now, key_policy)?, view)
        });
    }

    fn signal(&mut self, signal: Signal, now: Micros, output: &mut Output) -> Progress {
        let (Prepared { script, .. }, key_policy) = &*self.options;
        if self.finished == 0 {
            self.states.expire(now, key_policy);
        }
        let (Signal::End { last: true, .. }, Some(finish)) = (signal, &script.finish) else { return Progress::Done };
        if script.key.is_empty() {
            // Without `key`, `finish` runs even if no event arrived.
            let _ = self.states.touch(b"", now, key_policy);
        }
        let reader = Reader::default();
        let mut view = View::new(&script.layout, &reader, "", now);
        for _ in 0..MAX_FINISHED_PER_CALL {
            let Some((key, state)) = self.states.get_index_mut(self.finished) else {
                self.finished = 0;
                return Progress::Done;
            };
            self.finished += 1;
            view.start_run(None);
            view.key = key.into();
            let sent = self.runner.run(script, finish, state, &mut view).and_then(|_| view.deliver(None, output));
            if let Err(why) = sent {
                output.report(None, &why);
            }
        }
        Progress::More
    }

    fn timer(&self) -> Option<Micros> {
        self.states.timer(&self.options.1)
    }

    fn reconfigure(&mut self, factory: &dyn OperatorFactory) {
        if let Some(Factory(new)) = (factory as &dyn Any).downcast_ref() {
            self.runner.machine.bind(&new.0.bindings);
            self.runner.machine.timeout = new.0.timeout;
            self.options = new.clone();
        }
    }

    fn save(&mut self, whole: bool) -> Result<State, String> {
        let mut state = self.states.save(whole, STATE_VERSION);
        let script = &self.options.0.script;
        // An empty state gets no header, since a node can change its type only while its state is empty.
        if !state.log.is_empty() && script.state.is_some() {
            state.put(HEADER, Some(&[&script.digest.to_le_bytes(), script.key.as_bytes()].concat()));
        } else if script.state.is_none() {
            state.log.clear();
        }
        Ok(state)
    }
}
