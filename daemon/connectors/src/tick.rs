use std::sync::Arc;
use std::time::{Duration, Instant};

use schemars::JsonSchema;
use serde::Deserialize;

use headgate_data::codec::{Chunk, Codec};
use headgate_data::event::time;
use headgate_model::node::{
    ConnectorError, Context, Invalid, NodeShape, Options, Runnable, Source, SourceContext, Span,
};

const POSITION: &str = "tick";
const MAX_AT_ONCE: u64 = 4_096;

/// Emits `{"tick": n, "time": …}`, counting from 0.
#[derive(Deserialize, JsonSchema)]
pub struct TickOptions {
    /// The time between two ticks. Default: 1s.
    every: Option<Span>,
    /// The number of ticks after which the source ends. Default: it never ends.
    count: Option<u64>,
}

impl Options for TickOptions {
    fn shape(options: &serde_json::Value) -> Result<NodeShape, Invalid> {
        Ok(NodeShape::source(options.get("count").is_some()))
    }

    fn prepare(self, _: &Context) -> Result<Runnable, Invalid> {
        Ok(Runnable::Source(Arc::new(self)))
    }
}

impl Source for TickOptions {
    fn run(&self, context: &Arc<dyn SourceContext>) -> Result<(), ConnectorError> {
        let every = Span::or(self.every, Duration::from_secs(1));
        let count = self.count.unwrap_or(u64::MAX);
        let mut next = context.positions().get(POSITION).and_then(|text| text.parse().ok()).unwrap_or(0);
        if self.count.is_none() {
            context.caught_up();
        }
        let mut due = Instant::now();
        while next < count && context.sleep(due.saturating_duration_since(Instant::now())) && context.wait_for_room() {
            let now = Instant::now();
            // Ticks that a long stall has missed are not made up for in a burst.
            if now.duration_since(due) > every.max(Duration::from_secs(1)) {
                due = now;
            }
            let time = time::format(time::now());
            let end = count.min(next.saturating_add(MAX_AT_ONCE));
            let mut lines = String::new();
            while due <= now && next < end {
                lines += &format!("{{\"tick\":{next},\"time\":\"{time}\"}}\n");
                next += 1;
                due += every;
            }
            context.send(Chunk::lines(Codec::Json, lines.into()), vec![(POSITION.into(), Some(next.to_string()))]);
        }
        Ok(())
    }
}
