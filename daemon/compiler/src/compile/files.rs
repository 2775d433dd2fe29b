//! Checks the files that connectors load when they start. Compiling leaves them alone, so that `explain`, `export` and
//! `test` work on a machine that lacks them.

use std::sync::Arc;

use headgate_engine::{Graph, GraphNode};
use headgate_model::node::{Binding, Invalid, Runnable, locate};
use headgate_model::plan::{Diagnostics, Plan, Role};

pub fn check_files(plan: &Plan, graph: &Graph, diagnostics: &mut Diagnostics) {
    check_nodes(plan, graph.nodes.iter(), diagnostics);
}

/// Checks the tables that a reload adds or gives another key. They have no rows yet, so a running node that reads one would
/// stop until its file loads.
pub fn check_new_tables(plan: &Plan, graph: &Graph, running: &Graph, diagnostics: &mut Diagnostics) {
    let old_tables = || running.nodes.iter().filter_map(|node| node.unbound.table.as_ref());
    let is_new = |node: &&GraphNode| {
        node.unbound.table.as_ref().is_some_and(|table| old_tables().all(|old| !Arc::ptr_eq(old, table)))
    };
    // Variables may have other values than their defaults by now.
    check_nodes(plan, graph.nodes.iter().filter(is_new).filter(|node| node.unbound.uses.is_empty()), diagnostics);
}

fn check_nodes<'a>(plan: &Plan, nodes: impl Iterator<Item = &'a GraphNode>, diagnostics: &mut Diagnostics) {
    let mut problems = Vec::new();
    for node in nodes.filter(|node| node.role() != Role::Operator) {
        // A control input or a loop may replace a default that cannot be opened.
        if !node.unbound.uses.is_empty() && (!node.controls.is_empty() || node.is_in_loop()) {
            continue;
        }
        let Ok(Binding::Ready(prepared, _)) = node.unbound.prepare(&|_| None) else { continue };
        let checked = match prepared.body {
            Runnable::Source(source) if node.is_table() => match source.read_table() {
                Some(read) => read.map(drop),
                None => {
                    let why = format!(
                        "the file of the table `{}` is missing, so the nodes that use the table will wait for \
                            it",
                        node.config_name()
                    );
                    diagnostics.warn(&plan.text, node.unbound.spec.options.spot, why);
                    Ok(())
                }
            },
            Runnable::Source(source) => source.check_files(),
            Runnable::Sink(sink) => sink.check_files(),
            Runnable::Stateless(_) | Runnable::Stateful(_) => Ok(()),
        };
        if let Err(why) = checked {
            let why = format!("node `{}`: {why}", node.config_name());
            problems.push(locate(&node.unbound.spec.options, Invalid::new("", why)));
        }
    }
    diagnostics.problems(&plan.text, problems);
}
