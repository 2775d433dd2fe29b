//! `headgate check`.

use serde_json::json;

use super::output::{print, print_json, print_stderr};
use headgate_compiler::compile::check_files;
use headgate_runtime::{Checked, Failure, Inputs};

fn checked(inputs: &Inputs, deny_warnings: bool) -> Result<Checked, Failure> {
    let mut checked = inputs.check()?;
    for (plan, pipeline) in checked.plans.iter().zip(&checked.pipelines) {
        check_files(plan, &pipeline.graph, &mut checked.diagnostics);
    }
    let is_denied = deny_warnings && checked.diagnostics.warnings().next().is_some();
    if checked.diagnostics.errors() > 0 || is_denied {
        Err(Failure::Diagnosed(checked.diagnostics))
    } else {
        Ok(checked)
    }
}

pub(super) fn check(inputs: &Inputs, deny_warnings: bool, json: bool) -> Result<(), Failure> {
    let outcome = checked(inputs, deny_warnings);
    if json {
        let (pipelines, diagnostics) = match &outcome {
            Ok(checked) => (&checked.pipelines[..], checked.diagnostics.to_json()),
            Err(Failure::Diagnosed(diagnostics)) => (&[][..], diagnostics.to_json()),
            Err(Failure::Config(why) | Failure::Run(why)) => {
                (&[][..], json!([{"level": "error", "message": why.trim_start_matches("error: ")}]))
            }
        };
        let pipelines: Vec<_> =
            pipelines.iter().map(|it| json!({"name": it.graph.name, "nodes": it.graph.nodes.len()})).collect();
        print_json(&json!({"ok": outcome.is_ok(), "pipelines": pipelines, "diagnostics": diagnostics}))?;
        return outcome.map(drop);
    }
    let checked = outcome?;
    let warnings = checked.diagnostics.to_string();
    if !warnings.is_empty() {
        print_stderr(&warnings);
    }
    for pipeline in &checked.pipelines {
        print(&format!("{}: ok, {} nodes", pipeline.graph.name, pipeline.graph.nodes.len()))?;
    }
    Ok(())
}
