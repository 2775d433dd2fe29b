//! A checked pipeline: nodes, the links between their ports, and what follows from those.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use indexmap::IndexMap;

use headgate_data::event::{ERR, OUT, Spelling};
use headgate_model::node::{NodeId, Port, Stats, UnboundNode};
use headgate_model::plan::Role;

use crate::meters::Meters;

#[derive(Default)]
pub struct Graph {
    pub name: String,
    pub nodes: Vec<GraphNode>,
    /// The nodes' indices, each after all that feed it data.
    pub order: Vec<usize>,
}

/// The nodes that a loop runs in each iteration.
pub struct Block {
    pub end: usize,
    /// With its end and any inner loops, but not its start.
    pub members: Vec<usize>,
    /// The loop's names that some member uses.
    pub names_in_use: Vec<String>,
    pub per_event: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Target {
    Data {
        node: usize,
        port: usize,
    },
    /// A data link that closes a cycle which no event can go round. Order, back-pressure and ends ignore it.
    Feedback {
        node: usize,
        port: usize,
    },
    Control {
        node: usize,
    },
}

impl Target {
    /// The index of the node that the link leads to.
    pub fn node(self) -> usize {
        let (Target::Data { node, .. } | Target::Feedback { node, .. } | Target::Control { node }) = self;
        node
    }

    /// The node and input port, unless it is a control port.
    pub fn data(self) -> Option<(usize, usize)> {
        match self {
            Target::Data { node, port } | Target::Feedback { node, port } => Some((node, port)),
            Target::Control { .. } => None,
        }
    }
}

#[derive(Clone, Copy)]
pub struct ControlLink {
    pub node: usize,
    pub port: usize,
    /// The controlled node takes no data until this input has caught up.
    pub awaited: bool,
    /// The node whose catching up counts: the sender, or the start of a loop that runs the sender again and again.
    pub caught_up_with: usize,
}

/// A lookup table that a node reads.
#[derive(Clone, Copy)]
pub struct TableLink {
    /// The table's node.
    pub node: usize,
    /// The reader takes no data until the table has caught up.
    pub awaited: bool,
}

pub struct GraphNode {
    pub id: NodeId,
    /// The compact name, such as `Filter[2]`.
    pub name: String,
    pub description: String,
    pub unbound: UnboundNode,
    /// The output ports of the node's type, and then `metrics`.
    pub outputs: Vec<Port>,
    /// For each output port, where it leads.
    pub links: Vec<Vec<Target>>,
    /// For each input port, the nodes that feed it, once for each link.
    pub feeds: Vec<Vec<usize>>,
    /// For each input port, the nodes whose ends are its end. A loop's start stands for its block.
    pub ends_with: Vec<Vec<usize>>,
    pub controls: Vec<ControlLink>,
    pub tables: Vec<TableLink>,
    /// The nodes that wait for a table which this node's events can reach.
    pub table_readers: Vec<usize>,
    /// The starts of the loops whose blocks it is in, outermost first.
    pub within: Vec<usize>,
    /// For the start of a loop.
    pub block: Option<Block>,
    /// For a source: the nodes that its events can reach by a feedback link.
    pub fed_back: Vec<usize>,
    /// The node's events can reach some control port.
    pub feeds_control: bool,
    /// For a source: the nodes whose control ports its events can reach.
    pub controlled: Vec<usize>,
    /// All the sources that feed the node end by themselves.
    pub finite: bool,
    /// With `view`: how many rows of each port are kept.
    pub keep: Option<usize>,
    /// The node is an operator of a query, and not the one that gives the result.
    pub is_inner: bool,
    /// Set when the graph begins to run, so that a graph that never runs leaves no series behind.
    meters: OnceLock<Meters>,
    /// A shadow run needs the events of all its ports.
    is_observed: AtomicBool,
}

impl Graph {
    pub fn index(&self, id: NodeId) -> Option<usize> {
        self.nodes.iter().position(|node| node.id == id)
    }

    pub fn node(&self, id: NodeId) -> Option<&GraphNode> {
        self.nodes.iter().find(|node| node.id == id)
    }

    /// The operators that a node runs as. Only a query has several.
    pub fn named<'a>(&'a self, name: &'a str) -> impl DoubleEndedIterator<Item = &'a GraphNode> {
        self.nodes.iter().filter(move |node| node.config_name() == name)
    }

    /// The ports of a node, each with an operator that has it.
    pub fn ports<'a>(&'a self, name: &'a str) -> Vec<(&'a GraphNode, usize)> {
        let mut ports = IndexMap::new();
        for node in self.named(name).rev() {
            for port in (0..node.outputs.len()).filter(|&port| node.shows(port)) {
                ports.entry(&node.outputs[port].name).or_insert((node, port));
            }
        }
        ports.into_values().collect()
    }

    /// The id under which a node's results are kept. A query has one for each of its operators.
    pub fn first_id(&self, name: &str) -> Option<NodeId> {
        self.named(name).map(|node| node.id).min()
    }

