//! Threads, supervision, checkpoints, reloads, metrics and systemd.

mod change;
mod load;
pub(crate) mod logging;
mod metrics;
mod pipeline;
mod plugins;
mod reload;
mod scratch;
mod signals;
mod supervisor;
mod systemd;
mod watch;
mod workers;

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, mpsc};

pub(crate) use load::{Checked, Embedded, Inputs};
use parking_lot::RwLock;
pub(crate) use pipeline::{Handle, Pages, Sample, Tap};
pub(crate) use plugins::PluginView;
pub(crate) use reload::Report;
pub(crate) use scratch::Attempt;
pub(crate) use supervisor::{Ending, Supervisor};

use crate::config::Settings;
use crate::node::Stats;

/// Why a daemon cannot start or change.
pub(crate) enum Failure {
    /// The user's files or flags are wrong. The text is ready to print.
    Config(String),
    Run(String),
}

/// What the admin API may see and ask of a running daemon.
pub(crate) struct Daemon {
    pub settings: RwLock<Settings>,
    pipelines: RwLock<BTreeMap<String, Arc<Handle>>>,
    pub plugins: RwLock<Vec<PluginView>>,
    /// The series that belong to no node.
    stats: Stats,
    ready: AtomicBool,
    events: mpsc::Sender<Event>,
    workers: workers::Workers,
}

/// What the supervisor waits for.
enum Event {
    Stop,
    Reload {
        reset: Vec<String>,
        reply: Option<mpsc::Sender<Result<Report, String>>>,
    },
    RollBack {
        plugin: String,
        reply: mpsc::Sender<Result<Report, String>>,
    },
    Try {
        pipeline: String,
        attempt: Attempt,
        reply: mpsc::Sender<Result<crate::testbed::Tried, String>>,
    },
    FilesTouched,
    /// A pipeline has finished, failed or closed.
    PipelineChanged,
}

impl Daemon {
    /// In the order of their names.
    pub fn pipelines(&self) -> Vec<Arc<Handle>> {
        self.pipelines.read().values().cloned().collect()
    }

    pub fn is_ready(&self) -> bool {
        self.ready.load(Relaxed)
    }

    /// Waits for the outcome. `reset` names the nodes that may lose their state.
    pub fn reload(&self, reset: Vec<String>) -> Result<Report, String> {
        self.ask(|reply| Event::Reload { reset, reply: Some(reply) })
    }

    /// Waits for the outcome.
    pub fn roll_back(&self, plugin: String) -> Result<Report, String> {
        self.ask(|reply| Event::RollBack { plugin, reply })
    }

    fn ask(&self, event: impl FnOnce(mpsc::Sender<Result<Report, String>>) -> Event) -> Result<Report, String> {
        let (reply, outcome) = mpsc::channel();
        let _ = self.events.send(event(reply));
        outcome.recv().unwrap_or_else(|_| Err("the daemon is shutting down".into()))
    }
}

/// Starts a thread. A daemon that cannot have one is missing a part, and must not run on.
pub(crate) fn spawn(name: &str, work: impl FnOnce() + Send + 'static) {
    if let Err(error) = std::thread::Builder::new().name(name.into()).stack_size(crate::STACK_SIZE).spawn(work) {
        tracing::error!("cannot start a thread: {error}");
        std::process::exit(1);
    }
}

/// Makes a panic on any thread or task end the process, so that it never runs on with a dead pipeline.
pub(crate) fn exit_on_panic() {
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        if !crate::connectors::kafka::expects_panic() && !crate::script::expects_panic() {
            report(panic);
            std::process::exit(1);
        }
    }));
}
