//! Compact names, descriptions, and the stages that `explain` shows.

use headgate_engine::{Graph, GraphNode};
use headgate_model::node::{Changelog, NodeId, UnboundNode};
use headgate_model::plan::{NodePlan, Role};
use headgate_model::vars::Entry;

/// Options that descriptions leave out, because they are bulky or may hold credentials.
const NOT_SHOWN: [&str; 7] = ["token", "auth", "s3", "properties", "headers", "events", "tls"];

pub(super) fn name(id: NodeId, node: &NodePlan, unbound: &UnboundNode) -> String {
    let is_named_by_type = node.role == Role::Operator && !node.is_table;
    format!("{}[{id}]", if is_named_by_type { unbound.spec.kind.title() } else { node.name.clone() })
}

/// `changelog` says which kinds of row the node's output can carry.
pub(super) fn description(node: &GraphNode, written: &NodePlan, changelog: Changelog) -> String {
    let id = node.id;
    let kind = &node.unbound.spec.kind;
    let shown = written.options.entries().iter().filter(|option| !NOT_SHOWN.contains(&&*option.key));
    let mut details = kind.detail().unwrap_or_else(|| shown.map(detail).collect());
    if written.role == Role::Operator && !written.is_table {
        details.push(format!("changelog=[{changelog}]"));
    }
    match &written.description {
        Some(own) if !own.is_empty() => format!("[{id}]:{own}"),
        None if !details.is_empty() => format!("[{id}]:{}({})", kind.title(), details.join(", ")),
        _ => node.name.clone(),
    }
}

fn detail(option: &Entry) -> String {
    let mut text = option.value.to_string();
    if let ("url", Some((scheme, rest))) = (&*option.key, text.split_once("://"))
        && let Some(at) = rest.split(['/', '?']).next().and_then(|authority| authority.rfind('@'))
    {
        text = format!("{scheme}://***{}", &rest[at..]);
    }
    // PostgreSQL's URLs take a password as a parameter too.
    if option.key == "url"
        && let Some(at) = text.find("?password=").or(text.find("&password="))
    {
        text.replace_range(at + "?password=".len().., "***");
    }
    format!("{}=[{text}]", option.key)
}

/// A head node, and the stateless nodes chained after it, each of which has only one feeder.
pub struct Stage<'a> {
    graph: &'a Graph,
    head: usize,
}

pub fn stages(graph: &Graph) -> impl Iterator<Item = Stage<'_>> {
    graph.order.iter().filter(|&&index| !is_chained(graph, index)).map(move |&head| Stage { graph, head })
}

fn is_chained(graph: &Graph, index: usize) -> bool {
    let node = &graph.nodes[index];
    !node.unbound.shape.stateful && node.only_feeder().is_some_and(|feeder| graph.nodes[feeder].role() != Role::Sink)
}

impl Stage<'_> {
    fn children(&self, index: usize) -> Vec<usize> {
        let mut children: Vec<_> =
            self.graph.nodes[index].consumers().filter(|&next| is_chained(self.graph, next)).collect();
        children.sort_unstable();
        children
    }

    /// The ids of the stage's nodes.
    pub fn ids(&self) -> Vec<NodeId> {
        let mut members = vec![self.head];
        let mut next = 0;
        while let Some(&member) = members.get(next) {
            members.extend(self.children(member));
            next += 1;
        }
        members.into_iter().map(|member| self.graph.nodes[member].id).collect()
    }

    pub fn name(&self) -> String {
        self.line(self.head, false)
    }

    /// The descriptions on one line.
    pub fn cascading(&self) -> String {
        self.line(self.head, true)
    }

    fn line(&self, index: usize, full: bool) -> String {
        let node = &self.graph.nodes[index];
        let own = if full { &node.description } else { &node.name };
        let children: Vec<_> = self.children(index).into_iter().map(|child| self.line(child, full)).collect();
        match &children[..] {
            [] => own.clone(),
            [only] => format!("{own} -> {only}"),
            several => format!("{own} -> ({})", several.join(", ")),
        }
    }

    pub fn tree(&self) -> String {
        let mut lines = Vec::new();
        let mut open = vec![(self.head, String::new(), String::new())];
        while let Some((index, prefix, indent)) = open.pop() {
            lines.push(format!("{prefix}{}", self.graph.nodes[index].description));
            for (place, child) in self.children(index).into_iter().rev().enumerate() {
                let (branch, below) = if place == 0 { ("+- ", "   ") } else { (":- ", ":  ") };
                open.push((child, format!("{indent}{branch}"), format!("{indent}{below}")));
            }
        }
        lines.join("\n")
    }
}
