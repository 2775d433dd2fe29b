//! Posts events in batches, one request at a time, so that they arrive in order.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::body::Bytes;
use reqwest::Client;
use reqwest::header::{CONTENT_TYPE, HeaderValue};
use reqwest::redirect::Policy;
use schemars::JsonSchema;
use serde::Deserialize;

use super::client::{ClientOptions, Destination, Failure};
use crate::net::{abort_requested, block_on, note_error};
use headgate_data::codec::{Encoder, Encoding};
use headgate_data::event::Batch;
use headgate_model::node::{
    Ack, Barrier, ConnectorError, Context, EncodingOptions, Invalid, Next, Options, Runnable, Sink, SinkContext,
    SinkInput, Size, Span,
};

/// Posts events to a URL, one on each line of a request's body.
#[derive(Deserialize, JsonSchema)]
pub struct SinkOptions {
    #[serde(flatten)]
    client: ClientOptions,
    batch: Option<BatchOptions>,
    #[serde(flatten)]
    encoding: EncodingOptions,
}

/// What one request holds.
#[derive(Default, Deserialize, JsonSchema)]
struct BatchOptions {
    /// The most events in one request. Default: 10,000.
    #[schemars(range(min = 1))]
    max_events: Option<usize>,
    /// The largest body. A single larger event goes in a request of its own, and a request that is answered 413 is
    /// sent again in halves. Default: 1MiB.
    max_size: Option<Size>,
    /// How long a request's first event waits for others. Default: 100ms.
    timeout: Option<Span>,
}

impl Options for SinkOptions {
    fn prepare(self, context: &Context) -> Result<Runnable, Invalid> {
        let mut destination = self.client.build(context)?;
        let encoding = self.encoding.build()?;
        let batch = self.batch.unwrap_or_default();
        destination
            .headers
            .entry(CONTENT_TYPE)
            .or_insert(HeaderValue::from_static(encoding.codec.format().media_type()));
        Ok(Runnable::Sink(Arc::new(HttpSink {
            destination,
            encoding,
            max_events: batch.max_events.unwrap_or(10_000),
            max_size: Size::or(batch.max_size, 1 << 20),
            linger: Span::or(batch.timeout, Duration::from_millis(100)),
        })))
    }
}

struct HttpSink {
    destination: Destination,
    encoding: Encoding,
    max_events: usize,
    max_size: usize,
    linger: Duration,
}

/// The events that the sink has taken and not yet confirmed.
#[derive(Default)]
struct Backlog {
    batches: VecDeque<Batch>,
    /// The number of confirmed events at the start of the first batch.
    confirmed: usize,
    /// The number of events that have been in a request already, and so do not wait for others again.
    overdue: usize,
}

impl Backlog {
    fn confirm(&mut self, events: usize) {
        self.overdue = self.overdue.saturating_sub(events);
        self.confirmed += events;
        while let Some(batch) = self.batches.pop_front_if(|batch| batch.len() <= self.confirmed) {
            self.confirmed -= batch.len();
        }
    }
}

enum Outcome {
    Accepted,
    TooLarge(String),
    Refused(String),
    Stopped,
}

impl HttpSink {
    /// Following a redirect would turn the POST into a GET, whose 200 confirms nothing.
    fn client(&self) -> Result<Client, String> {
        self.destination.client(Policy::none())
    }

    /// The next request's body and its acknowledgement, or `None` for stop. It starts with the backlog's first event.
    fn fill(&self, context: &dyn SinkContext, backlog: &mut Backlog, max_size: usize) -> Option<(Vec<u8>, Ack)> {
        let mut encoder = Encoder::new(&self.encoding);
        let mut body = Vec::new();
        let mut ack = Ack::default();
        if backlog.batches.is_empty() {
            backlog.batches.push_back(context.wait()?);
        }
        let due = Instant::now() + if backlog.overdue > 0 { Duration::ZERO } else { self.linger };
        let mut index = 0;
        while let Some(batch) = backlog.batches.get(index) {
            for event in batch.iter().skip(if index == 0 { backlog.confirmed } else { 0 }) {
                let before = body.len();
                let encoded = encoder.record(event, &mut body);
                if encoded.is_ok() {
                    body.push(b'\n');
                }
                if ack.events == self.max_events || (body.len() > max_size && ack.refused.len() < ack.events) {
                    body.truncate(before);
                    return Some((body, ack));
                }
                if let Err(why) = encoded {
                    ack.refused.push((ack.events, why));
                }
                ack.events += 1;
            }
            index += 1;
            if index == backlog.batches.len() {
                let is_full = ack.events == self.max_events;
                backlog.batches.extend(next_batch(context, if is_full { Instant::now() } else { due })?);
            }
        }
        Some((body, ack))
    }

