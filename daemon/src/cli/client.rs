//! Calls a running daemon over its Unix socket, or over TCP.

use std::net::IpAddr;
use std::path::PathBuf;
use std::time::Duration;

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::redirect::Policy;
use reqwest::{Method, Url};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::address::{Address, DaemonAddress};
use super::arguments::PortName;
use crate::admin::{socket_to_call, wire};
use headgate_connectors::net::{ClientTls, block_on};
use headgate_runtime::Failure;

pub(super) struct Client {
    http: reqwest::Client,
    /// The socket's path or the URL, for messages.
    place: String,
    /// With a `/` at its end.
    base: String,
    token: Option<String>,
}

/// A client for `--url`, with that URL and the token.
fn remote(daemon: &DaemonAddress, url: &str) -> Result<(reqwest::ClientBuilder, String, String), String> {
    let url = Url::parse(url).ok().filter(|url| ["http", "https"].contains(&url.scheme()));
    let url = url.ok_or("--url must start with https://, or with http:// for this machine")?;
    let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
    let is_loopback = host == "localhost" || host.parse::<IpAddr>().is_ok_and(|address| address.is_loopback());
    if url.scheme() == "http" && !is_loopback {
        return Err(
            "--url would send the token unencrypted; give the daemon `tls` and use https://, or use a tunnel".into()
        );
    }
    let read = |file: &PathBuf| {
        std::fs::read_to_string(file).map_err(|error| format!("cannot read {}: {error}", file.display()))
    };
    let in_file = daemon.token_file.as_ref().map(read).transpose()?;
    let token = in_file.map(|text| text.trim_start_matches('\u{feff}').trim().to_owned()).or(daemon.token.clone());
    let token = token.or_else(|| std::env::var("HEADGATE_TOKEN").ok());
    let token = token
        .filter(|token| !token.is_empty())
        .ok_or("--url needs a token: give --token-file, --token or HEADGATE_TOKEN")?;
    if token.contains(char::is_control) {
        return Err("the token must be one line of UTF-8 text".into());
    }
    let mut tls = ClientTls::trusting(daemon.ca.clone());
    if let Some((cert, key)) = daemon.cert.clone().zip(daemon.key.clone()) {
        tls = tls.showing(cert, key);
    }
    let builder = reqwest::Client::builder().redirect(Policy::none()).connect_timeout(Duration::from_secs(10));
    let builder = tls.configure(if is_loopback { builder.no_proxy() } else { builder })?;
    Ok((builder, format!("{}{}/", url.origin().ascii_serialization(), url.path().trim_end_matches('/')), token))
}

/// Adds the parameters that have a value to a route's query.
pub(super) fn with_query(route: &str, parameters: &[(&str, &Option<String>)]) -> String {
    let given = parameters.iter().filter_map(|(name, value)| Some((name, value.as_ref()?)));
    given.fold(route.into(), |route, (name, value)| {
        format!("{route}{}{name}={}", if route.contains('?') { '&' } else { '?' }, encoded(value))
    })
}

pub(super) fn encoded(text: &str) -> String {
    utf8_percent_encode(text, NON_ALPHANUMERIC).to_string()
}

/// The route of a pipeline, or of one of its nodes.
pub(super) fn route_of(pipeline: &str, node: Option<&str>) -> String {
    format!(
        "pipelines/{}{}",
        encoded(pipeline),
        node.map(|node| format!("/nodes/{}", encoded(node))).unwrap_or_default()
    )
}

impl Client {
    pub fn new(daemon: &DaemonAddress) -> Result<Client, Failure> {
        let (builder, place, base, token) = match daemon.chosen()? {
            Address::Url(url) => {
                let (builder, base, token) =
                    remote(daemon, url).map_err(|why| Failure::Config(format!("error: {why}")))?;
                (builder, base.clone(), base, Some(token))
            }
            Address::Socket(socket) => {
                let socket = socket.unwrap_or_else(socket_to_call);
                let builder = reqwest::Client::builder().unix_socket(socket.as_path()).tls_certs_only([]);
                (builder, socket.display().to_string(), "http://headgate/".into(), None)
            }
        };
        // Each call has a runtime of its own, which its connection does not outlast.
        let http = builder.pool_max_idle_per_host(0).build().map_err(|error| Failure::Run(error.to_string()))?;
        Ok(Client { http, place, base, token })
    }

