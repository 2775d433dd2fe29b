//! The log files of containers. A runtime writes both of a container's streams to one file, and cuts long lines into
//! *pieces*. The source's thread joins the pieces into records, and a worker turns each record into an event.

mod joiner;
mod piece;
#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::time::Duration;

pub use joiner::UNFINISHED_LINE_TIMEOUT;
pub(super) use joiner::{Joiner, Place};
use piece::STREAMS;

use crate::event::{Builder, json};

/// Gives the JSON object that describes the container whose log has this path.
pub type Describe = dyn Fn(&str) -> Arc<str> + Send + Sync;

#[derive(Clone)]
pub struct ContainerLogs {
    /// How long after its last line a multiline event is whole.
    pub multiline_timeout: Duration,
    pub describe: Arc<Describe>,
}

/// Adds the event of a record that the [`Joiner`] has written. Returns how many invalid sequences it has replaced.
pub(super) fn decode(record: &[u8], description: &str, origin: u32, events: &mut Builder) -> u64 {
    let (time, stream, message) = joiner::split_record(record);
    let (message, replaced) = super::formats::text::to_text(message);
    events.push_members(origin, |row| {
        row.add_with("timestamp", |out| json::write_string(out, time));
        row.add_with("stream", |out| json::write_string(out, STREAMS[stream]));
        row.add_with("message", |out| json::write_string(out, &message));
        row.add_with("kubernetes", |out| out.extend_from_slice(description.as_bytes()));
    });
    replaced
}
