//! The trait that a sink implements.

use schemars::JsonSchema;
use serde::de::DeserializeOwned;

use crate::services::Services;
use crate::{Event, Result, Telemetry};

/// A sink. A value of this type is one connection to the destination, and has one request at a time. The daemon gathers
/// the events, and does the retrying.
pub trait Sink: Sized + Send + 'static {
    /// Letters, digits, `_` and `-`.
    const NAME: &'static str;
    /// Shown in metrics and logs.
    const VERSION: &'static str;
    /// Set this if the sink reads each row's kind from `%op`. Otherwise a changelog's rows have the field `@op`.
    const TAKES_CHANGELOG: bool = false;
    /// Set this to read other metadata, which costs time for each event.
    const READS_METADATA: bool = false;
    /// Set this if the sink has [`Sink::recover`], and stores [`Request::marker`].
    const EXACTLY_ONCE: bool = false;

    /// The node's `options`. Their schema tells the daemon how to convert variables.
    type Options: DeserializeOwned + JsonSchema;

    /// Refuses options for reasons that their schema cannot state. It must not use the network.
    fn check(options: &Self::Options) -> Result {
        let _ = options;
        Ok(())
    }

    /// Connects. After an error the daemon shows why, and tries again.
    fn open(options: Self::Options) -> Result<Self>;

    /// `Ok` says that the destination has stored every event that was not rejected. After a [`Retry`](crate::Retry) or a
    /// [`Split`](crate::Split) the events come again. So they do after any other error, which also drops this value.
    fn send(&mut self, request: Request) -> Result;

    /// With `delivery: exactly_once`, this follows [`Sink::open`]. End any transaction that an earlier connection with
    /// this id has left open, and return the last marker that was stored under the id.
    fn recover(&mut self, sink_id: &str) -> Result<Option<String>> {
        let _ = sink_id;
        Err("the sink does not implement `recover`".into())
    }
}

/// Some events to store.
#[derive(Clone, Copy)]
pub struct Request<'a> {
    pub(crate) services: &'a dyn Services,
    pub(crate) rows: &'a [&'a [u8]],
    /// What the node's `key` template gives for all these events, or empty.
    pub key: &'a str,
    /// Set with `delivery: exactly_once`. Store it in one transaction with the events, and only if the stored marker is
    /// still the one that this connection has last seen. If you reject or retry any event, store nothing: the others
    /// come again.
    pub marker: Option<&'a str>,
    /// The time within which to return.
    pub timeout: std::time::Duration,
}

impl<'a> Request<'a> {
    /// The events, in their order.
    pub fn events(self) -> impl ExactSizeIterator<Item = Event<'a>> {
        self.rows.iter().enumerate().map(move |(row, bytes)| Event { services: self.services, row: row as u32, bytes })
    }

    /// The destination has refused this event for good, so it goes to `err`.
    pub fn reject(self, event: Event, message: &str) {
        self.services.reject(event.row, message);
    }

    /// This event has failed for now, so it comes again. With a key or a changelog, the events after it do too.
    pub fn retry(self, event: Event, message: &str) {
        self.services.retry_row(event.row, message);
    }

    /// The destination has refused this many events for good, without saying which.
    pub fn dropped(self, events: u64, message: &str) {
        self.services.dropped(events, message);
    }

    /// The log and the metrics page.
    pub fn telemetry(self) -> Telemetry<'a> {
        Telemetry { services: self.services }
    }
}
