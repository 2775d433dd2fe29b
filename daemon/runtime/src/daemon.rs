//! A running daemon as its threads and the admin API see it.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, mpsc};

use headgate_compiler::config::Settings;
use headgate_compiler::testbed::Tried;
use headgate_model::node::Stats;
use parking_lot::RwLock;
use serde_json::Value;

use crate::outcome::Report;
use crate::pipeline::{Handle, Services};
use crate::workers::Workers;

pub struct Daemon {
    pub settings: Arc<RwLock<Settings>>,
    pub plugins: RwLock<Vec<PluginView>>,
    pub(crate) pipelines: RwLock<BTreeMap<String, Arc<Handle>>>,
    /// The series that belong to no node.
    pub(crate) stats: Stats,
    pub(crate) services: Arc<Services>,
    pub(crate) events: mpsc::Sender<Event>,
    is_ready: AtomicBool,
}

/// A plugin file as the API shows it.
#[derive(Clone)]
pub struct PluginView {
    pub name: String,
    pub version: String,
    pub digest: String,
    pub file: PathBuf,
    /// The version that a rollback would bring back.
    pub previous: Option<String>,
    pub is_rolled_back: bool,
    pub error: Option<String>,
}

/// Events to try on a copy of a node.
pub struct Attempt {
    pub node: String,
    pub input: Option<String>,
    /// As JSON text.
    pub events: Vec<String>,
    /// These go before the node's present values.
    pub variables: BTreeMap<String, Value>,
}

/// What the supervisor waits for.
pub(crate) enum Event {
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
        reply: mpsc::Sender<Result<Tried, String>>,
    },
    FilesTouched,
    /// A pipeline has finished, failed or closed.
    PipelineChanged,
}

impl Daemon {
    pub(crate) fn new(settings: Settings, events: mpsc::Sender<Event>) -> Daemon {
        let (workers, sender) = (Workers::new(settings.workers), events.clone());
        let state_pool = crate::state_pool::start(settings.state_memory);
        let settings = Arc::new(RwLock::new(settings));
        let on_change = Box::new(move || drop(sender.send(Event::PipelineChanged)));
        Daemon {
            services: Arc::new(Services {
                settings: settings.clone(),
                workers,
                state_pool,
                control_topics: Arc::default(),
                on_change,
            }),
            settings,
            plugins: RwLock::default(),
            pipelines: RwLock::default(),
            stats: Stats::default(),
            events,
            is_ready: AtomicBool::new(false),
        }
    }

    /// Whether the daemon will end by itself.
    pub fn is_finite(&self) -> bool {
        let pipelines = self.pipelines();
        !pipelines.is_empty() && pipelines.iter().all(|pipeline| pipeline.graph().is_finite())
    }

    pub(crate) fn set_ready(&self, is_ready: bool) {
        self.is_ready.store(is_ready, Relaxed);
    }

    /// In the order of their names.
    pub fn pipelines(&self) -> Vec<Arc<Handle>> {
        self.pipelines.read().values().cloned().collect()
    }

    pub fn is_ready(&self) -> bool {
        self.is_ready.load(Relaxed)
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
