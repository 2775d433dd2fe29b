//! Works out what has changed on disk, and applies as much of it as works.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use serde_json::json;

use super::guard::{AppliedChange, Guard};
use super::verdict::Baseline;
use crate::daemon::{ConfigurationStatus, ReloadOrder, Reply};
use crate::deployment::{ApplyOptions, Deployment, Versions};
use crate::history::{HistoryEntry, Hold, Requester, digest_of};
use crate::load::Draft;
use crate::outcome::{Failure, Report};
use crate::plugins::PluginHistory;
use crate::systemd;
use headgate_compiler::config::{Configuration, list_files};
use headgate_data::event::time;
use headgate_host::Version;
use headgate_model::node::stats;
use headgate_model::plan::{Diagnostics, written_name};
use headgate_model::vars::scrub;

/// An automatic reload that removes nodes waits this long, since a half-saved file can be valid and merely lack them.
const REMOVAL_DELAY: Duration = Duration::from_secs(2);

const HOLDS: &str = "a rollback holds until the files change, so the daemon is not running them; to run the files as they are, use \
     `headgate rollback NUMBER` with that rollback's number from `headgate history`";

enum Change {
    Config(Box<Draft>),
    Plugin(Arc<Version>),
}

/// What one reload has come to so far.
struct Tally {
    is_explicit: bool,
    by: Requester,
    apply_options: ApplyOptions,
    report: Report,
    applied: Option<AppliedChange>,
    failures: Vec<String>,
    /// Each failure with the content that caused it.
    causes: BTreeSet<(String, String)>,
}

pub(crate) struct Reloader {
    pub(super) deployment: Deployment,
    pub(super) plugins: PluginHistory,
    pub(super) hold: Option<Hold>,
    pub(super) guard: Option<Guard>,
    /// The content and the reason of each failure of the last reload.
    refused: BTreeSet<(String, String)>,
    /// The digest of a configuration that removes nodes, and when it will have been unchanged for long enough.
    delayed_change: Option<(u64, Instant)>,
    /// What the last automatic reload has done, and its change unless a guard has that.
    pub(super) unreported: Option<(Report, Option<AppliedChange>)>,
}

impl Reloader {
    /// With a `hold`, the deployment must have its configuration.
    pub fn new(deployment: Deployment, hold: Option<Hold>) -> Reloader {
        let (plugins, guard, refused, delayed_change, unreported) = Default::default();
        Reloader { deployment, plugins, hold, guard, refused, delayed_change, unreported }
    }

    pub fn deployment(&self) -> &Deployment {
        &self.deployment
    }

    /// When to reload again for a change that has been delayed.
    pub fn due(&self) -> Option<Instant> {
        self.delayed_change.map(|(_, due)| due)
    }

    pub fn next_guard_check(&self) -> Option<Instant> {
        self.guard.as_ref().map(|guard| guard.next_check)
    }

    /// `last_run` is the digest of the configuration that ran before this start.
    pub fn start(&mut self, reset: &[String], last_run: Option<String>) -> Result<Report, Failure> {
        let draft = self.deployment.accepted().clone();
        let apply_options = ApplyOptions { reset: reset.into(), ..ApplyOptions::default() };
        let mut report = self.deployment.apply(&draft, Versions::new(), &apply_options)?;
        self.plugins.publish(&self.deployment);
        let has_changed = last_run.is_some_and(|digest| digest != digest_of(&draft.configuration.as_read));
        let entry = |summary: &str| HistoryEntry::new("run", None, &Requester::own_user(), Ok(summary));
        if !reset.is_empty() {
            self.deployment.daemon().history().record(entry(&format!("reset the state of `{}`", reset.join("`, `"))));
        }
        self.save_configuration(has_changed.then(|| entry("started with files that had changed since the last run")));
        report.warnings.extend(self.hold.as_ref().map(|_| HOLDS.into()));
        self.set_status(self.hold.is_some());
        Ok(report)
    }

    pub(super) fn save_configuration(&self, entry: Option<HistoryEntry>) {
        let (texts, held_while) =
            (&self.deployment.accepted().configuration.as_read, self.hold.as_ref().map(|hold| &*hold.files));
        self.deployment.daemon().history().record_configuration(entry, texts, held_while);
    }

