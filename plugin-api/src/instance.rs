//! Drives an operator through its hooks, for the daemon and for the harness alike.

use std::panic::{AssertUnwindSafe, catch_unwind};

use crate::event::Found;
use crate::{Change, Context, Event, Field, Level, Operator, Output, Progress, Result, State, abi};

/// The host, as the safe layer sees it. An `Err` is a failure that the host has not already reported.
pub(crate) trait Services {
    fn read(&self, field: &Field, kind: abi::Kind, row: u32) -> Result<Found<'_>>;
    fn forward(&self, port: &str, row: u32) -> Result;
    fn edit(&self, port: &str, row: u32, changes: &[Change]) -> Result;
    fn emit(&self, port: &str, cause: u32, bytes: &[u8], opaque: bool) -> Result;
    fn reject(&self, row: u32, message: &str);
    fn set_timer(&self, time: i64);
    fn count(&self, name: &str, amount: u64);
    fn log(&self, level: Level, message: &str);
}

/// The host, input port and time of one hook call.
#[derive(Clone, Copy)]
pub(crate) struct Invocation<'a> {
    pub services: &'a dyn Services,
    pub port: &'a str,
    pub now: i64,
}

pub(crate) struct Instance<O: Operator> {
    pub operator: O,
    pub state: State<O::State>,
}

/// Turns a panic into an error, since one that reached the daemon would abort it.
pub(crate) fn guarded<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|panic| {
        let message = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
        Err(format!("the plugin panicked: {}", message.unwrap_or("no message")).into())
    })
}

pub(crate) fn prepare<O: Operator>(options: &[u8]) -> Result<O> {
    guarded(|| O::new(serde_json::from_slice(options)?))
}

pub(crate) fn manifest<O: Operator>(options: &[u8]) -> serde_json::Value {
    let ports = O::outputs(serde_json::from_slice(options).ok().as_ref());
    serde_json::json!({
        "name": O::NAME,
        "version": O::VERSION,
        "role": "operator",
        "stateless": O::STATELESS,
        "finite_input": O::FINITE_INPUT,
        "options": schemars::schema_for!(O::Options),
        "inputs": O::INPUTS,
        "outputs": ports.iter().map(|port| (&port.name, port.for_manifest())).collect::<indexmap::IndexMap<_, _>>(),
    })
}

impl<O: Operator> Instance<O> {
    pub fn new(options: &[u8]) -> Result<Self> {
        Ok(Instance { operator: prepare(options)?, state: State::new() })
    }

    fn run<T>(
        &mut self,
        invocation: Invocation,
        hook: impl FnOnce(&mut O, &mut Context<O::State>) -> Result<T>,
    ) -> Result<T> {
        let Invocation { services, port, now } = invocation;
        let result = guarded(|| {
            hook(&mut self.operator, &mut Context { state: &mut self.state, output: Output { services }, port, now })
        });
        if O::STATELESS && !self.state.is_empty() {
            self.state = State::new();
            return Err("the plugin is declared stateless, but wrote to its state".into());
        }
        result
    }

    pub fn process(&mut self, invocation: Invocation, row: u32, bytes: &[u8]) {
        let event = Event { services: invocation.services, row, bytes };
        if let Err(error) = self.run(invocation, |operator, context| operator.process(event, context)) {
            invocation.services.reject(row, &error.to_string());
        }
    }

    pub fn timer(&mut self, invocation: Invocation) -> Result<Progress> {
        self.run(invocation, O::timer)
    }

    pub fn end(&mut self, invocation: Invocation, last: bool) -> Result<Progress> {
        self.run(invocation, |operator, context| operator.end(last, context))
    }

    pub fn restore(&mut self, version: u32, key: &[u8], json: &[u8]) -> Result {
        let key = std::str::from_utf8(key)?;
        let value = match version.cmp(&O::STATE_VERSION) {
            std::cmp::Ordering::Equal => {
                serde_json::from_slice(json).map_err(|error| format!("the state of a key does not fit: {error}"))?
            }
            std::cmp::Ordering::Less => O::migrate(version, serde_json::from_slice(json)?)?,
            std::cmp::Ordering::Greater => {
                return Err(format!(
                    "the state has version {version}, and this plugin reads up to {}",
                    O::STATE_VERSION
                )
                .into());
            }
        };
        self.state.insert(key, value);
        Ok(())
    }
}
