//! How to reach the API server.

use std::path::{Path, PathBuf};
use std::time::Duration;

use reqwest::redirect::Policy;
use reqwest::{Client, Response};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::net::{ClientTls, http_url};
use crate::with_causes;
use headgate_model::node::{Context, FilePath, Invalid, Url};

const SERVICE_ACCOUNT: &str = "/var/run/secrets/kubernetes.io/serviceaccount";
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const SHOWN_BYTES: usize = 512;

/// The API server that has the pods' labels and annotations. In a pod, all of these have defaults.
#[derive(Default, Deserialize, JsonSchema)]
pub(super) struct ApiOptions {
    /// The URL of the Kubernetes API server. Default: the API server of the cluster in which the daemon runs.
    url: Option<Url>,
    /// A bearer token that may list and watch pods. Default, unless `url` is set: the token of the pod's service account.
    token: Option<String>,
    /// A PEM file with the CA certificates to trust. Default, unless `url` is set: the cluster's CA.
    ca: Option<FilePath>,
    /// The name of the Kubernetes node that the daemon runs on, so that only its pods are watched. Default: the
    /// environment variable `NODE_NAME`.
    node: Option<String>,
}

enum Token {
    Given(String),
    /// Kubernetes replaces this file before its token expires.
    InFile(PathBuf),
}

pub(super) struct Api {
    pods_url: reqwest::Url,
    token: Option<Token>,
    tls: ClientTls,
    has_given_ca: bool,
    pub node: Option<String>,
}

/// Why a request has failed.
pub(super) enum Failure {
    /// The server no longer has the changes since the version that was asked for.
    Expired,
    Other(String),
}

fn address_of_own_cluster() -> Option<String> {
    let host = std::env::var("KUBERNETES_SERVICE_HOST").ok().filter(|host| !host.is_empty())?;
    let port = std::env::var("KUBERNETES_SERVICE_PORT").unwrap_or_else(|_| "443".into());
    Some(if host.contains(':') { format!("https://[{host}]:{port}") } else { format!("https://{host}:{port}") })
}

impl Api {
    /// `None` if there are no options and the daemon does not run in a pod.
    pub fn new(options: Option<ApiOptions>, context: &Context) -> Result<Option<Api>, Invalid> {
        let has_options = options.is_some();
        let ApiOptions { url, token, ca, node } = options.unwrap_or_default();
        // The service account's token goes to no server but the cluster's own.
        let account = url.is_none().then_some(Path::new(SERVICE_ACCOUNT));
        let Some(address) = url.map(|url| url.0).or_else(address_of_own_cluster) else {
            return if has_options { Err(Invalid::new("api.url", "is needed outside a pod")) } else { Ok(None) };
        };
        let pods_url = format!("{}/api/v1/pods", address.trim_end_matches('/'));
        let pods_url = http_url(&pods_url, "api.url", ca.as_ref().map(|_| "api.ca"))?;
        let node = node.or_else(|| std::env::var("NODE_NAME").ok()).filter(|node| !node.is_empty());
        let is_in_name = |letter: char| letter.is_ascii_alphanumeric() || matches!(letter, '-' | '.');
        if node.as_ref().is_some_and(|node| !node.chars().all(is_in_name)) {
            return Err(Invalid::new("api.node", "a node's name has only letters, digits, `-` and `.`"));
        }
        Ok(Some(Api {
            pods_url,
            token: token.map(Token::Given).or(account.map(|folder| Token::InFile(folder.join("token")))),
            has_given_ca: ca.is_some(),
            tls: ClientTls::trusting(ca.map(|ca| context.path(&ca)).or(account.map(|folder| folder.join("ca.crt")))),
            node,
        }))
    }

    /// A missing service account is no fault of the configuration, and must not keep the logs from flowing.
    pub fn check_files(&self) -> Result<(), String> {
        if self.has_given_ca { self.client().map(drop) } else { Ok(()) }
    }

    pub fn client(&self) -> Result<Client, String> {
        let builder = Client::builder()
            .user_agent(concat!("headgate/", env!("CARGO_PKG_VERSION")))
            .redirect(Policy::none())
            .connect_timeout(CONNECT_TIMEOUT);
        self.tls.configure(builder)?.http1_only().build().map_err(|error| with_causes(&error))
    }

    /// Asks for this node's pods. The body of the answer must end within `timeout`.
    pub async fn get(&self, client: &Client, query: &[(&str, &str)], timeout: Duration) -> Result<Response, Failure> {
        let mut url = self.pods_url.clone();
        url.query_pairs_mut().extend_pairs(query);
        if let Some(node) = &self.node {
            url.query_pairs_mut().append_pair("fieldSelector", &format!("spec.nodeName={node}"));
        }
        let mut request = client.get(url).timeout(timeout);
        match &self.token {
            Some(Token::Given(token)) => request = request.bearer_auth(token.trim()),
            Some(Token::InFile(path)) => {
                let unreadable = |error| Failure::Other(format!("cannot read {}: {error}", path.display()));
                request = request.bearer_auth(std::fs::read_to_string(path).map_err(unreadable)?.trim());
            }
            None => {}
        }
        let mut response = request.send().await.map_err(|error| self.failure(error))?;
        let status = response.status();
        if status.is_success() {
            return Ok(response);
        }
        let body = response.chunk().await.ok().flatten().unwrap_or_default();
        Err(self.refusal(status.as_u16(), &body))
    }

    pub fn failure(&self, error: reqwest::Error) -> Failure {
        Failure::Other(format!(
            "{}: {}",
            self.pods_url.origin().ascii_serialization(),
            with_causes(&error.without_url())
        ))
    }

    /// `body` is usually a `Status` object, whose message says what is missing.
    pub fn refusal(&self, status: u16, body: &[u8]) -> Failure {
        if status == 410 {
            return Failure::Expired;
        }
        let parsed: serde_json::Value = serde_json::from_slice(body).unwrap_or_default();
        let said = parsed["message"].as_str().map_or(body, str::as_bytes);
        let said = String::from_utf8_lossy(&said[..said.len().min(SHOWN_BYTES)]);
        Failure::Other(format!("{} answered {status}: {}", self.pods_url.origin().ascii_serialization(), said.trim()))
    }
}
