use std::sync::Arc;
use std::time::{Duration, Instant};

use schemars::JsonSchema;
use serde::Deserialize;

use crate::codec::{Chunk, Codec};
use crate::event::time;
use crate::node::{Body, Context, Feed, Invalid, Options, Outline, Source, Span};

const POSITION: &str = "tick";
const MOST_AT_ONCE: u64 = 4_096;

/// Emits `{"tick": n, "time": …}`, counting from 0.
#[derive(Deserialize, JsonSchema)]
pub(crate) struct TickOptions {
    /// The time between two ticks. Default: 1s.
    every: Option<Span>,
    /// How many ticks there are. Default: no end.
    count: Option<u64>,
}

impl Options for TickOptions {
    fn outline(options: &serde_json::Value) -> Result<Outline, Invalid> {
        Ok(Outline::source(options.get("count").is_some()))
    }

    fn prepare(self, _: &Context) -> Result<Body, Invalid> {
        Ok(Body::Source(Arc::new(self)))
    }
}

impl Source for TickOptions {
    fn run(&self, feed: &Arc<dyn Feed>) -> Result<(), String> {
        let (every, count) = (Span::or(self.every, Duration::from_secs(1)), self.count.unwrap_or(u64::MAX));
        let mut next = feed.positions().get(POSITION).and_then(|text| text.parse().ok()).unwrap_or(0);
        if self.count.is_none() {
            feed.caught_up();
        }
        let mut due = Instant::now();
        while next < count && feed.sleep(due.saturating_duration_since(Instant::now())) && feed.wait_for_room() {
            let now = Instant::now();
            // Ticks that a long stall has missed are not made up for in a burst.
            if now.duration_since(due) > every.max(Duration::from_secs(1)) {
                due = now;
            }
            let (time, end) = (time::format(time::now()), count.min(next.saturating_add(MOST_AT_ONCE)));
            let mut lines = String::new();
            while due <= now && next < end {
                lines += &format!("{{\"tick\":{next},\"time\":\"{time}\"}}\n");
                (next, due) = (next + 1, due + every);
            }
            feed.send(Chunk::lines(Codec::Json, lines.into()), vec![(POSITION.into(), Some(next.to_string()))]);
        }
        Ok(())
    }
}
