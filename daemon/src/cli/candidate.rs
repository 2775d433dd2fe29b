//! `headgate diff` and `headgate shadow`.

use std::fmt::Write;
use std::path::Path;

use serde_json::Value;

use super::arguments::{CompareFlags, ShadowRequest, assignment};
use super::client::{Client, only_one, route_of};
use super::output::{print, print_json, print_stderr};
use super::table::table;
use crate::admin::wire;
use headgate_compiler::config::Configuration;
use headgate_data::event::json::excerpt;
use headgate_model::plan::Diagnostics;
use headgate_runtime::logging::printable;
use headgate_runtime::{
    CandidateFiles, ChangeKind, ComparedPort, Diff, DiffedNode, Failure, FieldDifference, OptionChange, ShadowReport,
    ShadowVerdict, StateFate,
};

/// Reads the candidate here, since the daemon's user may be unable to. Returns the route of its pipeline too.
fn read(
    client: &Client,
    file: Option<&Path>,
    plugins: &[String],
    beside: &CompareFlags,
) -> Result<(CandidateFiles, String), Failure> {
    let mut candidate = CandidateFiles::default();
    for text in plugins {
        let (name, file) = assignment(text)?;
        candidate.plugins.insert(name, std::path::absolute(&file).unwrap_or(file.into()));
    }
    let mut pipelines = client.pipelines(beside.pipeline.as_deref(), None)?;
    if let Some(file) = file {
        let mut diagnostics = Diagnostics::default();
        let configuration = Configuration::read(&[file.into()], true, &mut diagnostics);
        // Any other fault is for the daemon to find, which has the secrets, and the script files that are not here.
        let Some(plan) = configuration.plans.first() else {
            let is_empty = diagnostics.errors() == 0;
            return Err(Failure::Config(if is_empty {
                format!("error: {} holds no pipeline", file.display())
            } else {
                diagnostics.to_string()
            }));
        };
        if beside.pipeline.is_none() && (pipelines.contains(&plan.name) || plan.written.get("name").is_some()) {
            pipelines = vec![plan.name.clone()];
        }
        candidate.configuration = Some(configuration.as_read);
    } else if pipelines.len() > 1 {
        let mut running: Vec<wire::Plugin> = client.get("plugins")?;
        running.retain(|plugin| candidate.plugins.contains_key(&plugin.name));
        let users: Vec<_> = running.iter().flat_map(|plugin| &plugin.nodes).map(|node| &node.pipeline).collect();
        pipelines.retain(|name| users.is_empty() || users.contains(&name));
    }
    Ok((candidate, route_of(&only_one(pipelines)?, None)))
}

pub(super) fn diff(file: &Path, beside: &CompareFlags) -> Result<(), Failure> {
    let client = Client::new(&beside.daemon)?;
    let (candidate, route) = read(&client, Some(file), &[], beside)?;
    let diff: Diff = client.post(&format!("{route}/diff"), &candidate)?;
    if beside.json {
        print_json(&diff)?;
    } else {
        for warning in &diff.warnings {
            print_stderr(&format!("warning: {warning}"));
        }
        let mut lines: Vec<_> = diff.nodes.iter().map(describe_node).collect();
        if lines.is_empty() {
            lines.push(format!("no node of `{}` would change", diff.pipeline));
        } else if !diff.unchanged_state.is_empty() {
            lines.push(format!("unchanged, and keeping state or a position: {}", diff.unchanged_state.join(", ")));
        }
        print(&printable(&lines.join("\n")))?;
    }
    match diff.nodes.iter().find(|node| node.problem.is_some()) {
        Some(node) => {
            Err(Failure::Run(format!("a reload would be refused without `--reset-state {}`", node.change.node)))
        }
        None => Ok(()),
    }
}

