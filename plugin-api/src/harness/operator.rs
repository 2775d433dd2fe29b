//! Runs an operator in a unit test.

use std::time::Duration;

use serde_json::{Value as Json, json};

use super::host::Host;
use crate::instance::{self, Instance, Invocation};
use crate::services::Services;
use crate::{Clock, OUT, Operator, Progress, Result, Retry, abi};

/// An operator with a clock that starts at zero and moves only when told. Port schemas are not applied.
pub struct Harness<O: Operator> {
    instance: Instance<O>,
    options: Vec<u8>,
    host: Host,
    now: i64,
    watermark: i64,
    retry: Option<Retry>,
}

impl<O: Operator> Harness<O> {
    /// Makes the operator from its options.
    pub fn new(options: Json) -> Result<Self> {
        let bytes = serde_json::to_vec(&options)?;
        let ports = O::outputs(serde_json::from_value(options).ok().as_ref()).into_iter().map(|port| port.name);
        let mut host = Host::default();
        host.ports = ports.chain([OUT.into()]).collect();
        let mut harness = Harness {
            instance: Instance::new(&bytes)?,
            options: bytes,
            host,
            now: 0,
            watermark: abi::NO_WATERMARK,
            retry: None,
        };
        harness.advance(Duration::ZERO);
        Ok(harness)
    }

    /// Changes the options, as a control message does.
    pub fn configure(&mut self, options: Json) -> Result {
        let options = serde_json::to_vec(&options)?;
        self.instance.operator = instance::prepare(&options)?;
        self.options = options;
        Ok(())
    }

    /// Sends an event to the first input port.
    pub fn send(&mut self, event: Json) {
        self.send_to(O::INPUTS.first().unwrap_or(&"in"), event);
    }

    /// Sends an event to an input port.
    pub fn send_to(&mut self, port: &str, event: Json) {
        self.send_with_metadata(port, event, json!({}));
    }

    /// Sends an event that has metadata, such as `{"kafka": {"key": "a"}}` or `{"op": "-D"}`, to an input port.
    pub fn send_with_metadata(&mut self, port: &str, event: Json, metadata: Json) {
        let bytes = event.to_string();
        self.host.begin(vec![(event, metadata)]);
        let invocation = Invocation { services: &self.host, port, now: self.now, watermark: self.watermark };
        self.retry = self.instance.process(invocation, 0, bytes.as_bytes());
    }

    /// The operator's wish to get the last event again. The harness does not send it again by itself.
    pub fn retry(&self) -> Option<&Retry> {
        self.retry.as_ref()
    }

    /// Moves the watermark on, and fires the timers by event time that it reaches.
    pub fn set_watermark(&mut self, time: i64) {
        self.watermark = self.watermark.max(time);
        while let Some((_, key)) = self.first_key_timer(Clock::EventTime).filter(|(due, _)| *due <= time) {
            self.fire(Clock::EventTime, key);
        }
    }

    fn first_key_timer(&self, clock: Clock) -> Option<(i64, String)> {
        let timers = self.host.key_timers.borrow();
        timers.iter().filter(|((own, _), _)| *own == clock).map(|((_, key), time)| (*time, key.clone())).min()
    }

    fn fire(&mut self, clock: Clock, key: String) {
        self.host.key_timers.get_mut().remove(&(clock, key.clone()));
        self.finish("", |instance, invocation| instance.key_timer(invocation, &key).map(|()| Progress::Done));
    }

    /// Moves the clock on, and fires each timer that comes due.
    pub fn advance(&mut self, by: Duration) {
        let until = self.now + by.as_micros() as i64;
        loop {
            let (plain, keyed) =
                (if O::STATELESS { abi::NEVER } else { self.host.timer.get() }, self.first_key_timer(Clock::Wall));
            match keyed.filter(|(due, _)| *due <= until && *due < plain) {
                Some((due, key)) => {
                    self.now = self.now.max(due);
                    self.fire(Clock::Wall, key);
                }
                None if plain <= until => {
                    self.now = self.now.max(self.host.timer.replace(abi::NEVER));
                    self.finish("", |instance, invocation| instance.timer(invocation));
                }
                None => break,
            }
        }
        self.now = until;
    }

    /// Ends every input port.
    pub fn end(&mut self) {
        self.host.is_past_end = true;
        self.watermark = abi::NEVER;
        let timers = self.host.key_timers.take().into_iter().filter(|((clock, _), _)| *clock == Clock::EventTime);
        for (_, key) in timers.map(|((_, key), time)| (time, key)).collect::<std::collections::BTreeSet<_>>() {
            self.fire(Clock::EventTime, key);
        }
        for (index, port) in O::INPUTS.iter().enumerate().filter(|_| !O::STATELESS) {
            self.finish(port, |instance, invocation| instance.end(invocation, index + 1 == O::INPUTS.len()));
        }
    }

    fn finish(&mut self, port: &str, hook: impl Fn(&mut Instance<O>, Invocation) -> Result<Progress>) {
        loop {
            match hook(
                &mut self.instance,
                Invocation { services: &self.host, port, now: self.now, watermark: self.watermark },
            ) {
                Ok(Progress::More) => {}
                Ok(Progress::Done) => return,
                Err(error) => return self.host.reject(abi::NO_ROW, &error.to_string()),
            }
        }
    }

    /// Saves the state and restores it into another version, or into the same one.
    pub fn swap<New: Operator>(mut self) -> Result<Harness<New>> {
        let mut new = Instance::<New>::new(&self.options)?;
        let mut restored = Vec::new();
        self.instance.state.save(true, |key, json| {
            restored.push(new.restore(O::STATE_VERSION, key.as_bytes(), json.unwrap_or_default()))
        })?;
        restored.into_iter().collect::<Result>()?;
        self.host.ports = Harness::<New>::new(serde_json::from_slice(&self.options)?)?.host.ports;
        self.host.timer.set(0);
        let mut harness = Harness {
            instance: new,
            options: self.options,
            host: self.host,
            now: self.now,
            watermark: self.watermark,
            retry: None,
        };
        harness.advance(Duration::ZERO);
        Ok(harness)
    }

    /// Takes what has left by a port. On `err`, that is `{"error", "event"}`.
    pub fn take(&mut self, port: &str) -> Vec<Json> {
        self.host.take_events(port)
    }

    /// Like [`Harness::take`], with the metadata that the operator has set for each event. A row's kind is its `op`.
    pub fn take_with_metadata(&mut self, port: &str) -> Vec<(Json, Json)> {
        self.host.take(port)
    }

    /// The last value of a gauge.
    pub fn gauge(&self, name: &str) -> Option<f64> {
        self.host.gauges.borrow().get(name).copied()
    }

    /// The value of a counter, over all its labels.
    pub fn counter(&self, name: &str) -> u64 {
        self.host.counters.borrow().get(name).copied().unwrap_or(0)
    }
}
