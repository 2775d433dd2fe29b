//! Ties the nodes behind a source with a state topic to that source's leases, and refuses what could not move with a
//! partition.

use headgate_engine::{Graph, GraphNode};
use headgate_model::node::Leases;
use headgate_model::plan::{Diagnostics, NodePlan, Plan, Role};
use headgate_model::vars::Tree;

/// A pipeline's tests have no partitions, so with `is_test` it only checks.
pub(super) fn tie(plan: &Plan, graph: &mut Graph, is_test: bool, diagnostics: &mut Diagnostics) {
    for source in 0..graph.nodes.len() {
        if !graph.nodes[source].unbound.shape.has_state_topic {
            continue;
        }
        let others =
            (0..graph.nodes.len()).filter(|&other| other != source && graph.nodes[other].role() == Role::Source);
        let of_reports = graph.nodes.iter().flat_map(|node| node.consumers_of(node.metrics_port()));
        let (is_fed, has_other_input) = (graph.downstream([source]), graph.downstream(others.chain(of_reports)));
        let (name, leases) = (plan.nodes[source].name.as_str(), graph.nodes[source].stats().attach::<Leases>());
        for (index, node) in graph.nodes.iter_mut().enumerate().filter(|(index, _)| is_fed[*index]) {
            let shape = &node.unbound.shape;
            if index != source && !shape.stateful && !shape.is_exactly_once {
                continue;
            }
            match obstacle(node, &plan.nodes[index], &plan.nodes[source], has_other_input[index]) {
                Some(why) => {
                    let message =
                        format!("`{}` is downstream of the `state_topic` of `{name}`, but {why}", node.config_name());
                    diagnostics.error(&plan.text, plan.nodes[index].spot, message);
                }
                None => node.unbound.leases = Some(leases.clone()).filter(|_| !is_test),
            }
        }
    }
}

fn obstacle(node: &GraphNode, own: &NodePlan, source: &NodePlan, has_other_input: bool) -> Option<&'static str> {
    let text = |tree: Option<&Tree>| tree.map(Tree::to_json);
    let properties = own.options.get("properties").map_or(&[][..], Tree::entries);
    let is_shared =
        |name: &str, value| text(source.options.get("properties").and_then(|all| all.get(name))) == text(Some(value));
    Some(match node.role() {
        Role::Source => return None,
        _ if node.is_table() => {
            "a lookup table would then have only this daemon's partitions; feed it from a source without a `group`"
        }
        _ if node.is_in_loop() || node.unbound.shape.loop_edge.is_some() => {
            "a loop's state cannot move with a partition"
        }
        _ if has_other_input => "it also gets events from elsewhere, which belong to no partition",
        Role::Operator if node.unbound.shape.is_keyless => {
            "its state has no key, so each partition would have a result of its own; give it the topic's key"
        }
        Role::Operator => return None,
        Role::Sink if own.kind.as_ref().is_none_or(|(kind, _)| kind != "kafka") => {
            "only a `kafka` sink can be `exactly_once` there, since it shares the source's transactions"
        }
        Role::Sink if text(own.options.get("brokers")) != text(source.options.get("brokers")) => {
            "it shares the source's transactions, so it must have the same `brokers`"
        }
        Role::Sink if !properties.iter().all(|entry| is_shared(&entry.key, &entry.value)) => {
            "it is written with the source's clients, so the source must have its `properties` too"
        }
        Role::Sink => return None,
    })
}
