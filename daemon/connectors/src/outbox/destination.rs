//! What a sink supplies in order to deliver exactly once.

use std::ops::Range;
use std::path::Path;

use schemars::JsonSchema;
use serde::Deserialize;

use headgate_data::event::Batch;
use headgate_model::node::{NodeShape, SinkContext};

/// The [delivery guarantee](../concepts/exactly-once.md). With `at_least_once`, events may be written again after a
/// crash. Default: at_least_once.
#[derive(Clone, Copy, Deserialize, JsonSchema, PartialEq)]
#[serde(rename_all = "snake_case")]
#[schemars(extend("x-fixed" = true))]
pub enum Delivery {
    AtLeastOnce,
    ExactlyOnce,
}

impl Delivery {
    pub fn shape(options: &serde_json::Value) -> NodeShape {
        let is_exactly_once = options["delivery"] == "exactly_once";
        NodeShape { is_exactly_once, is_transactional: is_exactly_once, ..NodeShape::default() }
    }
}

/// Events that go to `err`, each with its position and the reason.
pub type Refusals = Vec<(usize, String)>;

/// Some items of one staged batch.
pub struct Part {
    pub payload: Vec<u8>,
    pub items: Range<usize>,
}

impl Part {
    /// The events, for a destination that has the usual [`Stager`].
    pub fn batch(&self) -> Result<Batch, Failure> {
        let batch = Batch::from_stored(&self.payload).filter(|batch| batch.len() >= self.items.end);
        Ok(batch.ok_or_else(|| Failure::Local("a staged batch is damaged".into()))?.slice(self.items.clone()))
    }
}

pub enum Failure {
    /// Nothing is committed, and some item is at fault.
    Invalid(String),
    /// Whether anything is committed is not known. A new connection will tell.
    Unknown(String),
    /// The same for a fault on this machine, which ends a finite run.
    Local(String),
    Stop,
}

pub trait Stager {
    /// Appends what is to be delivered, and returns the number of its items and the events that cannot be. `None` for stop.
    fn stage(&mut self, batch: &Batch, payload: &mut Vec<u8>) -> Option<(usize, Refusals)>;
}

struct WholeBatches;

impl Stager for WholeBatches {
    fn stage(&mut self, batch: &Batch, payload: &mut Vec<u8>) -> Option<(usize, Refusals)> {
        payload.extend(batch.to_stored());
        Some((batch.len(), Vec::new()))
    }
}

/// What a destination knows of the outbox that it serves.
pub struct Session<'a> {
    /// Random, and the same for as long as the node and its store exist.
    pub id: &'a str,
    /// A place for files of the destination's own.
    pub folder: &'a Path,
    pub context: &'a dyn SinkContext,
    pub is_running: &'a dyn Fn() -> bool,
}

pub trait Destination: Send + Sync + 'static {
    /// Says how payloads are laid out. Those of a destination with another number cannot be delivered.
    const LAYOUT: u8 = 0;
    /// The most items in one transaction.
    const MAX_ITEMS: usize = usize::MAX;

    /// See [`Sink::reserve`](../headgate_model::node::Sink::reserve).
    fn reserve(&self) -> Result<(), String>;

    fn check_files(&self) -> Result<(), String> {
        Ok(())
    }

    fn file(&self) -> Option<&Path> {
        None
    }

    fn takes_row_kinds(&self) -> bool {
        false
    }

    fn stager<'a>(&'a self, _context: &'a dyn SinkContext) -> Result<Box<dyn Stager + 'a>, String> {
        Ok(Box::new(WholeBatches))
    }

    /// One event for each item, for `err`.
    fn events(part: &Part) -> Result<Batch, Failure> {
        part.batch()
    }

    /// Ends any transaction that an earlier connection has left open, and then reads the last marker.
    fn connect<'a>(&'a self, session: &'a Session) -> Result<(Box<dyn Transactions + 'a>, Option<String>), Failure>;
}

pub struct Transaction<'a> {
    pub parts: &'a [Part],
    pub marker: &'a str,
    /// Call this before the commit with the items that are left out, by their positions in all parts together. It returns
    /// once their `err` events are safe.
    pub refuse: &'a dyn Fn(Refusals) -> Result<(), Failure>,
}

pub trait Transactions {
    /// Stores the items and the marker, both or neither.
    fn write(&mut self, transaction: Transaction) -> Result<(), Failure>;
}
