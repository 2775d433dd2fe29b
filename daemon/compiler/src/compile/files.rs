//! Checks the files that connectors load when they start. Compiling leaves them alone, so that `explain`, `export` and
//! `test` work on a machine that lacks them.

use headgate_engine::Graph;
use headgate_model::node::{Binding, Invalid, Runnable, locate};
use headgate_model::plan::{Diagnostics, Plan, Role};

pub fn check_files(plan: &Plan, graph: &Graph, diagnostics: &mut Diagnostics) {
    let mut problems = Vec::new();
    for node in graph.nodes.iter().filter(|node| node.role() != Role::Operator) {
        // A control input or a loop may replace a default that cannot be opened.
        if !node.unbound.uses.is_empty() && (!node.controls.is_empty() || node.is_in_loop()) {
            continue;
        }
        let Ok(Binding::Ready(prepared, _)) = node.unbound.prepare(&|_| None) else { continue };
        let checked = match prepared.body {
            Runnable::Source(source) if node.is_table() => match source.read_table() {
                Some(read) => read.map(drop),
                None => {
                    let why =
                        format!("the file of `{}` is missing, so its readers will wait for it", node.config_name());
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