    /// Without an order it is an automatic reload, which allows for files that are half saved.
    pub(crate) fn reload(&mut self, order: Option<ReloadOrder>, reply: Option<Reply>) {
        let (is_explicit, asked_guard) = (order.is_some(), order.as_ref().and_then(|order| order.guard));
        let (by, reset) = order.map_or((Requester::named("watcher"), Vec::new()), |order| (order.by, order.reset));
        let apply_options = ApplyOptions { reset, must_keep_state: asked_guard.is_some(), rewind: None };
        let (report, applied, failures, causes) = Default::default();
        let mut tally = Tally { is_explicit, by, apply_options, report, applied, failures, causes };
        // A change is guarded by the rule from before it, so it cannot switch its own guard off.
        let span = asked_guard.or(self.deployment.accepted().settings.guard);
        self.apply_changes(&mut tally);
        let Tally { by, mut report, mut applied, mut failures, causes, .. } = tally;
        self.refused = causes;
        if applied.is_some() {
            self.unreported = None;
        }
        // The watcher is usually quicker than whoever saves a file and then asks, and who still wants to hear.
        if let Some((earlier, change)) = self.unreported.take_if(|_| is_explicit) {
            report.changes = earlier
                .changes
                .into_iter()
                .map(|change| format!("{change}; that was applied when the file was saved"))
                .collect();
            if by.reason.is_some() {
                let summary = "gave the reason for the last reload, which was applied when its file was saved";
                self.deployment.daemon().history().record(HistoryEntry::new("reload", None, &by, Ok(summary)));
            }
            report.warnings.extend(earlier.warnings);
            report.warnings.sort();
            report.warnings.dedup();
            applied = change.filter(|_| asked_guard.is_some());
        }
        let unguarded = applied.and_then(|change| self.begin_guard(change, span, &mut report));
        if !is_explicit && !report.changes.is_empty() {
            self.unreported = Some((report.clone(), unguarded));
        }
        self.publish_status();
        match (reply, &mut self.guard) {
            (None, _) => {}
            (Some(reply), _) if !failures.is_empty() => {
                failures.extend(report.changes.iter().map(|change| format!("apart from that, the daemon {change}")));
                let _ = reply.send(Err(failures.join("\n")));
            }
            (Some(reply), Some(guard)) if asked_guard.is_some() => guard.waiting.push((reply, report)),
            (Some(reply), _) => _ = reply.send(Ok(report)),
        }
    }

    /// Applies what runs once more, for the sake of what goes with it.
    pub(crate) fn apply_again(&mut self, apply_options: &ApplyOptions) -> Result<Report, String> {
        let (draft, versions) = (self.deployment.accepted().clone(), self.deployment.versions().clone());
        let report = self.deployment.apply(&draft, versions, apply_options).map_err(Failure::into_text)?;
        self.end_guard("a rewind has ended the guard");
        self.publish_status();
        Ok(report)
    }

    /// Gives the change back if it is not to be guarded.
    fn begin_guard(
        &mut self,
        change: AppliedChange,
        span: Option<Duration>,
        report: &mut Report,
    ) -> Option<AppliedChange> {
        let Some(span) = span.filter(|_| change.lost_state.is_none() && !change.nodes.is_empty()) else {
            if let Some(node) = change.lost_state.as_ref().filter(|_| span.is_some()) {
                let warning = format!(
                    "the change has deleted the state of `{node}`, so it is not guarded: a rollback \
                    could not bring that state back"
                );
                tracing::warn!("{}", report.warnings.push_mut(warning));
            }
            if !change.nodes.is_empty() || change.lost_state.is_some() {
                self.end_guard("a later change has ended the guard");
            }
            return Some(change);
        };
        self.guard = Some(match self.guard.take() {
            Some(earlier) => Guard { waiting: earlier.waiting, ..Guard::new(earlier.change.then(change), span) },
            None => Guard::new(change, span),
        });
        None
    }

    pub(super) fn end_guard(&mut self, remark: &str) {
        self.unreported = self.unreported.take().map(|(report, _)| (report, None));
        if let Some(guard) = self.guard.take() {
            guard.end(remark);
        }
    }

