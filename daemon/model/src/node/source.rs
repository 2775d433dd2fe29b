//! Sources. Each runs on a thread of its own and hands its chunks to its context.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use super::{ConnectorError, Start, Stats};
use crate::lookup::Version;
use headgate_data::codec::{Chunk, Decoding};
use headgate_data::event::Partition;
use headgate_data::event::time::Micros;

/// How far a source has read, under keys of its own choosing: a file, a partition.
pub type Positions = BTreeMap<String, String>;
/// Positions to set or remove.
pub type PositionUpdates = Vec<(String, Option<String>)>;
/// Numbers a source's chunks, from 1.
pub type ChunkNumber = u64;

/// The only position key that `--reset-state` leaves to a source whose upstream system remembers how far it has read.
/// The source must then ignore what that system remembers, and remove this key.
pub const POSITIONS_WERE_RESET: &str = "reset";

/// The position that a rewind leaves to a source which has none yet. It takes the place of the source's `start`.
const REWOUND: &str = "rewound";

/// Where `headgate rewind` moves a source to.
#[derive(Clone, Copy, PartialEq)]
pub enum Rewind {
    Beginning,
    End,
    Time(Micros),
}

impl Rewind {
    /// The positions for a source that can begin at either end of its input. Only one that follows can begin at the end.
    pub fn as_start(self, follows: bool) -> Result<Positions, String> {
        let start = match self {
            Rewind::Beginning => "beginning",
            Rewind::End if follows => "end",
            Rewind::End => return Err("it does not follow its input, so there is nothing to read after the end".into()),
            Rewind::Time(_) => return Err("only a Kafka source can be moved to a time".into()),
        };
        Ok(Positions::from([(REWOUND.to_owned(), start.to_owned())]))
    }

    /// Where a rewind has told a source with these positions to begin.
    pub fn start(positions: &Positions) -> Option<Start> {
        positions.get(REWOUND).map(|start| if start == "end" { Start::End } else { Start::Beginning })
    }
}

/// A record for a control topic. One without a message is a tombstone.
pub struct ControlRecord {
    pub key: String,
    pub message: Option<String>,
}

pub trait Source: Send + Sync {
    /// Claims what could be refused, such as a port, so that a start or reload fails before anything changes.
    fn reserve(&self) -> Result<(), String> {
        Ok(())
    }

    /// Loads the files that the options name, such as certificates, for `headgate check`. It uses no network.
    fn check_files(&self) -> Result<(), String> {
        Ok(())
    }

    /// Reads the file of a lookup table once, for `headgate check` and for tests. `None` if there is no such file.
    fn read_table(&self) -> Option<Result<Version, String>> {
        None
    }

    /// Whether the source would read this file.
    fn reads(&self, _file: &std::path::Path) -> bool {
        false
    }

    /// The Kafka topics that the source reads.
    fn topics(&self) -> &[String] {
        &[]
    }

    /// How the source decodes its records, if one that has failed can be decoded again by itself.
    fn decoding(&self) -> Option<&Decoding> {
        None
    }

    /// The positions that make the source go on from `to`. This may use the network.
    fn positions_at(&self, _to: Rewind) -> Result<Positions, String> {
        Err("a source of its type cannot read its input again".into())
    }

    /// Writes control messages to where the source reads them, and waits until they are stored there.
    fn publish(&self, _records: &[ControlRecord]) -> Result<(), String> {
        Err("it is no Kafka source".into())
    }

    /// Reads until the input ends or the context says stop. After an error the source may be run again.
    fn run(&self, context: &Arc<dyn SourceContext>) -> Result<(), ConnectorError>;
}

#[derive(Clone, Copy, PartialEq)]
pub enum Room {
    Free,
    Full,
    Stop,
}

pub trait SourceContext: Send + Sync {
    /// The positions after everything sent so far, by this run or an earlier one.
    fn positions(&self) -> Positions;

    /// Waits, at most this long, until another chunk may be sent.
    fn room(&self, timeout: Duration) -> Room;

    /// Blocks only for a codec in a worker. A chunk that moves a position can be read again, so a shutdown may leave it unread.
    fn send(&self, chunk: Chunk, position_updates: PositionUpdates) -> ChunkNumber;

    /// Names the partitions that the source is reading or has yet to read, so that windows wait for each of them. The
    /// list is attached to all later chunks.
    fn announce(&self, partitions: Vec<Partition>);

    /// Everything that existed when the source started has been sent.
    fn caught_up(&self);

    /// Nothing more will be sent. Returning from `run` says the same.
    fn end(&self);

    /// Sleeps until the time is up or [`SourceContext::wake`] is called. False means stop.
    fn sleep(&self, timeout: Duration) -> bool;

    fn wake(&self);

    /// Registers a call for whenever there may be room, a commit or a stop, for sources that cannot block.
    fn on_change(&self, call: Box<dyn Fn() + Send + Sync>);

    /// The last chunk whose events are safe: confirmed by the sinks, or stored.
    fn committed(&self) -> ChunkNumber;

    /// Asks for a checkpoint at once and waits, at most this long, for it to cover the given chunk.
    fn await_commit(&self, chunk_number: ChunkNumber, timeout: Duration) -> bool;

    /// Whether waiting for a commit can still succeed. It cannot once the run is over or a successor is waiting.
    fn may_commit(&self) -> bool;

    /// Whether a stateful operator gets the source's events, so that skipping any would make its state wrong.
    fn feeds_state(&self) -> bool;

    /// An id that is unique to this source, this `data_dir` and this machine. `None` without a `data_dir`.
    fn location(&self) -> Option<&str>;

    fn stats(&self) -> &Stats;

    fn stopping(&self) -> bool {
        self.room(Duration::ZERO) == Room::Stop
    }

    /// Waits for room however long it takes. False means stop.
    fn wait_for_room(&self) -> bool {
        loop {
            match self.room(Duration::from_secs(3_600)) {
                Room::Full => {}
                room => return room == Room::Free,
            }
        }
    }
}
