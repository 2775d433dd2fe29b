//! Checks that need the whole linked graph: what cannot work, and what is likely a mistake.

use crate::engine::Graph;
use crate::expr::unknown;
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

/// The first stateful operator behind a source whose origin remembers what has been read.
pub(crate) fn state_fed_by_group(graph: &Graph, source: usize) -> Option<&str> {
    let fed = graph.nodes[source].template.outline.shares_progress.then(|| graph.downstream([source]))?;
    graph.nodes.iter().zip(fed).find(|(node, fed)| *fed && node.template.outline.stateful).map(|(node, _)| node.node())
}
