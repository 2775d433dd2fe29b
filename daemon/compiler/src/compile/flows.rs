//! Works out what kinds of rows reach each node, and from which sources.

use std::collections::BTreeSet;

use super::describe;
use headgate_data::event::ERR;
use headgate_engine::{Graph, GraphNode, Target};
use headgate_model::node::{Changelog, Inflow, Outflow};
use headgate_model::plan::{Diagnostics, Plan, Role};
use headgate_model::vars::Problem;

/// With `endless`, no source outside a loop counts as finite, unless the queries can run only on finite input.
pub(super) fn trace(plan: &Plan, graph: &mut Graph, endless: bool, diagnostics: &mut Diagnostics) {
    let [mut problems, mut warnings] = trace_as(plan, graph, endless);
    if endless && !problems.is_empty() {
        [problems, warnings] = trace_as(plan, graph, false);
    }
    diagnostics.problems(&plan.text, problems);
    for warning in warnings {
        diagnostics.warn(&plan.text, warning.spot, warning.message);
    }
}

/// Returns the errors and the warnings.
fn trace_as(plan: &Plan, graph: &mut Graph, endless: bool) -> [Vec<Problem>; 2] {
    let blank = |node: &GraphNode| {
        let count = if node.feeds.len() > 1 { node.feeds.len() } else { 0 };
        Inflow { ports: vec![Inflow::default(); count], ..Inflow::default() }
    };
    let mut inflows: Vec<_> = graph.nodes.iter().map(blank).collect();
    let mut problems = Vec::new();
    let nowhere = BTreeSet::from([0]);
    let mut warnings = Vec::new();
    for index in graph.order.clone() {
        let is_transactional = graph.nodes[index].unbound.shape.is_transactional;
        let columns = if is_transactional { common_columns(graph, index) } else { Vec::new() };
        let node = &mut graph.nodes[index];
        let mut flow =
            Inflow { finite: node.finite && (!endless || node.is_in_loop()), ..std::mem::take(&mut inflows[index]) };
        if node.role() == Role::Source {
            flow.sources.insert(node.id);
        }
        if is_transactional {
            node.unbound.inflow =
                Inflow { finite: flow.finite, changelog: flow.changelog, columns, ..Inflow::default() };
        }
        let received = flow.sources.clone();
        let is_stateless = node.role() == Role::Operator && !node.unbound.shape.stateful;
        if let Some((name, &spot)) =
            node.unbound.uses.first_key_value().filter(|_| is_stateless && flow.changelog != Changelog::Inserts)
        {
            let message = format!(
                "`{}` reads a changelog, so after ${name} changes it may retract a row that it never sent, or fail to \
                 retract a row that it did send; use ${name} in the aggregate's own SELECT list or HAVING",
                node.config_name()
            );
            warnings.push(Problem { spot, message });
        }
        if let Some(table) = node.unbound.reads.iter().next().filter(|_| is_stateless)
            && flow.changelog != Changelog::Inserts
        {
            let message = format!(
                "`{}` reads a changelog, so after the table `{}` changes it may retract a row that it never sent; look \
                 the row up before the aggregate, or in the aggregate's own SELECT list",
                node.config_name(),
                table.name
            );
            warnings.push(Problem { spot: plan.nodes[index].spot, message });
        }
        if let Some(outflow) = node.unbound.spec.kind.outflow(&flow) {
            node.unbound.inflow = flow.clone();
            match outflow {
                Ok(Outflow { changelog, creates_rows: true, delay }) => {
                    flow.changelog = changelog;
                    flow.sources = nowhere.clone();
                    flow.delay = flow.delay.saturating_add(delay);
                }
                Ok(Outflow { changelog, .. }) => flow.changelog = changelog,
                Err(problem) => problems.push(problem),
            }
            // An unlinked `late` port deserves a warning only if events can be late.
            let closes_early = !flow.finite || plan.nodes[index].options.get("lateness").is_some();
            for port in node.outputs.iter_mut().filter(|port| port.name == "late") {
                port.needs_link = closes_early;
            }
        }
        flow.changelog = flow.changelog.max(node.unbound.shape.changelog);
        node.description = describe::description(node, &plan.nodes[index], flow.changelog);
        for port in 0..node.links.len() {
            let is_late = node.outputs[port].name == "late";
            let is_report = port == node.metrics_port();
            let changelog = if port == ERR || is_report { Changelog::Inserts } else { flow.changelog };
            let sources = match port {
                _ if is_report => &nowhere,
                _ if port == ERR || is_late => &received,
                _ => &flow.sources,
            };
            let add = |inflow: &mut Inflow| {
                inflow.changelog = inflow.changelog.max(changelog);
                inflow.delay = inflow.delay.max(flow.delay);
                inflow.sources.extend(sources);
            };
            for target in &node.links[port] {
                let Target::Data { node: next, port: input } = *target else { continue };
                add(&mut inflows[next]);
                if let Some(own) = inflows[next].ports.get_mut(input) {
                    add(own);
                }
            }
        }
    }
    [problems, warnings]
}

/// The columns of the ports that feed a node, or none unless all those ports have the same.
fn common_columns(graph: &Graph, index: usize) -> Vec<(String, &'static str)> {
    let mut schemas = Vec::new();
    for feeder in &graph.nodes {
        for port in (0..feeder.links.len()).filter(|&port| feeder.consumers_of(port).any(|next| next == index)) {
            schemas
                .push(feeder.outputs[port].columns().map(|(name, kind)| (name.to_owned(), kind)).collect::<Vec<_>>());
        }
    }
    schemas.dedup();
    if schemas.len() == 1 { schemas.remove(0) } else { Vec::new() }
}
