//! A pipeline as it is planned, and as it runs.

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::verdict::{Hindrance, Verdict, hindrances};
use headgate_compiler::compile::stages;
use headgate_compiler::config::DescriptionStyle;
use headgate_data::event::time;
use headgate_engine::{Graph, GraphNode, Target};
use headgate_model::node::stats::{self, Metric};
use headgate_model::node::{PortKind, Status};
use headgate_model::vars::scrub;
use headgate_runtime::{ConfigurationStatus, Handle};

#[derive(Deserialize, JsonSchema, Serialize)]
pub(crate) struct Pipelines {
    pub pipelines: Vec<Pipeline>,
    /// Only from a running daemon.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub configuration: Option<ConfigurationStatus>,
}

#[derive(Deserialize, JsonSchema, Serialize)]
pub(crate) struct Pipeline {
    pub name: String,
    pub operators: Vec<Operator>,
    pub stages: Vec<Stage>,
    pub links: Vec<Link>,
    /// What keeps events from coming out, causes before their effects. Absent if nothing does.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub hindrances: Vec<Hindrance>,
    /// Only for a pipeline that runs.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub verdict: Option<Verdict>,
}

#[derive(Deserialize, JsonSchema, Serialize)]
pub(crate) struct Operator {
    pub id: u32,
    pub name: String,
    pub node: String,
    /// `source`, `operator`, `sink` or `table`.
    pub role: String,
    pub description: String,
    /// The names of the variables that it uses.
    pub variables: Vec<String>,
    /// Its output ports. `metrics` is among them only if it has a link.
    pub ports: Vec<Port>,
    #[serde(flatten)]
    pub live: Option<Live>,
}

#[derive(Deserialize, JsonSchema, Serialize)]
pub(crate) struct Port {
    pub name: String,
    pub kind: PortKind,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub label: Option<String>,
}

/// What only a running operator has.
#[derive(Deserialize, JsonSchema, Serialize)]
pub(crate) struct Live {
    pub status: Status,
    pub error: Option<String>,
    /// Events so far, by port.
    pub r#in: IndexMap<String, u64>,
    pub out: IndexMap<String, u64>,
    /// The ports that have results.
    pub kept: Vec<String>,
    /// A source is held back, or a sink's buffer is full.
    pub backpressure: bool,
    /// For a sink: from 0 to 1.
    pub buffer_fill: Option<f64>,
    pub busy_seconds: Option<f64>,
    /// The last events that have left by `err`, newest first, whatever that port is linked to.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub recent_errors: Vec<RecentError>,
}

#[derive(Deserialize, JsonSchema, Serialize)]
pub(crate) struct RecentError {
    pub time: String,
    pub error: String,
    /// The file and line, or the like.
    pub place: Option<String>,
    /// The start of the event or record.
    pub input: String,
}

#[derive(Deserialize, JsonSchema, Serialize)]
pub(crate) struct Stage {
    pub name: String,
    pub description: String,
    /// Their ids.
    pub operators: Vec<u32>,
}

/// From an output port of one operator to another operator, both by their ids.
#[derive(Deserialize, JsonSchema, Serialize)]
pub(crate) struct Link {
    pub from: u32,
    pub port: String,
    pub to: u32,
    /// `data`, `control`, `feedback` for data that closes a cycle, or `table` from a lookup table to a reader.
    pub kind: String,
}

impl Pipeline {
    pub fn planned(graph: &Graph, style: DescriptionStyle) -> Pipeline {
        let stage = |stage: headgate_compiler::compile::Stage| {
            let description = if style == DescriptionStyle::Tree { stage.tree() } else { stage.cascading() };
            Stage { name: stage.name(), description, operators: stage.ids() }
        };
        let link = |(from, port, target): (usize, &str, Target)| {
            let (to, kind) = match target {
                Target::Data { node, .. } => (node, "data"),
                Target::Feedback { node, .. } => (node, "feedback"),
                Target::Control { node } => (node, "control"),
            };
            Link { from: graph.nodes[from].id, port: port.into(), to: graph.nodes[to].id, kind: kind.into() }
        };
        let table_link = |(table, reader): (&GraphNode, &GraphNode)| Link {
            from: table.id,
            port: "out".into(),
            to: reader.id,
            kind: "table".into(),
        };
        Pipeline {
            name: graph.name.clone(),
            operators: graph.nodes.iter().map(Operator::planned).collect(),
            stages: stages(graph).map(stage).collect(),
            links: graph.links().map(link).chain(graph.table_links().map(table_link)).collect(),
            hindrances: Vec::new(),
            verdict: None,
        }
    }

    pub fn running(handle: &Handle, style: DescriptionStyle) -> Pipeline {
        let graph = handle.graph();
        let mut pipeline = Pipeline::planned(&graph, style);
        for (operator, node) in pipeline.operators.iter_mut().zip(&graph.nodes) {
            operator.live = Some(Live::of(handle, node));
        }
        let hindrances = hindrances(&graph);
        Pipeline { verdict: Some(Verdict::of(handle, &graph, &hindrances)), hindrances, ..pipeline }
    }
}

impl Operator {
    fn planned(node: &GraphNode) -> Operator {
        let ports =
            node.outputs.iter().zip(&node.links).filter(|(port, links)| port.name != "metrics" || !links.is_empty());
        Operator {
            id: node.id,
            name: node.name.clone(),
            node: node.config_name().into(),
            role: node.noun(),
            description: node.description.clone(),
            variables: node.unbound.uses.keys().cloned().collect(),
            ports: ports
                .map(|(port, _)| Port { name: port.name.clone(), kind: port.kind, label: port.label.clone() })
                .collect(),
            live: None,
        }
    }
}

impl Live {
    fn of(handle: &Handle, node: &GraphNode) -> Live {
        let (status, error) = node.stats().status();
        let series = node.stats().read();
        let own = |wanted: Metric| series.iter().filter(move |(metric, ..)| *metric == wanted);
        let counts = |wanted| {
            own(wanted).filter_map(|(_, labels, count)| Some((labels.first()?.1.clone(), *count as u64))).collect()
        };
        let kept = node.outputs.iter().enumerate().filter(|&(place, _)| handle.keeps(node, place));
        let recent = |known: headgate_model::node::RecentError| RecentError {
            time: time::format(known.time),
            error: scrub(&known.error).into(),
            place: known.place.map(|place| scrub(&place).into()),
            input: scrub(&known.input).into(),
        };
        Live {
            status,
            error: error.map(|error| scrub(&error).into_owned()),
            r#in: counts(stats::EVENTS_IN),
            out: counts(stats::EVENTS_OUT),
            kept: kept.map(|(_, port)| port.name.clone()).collect(),
            backpressure: node.stats().is_backpressured(),
            buffer_fill: own(stats::BUFFER_FILL).next().map(|(.., value)| *value),
            busy_seconds: own(stats::BUSY).next().map(|(.., value)| *value),
            recent_errors: node.stats().recent_errors().into_iter().map(recent).collect(),
        }
    }
}
