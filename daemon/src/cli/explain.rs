//! `headgate explain`.

use super::arguments::Format;
use super::output::{print, print_json};
use crate::admin::wire;
use headgate_compiler::compile::stages;
use headgate_compiler::config::{DescriptionStyle, NameStyle};
use headgate_engine::{Graph, Target};
use headgate_runtime::logging::printable;
use headgate_runtime::{Checked, Failure};

pub(super) fn explain(checked: &Checked, format: Option<Format>, json: bool) -> Result<(), Failure> {
    let names = checked.settings.operator_names;
    let style = checked.settings.descriptions;
    let graphs = checked.pipelines.iter().map(|pipeline| &pipeline.graph);
    let as_text = |style| graphs.clone().map(|graph| text(graph, names, style)).collect::<Vec<_>>().join("\n\n");
    match if json { Some(Format::Json) } else { format } {
        Some(Format::Json) => print_json(&wire::Pipelines {
            configuration: None,
            pipelines: graphs.map(|graph| wire::Pipeline::planned(graph, style)).collect(),
        }),
        Some(Format::Dot) => {
            for graph in graphs {
                print(&dot(graph, names))?;
            }
            Ok(())
        }
        Some(Format::Tree) => print(&as_text(DescriptionStyle::Tree)),
        Some(Format::Cascading) => print(&as_text(DescriptionStyle::Cascading)),
        None => print(&as_text(style)),
    }
}

fn text(graph: &Graph, names: NameStyle, style: DescriptionStyle) -> String {
    let mut lines = vec![format!("Pipeline {}", graph.name)];
    for stage in stages(graph) {
        lines.push(format!("\nStage {}", if names == NameStyle::Full { stage.cascading() } else { stage.name() }));
        lines.push(if style == DescriptionStyle::Tree { stage.tree() } else { stage.cascading() });
    }
    lines.push("\nLinks".into());
    lines.extend(graph.links().map(|(from, port, target)| {
        let (to, input) = match target {
            Target::Data { node, port } | Target::Feedback { node, port } => {
                (node, graph.nodes[node].unbound.shape.inputs[port].as_str())
            }
            Target::Control { node } => (node, "control"),
        };
        format!("{}.{port} -> {}.{input}", graph.nodes[from].name, graph.nodes[to].name)
    }));
    lines.extend(graph.table_links().map(|(table, reader)| format!("{} -> {}.lookup", table.name, reader.name)));
    printable(&lines.join("\n"))
}

fn dot(graph: &Graph, names: NameStyle) -> String {
    let quoted =
        |text: &str| format!("\"{}\"", printable(text).replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n"));
    let mut lines = vec![format!("digraph {} {{\n  rankdir=LR;\n  node [shape=box];", quoted(&graph.name))];
    for node in &graph.nodes {
        let label = if names == NameStyle::Full { &node.description } else { &node.name };
        lines.push(format!("  {} [label={}, tooltip={}];", node.id, quoted(label), quoted(&node.description)));
    }
    lines.extend(graph.links().map(|(from, port, target)| {
        let (to, look) = match target {
            Target::Data { node, .. } => (node, ""),
            Target::Feedback { node, .. } => (node, ", constraint=false"),
            Target::Control { node } => (node, ", color=purple, style=dashed"),
        };
        let label = quoted(if port == "out" { "" } else { port });
        format!("  {} -> {} [label={label}{look}];", graph.nodes[from].id, graph.nodes[to].id)
    }));
    lines.extend(graph.table_links().map(|(table, reader)| format!("  {} -> {} [style=dotted];", table.id, reader.id)));
    lines.join("\n") + "\n}"
}
