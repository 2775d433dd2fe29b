use std::sync::Arc;

use schemars::JsonSchema;
use serde::Deserialize;

use headgate_data::codec::{Chunk, Codec};
use headgate_model::node::{
    ConnectorError, Context, Invalid, JsonText, NodeShape, Options, Positions, Rewind, Runnable, Source, SourceContext,
};

const POSITION: &str = "inline";

/// Emits the events that are listed in the pipeline file, once.
#[derive(Deserialize, JsonSchema)]
pub struct InlineOptions {
    /// The events.
    events: Vec<JsonText>,
}

impl Options for InlineOptions {
    fn shape(_: &serde_json::Value) -> Result<NodeShape, Invalid> {
        Ok(NodeShape::source(true))
    }

    fn prepare(self, _: &Context) -> Result<Runnable, Invalid> {
        if let Some(index) = self.events.iter().position(|event| !event.0.starts_with('{')) {
            return Err(Invalid::new("events", format!("item {} is not an object", index + 1)));
        }
        Ok(Runnable::Source(Arc::new(Inline(self.events.into_iter().map(|event| event.0 + "\n").collect()))))
    }
}

struct Inline(String);

impl Source for Inline {
    fn positions_at(&self, to: Rewind) -> Result<Positions, String> {
        to.as_start(false)
    }

    fn run(&self, context: &Arc<dyn SourceContext>) -> Result<(), ConnectorError> {
        // A restart must not count the same events into state again, but edited events are new ones.
        let digest = format!("{:016x}", xxhash_rust::xxh3::xxh3_64(self.0.as_bytes()));
        if context.positions().get(POSITION) != Some(&digest) && context.wait_for_room() {
            context.send(Chunk::lines(Codec::Json, self.0.clone().into()), vec![(POSITION.into(), Some(digest))]);
        }
        Ok(())
    }
}
