//! What `changelog: upsert` adds to a plan: an operator behind each such source, and a key for each such sink.

use super::queries::NodeTypes;
use headgate_model::node::Builtin;
use headgate_model::plan::{Diagnostics, Link, NodePlan, Plan, Role};
use headgate_model::vars::{Entry, Shape, Tree};
use headgate_operators::builtin::normalize::NormalizeOptions;
use headgate_operators::sql::Catalog;
use headgate_operators::sql::text::{quoted, string};

fn upsert_option(node: &NodePlan, role: Role) -> Option<&Tree> {
    node.options.get("changelog").filter(|option| node.role == role && option.scalar() == Some("upsert"))
}

fn is_kafka(node: &NodePlan) -> bool {
    node.kind.as_ref().is_some_and(|(kind, _)| kind == "kafka")
}

/// Gives a Kafka sink without a `key` the columns that its input's rows differ in, as an object.
pub(super) fn with_default_key(
    node: &NodePlan,
    plan: &Plan,
    catalog: &Catalog,
    diagnostics: &mut Diagnostics,
) -> NodePlan {
    let mut node = node.clone();
    let lacks_key = is_kafka(&node) && node.options.get("key").is_none();
    let Some(spot) = upsert_option(&node, Role::Sink).filter(|_| lacks_key).map(|option| option.spot) else {
        return node;
    };
    match (catalog.key_of_input(&node), &mut node.options.shape) {
        (Ok(Some(columns)), Shape::Map(options)) => {
            let members: Vec<_> = columns.iter().map(|name| format!("{}, {}", string(name), quoted(name))).collect();
            let shape = Shape::Text(format!("json_object({})", members.join(", ")));
            options.push(Entry { key: "key".into(), spot, value: Tree { spot, shape } });
        }
        (Err(why), _) => {
            diagnostics.error(&plan.text, spot, format!("`changelog`: `upsert` needs `key` here, since {why}"))
        }
        _ => {}
    }
    node
}

/// Adds the operator `NAME-upsert` behind each source that reads upserts, and makes the source's readers read that.
pub(super) fn normalize(plan: &mut Plan, node_types: &mut NodeTypes, diagnostics: &mut Diagnostics) {
    for index in 0..plan.nodes.len() {
        let source = &plan.nodes[index];
        let Some(spot) = upsert_option(source, Role::Source).map(|option| option.spot) else { continue };
        let (own, name) = (source.name.clone(), format!("{}-upsert", source.name));
        if !is_kafka(source) {
            diagnostics.error(
                &plan.text,
                spot,
                "`changelog`: `upsert` needs each record's key, so only a `kafka` node \
                supports it",
            );
            continue;
        } else if plan.nodes.iter().any(|node| node.name == name) {
            diagnostics.error(
                &plan.text,
                spot,
                format!(
                    "`changelog`: `upsert` adds an operator named `{name}`, but a node has that name already; \
                    rename that node"
                ),
            );
            continue;
        }
        let redirect = |link: &Link| match (&*link.port, link.node == own) {
            ("out", true) => vec![Link { node: name.clone(), ..link.clone() }],
            ("err", true) => vec![link.clone(), Link { node: name.clone(), ..link.clone() }],
            _ => vec![link.clone()],
        };
        super::queries::redirect_links(plan, redirect);
        let mut operator = NodePlan::plain(&name, Role::Operator, "upsert", spot);
        operator.inputs.push(("in".into(), Link::parse(&own, spot)));
        operator.options.shape = Shape::Map(Vec::new());
        // A tombstone fits no schema, so the schema is the operator's.
        operator.outputs = plan.nodes[index].outputs.take();
        plan.nodes.push(operator);
        node_types.insert(name, Builtin::<NormalizeOptions>::node_type("ChangelogNormalize"));
    }
}
