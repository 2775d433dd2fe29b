//! The nodes that a test adds to its pipeline. Each name has a space, which the names of the user's nodes cannot have.

use serde_json::json;

use headgate_model::plan::{Link, NodePlan, Plan, Role, TestStep};
use headgate_model::vars::{Spot, Tree};

/// A source that gives only what a test sends.
pub(super) fn empty_source(name: &str, spot: Spot) -> NodePlan {
    NodePlan { options: Tree::of(&json!({"events": []}), spot), ..NodePlan::plain(name, Role::Source, "inline", spot) }
}

/// Whether a step can send events straight to the node.
pub(super) fn takes_events(node: &NodePlan) -> bool {
    node.inputs.iter().any(|(port, _)| port == "in")
}

/// Adds a source in front of each operator, sink and port's table that a step gives events, and sends them from there.
pub(super) fn feed_inner_nodes(plan: &mut Plan, steps: &mut [(Spot, TestStep)]) {
    for (spot, step) in steps {
        let (TestStep::Send(name, events) | TestStep::Rows(name, events)) = step else { continue };
        let Some(node) = plan.nodes.iter_mut().find(|node| node.name == *name && takes_events(node)) else { continue };
        let source = format!("input of {name}");
        if node.inputs.iter().all(|(_, link)| link.node != source) {
            node.inputs.push(("in".into(), Link::parse(&source, *spot)));
            plan.nodes.push(empty_source(&source, *spot));
        }
        *step = TestStep::Send(source, events.clone());
    }
}

fn sink_named<'a>(port: &Link, plan: &'a Plan) -> Option<&'a NodePlan> {
    plan.nodes.iter().find(|node| port.port == "out" && node.name == port.node && node.role == Role::Sink)
}

fn add_reader(from: Vec<Link>, (role, kind): (Role, &str), options: Tree, plan: &mut Plan) -> String {
    let name = format!("expectation {}", plan.nodes.len());
    let (spot, inputs) = (options.spot, from.into_iter().map(|link| ("in".into(), link)).collect());
    plan.nodes.push(NodePlan { inputs, options, ..NodePlan::plain(&name, role, kind, spot) });
    name
}

/// The name of a sink that gets the port's events: the node itself if it is a sink, or else one that is added.
pub(super) fn listen_to(port: &Link, plan: &mut Plan) -> String {
    if sink_named(port, plan).is_some() {
        return port.node.clone();
    }
    add_reader(vec![port.clone()], (Role::Sink, "discard"), Tree { spot: port.spot, ..Tree::default() }, plan)
}

/// The names of two sinks: one gets the port's events that meet the condition, and one the condition's errors.
pub(super) fn listen_through(port: &Link, condition: &Tree, plan: &mut Plan) -> [String; 2] {
    let links = |sink: &NodePlan| sink.inputs.iter().map(|(_, link)| link.clone()).collect();
    let from = sink_named(port, plan).map_or_else(|| vec![port.clone()], links);
    let script = format!("if !({{\n{}\n}}) {{ abort }}", condition.scalar().unwrap_or_default());
    let filter =
        add_reader(from, (Role::Operator, "script"), Tree::of(&json!({"script": script}), condition.spot), plan);
    ["out", "err"].map(|name| listen_to(&Link { node: filter.clone(), port: name.into(), spot: condition.spot }, plan))
}