fn describe_node(DiffedNode { change, state, problem }: &DiffedNode) -> String {
    let verb = match change.change {
        ChangeKind::Added => "+ add",
        ChangeKind::Removed => "- remove",
        ChangeKind::Edited => "~ edit",
    };
    let what = if change.role == "source" { "position" } else { "state" };
    let fate = match state {
        Some(StateFate::Kept) => format!(", which keeps its {what}"),
        Some(StateFate::Deleted) => format!(", and delete its {what}"),
        Some(StateFate::DoesNotFit) => {
            format!(", whose {what} does not fit: {}", problem.as_deref().unwrap_or_default())
        }
        None => String::new(),
    };
    let mut text = format!("{verb} the {} {}{fate}", change.role, change.node);
    for OptionChange { name, before, after } in &change.options {
        let [old, new] = [before, after].map(|text| text.iter().flat_map(|text| text.lines()).collect::<Vec<_>>());
        let start = old.iter().zip(&new).take_while(|(old, new)| old == new).count();
        let end = old[start..].iter().rev().zip(new[start..].iter().rev()).take_while(|(old, new)| old == new).count();
        let _ = write!(text, "\n    {name}:");
        for (mark, lines) in [('-', old), ('+', new)] {
            for line in &lines[start..lines.len() - end] {
                let _ = write!(text, "\n      {mark} {line}");
            }
        }
    }
    text
}

pub(super) fn shadow(
    ShadowRequest { file, plugin, span, events, ignore, beside }: ShadowRequest,
) -> Result<(), Failure> {
    let client = Client::new(&beside.daemon)?;
    let (candidate, route) = read(&client, file.as_deref(), &plugin, &beside)?;
    if !beside.json {
        print_stderr(&format!("running the candidate for up to {span}"));
    }
    let request = wire::ShadowRequest { candidate, r#for: Some(span), events: events.map(Into::into), ignore };
    let report: ShadowReport = client.post(&format!("{route}/shadow"), &request)?;
    if beside.json { print_json(&report) } else { print(&printable(&describe_run(&report))) }?;
    let error = report.error.unwrap_or_default();
    Err(Failure::Run(match report.verdict {
        ShadowVerdict::Same => return Ok(()),
        ShadowVerdict::Different => "the candidate's output is different".into(),
        ShadowVerdict::NoEvents => "no event has reached the nodes that were compared".into(),
        ShadowVerdict::FellBehind => format!("the candidate fell behind: {error}"),
        ShadowVerdict::Failed => format!("the candidate failed: {error}"),
    }))
}

fn describe_run(report: &ShadowReport) -> String {
    let verdict = serde_json::to_value(report.verdict).unwrap_or_default();
    let verdict = verdict.as_str().unwrap_or_default().replace('_', " ");
    let events = if report.events == 1 { "event" } else { "events" };
    let mut parts = vec![format!("{verdict}, after {} {events} in {:.1} seconds", report.events, report.seconds)];
    let row = |port: &ComparedPort| {
        let [same, live, candidate] = [port.same, port.only_live, port.only_candidate].map(|count| count.to_string());
        [format!("{}.{}", port.node, port.port), same, live, candidate]
    };
    if !report.ports.is_empty() {
        parts.push(table(["PORT", "SAME", "ONLY LIVE", "ONLY CANDIDATE"], report.ports.iter().map(row)));
    }
    for port in report.ports.iter().filter(|port| !port.differences.is_empty()) {
        let shown =
            |value: &Value, exists: bool| if exists { excerpt(&value.to_string()).into_owned() } else { "-".into() };
        let row = |FieldDifference { kind, field, count, example }: &FieldDifference| {
            let (is_new, is_gone) =
                (["added", "extra"].contains(&kind.as_str()), ["removed", "missing"].contains(&kind.as_str()));
            let field = if field.is_empty() { "(the event)" } else { field };
            [
                kind.clone(),
                field.into(),
                count.to_string(),
                shown(&example.live, !is_new),
                shown(&example.candidate, !is_gone),
            ]
        };
        let mut grouped: Vec<_> = port.differences.iter().collect();
        grouped.sort_by_key(|difference| &difference.kind);
        let rows = table(["KIND", "FIELD", "EVENTS", "LIVE", "CANDIDATE"], grouped.into_iter().map(row));
        parts.push(format!("{}.{}:\n  {}", port.node, port.port, rows.replace('\n', "\n  ")));
    }
    if !report.not_compared.is_empty() {
        parts.push(format!("changed, but not compared: {}", report.not_compared.join(", ")));
    }
    let [live, candidate] = [report.cpu_seconds.live, report.cpu_seconds.candidate].map(|seconds| seconds * 1e3);
    parts.push(format!("CPU time: {live:.1} ms live, {candidate:.1} ms for the candidate"));
    parts.join("\n\n")
}
