//! The daemon's life: start, reloads, and the end.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use parking_lot::RwLock;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use super::change::Versions;
use super::load::Draft;
use super::watch::Watch;
use super::workers::Workers;
use super::{Daemon, Event, Failure, Inputs, logging, signals, systemd};
use crate::store::DataDir;
use headgate_compiler::config::list_files;
use headgate_model::node::NodeIds;

/// Past `shutdown_timeout`, for an engine that is stuck in an operator and cannot keep its own deadline.
const OVERTIME: Duration = Duration::from_secs(2);

#[derive(PartialEq)]
pub enum Ending {
    Clean,
    /// All input has ended, and some of it went to an `err` port with no link.
    Unhandled,
    Failed,
}

pub struct Supervisor {
    pub daemon: Arc<Daemon>,
    pub(crate) inputs: Inputs,
    /// What is running.
    pub(crate) accepted: Draft,
    pub(crate) versions: Versions,
    pub(crate) plugin_pasts: BTreeMap<PathBuf, super::plugins::PluginPast>,
    pub(crate) node_ids_by_pipeline: BTreeMap<String, NodeIds>,
    /// Plugin files and `${file:…}`s: of what is running, and of the last attempt to change it.
    pub(crate) used_files: BTreeSet<PathBuf>,
    pub(crate) wanted_files: BTreeSet<PathBuf>,
    /// The content and the reason of each failure of the last reload.
    pub(crate) refused: BTreeSet<(String, String)>,
    /// The digest of a configuration that removes nodes, and when it will have held still for long enough.
    pub(crate) held_change: Option<(u64, Instant)>,
    /// What the last reload that nobody asked for has done.
    pub(crate) unreported: super::Report,
    events: mpsc::Receiver<Event>,
    _data_dir: Option<DataDir>,
}

