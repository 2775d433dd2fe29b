//! Makes an [`Operator`] of an operator whose state is in a shard.

use std::any::Any;
use std::sync::Arc;

use indexmap::IndexMap;

use headgate_data::event::time::Micros;
use headgate_data::event::{Batch, Output};
use headgate_model::node::{Operator, OperatorFactory, Progress, Runnable, Signal, State};
use headgate_state::{Shard, Tables};

/// Version 1 was a log.
const STATE_VERSION: u32 = 2;

/// The entries of a state of version 1.
pub type Log<'a> = IndexMap<&'a [u8], &'a [u8]>;

/// An operator that keeps all its state in the tables that it is handed. A reload hands them to its successor.
pub trait KeyedOperator: Send + Sized + 'static {
    /// The prepared options.
    type Setup: Send + Sync + 'static;

    /// Fills empty tables from a state of version 1. `None` if that is damaged, or the operator never had that version.
    fn import(_setup: &Self::Setup, _log: Log, _tables: &mut Tables) -> Option<()> {
        None
    }

    /// Makes an instance, or refuses the state. It must not write, since its reload may yet be refused.
    fn open(setup: Arc<Self::Setup>, tables: &mut Tables) -> Result<Self, String>;

    /// See [`OperatorFactory::check`].
    fn check(_setup: &Self::Setup, _shard: &Shard) -> Result<(), String> {
        Ok(())
    }

    /// See [`Operator::notice`].
    fn notice(&self) -> Option<String> {
        None
    }

    /// See [`Operator::activate`].
    fn activate(&mut self) {}

    fn reconfigure(&mut self, setup: Arc<Self::Setup>);

    fn process(&mut self, tables: &mut Tables, port: usize, batch: &Batch, now: Micros, output: &mut Output);

    fn signal(&mut self, tables: &mut Tables, signal: Signal, now: Micros, output: &mut Output) -> Progress;

    fn timer(&self) -> Option<Micros>;

    /// See [`Operator::input_watermark`].
    fn input_watermark(&self, _port: usize) -> Option<Micros> {
        None
    }

    /// See [`Operator::output_watermark`].
    fn output_watermark(&self) -> Option<Micros> {
        None
    }

    /// See [`Operator::lagging_port`].
    fn lagging_port(&self) -> Option<usize> {
        None
    }

    fn suspend_idle_timeouts(&mut self, _now: Micros) {}

    /// Writes its headers, and whatever it has cached, before a checkpoint or a reload.
    fn flush(&mut self, tables: &mut Tables);
}

pub struct Factory<O: KeyedOperator>(Arc<O::Setup>);

impl<O: KeyedOperator> Factory<O> {
    pub fn runnable(setup: O::Setup) -> Runnable {
        Runnable::Stateful(Arc::new(Factory::<O>(Arc::new(setup))))
    }
}

impl<O: KeyedOperator> OperatorFactory for Factory<O> {
    fn build(&self, state: Option<&State>) -> Result<Box<dyn Operator>, String> {
        let log = State::open(state, STATE_VERSION)?;
        let shard = state.and_then(|state| state.shard.clone()).unwrap_or_default();
        if !log.is_empty() {
            shard.with(|tables| O::import(&self.0, log, tables)).ok_or("its stored state is damaged")?;
            // The engine has had no shard to check beforehand.
            O::check(&self.0, &shard)?;
        }
        let operator = shard.with(|tables| {
            let operator = O::open(self.0.clone(), tables);
            tables.failure().map_or(operator, |why| Err(format!("its state cannot be read: {why}")))
        })?;
        Ok(Box::new(Instance { operator, shard }))
    }

    fn check(&self, shard: &Shard) -> Result<(), String> {
        O::check(&self.0, shard)
    }
}

struct Instance<O> {
    operator: O,
    shard: Shard,
}

impl<O: KeyedOperator> Operator for Instance<O> {
    fn activate(&mut self) {
        self.operator.activate();
    }

    fn process(&mut self, port: usize, batch: &Batch, now: Micros, output: &mut Output) {
        self.shard.with(|tables| self.operator.process(tables, port, batch, now, output));
    }

    fn signal(&mut self, signal: Signal, now: Micros, output: &mut Output) -> Progress {
        self.shard.with(|tables| self.operator.signal(tables, signal, now, output))
    }

    fn timer(&self) -> Option<Micros> {
        self.operator.timer()
    }

    fn input_watermark(&self, port: usize) -> Option<Micros> {
        self.operator.input_watermark(port)
    }

    fn output_watermark(&self) -> Option<Micros> {
        self.operator.output_watermark()
    }

    fn lagging_port(&self) -> Option<usize> {
        self.operator.lagging_port()
    }

    fn suspend_idle_timeouts(&mut self, now: Micros) {
        self.operator.suspend_idle_timeouts(now);
    }

    fn reconfigure(&mut self, factory: &dyn OperatorFactory) {
        let factory = (factory as &dyn Any).downcast_ref::<Factory<O>>();
        debug_assert!(factory.is_some(), "a node keeps its type while its instance runs");
        if let Some(Factory(setup)) = factory {
            self.operator.reconfigure(setup.clone());
        }
    }

    fn save(&mut self, _whole: bool) -> Result<State, String> {
        self.shard.with(|tables| self.operator.flush(tables));
        Ok(State {
            version: STATE_VERSION,
            whole: true,
            log: Vec::new(),
            shard: Some(self.shard.clone()),
            later_calls: None,
        })
    }

    fn shard(&self) -> Option<&Shard> {
        Some(&self.shard)
    }

    fn notice(&self) -> Option<String> {
        self.operator.notice()
    }
}