    async fn deliver(&self, client: &mut Client, body: Bytes, context: &dyn SinkContext) -> Outcome {
        let mut backoff = self.destination.backoff();
        loop {
            let post = async {
                let mut response =
                    self.destination.attempt(client.post(self.destination.url.clone()).body(body.clone())).await?;
                // Reading a short answer to its end lets the connection be used again.
                for _ in 0..64 {
                    let Ok(Some(_)) = response.chunk().await else { break };
                }
                Ok(())
            };
            match tokio::select! { outcome = post => outcome, () = abort_requested(context) => return Outcome::Stopped }
            {
                Ok(()) => return Outcome::Accepted,
                Err(Failure::TooLarge(why)) => return Outcome::TooLarge(why),
                Err(Failure::Permanent(why)) => return Outcome::Refused(why),
                Err(Failure::Temporary(why, least)) => {
                    context.stats().report_error(why);
                    if !context.sleep(backoff.step().max(least)) {
                        return Outcome::Stopped;
                    }
                    // A new client reads certificates that were renewed, and drops connections that went stale.
                    if let Ok(new) = self.client() {
                        *client = new;
                    }
                }
            }
        }
    }
}

/// The next batch for an open request, unless the request should be sent now. The outer `None` means stop.
fn next_batch(context: &dyn SinkContext, due: Instant) -> Option<Option<Batch>> {
    loop {
        match context.next_unless_draining(due.saturating_duration_since(Instant::now())) {
            Next::Input(SinkInput::Batch(batch)) => return Some(Some(batch)),
            Next::Input(SinkInput::Barrier(Barrier { is_awaited: true, .. })) | Next::Idle => return Some(None),
            Next::Input(SinkInput::Barrier(_) | SinkInput::Committed(_)) => {}
            Next::Stop => return None,
        }
    }
}

impl Sink for HttpSink {
    fn reserve(&self) -> Result<(), String> {
        self.client().map(drop)
    }

    fn check_files(&self) -> Result<(), String> {
        self.reserve()
    }

    fn run(&self, context: &dyn SinkContext) -> Result<(), ConnectorError> {
        block_on(async {
            let mut client = self.client()?;
            let mut backlog = Backlog::default();
            let mut max_size = self.max_size;
            while context.sleep(Duration::ZERO)
                && let Some((body, mut ack)) = self.fill(context, &mut backlog, max_size)
            {
                // Lets the client notice a connection that the server closed while this thread was waiting.
                tokio::task::yield_now().await;
                let size = body.len();
                let sent = ack.events - ack.refused.len();
                let outcome =
                    if sent > 0 { self.deliver(&mut client, body.into(), context).await } else { Outcome::Accepted };
                match outcome {
                    Outcome::Stopped => break,
                    // The size grows back slowly, since one event may have been the cause, or the limit may be raised.
                    Outcome::Accepted => max_size = max_size.saturating_add(max_size / 16 + 1).min(self.max_size),
                    Outcome::TooLarge(why) if sent > 1 => {
                        note_error(context.stats(), &format!("{why}; these {size} bytes are sent again in halves"));
                        max_size = size / 2;
                        backlog.overdue = backlog.overdue.max(ack.events);
                        continue;
                    }
                    Outcome::TooLarge(why) | Outcome::Refused(why) => {
                        let mut own: HashMap<_, _> = ack.refused.into_iter().collect();
                        ack.refused = (0..ack.events)
                            .map(|index| (index, own.remove(&index).unwrap_or_else(|| why.clone())))
                            .collect();
                    }
                }
                backlog.confirm(ack.events);
                context.confirm(ack);
            }
            Ok(())
        })
        .map_err(ConnectorError::Temporary)
    }
}