    fn apply_changes(&mut self, tally: &mut Tally) {
        let mut changes = self.changed_plugins(tally);
        changes.extend(self.changed_config(tally).map(|draft| Change::Config(Box::new(draft))));
        if !changes.is_empty() {
            systemd::notify_reloading();
            // A new plugin and the options for it may work only together, but one bad file must not block the rest.
            match self.try_changes(&changes, tally) {
                Err(why) if changes.len() == 1 => self.refuse(&changes[0], why, tally),
                Err(_) => {
                    for one in changes.chunks(1) {
                        if let Err(why) = self.try_changes(one, tally) {
                            self.refuse(&one[0], why, tally);
                        }
                    }
                }
                Ok(()) => {}
            }
            systemd::notify_ready(self.deployment.daemon());
        }
        self.plugins.publish(&self.deployment);
        tally.report.warnings.dedup();
        for change in &tally.report.changes {
            tracing::info!("{change}");
        }
        for warning in &tally.report.warnings {
            tracing::warn!("{warning}");
        }
    }

    /// Compares the files with what runs, and tells the API.
    pub(crate) fn publish_status(&mut self) {
        let (files, diagnostics) = self.read_files(false);
        let running = &self.deployment.accepted().configuration;
        let is_stale =
            |running: &Arc<Version>| Version::read(&running.file).is_ok_and(|found| found.digest() != running.digest());
        let differs = diagnostics.errors() > 0
            || digest_of(&files.as_read) != digest_of(&running.as_read)
            || files.plans.iter().zip(&running.plans).any(|(file, plan)| file.secrets != plan.secrets)
            || self.deployment.versions().values().any(is_stale);
        self.set_status(differs);
    }

