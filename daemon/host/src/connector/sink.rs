//! A plugin as a sink: one more protocol for the batching that all network sinks share.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::Deserialize;

use super::connection::{Connection, Endpoint, Failure};
use super::exactly_once::PluginDestination;
use super::items::write_item;
use crate::manifest::Manifest;
use crate::worker::{self, SendReport};
use headgate_connectors::batching::{
    BatchDefaults, BatchOptions, BatchingSink, Item, ItemEncoder, ItemFailure, Order, Protocol, Reply, Request, Verdict,
};
use headgate_connectors::outbox::{Delivery, Outbox};
use headgate_data::event::Event;
use headgate_model::expr::Scope;
use headgate_model::node::{Context, Invalid, Runnable, Span, Template, TemplateText};

/// A plugin that crashes on every event, perhaps because its server is down, must not send them all to `err`.
const MAX_BLAMED: usize = 8;
const DEFAULTS: BatchDefaults =
    BatchDefaults { max_events: 1_000, max_size: 1 << 20, linger: Duration::from_millis(100) };

#[derive(Deserialize, JsonSchema)]
pub(crate) struct SinkOptions {
    /// Only events with the same key share a request, and they stay in order. The plugin is given the key.
    key: Option<TemplateText>,
    /// The most requests in flight. Each uses its own instance of the plugin. Default: 1.
    #[schemars(range(min = 1, max = 64))]
    concurrency: Option<usize>,
    batch: Option<BatchOptions>,
    /// How a request that has failed is tried again.
    retry: Option<RetryOptions>,
    delivery: Option<Delivery>,
}

#[derive(Deserialize, JsonSchema)]
struct RetryOptions {
    /// The longest wait between two tries, unless the plugin asks for more. Default: 30s.
    max_backoff: Option<Span>,
}

impl SinkOptions {
    pub fn build(self, endpoint: Endpoint, manifest: &Manifest, context: &Context) -> Result<Runnable, Invalid> {
        let (takes_row_kinds, reads_metadata) = (manifest.has("takes_changelog"), manifest.has("reads_metadata"));
        if self.delivery == Some(Delivery::ExactlyOnce) {
            let SinkOptions { key, concurrency, batch, retry, .. } = self;
            let given = [
                ("key", key.is_some()),
                ("concurrency", concurrency.is_some()),
                ("batch", batch.is_some()),
                ("retry", retry.is_some()),
            ];
            let why = "does not apply with `delivery: exactly_once`, which sends what each checkpoint covers";
            Invalid::refuse_given(&given, why)?;
            return Ok(Outbox::runnable(PluginDestination { endpoint, takes_row_kinds, reads_metadata }, context));
        }
        let concurrency = self.concurrency.unwrap_or(1);
        if takes_row_kinds && concurrency > 1 && self.key.is_none() {
            return Err(Invalid::new(
                "concurrency",
                "needs a `key` here, since the rows of a changelog must stay in order",
            ));
        }
        let key = self.key.map(|key| context.template("key", &key)).transpose()?;
        let max_backoff =
            Span::or(self.retry.and_then(|retry| retry.max_backoff), headgate_connectors::batching::MAX_BACKOFF);
        let limits = self.batch.unwrap_or_default().limits(&DEFAULTS, concurrency, max_backoff);
        Ok(BatchingSink::runnable(PluginSink { endpoint, key, takes_row_kinds, reads_metadata }, limits))
    }
}

struct PluginSink {
    endpoint: Endpoint,
    key: Option<Template>,
    takes_row_kinds: bool,
    reads_metadata: bool,
}

/// The instances of one run that have no request.
#[derive(Default)]
struct Instances {
    idle: Mutex<Vec<Connection>>,
    is_over: Arc<AtomicBool>,
    /// How many events have gone to `err` for crashing a worker since a request was last answered.
    blamed: AtomicUsize,
}

impl Drop for Instances {
    fn drop(&mut self) {
        self.is_over.store(true, Relaxed);
    }
}

impl Protocol for PluginSink {
    type Client = Instances;

    fn client(&self) -> Result<Instances, String> {
        Ok(Instances::default())
    }

