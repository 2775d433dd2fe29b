//! Works out why nothing is coming out, for `status`, `top` and the page alike.

use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use headgate_data::event::{ERR, Partition, json};
use headgate_engine::{Graph, GraphNode};
use headgate_model::node::Status;
use headgate_model::plan::Role;
use headgate_model::vars::scrub;
use headgate_runtime::{Counts, Handle};

/// Events are flowing if any have in this time.
const FLOW_SPAN: Duration = Duration::from_secs(10);
const ERROR_SPAN: Duration = Duration::from_secs(60);

#[derive(Clone, Deserialize, JsonSchema, Serialize)]
pub(crate) struct Hindrance {
    /// The id of the one to look at.
    pub operator: u32,
    pub message: String,
}

#[derive(Clone, Copy, Deserialize, Eq, JsonSchema, Ord, PartialEq, PartialOrd, Serialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Tone {
    Good,
    Calm,
    Warn,
    Bad,
}

/// How a pipeline is doing, in words that are meant for people and may change.
#[derive(Deserialize, JsonSchema, Serialize)]
pub(crate) struct Verdict {
    pub tone: Tone,
    pub title: String,
    /// Causes before their effects.
    pub findings: Vec<Hindrance>,
}

fn finding(node: &GraphNode, message: String) -> Hindrance {
    Hindrance { operator: node.id, message: scrub(&message).into_owned() }
}

impl Verdict {
    pub fn of(handle: &Handle, graph: &Graph, hindrances: &[Hindrance]) -> Verdict {
        let recent = |node: &GraphNode| handle.activity().recent(node, FLOW_SPAN);
        let carries_data = carries_data(graph);
        let on_path = || {
            graph
                .nodes
                .iter()
                .zip(&carries_data)
                .filter(|(node, carries)| **carries && !node.is_table())
                .map(|(node, _)| node)
        };
        // A pipeline with no sink ends in its views.
        let has_sink = on_path().any(|node| node.role() == Role::Sink);
        let ends = || {
            on_path()
                .filter(|node| if has_sink { node.role() == Role::Sink } else { node.consumers().next().is_none() })
        };
        let has_ended = graph.nodes.iter().all(|node| node.stats().status().0 == Status::Ended);
        // Errors stay in view for as long as nothing at all has come out.
        let counts_all = has_ended || ends().all(|node| Counts::of(node).passed == 0);
        let counts =
            |node: &GraphNode| if counts_all { Counts::of(node) } else { handle.activity().recent(node, ERROR_SPAN) };
        let errors: Vec<_> = graph.nodes.iter().filter_map(|node| erring(node, counts(node), counts_all)).collect();
        let unless_errors = |tone| if errors.is_empty() { tone } else { Tone::Warn };
        let is_stuck = |node: &&GraphNode| {
            let counts = recent(node);
            counts.taken > counts.errors && counts.passed == 0
        };
        let (holding, dropping): (Vec<_>, Vec<_>) =
            on_path().filter(is_stuck).partition(|node| node.role() == Role::Sink || node.unbound.shape.stateful);
        let said = |nodes: Vec<&GraphNode>, what: &str| {
            nodes.iter().map(|node| finding(node, format!("`{}` {what}", node.config_name()))).collect()
        };
        let (tone, title, causes) = if let Some(why) = handle.outcome().failure {
            (Tone::Bad, "Failed", Vec::from_iter(graph.nodes.first().map(|node| finding(node, why))))
        } else if !hindrances.is_empty() {
            (Tone::Bad, "Held up", hindrances.to_vec())
        } else if has_ended {
            (unless_errors(Tone::Calm), "Finished", Vec::new())
        } else if ends().any(|node| recent(node).passed > 0) {
            (unless_errors(Tone::Good), "Running", Vec::new())
        } else if !holding.is_empty() {
            (
                unless_errors(Tone::Calm),
                "Collecting",
                said(holding, "is receiving events, and has not sent its next result yet"),
            )
        } else if !dropping.is_empty()
            || (!errors.is_empty() && (counts_all || on_path().any(|node| recent(node).errors > 0)))
        {
            (Tone::Warn, "Nothing is coming out", said(dropping, "takes events, and passes none on"))
        } else if on_path()
            .any(|node| node.role() == Role::Source && node.controlled.is_empty() && recent(node).passed > 0)
        {
            let is_end = |node: &&GraphNode| {
                node.role() != Role::Source
                    && recent(node).passed > 0
                    && node.consumers().all(|next| recent(&graph.nodes[next]).taken == 0)
            };
            (
                Tone::Warn,
                "Nothing is coming out",
                said(on_path().filter(is_end).collect(), "sends its events to a port that has no link"),
            )
        } else {
            (unless_errors(Tone::Calm), "Idle, since no source is sending", Vec::new())
        };
        let silences = graph.nodes.iter().filter_map(|node| silence(graph, node));
        let warning =
            |node: &GraphNode| Some(finding(node, format!("`{}` {}", node.config_name(), node.stats().warning()?)));
        let warnings: Vec<_> = graph.nodes.iter().filter_map(warning).collect();
        let tone = if warnings.is_empty() { tone } else { tone.max(Tone::Warn) };
        Verdict {
            tone,
            title: title.into(),
            findings: warnings.into_iter().chain(silences).chain(causes).chain(errors).collect(),
        }
    }
}

