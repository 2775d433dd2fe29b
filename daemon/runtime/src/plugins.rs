//! What has happened to each plugin file: earlier versions to roll back to, and the last swap that failed.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::daemon::PluginView;
use crate::deployment::{ApplyOptions, Deployment};
use crate::outcome::{Failure, Report};
use headgate_host::Version;
use headgate_model::expr::unknown;
use headgate_model::node::stats;

const MAX_EARLIER: usize = 4;

#[derive(Default)]
pub(crate) struct PluginFileHistory {
    earlier: Vec<Arc<Version>>,
    /// After a rollback: the digest of the file's content, which is not to run.
    passed_over: Option<String>,
    /// Why what the file holds is not what runs.
    pub error: Option<String>,
}

impl PluginFileHistory {
    /// Whether a file's content is worth trying.
    pub fn is_news(&mut self, found: &Version, running: &Version) -> bool {
        self.passed_over.take_if(|digest| digest != found.digest());
        let is_news = found.digest() != running.digest() && self.passed_over.is_none();
        self.error.take_if(|_| !is_news);
        is_news
    }

    /// The version before is running again, and the file's present content is not to run.
    pub fn rolled_back(&mut self, running: &Version) {
        while self.earlier.pop().is_some_and(|earlier| earlier.digest() != running.digest()) {}
        self.passed_over = Version::read(&running.file).ok().map(|found| found.digest().into());
        self.error = None;
    }

    pub fn swapped(&mut self, old: Option<&Arc<Version>>) {
        self.earlier.extend(old.inspect(|old| old.retire()).cloned());
        self.earlier.drain(..self.earlier.len().saturating_sub(MAX_EARLIER));
        self.error = None;
    }
}

#[derive(Default)]
pub(crate) struct PluginHistory {
    by_file: BTreeMap<PathBuf, PluginFileHistory>,
}

impl PluginHistory {
    pub fn of(&mut self, file: &Path) -> &mut PluginFileHistory {
        self.by_file.entry(file.into()).or_default()
    }

    /// Gives each plugin that runs its series and its entry in the API, and takes away those of plugins that do not.
    pub(crate) fn publish(&mut self, deployment: &Deployment) {
        deployment
            .daemon()
            .stats
            .retain(stats::PLUGIN_RELOADS, |name| deployment.versions().values().any(|version| version.name() == name));
        for result in ["ok", "failed"] {
            deployment.daemon().stats.cell(stats::CONFIG_RELOADS, &[("result", result)]);
            for version in deployment.versions().values() {
                deployment
                    .daemon()
                    .stats
                    .cell(stats::PLUGIN_RELOADS, &[("plugin", version.name()), ("result", result)]);
            }
        }
        self.by_file.retain(|file, _| deployment.versions().contains_key(file));
        let view = |running: &Arc<Version>| {
            let past = self.by_file.entry(running.file.clone()).or_default();
            PluginView {
                name: running.name().into(),
                version: running.version().into(),
                digest: running.digest().into(),
                file: running.file.clone(),
                previous: past.earlier.last().map(|earlier| earlier.version().into()),
                is_rolled_back: past.passed_over.is_some(),
                error: past.error.clone(),
            }
        };
        *deployment.daemon().plugins.write() = deployment.versions().values().map(view).collect();
    }

    /// Swaps the version before back in, for every file of that plugin that has one. It holds until the file changes.
    pub(crate) fn roll_back(&mut self, deployment: &mut Deployment, name: &str) -> Result<Report, String> {
        let files: Vec<_> = deployment
            .versions()
            .values()
            .filter(|running| running.name() == name)
            .map(|running| &running.file)
            .collect();
        let earlier: Vec<_> =
            files.iter().filter_map(|&file| self.by_file.get(file)?.earlier.last().cloned()).collect();
        if files.is_empty() {
            return Err(unknown("plugin", name, deployment.versions().values().map(|running| running.name())));
        } else if earlier.is_empty() {
            return Err(format!(
                "the daemon has no version of `{name}` from before the running one, so there is nothing \
                to roll back to"
            ));
        }
        let mut versions = deployment.versions().clone();
        versions.extend(earlier.iter().map(|version| (version.file.clone(), version.clone())));
        let applied = deployment
            .apply(&deployment.accepted().clone(), versions, &ApplyOptions::default())
            .map_err(Failure::into_text);
        deployment
            .daemon()
            .stats
            .cell(stats::PLUGIN_RELOADS, &[("plugin", name), ("result", if applied.is_ok() { "ok" } else { "failed" })])
            .add(1);
        applied
            .map_err(|why| {
                // This command has no such flag.
                let cure = if why.contains("--reset-state") {
                    " to `headgate reload`, with the earlier file in place"
                } else {
                    ""
                };
                format!("cannot roll `{name}` back: {why}{cure}")
            })
            .inspect_err(|why| tracing::error!("{why}"))?;
        let mut report = Report::default();
        for version in earlier {
            self.of(&version.file).rolled_back(&version);
            let change = format!(
                "rolled the plugin `{name}` back to version {}, until its file changes or the daemon restarts",
                version.version()
            );
            tracing::info!("{change}");
            report.changes.push(change);
        }
        self.publish(deployment);
        Ok(report)
    }
}
