//! Checks that need the whole linked graph: what cannot work, and what is likely a mistake.

use crate::engine::{Graph, GraphNode};
use crate::expr::unknown;
use crate::node::{Binding, Body};
use crate::plan::{Diagnostics, Plan, Role};
use crate::vars::Spot;

pub(super) fn check(plan: &Plan, graph: &Graph, durable: bool, diagnostics: &mut Diagnostics) {
    let file = &plan.text;
    if !plan.nodes.iter().any(|node| node.role == Role::Source) {
        diagnostics.error(file, Spot::default(), "a pipeline needs at least one node under `sources`");
    }
    for (index, (node, written)) in graph.nodes.iter().zip(&plan.nodes).enumerate() {
        let (name, defaults) = (node.node(), &node.template.recipe.defaults);
        let may_arrive = !node.controls.is_empty() || !written.control.is_empty();
        for (variable, &spot) in
            node.template.uses.iter().filter(|(name, _)| !may_arrive && !defaults.contains_key(*name))
        {
            let what = unknown("variable", variable, defaults.keys().map(String::as_str));
            let cure = "a variable needs a default under `variables` or from `--set`, or a `control` link";
            diagnostics.error(file, spot, format!("node `{name}`: {what} ({cure})"));
        }
        let unlinked = || node.outputs.iter().zip(&node.links).filter(|(_, targets)| targets.is_empty());
        if node.role() != Role::Sink && unlinked().count() == node.outputs.len() {
            diagnostics.warn(file, written.spot, format!("nothing reads from `{name}`, so its events are dropped"));
        } else {
            for (port, _) in unlinked().filter(|(port, _)| port.needs_link) {
                let message = format!("nothing reads from `{name}.{}`, so its events are dropped", port.name);
                diagnostics.warn(file, written.spot, message);
            }
        }
        if let Some(sink) = sink_read_by(graph, index) {
            diagnostics.warn(
                file,
                written.spot,
                format!(
                    "`{name}` reads the file that `{sink}` writes, so its events come round again; add it to `exclude`"
                ),
            );
        }
        written.options.each_text(&mut |text| {
            if node.template.is_expression(text) && (text.contains("${env:") || text.contains("${file:")) {
                let message =
                    "`${…}` is not replaced inside an expression; give it to a variable, and use `$name` here";
                diagnostics.warn(file, written.spot, message);
            }
        });
        if let Some(stateful) = state_fed_by_group(graph, index) {
            let mut message = format!("`{name}` feeds the state of `{stateful}`, which is local to this daemon");
            message += "; daemons that share the group each keep their own";
            if !durable {
                message += ", and `run` refuses this without a `data_dir`";
            }
            diagnostics.warn(file, written.spot, message);
        }
    }
}

/// A sink behind a source that writes where that source reads, as far as the defaults show.
fn sink_read_by(graph: &Graph, source: usize) -> Option<&str> {
    let body = |node: &GraphNode| match node.template.prepare(&|_| None) {
        Ok(Binding::Ready(prepared, _)) => Some(prepared.body),
        _ => None,
    };
    let Body::Source(reader) = Some(&graph.nodes[source]).filter(|node| node.role() == Role::Source).and_then(body)?
    else {
        return None;
    };
    let sinks =
        graph.nodes.iter().zip(graph.downstream([source])).filter(|(node, fed)| *fed && node.role() == Role::Sink);
    let is_read = |node: &&GraphNode| matches!(body(node), Some(Body::Sink(sink)) if sink.file().is_some_and(|file| reader.reads(file)));
    sinks.map(|(node, _)| node).find(is_read).map(GraphNode::node)
}

/// The first stateful operator behind a source whose origin remembers what has been read.
pub(crate) fn state_fed_by_group(graph: &Graph, source: usize) -> Option<&str> {
    let fed = graph.nodes[source].template.outline.shares_progress.then(|| graph.downstream([source]))?;
    graph.nodes.iter().zip(fed).find(|(node, fed)| *fed && node.template.outline.stateful).map(|(node, _)| node.node())
}
