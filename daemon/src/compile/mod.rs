//! Turns plans into checked, numbered and named graphs.

mod advice;
mod blocks;
mod cycles;
mod describe;
mod flows;
mod links;
mod nodes;
mod queries;
mod registry;
mod schema;

use std::collections::{BTreeMap, HashMap};

pub(crate) use advice::state_fed_by_group;
pub(crate) use describe::{Stage, stages};
#[cfg(test)]
pub(crate) use registry::option_schemas;
pub(crate) use registry::{NodeType, builtins};
pub(crate) use schema::file_schema;

use crate::engine::Graph;
use crate::node::Roster;
use crate::plan::{Diagnostics, Plan};
use crate::plugin::Resolver;

/// What all the pipelines of one daemon are compiled with.
pub(crate) struct Compiler<'a> {
    pub types: &'a [NodeType],
    /// Defaults from the command line, which go before those in files.
    pub overrides: &'a BTreeMap<String, String>,
    pub plugins: &'a Resolver,
    /// Whether there is a `data_dir`.
    pub durable: bool,
    /// Whether all input counts as endless, as it does in a pipeline's tests.
    pub endless: bool,
}

/// What a pipeline was before this compilation.
#[derive(Default)]
pub(crate) struct Past {
    pub roster: Roster,
    /// The graph that is running. Nodes that stay keep its counters.
    pub graph: Option<std::sync::Arc<Graph>>,
}

pub(crate) struct Compiled {
    pub graph: Graph,
    pub roster: Roster,
}

impl Compiler<'_> {
    /// The graphs are fit to run only if `diagnostics` has no errors afterwards.
    pub fn compile(&self, plans: Vec<(&Plan, Past)>, diagnostics: &mut Diagnostics) -> Vec<Compiled> {
        let mut claims = HashMap::new();
        let mut compile = |(plan, past): (&Plan, Past)| {
            let (plan, kinds) = &queries::expand(plan, diagnostics);
            let roster = enrol(plan, &past.roster);
            let (nodes, sound) = nodes::build(self, plan, kinds, &roster, past.graph.as_deref(), diagnostics);
            let mut graph = links::connect(plan, nodes, &sound, diagnostics);
            flows::trace(plan, &mut graph, self.endless, diagnostics);
            advice::check(plan, &graph, self.durable, diagnostics);
            for (node, written) in graph.nodes.iter().zip(&plan.nodes) {
                let Some(claim) = &node.template.outline.claim else { continue };
                if let Some(other) = claims.insert(claim.clone(), format!("`{}` of `{}`", node.node(), plan.name)) {
                    diagnostics.error(&plan.text, written.spot, format!("the node {other} already has {claim}"));
                }
            }
            Compiled { graph, roster }
        };
        plans.into_iter().map(&mut compile).collect()
    }
}

/// Nodes keep their ids, and new ones take unused ids in file order.
fn enrol(plan: &Plan, before: &Roster) -> Roster {
    let mut roster = Roster { ids: BTreeMap::new(), last: before.last };
    for key in plan.nodes.iter().map(|node| (node.role, node.name.clone())) {
        let id = before.ids.get(&key).copied().unwrap_or(roster.last + 1);
        roster.last = roster.last.max(id);
        roster.ids.insert(key, id);
    }
    roster
}
