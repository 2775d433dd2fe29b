//! How two versions of a pipeline differ, node by node.

use std::collections::{BTreeMap, BTreeSet};

use headgate_engine::{Graph, GraphNode, Target};
use headgate_model::plan::{Plan, Role};
use headgate_model::vars::{Tree, scrub};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum ChangeKind {
    Added,
    Removed,
    Edited,
}

#[derive(Clone, Deserialize, JsonSchema, Serialize)]
pub struct NodeChange {
    pub pipeline: String,
    pub node: String,
    /// `source`, `operator`, `sink` or `table`.
    pub role: String,
    pub change: ChangeKind,
    /// For an edit. It is empty if only a secret or a function that the node uses has changed.
    pub options: Vec<OptionChange>,
    /// Whether the node has state or a position now.
    pub has_state: bool,
}

/// `name` may also be `$` and a variable's name, for its default.
#[derive(Clone, Deserialize, JsonSchema, Serialize)]
pub struct OptionChange {
    pub name: String,
    pub before: Option<String>,
    pub after: Option<String>,
}

pub(crate) type Version<'a> = (&'a Plan, &'a Graph);

impl NodeChange {
    pub fn deletes_state(&self) -> bool {
        self.change == ChangeKind::Removed && self.has_state
    }

    /// It names options without their values, which may be passwords.
    pub(crate) fn summary(&self) -> String {
        let options: Vec<_> = self.options.iter().map(|option| option.name.as_str()).collect();
        match self.change {
            ChangeKind::Added => format!("added `{}`", self.node),
            ChangeKind::Removed => format!("removed `{}`", self.node),
            ChangeKind::Edited if options.is_empty() => format!("edited `{}`", self.node),
            ChangeKind::Edited => format!("edited `{}` ({})", self.node, options.join(", ")),
        }
    }
}

/// Whether a node has anything that a restart would find again.
pub(crate) fn has_state(node: &GraphNode) -> bool {
    let lasts = node.block.is_none() && !node.is_in_loop() && !node.is_loaded_file();
    lasts && (node.unbound.shape.stateful || (node.role() == Role::Source && !node.is_table()))
}

/// All that decides what a node does, by name.
fn settings_of((plan, graph): Version, name: &str) -> BTreeMap<String, String> {
    let shown = |tree: &Tree| tree.scalar().map_or_else(|| tree.to_json(), Into::into);
    let mut settings = BTreeMap::new();
    for written in plan.nodes.iter().filter(|node| node.name == name) {
        settings.extend(written.kind.clone().map(|(kind, _)| ("type".into(), kind)));
        settings.extend(written.options.entries().iter().map(|entry| (entry.key.clone(), shown(&entry.value))));
        settings.extend(written.script_file.as_ref().map(|(file, _)| ("the script file".into(), file.text.clone())));
        settings.extend(written.keep.map(|keep| ("keep".into(), keep.to_string())));
    }
    for node in graph.named(name) {
        let defaults = node.unbound.uses.keys().filter_map(|name| node.unbound.spec.defaults.get_key_value(name));
        settings.extend(defaults.map(|(name, default)| (format!("${name}"), default.shown.to_string())));
        let versions: Vec<_> = node.unbound.spec.kind.revisions().into_iter().map(|plugin| plugin.version).collect();
        settings.extend((!versions.is_empty()).then(|| ("the plugin's version".into(), versions.join(", "))));
    }
    let mut links = BTreeMap::<_, BTreeSet<_>>::new();
    for (from, port, target) in graph.links() {
        let (from, to) = (graph.nodes[from].config_name(), &graph.nodes[target.node()]);
        let option = match target {
            _ if to.config_name() != name || from == name => continue,
            Target::Control { .. } => "control".into(),
            Target::Data { port, .. } | Target::Feedback { port, .. } => match to.unbound.shape.inputs[port].as_str() {
                "in" => "from".to_owned(),
                input => format!("from.{input}"),
            },
        };
        links.entry(option).or_default().insert(if port == "out" { from.into() } else { format!("{from}.{port}") });
    }
    settings.extend(links.into_iter().map(|(option, ends)| (option, Vec::from_iter(ends).join(", "))));
    settings
}

/// Either version is missing if the whole pipeline is added or removed.
pub(crate) fn node_changes(old: Option<Version>, new: Option<Version>) -> Vec<NodeChange> {
    let all = [new, old].into_iter().flatten().flat_map(|(_, graph)| graph.nodes.iter().map(move |node| (graph, node)));
    let (mut seen, mut changes) = (BTreeSet::new(), Vec::new());
    for (graph, node) in all.filter(|(_, node)| seen.insert((node.role(), node.config_name()))) {
        let name = node.config_name();
        let [before, after] = [old, new].map(|version| {
            let pieces = version.into_iter().flat_map(|(_, graph)| graph.named(name));
            pieces.filter(|piece| piece.role() == node.role()).collect::<Vec<_>>()
        });
        let (change, options) = match old.zip(new) {
            _ if before.is_empty() => (ChangeKind::Added, Vec::new()),
            Some((old, new)) if !after.is_empty() => (ChangeKind::Edited, option_changes(old, new, name)),
            _ => (ChangeKind::Removed, Vec::new()),
        };
        // What flows in is the doing of other nodes.
        let is_same = |(old, new): (&&GraphNode, &&GraphNode)| {
            old.unbound.is_same(&new.unbound) || old.unbound.inflow != new.unbound.inflow
        };
        if !options.is_empty() || before.len() != after.len() || !before.iter().zip(&after).all(is_same) {
            let has_state = before.into_iter().any(has_state);
            changes.push(NodeChange {
                pipeline: graph.name.clone(),
                node: name.into(),
                role: node.noun(),
                change,
                options,
                has_state,
            });
        }
    }
    changes
}

fn option_changes(old: Version, new: Version, node: &str) -> Vec<OptionChange> {
    let (before, after) = (settings_of(old, node), settings_of(new, node));
    let names: BTreeSet<_> = before.keys().chain(after.keys()).collect();
    let change = |name: &String| {
        let [before, after] = [&before, &after].map(|all| all.get(name).map(|text| scrub(text).into_owned()));
        OptionChange { name: name.clone(), before, after }
    };
    names.into_iter().filter(|name| before.get(*name) != after.get(*name)).map(change).collect()
}
