//! Finds cycles, port by port. A cycle is legal if no event can go all the way round it, and one of its links then
//! becomes a feedback link.

use std::collections::{BTreeMap, VecDeque};

use super::reach::reach;
use headgate_engine::{Graph, Target};
use headgate_model::plan::{Diagnostics, Plan};

/// A node and one of its input ports.
type InputPort = (usize, usize);

pub(super) fn cut_legal(plan: &Plan, graph: &mut Graph, diagnostics: &mut Diagnostics) {
    let on_cycles = unsortable(graph);
    let mut input_ports =
        on_cycles.iter().flat_map(|&node| (0..graph.nodes[node].feeds.len()).map(move |port| (node, port)));
    if let Some((input_port, path)) =
        input_ports.find_map(|input_port| Some((input_port, cycle_through(graph, input_port)?)))
    {
        let hint = "feed back through `control`, from `metrics`, or into a handler that does not emit onto the cycle";
        let message = format!("this is a cycle in which events would circulate forever: {path}; {hint}");
        return diagnostics.error(&plan.text, plan.nodes[input_port.0].spot, message);
    }
    for &from in &on_cycles {
        for output in 0..graph.nodes[from].links.len() {
            for (place, target) in graph.nodes[from].links[output].clone().into_iter().enumerate() {
                if let Target::Data { node, port } = target
                    && closes_legal_cycle(graph, (from, output), (node, port))
                {
                    graph.nodes[from].links[output][place] = Target::Feedback { node, port };
                    let feeders = &mut graph.nodes[node].feeds[port];
                    if let Some(link) = feeders.iter().position(|&feeder| feeder == from) {
                        feeders.remove(link);
                    }
                }
            }
        }
    }
}

/// The nodes on a cycle or downstream of one.
fn unsortable(graph: &Graph) -> Vec<usize> {
    let order = sorted(graph);
    let placed: std::collections::BTreeSet<_> = order.into_iter().collect();
    (0..graph.nodes.len()).filter(|index| !placed.contains(index)).collect()
}

/// A topological order: each node follows its feeders and the start of its loop. Nodes on or downstream of a cycle are
/// left out.
pub(super) fn sorted(graph: &Graph) -> Vec<usize> {
    let nodes = &graph.nodes;
    let mut order = Vec::new();
    let mut unplaced: Vec<_> = nodes.iter().map(|node| node.feeders().count() + node.within.len()).collect();
    let mut ready: std::collections::BTreeSet<_> = (0..nodes.len()).filter(|&index| unplaced[index] == 0).collect();
    while let Some(index) = ready.pop_first() {
        order.push(index);
        for next in nodes[index].consumers().chain(nodes[index].block.iter().flat_map(|block| block.members.clone())) {
            unplaced[next] -= 1;
            if unplaced[next] == 0 {
                ready.insert(next);
            }
        }
    }
    order
}

/// Whether an event on the input port can cause one on `output`. That is never so for `metrics`, whose reports are sent
/// on a timer.
fn passes(graph: &Graph, (node, input): InputPort, output: usize) -> bool {
    let node = &graph.nodes[node];
    // A loop's output depends on its input, even if no input event passes through.
    output != node.metrics_port()
        && (node.unbound.shape.loop_edge.is_some() || !node.unbound.shape.silent.contains(&(input, output)))
}

/// The shortest path by which an event can return to the input port `start`, as text for an error message.
fn cycle_through(graph: &Graph, start: InputPort) -> Option<String> {
    let mut came_from = BTreeMap::new();
    let mut open = VecDeque::from([start]);
    while !came_from.contains_key(&start) {
        let at = open.pop_front()?;
        for (output, targets) in
            graph.nodes[at.0].links.iter().enumerate().filter(|&(output, _)| passes(graph, at, output))
        {
            for next in targets.iter().filter_map(|target| target.data()) {
                came_from.entry(next).or_insert_with(|| {
                    open.push_back(next);
                    (at, output)
                });
            }
        }
    }
    let mut steps = vec![graph.nodes[start.0].config_name().to_owned()];
    let mut at = start;
    while steps.len() == 1 || at != start {
        let (previous, output) = came_from[&at];
        at = previous;
        let node = &graph.nodes[at.0];
        steps.push(if output == 0 {
            node.config_name().into()
        } else {
            format!("{}.{}", node.config_name(), node.outputs[output].name)
        });
    }
    steps.reverse();
    // The operators of one query share its name, which should appear only once.
    if steps.iter().any(|step| *step != steps[0]) {
        steps.dedup();
    }
    Some(steps.join(" -> "))
}

/// Whether the link is on a cycle, and is where events on that cycle stop.
fn closes_legal_cycle(graph: &Graph, (from, output): (usize, usize), input_port: InputPort) -> bool {
    let nodes = &graph.nodes;
    let is_report = output == graph.nodes[from].metrics_port();
    let leads_back = |next: usize| reach(nodes.len(), next, |index| nodes[index].consumers().collect())[from];
    let stops_before = |port: &usize| *port != nodes[input_port.0].metrics_port() && !passes(graph, input_port, *port);
    if is_report {
        leads_back(input_port.0)
    } else {
        (0..nodes[input_port.0].links.len())
            .filter(stops_before)
            .flat_map(|port| nodes[input_port.0].consumers_of(port))
            .any(leads_back)
    }
}
