//! Runs a script that has `state` or `finish`, one event after the other.

use std::sync::Arc;

use vrl::parser::ast::Ident;
use vrl::value::Value;

use super::compile::Routine;
use super::machine::Machine;
use super::migration::{self, Header};
use super::operator::{Prepared, STATE, Script};
use super::states::States;
use super::target::View;
use super::values::Reader;
use crate::keyed::{Cause, Entry, KeyPolicy, Keyed, KeyedOperator, Log, MAIN, Opened, Sweep, Victim};
use headgate_data::event::json::excerpt;
use headgate_data::event::time::{MILLISECOND, Micros, SECOND};
use headgate_data::event::{Batch, Output};
use headgate_model::expr::Scope;
use headgate_model::node::{KEYS_CHECKED_AT_ONCE, Progress, Signal};
use headgate_state::{Shard, Tables};

pub(super) struct Setup {
    pub prepared: Prepared,
    pub key_policy: KeyPolicy,
}

pub(super) struct Stateful {
    setup: Arc<Setup>,
    machine: Machine,
    local: Ident,
    keyed: Keyed,
    states: States,
    header: Header,
    /// When the input ended. Only what was due by then expires, or keys that renew their deadlines would put `finish` off for ever.
    ended_at: Option<Micros>,
    /// A key's new value.
    value: Vec<u8>,
}

/// A routine's value, or `None` if it ended in `abort`.
type Outcome = Result<Option<Value>, String>;

/// Sends what a section has emitted for a key, with no event as its cause.
fn deliver(outcome: Outcome, view: &mut View, output: &mut Output) {
    match outcome.and_then(|_| view.deliver(None, output)) {
        Ok(_) => {}
        Err(why) if view.key.is_empty() => output.report(None, &why),
        Err(why) => output.report(None, &format!("{why}; the key is {}", excerpt(&String::from_utf8_lossy(&view.key)))),
    }
}

impl Stateful {
    /// Runs a routine with the state of the key in `view`, whose value `keyed` has just read. Returns the generation to
    /// check the state in with, if there is a state to keep.
    #[inline]
    fn run(
        &mut self,
        tables: &mut Tables,
        (script, routine): (&Script, &Routine),
        entry: &mut Entry,
        view: &mut View,
        now: Micros,
    ) -> (Outcome, Option<u64>) {
        let generation = self.header.generation;
        view.expire_in = None;
        let stored = self.states.check_out(tables, entry, self.keyed.value());
        if stored != Some(generation) {
            let state = match stored {
                None => migration::first_state(script, &mut self.machine, view),
                Some(_) => migration::convert(script, &mut self.machine, view, &self.states.current),
            };
            match state {
                Ok(state) => self.states.current = state,
                Err(why) => return (Err(why), stored),
            }
        }
        self.machine.swap(&self.local, &mut self.states.current);
        let outcome = self.machine.run(routine, view);
        self.machine.swap(&self.local, &mut self.states.current);
        if let Some(wait) = view.expire_in {
            entry.deadline = wait.map(|wait| now.saturating_add(wait.max(MILLISECOND)));
        }
        (outcome, Some(generation))
    }

    #[inline]
    fn store(&mut self, tables: &mut Tables, key: &[u8], entry: &mut Entry, generation: u64) {
        self.states.check_in(tables, entry, generation, &mut self.value);
        self.keyed.store(tables, tables.key(MAIN, key), entry, |out| out.extend_from_slice(&self.value));
    }

    /// Runs `expire` for a key, and forgets the key unless that section has given it a new deadline.
    fn expire(&mut self, tables: &mut Tables, script: &Script, mut victim: Victim, now: Micros, output: &mut Output) {
        if let Some(routine) = &script.expire {
            let reader = Reader::default();
            let mut view = View::new(&script.layout, &reader, "", now);
            view.start_run(None);
            view.key.clone_from(&victim.key);
            let (outcome, generation) = self.run(tables, (script, routine), &mut victim.entry, &mut view, now);
            deliver(outcome, &mut view, output);
            let stays = victim.cause != Cause::Eviction && matches!(view.expire_in, Some(Some(_)));
            if let Some(generation) = generation.filter(|_| stays) {
                return self.store(tables, &victim.key, &mut victim.entry, generation);
            }
        }
        self.states.forget(&victim.entry);
        self.keyed.forget(tables, &victim);
    }

    fn expire_due(
        &mut self,
        tables: &mut Tables,
        script: &Script,
        events: usize,
        now: Micros,
        output: &mut Output,
    ) -> Progress {
        self.keyed.begin_upkeep(tables, events);
        while let Some(victim) = self.keyed.next_expired(tables, now) {
            self.expire(tables, script, victim, now, output);
        }
        if self.keyed.timer(0).is_some_and(|due| due <= now) && tables.failure().is_none() {
            Progress::More
        } else {
            Progress::Done
        }
    }

    #[inline]
    fn run_for_event(
        &mut self,
        tables: &mut Tables,
        (script, routine): (&Script, &Routine),
        view: &mut View,
        now: Micros,
        output: &mut Output,
    ) -> Outcome {
        let mut entry = loop {
            match self.keyed.open(tables, tables.key(MAIN, &view.key), now)? {
                Opened::Ready(entry) => break entry,
                Opened::Blocked(victim) => self.expire(tables, script, victim, now, output),
            }
        };
        let (outcome, generation) = self.run(tables, (script, routine), &mut entry, view, now);
        if let Some(generation) = generation {
            self.store(tables, &view.key, &mut entry, generation);
        }
        outcome
    }

