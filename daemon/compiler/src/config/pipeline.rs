//! Reads the structure of a pipeline file: its sections, its nodes, and the options that every node has.

use std::path::PathBuf;
use std::sync::Arc;

use serde_json::{Value, json};

use super::reader::Reader;
use headgate_model::expr::{is_variable_name, unknown};
use headgate_model::plan::{Diagnostics, Link, NodePlan, Plan, Role, SourceText, check_name};
use headgate_model::vars::{Binder, Entry, Secrets, Shape, Tree};

/// `$schema` is for editors.
const SECTIONS: [&str; 10] =
    ["$schema", "name", "daemon", "variables", "control", "sources", "operators", "sinks", "tables", "tests"];
const DEFAULT_KEEP: usize = 10_000;
const MAX_NODES: usize = 10_000;

/// `None` for a file that holds `daemon` alone.
pub(super) fn read(
    tree: &Tree,
    text: &Arc<SourceText>,
    folder: PathBuf,
    secrets: Arc<Secrets>,
    diagnostics: &mut Diagnostics,
) -> Option<Plan> {
    let mut reader = Reader { text, secrets: &secrets, diagnostics };
    let sections = reader.entries(tree, "a pipeline file");
    for section in sections.iter().filter(|section| !SECTIONS.contains(&&*section.key)) {
        let hint = match &*section.key {
            "transforms" => "; they are called `operators` here",
            "enrichment_tables" => "; they are called `tables` here",
            _ => "",
        };
        reader.error(
            section.spot,
            unknown("section", &section.key, SECTIONS.into_iter().filter(|_| hint.is_empty())) + hint,
        );
    }
    let is_of_pipeline =
        |section: &Entry| !matches!(&*section.key, "daemon" | "$schema") && SECTIONS.contains(&&*section.key);
    if !sections.iter().any(is_of_pipeline) {
        return None;
    }

    let mut nodes: Vec<NodePlan> = Vec::new();
    let roles = [Some(Role::Source), Some(Role::Operator), Some(Role::Sink), None];
    for (section, role) in ["sources", "operators", "sinks", "tables"].into_iter().zip(roles) {
        for entry in tree.get(section).map_or(&[][..], |nodes| reader.entries(nodes, &format!("`{section}`"))) {
            match nodes.iter().find(|other| other.name == entry.key) {
                _ if nodes.len() == MAX_NODES => {
                    reader.error(entry.spot, "a pipeline has at most 10,000 nodes");
                    return None;
                }
                Some(other) => reader.error(
                    entry.spot,
                    format!("`{}` is already a {} on line {}", entry.key, other.noun(), other.spot.line),
                ),
                None => nodes.push(reader.node(entry, role)),
            }
        }
    }
    let name = reader.name(tree);
    let variables = reader.variables(tree);
    let control = reader.links(tree.get("control"), "control");
    let tests = reader.tests(tree);
    Some(Plan {
        tests,
        name,
        text: text.clone(),
        folder,
        variables,
        control,
        nodes,
        tables: Default::default(),
        secrets,
        functions: Vec::new(),
        written: Arc::new(tree.clone()),
    })
}

