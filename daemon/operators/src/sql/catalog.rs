//! What a query knows of the other nodes' rows: their schemas, and the columns of other queries.

use std::collections::{HashMap, HashSet};

use super::parse::tables_of;
use super::schema::{Column, Extent, Schema};
use headgate_data::event::Path;
use headgate_model::expr::{BARE_DECIMAL, Kind, Type};
use headgate_model::plan::{Diagnostics, Link, NodePlan, Plan, Role};
use headgate_model::vars::{Entry, Spot, Tree};

/// Call [`Catalog::next_query`] until it gives `None`, and plan each query that it gives before the next call.
pub struct Catalog<'a> {
    plan: &'a Plan,
    nodes: HashMap<&'a str, &'a NodePlan>,
    /// The nodes that are yet to be described, last first, each after the nodes that it reads.
    waiting: Vec<&'a NodePlan>,
    /// By node: the rows that it passes on, before its ports' own schemas are applied.
    outputs: HashMap<&'a str, Schema>,
}

fn kind_of(node: &NodePlan) -> &str {
    node.kind.as_ref().filter(|_| node.role == Role::Operator && !node.is_table).map_or("", |(kind, _)| kind)
}

fn declared<'a>(node: &'a NodePlan, port: &str) -> &'a [Entry] {
    node.outputs.as_ref().and_then(|ports| ports.get(port)?.get("schema")).map_or(&[], Tree::entries)
}

impl<'a> Catalog<'a> {
    pub fn new(plan: &'a Plan, diagnostics: &mut Diagnostics) -> Catalog<'a> {
        let nodes: HashMap<_, _> = plan.nodes.iter().map(|node| (node.name.as_str(), node)).collect();
        let (mut waiting, mut seen) = (Vec::new(), HashSet::new());
        let mut open: Vec<_> = plan.nodes.iter().rev().map(|node| (node, false)).collect();
        while let Some((node, has_inputs_listed)) = open.pop() {
            if has_inputs_listed {
                waiting.push(node);
            } else if seen.insert(std::ptr::from_ref(node)) {
                open.push((node, true));
                let query = node.options.get("query").and_then(Tree::scalar).filter(|_| kind_of(node) == "sql");
                let tables = query.map(tables_of).unwrap_or_default();
                let tables = tables.iter().map(|table| table.split('.').next().unwrap_or_default());
                let inputs = node.inputs.iter().map(|(_, link)| link.node.as_str()).chain(tables);
                open.extend(inputs.filter_map(|name| nodes.get(name)).map(|&input| (input, false)));
            }
        }
        let ports = |node: &'a NodePlan| node.outputs.iter().flat_map(Tree::entries).map(move |port| (node, &port.key));
        for column in plan.nodes.iter().flat_map(ports).flat_map(|(node, port)| declared(node, port)) {
            if matches!(column.value.scalar(), Some("decimal" | "decimal?")) {
                diagnostics.warn(&plan.text, column.spot, format!("`{}`: {BARE_DECIMAL}", column.key));
            }
        }
        waiting.reverse();
        Catalog { plan, nodes, waiting, outputs: HashMap::new() }
    }

    /// The next `sql` node, once the nodes that it reads are described.
    pub fn next_query(&mut self) -> Option<&'a NodePlan> {
        loop {
            let node = self.waiting.pop()?;
            let input = || self.of_links(node.inputs.iter().map(|(_, link)| link));
            let output = match kind_of(node) {
                "sql" => return Some(node),
                "filter" | "route" | "split" => input(),
                "throttle" => input().without_attributes(),
                "map" => mapped(input(), node),
                _ => continue,
            };
            self.outputs.insert(&node.name, output);
        }
    }

    pub(super) fn set_result(&mut self, query: &'a NodePlan, schema: Schema) {
        // Other queries have always been free to read a field that this one lacks.
        self.outputs.insert(&query.name, Schema { extent: schema.extent.min(Extent::Declared), ..schema });
    }

    /// The rows that a table's name stands for in a query.
    pub(super) fn of_table(&self, query: &NodePlan, name: &str) -> Schema {
        let mut stand_ins = query.inputs.iter().filter(|(alias, _)| alias == name).map(|(_, link)| link).peekable();
        if stand_ins.peek().is_some() {
            self.of_links(stand_ins)
        } else {
            self.of_link(&Link::parse(name, Spot::default()))
        }
    }

    fn of_links<'l>(&self, links: impl Iterator<Item = &'l Link>) -> Schema {
        links.map(|link| self.of_link(link)).reduce(|all, more| all.unite(&more)).unwrap_or_default()
    }

    fn of_link(&self, link: &Link) -> Schema {
        let Some(&node) = self.nodes.get(link.node.as_str()) else { return Schema::default() };
        let has_rows = !["err", "metrics"].contains(&&*link.port) && (link.port == "out" || kind_of(node) != "sql");
        let mut schema = self.outputs.get(link.node.as_str()).filter(|_| has_rows).cloned().unwrap_or_default();
        let columns = declared(node, &link.port);
        for entry in columns {
            let name = entry.value.scalar().unwrap_or_default().trim_end_matches('?');
            let column = schema.columns.entry(entry.key.clone()).or_default();
            *column = Column { kind: Type::parse(name).ok().and_then(Kind::of), ..*column };
        }
        // A schema in YAML often names only the fields whose type matters, but CREATE TABLE lists them all.
        if !columns.is_empty() && self.plan.text.path.extension().is_some_and(|extension| extension == "sql") {
            schema.extent = Extent::Declared;
        }
        schema
    }

    /// The columns that tell the rows which a node reads apart. `Ok(None)` if those rows have their source's metadata.
    pub fn key_of_input(&self, node: &NodePlan) -> Result<Option<Vec<String>>, &'static str> {
        let inputs: Vec<_> = node.inputs.iter().map(|(_, link)| self.of_link(link)).collect();
        let key = inputs.first().and_then(|first| first.key.clone());
        match key.filter(|key| inputs.iter().all(|input| input.key.as_ref() == Some(key))) {
            None if inputs.iter().any(|input| input.is_derived) => {
                Err("its input has no key of its own; a query's result has a key when it has GROUP BY and selects \
                    all the GROUP BY columns")
            }
            key => Ok(key),
        }
    }
}

/// The rows after a `map`. Nothing is known of a field that it sets, except that it is there.
fn mapped(mut schema: Schema, node: &NodePlan) -> Schema {
    let top = |text: &str| Path::parse(text).map_or_else(|_| text.to_owned(), |path| path.name.to_string());
    let mut changed: Vec<_> =
        node.options.get("set").into_iter().flat_map(Tree::entries).map(|it| top(&it.key)).collect();
    for name in &changed {
        schema.columns.insert(name.clone(), Column::default());
    }
    if let Some(removed) = node.options.get("remove") {
        removed.each_text(&mut |text| {
            schema.columns.shift_remove(text);
            changed.push(top(text));
        });
    }
    schema.key.take_if(|key| key.iter().any(|name| changed.contains(name)));
    schema
}
