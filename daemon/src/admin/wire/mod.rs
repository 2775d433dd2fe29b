//! The JSON shapes of the API and of `--json`. They are public, so they only ever gain fields.

mod pipeline;
mod results;

use std::sync::Arc;

pub(crate) use pipeline::{Live, Operator, Pipeline, Pipelines};
pub(crate) use results::{Results, Row, Rows, Sample, Tried, TryRequest, Update, Updates, rows};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use headgate_data::event::time;
use headgate_engine::{Graph, GraphNode, VariableView};
use headgate_model::vars::scrub;
use headgate_runtime::{Daemon, PluginView};

/// A default has no time, and its origin is `default`.
#[derive(Deserialize, JsonSchema, Serialize)]
pub(crate) struct Variable {
    pub pipeline: String,
    pub node: String,
    pub name: String,
    pub value: Value,
    pub time: Option<String>,
    pub origin: String,
}

#[derive(Default, Deserialize, JsonSchema, Serialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct ReloadRequest {
    #[serde(default)]
    pub reset_state: Vec<String>,
}

#[derive(Deserialize, JsonSchema, Serialize)]
pub(crate) struct Reloaded {
    pub changes: Vec<String>,
    pub warnings: Vec<String>,
}

#[derive(Deserialize, JsonSchema, Serialize)]
pub(crate) struct Plugin {
    pub name: String,
    pub version: String,
    /// The SHA-256 of the content that runs.
    pub digest: String,
    pub file: String,
    pub nodes: Vec<PluginNode>,
    /// The version that a rollback would bring back.
    pub previous: Option<String>,
    pub rolled_back: bool,
    /// Why the file's present content was refused.
    pub error: Option<String>,
}

#[derive(Deserialize, JsonSchema, Serialize)]
pub(crate) struct PluginNode {
    pub pipeline: String,
    pub node: String,
    /// `none` or `process`.
    pub isolation: String,
}

impl Plugin {
    pub fn all(daemon: &Daemon) -> Vec<Plugin> {
        let graphs: Vec<_> = daemon.pipelines().iter().map(|pipeline| pipeline.graph()).collect();
        let plugin = |PluginView { name, version, digest, file, previous, is_rolled_back, error }| {
            let user = |(graph, node): (&Arc<Graph>, &GraphNode)| {
                let revision = node.unbound.spec.kind.revision().filter(|revision| revision.file == file)?;
                let isolation = if revision.is_isolated { "process" } else { "none" }.into();
                Some(PluginNode { pipeline: graph.name.clone(), node: node.config_name().into(), isolation })
            };
            let nodes = graphs
                .iter()
                .flat_map(|graph| graph.nodes.iter().map(move |node| (graph, node)))
                .filter_map(user)
                .collect();
            let file = scrub(&file.to_string_lossy()).into();
            let error = error.map(|error| scrub(&error).into());
            Plugin { name, version, digest, file, nodes, previous, rolled_back: is_rolled_back, error }
        };
        daemon.plugins.read().iter().cloned().map(plugin).collect()
    }
}

#[derive(Clone, Deserialize, Serialize)]
pub(crate) struct Token {
    pub token: String,
    /// The TCP address that it is for.
    pub listen: Option<String>,
}

#[derive(Deserialize, JsonSchema, Serialize)]
pub(crate) struct Error {
    pub error: String,
}

impl Variable {
    pub fn new(pipeline: &str, VariableView { node, name, value, stamp, is_scoped }: VariableView) -> Variable {
        let time = stamp.as_ref().map(|stamp| time::format(stamp.time));
        let origin =
            stamp.map_or(if is_scoped { "loop" } else { "default" }.into(), |stamp| scrub(&stamp.origin).into_owned());
        Variable { pipeline: pipeline.into(), node, name, value: Value::clone(&value), time, origin }
    }
}
