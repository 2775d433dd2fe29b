use std::sync::Arc;

use schemars::JsonSchema;
use serde::Deserialize;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use headgate_data::event::time::Micros;
use headgate_data::event::{Batch, Event, OUT, Output};
use headgate_model::expr::{Expression, Fault, Scope};
use headgate_model::node::{Context, Invalid, NodeShape, Options, Runnable, Sql, Transform};

const REST: usize = super::FIRST_OWN_PORT;

/// Sends a share of the events to `out` and the others to `rest`.
#[derive(Deserialize, JsonSchema)]
pub struct SplitOptions {
    /// The percentage of events that go to the `out` port, from 0 to 100.
    #[schemars(range(min = 0, max = 100))]
    percent: f64,
    /// An expression that keeps related events together: all events with the same value go to the same port.
    key: Option<Sql>,
    /// The seed of the hash that chooses each event's port. Change it to select different events.
    seed: Option<i64>,
}

impl Options for SplitOptions {
    fn shape(_: &serde_json::Value) -> Result<NodeShape, Invalid> {
        Ok(NodeShape::with_output("rest"))
    }

    fn prepare(self, context: &Context) -> Result<Runnable, Invalid> {
        let key = self.key.map(|key| context.expression("key", &key)).transpose()?;
        // Keyed splits must agree with each other, but two unkeyed splits in a row must sample independently.
        let default_seed = if key.is_some() { 0 } else { xxh3_64(context.node.as_bytes()) };
        let seed = self.seed.map_or(default_seed, i64::cast_unsigned);
        Ok(Runnable::Stateless(Arc::new(Split { share: self.percent / 100.0, key, seed })))
    }
}

struct Split {
    share: f64,
    key: Option<Expression>,
    seed: u64,
}

impl Split {
    /// A hash in place of a random number needs no state, and gives a replayed event the same side.
    fn draw(&self, event: Event, scope: &Scope) -> Result<f64, Fault> {
        let hash = match &self.key {
            Some(key) => xxh3_64_with_seed(key.value(event, scope)?.text(scope)?.as_bytes(), self.seed),
            None => xxh3_64_with_seed(&event.ordinal().to_le_bytes(), xxh3_64_with_seed(event.bytes(), self.seed)),
        };
        Ok((hash >> 11) as f64 / (1u64 << 53) as f64)
    }
}

impl Transform for Split {
    fn apply(&self, _: usize, batch: &Batch, now: Micros, output: &mut Output) {
        let mut scope = Scope::new(now);
        for event in batch.iter() {
            scope.reset();
            match self.draw(event, &scope) {
                Ok(draw) => output.forward(if draw < self.share { OUT } else { REST }, event),
                Err(fault) => output.reject(event, &format!("key: {fault}")),
            }
        }
    }
}