    fn finish(
        &mut self,
        tables: &mut Tables,
        script: &Script,
        routine: &Routine,
        now: Micros,
        output: &mut Output,
    ) -> Progress {
        let reader = Reader::default();
        let mut view = View::new(&script.layout, &reader, "", now);
        // Without `key`, `finish` runs even if no event arrived.
        if script.key.is_empty() {
            view.start_run(None);
            let outcome = match script.state {
                Some(_) => self.run_for_event(tables, (script, routine), &mut view, now, output),
                None => self.machine.run(routine, &mut view),
            };
            deliver(outcome, &mut view, output);
            return Progress::Done;
        }
        for key in self.header.finishing.get_or_insert_with(Sweep::at_end_of_input).step(tables).iter() {
            let Some(mut entry) = self.keyed.load(tables, tables.key(MAIN, key)) else { continue };
            view.start_run(None);
            key.clone_into(&mut view.key);
            let (outcome, generation) = self.run(tables, (script, routine), &mut entry, &mut view, now);
            deliver(outcome, &mut view, output);
            let Some(generation) = generation else { continue };
            self.states.check_in(tables, &mut entry, generation, &mut self.value);
            // Most `finish` sections only read, and writing every key would bring all of them back from the disk.
            if self.value != self.keyed.value() || view.expire_in.is_some() {
                self.keyed.store(tables, tables.key(MAIN, key), &mut entry, |out| out.extend_from_slice(&self.value));
            }
        }
        if self.header.finishing.take_if(|sweep| sweep.is_done()).is_some() { Progress::Done } else { Progress::More }
    }
}

impl KeyedOperator for Stateful {
    type Setup = Setup;

    fn import(setup: &Setup, log: Log, tables: &mut Tables) -> Option<()> {
        migration::import(&setup.prepared.script, log, tables)
    }

    fn open(setup: Arc<Setup>, tables: &mut Tables) -> Result<Stateful, String> {
        let (header, is_edited) = Header::open(&setup.prepared.script, tables)?;
        let mut sweep = Sweep::default();
        while is_edited && !sweep.is_done() && tables.len(MAIN) <= KEYS_CHECKED_AT_ONCE {
            migration::check_step(&setup.prepared, tables, &mut sweep)?;
        }
        let (machine, keyed) = (setup.prepared.machine(), Keyed::new(setup.key_policy.limits.clone(), tables));
        Ok(Stateful {
            setup,
            machine,
            local: Ident::new(STATE),
            keyed,
            states: States::new(),
            header,
            ended_at: None,
            value: Vec::new(),
        })
    }

    fn check(setup: &Setup, shard: &Shard) -> Result<(), String> {
        let (_, is_edited) = shard.with(|tables| Header::open(&setup.prepared.script, tables))?;
        let mut sweep = Sweep::default();
        while is_edited && !sweep.is_done() {
            shard.with(|tables| migration::check_step(&setup.prepared, tables, &mut sweep))?;
        }
        Ok(())
    }

    fn reconfigure(&mut self, setup: Arc<Setup>) {
        self.machine.bind(&setup.prepared.bindings);
        self.machine.timeout = setup.prepared.timeout;
        self.keyed.limits = setup.key_policy.limits.clone();
        self.setup = setup;
    }

    fn process(&mut self, tables: &mut Tables, port: usize, batch: &Batch, now: Micros, output: &mut Output) {
        let setup = self.setup.clone();
        let (script, mut scope) = (&*setup.prepared.script, Scope::new(now));
        self.expire_due(tables, script, batch.len(), now, output);
        let (hashes, mut place) = (setup.key_policy.hashes_to_prefetch(tables, batch, now), 0);
        setup.prepared.process((port, batch), (&Reader::default(), now), output, |routine, event, view, output| {
            if script.state.is_none() {
                return self.machine.run(routine, view);
            }
            tables.prefetch(&hashes, place);
            place += 1;
            scope.reset();
            setup.key_policy.key_of(event, &scope, &mut view.key)?;
            self.run_for_event(tables, (script, routine), view, now, output)
        });
    }

    fn signal(&mut self, tables: &mut Tables, signal: Signal, now: Micros, output: &mut Output) -> Progress {
        let script = self.setup.prepared.script.clone();
        let is_last = matches!(signal, Signal::End { last: true, .. });
        // At the end of input, every key that is due must expire before `finish` sees the others.
        let until = if is_last { *self.ended_at.get_or_insert(now) } else { now };
        if self.header.finishing.is_none()
            && self.expire_due(tables, &script, 0, until, output) == Progress::More
            && is_last
        {
            return Progress::More;
        }
        self.ended_at = None;
        match script.finish.as_ref().filter(|_| is_last) {
            Some(routine) => {
                let progress = self.finish(tables, &script, routine, now, output);
                // A later run's `expire` would otherwise send again what `finish` has sent.
                if progress == Progress::Done && script.expire.is_some() {
                    self.states = States::new();
                    self.keyed.clear(tables);
                }
                progress
            }
            None => {
                self.header.finishing = None;
                Progress::Done
            }
        }
    }

    fn timer(&self) -> Option<Micros> {
        self.keyed.timer(if self.setup.prepared.script.expire.is_some() { 0 } else { SECOND })
    }

    fn flush(&mut self, tables: &mut Tables) {
        self.states.flush(tables);
        self.keyed.flush(tables);
        self.header.flush(tables);
    }
}
