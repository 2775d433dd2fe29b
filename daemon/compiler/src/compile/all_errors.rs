//! `from: "*.err"`, which stands for the `err` port of every node.

use super::reach::reach;
use headgate_data::event::ERR;
use headgate_engine::{Graph, Target};
use headgate_model::plan::{Link, Plan};

pub(super) fn is_wildcard(link: &Link) -> bool {
    link.node == "*" && link.port == "err"
}

/// Links each node's errors to an input port, after all other data links are in place. The reader itself and the nodes
/// that it feeds are left out, since their errors would come round again.
pub(super) fn link(graph: &mut Graph, reader: usize, port: usize) {
    let downstream = reach(graph.nodes.len(), reader, |index| graph.nodes[index].consumers().collect());
    let target = Target::Data { node: reader, port };
    for from in (0..graph.nodes.len()).filter(|&from| !downstream[from]) {
        if !graph.nodes[from].links[ERR].contains(&target) {
            graph.nodes[from].links[ERR].push(target);
            graph.nodes[reader].feeds[port].push(from);
        }
    }
}

/// Whether a link names this node's `err` port itself.
pub(super) fn is_named(plan: &Plan, node: &str) -> bool {
    let links = plan.nodes.iter().flat_map(|node| node.inputs.iter().map(|(_, link)| link).chain(&node.control));
    links.chain(&plan.control).any(|link| link.node == node && link.port == "err")
}
