//! What a sink reports about its requests.

use std::time::Duration;

use super::batcher::Outcome;
use crate::net::note_error;
use headgate_model::node::stats::{self, Cell, Stats};

const OUTCOMES: [&str; 5] = ["stored", "partial", "failed", "halved", "refused"];

pub(super) struct Meters<'a> {
    stats: &'a Stats,
    /// In the order of [`OUTCOMES`].
    requests: [Cell; 5],
    time: Cell,
    bytes: Cell,
    retries: Cell,
}

impl Meters<'_> {
    pub fn new(stats: &Stats) -> Meters<'_> {
        Meters {
            stats,
            requests: OUTCOMES.map(|outcome| stats.cell(stats::SINK_REQUESTS, &[("outcome", outcome)])),
            time: stats.cell(stats::SINK_REQUEST_TIME, &[]),
            bytes: stats.cell(stats::SINK_REQUEST_BYTES, &[]),
            retries: stats.cell(stats::SINK_RETRIES, &[]),
        }
    }

    pub fn count_attempt(&self, is_retry: bool, time: Duration, bytes: usize) {
        self.retries.add(is_retry.into());
        self.time.add(time.as_nanos() as u64);
        self.bytes.add(bytes as u64);
    }

    pub fn count_dropped(&self, count: u64, why: &str) {
        self.stats.dropped("rejected").add(count);
        note_error(self.stats, &format!("the destination has rejected {count} events without naming them: {why}"));
    }

    pub fn report(&self, outcome: Outcome) {
        let [stored, partial, failed, halved, refused] = &self.requests;
        let cell = match &outcome {
            Outcome::Stored => stored,
            Outcome::Partial(_) => partial,
            Outcome::Failed(_) => failed,
            Outcome::Halved(_) => halved,
            Outcome::Refused => refused,
        };
        cell.add(1);
        match outcome {
            Outcome::Partial(Some(why)) | Outcome::Failed(why) => self.stats.report_error(why),
            Outcome::Halved(why) => note_error(self.stats, &format!("{why}; the request is sent again in halves")),
            Outcome::Stored | Outcome::Partial(None) | Outcome::Refused => {}
        }
    }
}
