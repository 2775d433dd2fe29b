//! What `http_get` and the HTTP sink share: the destination, and which failures are tried again.

use std::time::{Duration, SystemTime};

use indexmap::IndexMap;
use reqwest::header::{HeaderMap, HeaderName, HeaderValue, RETRY_AFTER};
use reqwest::redirect::Policy;
use reqwest::{Client, RequestBuilder, Response, StatusCode};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::net::{ClientTls, TlsOptions};
use crate::with_causes;
use headgate_model::node::{Backoff, Context, Invalid, Span, Url};

const MAX_RETRY_AFTER: Duration = Duration::from_secs(3_600);
const SHOWN_BYTES: usize = 512;

#[derive(Deserialize, JsonSchema)]
pub(super) struct ClientOptions {
    /// An http:// or https:// URL.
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
    /// The statuses to try again without end. Default: 401, 403, 404, 408, 429 and 500 to 599.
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

pub(super) enum Failure {
    /// Worth retrying, after at least this long.
    Temporary(String, Duration),
    /// The server answered 413.
    TooLarge(String),
    Permanent(String),
}

impl ClientOptions {
    pub fn build(self, context: &Context) -> Result<Destination, Invalid> {
        let url = reqwest::Url::parse(&self.url.0).map_err(|error| Invalid::new("url", error))?;
        match (url.scheme(), &self.tls) {
            ("https", _) | ("http", None) => {}
            ("http", Some(_)) => return Err(Invalid::new("tls", "needs an https:// URL")),
            _ => return Err(Invalid::new("url", "must start with http:// or https://")),
        }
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
    pub fn client(&self, redirects: Policy) -> Result<Client, String> {
        let builder = Client::builder().user_agent(concat!("headgate/", env!("CARGO_PKG_VERSION"))).redirect(redirects);
        let builder = builder
            // After a redirect, `Referer` would pass on the first URL, whose path or query may hold a credential.
            .referer(false)
            .default_headers(self.headers.clone())
            .timeout(self.timeout)
            .connect_timeout(Duration::from_secs(10));
        self.tls.configure(builder)?.build().map_err(|error| with_causes(&error))
    }

    pub fn backoff(&self) -> Backoff {
        Backoff::up_to(Span::or(self.retry.max_backoff, Duration::from_secs(30)))
    }

    /// Scheme, host and port. The rest of a URL often holds a credential.
    pub fn name(&self) -> String {
        self.url.origin().ascii_serialization()
    }

    pub fn unreachable(&self, error: reqwest::Error) -> Failure {
        Failure::Temporary(format!("{}: {}", self.name(), with_causes(&error.without_url())), Duration::ZERO)
    }

    pub async fn attempt(&self, request: RequestBuilder) -> Result<Response, Failure> {
        let mut response = request.send().await.map_err(|error| self.unreachable(error))?;
        let status = response.status();
        let wait = retry_after(&response);
        if status.is_success() {
            return Ok(response);
        }
        let start = response.chunk().await.ok().flatten().unwrap_or_default();
        let said = String::from_utf8_lossy(&start[..start.len().min(SHOWN_BYTES)]);
        let why = format!("{} answered {status}: {}", self.name(), said.trim()).trim_end_matches([':', ' ']).to_owned();
        let is_retryable = match &self.retry.statuses {
            Some(statuses) => statuses.contains(&status.as_u16()),
            None => matches!(status.as_u16(), 401 | 403 | 404 | 408 | 429 | 500..=599),
        };
        Err(if is_retryable {
            Failure::Temporary(why, wait.unwrap_or_default().min(MAX_RETRY_AFTER))
        } else if status == StatusCode::PAYLOAD_TOO_LARGE {
            Failure::TooLarge(why)
        } else {
            Failure::Permanent(why)
        })
    }
}

fn retry_after(response: &Response) -> Option<Duration> {
    let text = response.headers().get(RETRY_AFTER)?.to_str().ok()?.trim();
    let until_date =
        || SystemTime::from(chrono::DateTime::parse_from_rfc2822(text).ok()?).duration_since(SystemTime::now()).ok();
    text.parse().ok().map(Duration::from_secs).or_else(until_date)
}
