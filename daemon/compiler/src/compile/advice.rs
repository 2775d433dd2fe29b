//! Checks that need the whole linked graph: what cannot work, and what is likely a mistake.

use super::{all_errors, foreign_syntax};
use headgate_engine::{ControlLink, Graph, GraphNode};
use headgate_model::expr::unknown;
use headgate_model::node::{Binding, LoopEdge, Runnable};
use headgate_model::plan::{Diagnostics, Plan, Role};
use headgate_model::vars::Spot;

pub(super) fn check(plan: &Plan, graph: &Graph, durable: bool, diagnostics: &mut Diagnostics) {
    let file = &plan.text;
    if !plan.nodes.iter().any(|node| node.role == Role::Source && !node.is_table) {
        diagnostics.error(file, Spot::default(), "a pipeline needs at least one node under `sources`");
    }
    let is_start = |node: &&GraphNode| matches!(node.unbound.shape.loop_edge, Some(LoopEdge::Start { .. }));
    let loops_are_valid =
        graph.nodes.iter().filter(is_start).all(|start| start.block.is_some() && start.unbound.is_compiled());
    for (index, (node, written)) in graph.nodes.iter().zip(&plan.nodes).enumerate() {
        let name = node.config_name();
        let defaults = &node.unbound.spec.defaults;
        // A loop port that emits no data cannot set any variable other than the loop's own.
        let is_silent = |link: &ControlLink| {
            graph.nodes[link.node].unbound.shape.silent.contains(&(0, link.port))
                && graph.nodes[link.node].block.is_some()
        };
        let may_arrive = !node.controls.iter().all(is_silent) || written.control.len() > node.controls.len();
        let blocks = || node.within.iter().filter_map(|&start| graph.nodes[start].block.as_ref());
        let is_given =
            |name: &String| defaults.contains_key(name) || blocks().any(|block| block.names_in_use.contains(name));
        for (variable, &spot) in
            node.unbound.uses.iter().filter(|(name, _)| !may_arrive && loops_are_valid && !is_given(name))
        {
            let what = unknown("variable", variable, defaults.keys().map(String::as_str));
            let hint = "a variable needs a default under `variables` or from `--set`, or a `control` link";
            diagnostics.error(file, spot, format!("node `{name}`: {what} ({hint})"));
        }
        let unlinked = || node.outputs.iter().zip(&node.links).filter(|(_, targets)| targets.is_empty());
        let is_unread = || {
            let mut linked = node.outputs.iter().zip(&node.links).filter(|(_, targets)| !targets.is_empty());
            linked.all(|(port, _)| port.name == "err" && !all_errors::is_named(plan, &written.name))
        };
        if node.is_table() {
            if node.is_in_loop() {
                let message =
                    format!("a table outlasts a loop's iterations, so `{name}` cannot be fed from inside one");
                diagnostics.error(file, written.spot, message);
            } else if graph.table_links().all(|(table, _)| table.id != node.id) {
                diagnostics.warn(file, written.spot, format!("nothing looks anything up in the table `{name}`"));
            }
        } else if node.keep.is_some() {
            // The node's events are kept as results, so they need no consumer.
        } else if node.role() != Role::Sink && node.block.is_none() && is_unread() {
            diagnostics.warn(file, written.spot, format!("nothing reads from `{name}`, so its events are dropped"));
        } else {
            for (port, _) in unlinked().filter(|(port, _)| port.needs_link) {
                let message = format!("nothing reads from `{name}.{}`, so its events are dropped", port.name);
                diagnostics.warn(file, written.spot, message);
            }
        }
        if node.block.as_ref().is_some_and(|block| !block.per_event) && !node.finite {
            diagnostics.error(
                file,
                written.spot,
                format!(
                    "the input of `{name}` never ends, so the loop could never collect all of it in `rows`; set \
                    `per: event`"
                ),
            );
        }
        let is_endless = |link: &&ControlLink| !graph.nodes[link.caught_up_with].finite;
        if let Some(link) = node
            .controls
            .iter()
            .find(is_endless)
            .filter(|_| node.role() == Role::Source && node.finite && !node.is_in_loop() && !node.is_table())
        {
            let hint = "to read it once for each message, put it in a loop with `per: event`";
            let message = format!(
                "`{name}` is read once, but its control input `{}` never ends, so later values have no effect; {hint}",
                graph.nodes[link.node].config_name()
            );
            diagnostics.warn(file, written.spot, message);
        }
        if let Some(sink) = sink_read_by(graph, index) {
            diagnostics.warn(
                file,
                written.spot,
                format!(
                    "`{name}` reads the file that `{sink}` writes, so it would read its own events again; add that \
                     file to `exclude`"
                ),
            );
        }
        foreign_syntax::check(plan, written, node, diagnostics);
        if let Some(stateful) = state_fed_by_group(graph, index) {
            let mut message = format!("`{name}` feeds the state of `{stateful}`, which is local to this daemon");
            message += "; daemons that share the group each keep their own, unless it has a `state_topic`";
            if !durable {
                message += ", and `run` refuses this without a `data_dir`";
            }
            diagnostics.warn(file, written.spot, message);
        }
    }
}

/// The name of a downstream sink that writes to a file which `source` reads. Options are bound to their defaults.
fn sink_read_by(graph: &Graph, source: usize) -> Option<&str> {
    let body = |node: &GraphNode| match node.unbound.prepare(&|_| None) {
        Ok(Binding::Ready(prepared, _)) => Some(prepared.body),
        _ => None,
    };
    let Runnable::Source(reader) =
        Some(&graph.nodes[source]).filter(|node| node.role() == Role::Source).and_then(body)?
    else {
        return None;
    };
    let sinks =
        graph.nodes.iter().zip(graph.downstream([source])).filter(|(node, fed)| *fed && node.role() == Role::Sink);
    let is_read = |node: &&GraphNode| matches!(body(node), Some(Runnable::Sink(sink)) if sink.file().is_some_and(|file| reader.reads(file)));
    sinks.map(|(node, _)| node).find(is_read).map(GraphNode::config_name)
}

/// The first stateful operator downstream of a source whose position is kept externally, as by a Kafka consumer group.
pub fn state_fed_by_group(graph: &Graph, source: usize) -> Option<&str> {
    let shape = &graph.nodes[source].unbound.shape;
    let fed = (shape.shares_progress && !shape.has_state_topic).then(|| graph.downstream([source]))?;
    // State in a loop does not count. It lives only while the loop runs for some events, and their positions are not
    // committed until the loop has finished.
    let lasts = |node: &GraphNode| node.unbound.shape.stateful && node.block.is_none() && !node.is_in_loop();
    graph.nodes.iter().zip(fed).find(|(node, fed)| *fed && lasts(node)).map(|(node, _)| node.config_name())
}
