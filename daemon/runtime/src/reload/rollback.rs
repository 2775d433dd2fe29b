//! Goes back to what ran before, because someone asks for it or because a guard finds a change harmful.

use std::time::{Duration, Instant};

use super::guard::Guard;
use super::reloader::Reloader;
use super::verdict::WatchedNode;
use crate::deployment::{ApplyOptions, Versions};
use crate::history::{HistoryEntry, Hold, Requester, digest_of};
use crate::load::Draft;
use crate::outcome::{Failure, Report};
use headgate_compiler::config::Texts;
use headgate_model::node::stats;

const CHECK_INTERVAL: Duration = Duration::from_millis(100);

impl Reloader {
    /// Runs the configuration from before a history entry, or from before the last reload.
    pub(crate) fn roll_back(
        &mut self,
        number: Option<u64>,
        reset: Vec<String>,
        by: &Requester,
    ) -> Result<Report, String> {
        let history = self.deployment.daemon().history().clone();
        let (number, texts) = history
            .configuration_before(number)
            .inspect_err(|why| history.record(HistoryEntry::new("rollback", None, by, Err(why))))?;
        if texts == self.deployment.accepted().configuration.as_read {
            let changes = vec![format!("the configuration from before change {number} is already running")];
            return Ok(Report { changes, ..Report::default() });
        }
        let summary = format!("went back to before change {number}");
        let report = self.go_back(texts, self.deployment.versions().clone(), reset, &summary, by)?;
        self.deployment.daemon().stats.cell(stats::ROLLBACKS, &[("cause", "command")]).add(1);
        self.end_guard("a rollback has ended the guard");
        self.publish_status();
        Ok(report)
    }

    pub(crate) fn roll_back_plugin(&mut self, plugin: &str, by: &Requester) -> Result<Report, String> {
        let outcome = self.plugins.roll_back(&mut self.deployment, plugin);
        let summary = outcome.as_ref().map(|report| report.changes.join("; "));
        let entry = HistoryEntry::new("rollback", None, by, summary.as_deref().map_err(|why| why.as_str()));
        self.deployment.daemon().history().record(entry);
        if outcome.is_ok() {
            self.end_guard("a rollback has ended the guard");
        }
        self.publish_status();
        outcome
    }

    /// The daemon's own options stay as they are.
    fn go_back(
        &mut self,
        texts: Texts,
        versions: Versions,
        reset: Vec<String>,
        summary: &str,
        by: &Requester,
    ) -> Result<Report, String> {
        let history = self.deployment.daemon().history().clone();
        let (draft, replaced) =
            (Draft::of_texts(&texts, self.deployment.accepted().settings.clone()), self.deployment.versions().clone());
        let mut report = (self.deployment.apply(&draft, versions, &ApplyOptions { reset, ..ApplyOptions::default() }))
            .map_err(Failure::into_text)
            .inspect_err(|why| history.record(HistoryEntry::new("rollback", None, by, Err(why))))?;
        for (file, version) in self.deployment.versions() {
            if replaced.get(file).is_some_and(|replaced| replaced.digest() != version.digest()) {
                self.plugins.of(file).rolled_back(version);
            }
        }
        self.plugins.publish(&self.deployment);
        let files = digest_of(&self.read_files(false).0.as_read);
        self.hold = (files != digest_of(&texts)).then_some(Hold { texts, files });
        self.unreported = None;
        self.save_configuration(Some(report.entry("rollback", by, Some(summary))));
        let until = if self.hold.is_some() { ", until the files change" } else { "" };
        report.changes =
            [format!("{summary}{until}")].into_iter().chain(report.nodes.iter().map(|node| node.summary())).collect();
        Ok(report)
    }

    pub(crate) fn check_guard(&mut self) {
        let now = Instant::now();
        let Some(mut guard) = self.guard.take_if(|guard| guard.next_check <= now) else { return };
        let is_end = guard.until <= now;
        match guard.change.nodes.iter().find_map(|node| node.harm(is_end)) {
            Some(harm) => self.take_back(guard, harm),
            None if !is_end => {
                guard.next_check = guard.until.min(now + CHECK_INTERVAL);
                self.guard = Some(guard);
                return;
            }
            None if guard.change.nodes.iter().any(WatchedNode::has_enough_events) => {
                guard.end("the guard found nothing worse, so the change stays");
            }
            None => guard.end("the guard saw under 20 events, which is too few to judge by, so the change stays"),
        }
        self.publish_status();
    }

    fn take_back(&mut self, Guard { change, waiting, .. }: Guard, harm: String) {
        let by = Requester { who: "guard".into(), reason: Some(harm.clone()) };
        let summary = "rolled back the guarded change";
        let why = match self.go_back(change.texts_before, change.versions_before, Vec::new(), summary, &by) {
            Ok(_) => {
                self.deployment.daemon().stats.cell(stats::ROLLBACKS, &[("cause", "guard")]).add(1);
                format!("the change was rolled back, because {harm}")
            }
            Err(why) => format!("the change is still in force although {harm}\nit cannot be rolled back: {why}"),
        };
        tracing::error!("{why}");
        self.publish_status();
        for (reply, _) in waiting {
            let _ = reply.send(Err(why.clone()));
        }
    }
}
