//! The sink's options.

use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;

use super::exactly_once::{COMMITS, PostgresDestination};
use super::server::Server;
use super::table::{Target, quote_table_name};
use super::writer::Postgres;
use crate::batching::{BatchDefaults, BatchOptions, BatchingSink};
use crate::net::TlsOptions;
use crate::outbox::{Delivery, Outbox};
use headgate_model::node::{Context, Invalid, NodeShape, Options, Runnable, Span, Url};

const BATCH: BatchDefaults = BatchDefaults { max_events: 5_000, max_size: 4 << 20, linger: Duration::from_millis(100) };
/// The server takes its time limits as 32 bits of milliseconds.
const MAX_TIMEOUT: Duration = Duration::from_secs(86_400);

/// Inserts events as rows of a PostgreSQL table, or keeps one row for each key. See [PostgreSQL](postgres.md).
#[derive(Deserialize, JsonSchema)]
pub struct SinkOptions {
    /// `postgres://user:password@host:port/database`, with parameters such as `?sslmode=verify-full`.
    url: Url,
    /// The table to write to, as `table` or `schema.table`. The name is case-sensitive.
    table: String,
    /// The only columns to write, besides those in `key`. Default: every column for which the event has a field of the
    /// same name.
    #[schemars(length(min = 1))]
    columns: Option<Vec<String>>,
    /// The columns of a unique index, for upserts. An event then inserts or updates the row that has its key, and a
    /// changelog's retraction deletes that row.
    #[schemars(length(min = 1))]
    key: Option<Vec<String>>,
    /// The longest that one transaction may take, including the time to connect. Default: 30s.
    timeout: Option<Span>,
    delivery: Option<Delivery>,
    tls: Option<TlsOptions>,
    batch: Option<BatchOptions>,
    retry: Option<RetryOptions>,
}

/// How a failed transaction is tried again.
#[derive(Default, Deserialize, JsonSchema)]
struct RetryOptions {
    /// The longest wait between two tries. Default: 30s.
    max_backoff: Option<Span>,
}

impl Options for SinkOptions {
    fn shape(options: &serde_json::Value) -> Result<NodeShape, Invalid> {
        Ok(Delivery::shape(options))
    }

    fn prepare(self, context: &Context) -> Result<Runnable, Invalid> {
        let server = Server::new(&self.url.0, self.tls.map(|tls| tls.client(context)).transpose()?)?;
        let (schema, name) = quote_table_name(&self.table).map_err(|why| Invalid::new("table", why))?;
        let target =
            Target { name: format!("{schema}{name}"), columns: self.columns, key: self.key.unwrap_or_default() };
        let timeout = Span::or(self.timeout, Duration::from_secs(30));
        if timeout.is_zero() || timeout > MAX_TIMEOUT {
            return Err(Invalid::new("timeout", "must be more than 0, and at most 24h"));
        }
        // The server keeps time too. Otherwise each attempt that was given up would go on waiting there, or hold locks.
        let begin = format!(
            "BEGIN; SET LOCAL statement_timeout = {}; SET LOCAL idle_in_transaction_session_timeout = {}",
            timeout.mul_f64(0.9).as_millis().max(1),
            timeout.as_millis().max(1)
        );
        let postgres = Postgres { server, target, timeout, begin };
        if self.delivery == Some(Delivery::ExactlyOnce) {
            let given = [("batch", self.batch.is_some()), ("retry", self.retry.is_some())];
            let why = "does not apply with `delivery: exactly_once`, which writes at each checkpoint";
            Invalid::refuse_given(&given, why)?;
            return Ok(Outbox::runnable(
                PostgresDestination { postgres, commits: format!("{schema}{COMMITS}") },
                context,
            ));
        }
        let max_backoff = Span::or(self.retry.unwrap_or_default().max_backoff, crate::batching::MAX_BACKOFF);
        // Transactions that ran side by side could deadlock, and would need the server's own notion of equal keys.
        let limits = self.batch.unwrap_or_default().limits(&BATCH, 1, max_backoff);
        Ok(BatchingSink::runnable(postgres, limits))
    }
}
