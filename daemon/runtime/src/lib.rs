//! Threads, supervision, checkpoints, reloads, metrics and systemd.
//!
//! This crate is internal to Headgate. Its items may change in any release; only the `headgate` crate has a public API.

mod change;
mod load;
pub mod logging;
mod metrics;
mod pipeline;
mod plugins;
mod reload;
mod scratch;
mod signals;
pub mod store;
mod supervisor;
mod systemd;
mod watch;
mod workers;

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, mpsc};

pub use load::{Checked, Embedded, Inputs};
use parking_lot::RwLock;
pub use pipeline::{Handle, Pages, Sample, Tap};
pub use plugins::PluginView;
pub use reload::Report;
pub use scratch::Attempt;
pub use supervisor::{Ending, Supervisor};

use headgate_compiler::config::Settings;
use headgate_model::node::Stats;

/// Why a daemon cannot start or change.
pub enum Failure {
    /// The user's files or flags are wrong. The text is ready to print.
    Config(String),
    Run(String),
}

/// What the admin API may see and ask of a running daemon.
pub struct Daemon {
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
        reply: mpsc::Sender<Result<headgate_compiler::testbed::Tried, String>>,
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
pub fn spawn(name: &str, work: impl FnOnce() + Send + 'static) {
    if let Err(error) = std::thread::Builder::new().name(name.into()).stack_size(headgate_model::STACK_SIZE).spawn(work)
    {
        tracing::error!("cannot start a thread: {error}");
        std::process::exit(1);
    }
}

/// Makes a panic on any thread or task end the process, so that it never runs on with a dead pipeline.
pub fn exit_on_panic() {
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        if !headgate_connectors::kafka::expects_panic() && !headgate_operators::script::expects_panic() {
            report(panic);
            std::process::exit(1);
        }
    }));
}
