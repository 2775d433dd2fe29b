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
use crate::codec::{Codec, Encoder, Encoding};
use crate::connectors::net::{block_on, parting};
use crate::event::Batch;
use crate::node::{Body, Context, EncodingOptions, Invalid, Next, Options, Outlet, Receipt, Sink, Size, Span};

/// Posts events to a URL, one on each line of a request's body.
#[derive(Deserialize, JsonSchema)]
pub(crate) struct SinkOptions {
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
    fn prepare(self, context: &Context) -> Result<Body, Invalid> {
        let (mut destination, encoding, batch) =
            (self.client.build(context)?, self.encoding.build()?, self.batch.unwrap_or_default());
        destination.headers.entry(CONTENT_TYPE).or_insert(HeaderValue::from_static(match encoding.codec {
            Codec::Json => "application/x-ndjson",
            Codec::Text => "text/plain; charset=utf-8",
            Codec::Csv => "text/csv; charset=utf-8",
            Codec::Bytes => "application/octet-stream",
        }));
        Ok(Body::Sink(Arc::new(HttpSink {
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

    /// The next request's body and what it settles, or `None` for stop. `rest` is a batch that is partly used.
    fn fill(&self, outlet: &dyn Outlet, rest: &mut Option<(Batch, usize)>) -> Option<(Vec<u8>, Receipt)> {
        let (mut encoder, mut body, mut receipt) = (Encoder::new(&self.encoding), Vec::new(), Receipt::default());
        let mut next = Some(rest.take().or_else(|| Some((outlet.wait()?, 0)))?);
        let due = Instant::now() + self.linger;
        while let Some((batch, first)) = next {
            for (row, event) in batch.iter().enumerate().skip(first) {
                let before = body.len();
                let encoded = encoder.record(event, &mut body).map(|()| body.push(b'\n'));
                if receipt.events == self.max_events || (body.len() > self.max_size && before > 0) {
                    body.truncate(before);
                    *rest = Some((batch.clone(), row));
                    return Some((body, receipt));
                }
                receipt.refused.extend(encoded.err().map(|why| (receipt.events, why)));
                receipt.events += 1;
            }
            let is_full = receipt.events == self.max_events;
            next = match outlet.next_unless_draining(if is_full {
                Duration::ZERO
            } else {
                due.saturating_duration_since(Instant::now())
            }) {
                Next::Batch(batch) => Some((batch, 0)),
                Next::Idle => None,
                Next::Stop => return None,
            };
        }
        Some((body, receipt))
    }

    /// The reason if the body was refused for good, or `None` for stop.
    async fn deliver(&self, client: &mut Client, body: Bytes, outlet: &dyn Outlet) -> Option<Result<(), String>> {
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
            match tokio::select! { outcome = post => outcome, () = parting(outlet) => return None } {
                Ok(()) => return Some(Ok(())),
                Err(Failure::ForGood(why)) => return Some(Err(why)),
                Err(Failure::ForNow(why, least)) => {
                    outlet.stats().trouble(why);
                    outlet.sleep(backoff.step().max(least)).then_some(())?;
                    // A new client reads certificates that were renewed, and drops connections that went stale.
                    *client = self.client().unwrap_or_else(|_| client.clone());
                }
            }
        }
    }
}

impl Sink for HttpSink {
    fn reserve(&self) -> Result<(), String> {
        self.client().map(drop)
    }

    fn run(&self, outlet: &dyn Outlet) -> Result<(), String> {
        block_on(async {
            let (mut client, mut rest) = (self.client()?, None);
            while outlet.sleep(Duration::ZERO)
                && let Some((body, mut receipt)) = self.fill(outlet, &mut rest)
            {
                // Lets the client notice a connection that the server closed while this thread was waiting.
                tokio::task::yield_now().await;
                let has_events = receipt.refused.len() < receipt.events;
                match if has_events { self.deliver(&mut client, body.into(), outlet).await } else { Some(Ok(())) } {
                    None => break,
                    Some(Ok(())) => {}
                    Some(Err(why)) => {
                        let mut own: std::collections::HashMap<_, _> = receipt.refused.into_iter().collect();
                        receipt.refused = (0..receipt.events)
                            .map(|place| (place, own.remove(&place).unwrap_or_else(|| why.clone())))
                            .collect();
                    }
                }
                outlet.confirm(receipt);
            }
            Ok(())
        })
    }
}