impl Reader<'_> {
    /// A value that shapes the graph, and so cannot come from a variable.
    fn fixed(&mut self, tree: &Tree, option: &str, mut schema: Value) -> Value {
        let mut binder = Binder::new(&|_| None, self.secrets);
        schema["x-fixed"] = true.into();
        let value = binder.bind(tree, option, &schema);
        self.diagnostics.problems(self.text, binder.problems);
        value
    }

    fn fixed_text(&mut self, tree: &Tree, option: &str) -> Option<String> {
        self.fixed(tree, option, json!({"type": "string"})).as_str().map(Into::into)
    }

    fn keep(&mut self, node: &Tree) -> Option<usize> {
        let is_viewed =
            node.get("view").and_then(|view| self.fixed(view, "view", json!({"type": "boolean"})).as_bool());
        let keep = node.get("keep").and_then(|keep| {
            if node.get("view").is_none() {
                self.error(keep.spot, "`keep`: applies only with `view: true`");
            }
            self.fixed(keep, "keep", json!({"type": "integer", "minimum": 1})).as_u64()
        });
        is_viewed?.then(|| keep.map_or(DEFAULT_KEEP, |keep| keep as usize))
    }

    /// The name becomes a file name, a label and part of URLs.
    fn name(&mut self, tree: &Tree) -> String {
        let stem = || self.text.path.file_stem().unwrap_or_default().to_string_lossy().into_owned();
        let name = tree.get("name").and_then(|name| self.fixed_text(name, "name")).unwrap_or_else(stem);
        if name.is_empty()
            || name.len() > 200
            || name.starts_with('.')
            || name.contains(|letter: char| letter == '/' || letter.is_control())
        {
            let spot = tree.get("name").map(|name| name.spot).unwrap_or_default();
            self.error(
                spot,
                "a pipeline's name has 1 to 200 bytes, does not start with `.`, and holds no `/` or control character",
            );
        }
        name
    }

    fn variables(&mut self, owner: &Tree) -> Vec<Entry> {
        let entries = owner.get("variables").map_or(&[][..], |variables| self.entries(variables, "`variables`"));
        for entry in entries.iter().filter(|entry| !is_variable_name(&entry.key)) {
            self.error(
                entry.spot,
                format!("`{}` cannot name a variable: use letters, digits and `_`, and no digit first", entry.key),
            );
        }
        if let Some(surplus) = entries.get(1_000) {
            self.error(surplus.spot, "a node holds at most 1,000 variables");
        }
        entries.iter().take(1_000).cloned().collect()
    }

    fn links(&mut self, tree: Option<&Tree>, option: &str) -> Vec<Link> {
        let items = match tree {
            None | Some(Tree { shape: Shape::Null, .. }) => &[][..],
            Some(Tree { shape: Shape::List(items), .. }) => items,
            Some(single) => std::slice::from_ref(single),
        };
        let link = |item: &Tree| Some(Link::parse(&self.fixed_text(item, option)?, item.spot));
        items.iter().filter_map(link).collect()
    }

    /// A node without a role is a lookup table, whose role follows from its options.
    fn node(&mut self, entry: &Entry, role: Option<Role>) -> NodePlan {
        let tree = &entry.value;
        let is_table = role.is_none();
        let noun = role.map_or("table".into(), |role| role.to_string());
        let role = role.unwrap_or(if tree.get("from").is_some() { Role::Operator } else { Role::Source });
        let errors = self.diagnostics.errors();
        if let Err(why) = check_name("node", &entry.key) {
            self.error(entry.spot, why);
        }
        let own = self
            .entries(tree, &format!("the {noun} `{}`", entry.key))
            .iter()
            .filter(|option| !NodePlan::OPTIONS.contains(&&*option.key));
        let options = Tree { spot: entry.spot, shape: Shape::Map(own.cloned().collect()) };
        let kind = tree.get("type").and_then(|kind| Some((self.fixed_text(kind, "type")?, kind.spot)));
        let ports = match tree.get("from") {
            Some(Tree { shape: Shape::Map(ports), .. }) => {
                ports.iter().map(|port| (port.key.as_str(), Some(&port.value))).collect()
            }
            from => vec![("in", from)],
        };
        let mut inputs = Vec::new();
        for (port, from) in ports {
            inputs.extend(self.links(from, "from").into_iter().map(|link| (port.to_owned(), link)));
        }
        match (role, inputs.first()) {
            _ if self.diagnostics.errors() > errors => {}
            _ if is_table && let Some((_, spot)) = kind => {
                self.error(spot, "a table takes no `type`; it has `path` for a file, or `from` for ports")
            }
            _ if is_table && tree.get("path").is_some() == (role == Role::Operator) => {
                self.error(entry.spot, format!("the table `{}` needs either `path` or `from`", entry.key))
            }
            _ if kind.is_none() && !is_table => {
                self.error(entry.spot, format!("the {noun} `{}` needs a `type`", entry.key))
            }
            (Role::Source, Some((_, link))) => {
                self.error(link.spot, "a source takes no `from`; to set its variables, link `control`")
            }
            (Role::Operator, None) if kind.as_ref().is_some_and(|(kind, _)| kind == "sql") => {}
            (Role::Operator | Role::Sink, None) => {
                self.error(entry.spot, format!("the {noun} `{}` needs `from`, the nodes that feed it", entry.key))
            }
            _ => {}
        }
        let description = tree.get("description").filter(|text| text.shape != Shape::Null).map(Tree::to_string);
        let control = self.links(tree.get("control"), "control");
        let variables = self.variables(tree);
        let outputs = tree.get("outputs").cloned();
        NodePlan {
            name: entry.key.clone(),
            spot: entry.spot,
            role,
            is_table,
            kind,
            inputs,
            control,
            variables,
            description,
            outputs,
            keep: self.keep(tree),
            options,
            script_file: None,
        }
    }
}
