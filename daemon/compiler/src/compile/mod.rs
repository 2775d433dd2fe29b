//! Turns plans into checked, numbered and named graphs.

mod advice;
mod all_errors;
mod blocks;
mod compiler;
mod cycles;
mod delivery;
mod describe;
mod files;
mod flows;
mod foreign_syntax;
mod links;
mod nodes;
mod queries;
mod reach;
mod registry;
mod schema;
mod state_topics;
mod tables;
mod upserts;

use std::collections::{BTreeMap, HashMap};

pub use advice::state_fed_by_group;
pub use compiler::Compiler;
pub use delivery::needs_store;
pub use describe::{Stage, stages};
pub use files::{check_files, check_new_tables};
pub use registry::{RegistryEntry, builtins, option_schemas, table_schemas};
pub use schema::file_schema;

use headgate_engine::Graph;
use headgate_model::node::NodeIds;
use headgate_model::plan::{Diagnostics, Plan};

/// What a compilation inherits from the pipeline's previous version.
#[derive(Default)]
pub struct PreviousVersion {
    pub node_ids: NodeIds,
    /// The running graph. A node that is also in the new graph keeps its counters.
    pub graph: Option<std::sync::Arc<Graph>>,
    /// The new graph is to run beside the old one. It shares the lookup tables, but has counters of its own.
    pub keeps_running: bool,
}

pub struct Compiled {
    pub graph: Graph,
    pub node_ids: NodeIds,
}

impl Compiler<'_> {
    /// The graphs are fit to run only if `diagnostics` has no errors afterwards.
    pub fn compile(&self, plans: Vec<(&Plan, PreviousVersion)>, diagnostics: &mut Diagnostics) -> Vec<Compiled> {
        let mut claims = HashMap::new();
        let mut compile = |(plan, past): (&Plan, PreviousVersion)| {
            let (plan, mut node_types) = tables::declare(plan, past.graph.as_deref());
            let (mut plan, of_queries) = queries::expand(&plan, upserts::with_default_key, diagnostics);
            node_types.extend(of_queries);
            upserts::normalize(&mut plan, &mut node_types, diagnostics);
            let (plan, node_types) = (&plan, &node_types);
            let node_ids = register(plan, &past.node_ids);
            let replaced = past.graph.as_deref().filter(|_| !past.keeps_running);
            let (nodes, ports_known) = nodes::build(self, plan, node_types, &node_ids, replaced, diagnostics);
            let mut graph = links::connect(plan, nodes, &ports_known, diagnostics);
            flows::trace(plan, &mut graph, self.endless, diagnostics);
            state_topics::tie(plan, &mut graph, self.endless, diagnostics);
            delivery::check(plan, &graph, self.durable, diagnostics);
            advice::check(plan, &graph, self.durable, diagnostics);
            for (node, written) in graph.nodes.iter().zip(&plan.nodes) {
                let shape = &node.unbound.shape;
                let metrics = shape.metric_names.iter().map(|name| format!("the metric `{name}`"));
                // One clash is reported for a node, since a histogram would give four.
                let mut clash = None;
                for claim in shape.claim.clone().into_iter().chain(metrics) {
                    let owner = format!("`{}` of `{}`", node.config_name(), plan.name);
                    if let Some(other) = claims.insert(claim.clone(), owner) {
                        clash.get_or_insert(format!("the node {other} already has {claim}"));
                    }
                }
                if let Some(message) = clash {
                    diagnostics.error(&plan.text, written.spot, message);
                }
            }
            Compiled { graph, node_ids }
        };
        plans.into_iter().map(&mut compile).collect()
    }
}

/// Nodes keep their ids, and new ones take unused ids in file order.
fn register(plan: &Plan, before: &NodeIds) -> NodeIds {
    let mut node_ids = NodeIds { ids: BTreeMap::new(), last: before.last };
    for key in plan.nodes.iter().map(|node| (node.role, node.name.clone())) {
        let id = before.ids.get(&key).copied().unwrap_or(node_ids.last + 1);
        node_ids.last = node_ids.last.max(id);
        node_ids.ids.insert(key, id);
    }
    node_ids
}