/// For each node, whether events can reach it other than by an `err` or `metrics` port.
fn carries_data(graph: &Graph) -> Vec<bool> {
    let mut carries: Vec<_> = graph.nodes.iter().map(|node| node.role() == Role::Source).collect();
    for &index in &graph.order {
        let node = &graph.nodes[index];
        for next in (0..node.metrics_port()).filter(|&port| port != ERR).flat_map(|port| node.consumers_of(port)) {
            carries[next] |= carries[index];
        }
    }
    carries
}

/// Names the input that holds the node's watermark back by sending nothing.
fn silence(graph: &Graph, node: &GraphNode) -> Option<Hindrance> {
    let (source, Partition { name, number }) = node.stats().silent_input()?;
    let input = match graph.node(source) {
        None => "an upstream operator".into(),
        Some(source) if name.is_empty() => format!("`{}`", source.config_name()),
        Some(source) if source.unbound.spec.kind.title().starts_with("Kafka") => {
            format!("partition {number} of the topic `{name}`")
        }
        Some(_) => format!("the file {name}"),
    };
    let advice = "until that input sends an event or `idle_timeout` has passed";
    Some(finding(node, format!("the watermark of `{}` waits for {input}, {advice}", node.config_name())))
}

fn erring(node: &GraphNode, counts: Counts, is_total: bool) -> Option<Hindrance> {
    let last = node.stats().recent_errors().into_iter().next().filter(|_| counts.errors > 0)?;
    let (name, errors, taken) = (node.config_name(), counts.errors, counts.taken.max(counts.errors));
    let when = if is_total { "" } else { " in the last minute" };
    let why = scrub(&last.error).replace('\n', " ");
    let why = if why.len() > 200 { json::excerpt(&why) } else { why.as_str().into() };
    Some(finding(node, format!("`{name}` sent {errors} of {taken} events to `err`{when}: {why}")))
}

/// What keeps events from coming out, causes before their effects.
pub(super) fn hindrances(graph: &Graph) -> Vec<Hindrance> {
    let mut ranked: Vec<_> = (0..graph.nodes.len()).filter_map(|index| hindrance(graph, index)).collect();
    ranked.sort_by_key(|(rank, _)| *rank);
    // The operators of one query report the same message, which should appear only once.
    ranked.dedup_by(|(_, later), (_, earlier)| later.message == earlier.message);
    ranked.into_iter().map(|(_, hindrance)| hindrance).collect()
}

/// What holds up the node, if anything, with a rank that sorts causes before their effects.
fn hindrance(graph: &Graph, index: usize) -> Option<(u8, Hindrance)> {
    let node = &graph.nodes[index];
    let name = node.config_name();
    let (status, error) = node.stats().status();
    let listed = |nodes: Vec<&GraphNode>| {
        nodes.iter().map(|node| format!("`{}`", node.config_name())).collect::<Vec<_>>().join(", ")
    };
    let cause = error.as_ref().map(|error| format!(": {error}")).unwrap_or_default();
    let (rank, message) = match status {
        Status::Paused => (0, format!("`{name}` is paused{cause}")),
        _ if node.role() == Role::Sink && node.stats().is_backpressured() => {
            let is_held =
                |&source: &usize| graph.nodes[source].role() == Role::Source && graph.downstream([source])[index];
            let sources = (0..graph.nodes.len()).filter(is_held).map(|source| &graph.nodes[source]);
            (1, format!("the sink `{name}` is full, and holds back {}{cause}", listed(sources.collect())))
        }
        Status::Waiting => {
            let awaited = node.controls.iter().filter(|link| link.awaited).map(|link| &graph.nodes[link.node]);
            let tables = node.tables.iter().filter(|link| link.awaited).map(|link| &graph.nodes[link.node]);
            let tables = tables.filter(|table| !table.is_loaded_file());
            let awaited: Vec<_> =
                [("its control input", listed(awaited.collect())), ("the table", listed(tables.collect()))]
                    .into_iter()
                    .filter(|(_, names)| !names.is_empty())
                    .map(|(what, names)| format!("{what} {names}"))
                    .collect();
            let awaited = Some(awaited.join(" and ")).filter(|awaited| !awaited.is_empty())?;
            (3, format!("`{name}` waits for {awaited} to catch up{cause}"))
        }
        _ => (2, format!("the {} `{name}` is failing: {}", node.noun(), error?)),
    };
    Some((rank, finding(node, message)))
}
