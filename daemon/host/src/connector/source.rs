//! A plugin as a source: polls it while the pipeline has room, and tells it what has become safe.

use std::cell::OnceCell;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::connection::{Connection, Endpoint};
use super::positions::SourceMap;
use super::record_log::{Polled, RecordLog};
use crate::worker::{Answer, Request, Retry};
use headgate_data::codec::{Chunk, Decoding};
use headgate_data::event::{BYTES, time};
use headgate_model::node::{Backoff, ConnectorError, Room, Source, SourceContext};

/// How long a poll may block, and so how long an acknowledgement or a stop waits for its turn.
const POLL_WAIT: Duration = Duration::from_millis(100);
/// A worker that is still in a poll this long after a stop is killed.
const STOP_WAIT: Duration = Duration::from_secs(1);
const FIRST_IDLE_WAIT: Duration = Duration::from_millis(1);
const MAX_BACKOFF: Duration = Duration::from_secs(30);

pub(crate) struct PluginSource {
    pub name: String,
    pub endpoint: Endpoint,
    pub decoding: Decoding,
}

impl Source for PluginSource {
    fn decoding(&self) -> Option<&Decoding> {
        Some(&self.decoding)
    }

    fn run(&self, context: &Arc<dyn SourceContext>) -> Result<(), ConnectorError> {
        let context = &**context;
        let map = SourceMap::load(&self.name, &context.positions()).map_err(ConnectorError::Fatal)?;
        let opened = self.endpoint.open(&map.safe_log(), &|| context.stopping());
        if context.stopping() {
            return Ok(());
        }
        let mut run = Run {
            source: self,
            context,
            connection: opened.map_err(String::from)?,
            map,
            owed: None,
            records: 0,
            backoff: Backoff::up_to(MAX_BACKOFF),
        };
        if run.map.is_used() {
            run.deliver(Vec::new(), Vec::new())?;
        }
        if run.read()? {
            context.end();
            run.acknowledge_the_rest()?;
        }
        Ok(())
    }
}

struct Run<'a> {
    source: &'a PluginSource,
    context: &'a dyn SourceContext,
    connection: Connection,
    map: SourceMap,
    /// When the plugin is to be told of the safe map, which it has not taken yet.
    owed: Option<Instant>,
    records: u64,
    backoff: Backoff,
}

impl Run<'_> {
    /// Polls until the input ends or the source is stopped. Returns false if the instance had to be given up.
    fn read(&mut self) -> Result<bool, String> {
        let (context, stopped_at) = (self.context, OnceCell::new());
        let is_cancelled = || context.stopping() && stopped_at.get_or_init(Instant::now).elapsed() >= STOP_WAIT;
        let (mut has_caught_up, mut idle_wait, mut not_before) = (false, FIRST_IDLE_WAIT, Instant::now());
        loop {
            self.acknowledge()?;
            let pause = not_before.saturating_duration_since(Instant::now());
            if !pause.is_zero() && context.sleep(pause.min(POLL_WAIT)) {
                continue;
            }
            match context.room(POLL_WAIT) {
                Room::Free => {}
                Room::Full => continue,
                Room::Stop => return Ok(true),
            }
            let (poll, began) = (Request::Poll { now: time::now(), wait: time::span(POLL_WAIT) }, Instant::now());
            let Answer { reply, bytes, changes, .. } = match self.connection.ask(&poll, &[], &is_cancelled) {
                Err(_) if is_cancelled() => return Ok(false),
                answer => answer?,
            };
            if let Some(retry) = &reply.retry {
                not_before = self.time_of(retry);
                continue;
            }
            let polled = RecordLog::read(&bytes, &self.source.decoding, &mut self.records);
            let Polled { chunks, partitions } = polled.ok_or("the plugin's worker sent a damaged answer")?;
            BYTES.give(bytes);
            if let Some(partitions) = partitions {
                context.announce(partitions);
            }
            // A plugin that returns at once with nothing must not keep a core busy.
            if chunks.is_empty() && !reply.more {
                (not_before, idle_wait) = (began + idle_wait, (2 * idle_wait).min(POLL_WAIT));
            } else {
                idle_wait = FIRST_IDLE_WAIT;
            }
            if !chunks.is_empty() || !changes.is_empty() {
                self.deliver(chunks, changes)?;
            }
            self.note_success();
            if !reply.more && !std::mem::replace(&mut has_caught_up, true) {
                context.caught_up();
            }
            if reply.has_ended {
                return Ok(true);
            }
        }
    }

    fn deliver(&mut self, mut chunks: Vec<Chunk>, changes: Vec<u8>) -> Result<(), String> {
        self.map.change(changes, |map, updates| {
            let last = chunks.pop().unwrap_or_default();
            for chunk in chunks {
                self.context.send(chunk, map.marker());
            }
            self.context.send(last, updates)
        })
    }

    fn note_success(&mut self) {
        if self.owed.is_none() {
            self.context.stats().clear_error();
            self.backoff = Backoff::up_to(MAX_BACKOFF);
        }
    }

    fn time_of(&mut self, retry: &Retry) -> Instant {
        self.context.stats().report_error(&retry.why);
        Instant::now() + Some(retry.least_wait()).filter(|wait| !wait.is_zero()).unwrap_or_else(|| self.backoff.step())
    }

    fn is_acknowledging(&self) -> bool {
        self.connection.acknowledges && self.map.is_used()
    }

    fn acknowledge(&mut self) -> Result<(), String> {
        if self.map.commit(self.context.committed()) && self.is_acknowledging() {
            self.owed.get_or_insert_with(Instant::now);
        }
        if self.owed.take_if(|due| *due <= Instant::now()).is_some() {
            // The last acknowledgement of a stop may begin after the stop has given up waiting.
            let began = Instant::now();
            let is_cancelled = || !self.context.may_commit() && began.elapsed() >= STOP_WAIT;
            let answer = self.connection.ask(&Request::Committed, &self.map.safe_log(), &is_cancelled)?;
            self.owed = answer.reply.retry.map(|retry| self.time_of(&retry));
        }
        Ok(())
    }

    fn acknowledge_the_rest(&mut self) -> Result<(), String> {
        while self.is_acknowledging() && (self.owed.is_some() || self.map.last_pending().is_some()) {
            let is_last_try = !self.context.may_commit();
            match self.map.last_pending() {
                Some(last) => _ = self.context.await_commit(last, POLL_WAIT),
                None if is_last_try => {}
                None => std::thread::sleep(POLL_WAIT),
            }
            self.acknowledge()?;
            if is_last_try {
                break;
            }
        }
        Ok(())
    }
}
