//! Lets object_store send its requests through our HTTP client.

use std::time::Duration;

use object_store::aws::AmazonS3Builder;
use object_store::client::{HttpClient, HttpConnector};
use object_store::{BackoffConfig, ClientOptions, RetryConfig};
use reqwest::ClientBuilder;
use reqwest::redirect::Policy;

use crate::with_causes;

#[derive(Debug)]
struct Connector(reqwest::Client);

impl HttpConnector for Connector {
    fn connect(&self, _: &ClientOptions) -> object_store::Result<HttpClient> {
        Ok(HttpClient::new(self.0.clone()))
    }
}

pub(super) fn http_builder(timeout: Duration) -> ClientBuilder {
    reqwest::Client::builder()
        .user_agent(concat!("headgate/", env!("CARGO_PKG_VERSION")))
        // A signature holds for one host, and a redirect would carry the session token to another.
        .redirect(Policy::none())
        .http1_only()
        .timeout(timeout)
        .connect_timeout(Duration::from_secs(10))
}

/// For the services that hand out credentials on this machine or its link, which a proxy cannot reach.
pub(super) fn local_http_builder() -> ClientBuilder {
    http_builder(Duration::from_secs(5)).connect_timeout(Duration::from_secs(1)).no_proxy()
}

pub(super) fn store_builder(http: ClientBuilder) -> Result<AmazonS3Builder, String> {
    let http = http.build().map_err(|error| with_causes(&error))?;
    // Two quick retries get past a stale connection or a stray 503. By default a failure would stay hidden for minutes.
    let retry =
        RetryConfig { backoff: BackoffConfig::default(), max_retries: 2, retry_timeout: Duration::from_secs(2) };
    Ok(AmazonS3Builder::new().with_http_connector(Connector(http)).with_retry(retry).with_allow_http(true))
}
