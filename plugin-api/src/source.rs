//! The trait that a source implements.

use std::time::Duration;

use schemars::JsonSchema;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::services::Services;
use crate::{Result, Telemetry};

/// A source. A value of this type is one connection to the other system. A swap, new options and an error all drop it, and
/// open another at the last position.
pub trait Source: Sized + Send + 'static {
    /// Letters, digits, `_` and `-`. A position passes only between plugins of the same name.
    const NAME: &'static str;
    /// Shown in metrics and logs.
    const VERSION: &'static str;
    /// Set this if the input always ends, so that queries which need the whole input can read it.
    const FINITE: bool = false;

    /// The node's `options`. Their schema tells the daemon how to convert variables.
    type Options: DeserializeOwned + JsonSchema;
    /// How far the source has read, or `()` if it cannot read anything again. It is stored together with the records.
    type Position: Default + Serialize + DeserializeOwned + Send;

    /// Refuses options for reasons that their schema cannot state. It must not use the network.
    fn check(options: &Self::Options) -> Result {
        let _ = options;
        Ok(())
    }

    /// Connects. After an error the daemon shows why, and tries again.
    fn open(options: Self::Options, position: &Self::Position) -> Result<Self>;

    /// Gives the next records, and moves the position past them. After an error neither counts. A
    /// [`Retry`](crate::Retry) keeps this value, and any other error drops it.
    fn poll(&mut self, position: &mut Self::Position, records: Records) -> Result<Polled>;

    /// All records up to this position are safe, so the source can acknowledge them. The position may be one that an
    /// earlier value has reached.
    fn committed(&mut self, position: &Self::Position) -> Result {
        let _ = position;
        Ok(())
    }
}

/// What a source has left after a poll.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
#[non_exhaustive]
pub enum Polled {
    /// It has given all that there is for now.
    CaughtUp,
    /// Older input is still waiting.
    More,
    /// The input has ended.
    End,
}

/// Takes the records of one poll. The node's `codec` decodes each.
#[derive(Clone, Copy)]
pub struct Records<'a> {
    pub(crate) services: &'a dyn Services,
    /// How long the poll may block.
    pub wait: Duration,
    /// The poll should return soon after giving this much.
    pub max_bytes: usize,
}

impl<'a> Records<'a> {
    /// Gives one record.
    #[inline]
    pub fn push(self, record: &[u8]) {
        self.services.record("", record);
    }

    /// Gives one record of a partition, which has an order of its own.
    pub fn push_to(self, partition: &str, record: &[u8]) {
        self.services.record(partition, record);
    }

    /// Gives the last record the members of this object as its metadata.
    pub fn set_metadata(self, metadata: &impl Serialize) -> Result {
        self.services.set_metadata(&serde_json::to_vec(metadata)?)
    }

    /// Names all partitions that the source now reads, so that windows wait for each of them.
    pub fn set_partitions(self, names: &[&str]) -> Result {
        self.services.set_partitions(names)
    }

    /// The log and the metrics page.
    pub fn telemetry(self) -> Telemetry<'a> {
        Telemetry { services: self.services }
    }
}

pub(crate) fn read_position<S: Source>(json: Option<&[u8]>) -> Result<S::Position> {
    let read = json.map(serde_json::from_slice).transpose();
    Ok(read.map_err(|error| format!("the stored position does not fit this version: {error}"))?.unwrap_or_default())
}

/// A source with its position, for the daemon and for the harness alike.
pub(crate) struct Running<S: Source> {
    pub source: S,
    position: S::Position,
    /// The position after the last good poll.
    pub json: Vec<u8>,
}

impl<S: Source> Running<S> {
    pub fn open(options: &[u8], json: Option<&[u8]>) -> Result<Self> {
        let position = read_position::<S>(json)?;
        let source = S::open(serde_json::from_slice(options)?, &position)?;
        Ok(Running { source, json: serde_json::to_vec(&position)?, position })
    }

    /// Also returns the position, if it has moved.
    pub fn poll(&mut self, records: Records) -> Result<(Polled, Option<&[u8]>)> {
        let polled = self.source.poll(&mut self.position, records);
        if polled.is_err() {
            self.position = read_position::<S>(Some(&self.json))?;
        }
        let (polled, json) = (polled?, serde_json::to_vec(&self.position)?);
        let has_moved = std::mem::replace(&mut self.json, json) != self.json;
        Ok((polled, has_moved.then_some(&self.json)))
    }
}
