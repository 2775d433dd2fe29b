//! Builds each node by itself: its type, defaults, options and ports.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::Deserialize;
use serde_json::Value;

use super::compiler::Compiler;
use super::describe;
use super::queries::NodeTypes;
use super::registry::PLUGIN;
use headgate_connectors::discard::DiscardOptions;
use headgate_engine::{Graph, GraphNode};
use headgate_model::expr::unknown;
use headgate_model::node::{
    Builtin, CompileContext, NodeIds, NodeSpec, NodeType, Port, PortOptions, UnboundNode, VariableDefault, schema_of,
};
use headgate_model::plan::{Diagnostics, NodePlan, Plan, Role, written_name};
use headgate_model::vars::{Binder, Entry, Piece, Problem, Shape, Tree, convert_to_default_type, parse_typed, pieces};

/// A graph node for each node of the plan, and whether its ports are known. A node of an unknown type gets a
/// placeholder.
pub(super) fn build(
    compiler: &Compiler,
    plan: &Plan,
    node_types: &NodeTypes,
    node_ids: &NodeIds,
    running: Option<&Graph>,
    diagnostics: &mut Diagnostics,
) -> (Vec<GraphNode>, Vec<bool>) {
    let mut problems = Vec::new();
    let shared = defaults(&plan.variables, plan, &mut problems);
    let defaults_of = |node: &NodePlan| {
        let mut own = shared.clone();
        own.extend(defaults(&node.variables, plan, &mut Vec::new()));
        let given = |(name, text): (&String, &String)| {
            let default = own.get(name).map(|default| &*default.value);
            let value = parse_typed(text, default);
            let value =
                Arc::new(default.and_then(|default| convert_to_default_type(&value, default).ok()?).unwrap_or(value));
            (name.clone(), VariableDefault { shown: value.clone(), value })
        };
        own.extend(compiler.overrides.iter().map(given).collect::<Vec<_>>());
        own
    };
    let build = |(written, next): (&NodePlan, usize)| {
        let id = node_ids.ids[&(written.role, written.name.clone())];
        let kind = node_types.get(&written.name).cloned().map_or_else(|| type_of(compiler, plan, written), Ok);
        let kind = match kind {
            Ok(kind) => Some(kind),
            Err(found) => {
                problems.extend(found);
                None
            }
        };
        defaults(&written.variables, plan, &mut problems);
        let setting = CompileContext { plan, node: written, defaults: &defaults_of };
        let code = kind.as_ref().and_then(|kind| kind.compile(&setting, diagnostics));
        let (unbound, option_problems) = UnboundNode::new(NodeSpec {
            node: written_name(&written.name).into(),
            role: written.role,
            options: if kind.is_some() { written.options.clone() } else { Tree::default() },
            kind: kind.clone().unwrap_or_else(|| Builtin::<DiscardOptions>::node_type("Unknown")),
            code,
            defaults: defaults_of(written),
            folder: plan.folder.clone(),
            secrets: plan.secrets.clone(),
            tables: plan.tables.clone(),
            stats: running.and_then(|graph| graph.node(id)).map(|node| node.stats().clone()).unwrap_or_default(),
        });
        let has_ports = kind.is_some()
            && (option_problems.is_empty() || unbound.shape.outputs.len() > 2 || unbound.spec.code.is_some());
        let ports_known = has_ports || (kind.is_some() && written.role != Role::Operator);
        problems.extend(option_problems);
        let outputs = describe_ports(&unbound, written, plan, &mut problems);
        let mut node = GraphNode::new(id, describe::name(id, written, &unbound), unbound, outputs);
        node.is_inner = plan.nodes.get(next).is_some_and(|next| written_name(&next.name) == node.config_name());
        node.keep = written.keep;
        (node, ports_known)
    };
    let built = plan.nodes.iter().zip(1..).map(build).unzip();
    diagnostics.problems(&plan.text, problems);
    built
}

/// The list of problems is empty if the error has already been reported.
fn type_of(compiler: &Compiler, plan: &Plan, node: &NodePlan) -> Result<Arc<dyn NodeType>, Vec<Problem>> {
    compiler.plugins.with_codec(named_type(compiler, plan, node)?, node.role, &node.options, plan)
}

