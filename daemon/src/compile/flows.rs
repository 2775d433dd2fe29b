//! Works out what kinds of rows reach each node, and from which sources.

use std::collections::BTreeSet;

use super::describe;
use crate::engine::Graph;
use crate::event::ERR;
use crate::node::{Changelog, Inflow, Outflow};
use crate::plan::{Diagnostics, Plan, Role};
use crate::vars::Problem;

/// With `endless`, no source outside a loop counts as finite, unless the queries can run only on finite input.
pub(super) fn trace(plan: &Plan, graph: &mut Graph, endless: bool, diagnostics: &mut Diagnostics) {
    let mut problems = trace_as(plan, graph, endless);
    if endless && !problems.is_empty() {
        problems = trace_as(plan, graph, false);
    }
    diagnostics.problems(&plan.text, problems);
}

fn trace_as(plan: &Plan, graph: &mut Graph, endless: bool) -> Vec<Problem> {
    let (mut inflows, mut problems) = (vec![Inflow::default(); graph.nodes.len()], Vec::new());
    let nowhere = BTreeSet::from([0]);
    for index in graph.order.clone() {
        let node = &mut graph.nodes[index];
        let mut flow =
            Inflow { finite: node.finite && (!endless || node.is_in_loop()), ..std::mem::take(&mut inflows[index]) };
        flow.sources.extend((node.role() == Role::Source).then_some(node.id));
        let received = flow.sources.clone();
        if let Some(outflow) = node.template.recipe.kind.outflow(&flow) {
            node.template.inflow = flow.clone();
            match outflow {
                Ok(Outflow { changelog, is_made: true }) => {
                    (flow.changelog, flow.sources) = (changelog, nowhere.clone())
                }
                Ok(Outflow { changelog, .. }) => flow.changelog = changelog,
                Err(problem) => problems.push(problem),
            }
            // Where nothing can be late, nothing is lost without the link.
            let closes_early = !flow.finite || plan.nodes[index].options.get("lateness").is_some();
            node.outputs.iter_mut().filter(|port| port.name == "late").for_each(|port| port.needs_link = closes_early);
        }
        node.description = describe::description(node, &plan.nodes[index], flow.changelog);
        for port in 0..node.links.len() {
            let is_late = node.outputs[port].name == "late";
            for next in node.consumers_of(port) {
                let is_report = port == node.metrics_port();
                inflows[next].changelog = inflows[next].changelog.max(if port == ERR || is_report {
                    Changelog::Inserts
                } else {
                    flow.changelog
                });
                inflows[next].sources.extend(match port {
                    _ if is_report => &nowhere,
                    _ if port == ERR || is_late => &received,
                    _ => &flow.sources,
                });
            }
        }
    }
    problems
}
