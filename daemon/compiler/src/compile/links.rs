//! Links the nodes' ports, and works out what follows from the links.

use std::collections::{BTreeSet, HashMap};

use super::reach::reach;
use super::{all_errors, blocks, cycles};
use headgate_data::event::OUT;
use headgate_engine::{ControlLink, Graph, GraphNode, TableLink, Target};
use headgate_model::expr::unknown;
use headgate_model::plan::{Diagnostics, Link, Plan, Role, written_name};

/// `ports_known` says for each node whether its ports are known. If not, links to unknown ports are not reported.
pub(super) fn connect(
    plan: &Plan,
    nodes: Vec<GraphNode>,
    ports_known: &[bool],
    diagnostics: &mut Diagnostics,
) -> Graph {
    let indices = plan.nodes.iter().enumerate().map(|(index, node)| (node.name.as_str(), index)).collect();
    let graph = Graph { name: plan.name.clone(), nodes, ..Graph::default() };
    let mut linker = Linker { plan, graph, indices, ports_known, diagnostics };
    linker.link_data();
    cycles::cut_legal(plan, &mut linker.graph, linker.diagnostics);
    linker.link_controls();
    blocks::find(plan, &mut linker.graph, linker.diagnostics);
    linker.spread_controls();
    linker.link_tables();
    let mut graph = linker.graph;
    graph.order = cycles::sorted(&graph);
    mark_ends(&mut graph);
    mark_control_feeders(&mut graph);
    mark_awaited(&mut graph);
    mark_table_feeders(&mut graph);
    graph
}

struct Linker<'a> {
    plan: &'a Plan,
    graph: Graph,
    indices: HashMap<&'a str, usize>,
    ports_known: &'a [bool],
    diagnostics: &'a mut Diagnostics,
}