    pub fn post<T: DeserializeOwned>(&self, route: &str, body: &impl Serialize) -> Result<T, Failure> {
        let body = serde_json::to_value(body).map_err(|error| Failure::Run(error.to_string()))?;
        self.call(Method::POST, route, Some(&body))
    }

    pub fn get<T: DeserializeOwned>(&self, route: &str) -> Result<T, Failure> {
        self.call(Method::GET, route, None)
    }

    pub fn call<T: DeserializeOwned>(&self, method: Method, route: &str, body: Option<&Value>) -> Result<T, Failure> {
        let mut bytes = Vec::new();
        self.stream(method, route, body, |part| {
            bytes.extend_from_slice(part);
            true
        })?;
        parse(if bytes.is_empty() { b"null" } else { &bytes })
    }

    /// Passes each chunk of the response to `take`, until `take` returns false.
    pub fn stream(
        &self,
        method: Method,
        route: &str,
        body: Option<&Value>,
        mut take: impl FnMut(&[u8]) -> bool,
    ) -> Result<(), Failure> {
        let exchange = async {
            let mut request = self.http.request(method, format!("{}v1/{route}", self.base));
            if let Some(token) = &self.token {
                request = request.bearer_auth(token);
            }
            if let Some(body) = body {
                request = request.json(body);
            }
            let mut response = request.send().await?;
            let status = response.status();
            if !status.is_success() {
                return Ok(Err(response.json().await.map_or(status.to_string(), |reply: wire::Error| reply.error)));
            }
            while response.chunk().await?.is_some_and(|part| take(&part)) {}
            Ok(Ok(()))
        };
        block_on(async { exchange.await.map_err(|error| self.unreachable(&error))? }).map_err(Failure::Run)
    }

    /// The route of the node in `NODE.PORT`, with this action and the port as its query.
    pub fn port_route(&self, port: &PortName, action: &str) -> Result<String, Failure> {
        let (node, name) = port.parts();
        let pipeline = only_one(self.pipelines(port.pipeline.as_deref(), Some(node))?)?;
        Ok(format!("{}/{action}?port={}", route_of(&pipeline, Some(node)), encoded(name)))
    }

    fn unreachable(&self, error: &reqwest::Error) -> String {
        let causes = std::iter::successors(Some(error as &dyn std::error::Error), |error| error.source());
        let cause = causes.last().map(ToString::to_string).unwrap_or_default();
        let hint = if self.token.is_some() && cause.contains("certificate verify failed") {
            "; name the authority that has signed its certificate with `--ca`"
        } else if !error.is_connect() || self.token.is_some() {
            ""
        } else if cause.starts_with("Permission denied") {
            "; only the daemon's user and group may use it"
        } else {
            "; start one, or name its socket with `--socket`"
        };
        format!("no daemon answers at {}: {cause}{hint}", self.place)
    }

    /// Just `wanted` if it is given, or else the names of all pipelines that have `node`, if that is given.
    pub fn pipelines(&self, wanted: Option<&str>, node: Option<&str>) -> Result<Vec<String>, Failure> {
        if let Some(wanted) = wanted {
            return Ok(vec![wanted.into()]);
        }
        let all = self.get::<wire::Pipelines>("pipelines")?.pipelines;
        let has_node = |pipeline: &&wire::Pipeline| {
            node.is_none_or(|node| pipeline.operators.iter().any(|operator| operator.node == node))
        };
        match (all.iter().filter(has_node).map(|pipeline| pipeline.name.clone()).collect::<Vec<_>>(), node) {
            (found, Some(node)) if found.is_empty() => {
                let known = all.iter().flat_map(|pipeline| &pipeline.operators).map(|operator| operator.node.as_str());
                Err(Failure::Run(headgate_model::expr::unknown("node", node, known)))
            }
            (found, _) => Ok(found),
        }
    }
}

pub(super) fn only_one(mut pipelines: Vec<String>) -> Result<String, Failure> {
    match pipelines.len() {
        0 => Err(Failure::Run("there is no pipeline".into())),
        1 => Ok(pipelines.remove(0)),
        _ => Err(Failure::Run(format!(
            "this could mean the pipeline `{}`; choose one with \
            `--pipeline`",
            pipelines.join("` or `")
        ))),
    }
}

pub(super) fn parse<T: DeserializeOwned>(answer: &[u8]) -> Result<T, Failure> {
    serde_json::from_slice(answer).map_err(|error| Failure::Run(format!("cannot read the daemon's answer: {error}")))
}