    fn set_status(&self, differs_from_files: bool) {
        let refusals: Vec<_> = self.refused.iter().map(|(_, why)| scrub(why)).collect();
        let left = |guard: &Guard| time::span(guard.until.saturating_duration_since(Instant::now()));
        self.deployment.daemon().set_configuration_status(ConfigurationStatus {
            differs_from_files,
            rolled_back: self.hold.is_some(),
            refusal: (!refusals.is_empty()).then(|| refusals.join("\n")),
            guarded_until: self.guard.as_ref().map(|guard| time::format(time::now() + left(guard))),
        });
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

    /// With `is_lenient`, a file that is missing or empty counts as being saved, and keeps its last content.
    pub(super) fn read_files(&self, is_lenient: bool) -> (Configuration, Diagnostics) {
        let (mut files, mut diagnostics) = (list_files(&self.deployment.inputs().paths), Diagnostics::default());
        files.retain(|file| !matches!(file.try_exists(), Ok(false)));
        let mut configuration = self.deployment.inputs().configuration(&files, &mut diagnostics);
        for text in self.deployment.accepted().configuration.texts.iter().filter(|_| is_lenient) {
            let is_same = |path: &PathBuf| std::path::absolute(path).ok() == std::path::absolute(&text.path).ok();
            let is_blank = !files.iter().any(is_same) || configuration.empty.iter().any(|empty| is_same(&empty.path));
            let was_renamed = configuration.texts.iter().any(|other| other.text == text.text);
            if is_blank && !was_renamed {
                configuration.add(text.clone(), &mut diagnostics);
            }
        }
        (configuration, diagnostics)
    }

    fn changed_config(&mut self, tally: &mut Tally) -> Option<Draft> {
        let is_lenient = !tally.is_explicit;
        // Under a hold, what runs is not the files' last content, and cannot stand in for one that is being saved.
        let (mut configuration, mut diagnostics) = self.read_files(is_lenient && self.hold.is_none());
        let is_blank = !configuration.empty.is_empty() || configuration.as_read.files.is_empty();
        let hold = self
            .hold
            .as_ref()
            .filter(|hold| hold.files == digest_of(&configuration.as_read) || (is_lenient && is_blank));
        let held = hold.map(|hold| Draft::of_texts(&hold.texts, self.deployment.accepted().settings.clone()));
        let mut wanted: BTreeSet<_> = configuration.included.iter().cloned().collect();
        if let Some(held) = &held {
            // Its secrets may have changed.
            (configuration, diagnostics) = (held.configuration.clone(), held.diagnostics.clone());
            wanted.extend(configuration.included.iter().cloned());
            tally.report.warnings.extend(tally.is_explicit.then(|| HOLDS.into()));
        }
        self.deployment.set_wanted_files(wanted);
        let (digest, delayed) = (configuration.digest(), self.delayed_change.take());
        if !tally.is_explicit && diagnostics.errors() == 0 {
            if digest == self.deployment.accepted().configuration.digest() && held.is_some() == self.hold.is_some() {
                return None;
            }
            let due =
                delayed.filter(|&(known, _)| known == digest).map_or(Instant::now() + REMOVAL_DELAY, |(_, due)| due);
            if self.would_remove_nodes(&configuration) && due > Instant::now() {
                self.delayed_change = Some((digest, due));
                return None;
            }
        }
        if held.is_some() {
            return held;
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

    fn try_changes(&mut self, changes: &[Change], tally: &mut Tally) -> Result<(), String> {
        let (mut draft, mut versions) = (self.deployment.accepted().clone(), self.deployment.versions().clone());
        let (texts_before, versions_before) = (draft.configuration.as_read.clone(), versions.clone());
        for change in changes {
            match change {
                Change::Config(new) => draft = Draft::clone(new),
                Change::Plugin(new) => _ = versions.insert(new.file.clone(), new.clone()),
            }
        }
        let daemon = self.deployment.daemon().clone();
        let baseline = Baseline::take(&daemon);
        let report = self.deployment.apply(&draft, versions, &tally.apply_options).map_err(Failure::into_text)?;
        let nodes = baseline.watch(&daemon, &report.nodes);
        for change in changes {
            match change {
                Change::Config(new) => {
                    daemon.stats.cell(stats::CONFIG_RELOADS, &[("result", "ok")]).add(1);
                    tally.report.changes.extend_from_slice(&report.changes);
                    tally.report.warnings.extend_from_slice(&report.warnings);
                    self.hold.take_if(|_| !new.is_saved_copy);
                    let reset = &tally.apply_options.reset;
                    let remark = (!reset.is_empty()).then(|| format!("reset the state of `{}`", reset.join("`, `")));
                    let entry = report.entry("reload", &tally.by, remark.as_deref());
                    if texts_before != new.configuration.as_read {
                        self.save_configuration(Some(entry));
                    } else {
                        // A rollback could not undo this, so it must not be taken for the last reload.
                        self.save_configuration(None);
                        if !report.changes.is_empty() {
                            daemon.history().record(entry);
                        }
                    }
                }
                Change::Plugin(new) => {
                    let old = versions_before.get(&new.file);
                    self.plugins.of(&new.file).swapped(old);
                    daemon.stats.cell(stats::PLUGIN_RELOADS, &[("plugin", new.name()), ("result", "ok")]).add(1);
                    let summary = format!("swapped in version {} of the plugin `{}`", new.version(), new.name());
                    let [before, after] = [old, Some(new)].map(|own| json!({new.name(): own.map(|own| own.version())}));
                    let entry = HistoryEntry::new("swap", report.only_pipeline(), &tally.by, Ok(&summary));
                    daemon.history().record(HistoryEntry { before, after, ..entry });
                    tally.report.changes.push(summary);
                }
            }
        }
        if !report.changes.is_empty() {
            let applied = AppliedChange { texts_before, versions_before, nodes, lost_state: report.lost_state };
            tally.applied = Some(match tally.applied.take() {
                Some(earlier) => earlier.then(applied),
                None => applied,
            });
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
                        format!("version {} of `{}` keeps running", running.version(), running.name()),
                    )
                }
                None => (
                    self.deployment.daemon().stats.cell(stats::CONFIG_RELOADS, &[("result", "failed")]),
                    "the old configuration keeps running".into(),
                ),
            };
            tracing::error!("reload refused, and {going_on}:\n{why}");
            cell.add(1);
            let kind = if plugin.is_some() { "swap" } else { "reload" };
            self.deployment.daemon().history().record(HistoryEntry::new(kind, None, &tally.by, Err(&why)));
        }
        tally.causes.insert(cause);
        tally.failures.push(why);
    }
}