    fn takes_row_kinds(&self) -> bool {
        self.takes_row_kinds
    }

    fn encoder(&self) -> impl ItemEncoder {
        Encoder { sink: self, key: String::new() }
    }

    async fn send(&self, instances: &Instances, request: &Request) -> Reply {
        let (endpoint, idle, is_over) = (self.endpoint.clone(), instances.idle.lock().pop(), instances.is_over.clone());
        let (items, send) = (request.bytes(), endpoint.send_request(&String::from_utf8_lossy(request.key()), ""));
        let bytes = items.len();
        let attempt = move |known: Option<Connection>| {
            let is_cancelled = || is_over.load(Relaxed);
            let mut connection = known.map_or_else(|| endpoint.open(&[], &is_cancelled), Ok)?;
            connection.ask(&send, &items, &is_cancelled).map(|answer| (connection, answer.reply))
        };
        // An event is blamed only if its request also crashes a fresh worker.
        let attempts =
            move || attempt(idle).or_else(|it| if let Failure::Crash(_) = it { attempt(None) } else { Err(it) });
        let verdict = match tokio::task::spawn_blocking(attempts).await {
            Ok(Ok((connection, reply))) => {
                instances.idle.lock().push(connection);
                instances.blamed.store(0, Relaxed);
                self.judge(reply, request.len()).await
            }
            Ok(Err(Failure::Crash(why))) if instances.blamed.load(Relaxed) < MAX_BLAMED => {
                instances.blamed.fetch_add(usize::from(request.len() == 1), Relaxed);
                Verdict::Invalid(why)
            }
            Ok(Err(Failure::Error(why) | Failure::Crash(why))) => Verdict::retry(why),
            Err(error) => Verdict::retry(error.to_string()),
        };
        Reply { verdict, bytes }
    }
}

impl PluginSink {
    async fn judge(&self, worker::Reply { retry, sent, .. }: worker::Reply, rows: usize) -> Verdict {
        let SendReport { mut failures, split, dropped, .. } = sent;
        match (split, retry) {
            (Some((true, why)), _) => return Verdict::TooLarge(why),
            (Some((false, why)), _) => return Verdict::Invalid(why),
            (_, Some(retry)) if retry.row == 0 => return Verdict::Retry { after: retry.least_wait(), why: retry.why },
            (_, Some(retry)) => {
                failures.extend((retry.row..rows).map(|row| (row, (true, retry.why.clone()))));
                // A verdict on single items has no wait of its own.
                self.endpoint.stats.show_error(retry.why.clone());
                tokio::time::sleep(retry.least_wait()).await;
            }
            (None, None) => {}
        }
        let first_retried =
            failures.iter().find(|(_, (is_retried, _))| *is_retried).map(|(row, it)| (*row, it.clone()));
        if let Some((first, failure)) = first_retried.filter(|_| self.key.is_some() || self.takes_row_kinds) {
            for row in first..rows {
                failures.entry(row).or_insert_with(|| failure.clone());
            }
        }
        match dropped {
            None if failures.is_empty() => return Verdict::Stored,
            Some((count, why)) if failures.is_empty() => return Verdict::Dropped { count, why },
            Some((count, _)) => self.endpoint.stats.dropped("rejected").add(count.min(rows as u64)),
            None => {}
        }
        let failure = |(is_retried, why)| if is_retried { ItemFailure::Retry(why) } else { ItemFailure::Refused(why) };
        Verdict::Items(
            failures.into_iter().filter(|(row, _)| *row < rows).map(|(row, it)| (row, failure(it))).collect(),
        )
    }
}

struct Encoder<'a> {
    sink: &'a PluginSink,
    key: String,
}

impl ItemEncoder for Encoder<'_> {
    #[inline]
    fn encode(&mut self, event: Event, scope: &Scope, item: &mut Item) -> Result<(), String> {
        if let Some(template) = &self.sink.key {
            template.render(event, scope, &mut self.key)?;
            item.key.extend_from_slice(self.key.as_bytes());
            item.identity.extend_from_slice(self.key.as_bytes());
            item.order = Order::Stream;
        }
        write_item(event, self.sink.reads_metadata, &mut item.bytes);
        Ok(())
    }
}
