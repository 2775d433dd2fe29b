//! Checks a source or a sink. Nothing is acknowledged, and only events that the user has named are sent.

use std::time::{Duration, Instant};

use super::codec::excerpt;
use super::report::{CheckStatus, PluginCheck};
use crate::connector::{Endpoint, RecordLog, write_item};
use crate::worker::Request;
use headgate_data::codec::{Codec, Decoding};
use headgate_data::event::{Batch, time};
use headgate_model::node::stats;

const POLL_WAIT: Duration = Duration::from_millis(100);
/// A source that has given nothing is polled for this long.
const PATIENCE: Duration = Duration::from_secs(1);

impl PluginCheck {
    /// The other system need not be there, so only a crash or a hang fails the check.
    fn attempt<T>(
        &mut self,
        check: &'static str,
        endpoint: &Endpoint,
        outcome: Result<(T, String), String>,
    ) -> Option<T> {
        match outcome {
            Err(why) if endpoint.stats.total(stats::WORKER_CRASHES) == 0 => {
                self.note(check, CheckStatus::Warning, why);
                None
            }
            outcome => self.step(check, outcome),
        }
    }

    pub(super) fn exercise_source(&mut self, endpoint: &Endpoint) -> Option<()> {
        let open = |map: &[u8]| endpoint.open(map, &|| false).map(|it| (it, String::new())).map_err(String::from);
        let mut connection = self.attempt("create", endpoint, open(&[]))?;
        let (mut map, began) = (Vec::new(), Instant::now());
        let mut poll = || loop {
            let request = Request::Poll { now: time::now(), wait: time::span(POLL_WAIT) };
            let answer = connection.ask(&request, &[], &|| false)?;
            answer.reply.retry.map_or(Ok(()), |retry| Err(format!("it asks for a retry: {}", retry.why)))?;
            map.extend(answer.changes);
            let (decoding, mut count) = (Decoding { codec: Codec::Bytes, ..Decoding::default() }, 0);
            let polled = RecordLog::read(&answer.bytes, &decoding, &mut count).ok_or("its answer is damaged")?;
            if let Some(events) = polled.chunks.into_iter().next().map(|chunk| chunk.decode("").events) {
                return Ok(((), format!("{count} records; {}", excerpt(events.get(0).map_or(&[], |it| it.bytes())))));
            } else if answer.reply.has_ended || began.elapsed() > PATIENCE {
                return Ok(((), "no records".into()));
            }
            std::thread::sleep(POLL_WAIT / 10);
        };
        self.attempt("poll", endpoint, poll())?;
        drop(connection);
        if map.is_empty() {
            self.note("resume", CheckStatus::Skipped, "it has kept no position".into());
            return Some(());
        }
        self.step("resume", open(&map)).map(drop)
    }

    pub(super) fn exercise_sink(&mut self, endpoint: &Endpoint, events: Option<&Batch>) -> Option<()> {
        let opened = endpoint.open(&[], &|| false).map(|it| (it, String::new())).map_err(String::from);
        let mut connection = self.attempt("create", endpoint, opened)?;
        let Some(events) = events.filter(|events| !events.is_empty()) else {
            self.note("send", CheckStatus::Skipped, "give `--events` to have them sent to the real destination".into());
            return Some(());
        };
        let mut items = Vec::new();
        for event in events.iter() {
            write_item(event, true, &mut items);
        }
        let request = endpoint.send_request("", "");
        let sent = connection.ask(&request, &items, &|| false).map_err(String::from).and_then(|answer| {
            let (retry, sent) = (answer.reply.retry.map(|retry| retry.why), answer.reply.sent);
            let first = retry.or(sent.split.map(|(_, why)| why)).or(sent.dropped.map(|(_, why)| why));
            match first.or(sent.failures.into_values().next().map(|(_, why)| why)) {
                Some(why) => Err(format!("not all events are stored: {why}")),
                None => Ok(((), format!("{} events are stored", events.len()))),
            }
        });
        self.attempt("send", endpoint, sent)
    }
}