    pub(crate) fn install_meters(&self) {
        for node in &self.nodes {
            let inputs: Vec<_> = node.unbound.shape.inputs.iter().take(node.feeds.len()).map(String::as_str).collect();
            let metered = node.metrics_port() + usize::from(!node.links[node.metrics_port()].is_empty());
            let outputs: Vec<_> = node.outputs[..metered].iter().map(|port| port.name.as_str()).collect();
            node.meters.get_or_init(|| Meters::install(node.stats(), &inputs, &outputs, node.role() != Role::Sink));
            node.install_drop_counts();
            for target in node.links.iter().flatten() {
                if let Target::Feedback { node, .. } = *target {
                    self.nodes[node].stats().dropped("after_end");
                }
            }
        }
    }

    /// For each node, the sources whose events can reach it. A source counts as reaching itself.
    pub(crate) fn upstream_sources(&self) -> Vec<BTreeSet<NodeId>> {
        let mut sources = vec![BTreeSet::new(); self.nodes.len()];
        for &index in &self.order {
            let node = &self.nodes[index];
            let own = (node.role() == Role::Source).then_some(node.id);
            sources[index] = node.feeders().flat_map(|feeder| &sources[feeder]).copied().chain(own).collect();
        }
        sources
    }

    /// The sets of nodes that data links and loops join.
    pub(crate) fn components(&self) -> Vec<BTreeSet<NodeId>> {
        let (mut is_seen, mut components) = (vec![false; self.nodes.len()], Vec::new());
        for first in 0..self.nodes.len() {
            let (mut open, mut component) = (vec![first], BTreeSet::new());
            while let Some(index) = open.pop() {
                if std::mem::replace(&mut is_seen[index], true) {
                    continue;
                }
                let node = &self.nodes[index];
                let block = node.block.iter().flat_map(|block| &block.members).chain(&node.within).copied();
                open.extend(node.feeders().chain(node.consumers()).chain(block));
                component.insert(node.id);
            }
            if !component.is_empty() {
                components.push(component);
            }
        }
        components
    }

    /// Each link, from the node and port that it leaves by.
    pub fn links(&self) -> impl Iterator<Item = (usize, &str, Target)> {
        self.nodes.iter().enumerate().flat_map(|(from, node)| {
            let ports = node.outputs.iter().zip(&node.links);
            ports.flat_map(move |(port, targets)| targets.iter().map(move |&target| (from, port.name.as_str(), target)))
        })
    }

    /// The nodes that a source's state topic commits for, with the source itself. There are none if it has no such topic.
    pub fn leased_with<'a>(&'a self, source: &GraphNode) -> impl Iterator<Item = &'a GraphNode> + use<'a> {
        let leases_of = |node: &GraphNode| node.unbound.leases.as_ref().map(Arc::as_ptr);
        let own = leases_of(source);
        self.nodes.iter().filter(move |node| own.is_some() && leases_of(node) == own)
    }

    /// Each lookup table, with a node that reads it.
    pub fn table_links(&self) -> impl Iterator<Item = (&GraphNode, &GraphNode)> {
        self.nodes.iter().flat_map(move |reader| reader.tables.iter().map(move |link| (&self.nodes[link.node], reader)))
    }

    pub fn is_finite(&self) -> bool {
        self.nodes.iter().all(|node| node.finite)
    }

    /// The start of the innermost loop that has `to` in its block, and `from` too or as its start.
    pub fn common_loop(&self, from: usize, to: usize) -> Option<usize> {
        let holds_sender = |start: &&usize| **start == from || self.nodes[from].within.contains(start);
        self.nodes[to].within.iter().rfind(holds_sender).copied()
    }

    /// The outermost loops that `new` keeps but changes, which it may do only between their iterations.
    /// A sink may change at any time, since an iteration may be waiting for just that.
    pub fn changed_loops(&self, new: &Graph, reset: &[String]) -> Vec<NodeId> {
        fn members(graph: &Graph, start: usize) -> Vec<&GraphNode> {
            let others = graph.nodes[start].block.iter().flat_map(|block| &block.members);
            [&start].into_iter().chain(others).map(|&index| &graph.nodes[index]).collect()
        }
        let links = |graph: &Graph, node: &GraphNode| {
            let senders = node.controls.iter().map(|link| link.node);
            node.feeders()
                .chain(senders)
                .chain(node.within.clone())
                .map(|index| graph.nodes[index].id)
                .collect::<Vec<_>>()
        };
        let is_same = |(old, edited): (&&GraphNode, &&GraphNode)| {
            let runs_alike =
                old.unbound.is_same(&edited.unbound) && old.unbound.spec.defaults == edited.unbound.spec.defaults;
            old.id == edited.id
                && links(self, old) == links(new, edited)
                && (old.role() == Role::Sink || (runs_alike && !reset.iter().any(|name| name == old.config_name())))
        };
        let differs = |&start: &usize| {
            let (old, edited) =
                (members(self, start), new.index(self.nodes[start].id).map(|start| members(new, start)));
            let is_reset = || reset.iter().any(|name| name == self.nodes[start].config_name());
            edited.map_or_else(is_reset, |edited| old.len() != edited.len() || !old.iter().zip(&edited).all(is_same))
        };
        let is_outermost_start = |&index: &usize| self.nodes[index].block.is_some() && !self.nodes[index].is_in_loop();
        (0..self.nodes.len()).filter(is_outermost_start).filter(differs).map(|start| self.nodes[start].id).collect()
    }

    /// For each node, whether it is among `starts` or data links lead to it from one of them.
    pub fn downstream(&self, starts: impl IntoIterator<Item = usize>) -> Vec<bool> {
        let mut reached = vec![false; self.nodes.len()];
        for start in starts {
            reached[start] = true;
        }
        for &index in &self.order {
            reached[index] |=
                self.nodes[index].feeders().chain(self.nodes[index].within.clone()).any(|feeder| reached[feeder]);
        }
        reached
    }
}

