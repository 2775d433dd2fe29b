//! Calls a running daemon over its Unix socket.

use std::path::PathBuf;

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::Method;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::arguments::{DaemonSocket, PortName};
use crate::admin::{socket_to_call, wire};
use headgate_connectors::net::block_on;
use headgate_runtime::Failure;

pub(super) struct Client {
    socket: PathBuf,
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
    pub fn new(daemon: &DaemonSocket) -> Client {
        Client { socket: daemon.socket.clone().unwrap_or_else(socket_to_call) }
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
            let client = reqwest::Client::builder().unix_socket(self.socket.as_path()).tls_certs_only([]).build()?;
            let mut request = client.request(method, format!("http://headgate/v1/{route}"));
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
        let hint = if !error.is_connect() {
            ""
        } else if cause.starts_with("Permission denied") {
            "; only the daemon's user and group may use it"
        } else {
            "; start one, or name its socket with `--socket`"
        };
        format!("no daemon answers at {}: {cause}{hint}", self.socket.display())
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
        _ => Err(Failure::Run(format!("this could mean `{}`; choose one with `--pipeline`", pipelines.join("` or `")))),
    }
}

pub(super) fn parse<T: DeserializeOwned>(answer: &[u8]) -> Result<T, Failure> {
    serde_json::from_slice(answer).map_err(|error| Failure::Run(format!("cannot read the daemon's answer: {error}")))
}
