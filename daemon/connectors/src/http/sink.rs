//! Posts events in batches, one request at a time, so that they arrive in order.

use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::body::Bytes;
use reqwest::Client;
use reqwest::header::{CONTENT_TYPE, HeaderValue};
use reqwest::redirect::Policy;
use schemars::JsonSchema;
use serde::Deserialize;

use super::client::{ClientOptions, Destination, Failure};
use crate::net::{abort_requested, block_on};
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
    /// The largest body. A single larger event goes in a request of its own. Default: 1MiB.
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

impl HttpSink {
    /// Following a redirect would turn the POST into a GET, whose 200 confirms nothing.
    fn client(&self) -> Result<Client, String> {
        self.destination.client(Policy::none())
    }

    /// The next request's body and its acknowledgement, or `None` for stop. `rest` is a batch that is partly used.
    fn fill(&self, context: &dyn SinkContext, rest: &mut Option<(Batch, usize)>) -> Option<(Vec<u8>, Ack)> {
        let mut encoder = Encoder::new(&self.encoding);
        let mut body = Vec::new();
        let mut ack = Ack::default();
        let mut next = Some(rest.take().or_else(|| Some((context.wait()?, 0)))?);
        let due = Instant::now() + self.linger;
        while let Some((batch, first)) = next {
            for (row, event) in batch.iter().enumerate().skip(first) {
                let before = body.len();
                let encoded = encoder.record(event, &mut body);
                if encoded.is_ok() {
                    body.push(b'\n');
                }
                if ack.events == self.max_events || (body.len() > self.max_size && before > 0) {
                    body.truncate(before);
                    *rest = Some((batch.clone(), row));
                    return Some((body, ack));
                }
                if let Err(why) = encoded {
                    ack.refused.push((ack.events, why));
                }
                ack.events += 1;
            }
            let is_full = ack.events == self.max_events;
            next = next_batch(context, if is_full { Instant::now() } else { due })?.map(|batch| (batch, 0));
        }
        Some((body, ack))
    }

    /// The reason if the body was refused for good, or `None` for stop.
    async fn deliver(&self, client: &mut Client, body: Bytes, context: &dyn SinkContext) -> Option<Result<(), String>> {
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
            match tokio::select! { outcome = post => outcome, () = abort_requested(context) => return None } {
                Ok(()) => return Some(Ok(())),
                Err(Failure::Permanent(why)) => return Some(Err(why)),
                Err(Failure::Temporary(why, least)) => {
                    context.stats().report_error(why);
                    if !context.sleep(backoff.step().max(least)) {
                        return None;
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

    fn run(&self, context: &dyn SinkContext) -> Result<(), ConnectorError> {
        block_on(async {
            let mut client = self.client()?;
            let mut rest = None;
            while context.sleep(Duration::ZERO)
                && let Some((body, mut ack)) = self.fill(context, &mut rest)
            {
                // Lets the client notice a connection that the server closed while this thread was waiting.
                tokio::task::yield_now().await;
                let has_events = ack.refused.len() < ack.events;
                match if has_events { self.deliver(&mut client, body.into(), context).await } else { Some(Ok(())) } {
                    None => break,
                    Some(Ok(())) => {}
                    Some(Err(why)) => {
                        let mut own: std::collections::HashMap<_, _> = ack.refused.into_iter().collect();
                        ack.refused = (0..ack.events)
                            .map(|index| (index, own.remove(&index).unwrap_or_else(|| why.clone())))
                            .collect();
                    }
                }
                context.confirm(ack);
            }
            Ok(())
        })
        .map_err(ConnectorError::Temporary)
    }
}
