//! Replaces each `sql` node by its query's operators, and redirects the node's links to the right operators.

use std::collections::HashMap;
use std::sync::Arc;

use headgate_model::expr::unknown;
use headgate_model::node::NodeType;
use headgate_model::plan::{Diagnostics, Language, Link, NodePlan, Plan};
use headgate_model::vars::{self, Entry, Shape, Tree, pieces};
use headgate_operators::sql::{Catalog, Functions, Piece, Work, plan_node};

/// The types of the added nodes, by node name.
pub(super) type NodeTypes = HashMap<String, Arc<dyn NodeType>>;

/// The names of one query's operators, and whether each has a `late` port.
type Members = Vec<(String, bool)>;

/// Completes a node that is no query from what the catalog knows of its input.
type Completion = fn(&NodePlan, &Plan, &Catalog, &mut Diagnostics) -> NodePlan;

pub(super) fn expand(written: &Plan, complete: Completion, diagnostics: &mut Diagnostics) -> (Plan, NodeTypes) {
    let (functions, mut catalog) = (Functions::new(written, diagnostics), Catalog::new(written, diagnostics));
    let mut planned = HashMap::new();
    while let Some(node) = catalog.next_query() {
        planned.insert(std::ptr::from_ref(node), plan_node(written, node, &functions, &mut catalog, diagnostics));
    }
    let mut plan = Plan { nodes: Vec::new(), ..written.clone() };
    let mut node_types = NodeTypes::new();
    let mut queries = HashMap::new();
    for node in &written.nodes {
        match planned.remove(&std::ptr::from_ref(node)) {
            None => plan.nodes.push(complete(node, written, &catalog, diagnostics)),
            Some(None) => plan.nodes.push(NodePlan { inputs: Vec::new(), ..node.clone() }),
            Some(Some(mut pieces)) => {
                alias_tables(written, node, &mut pieces, diagnostics);
                queries.insert(
                    node.name.as_str(),
                    pieces.iter().map(|piece| (piece.name.clone(), piece.has_late)).collect::<Members>(),
                );
                plan.nodes.extend(as_nodes(node, pieces, &mut node_types));
            }
        }
    }
    let redirect = |link: &Link| {
        let Some(members) = queries.get(link.node.as_str()) else { return vec![link.clone()] };
        let has_port = |(_, has_late): &&(String, bool)| {
            ["err", "metrics"].contains(&&*link.port) || (link.port == "late" && *has_late)
        };
        let mut owners: Vec<_> = members.iter().filter(has_port).collect();
        if owners.is_empty() {
            owners.extend(members.last());
        }
        owners.into_iter().map(|(name, _)| Link { node: name.clone(), ..link.clone() }).collect()
    };
    redirect_links(&mut plan, redirect);
    (plan, node_types)
}

/// Replaces each link of the plan by those that `redirect` gives for it.
pub(super) fn redirect_links(plan: &mut Plan, redirect: impl Fn(&Link) -> Vec<Link> + Copy) {
    plan.control = plan.control.iter().flat_map(redirect).collect();
    for node in &mut plan.nodes {
        node.control = node.control.iter().flat_map(redirect).collect();
        node.inputs = node
            .inputs
            .iter()
            .flat_map(|(port, link)| redirect(link).into_iter().map(|link| (port.clone(), link)))
            .collect();
    }
}

/// Applies a `sql` node's optional `from`. A map says which nodes each table name stands for. Any other form may only
/// repeat what the query's FROM names.
fn alias_tables(plan: &Plan, node: &NodePlan, pieces: &mut [Piece], diagnostics: &mut Diagnostics) {
    let name =
        |link: &Link| if link.port == "out" { link.node.clone() } else { format!("{}.{}", link.node, link.port) };
    let tables: Vec<_> = pieces
        .iter()
        .flat_map(|piece| &piece.inputs)
        .map(|(_, link)| name(link))
        .filter(|name| !name.contains('#'))
        .collect();
    for (alias, link) in &node.inputs {
        if !tables.contains(alias) && (alias != "in" || !tables.contains(&name(link))) {
            let stray = if alias == "in" { name(link) } else { alias.clone() };
            let why =
                format!("`from`: the query reads an {}", unknown("table", &stray, tables.iter().map(String::as_str)));
            diagnostics.error(&plan.text, link.spot, why.replacen("reads an unknown table", "does not read", 1));
        }
    }
    for piece in pieces {
        let stand_ins = |(port, table): &(&'static str, Link)| {
            let links: Vec<_> = node
                .inputs
                .iter()
                .filter(|(alias, _)| *alias == name(table))
                .map(|(_, link)| (*port, link.clone()))
                .collect();
            if links.is_empty() { vec![(*port, table.clone())] } else { links }
        };
        piece.inputs = piece.inputs.iter().flat_map(stand_ins).collect();
    }
}

fn as_nodes(node: &NodePlan, all: Vec<Piece>, node_types: &mut NodeTypes) -> Vec<NodePlan> {
    let mut options_vary = false;
    for option in node.options.entries().iter().filter(|option| option.key != "query") {
        let varies = |piece: &vars::Piece| matches!(piece, vars::Piece::Whole(_) | vars::Piece::Variable(_));
        option.value.each_text(&mut |text| options_vary |= pieces(text).iter().any(varies));
    }
    let count = all.len();
    let any_varies = all.iter().any(|piece| piece.has_variables);
    let any_late = all.iter().any(|piece| piece.has_late);
    let as_node = |(piece, number): (Piece, usize)| {
        let owns = |port: &&Entry| if port.key == "late" && any_late { piece.has_late } else { number == count };
        let outputs = node.outputs.as_ref().map(|outputs| match &outputs.shape {
            Shape::Map(ports) => {
                Tree { spot: outputs.spot, shape: Shape::Map(ports.iter().filter(owns).cloned().collect()) }
            }
            _ => outputs.clone(),
        });
        let listens = piece.has_variables || options_vary || (number == count && !any_varies);
        let mut own = NodePlan {
            name: piece.name,
            inputs: piece.inputs.into_iter().map(|(port, link)| (port.into(), link)).collect(),
            control: if listens { node.control.clone() } else { Vec::new() },
            outputs,
            ..node.clone()
        };
        match piece.work {
            Work::Step(kind) => _ = node_types.insert(own.name.clone(), kind),
            Work::Call(function) => {
                let kind = if function.language == Language::Plugin { "plugin" } else { "script" };
                let spot = function.body.spot;
                let common = node
                    .options
                    .entries()
                    .iter()
                    .filter(|option| ["metrics_every", "max_spill"].contains(&&*option.key));
                let options =
                    [Entry { key: kind.into(), spot, value: function.body }].into_iter().chain(function.options);
                own.kind = Some((kind.into(), spot));
                own.options = Tree { spot, shape: Shape::Map(options.chain(common.cloned()).collect()) };
            }
        }
        own
    };
    all.into_iter().zip(1..).map(as_node).collect()
}
