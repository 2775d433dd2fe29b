//! The JSON shapes of the API and of `--json`. They are public, so they only ever gain fields.

mod pipeline;
mod results;
mod verdict;

use std::sync::Arc;

pub(crate) use pipeline::{Live, Operator, Pipeline, Pipelines};
pub(crate) use results::{Results, Row, Rows, Sample, Tried, TryRequest, Update, Updates, rows};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;
pub(crate) use verdict::{Tone, Verdict};

use headgate_data::event::time;
use headgate_engine::{Graph, GraphNode, VariableView};
use headgate_model::vars::scrub;
use headgate_runtime::{CandidateFiles, Daemon, PluginView, Report};

/// A default has no time, and its origin is `default`.
#[derive(Deserialize, JsonSchema, Serialize)]
pub(crate) struct Variable {
    pub pipeline: String,
    pub node: String,
    pub name: String,
    pub value: Value,
    pub time: Option<String>,
    pub origin: String,
    /// When the value ends, and the one before it returns.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub until: Option<String>,
    /// What a control input has written, while a write through the API hides it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub hides: Option<HiddenValue>,
}

#[derive(Deserialize, JsonSchema, Serialize)]
pub(crate) struct HiddenValue {
    pub value: Value,
    pub origin: String,
}

#[derive(Default, Deserialize, JsonSchema, Serialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct ReloadRequest {
    #[serde(default)]
    pub reset_state: Vec<String>,
    /// Watches the change for this long, such as `1m`, and takes it back if it makes things worse.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub guard: Option<String>,
}

#[derive(Default, Deserialize, JsonSchema, Serialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct RollbackRequest {
    /// A history entry. Default: the last reload.
    pub number: Option<u64>,
    #[serde(default)]
    pub reset_state: Vec<String>,
}

#[derive(Deserialize, JsonSchema, Serialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct RewindRequest {
    /// `beginning`, `end` or a time.
    pub to: String,
    #[serde(default)]
    pub reset_state: Vec<String>,
}

#[derive(Deserialize, JsonSchema, Serialize)]
pub(crate) struct ShadowRequest {
    #[serde(flatten)]
    pub candidate: CandidateFiles,
    /// Default: `30s`.
    pub r#for: Option<String>,
    /// Ends the run sooner, after this many events.
    pub events: Option<usize>,
    /// Fields to leave out of the comparison.
    #[serde(default)]
    pub ignore: Vec<String>,
}

#[derive(Deserialize, JsonSchema, Serialize)]
pub(crate) struct Reloaded {
    pub changes: Vec<String>,
    pub warnings: Vec<String>,
}

impl From<Report> for Reloaded {
    fn from(report: Report) -> Reloaded {
        Reloaded { changes: report.changes, warnings: report.warnings.iter().map(|text| scrub(text).into()).collect() }
    }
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
                let revision = node.unbound.spec.kind.revisions().into_iter().find(|revision| revision.file == file)?;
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
    #[serde(default)]
    pub tls: bool,
}

#[derive(Deserialize, JsonSchema, Serialize)]
pub(crate) struct Error {
    pub error: String,
}

impl Variable {
    pub fn new(
        pipeline: &str,
        VariableView { node, name, value, stamp, is_scoped, ends, hidden }: VariableView,
    ) -> Variable {
        let time = stamp.as_ref().map(|stamp| time::format(stamp.time));
        let origin =
            stamp.map_or(if is_scoped { "loop" } else { "default" }.into(), |stamp| scrub(&stamp.origin).into_owned());
        let until = ends.first().map(|&end| time::format(end));
        let hides = hidden.and_then(|hidden| {
            Some(HiddenValue { value: Value::clone(&*hidden.value?), origin: scrub(&hidden.stamp.origin).into() })
        });
        Variable { pipeline: pipeline.into(), node, name, value: Value::clone(&value), time, origin, until, hides }
    }
}
