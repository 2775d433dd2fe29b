//! The limits of a request, and of the requests in flight.

use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;

use headgate_model::node::{Size, Span};

/// The default of every `retry.max_backoff`.
pub const MAX_BACKOFF: Duration = Duration::from_secs(30);

/// A request's items are addressed with 32 bits, and one item may be far larger than `max_size`.
const MAX_REQUEST_SIZE: usize = 1 << 30;

/// What one request holds.
#[derive(Default, Deserialize, JsonSchema)]
pub struct BatchOptions {
    /// The most events in one request. [The default](sending.md#batches) depends on the sink.
    #[schemars(range(min = 1))]
    max_events: Option<usize>,
    /// The largest request, before compression. A single larger event goes in a request of its own.
    /// [The default](sending.md#batches) depends on the sink.
    max_size: Option<Size>,
    /// How long the sink waits for more events, from the first event of a batch, before it sends the request.
    /// [The default](sending.md#batches) depends on the sink.
    timeout: Option<Span>,
}

/// The values that suit a destination.
pub struct BatchDefaults {
    pub max_events: usize,
    pub max_size: usize,
    pub linger: Duration,
}

#[derive(Clone, Copy)]
pub struct BatchLimits {
    pub max_events: usize,
    /// Bounds the sum of a request's key, groups and items.
    pub max_size: usize,
    pub linger: Duration,
    pub concurrency: usize,
    pub max_backoff: Duration,
}

impl BatchOptions {
    pub fn limits(self, defaults: &BatchDefaults, concurrency: usize, max_backoff: Duration) -> BatchLimits {
        BatchLimits {
            max_events: self.max_events.unwrap_or(defaults.max_events),
            max_size: Size::or(self.max_size, defaults.max_size).min(MAX_REQUEST_SIZE),
            linger: Span::or(self.timeout, defaults.linger),
            concurrency,
            max_backoff,
        }
    }
}
