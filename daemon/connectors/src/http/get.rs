//! Fetches a URL, once or again and again.

use std::sync::Arc;
use std::time::{Duration, Instant};

use reqwest::Client;
use reqwest::redirect::Policy;
use schemars::JsonSchema;
use serde::Deserialize;

use super::body::{BadBody, BodyFormat, Compression, MAX_BODY_SIZE};
use super::client::{ClientOptions, Destination, retry_after};
use crate::net::{AsyncSourceContext, block_on};
use headgate_data::codec::{Chunk, Decoding};
use headgate_model::node::{
    Backoff, ConnectorError, Context, DecodingOptions, Invalid, NodeShape, Options, Runnable, Size, Source,
    SourceContext, Span,
};

/// Fetches a URL and emits the events in its body.
#[derive(Deserialize, JsonSchema)]
pub struct GetOptions {
    #[serde(flatten)]
    client: ClientOptions,
    /// The time from one fetch to the next. Without this option, the URL is fetched once.
    every: Option<Span>,
    /// The size limit of a response's body. A larger body goes to the `err` port. Default: 64MiB.
    max_body_size: Option<Size>,
    #[serde(flatten)]
    decoding: DecodingOptions,
}

impl Options for GetOptions {
    fn shape(options: &serde_json::Value) -> Result<NodeShape, Invalid> {
        Ok(NodeShape::source(options.get("every").is_none()))
    }

    fn prepare(self, context: &Context) -> Result<Runnable, Invalid> {
        Ok(Runnable::Source(Arc::new(HttpGet {
            destination: self.client.build(context)?,
            every: self.every.map(|every| every.0),
            limit: Size::or(self.max_body_size, MAX_BODY_SIZE),
            decoding: self.decoding.build(context)?,
        })))
    }
}

struct HttpGet {
    destination: Destination,
    every: Option<Duration>,
    limit: usize,
    decoding: Decoding,
}

enum Failure {
    /// Worth retrying, after at least this long.
    Temporary(String, Duration),
    Permanent(String),
}

impl HttpGet {
    /// Headers may hold credentials, so they do not follow a redirect to another site.
    fn client(&self) -> Result<Client, String> {
        let origin = self.destination.url.origin();
        let has_headers = !self.destination.headers.is_empty();
        self.destination.client(Policy::custom(move |redirect| {
            let may_follow = redirect.previous().len() <= 10 && (!has_headers || redirect.url().origin() == origin);
            if may_follow { redirect.follow() } else { redirect.stop() }
        }))
    }

    /// Nothing is emitted until the body is whole, so that another try repeats nothing.
    async fn fetch(&self, client: &Client) -> Result<Vec<Chunk>, Failure> {
        let destination = &self.destination;
        let mut body = Vec::new();
        let unreachable = |error| Failure::Temporary(destination.explain_error(error), Duration::ZERO);
        let mut response = client.get(destination.url.clone()).send().await.map_err(unreachable)?;
        let (status, wait) = (response.status(), retry_after(response.headers()));
        if !status.is_success() {
            let why = destination.explain_answer(status, &response.chunk().await.ok().flatten().unwrap_or_default());
            return Err(if destination.retries(status) {
                Failure::Temporary(why, wait)
            } else {
                Failure::Permanent(why)
            });
        }
        // A server cannot be told that its `Content-Encoding` is wrong, so only deflate, which has no signature to be
        // detected by, is taken from there.
        let layers = Compression::declared(response.headers()).ok();
        let layers = layers.filter(|layers| layers.contains(&Compression::Deflate)).unwrap_or_default();
        let format = BodyFormat::new(layers, response.headers(), &self.decoding).map_err(Failure::Permanent)?;
        while body.len() <= self.limit
            && let Some(part) = response.chunk().await.map_err(unreachable)?
        {
            body.extend_from_slice(&part);
        }
        let cut = if body.len() > self.limit {
            Err(BadBody::TooLarge)
        } else {
            format.cut(&body, &self.decoding, self.limit)
        };
        cut.map_err(|bad| {
            Failure::Permanent(match bad {
                BadBody::TooLarge => format!("the body is larger than max_body_size ({} bytes)", self.limit),
                BadBody::Damaged(error) => format!("the compressed body is damaged: {error}"),
            })
        })
    }

    async fn fetch_with_retry(&self, client: &Client, context: &dyn SourceContext) -> Vec<Chunk> {
        let mut backoff = Backoff::up_to(self.destination.max_backoff());
        loop {
            match self.fetch(client).await {
                Ok(chunks) => return chunks,
                Err(Failure::Permanent(why)) => {
                    let mut chunk = Chunk::default();
                    chunk.refuse(0, b"", why);
                    return vec![chunk];
                }
                Err(Failure::Temporary(why, least)) => {
                    context.stats().report_error(why);
                    tokio::time::sleep(backoff.step().max(least)).await;
                }
            }
        }
    }

    async fn poll(&self, client: &Client, tasks: &AsyncSourceContext) {
        while tasks.room().await {
            let started = Instant::now();
            let chunks = self.fetch_with_retry(client, &*tasks.context).await;
            tasks.context.stats().clear_error();
            // The chunks are all in memory already, and a stop must not cut a body in two.
            for mut chunk in chunks {
                chunk.provenance.peer = Some(self.destination.name().into());
                tasks.context.send(chunk, Vec::new());
            }
            let Some(every) = self.every else { return };
            tokio::time::sleep_until((started + every).into()).await;
        }
    }
}

impl Source for HttpGet {
    fn decoding(&self) -> Option<&Decoding> {
        Some(&self.decoding)
    }

    fn reserve(&self) -> Result<(), String> {
        self.client().map(drop)
    }

    fn check_files(&self) -> Result<(), String> {
        self.reserve()
    }

    fn run(&self, context: &Arc<dyn SourceContext>) -> Result<(), ConnectorError> {
        if self.every.is_some() {
            context.caught_up();
        }
        block_on(async {
            let client = self.client()?;
            let tasks = AsyncSourceContext::new(context);
            tokio::select! { () = self.poll(&client, &tasks) => Ok(()), () = tasks.stopped() => Ok(()) }
        })
        .map_err(ConnectorError::Temporary)
    }
}
