//! What `http_get` and the sinks that speak HTTP share: the destination, and which failures are tried again.

use std::time::{Duration, SystemTime};

use indexmap::IndexMap;
use reqwest::header::{HeaderMap, HeaderName, HeaderValue, RETRY_AFTER};
use reqwest::redirect::Policy;
use reqwest::{Client, ClientBuilder, StatusCode};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::net::{ClientTls, TlsOptions, http_url};
use crate::with_causes;
use headgate_model::node::{Context, Invalid, Span, Url};

const MAX_RETRY_AFTER: Duration = Duration::from_secs(3_600);
const SHOWN_BYTES: usize = 512;

#[derive(Deserialize, JsonSchema)]
pub(super) struct ClientOptions {
    /// An http:// or https:// URL. For the `elasticsearch`, `loki`, `otlp` and `clickhouse` sinks, give the server's
    /// base address.
    url: Url,
    /// Headers for every request.
    headers: Option<IndexMap<String, String>>,
    /// The longest that one request may take. Default: 1m.
    timeout: Option<Span>,
    retry: Option<RetryOptions>,
    tls: Option<TlsOptions>,
}

/// Which failures are tried again, and how soon.
#[derive(Default, Deserialize, JsonSchema)]
struct RetryOptions {
    /// The HTTP statuses after which a request is retried, with no limit on the number of tries. Default for `http` and
    /// `http_get`: 401, 403, 404, 408, 429 and 500 to 599. The other sinks have [their own rules](sending.md#failures).
    #[schemars(inner(range(min = 300, max = 599)))]
    statuses: Option<Vec<u16>>,
    /// The longest wait between two tries, unless `Retry-After` asks for more. Default: 30s.
    max_backoff: Option<Span>,
}

pub(super) struct Destination {
    pub url: reqwest::Url,
    pub headers: HeaderMap,
    timeout: Duration,
    retry: RetryOptions,
    tls: ClientTls,
}

impl ClientOptions {
    pub fn build(self, context: &Context) -> Result<Destination, Invalid> {
        let url = http_url(&self.url.0, "url", self.tls.as_ref().map(|_| "tls"))?;
        let header = |(name, value): (String, String)| {
            let invalid =
                |part| Invalid::new("headers", format!("the {part} of `{name}` holds a character that HTTP forbids"));
            let value = HeaderValue::try_from(value).map_err(|_| invalid("value"))?;
            Ok((HeaderName::try_from(&name).map_err(|_| invalid("name"))?, value))
        };
        Ok(Destination {
            url,
            headers: self.headers.unwrap_or_default().into_iter().map(header).collect::<Result<_, _>>()?,
            timeout: Span::or(self.timeout, Duration::from_secs(60)),
            retry: self.retry.unwrap_or_default(),
            tls: self.tls.map(|tls| tls.client(context)).transpose()?.unwrap_or_default(),
        })
    }
}

impl Destination {
    pub fn builder(&self, redirects: Policy) -> Result<ClientBuilder, String> {
        let builder = Client::builder().user_agent(concat!("headgate/", env!("CARGO_PKG_VERSION"))).redirect(redirects);
        let builder = builder
            // After a redirect, `Referer` would pass on the first URL, whose path or query may hold a credential.
            .referer(false)
            .default_headers(self.headers.clone())
            .timeout(self.timeout)
            .connect_timeout(Duration::from_secs(10));
        self.tls.configure(builder)
    }

    pub fn client(&self, redirects: Policy) -> Result<Client, String> {
        self.builder(redirects)?.http1_only().build().map_err(|error| with_causes(&error))
    }

    pub fn max_backoff(&self) -> Duration {
        Span::or(self.retry.max_backoff, crate::batching::MAX_BACKOFF)
    }

    /// Whether `retry.statuses` lists the status. `None` if that option is not set.
    pub fn lists(&self, status: StatusCode) -> Option<bool> {
        self.retry.statuses.as_ref().map(|statuses| statuses.contains(&status.as_u16()))
    }

    /// Whether the `http` sink and `http_get` try again after this status.
    pub fn retries(&self, status: StatusCode) -> bool {
        self.lists(status).unwrap_or(matches!(status.as_u16(), 401 | 403 | 404 | 408 | 429 | 500..=599))
    }

    /// Scheme, host and port. The rest of a URL often holds a credential.
    pub fn name(&self) -> String {
        self.url.origin().ascii_serialization()
    }

    pub fn explain_error(&self, error: reqwest::Error) -> String {
        format!("{}: {}", self.name(), with_causes(&error.without_url()))
    }

    /// Quotes the start of what the server has said.
    pub fn explain_answer(&self, status: StatusCode, said: &[u8]) -> String {
        let said = String::from_utf8_lossy(&said[..said.len().min(SHOWN_BYTES)]);
        format!("{} answered {status}: {}", self.name(), said.trim()).trim_end_matches([':', ' ']).to_owned()
    }
}

/// How long the server asks its client to wait.
pub(super) fn retry_after(headers: &HeaderMap) -> Duration {
    let Some(text) = headers.get(RETRY_AFTER).and_then(|value| value.to_str().ok()).map(str::trim) else {
        return Duration::ZERO;
    };
    let until_date =
        || SystemTime::from(chrono::DateTime::parse_from_rfc2822(text).ok()?).duration_since(SystemTime::now()).ok();
    text.parse().ok().map(Duration::from_secs).or_else(until_date).unwrap_or_default().min(MAX_RETRY_AFTER)
}
