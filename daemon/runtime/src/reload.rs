//! Works out what has changed on disk, and applies as much of it as works.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::load::Draft;
use super::{Failure, Supervisor, systemd};
use headgate_compiler::config::{Configuration, list_files};
use headgate_host::Version;
use headgate_model::node::stats;
use headgate_model::plan::{Diagnostics, written_name};

/// A half-saved file can be valid and merely lack its last nodes.
const HOLD_STILL: Duration = Duration::from_secs(2);

#[derive(Clone, Default)]
pub struct Report {
    pub changes: Vec<String>,
    pub warnings: Vec<String>,
}

enum Change {
    Config(Box<Draft>),
    Plugin(Arc<Version>),
}

/// What one reload has come to so far.
#[derive(Default)]
struct Tally {
    is_explicit: bool,
    report: Report,
    failures: Vec<String>,
    /// Each failure with the content that caused it.
    causes: BTreeSet<(String, String)>,
}

impl Failure {
    pub fn into_text(self) -> String {
        let (Failure::Config(text) | Failure::Run(text)) = self;
        text.trim_start_matches("error: ").trim_end().into()
    }
}

impl Supervisor {
    /// `reset` is `None` for a change that was merely noticed, which is treated with more caution.
    pub(crate) fn reload(&mut self, reset: Option<&[String]>) -> Result<Report, String> {
        let mut tally = Tally { is_explicit: reset.is_some(), ..Tally::default() };
        self.wanted_files.clear();
        let mut changes = self.changed_plugins(&mut tally);
        changes.extend(self.changed_config(&mut tally).map(|draft| Change::Config(Box::new(draft))));
        if !changes.is_empty() {
            systemd::notify_reloading();
            let reset = reset.unwrap_or_default();
            // A new plugin and the options for it may work only together, but one bad file must not block the rest.
            match self.try_changes(&changes, reset, &mut tally) {
                Err(why) if changes.len() == 1 => self.refuse(&changes[0], why, &mut tally),
                Err(_) => changes.chunks(1).for_each(|one| {
                    self.try_changes(one, reset, &mut tally)
                        .unwrap_or_else(|why| self.refuse(&one[0], why, &mut tally));
                }),
                Ok(()) => {}
            }
            systemd::notify_ready(&self.daemon);
        }
        self.publish_plugins();
        self.refused = tally.causes;
        tally.report.warnings.dedup();
        tally.report.changes.iter().for_each(|change| tracing::info!("{change}"));
        tally.report.warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
        // The watcher is usually quicker than whoever saves a file and then asks, and who still wants to hear.
        if !tally.is_explicit && !tally.report.changes.is_empty() {
            self.unreported = tally.report.clone();
        } else if tally.is_explicit
            && let earlier = std::mem::take(&mut self.unreported)
            && tally.report.changes.is_empty()
        {
            tally.report.changes = earlier.changes.into_iter().map(|change| format!("had already {change}")).collect();
            tally.report.warnings.extend(earlier.warnings);
            tally.report.warnings.sort();
            tally.report.warnings.dedup();
        }
        if tally.failures.is_empty() {
            return Ok(tally.report);
        }
        tally
            .failures
            .extend(tally.report.changes.iter().map(|change| format!("apart from that, the daemon {change}")));
        Err(tally.failures.join("\n"))
    }

    fn changed_plugins(&mut self, tally: &mut Tally) -> Vec<Change> {
        let mut changes = Vec::new();
        for (path, running) in self.versions.clone() {
            match Version::read(&path) {
                Ok(new) if !self.plugin_pasts.entry(path.clone()).or_default().is_news(&new, &running) => {}
                Ok(new) => changes.push(Change::Plugin(Arc::new(new))),
                // A build often deletes the file first.
                Err(_) if !tally.is_explicit && !path.exists() => {}
                Err(why) => self.count_failure(Some(&running), String::new(), why, tally),
            }
        }
        changes
    }

