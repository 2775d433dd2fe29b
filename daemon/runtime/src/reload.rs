//! Works out what has changed on disk, and applies as much of it as works.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::deployment::{Deployment, Versions};
use crate::load::Draft;
use crate::outcome::{Failure, Report};
use crate::plugins::PluginHistory;
use crate::systemd;
use headgate_compiler::config::{Configuration, list_files};
use headgate_host::Version;
use headgate_model::node::stats;
use headgate_model::plan::{Diagnostics, written_name};

/// An automatic reload that removes nodes waits this long, since a half-saved file can be valid and merely lack them.
const REMOVAL_DELAY: Duration = Duration::from_secs(2);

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

pub(crate) struct Reloader {
    deployment: Deployment,
    plugins: PluginHistory,
    /// The content and the reason of each failure of the last reload.
    refused: BTreeSet<(String, String)>,
    /// The digest of a configuration that removes nodes, and when it will have been unchanged for long enough.
    delayed_change: Option<(u64, Instant)>,
    /// What the last automatic reload has done.
    unreported: Report,
}

impl Reloader {
    pub fn new(deployment: Deployment) -> Reloader {
        let (plugins, refused, delayed_change, unreported) = Default::default();
        Reloader { deployment, plugins, refused, delayed_change, unreported }
    }

    pub fn deployment(&self) -> &Deployment {
        &self.deployment
    }

    /// When to reload again for a change that has been delayed.
    pub fn due(&self) -> Option<Instant> {
        self.delayed_change.map(|(_, due)| due)
    }

    pub fn start(&mut self, reset: &[String]) -> Result<Report, Failure> {
        let report = self.deployment.apply(&self.deployment.accepted().clone(), Versions::new(), reset)?;
        self.plugins.publish(&self.deployment);
        Ok(report)
    }

    pub fn roll_back(&mut self, plugin: &str) -> Result<Report, String> {
        self.plugins.roll_back(&mut self.deployment, plugin)
    }

    /// `reset` is `None` for an automatic reload, which allows for files that are half saved.
    pub(crate) fn reload(&mut self, reset: Option<&[String]>) -> Result<Report, String> {
        let mut tally = Tally { is_explicit: reset.is_some(), ..Tally::default() };
        let mut changes = self.changed_plugins(&mut tally);
        changes.extend(self.changed_config(&mut tally).map(|draft| Change::Config(Box::new(draft))));
        if !changes.is_empty() {
            systemd::notify_reloading();
            let reset = reset.unwrap_or_default();
            // A new plugin and the options for it may work only together, but one bad file must not block the rest.
            match self.try_changes(&changes, reset, &mut tally) {
                Err(why) if changes.len() == 1 => self.refuse(&changes[0], why, &mut tally),
                Err(_) => {
                    for one in changes.chunks(1) {
                        if let Err(why) = self.try_changes(one, reset, &mut tally) {
                            self.refuse(&one[0], why, &mut tally);
                        }
                    }
                }
                Ok(()) => {}
            }
            systemd::notify_ready(self.deployment.daemon());
        }
        self.plugins.publish(&self.deployment);
        self.refused = tally.causes;
        tally.report.warnings.dedup();
        for change in &tally.report.changes {
            tracing::info!("{change}");
        }
        for warning in &tally.report.warnings {
            tracing::warn!("{warning}");
        }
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
        for (path, running) in self.deployment.versions().clone() {
            match Version::read(&path) {
                Ok(new) if !self.plugins.of(&path).is_news(&new, &running) => {}
                Ok(new) => changes.push(Change::Plugin(Arc::new(new))),
                // A build often deletes the file first.
                Err(_) if !tally.is_explicit && !path.exists() => {}
                Err(why) => self.count_failure(Some(&running), String::new(), why, tally),
            }
        }
        changes
    }

