use std::sync::Arc;

use schemars::JsonSchema;
use serde::Deserialize;

use crate::codec::{Chunk, Codec};
use crate::node::{Body, Context, Feed, Invalid, JsonText, Options, Outline, Source};

const POSITION: &str = "inline";

/// Emits the events that are written in the file, once.
#[derive(Deserialize, JsonSchema)]
pub(crate) struct InlineOptions {
    /// The events.
    events: Vec<JsonText>,
}

impl Options for InlineOptions {
    fn outline(_: &serde_json::Value) -> Result<Outline, Invalid> {
        Ok(Outline::source(true))
    }

    fn prepare(self, _: &Context) -> Result<Body, Invalid> {
        if let Some(place) = self.events.iter().position(|event| !event.0.starts_with('{')) {
            return Err(Invalid::new("events", format!("item {} is not an object", place + 1)));
        }
        Ok(Body::Source(Arc::new(Inline(self.events.into_iter().map(|event| event.0 + "\n").collect()))))
    }
}

struct Inline(String);

impl Source for Inline {
    fn run(&self, feed: &Arc<dyn Feed>) -> Result<(), String> {
        // A restart must not count the same events into state again, but edited events are new ones.
        let digest = format!("{:016x}", xxhash_rust::xxh3::xxh3_64(self.0.as_bytes()));
        if feed.positions().get(POSITION) != Some(&digest) && feed.wait_for_room() {
            feed.send(Chunk::lines(Codec::Json, self.0.clone().into()), vec![(POSITION.into(), Some(digest))]);
        }
        Ok(())
    }
}
