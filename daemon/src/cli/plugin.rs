//! `headgate plugin`.

use std::path::Path;
use std::sync::Arc;

use super::arguments::PluginCommand;
use super::client::{Client, encoded};
use super::output::{print, print_json, print_stderr};
use super::table::table;
use super::{remote, scaffold};
use crate::admin::wire;
use headgate_data::event::{Batch, Builder};
use headgate_host::{CheckStatus, PluginCheck};
use headgate_model::read_at_most;
use headgate_runtime::Failure;
use headgate_runtime::logging::printable;

const MAX_EVENTS: u64 = 16 << 20;

pub(super) fn execute(command: PluginCommand) -> Result<(), Failure> {
    match command {
        PluginCommand::New { name, lang, role } => scaffold::create(&name, lang, role),
        PluginCommand::Check { file, options, events, python, json } => {
            let options =
                options.map(|text| serde_json::from_str::<serde_json::Map<_, _>>(&text).map(Into::into)).transpose();
            let options =
                options.map_err(|error| Failure::Config(format!("error: --options must be a JSON object: {error}")))?;
            let events = events.as_deref().map(read_events).transpose();
            let events = events.map_err(|why| Failure::Config(format!("error: --events: {why}")))?;
            report(
                &file,
                &PluginCheck::run(&file, python.as_deref(), options, events.as_ref()).map_err(Failure::Run)?,
                json,
            )
        }
        PluginCommand::List { daemon, json } => {
            let plugins: Vec<wire::Plugin> = Client::new(&daemon)?.get("plugins")?;
            if json { print_json(&plugins) } else { list(&plugins) }
        }
        PluginCommand::Rollback { name, daemon, change } => {
            remote::change(&Client::new(&daemon)?, &format!("plugins/{}/rollback", encoded(&name)), &(), &change)
        }
    }
}

fn read_events(file: &Path) -> Result<Batch, String> {
    let read = read_at_most(file, MAX_EVENTS).map_err(|error| format!("cannot read {}: {error}", file.display()))?;
    let (bytes, mut fault) = (read.ok_or("the file is larger than 16 MiB")?, None);
    let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes).to_vec();
    let builder =
        Builder::from_lines(bytes, |line, _, flaw| _ = fault.get_or_insert(format!("line {}: {flaw}", line + 1)));
    fault.map_or(Ok(builder.finish(Arc::default())), Err)
}

fn report(file: &Path, trial: &PluginCheck, json: bool) -> Result<(), Failure> {
    if json {
        print_json(trial)?;
    } else {
        print(&printable(&format!("{:#}\n", trial.manifest)))?;
        for finding in &trial.checks {
            let verdict = ["ok", "warning", "skipped", "FAILED"][finding.verdict as usize];
            print(printable(&format!("{verdict:8} {:12} {}", finding.check, finding.detail)).trim_end())?;
        }
    }
    let failure = trial.checks.iter().find(|finding| finding.verdict == CheckStatus::Failed);
    failure.map_or(Ok(()), |finding| {
        Err(Failure::Run(format!("{} fails in `{}`: {}", file.display(), finding.check, finding.detail)))
    })
}

fn list(plugins: &[wire::Plugin]) -> Result<(), Failure> {
    let row = |plugin: &wire::Plugin| {
        let node = |node: &wire::PluginNode| {
            format!("{}/{}{}", node.pipeline, node.node, if node.isolation == "none" { "" } else { " (process)" })
        };
        let status = if plugin.error.is_some() {
            "swap failed"
        } else if plugin.rolled_back {
            "rolled back"
        } else {
            "current"
        };
        let previous = plugin.previous.clone().unwrap_or("-".into());
        let nodes = plugin.nodes.iter().map(node).collect::<Vec<_>>().join(", ");
        [
            plugin.name.clone(),
            plugin.version.clone(),
            plugin.digest.chars().take(8).collect(),
            previous,
            status.into(),
            nodes,
            plugin.file.clone(),
        ]
    };
    print(&table(["PLUGIN", "VERSION", "DIGEST", "PREVIOUS", "STATUS", "NODES", "FILE"], plugins.iter().map(row)))?;
    for error in plugins.iter().flat_map(|plugin| &plugin.error) {
        print_stderr(&format!("\n{error}"));
    }
    Ok(())
}
