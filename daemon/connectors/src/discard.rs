use std::sync::Arc;

use schemars::JsonSchema;
use serde::Deserialize;

use headgate_model::node::{Ack, ConnectorError, Context, Invalid, Options, Runnable, Sink, SinkContext};

/// Throws every event away, and counts it as delivered.
#[derive(Deserialize, JsonSchema)]
pub struct DiscardOptions {}

impl Options for DiscardOptions {
    fn prepare(self, _: &Context) -> Result<Runnable, Invalid> {
        Ok(Runnable::Sink(Arc::new(self)))
    }
}

impl Sink for DiscardOptions {
    fn run(&self, context: &dyn SinkContext) -> Result<(), ConnectorError> {
        while let Some(batch) = context.wait() {
            context.confirm(Ack { events: batch.len(), ..Ack::default() });
        }
        Ok(())
    }
}