impl Linker<'_> {
    fn resolve(&mut self, link: &Link) -> Option<(usize, usize)> {
        let found = match self.indices.get(link.node.as_str()) {
            None if link.node == "*" => Err("`*` stands for every node only in `from: \"*.err\"`".into()),
            None => Err(unknown(
                "node",
                &link.node,
                self.graph.nodes.iter().map(GraphNode::config_name).collect::<indexmap::IndexSet<_>>(),
            )),
            Some(&index) => {
                let node = &self.graph.nodes[index];
                match node.outputs.iter().position(|port| port.name == link.port) {
                    Some(OUT) if node.role() == Role::Sink || node.is_table() => {
                        let (name, noun) = (&link.node, node.noun());
                        Err(format!("`{name}` is a {noun}, so its only outputs are `{name}.err` and `{name}.metrics`"))
                    }
                    Some(port) => Ok((index, port)),
                    None if !self.ports_known[index] => return None,
                    None => {
                        let ports = node.outputs.iter().map(|port| port.name.as_str());
                        Err(format!("`{}`: {}", node.config_name(), unknown("port", &link.port, ports)))
                    }
                }
            }
        };
        match found {
            Ok(port) => Some(port),
            Err(why) => {
                self.diagnostics.error(&self.plan.text, link.spot, why);
                None
            }
        }
    }

    fn input_port(&mut self, index: usize, input: &str, link: &Link) -> Option<usize> {
        let inputs = &self.graph.nodes[index].unbound.shape.inputs;
        let port = inputs.iter().position(|name| name == input);
        if port.is_none() && self.ports_known[index] {
            let why = unknown("input port", input, inputs.iter().map(String::as_str));
            self.diagnostics.error(&self.plan.text, link.spot, why);
        }
        port
    }

    fn link_data(&mut self) {
        let plan = self.plan;
        let mut error_readers = Vec::new();
        for (index, written) in plan.nodes.iter().enumerate().filter(|(_, node)| node.role != Role::Source) {
            for (input, link) in &written.inputs {
                if all_errors::is_wildcard(link) {
                    error_readers.extend(self.input_port(index, input, link).map(|port| (index, port)));
                    continue;
                }
                let Some((from, output)) = self.resolve(link) else { continue };
                let Some(port) = self.input_port(index, input, link) else { continue };
                if self.graph.nodes[from].links[output].contains(&Target::Data { node: index, port }) {
                    let why = format!("`{}` is listed twice, which would double its events", written_name(&link.node));
                    self.diagnostics.error(&plan.text, link.spot, why);
                } else {
                    self.graph.nodes[from].links[output].push(Target::Data { node: index, port });
                    self.graph.nodes[index].feeds[port].push(from);
                }
            }
        }
        for (reader, port) in error_readers {
            all_errors::link(&mut self.graph, reader, port);
        }
    }

    fn link_controls(&mut self) {
        let plan = self.plan;
        for (index, written) in plan.nodes.iter().enumerate() {
            for link in &written.control {
                if let Some(from) = self.resolve(link) {
                    self.link_control(from, index);
                }
            }
        }
        for link in &plan.control {
            let Some(from) = self.resolve(link) else { continue };
            let upstream = reach(plan.nodes.len(), from.0, |index| self.graph.nodes[index].feeders().collect());
            for (index, _) in upstream.into_iter().enumerate().filter(|&(_, is_upstream)| !is_upstream) {
                if !self.graph.nodes[index].unbound.uses.is_empty() {
                    self.link_control(from, index);
                }
            }
        }
    }

    /// A control link to one node of a block also controls the block's other nodes, except those that the sender
    /// depends on.
    fn spread_controls(&mut self) {
        for index in 0..self.graph.nodes.len() {
            let Some(&start) = self.graph.nodes[index].within.last() else { continue };
            for link in self.graph.nodes[index].controls.clone().into_iter().filter(|link| link.node != start) {
                let nodes = &self.graph.nodes;
                let inputs = |index: usize| {
                    nodes[index].feeders().chain(nodes[index].controls.iter().map(|link| link.node)).collect()
                };
                let Some(block) = &nodes[start].block else { continue };
                let upstream = reach(nodes.len(), link.node, inputs);
                let listens =
                    |member: &usize| nodes[*member].unbound.uses.keys().any(|name| !block.names_in_use.contains(name));
                let listeners: Vec<_> =
                    block.members.iter().copied().filter(|member| !upstream[*member] && listens(member)).collect();
                for member in listeners {
                    self.link_control((link.node, link.port), member);
                }
            }
        }
    }

    fn link_tables(&mut self) {
        for node in &mut self.graph.nodes {
            let tables = node.unbound.reads.iter().filter_map(|table| self.indices.get(table.name.as_str()));
            node.tables = tables.map(|&node| TableLink { node, awaited: true }).collect();
        }
    }

    fn link_control(&mut self, (node, port): (usize, usize), controlled: usize) {
        let targets = &mut self.graph.nodes[node].links[port];
        if !targets.contains(&Target::Control { node: controlled }) {
            targets.push(Target::Control { node: controlled });
            self.graph.nodes[controlled].controls.push(ControlLink { node, port, awaited: true, caught_up_with: node });
        }
    }
}

fn mark_ends(graph: &mut Graph) {
    for index in 0..graph.nodes.len() {
        let seen = |feeders: &Vec<usize>| {
            feeders.iter().filter_map(|&feeder| blocks::end_seen_by(graph, feeder, index)).collect()
        };
        graph.nodes[index].ends_with = graph.nodes[index].feeds.iter().map(seen).collect();
        for (place, link) in graph.nodes[index].controls.clone().into_iter().enumerate() {
            let seen = blocks::end_seen_by(graph, link.node, index);
            graph.nodes[index].controls[place] =
                ControlLink { awaited: seen.is_some(), caught_up_with: seen.unwrap_or(link.node), ..link };
        }
    }
    for index in graph.order.clone() {
        if graph.nodes[index].role() != Role::Source {
            graph.nodes[index].finite =
                graph.nodes[index].ends_with.iter().flatten().all(|&feeder| graph.nodes[feeder].finite);
        }
    }
}

