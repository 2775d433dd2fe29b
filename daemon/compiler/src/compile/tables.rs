//! Gives a plan its lookup tables, before any expression or script that names one is compiled.

use std::sync::Arc;

use super::queries::NodeTypes;
use super::registry::table_type;
use headgate_engine::Graph;
use headgate_model::lookup::{Field, Table, TableKind};
use headgate_model::plan::{NodePlan, Plan, Role};
use headgate_model::vars::Binder;

/// Returns the plan with its tables, and the types of their nodes. A table of the `running` graph is kept if it has
/// the same kind and key, so its readers go on as they are.
pub(super) fn declare(written: &Plan, running: Option<&Graph>) -> (Plan, NodeTypes) {
    let (mut plan, mut node_types) = (written.clone(), NodeTypes::new());
    for node in written.nodes.iter().filter(|node| node.is_table) {
        let table = new_table(written, node);
        let old = running.and_then(|graph| graph.named(&node.name).next()?.unbound.table.clone());
        let kept = old.filter(|old| old.kind == table.kind && old.key == table.key);
        Arc::make_mut(&mut plan.tables).insert(&kept.unwrap_or_else(|| Arc::new(table)));
        node_types.insert(node.name.clone(), table_type(node.role));
    }
    (plan, node_types)
}

fn new_table(plan: &Plan, node: &NodePlan) -> Table {
    let Some(written) = node.options.get("key") else {
        let kind = if node.role == Role::Source { TableKind::MaxMind } else { TableKind::Port };
        return Table::new(&node.name, kind, vec![Field::new("ip")]);
    };
    // An error in the option is reported later, with the errors in the node's other options.
    let schema = serde_json::json!({"type": "array", "items": {"type": "string"}});
    let names = Binder::new(&|_| None, &plan.secrets).bind(written, "", &schema);
    let mut key: Vec<_> = names.as_array().into_iter().flatten().filter_map(|name| name.as_str()).collect();
    if key.is_empty() {
        key.push("key");
    }
    let kind = if node.role == Role::Source { TableKind::File } else { TableKind::Port };
    Table::new(&node.name, kind, key.into_iter().map(Field::new).collect())
}
