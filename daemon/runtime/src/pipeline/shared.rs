//! What a pipeline's threads share with each other and with the rest of the daemon.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use headgate_compiler::config::Settings;
use headgate_engine::Graph;
use parking_lot::{Mutex, RwLock};

use super::activity::Activity;
use super::control_topics::ControlTopics;
use super::inbox::Inbox;
use super::sink_folders::SinkFolders;
use super::store_thread::StoreThread;
use super::taps::Taps;
use super::views::Views;
use crate::history::History;
use crate::store::Store;
use crate::workers::Workers;

/// What the daemon provides to all its pipelines.
pub(crate) struct Services {
    pub settings: Arc<RwLock<Settings>>,
    pub history: Arc<History>,
    pub workers: Workers,
    pub state_pool: Arc<headgate_state::Pool>,
    pub control_topics: Arc<ControlTopics>,
    /// Called when a pipeline has finished, failed or closed.
    pub on_change: Box<dyn Fn() + Send + Sync>,
}

#[derive(Clone, Default, PartialEq)]
pub struct Outcome {
    /// All the pipeline's sources have ended, and all their events have been confirmed.
    pub finished: bool,
    /// The first reason why the run cannot end cleanly.
    pub failure: Option<String>,
    pub closed: bool,
    /// How many events have left by `err` ports that have no link.
    pub unhandled: u64,
}

pub(super) struct Shared {
    pub name: String,
    pub services: Arc<Services>,
    pub store: Arc<Store>,
    pub store_thread: StoreThread,
    pub sink_folders: Arc<SinkFolders>,
    pub inbox: Arc<Inbox>,
    pub outcome: Mutex<Outcome>,
    pub views: Views,
    pub taps: Taps,
    pub activity: Activity,
    /// Held during a write, since a change to one key of a value must start from the last write's result.
    pub write_turn: Mutex<()>,
    pub replay_turn: Mutex<()>,
    pub has_candidate: AtomicBool,
    pub last_shadow: Mutex<Option<serde_json::Value>>,
    graph: Mutex<Arc<Graph>>,
}

impl Shared {
    pub fn new(name: &str, store: Store, services: Arc<Services>) -> Shared {
        let store = Arc::new(store);
        Shared {
            name: name.into(),
            services,
            store_thread: StoreThread::new(store.clone()),
            sink_folders: Arc::new(SinkFolders::new(store.path())),
            store,
            inbox: Arc::default(),
            outcome: Mutex::default(),
            views: Views::default(),
            taps: Taps::default(),
            activity: Activity::default(),
            write_turn: Mutex::default(),
            replay_turn: Mutex::default(),
            has_candidate: AtomicBool::new(false),
            last_shadow: Mutex::default(),
            graph: Mutex::default(),
        }
    }

    pub fn is_durable(&self) -> bool {
        self.store.path().is_some()
    }

    pub fn graph(&self) -> Arc<Graph> {
        self.graph.lock().clone()
    }

    pub fn set_graph(&self, graph: Arc<Graph>) {
        *self.graph.lock() = graph;
        self.mark_tapped_nodes();
    }

    /// The lock keeps a reload from slipping in between.
    pub fn mark_tapped_nodes(&self) {
        self.taps.mark(&self.graph.lock());
    }
}
