//! Drives an operator through its hooks, for the daemon and for the harness alike.

use crate::services::{self, Services, guarded};
use crate::{Context, Event, Operator, Output, Progress, Result, Retry, State, abi};

/// The host, input port and time of one hook call.
#[derive(Clone, Copy)]
pub(crate) struct Invocation<'a> {
    pub services: &'a dyn Services,
    pub port: &'a str,
    pub now: i64,
    pub watermark: i64,
}

pub(crate) struct Instance<O: Operator> {
    pub operator: O,
    pub state: State<O::State>,
}

pub(crate) fn prepare<O: Operator>(options: &[u8]) -> Result<O> {
    guarded(|| O::new(serde_json::from_slice(options)?))
}

pub(crate) fn manifest<O: Operator>(options: &[u8]) -> serde_json::Value {
    let ports = O::outputs(serde_json::from_slice(options).ok().as_ref());
    let own = serde_json::json!({
        "stateless": O::STATELESS,
        "finite_input": O::FINITE_INPUT,
        "waits": O::WAITS,
        "sends_changelog": O::SENDS_CHANGELOG,
        "needs_watermark": O::NEEDS_WATERMARK,
        "max_batch": O::MAX_BATCH,
        "inputs": O::INPUTS,
        "outputs": ports.iter().map(|port| (&port.name, port.for_manifest())).collect::<indexmap::IndexMap<_, _>>(),
    });
    services::manifest::<O::Options>(O::NAME, O::VERSION, "operator", own)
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
        let Invocation { services, port, now, watermark } = invocation;
        let watermark = Some(watermark).filter(|&time| time != abi::NO_WATERMARK);
        let result = guarded(|| {
            hook(
                &mut self.operator,
                &mut Context { state: &mut self.state, output: Output { services }, port, now, watermark },
            )
        });
        if O::STATELESS && !self.state.is_empty() {
            self.state = State::new();
            return Err("the plugin is declared stateless, but wrote to its state".into());
        }
        result
    }

    /// Returns the operator's wish to get the event again.
    pub fn process(&mut self, invocation: Invocation, row: u32, bytes: &[u8]) -> Option<Retry> {
        let event = Event { services: invocation.services, row, bytes };
        let error = self.run(invocation, |operator, context| operator.process(event, context)).err()?;
        let retry = error.downcast_ref::<Retry>().filter(|_| O::WAITS).cloned();
        if retry.is_none() {
            invocation.services.reject(row, &error.to_string());
        }
        retry
    }

    pub fn key_timer(&mut self, invocation: Invocation, key: &str) -> Result {
        self.run(invocation, |operator, context| operator.key_timer(key, context))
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
