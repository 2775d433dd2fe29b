//! The daemon's life: start, reloads, and the end.

use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use headgate_compiler::config::list_files;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::daemon::{Daemon, Event};
use crate::deployment::{ApplyOptions, Deployment};
use crate::history::{History, digest_of};
use crate::load::{Draft, Inputs};
use crate::outcome::Failure;
use crate::reload::Reloader;
use crate::store::DataDir;
use crate::watch::Watch;
use crate::{logging, signals, systemd};

/// Past `shutdown_timeout`, for an engine that is stuck in an operator and cannot keep its own deadline.
const OVERTIME: Duration = Duration::from_secs(2);
const SAMPLE_INTERVAL: Duration = Duration::from_secs(1);

#[derive(PartialEq)]
pub enum Ending {
    Clean,
    /// All input has ended, and some of it went to an `err` port with no link.
    Unhandled,
    Failed,
}

pub struct Supervisor {
    pub daemon: Arc<Daemon>,
    reloader: Reloader,
    events: mpsc::Receiver<Event>,
    /// The digest of the configuration that ran before this start.
    last_run: Option<String>,
    _data_dir: Option<DataDir>,
}

impl Supervisor {
    /// Checks the configuration and takes the `data_dir`. Nothing runs yet.
    pub fn new(inputs: Inputs) -> Result<Supervisor, Failure> {
        let mut draft = inputs.read()?;
        let is_embedded = inputs.embedded.is_some();
        if !is_embedded {
            logging::start(draft.settings.log_format);
        }
        let history =
            History::open(draft.settings.data_dir.as_deref().filter(|_| !is_embedded)).map_err(Failure::Run)?;
        let (last_run, hold) = history.last_run().map_err(Failure::Run)?;
        let hold = hold.filter(|hold| hold.files == digest_of(&draft.configuration.as_read));
        if let Some(hold) = &hold {
            draft = Draft::of_texts(&hold.texts, draft.settings);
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
        let daemon = Arc::new(Daemon::new(draft.settings.clone(), history, sender));
        // A handler stays for good, so another program gets one only where nothing else would end the run.
        if !is_embedded || !pipelines.iter().all(|pipeline| pipeline.graph.is_finite()) {
            signals::listen(daemon.clone(), is_embedded).map_err(Failure::Run)?;
        }
        let data_dir = draft.settings.data_dir.as_deref().map(DataDir::lock).transpose().map_err(Failure::Run)?;
        if let Some(folder) = &draft.settings.data_dir {
            headgate_host::note_faults_in(folder);
        }
        Ok(Supervisor {
            _data_dir: data_dir,
            reloader: Reloader::new(Deployment::new(daemon.clone(), inputs, draft), hold),
            last_run,
            daemon,
            events,
        })
    }

    /// Starts the pipelines. `reset` names the nodes whose stored state is dropped.
    pub fn start(&mut self, reset: &[String]) -> Result<(), Failure> {
        let report = self.reloader.start(reset, self.last_run.take())?;
        for warning in &report.warnings {
            tracing::warn!("{warning}");
        }
        for change in report.changes.iter().filter(|_| !self.daemon.is_finite()) {
            tracing::info!("{change}");
        }
        self.daemon.set_ready(true);
        systemd::notify_ready(&self.daemon);
        systemd::feed_watchdog(self.daemon.clone());
        Ok(())
    }

    /// Runs until a signal, a failure or the end of all input. With `hold`, a run that would end by itself waits for a
    /// signal however it has ended.
    pub fn run(mut self, hold: bool) -> Ending {
        let mut watch: Option<Watch> = None;
        // A short run is over before the files are worth watching.
        let first_look =
            Instant::now() + if self.daemon.is_finite() { Duration::from_millis(500) } else { Duration::ZERO };
        let mut sampled_at = None::<Instant>;
        while (hold && self.daemon.is_finite()) || (!self.has_failed() && (hold || !self.has_finished())) {
            let look = watch.as_ref().map_or(first_look, |watch| watch.due);
            let look = self.reloader.due().map_or(look, |due| due.min(look));
            let due = self.reloader.next_guard_check().map_or(look, |check| check.min(look));
            match self.events.recv_timeout(due.saturating_duration_since(Instant::now())) {
                Ok(Event::Stop) => break,
                Ok(Event::FilesTouched) if let Some(watch) = &mut watch => watch.touched(),
                Ok(event) => self.handle(event),
                Err(_) if look > Instant::now() => {}
                Err(_) => self.look_at_files(watch.get_or_insert_with(|| Watch::new(self.daemon.events.clone()))),
            }
            self.reloader.check_guard();
            if sampled_at.is_none_or(|time| time.elapsed() >= SAMPLE_INTERVAL) {
                sampled_at = Some(Instant::now());
                for pipeline in self.daemon.pipelines() {
                    pipeline.activity().sample(&pipeline.graph());
                }
            }
        }
        let history = self.daemon.history().clone();
        let ending = self.shut_down();
        history.flush();
        ending
    }

    fn handle(&mut self, event: Event) {
        let reloader = &mut self.reloader;
        match event {
            Event::Reload(order, reply) => reloader.reload(Some(order), reply),
            Event::RollBack { number, reset, by, reply } => _ = reply.send(reloader.roll_back(number, reset, &by)),
            Event::RollBackPlugin { plugin, by, reply } => _ = reply.send(reloader.roll_back_plugin(&plugin, &by)),
            Event::Rewind { reset, source, reply } => {
                let _ = reply.send(reloader.apply_again(&ApplyOptions {
                    reset,
                    must_keep_state: false,
                    rewind: Some(source),
                }));
            }
            Event::Describe { pipeline, reply } => {
                let _ =
                    reply.send(reloader.deployment().describe(&pipeline).ok_or("the pipeline has been removed".into()));
            }
            Event::Stop | Event::FilesTouched | Event::PipelineChanged => {}
        }
    }

    fn look_at_files(&mut self, watch: &mut Watch) {
        let (deployment, is_due) =
            (self.reloader.deployment(), self.reloader.due().is_some_and(|due| due <= Instant::now()));
        let paths = &deployment.inputs().paths;
        let files = list_files(paths).into_iter().chain(deployment.watched_files().cloned());
        let has_changed = watch.look(files.collect(), paths);
        if is_due || (has_changed && deployment.accepted().settings.watch) {
            self.reloader.reload(None, None);
        } else if has_changed {
            self.reloader.publish_status();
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
        self.daemon.set_ready(false);
        systemd::notify_stopping(within + OVERTIME);
        for pipeline in &pipelines {
            pipeline.stop(within);
        }
        while let Some(open) = pipelines.iter().find(|pipeline| !pipeline.outcome().closed) {
            if self.events.recv_timeout((within + OVERTIME).saturating_sub(began.elapsed())).is_err() {
                tracing::error!(pipeline = %open.name, "an operator has not returned from a call, so the pipeline \
                    cannot drain its events and stop cleanly");
                return Ending::Failed;
            }
        }
        if self.has_failed() {
            Ending::Failed
        } else if has_finished && pipelines.iter().any(|pipeline| pipeline.outcome().unhandled > 0) {
            Ending::Unhandled
        } else {
            Ending::Clean
        }
    }
}
