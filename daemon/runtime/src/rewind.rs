//! Moves a source to another place in its input.

use crate::daemon::{Daemon, Event};
use crate::history::{HistoryEntry, Requester};
use crate::node_changes::has_state;
use crate::outcome::Report;
use crate::pipeline::Handle;
use headgate_data::event::time;
use headgate_engine::GraphNode;
use headgate_model::expr::unknown;
use headgate_model::node::Rewind;
use headgate_model::plan::Role;

impl Daemon {
    /// `reset` names the nodes of the pipeline that lose their state in the same step.
    pub fn rewind(
        &self,
        pipeline: &Handle,
        source: &str,
        to: Rewind,
        reset: &[String],
        by: &Requester,
    ) -> Result<Report, String> {
        let place = match to {
            Rewind::Beginning => "the beginning".into(),
            Rewind::End => "the end".into(),
            Rewind::Time(time) => time::format(time),
        };
        let with_reset =
            if reset.is_empty() { String::new() } else { format!(", and reset the state of `{}`", reset.join("`, `")) };
        let summary = format!("moved `{source}` to {place}{with_reset}");
        let outcome =
            self.move_source(pipeline, source, to, reset).map_err(|why| format!("cannot rewind `{source}`: {why}"));
        let said = outcome.as_ref().map(|_| summary.as_str()).map_err(String::as_str);
        self.history().record(HistoryEntry::new("rewind", Some(&pipeline.name), by, said));
        outcome.map(|report| Report { changes: vec![summary], ..report })
    }

    fn move_source(&self, pipeline: &Handle, name: &str, to: Rewind, reset: &[String]) -> Result<Report, String> {
        let graph = pipeline.graph();
        let is_source = |node: &GraphNode| node.role() == Role::Source && !node.is_table();
        let sources = graph.nodes.iter().filter(|node| is_source(node)).map(GraphNode::config_name);
        let index = graph.nodes.iter().position(|node| is_source(node) && node.config_name() == name);
        let index = index.ok_or_else(|| unknown("source", name, sources))?;
        let prefix = format!("{}/", pipeline.name);
        let reset: Vec<_> = reset.iter().map(|node| node.strip_prefix(&prefix).unwrap_or(node)).collect();
        // A table takes the same rows again without harm.
        let would_recount = |node: &GraphNode| {
            node.role() == Role::Operator && has_state(node) && !node.is_table() && !reset.contains(&node.config_name())
        };
        let fed =
            graph.nodes.iter().zip(graph.downstream([index])).filter(|(node, is_fed)| *is_fed && would_recount(node));
        let mut stateful: Vec<_> = fed.map(|(node, _)| node.config_name()).filter(|_| to != Rewind::End).collect();
        stateful.dedup();
        if !stateful.is_empty() {
            let (names, flags) = (stateful.join("`, `"), stateful.join(" --reset-state "));
            return Err(format!("`{names}` would count the events again; add `--reset-state {flags}`"));
        } else if graph.nodes[index].is_in_loop() {
            return Err("the source is inside a loop, which reads it from the beginning in each iteration".into());
        }
        let id = graph.nodes[index].id;
        let positions = pipeline.source(id).ok_or("it is not running; `headgate status` says why")?.positions_at(to)?;
        let reset = reset.iter().chain([&name]).map(|node| format!("{prefix}{node}")).collect();
        self.ask(|reply| Event::Rewind { reset, source: (pipeline.name.clone(), id, positions), reply })
    }
}
