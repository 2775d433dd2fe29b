//! The JSON shapes of the API and of `--json`. They are public, so they only ever gain fields.

use std::sync::Arc;

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_json::value::RawValue;

use crate::compile::stages;
use crate::config::DescriptionStyle;
use crate::engine::{Graph, GraphNode, VariableView};
use crate::event::time;
use crate::node::{PortKind, Status, stats};
use crate::runtime::{Daemon, PluginView};
use crate::vars::scrub;

#[derive(Deserialize, Serialize)]
pub(crate) struct Pipelines {
    pub pipelines: Vec<Pipeline>,
}

#[derive(Deserialize, Serialize)]
pub(crate) struct Pipeline {
    pub name: String,
    pub operators: Vec<Operator>,
    pub stages: Vec<Stage>,
}

#[derive(Deserialize, Serialize)]
pub(crate) struct Operator {
    pub id: u32,
    pub name: String,
    pub node: String,
    pub description: String,
    /// The names of the variables that it uses.
    pub variables: Vec<String>,
    #[serde(flatten)]
    pub live: Option<Live>,
}

/// What only a running operator has.
#[derive(Deserialize, Serialize)]
pub(crate) struct Live {
    pub status: Status,
    pub error: Option<String>,
    /// Events so far, by port.
    pub r#in: IndexMap<String, u64>,
    pub out: IndexMap<String, u64>,
}

#[derive(Deserialize, Serialize)]
pub(crate) struct Stage {
    pub name: String,
    pub description: String,
}

/// A default has no time, and its origin is `default`.
#[derive(Deserialize, Serialize)]
pub(crate) struct Variable {
    pub pipeline: String,
    pub node: String,
    pub name: String,
    pub value: Value,
    pub time: Option<String>,
    pub origin: String,
}

#[derive(Deserialize, Serialize)]
pub(crate) struct Results {
    pub kind: PortKind,
    pub rows: Vec<Box<RawValue>>,
    /// The `after` of the next page.
    pub next: u64,
}

#[derive(Default, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct ReloadRequest {
    #[serde(default)]
    pub reset_state: Vec<String>,
}

#[derive(Deserialize, Serialize)]
pub(crate) struct Reloaded {
    pub changes: Vec<String>,
    pub warnings: Vec<String>,
}

#[derive(Deserialize, Serialize)]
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

#[derive(Deserialize, Serialize)]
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
                let revision = node.template.recipe.kind.revision().filter(|revision| revision.file == file)?;
                let isolation = if revision.is_isolated { "process" } else { "none" }.into();
                Some(PluginNode { pipeline: graph.name.clone(), node: node.node().into(), isolation })
            };
            let nodes = graphs
                .iter()
                .flat_map(|graph| graph.nodes.iter().map(move |node| (graph, node)))
                .filter_map(user)
                .collect();
            let (file, error) = (scrub(&file.to_string_lossy()).into(), error.map(|error| scrub(&error).into()));
            Plugin { name, version, digest, file, nodes, previous, rolled_back: is_rolled_back, error }
        };
        daemon.plugins.read().iter().cloned().map(plugin).collect()
    }
}

#[derive(Deserialize, Serialize)]
pub(crate) struct Token {
    pub token: String,
}

#[derive(Deserialize, Serialize)]
pub(crate) struct Error {
    pub error: String,
}

impl Pipeline {
    pub fn planned(graph: &Graph, style: DescriptionStyle) -> Pipeline {
        let operator = |node: &GraphNode| {
            let (name, description) = (node.name.clone(), node.description.clone());
            Operator {
                id: node.id,
                name,
                node: node.node().into(),
                description,
                variables: node.template.uses.keys().cloned().collect(),
                live: None,
            }
        };
        let stage = |stage: crate::compile::Stage| {
            let description = if style == DescriptionStyle::Tree { stage.tree() } else { stage.cascading() };
            Stage { name: stage.name(), description }
        };
        Pipeline {
            name: graph.name.clone(),
            operators: graph.nodes.iter().map(operator).collect(),
            stages: stages(graph).map(stage).collect(),
        }
    }

    pub fn running(graph: &Graph, style: DescriptionStyle) -> Pipeline {
        let mut pipeline = Pipeline::planned(graph, style);
        for (operator, node) in pipeline.operators.iter_mut().zip(&graph.nodes) {
            let ((status, error), series) = (node.stats().status(), node.stats().read());
            let counts = |wanted| {
                let own = series.iter().filter(|(metric, ..)| *metric == wanted);
                own.filter_map(|(_, labels, count)| Some((labels.first()?.1.clone(), *count as u64))).collect()
            };
            let error = error.map(|error| scrub(&error).into_owned());
            operator.live =
                Some(Live { status, error, r#in: counts(stats::EVENTS_IN), out: counts(stats::EVENTS_OUT) });
        }
        pipeline
    }
}

impl Variable {
    pub fn new(pipeline: &str, VariableView { node, name, value, stamp, is_scoped }: VariableView) -> Variable {
        let time = stamp.as_ref().map(|stamp| time::format(stamp.time));
        let origin =
            stamp.map_or(if is_scoped { "loop" } else { "default" }.into(), |stamp| scrub(&stamp.origin).into_owned());
        Variable { pipeline: pipeline.into(), node, name, value: Value::clone(&value), time, origin }
    }
}

impl Results {
    pub fn of_errors(page: crate::store::Page) -> Results {
        let row = |text: String| {
            RawValue::from_string(scrub(&text).into_owned()).or_else(|_| RawValue::from_string(text)).ok()
        };
        Results { kind: PortKind::Table, rows: page.rows.into_iter().filter_map(row).collect(), next: page.next }
    }
}