impl GraphNode {
    /// Creates a series at zero for each reason that the engine can drop this node's events for, feedback aside.
    fn install_drop_counts(&self) {
        let reasons = [
            ("buffer_full", self.role() == Role::Sink),
            ("damaged", self.role() != Role::Source),
            ("unlinked_err", self.links[ERR].is_empty()),
            ("after_end", self.is_in_loop()),
            ("tombstone", self.unbound.changelog == Some(Spelling::Debezium)),
        ];
        for (reason, applies) in reasons {
            if applies {
                self.stats().dropped(reason);
            }
        }
    }

    /// A node with no links yet.
    pub fn new(id: NodeId, name: String, unbound: UnboundNode, outputs: Vec<Port>) -> GraphNode {
        let inputs = if unbound.spec.role == Role::Source { 0 } else { unbound.shape.inputs.len() };
        GraphNode {
            links: vec![Vec::new(); outputs.len()],
            feeds: vec![Vec::new(); inputs],
            ends_with: Vec::new(),
            controls: Vec::new(),
            tables: Vec::new(),
            table_readers: Vec::new(),
            within: Vec::new(),
            block: None,
            fed_back: Vec::new(),
            feeds_control: false,
            controlled: Vec::new(),
            finite: unbound.shape.finite,
            keep: None,
            is_inner: false,
            meters: OnceLock::new(),
            is_observed: AtomicBool::new(false),
            id,
            description: name.clone(),
            name,
            unbound,
            outputs,
        }
    }

    /// The node's name in the configuration.
    pub fn config_name(&self) -> &str {
        &self.unbound.spec.node
    }

    pub fn role(&self) -> Role {
        self.unbound.spec.role
    }

    pub fn is_table(&self) -> bool {
        self.unbound.table.is_some()
    }

    /// Whether the node is a table that is read from a file, and has been read at least once.
    pub fn is_loaded_file(&self) -> bool {
        self.role() == Role::Source && self.unbound.table.as_ref().is_some_and(|table| table.is_loaded())
    }

    /// What messages call the node.
    pub fn noun(&self) -> String {
        if self.is_table() { "table".into() } else { self.role().to_string() }
    }

    pub fn stats(&self) -> &Arc<Stats> {
        &self.unbound.spec.stats
    }

    pub(crate) fn meters(&self) -> Option<&Meters> {
        self.meters.get()
    }

    pub fn is_in_loop(&self) -> bool {
        !self.within.is_empty()
    }

    /// Whether users see this port. They do not see the links between the operators of one query.
    pub fn shows(&self, port: usize) -> bool {
        !(self.is_inner && port == OUT) && (port != self.metrics_port() || !self.links[port].is_empty())
    }

    /// Whether a view or a tap wants what leaves by this port.
    pub(crate) fn is_watched(&self, port: usize) -> bool {
        (self.keep.is_some() || self.stats().is_tapped()) && self.shows(port)
    }

    pub(crate) fn is_observed(&self) -> bool {
        self.is_observed.load(Relaxed)
    }

    pub(crate) fn set_observed(&self, is_observed: bool) {
        self.is_observed.store(is_observed, Relaxed);
    }

    pub fn metrics_port(&self) -> usize {
        self.outputs.len() - 1
    }

    pub fn feeders(&self) -> impl Iterator<Item = usize> {
        self.feeds.iter().flatten().copied()
    }

    /// The one node that feeds it, if it has exactly one data link.
    pub fn only_feeder(&self) -> Option<usize> {
        self.feeders().next().filter(|_| self.feeders().nth(1).is_none())
    }

    pub fn consumers(&self) -> impl Iterator<Item = usize> {
        (0..self.links.len()).flat_map(|port| self.consumers_of(port))
    }

    pub fn consumers_of(&self, port: usize) -> impl Iterator<Item = usize> {
        self.links[port]
            .iter()
            .filter_map(|target| if let Target::Data { node, .. } = target { Some(*node) } else { None })
    }
}