fn named_type(compiler: &Compiler, plan: &Plan, node: &NodePlan) -> Result<Arc<dyn NodeType>, Vec<Problem>> {
    let (name, spot) = node.kind.as_ref().ok_or(Vec::new())?;
    if name == PLUGIN {
        return compiler.plugins.kind(node.role, &node.options, plan);
    }
    let (own, others): (Vec<_>, Vec<_>) = compiler.types.iter().partition(|(role, ..)| *role == node.role);
    if let Some((.., kind)) = own.iter().find(|(_, known, _)| known == name) {
        return Ok(kind.clone());
    }
    let known = own.iter().map(|(_, known, _)| *known).chain([PLUGIN]);
    let message = match others.iter().find(|(_, known, _)| known == name) {
        Some((role, ..)) => format!("the type `{name}` belongs under `{role}s`, not `{}s`", node.role),
        None => unknown(&format!("{} type", node.role), name, known),
    };
    Err(vec![Problem { spot: *spot, message }])
}

fn defaults(entries: &[Entry], plan: &Plan, problems: &mut Vec<Problem>) -> BTreeMap<String, VariableDefault> {
    let default = |entry: &Entry| {
        let mut binder = Binder::new(&|_| None, &plan.secrets);
        let value =
            binder.bind(&entry.value, &format!("variables.{}", entry.key), &serde_json::json!({"x-fixed": true}));
        problems.append(&mut binder.problems);
        let value = Arc::new(typed_reference(&entry.value, &value).unwrap_or(value));
        let as_written = || Arc::new(serde_json::from_str(&entry.value.to_json()).unwrap_or_default());
        let shown = if binder.secrets_used.is_empty() { value.clone() } else { as_written() };
        // In a check without the secrets, a reference stands in for its value.
        let is_excused = plan.secrets.excused().any(|excused| binder.secrets_used.iter().any(|used| used == excused));
        (entry.key.clone(), VariableDefault { value: if is_excused { shown.clone() } else { value }, shown })
    };
    entries.iter().map(default).collect()
}

/// `${env:LIMIT:-400}` as a whole default is a number or boolean, if its text is exactly how that would print.
fn typed_reference(written: &Tree, value: &Value) -> Option<Value> {
    let (Shape::Text(reference), Value::String(text)) = (&written.shape, value) else { return None };
    let typed = serde_json::from_str::<Value>(text).ok().filter(|typed| typed.is_number() || typed.is_boolean())?;
    let printed = typed.to_string();
    (matches!(pieces(reference)[..], [Piece::Secret(_)]) && printed == *text).then_some(typed)
}

fn describe_ports(unbound: &UnboundNode, node: &NodePlan, plan: &Plan, problems: &mut Vec<Problem>) -> Vec<Port> {
    let mut ports = unbound.shape.outputs.clone();
    ports.push(Port::named("metrics"));
    let Some(written) = &node.outputs else { return ports };
    let schema =
        serde_json::json!({"type": "object", "additionalProperties": schema_of::<PortOptions>(), "x-fixed": true});
    let mut binder = Binder::new(&|_| None, &plan.secrets);
    let bound = binder.bind(written, "outputs", &schema);
    if !binder.problems.is_empty() {
        problems.append(&mut binder.problems);
        return ports;
    }
    let names: Vec<_> = ports.iter().map(|port| port.name.clone()).collect();
    for entry in written.entries() {
        let described = match ports.iter_mut().find(|port| port.name == entry.key) {
            Some(port) if node.role == Role::Sink && port.name == "out" => {
                Err("a sink has only `err` and `metrics`".into())
            }
            Some(port) => PortOptions::deserialize(&bound[&entry.key])
                .map_err(|error| error.to_string())
                .and_then(|options| port.describe(options)),
            None => Err(unknown("port", &entry.key, names.iter().map(String::as_str))),
        };
        if let Err(why) = described {
            problems.push(Problem { spot: entry.spot, message: format!("`outputs`: {why}") });
        }
    }
    ports
}
