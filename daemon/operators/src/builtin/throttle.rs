use std::sync::Arc;
use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;

use crate::keyed::{Factory, KeyPolicy, Keyed, KeyedOperator, KeyedOptions, Log, MAIN};
use headgate_data::event::time::{self, Micros, SECOND};
use headgate_data::event::{Batch, Event, OUT, Output};
use headgate_model::expr::{Expression, Fault, Scope, Value};
use headgate_model::node::{Context, Invalid, NodeShape, Options, Progress, Runnable, Signal, Span, Sql};
use headgate_state::Tables;

const OVERFLOW: usize = super::FIRST_OWN_PORT;
/// Keeps a rounding error from rejecting an event that is due exactly now.
const SLACK: f64 = 1e-9;

/// Limits the rate of events. It passes up to `rate` events in each period of length `per`, and sends the others to the
/// `overflow` port. The allowance is a token bucket, which starts full and refills evenly. With `key`, each key has its
/// own allowance, and `ttl` defaults to an hour or ten times `per`, whichever is longer.
#[derive(Deserialize, JsonSchema)]
pub struct ThrottleOptions {
    /// The number of events to pass in each period. It may be a fraction, and may differ from event to event. NULL
    /// means no limit.
    rate: Sql,
    /// The length of the period that `rate` applies to. Default: 1s.
    per: Option<Span>,
    #[serde(flatten)]
    keyed: KeyedOptions,
}

impl Options for ThrottleOptions {
    fn shape(options: &serde_json::Value) -> Result<NodeShape, Invalid> {
        Ok(NodeShape { stateful: true, is_keyless: options.get("key").is_none(), ..NodeShape::with_output("overflow") })
    }

    fn prepare(self, context: &Context) -> Result<Runnable, Invalid> {
        let per = Span::or(self.per, Duration::from_secs(1));
        if per < Duration::from_millis(1) {
            return Err(Invalid::new("per", "must be at least 1ms"));
        }
        let key_policy = self.keyed.build(context, Some((per * 10).max(Duration::from_secs(3_600))))?;
        let limit = Limit { rate: context.expression("rate", &self.rate)?, per: time::span(per) as f64, key_policy };
        if let Some(rate) = limit.rate.constant() {
            as_rate(rate).map_err(|fault| Invalid::new("rate", fault))?;
        }
        Ok(Factory::<Throttle>::runnable(limit))
    }
}

/// Checks a value of `rate`. `None` means no limit.
fn as_rate(value: Value) -> Result<Option<f64>, Fault> {
    match (!value.is_null()).then(|| value.float()).transpose()? {
        Some(rate) if !(0.0..f64::INFINITY).contains(&rate) => {
            Err(format!("expected a finite number that is not negative, found {rate}").into())
        }
        rate => Ok(rate),
    }
}

struct Limit {
    rate: Expression,
    per: f64,
    key_policy: KeyPolicy,
}

/// A token bucket. It counts the tokens spent and not those left, so that a raised rate takes effect at once.
#[derive(Default)]
struct Allowance {
    spent: f64,
    at: Micros,
}

impl Allowance {
    fn take(&mut self, rate: f64, per: f64, now: Micros) -> bool {
        let size = if rate > 0.0 { rate.max(1.0) } else { 0.0 };
        let regained = now.saturating_sub(self.at).max(0) as f64 / per * rate;
        self.spent = (self.spent.min(size) - regained).max(0.0);
        self.at = now;
        let has_room = self.spent + 1.0 <= size + SLACK;
        self.spent += f64::from(has_room);
        has_room
    }

    fn write(&self, out: &mut Vec<u8>) {
        out.extend_from_slice(&self.spent.to_le_bytes());
        out.extend_from_slice(&self.at.to_le_bytes());
    }

    fn read(bytes: &[u8]) -> Option<Allowance> {
        let (&[spent, at], []) = bytes.as_chunks() else { return None };
        Some(Allowance { spent: f64::from_le_bytes(spent), at: Micros::from_le_bytes(at) })
    }
}

struct Throttle {
    limit: Arc<Limit>,
    allowances: Keyed,
    key: Vec<u8>,
}

impl Throttle {
    fn passes(&mut self, tables: &mut Tables, event: Event, scope: &Scope, now: Micros) -> Result<bool, String> {
        let Limit { rate, per, key_policy } = &*self.limit;
        let rate = rate.value(event, scope).and_then(as_rate).map_err(|fault| format!("rate: {fault}"))?;
        let Some(rate) = rate else { return Ok(true) };
        key_policy.key_of(event, scope, &mut self.key)?;
        let key = tables.key(MAIN, &self.key);
        let mut entry = self.allowances.touch(tables, key, now)?;
        let mut allowance = Allowance::read(self.allowances.value()).unwrap_or_default();
        let passes = allowance.take(rate, *per, now);
        self.allowances.store(tables, key, &mut entry, |out| allowance.write(out));
        Ok(passes)
    }
}

impl KeyedOperator for Throttle {
    type Setup = Limit;

    fn import(_: &Limit, log: Log, tables: &mut Tables) -> Option<()> {
        Keyed::import(log, tables, |_, _, _, old, new| Allowance::read(old).map(|allowance| allowance.write(new)))
    }

    fn open(limit: Arc<Limit>, tables: &mut Tables) -> Result<Throttle, String> {
        Ok(Throttle { allowances: Keyed::new(limit.key_policy.limits.clone(), tables), limit, key: Vec::new() })
    }

    fn reconfigure(&mut self, limit: Arc<Limit>) {
        self.allowances.limits = limit.key_policy.limits.clone();
        self.limit = limit;
    }

    fn process(&mut self, tables: &mut Tables, _: usize, batch: &Batch, now: Micros, output: &mut Output) {
        self.allowances.expire(tables, batch.len(), now);
        let mut scope = Scope::new(now);
        let hashes = self.limit.key_policy.hashes_to_prefetch(tables, batch, now);
        for (place, event) in batch.iter().enumerate() {
            tables.prefetch(&hashes, place);
            scope.reset();
            match self.passes(tables, event, &scope, now) {
                Ok(passes) => output.forward(if passes { OUT } else { OVERFLOW }, event),
                Err(why) => output.reject(event, &why),
            }
        }
    }

    fn signal(&mut self, tables: &mut Tables, _: Signal, now: Micros, _: &mut Output) -> Progress {
        self.allowances.expire(tables, 0, now);
        Progress::Done
    }

    fn timer(&self) -> Option<Micros> {
        self.allowances.timer(SECOND)
    }

    fn flush(&mut self, tables: &mut Tables) {
        self.allowances.flush(tables);
    }
}
