//! Runs given events through a copy of one operator that has no state and no links.

use serde_json::json;

use super::player::Player;
use super::wiring::{empty_source, listen_to};
use crate::compile::{Compiler, PreviousVersion};
use headgate_data::event::time::Micros;
use headgate_engine::Graph;
use headgate_model::expr::unknown;
use headgate_model::node::PortKind;
use headgate_model::plan::{Diagnostics, Link, NodePlan, Plan, Role, TestEvents, TestStep};
use headgate_model::vars::{Shape, Tree};
use headgate_operators::sql::tables_of;

pub struct Scratch {
    graph: Graph,
    /// The source that feeds the chosen input.
    source: String,
    /// Each port, and the sink that takes its events.
    ports: Vec<(String, PortKind, String)>,
}

/// Each port with its events, as JSON text.
pub type Tried = Vec<(String, PortKind, Vec<String>)>;

impl Scratch {
    /// `running` is the graph of `plan`. `input` is a port, or a table of a query; the default is the first.
    pub fn new(
        plan: &Plan,
        running: &Graph,
        name: &str,
        input: Option<&str>,
        compiler: &Compiler,
    ) -> Result<Scratch, String> {
        let (written, live) = plan
            .nodes
            .iter()
            .find(|node| node.name == name)
            .zip(running.named(name).next())
            .ok_or("the node is gone")?;
        if written.role != Role::Operator || written.is_table || live.unbound.shape.loop_edge.is_some() {
            return Err(format!("`{name}` cannot be tried, since it is a source, a sink, a table or an end of a loop"));
        }
        let spot = written.spot;
        let kind = written.kind.as_ref().map_or("", |(kind, _)| kind);
        let query = written.options.get("query").and_then(Tree::scalar).filter(|_| kind == "sql");
        let inputs = query.map_or_else(|| live.unbound.shape.inputs.clone(), tables_of);
        let chosen = input.map_or(Ok(0), |input| {
            inputs
                .iter()
                .position(|known| known == input)
                .ok_or_else(|| unknown("input", input, inputs.iter().map(String::as_str)))
        })?;
        // The space avoids a clash, since the names of the user's nodes cannot contain one.
        let sources: Vec<_> = (0..inputs.len()).map(|place| format!("input {place}")).collect();
        let links = inputs.into_iter().zip(&sources).map(|(input, source)| (input, Link::parse(source, spot)));
        let mut node = NodePlan { inputs: links.collect(), control: Vec::new(), keep: None, ..written.clone() };
        // Trial events may well crash a plugin, so the copy runs in a process of its own.
        if let (Shape::Map(options), "plugin") = (&mut node.options.shape, kind) {
            options.retain(|option| option.key != "isolation");
            options.extend_from_slice(Tree::of(&json!({"isolation": "process"}), spot).entries());
        }
        let source = |name: &String| empty_source(name, spot);
        let mut copy =
            Plan { nodes: sources.iter().map(source).chain([node]).collect(), control: Vec::new(), ..plan.clone() };
        // The copy reads the tables of the running pipeline.
        copy.tables = live.unbound.spec.tables.clone();
        let ports = running
            .ports(name)
            .into_iter()
            .map(|(owner, port)| &owner.outputs[port])
            .filter(|port| port.name != "metrics");
        let listened = |port: &headgate_model::node::Port| {
            (
                port.name.clone(),
                port.kind,
                listen_to(&Link { node: name.into(), port: port.name.clone(), spot }, &mut copy),
            )
        };
        let ports = ports.map(listened).collect();
        let mut diagnostics = Diagnostics::default();
        let graph = compiler.compile(vec![(&copy, PreviousVersion::default())], &mut diagnostics).remove(0).graph;
        match diagnostics.errors() {
            0 => Ok(Scratch { graph, source: sources[chosen].clone(), ports }),
            _ => Err(diagnostics.to_string()),
        }
    }

    /// Ends the input after these events, so that the operator flushes everything.
    pub fn run(self, events: Vec<String>, now: Micros) -> Result<Tried, String> {
        let listeners: Vec<_> = self.ports.iter().map(|(.., sink)| sink.clone()).collect();
        let mut player = Player::new(self.graph, &listeners, now)?;
        player.play(&TestStep::Send(self.source, TestEvents { events, ..TestEvents::default() }))?;
        player.play(&TestStep::End)?;
        if let Some(why) = player.hints().first() {
            return Err(why.trim_start_matches("note: ").into());
        }
        Ok(self
            .ports
            .into_iter()
            .map(|(port, kind, sink)| (port, kind, player.received.remove(&sink).unwrap_or_default()))
            .collect())
    }
}