impl Supervisor {
    /// Checks the configuration and takes the `data_dir`. Nothing runs yet.
    pub fn new(inputs: Inputs) -> Result<Supervisor, Failure> {
        let draft = inputs.read()?;
        let is_embedded = inputs.embedded.is_some();
        if !is_embedded {
            logging::start(draft.settings.log_format);
        }
        let pipelines = inputs.check_draft(&draft)?.pipelines;
        if pipelines.is_empty() && !inputs.paths.iter().any(|path| path.is_dir()) {
            return Err(Failure::Config(
                "error: there is no pipeline to run; give a file with `sources`, or a folder".into(),
            ));
        }
        // Each followed file and each connection is a descriptor.
        let most = getrlimit(Resource::Nofile).maximum;
        let _ = setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most });
        let (sender, events) = mpsc::channel();
        let daemon = Arc::new(Daemon {
            settings: RwLock::new(draft.settings.clone()),
            pipelines: RwLock::default(),
            plugins: RwLock::default(),
            stats: Default::default(),
            ready: false.into(),
            events: sender,
            workers: Workers::new(draft.settings.workers),
        });
        // A handler stays for good, so another program gets one only where nothing else would end the run.
        if !is_embedded || !pipelines.iter().all(|pipeline| pipeline.graph.is_finite()) {
            signals::listen(daemon.clone(), is_embedded).map_err(Failure::Run)?;
        }
        Ok(Supervisor {
            _data_dir: draft.settings.data_dir.as_deref().map(DataDir::lock).transpose().map_err(Failure::Run)?,
            daemon,
            inputs,
            accepted: draft,
            versions: Versions::new(),
            plugin_pasts: BTreeMap::new(),
            node_ids_by_pipeline: BTreeMap::new(),
            used_files: BTreeSet::new(),
            wanted_files: BTreeSet::new(),
            refused: BTreeSet::new(),
            held_change: None,
            unreported: Default::default(),
            events,
        })
    }

    /// Starts the pipelines. `reset` names the nodes whose stored state is dropped.
    pub fn start(&mut self, reset: &[String]) -> Result<(), Failure> {
        let report = self.apply(&self.accepted.clone(), Versions::new(), reset)?;
        report.warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
        if !self.daemon.is_finite() {
            report.changes.iter().for_each(|change| tracing::info!("{change}"));
        }
        self.publish_plugins();
        self.daemon.ready.store(true, Relaxed);
        systemd::notify_ready(&self.daemon);
        systemd::feed_watchdog(self.daemon.clone());
        Ok(())
    }

    /// Runs until a signal, a failure or, unless `hold`, the end of all input.
    pub fn run(mut self, hold: bool) -> Ending {
        let mut watch = None;
        // A short run is over before the files are worth watching.
        let mut due =
            Instant::now() + if self.daemon.is_finite() { Duration::from_millis(500) } else { Duration::ZERO };
        while !self.has_failed() && (hold || !self.has_finished()) {
            match self.events.recv_timeout(due.saturating_duration_since(Instant::now())) {
                Ok(Event::Stop) => break,
                Ok(Event::Reload { reset, reply }) => {
                    let outcome = self.reload(Some(&reset));
                    reply.map(|reply| reply.send(outcome));
                }
                Ok(Event::RollBack { plugin, reply }) => _ = reply.send(self.roll_back(&plugin)),
                Ok(Event::Try { pipeline, attempt, reply }) => self.try_events(&pipeline, attempt, reply),
                Ok(Event::FilesTouched) => watch.iter_mut().for_each(Watch::touched),
                Ok(Event::PipelineChanged) => {}
                Err(_) => self.look_at_files(watch.get_or_insert_with(|| Watch::new(self.daemon.events.clone()))),
            }
            due = watch.iter().map(|watch| watch.due).chain(self.held_change.map(|(_, due)| due)).min().unwrap_or(due);
        }
        self.shut_down()
    }

    fn look_at_files(&mut self, watch: &mut Watch) {
        let files =
            list_files(&self.inputs.paths).into_iter().chain(self.used_files.union(&self.wanted_files).cloned());
        let has_held_still = self.held_change.is_some_and(|(_, due)| due <= Instant::now());
        if watch.look(files.collect(), &self.inputs.paths) || has_held_still {
            // The outcome has been logged and counted, and nobody is waiting for it.
            let _ = self.reload(None);
        }
    }

    fn has_failed(&self) -> bool {
        self.daemon.pipelines().iter().any(|pipeline| pipeline.outcome().failure.is_some())
    }

    /// A daemon with no pipeline is waiting for its first.
    fn has_finished(&self) -> bool {
        let pipelines = self.daemon.pipelines();
        !pipelines.is_empty() && pipelines.iter().all(|pipeline| pipeline.outcome().finished)
    }

    fn shut_down(self) -> Ending {
        let (pipelines, has_finished) = (self.daemon.pipelines(), self.has_finished());
        let (within, began) = (self.daemon.settings.read().shutdown_timeout, Instant::now());
        self.daemon.ready.store(false, Relaxed);
        systemd::notify_stopping(within + OVERTIME);
        pipelines.iter().for_each(|pipeline| pipeline.stop(within));
        while let Some(open) = pipelines.iter().find(|pipeline| !pipeline.outcome().closed) {
            if self.events.recv_timeout((within + OVERTIME).saturating_sub(began.elapsed())).is_err() {
                tracing::error!(pipeline = %open.name, "an operator has not returned, so the pipeline cannot drain");
                return Ending::Failed;
            }
        }
        match pipelines.iter().any(|pipeline| pipeline.outcome().unhandled > 0) {
            _ if self.has_failed() => Ending::Failed,
            true if has_finished => Ending::Unhandled,
            _ => Ending::Clean,
        }
    }
}

impl Daemon {
    /// Whether it will end by itself.
    pub fn is_finite(&self) -> bool {
        let pipelines = self.pipelines();
        !pipelines.is_empty() && pipelines.iter().all(|pipeline| pipeline.graph().is_finite())
    }
}
