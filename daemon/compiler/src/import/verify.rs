//! Checks the imported file, since a program or a value that Vector takes may be one that Headgate refuses.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::draft::Draft;
use super::options::Remark;
use crate::compile::{Compiler, PreviousVersion, builtins};
use crate::config::Configuration;
use crate::testbed;
use headgate_host::Resolver;
use headgate_model::plan::{Diagnostics, SourceText};

fn check(text: &str) -> Diagnostics {
    let (mut configuration, mut diagnostics) = (Configuration::without_secrets(), Diagnostics::default());
    configuration.add(Arc::new(SourceText { path: "imported.yaml".into(), text: text.into() }), &mut diagnostics);
    let (types, plugins) = (builtins(), Resolver::new(None, BTreeMap::new()));
    let compiler =
        Compiler { types: &types, overrides: &BTreeMap::new(), plugins: &plugins, durable: true, endless: true };
    for plan in &configuration.plans {
        compiler.compile(vec![(plan, PreviousVersion::default())], &mut diagnostics);
        if diagnostics.errors() == 0 {
            testbed::prepare(plan, &compiler, &mut diagnostics);
        }
    }
    diagnostics
}

pub(super) fn report_errors(text: &str, draft: &mut Draft) {
    let (found, lines) = (check(text).to_json(), text.lines().collect::<Vec<_>>());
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
        draft.remarks.push(Remark {
            line: place,
            // Certificates and tables are often only on the machine that runs the pipeline.
            is_error: !message.contains("No such file"),
            message: format!("{label}`headgate check` refuses line {line} of the imported file: {message}"),
        });
    }
}
