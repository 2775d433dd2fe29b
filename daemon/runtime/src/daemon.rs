//! A running daemon as its threads and the admin API see it.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use headgate_compiler::config::Settings;
use headgate_engine::Graph;
use headgate_host::Version;
use headgate_model::node::{NodeId, NodeIds, Positions, Stats, stats};
use headgate_model::plan::Plan;
use parking_lot::{Mutex, RwLock};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::history::{History, Requester};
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
    pub(crate) backup_turn: Mutex<()>,
    configuration_status: Mutex<ConfigurationStatus>,
    is_ready: AtomicBool,
}

/// How what runs relates to the files. The serde form is that of the API.
#[derive(Clone, Default, Deserialize, JsonSchema, Serialize)]
pub struct ConfigurationStatus {
    pub differs_from_files: bool,
    /// A rollback holds until the files change.
    pub rolled_back: bool,
    /// Why the last reload or swap was refused.
    pub refusal: Option<String>,
    /// A change is being watched until this time.
    pub guarded_until: Option<String>,
}

pub struct ReloadOrder {
    /// The nodes that may lose their state.
    pub reset: Vec<String>,
    /// How long the change is watched before the answer comes.
    pub guard: Option<Duration>,
    pub by: Requester,
}

/// What one pipeline has been made from.
pub(crate) struct Running {
    pub plan: Plan,
    pub graph: Arc<Graph>,
    pub node_ids: NodeIds,
    pub settings: Settings,
    pub overrides: BTreeMap<String, String>,
    pub versions: BTreeMap<PathBuf, Arc<Version>>,
}

pub(crate) type Reply = mpsc::Sender<Result<Report, String>>;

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

/// What the supervisor waits for.
pub(crate) enum Event {
    Stop,
    Reload(ReloadOrder, Option<Reply>),
    RollBack {
        number: Option<u64>,
        reset: Vec<String>,
        by: Requester,
        reply: Reply,
    },
    RollBackPlugin {
        plugin: String,
        by: Requester,
        reply: Reply,
    },
    /// `source` is a pipeline's name, one of its sources, and that one's new positions.
    Rewind {
        reset: Vec<String>,
        source: (String, NodeId, Positions),
        reply: Reply,
    },
    Describe {
        pipeline: String,
        reply: mpsc::Sender<Result<Running, String>>,
    },
    FilesTouched,
    /// A pipeline has finished, failed or closed.
    PipelineChanged,
}

impl Daemon {
    pub(crate) fn new(settings: Settings, history: History, events: mpsc::Sender<Event>) -> Daemon {
        let (workers, sender) = (Workers::new(settings.workers), events.clone());
        let state_pool = crate::state_pool::start(settings.state_memory);
        let settings = Arc::new(RwLock::new(settings));
        let on_change = Box::new(move || drop(sender.send(Event::PipelineChanged)));
        let stats = Stats::default();
        stats.cell(stats::BUILD_INFO, &[("version", env!("CARGO_PKG_VERSION"))]).set(1);
        for cause in ["command", "guard"] {
            stats.cell(stats::ROLLBACKS, &[("cause", cause)]);
        }
        Daemon {
            services: Arc::new(Services {
                settings: settings.clone(),
                history: Arc::new(history),
                workers,
                state_pool,
                control_topics: Arc::default(),
                on_change,
            }),
            settings,
            plugins: RwLock::default(),
            pipelines: RwLock::default(),
            stats,
            events,
            backup_turn: Mutex::default(),
            configuration_status: Mutex::default(),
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

    pub fn history(&self) -> &Arc<History> {
        &self.services.history
    }

    pub fn configuration_status(&self) -> ConfigurationStatus {
        self.configuration_status.lock().clone()
    }

    pub(crate) fn set_configuration_status(&self, status: ConfigurationStatus) {
        self.stats.cell(stats::CONFIG_DIFFERS, &[]).set(status.differs_from_files.into());
        self.stats.cell(stats::CONFIG_REFUSED, &[]).set(status.refusal.is_some().into());
        *self.configuration_status.lock() = status;
    }

    /// Waits for the outcome, as the following do.
    pub fn reload(&self, order: ReloadOrder) -> Result<Report, String> {
        self.ask(|reply| Event::Reload(order, Some(reply)))
    }

    /// Goes back to before a history entry, or else to before the last reload.
    pub fn roll_back(&self, number: Option<u64>, reset: Vec<String>, by: Requester) -> Result<Report, String> {
        self.ask(|reply| Event::RollBack { number, reset, by, reply })
    }

    pub fn roll_back_plugin(&self, plugin: String, by: Requester) -> Result<Report, String> {
        self.ask(|reply| Event::RollBackPlugin { plugin, by, reply })
    }

    pub(crate) fn running(&self, pipeline: &str) -> Result<Running, String> {
        self.ask(|reply| Event::Describe { pipeline: pipeline.into(), reply })
    }

    pub(crate) fn ask<T>(&self, event: impl FnOnce(mpsc::Sender<Result<T, String>>) -> Event) -> Result<T, String> {
        let (reply, outcome) = mpsc::channel();
        let _ = self.events.send(event(reply));
        outcome.recv().unwrap_or_else(|_| Err("the daemon is shutting down".into()))
    }
}
