//! Checks the imported file, since a program or a value that Vector takes may be one that Headgate refuses.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::{Value, json};

use super::draft::Draft;
use super::options::Remark;
use crate::compile::{Compiler, PreviousVersion, builtins};
use crate::config::Configuration;
use crate::testbed::{self, START, Scratch};
use headgate_engine::Graph;
use headgate_host::Resolver;
use headgate_model::plan::{Diagnostics, Plan, SourceText};

/// Calls `then` with the pipeline's plan and graph, unless it has errors.
fn check(text: &str, then: impl FnOnce(&Plan, &Graph, &Compiler, &mut Diagnostics)) -> Diagnostics {
    let (mut configuration, mut diagnostics) = (Configuration::without_secrets(), Diagnostics::default());
    configuration.add(Arc::new(SourceText { path: "imported.yaml".into(), text: text.into() }), &mut diagnostics);
    let (types, plugins) = (builtins(), Resolver::new(None, BTreeMap::new()));
    let compiler =
        Compiler { types: &types, overrides: &BTreeMap::new(), plugins: &plugins, durable: true, endless: true };
    if let Some(plan) = configuration.plans.first() {
        let compiled = compiler.compile(vec![(plan, PreviousVersion::default())], &mut diagnostics);
        if diagnostics.errors() == 0 {
            then(plan, &compiled[0].graph, &compiler, &mut diagnostics);
        }
    }
    diagnostics
}

/// The event that a program makes of an empty one, at the time when a test starts.
pub(super) fn evaluate(program: &str) -> Result<Value, String> {
    let operator = json!({"type": "script", "from": "in", "script": program, "timeout": "10s"});
    let pipeline = json!({"sources": {"in": {"type": "stdin"}}, "operators": {"make": operator}});
    let mut event = None;
    check(&pipeline.to_string(), |plan, graph, compiler, _| {
        let ports =
            Scratch::new(plan, graph, "make", None, compiler).and_then(|made| made.run(vec!["{}".into()], START));
        event = ports.ok().and_then(|ports| serde_json::from_str(ports.first()?.2.first()?).ok());
    });
    event.ok_or_else(|| "the program of an input does not give an event by itself".into())
}

pub(super) fn report_errors(text: &str, draft: &mut Draft) {
    let found = check(text, |plan, _, compiler, diagnostics| drop(testbed::prepare(plan, compiler, diagnostics)));
    let (found, lines) = (found.to_json(), text.lines().collect::<Vec<_>>());
    let has_missing_parts = draft.remarks.iter().any(|remark| remark.is_error);
    for error in found.as_array().into_iter().flatten().filter(|found| found["level"] == "error") {
        let (message, line) = (error["message"].as_str().unwrap_or_default(), error["line"].as_u64().unwrap_or(0));
        let before = lines.iter().take(line as usize).rev().take_while(|line| line.is_empty() || line.starts_with(' '));
        let mut names = before.filter_map(|line| line.strip_prefix("  ")?.strip_suffix(':'));
        let owner = names.find_map(|name| draft.nodes.get(name.trim_matches('\''))).map(|node| &node.origin);
        if has_missing_parts && (message.contains("unknown node") || line == 0) {
            continue;
        }
        let (label, place) = owner.map_or((String::new(), 0), |(_, label, spot)| (format!("{label}: "), spot.line));
        let part = if line == 0 { String::new() } else { format!("line {line} of ") };
        draft.remarks.push(Remark {
            line: place,
            // Certificates and tables are often only on the machine that runs the pipeline.
            is_error: !message.contains("No such file"),
            message: format!("{label}`headgate check` refuses {part}the imported file: {message}"),
        });
    }
}