/// Works out which control ports and feedback links each node's events can reach.
fn mark_control_feeders(graph: &mut Graph) {
    let mut reached: Vec<BTreeSet<(bool, usize)>> = vec![BTreeSet::new(); graph.nodes.len()];
    for &index in graph.order.iter().rev() {
        let node = &mut graph.nodes[index];
        let below = |target: &Target| match *target {
            Target::Data { node, .. } => reached[node].clone(),
            Target::Feedback { node, .. } => BTreeSet::from([(false, node)]),
            Target::Control { node } => BTreeSet::from([(true, node)]),
        };
        // Metrics reports are sent whether or not data flows, so a link from `metrics` does not keep a source from
        // being paused.
        let mut own: BTreeSet<_> = node.links[..node.metrics_port()].iter().flatten().flat_map(below).collect();
        if let Some(block) = &node.block {
            own.extend(block.members.iter().flat_map(|&member| &reached[member]));
            own.retain(|(_, node)| !block.members.contains(node));
        }
        let those = |wanted: bool| {
            own.iter().filter(|&&(is_control, _)| is_control == wanted).map(|&(_, node)| node).collect::<Vec<_>>()
        };
        node.feeds_control = !those(true).is_empty();
        if node.role() == Role::Source {
            node.controlled = those(true);
            node.fed_back = those(false);
        }
        reached[index] = own;
    }
}

/// Tells each node which readers wait for the tables that it feeds.
fn mark_table_feeders(graph: &mut Graph) {
    for reader in 0..graph.nodes.len() {
        for link in graph.nodes[reader].tables.clone().into_iter().filter(|link| link.awaited) {
            let upstream = reach(graph.nodes.len(), link.node, |index| graph.nodes[index].feeders().collect());
            for (node, _) in graph.nodes.iter_mut().zip(upstream).filter(|&(_, is_upstream)| is_upstream) {
                node.table_readers.push(reader);
            }
        }
    }
}

/// Decides which control links and tables a node waits for before it takes data. `metrics` never catches up.
fn mark_awaited(graph: &mut Graph) {
    for index in 0..graph.nodes.len() {
        for (place, link) in graph.nodes[index].controls.clone().into_iter().enumerate() {
            let is_report = link.port == graph.nodes[link.node].metrics_port();
            graph.nodes[index].controls[place].awaited &= !is_report && can_wait_for(graph, index, link.node);
        }
        for (place, link) in graph.nodes[index].tables.clone().into_iter().enumerate() {
            graph.nodes[index].tables[place].awaited = can_wait_for(graph, index, link.node);
        }
    }
}

/// The wait would never end for a sender that closes a cycle, or that shares an endless source with the node's data.
fn can_wait_for(graph: &Graph, index: usize, sender: usize) -> bool {
    let nodes = &graph.nodes;
    let count = nodes.len();
    // If both nodes are in the same loop, whatever is upstream of the loop's start does not matter.
    let is_near = |other: &usize| !(nodes[index].within.contains(other) && nodes[sender].within.contains(other));
    let data = |at: usize| nodes[at].feeders().chain(nodes[at].within.clone()).filter(is_near).collect::<Vec<_>>();
    let waits_on = |at: usize| {
        let members = nodes[at].block.iter().flat_map(|block| block.members.clone());
        data(at)
            .into_iter()
            .chain(nodes[at].controls.iter().map(|link| link.node))
            .chain(nodes[at].tables.iter().map(|link| link.node))
            .chain(members)
            .filter(is_near)
            .collect()
    };
    let own = reach(count, index, data);
    let senders = reach(count, sender, data);
    let shared = |(other, node): (usize, &GraphNode)| {
        own[other] && senders[other] && node.role() == Role::Source && !node.finite
    };
    !reach(count, sender, waits_on)[index] && !nodes.iter().enumerate().any(shared)
}
