//! What a destination supplies.

use std::time::Duration;

use super::request::{Item, Request};
use headgate_data::event::{Batch, Event};
use headgate_model::expr::Scope;

pub trait Protocol: Send + Sync + 'static {
    /// The connections of one run. All requests in flight share it, on one thread.
    type Client;

    /// Loads what connecting needs, such as certificates. It uses no network, so `headgate check` calls it too.
    fn client(&self) -> Result<Self::Client, String>;

    /// Whether the encoder reads each row's kind. If not, it gets the kind as the field `@op`.
    fn takes_row_kinds(&self) -> bool {
        false
    }

    fn encoder(&self) -> impl ItemEncoder;

    /// Makes one attempt, which must end within a time limit.
    fn send(&self, client: &Self::Client, request: &Request) -> impl Future<Output = Reply>;
}

pub trait ItemEncoder {
    /// Is called before the events of a batch are encoded.
    fn begin_batch(&mut self, _batch: &Batch) {}

    /// Fills an empty item. An error sends the event to `err`. An event is encoded once, however often it is sent.
    fn encode(&mut self, event: Event, scope: &Scope, item: &mut Item) -> Result<(), String>;

    /// Is called when the last event would begin a request. True asks for that event to be encoded again, for a format
    /// whose first record decides how the others are written.
    fn begin_request(&mut self) -> bool {
        false
    }
}

pub struct Reply {
    pub verdict: Verdict,
    /// The size of what was sent, after compression.
    pub bytes: usize,
}

/// What the destination has said about a request. Each reason is shown in `status`, or in the events on `err`.
#[derive(Clone, Debug, PartialEq)]
pub enum Verdict {
    Stored,
    /// The destination has rejected this many items, without saying which. They are counted as dropped.
    Dropped {
        count: u64,
        why: String,
    },
    /// The items at these positions have failed, and the others are stored.
    Items(Vec<(usize, ItemFailure)>),
    /// A failure that may pass, or a fault of the set-up. The request is sent again after at least this long.
    Retry {
        why: String,
        after: Duration,
    },
    /// The same for a rate limit, which a large request may never get under. It is halved if it keeps failing.
    Throttled {
        why: String,
        after: Duration,
    },
    /// The request is sent again in halves, and later requests are smaller too.
    TooLarge(String),
    /// Some item is at fault, so the request is sent again in halves.
    Invalid(String),
    /// All items go to `err`.
    Refused(String),
}

#[derive(Clone, Debug, PartialEq)]
pub enum ItemFailure {
    Retry(String),
    Refused(String),
}

impl Verdict {
    pub fn retry(why: impl Into<String>) -> Verdict {
        Verdict::Retry { why: why.into(), after: Duration::ZERO }
    }
}
