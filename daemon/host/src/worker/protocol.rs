//! What the daemon and a worker say to each other: a request, and then its reply. Both ends ship in one binary, so this
//! is no public interface. The Python end is `_worker.py`.
//!
//! A frame is three lengths (u32, little-endian) and then those three parts: a JSON head, and two of bytes.

use std::collections::BTreeMap;
use std::io::{self, IoSlice, Read, Write};
use std::time::Duration;

use indexmap::IndexMap;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use headgate_data::event::BYTES;
use headgate_data::event::time::Micros;

const MAX_BYTES: usize = 1 << 30;
const MAX_HEAD: usize = 64 << 20;
const MAX_LOGS: usize = 100;
const MAX_RETRY_WAIT: Duration = Duration::from_secs(3_600);

/// Options are JSON text.
#[derive(Clone, Deserialize, Serialize)]
#[serde(rename_all = "lowercase", tag = "op")]
pub(crate) enum Request {
    /// The frame carries the file's content.
    Load {
        file: String,
        digest: String,
    },
    /// The reply has the manifest.
    Describe {
        options: String,
    },
    Check {
        options: String,
        /// An optional hook that the plugin must have.
        needs: Option<String>,
    },
    Create {
        options: String,
        /// A restore follows.
        has_state: bool,
    },
    /// The frame carries a state's log.
    Restore {
        version: u32,
    },
    Configure {
        options: String,
    },
    /// The frame carries a batch's table and lines. The reply to this, `Timer` and `End` has the output log.
    Process {
        port: usize,
        now: Micros,
        watermark: Micros,
    },
    /// Answers [`Reply::wants_metadata`] in the middle of a `Process`. The frame carries a line for each row.
    Metadata,
    Timer {
        now: Micros,
        watermark: Micros,
    },
    End {
        port: usize,
        last: bool,
        now: Micros,
        watermark: Micros,
    },
    /// For Python: send the events that wait for a batch to `err`, since that batch ends the worker.
    /// `_worker.py` knows this request as `disown`.
    #[serde(rename = "disown")]
    DropHeldBatch {
        port: usize,
        why: String,
    },
    /// The reply has a state's log.
    Save {
        whole: bool,
    },
    /// Creates a source or a sink. The frame carries a source's map, as a state's log.
    Open {
        options: String,
    },
    /// The reply has a record log, and the changes to the map.
    Poll {
        now: Micros,
        wait: Micros,
    },
    /// The frame carries the map that is safe.
    Committed,
    /// The frame carries the items.
    Send {
        now: Micros,
        timeout: Micros,
        key: String,
        marker: String,
    },
    Recover {
        sink_id: String,
    },
}

/// A plugin's wish to be called again later.
#[derive(Clone, Deserialize, Serialize)]
pub(crate) struct Retry {
    /// The rows before this one are done.
    pub row: usize,
    pub after: Micros,
    pub why: String,
}

impl Retry {
    /// Zero leaves the wait to the host.
    pub fn least_wait(&self) -> Duration {
        Duration::from_micros(self.after.max(0) as u64).min(MAX_RETRY_WAIT)
    }
}

/// What a sink has said in one call, besides its status.
#[derive(Default, Deserialize, Serialize)]
#[serde(default)]
pub(crate) struct SendReport {
    /// The rows that are not stored, each with whether it is to be sent again, and the reason.
    pub failures: BTreeMap<usize, (bool, String)>,
    /// Whether the request was too large, and the reason.
    pub split: Option<(bool, String)>,
    pub dropped: Option<(u64, String)>,
    pub marker: Option<String>,
    /// Why the report cannot be believed.
    pub fault: Option<String>,
}

impl SendReport {
    pub fn add_dropped(&mut self, rows: u64, why: &str) {
        let earlier = self.dropped.take().map_or(0, |(rows, _)| rows);
        self.dropped = Some((earlier.saturating_add(rows), why.into()));
    }
}

#[derive(Default, Deserialize, Serialize)]
#[serde(default)]
pub(crate) struct Reply {
    pub error: Option<String>,
    pub more: bool,
    pub retry: Option<Retry>,
    pub timer: Option<Micros>,
    pub event_timer: Option<Micros>,
    /// This is no answer yet, but asks for the batch's metadata at a path.
    pub wants_metadata: Option<String>,
    /// A source has the hook `committed`.
    pub acknowledges: bool,
    pub has_ended: bool,
    pub sent: SendReport,
    /// The version of a saved state.
    pub version: u32,
    pub whole: bool,
    /// All of the instance's paths, if it has new ones.
    pub paths: Option<Vec<String>>,
    pub reports: Reports,
}

#[derive(Default, Deserialize, Serialize)]
#[serde(default)]
pub(crate) struct Reports {
    pub logs: Vec<(i32, String)>,
    /// By the key of the series.
    pub counts: IndexMap<String, u64>,
    pub gauges: IndexMap<String, f64>,
}

impl Reports {
    pub fn count(&mut self, key: &str, amount: u64) {
        match self.counts.get_mut(key) {
            Some(count) => *count = count.wrapping_add(amount),
            None => _ = self.counts.insert(key.into(), amount),
        }
    }

    pub fn log(&mut self, level: i32, message: &str) {
        match self.logs.len() {
            ..MAX_LOGS => self.logs.push((level, message[..message.floor_char_boundary(16 << 10)].into())),
            MAX_LOGS => self.logs.push((2, "further lines of this call are left out".into())),
            _ => {}
        }
    }
}

pub(super) fn write_frame(mut out: impl Write, head: &impl Serialize, parts: [&[u8]; 2]) -> io::Result<()> {
    let head = serde_json::to_vec(head)?;
    if parts.iter().any(|part| part.len() > MAX_BYTES) {
        return Err(io::Error::other("a message is larger than 1 GiB"));
    }
    let lengths = [head.len(), parts[0].len(), parts[1].len()].map(|length| (length as u32).to_le_bytes());
    let mut slices = [lengths.as_flattened(), &head, parts[0], parts[1]].map(IoSlice::new);
    let mut rest = &mut slices[..];
    while !rest.is_empty() {
        let written = out.write_vectored(rest)?;
        IoSlice::advance_slices(&mut rest, written);
    }
    Ok(())
}

/// Memory grows with what arrives, and not with what a length claims.
pub(super) fn read_frame<T: DeserializeOwned>(mut from: impl Read) -> io::Result<(T, [Vec<u8>; 2])> {
    let mut lengths = [[0; 4]; 3];
    from.read_exact(lengths.as_flattened_mut())?;
    let mut part = |index: usize, limit: usize| {
        let length = u32::from_le_bytes(lengths[index]) as usize;
        if length > limit {
            return Err(io::Error::new(io::ErrorKind::InvalidData, "a message is too large"));
        }
        let mut bytes = BYTES.take(length.min(2 << 20));
        let read = from.by_ref().take(length as u64).read_to_end(&mut bytes)?;
        if read == length { Ok(bytes) } else { Err(io::ErrorKind::UnexpectedEof.into()) }
    };
    let head = serde_json::from_slice(&part(0, MAX_HEAD)?)
        .map_err(|error| io::Error::new(io::ErrorKind::InvalidData, error))?;
    Ok((head, [part(1, MAX_BYTES)?, part(2, MAX_BYTES)?]))
}
