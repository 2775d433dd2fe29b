use std::sync::Arc;

use schemars::JsonSchema;
use serde::Deserialize;

use crate::node::{Body, Context, Invalid, Options, Outlet, Receipt, Sink};

/// Confirms every event and keeps none.
#[derive(Deserialize, JsonSchema)]
pub(crate) struct DiscardOptions {}

impl Options for DiscardOptions {
    fn prepare(self, _: &Context) -> Result<Body, Invalid> {
        Ok(Body::Sink(Arc::new(self)))
    }
}

impl Sink for DiscardOptions {
    fn run(&self, outlet: &dyn Outlet) -> Result<(), String> {
        while let Some(batch) = outlet.wait() {
            outlet.confirm(Receipt { events: batch.len(), ..Receipt::default() });
        }
        Ok(())
    }
}
