//! The commands that look back at changes, or take them back.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use reqwest::Method;
use serde_json::json;

use super::arguments::{ChangeCommand, ChangeFlags};
use super::client::{Client, only_one, route_of, with_query};
use super::output::{print, print_json};
use super::table::table;
use super::{candidate, remote};
use crate::admin::wire;
use headgate_runtime::logging::printable;
use headgate_runtime::{EntryOutcome, Failure, HistoryEntry, ReplayReport};

pub(super) fn execute(command: ChangeCommand) -> Result<(), Failure> {
    let node_route = |client: &Client, pipeline: Option<String>, node: &str| {
        Ok::<_, Failure>(route_of(&only_one(client.pipelines(pipeline.as_deref(), Some(node))?)?, Some(node)))
    };
    match command {
        ChangeCommand::History { limit, daemon, json } => history(&Client::new(&daemon)?, limit, json),
        ChangeCommand::Diff { file, beside } => candidate::diff(&file, &beside),
        ChangeCommand::Shadow(request) => candidate::shadow(request),
        ChangeCommand::Rollback { number, reset_state, daemon, change } => {
            remote::change(&Client::new(&daemon)?, "rollback", &wire::RollbackRequest { number, reset_state }, &change)
        }
        ChangeCommand::Replay { port, pipeline, daemon, change } => {
            let node = port.strip_suffix(".err").unwrap_or(&port);
            if node.contains('.') {
                return Err(Failure::Config("error: only an `err` port can be replayed".into()));
            }
            let client = Client::new(&daemon)?;
            replay(&client, &node_route(&client, pipeline, node)?, &change)
        }
        ChangeCommand::Rewind { source, to, reset_state, pipeline, daemon, change } => {
            let client = Client::new(&daemon)?;
            let route = node_route(&client, pipeline, &source)? + "/rewind";
            remote::change(&client, &route, &wire::RewindRequest { to, reset_state }, &change)
        }
        ChangeCommand::Backup { file, daemon, change } => back_up(&Client::new(&daemon)?, &file, &change),
        ChangeCommand::Restore { file, data_dir, change } => {
            let manifest = headgate_runtime::restore(&file, &data_dir, change.reason).map_err(Failure::Run)?;
            if change.json {
                return print_json(&manifest);
            }
            print(&printable(&format!("restored `{}` as of {}", manifest.pipelines.join("`, `"), manifest.time)))
        }
    }
}

fn history(client: &Client, limit: Option<usize>, json: bool) -> Result<(), Failure> {
    let limit = limit.unwrap_or(if json { usize::MAX } else { 50 });
    let entries: Vec<HistoryEntry> = client.get(&format!("history?limit={limit}"))?;
    if json {
        return print_json(&entries);
    }
    let row = |entry: HistoryEntry| {
        let who = entry.claimed_by.map_or(entry.who.clone(), |claim| format!("{} (says {claim})", entry.who));
        let refused = if entry.outcome == EntryOutcome::Refused { "refused: " } else { "" };
        let reason = entry.reason.map(|reason| format!(" ({reason})")).unwrap_or_default();
        let summary = format!("{refused}{}{reason}", entry.summary.lines().next().unwrap_or_default());
        let to_the_second = entry.time.get(..19).map_or(entry.time.clone(), |start| format!("{start}Z"));
        [entry.number.to_string(), to_the_second, who, entry.kind, entry.pipeline.unwrap_or("-".into()), summary]
    };
    print(&table(["NUMBER", "TIME", "WHO", "KIND", "PIPELINE", "CHANGE"], entries.into_iter().map(row)))
}

fn replay(client: &Client, node: &str, flags: &ChangeFlags) -> Result<(), Failure> {
    let report: ReplayReport =
        client.call(Method::POST, &with_query(&format!("{node}/replay"), &[("reason", &flags.reason)]), None)?;
    if flags.json {
        return print_json(&report);
    }
    print(&format!("replayed: {}, kept now: {}", report.replayed, report.kept))?;
    if report.kept > report.skipped {
        print("some events have failed again, or since; `headgate results` shows them with their errors")?;
    }
    match report.skipped {
        0 => Ok(()),
        skipped => print(&format!(
            "not replayed and still kept, because they do not hold a whole input event of the \
            node: {skipped}"
        )),
    }
}

/// The file gets its name only when it is whole.
fn back_up(client: &Client, path: &Path, flags: &ChangeFlags) -> Result<(), Failure> {
    let unwritable = |error: std::io::Error| Failure::Run(format!("cannot write {}: {error}", path.display()));
    if path.metadata().is_ok_and(|about| !about.is_file()) {
        return Err(Failure::Config(format!("error: {} is not a regular file", path.display())));
    }
    let partial = path.with_added_extension(format!("part-{}", std::process::id()));
    let mut file = File::options().write(true).create_new(true).mode(0o600).open(&partial).map_err(unwritable)?;
    let mut written = Ok(());
    let streamed = client.stream(Method::POST, &with_query("backup", &[("reason", &flags.reason)]), None, |part| {
        written = file.write_all(part);
        written.is_ok()
    });
    let finish = || {
        written.and_then(|()| file.sync_all()).and_then(|()| fs::rename(&partial, path))?;
        headgate_connectors::durable::sync_folder(Path::new(".").join(path).parent().unwrap_or(path))?;
        file.metadata()
    };
    let size =
        streamed.and_then(|()| finish().map_err(unwritable)).inspect_err(|_| _ = fs::remove_file(&partial))?.len();
    if flags.json {
        return print_json(&json!({"file": path.to_string_lossy(), "bytes": size}));
    }
    print(&printable(&format!("wrote {size} bytes to {}", path.display())))
}