    fn changed_config(&mut self, tally: &mut Tally) -> Option<Draft> {
        let (mut files, mut diagnostics) = (list_files(&self.inputs.paths), Diagnostics::default());
        files.retain(|file| !matches!(file.try_exists(), Ok(false)));
        let mut configuration = self.inputs.configuration(&files, &mut diagnostics);
        for text in self.accepted.configuration.texts.iter().filter(|_| !tally.is_explicit) {
            let is_blank =
                !files.contains(&text.path) || configuration.empty.iter().any(|empty| empty.path == text.path);
            let was_renamed = configuration.texts.iter().any(|other| other.text == text.text);
            if is_blank && !was_renamed {
                configuration.add(text.clone(), &mut diagnostics);
            }
        }
        self.wanted_files.extend(configuration.included.iter().cloned());
        let (digest, held) = (configuration.digest(), self.held_change.take());
        if !tally.is_explicit && diagnostics.errors() == 0 {
            if digest == self.accepted.configuration.digest() {
                return None;
            }
            let due = held.filter(|&(known, _)| known == digest).map_or(Instant::now() + HOLD_STILL, |(_, due)| due);
            if self.would_remove_nodes(&configuration) && due > Instant::now() {
                self.held_change = Some((digest, due));
                return None;
            }
        }
        let draft = self.inputs.draft(configuration, diagnostics);
        let mut draft =
            draft.map_err(|failure| self.count_failure(None, digest.to_string(), failure.into_text(), tally)).ok()?;
        let unchanged = self.daemon.settings.read().keep_fixed(&mut draft.settings);
        let warning =
            |option| format!("the daemon option `{option}` has changed, and takes effect at the next restart");
        tally.report.warnings.extend(unchanged.into_iter().map(warning));
        Some(draft)
    }

    fn would_remove_nodes(&self, new: &Configuration) -> bool {
        self.node_ids_by_pipeline.iter().any(|(name, node_ids)| {
            let nodes = new.plans.iter().filter(|plan| plan.name == *name).flat_map(|plan| &plan.nodes);
            let kept: BTreeSet<_> = nodes.map(|node| (node.role, node.name.as_str())).collect();
            node_ids.ids.keys().any(|(role, name)| !kept.contains(&(*role, written_name(name))))
        })
    }

    fn try_changes(&mut self, changes: &[Change], reset: &[String], tally: &mut Tally) -> Result<(), String> {
        let (mut draft, mut versions) = (self.accepted.clone(), self.versions.clone());
        for change in changes {
            match change {
                Change::Config(new) => draft = Draft::clone(new),
                Change::Plugin(new) => _ = versions.insert(new.file.clone(), new.clone()),
            }
        }
        let before = self.versions.clone();
        let report = self.apply(&draft, versions, reset).map_err(Failure::into_text)?;
        for change in changes {
            match change {
                Change::Config(_) => {
                    self.daemon.stats.cell(stats::CONFIG_RELOADS, &[("result", "ok")]).add(1);
                    tally.report.changes.extend_from_slice(&report.changes);
                    tally.report.warnings.extend_from_slice(&report.warnings);
                }
                Change::Plugin(new) => {
                    self.plugin_pasts.entry(new.file.clone()).or_default().swapped(before.get(&new.file));
                    self.daemon.stats.cell(stats::PLUGIN_RELOADS, &[("plugin", new.name()), ("result", "ok")]).add(1);
                    tally.report.changes.push(format!(
                        "swapped in version {} of the plugin `{}`",
                        new.version(),
                        new.name()
                    ));
                }
            }
        }
        Ok(())
    }

    fn refuse(&mut self, change: &Change, why: String, tally: &mut Tally) {
        match change {
            Change::Config(draft) => self.count_failure(None, draft.configuration.digest().to_string(), why, tally),
            Change::Plugin(new) => {
                let (why, running) = (
                    new.refusal().unwrap_or_else(|| format!("cannot swap in {}: {why}", new.file.display())),
                    self.versions.get(&new.file).unwrap_or(new).clone(),
                );
                self.count_failure(Some(&running), new.digest().into(), why, tally);
            }
        }
    }

    /// A bad file is tried again whenever another changes, but is logged and counted once.
    fn count_failure(&mut self, plugin: Option<&Arc<Version>>, content: String, why: String, tally: &mut Tally) {
        let cause = (content, why.clone());
        if let Some(running) = plugin {
            self.plugin_pasts.entry(running.file.clone()).or_default().error = Some(why.clone());
        }
        if tally.is_explicit || !self.refused.contains(&cause) {
            let (cell, going_on) = match plugin {
                Some(running) => {
                    let labels = [("plugin", running.name()), ("result", "failed")];
                    (
                        self.daemon.stats.cell(stats::PLUGIN_RELOADS, &labels),
                        format!("version {} of `{}` runs on", running.version(), running.name()),
                    )
                }
                None => (
                    self.daemon.stats.cell(stats::CONFIG_RELOADS, &[("result", "failed")]),
                    "the old configuration runs on".into(),
                ),
            };
            tracing::error!("reload refused, and {going_on}:\n{why}");
            cell.add(1);
        }
        tally.causes.insert(cause);
        tally.failures.push(why);
    }
}