    fn changed_config(&mut self, tally: &mut Tally) -> Option<Draft> {
        let (mut files, mut diagnostics) = (list_files(&self.deployment.inputs().paths), Diagnostics::default());
        files.retain(|file| !matches!(file.try_exists(), Ok(false)));
        let mut configuration = self.deployment.inputs().configuration(&files, &mut diagnostics);
        for text in self.deployment.accepted().configuration.texts.iter().filter(|_| !tally.is_explicit) {
            let is_blank =
                !files.contains(&text.path) || configuration.empty.iter().any(|empty| empty.path == text.path);
            let was_renamed = configuration.texts.iter().any(|other| other.text == text.text);
            if is_blank && !was_renamed {
                configuration.add(text.clone(), &mut diagnostics);
            }
        }
        self.deployment.set_wanted_files(configuration.included.iter().cloned().collect());
        let (digest, held) = (configuration.digest(), self.delayed_change.take());
        if !tally.is_explicit && diagnostics.errors() == 0 {
            if digest == self.deployment.accepted().configuration.digest() {
                return None;
            }
            let due = held.filter(|&(known, _)| known == digest).map_or(Instant::now() + REMOVAL_DELAY, |(_, due)| due);
            if self.would_remove_nodes(&configuration) && due > Instant::now() {
                self.delayed_change = Some((digest, due));
                return None;
            }
        }
        let draft = self.deployment.inputs().draft(configuration, diagnostics);
        let mut draft =
            draft.map_err(|failure| self.count_failure(None, digest.to_string(), failure.into_text(), tally)).ok()?;
        let unchanged = self.deployment.daemon().settings.read().revert_restart_only(&mut draft.settings);
        let warning =
            |option| format!("the daemon option `{option}` has changed, and takes effect at the next restart");
        tally.report.warnings.extend(unchanged.into_iter().map(warning));
        Some(draft)
    }

    fn would_remove_nodes(&self, new: &Configuration) -> bool {
        self.deployment.node_ids_by_pipeline().iter().any(|(name, node_ids)| {
            let nodes = new.plans.iter().filter(|plan| plan.name == *name).flat_map(|plan| &plan.nodes);
            let kept: BTreeSet<_> = nodes.map(|node| (node.role, node.name.as_str())).collect();
            node_ids.ids.keys().any(|(role, name)| !kept.contains(&(*role, written_name(name))))
        })
    }

    fn try_changes(&mut self, changes: &[Change], reset: &[String], tally: &mut Tally) -> Result<(), String> {
        let (mut draft, mut versions) = (self.deployment.accepted().clone(), self.deployment.versions().clone());
        for change in changes {
            match change {
                Change::Config(new) => draft = Draft::clone(new),
                Change::Plugin(new) => _ = versions.insert(new.file.clone(), new.clone()),
            }
        }
        let before = self.deployment.versions().clone();
        let report = self.deployment.apply(&draft, versions, reset).map_err(Failure::into_text)?;
        for change in changes {
            match change {
                Change::Config(_) => {
                    self.deployment.daemon().stats.cell(stats::CONFIG_RELOADS, &[("result", "ok")]).add(1);
                    tally.report.changes.extend_from_slice(&report.changes);
                    tally.report.warnings.extend_from_slice(&report.warnings);
                }
                Change::Plugin(new) => {
                    self.plugins.of(&new.file).swapped(before.get(&new.file));
                    self.deployment
                        .daemon()
                        .stats
                        .cell(stats::PLUGIN_RELOADS, &[("plugin", new.name()), ("result", "ok")])
                        .add(1);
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
                    self.deployment.versions().get(&new.file).unwrap_or(new).clone(),
                );
                self.count_failure(Some(&running), new.digest().into(), why, tally);
            }
        }
    }

    /// A bad file is tried again whenever another changes, but is logged and counted once.
    fn count_failure(&mut self, plugin: Option<&Arc<Version>>, content: String, why: String, tally: &mut Tally) {
        let cause = (content, why.clone());
        if let Some(running) = plugin {
            self.plugins.of(&running.file).error = Some(why.clone());
        }
        if tally.is_explicit || !self.refused.contains(&cause) {
            let (cell, going_on) = match plugin {
                Some(running) => {
                    let labels = [("plugin", running.name()), ("result", "failed")];
                    (
                        self.deployment.daemon().stats.cell(stats::PLUGIN_RELOADS, &labels),
                        format!("version {} of `{}` runs on", running.version(), running.name()),
                    )
                }
                None => (
                    self.deployment.daemon().stats.cell(stats::CONFIG_RELOADS, &[("result", "failed")]),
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
