//! Reads the files that `script_file` options name.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use super::parsing::read_text;
use super::yaml;
use headgate_model::plan::{Diagnostics, Plan, SourceText};
use headgate_model::vars::{Binder, Entry, Shape, Spot, Tree};

/// Gives each node its file, and returns the paths to watch. A file that `known` lacks is read, and added to it.
pub(super) fn read(
    plan: &mut Plan,
    known: &mut BTreeMap<PathBuf, String>,
    diagnostics: &mut Diagnostics,
) -> Vec<PathBuf> {
    let mut paths = Vec::new();
    for node in &mut plan.nodes {
        let Some(written) = node.options.get("script_file") else { continue };
        // An error in the option itself is reported later, with the errors in the node's other options.
        let name = Binder::new(&|_| None, &plan.secrets).bind(written, "", &serde_json::json!({"type": "string"}));
        let Some(name) = name.as_str() else { continue };
        let shown = plan.text.path.parent().map_or_else(|| name.into(), |folder| folder.join(name));
        let path = paths.push_mut(plan.folder.join(name));
        let read = known.get(path).cloned().map_or_else(|| read_text(path), Ok);
        let text = match read.inspect(|text| _ = known.insert(path.clone(), text.clone())) {
            // An editor may be halfway through saving the file, and an empty program would pass every event unchanged.
            Ok(text) if text.trim().is_empty() => Err("the file is empty".into()),
            read => read,
        };
        match text.map(|text| Arc::new(SourceText { path: shown, text })) {
            Ok(file) => match sections(&file) {
                Ok(tree) => node.script_file = Some((file, tree)),
                Err(problem) => diagnostics.problems(&file, [problem]),
            },
            Err(why) => diagnostics.error(&plan.text, written.spot, format!("`script_file`: {why}")),
        }
    }
    paths
}

fn sections(file: &SourceText) -> Result<Tree, headgate_model::vars::Problem> {
    if matches!(file.path.extension().unwrap_or_default().to_ascii_lowercase().to_str(), Some("yaml" | "yml")) {
        return yaml::parse(&file.text);
    }
    let spot = Spot { line: 1, column: 1 };
    let script = Entry { key: "script".into(), spot, value: Tree { spot, shape: Shape::Text(file.text.clone()) } };
    Ok(Tree { spot, shape: Shape::Map(vec![script]) })
}
