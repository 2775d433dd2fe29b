//! The Kafka topics that the daemon reads for control, in any pipeline. No template may yield one, since an event could
//! then set variables.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use headgate_engine::PreparedReload;
use headgate_model::node::{NodeId, Runnable};
use parking_lot::Mutex;

/// For a reload, call [`stage`](Self::stage) and then [`commit`](Self::commit) or [`cancel`](Self::cancel). All
/// pipelines are staged before any is committed, so no new sink runs before the new topics are known.
#[derive(Default)]
pub(crate) struct ControlTopics {
    pipelines: Mutex<BTreeMap<String, PipelineSources>>,
    /// The topics of all sources in `pipelines` that feed a control port.
    all: Mutex<Arc<BTreeSet<String>>>,
}

#[derive(Default)]
struct PipelineSources {
    running: BTreeMap<NodeId, SourceTopics>,
    staged: BTreeMap<NodeId, SourceTopics>,
}

struct SourceTopics {
    topics: Vec<String>,
    feeds_control: bool,
}

fn topics_of(runnable: &Runnable) -> Vec<String> {
    if let Runnable::Source(source) = runnable { source.topics().into() } else { Vec::new() }
}

impl ControlTopics {
    pub fn get(&self) -> Arc<BTreeSet<String>> {
        self.all.lock().clone()
    }

    pub fn stage(&self, pipeline: &str, reload: &PreparedReload) {
        self.change(pipeline, |PipelineSources { running, staged }| {
            for (node, runnable) in reload.sources() {
                let kept = || running.get(&node.id).map(|source| source.topics.clone());
                let topics = runnable.map(topics_of).or_else(kept).unwrap_or_default();
                staged.insert(node.id, SourceTopics { topics, feeds_control: node.feeds_control });
            }
        });
    }

    pub fn commit(&self, pipeline: &str) {
        self.change(pipeline, |sources| sources.running = std::mem::take(&mut sources.staged));
    }

    pub fn cancel(&self, pipeline: &str) {
        self.change(pipeline, |sources| sources.staged.clear());
    }

    /// A source is about to run, perhaps with new values of its variables.
    pub fn connect(&self, pipeline: &str, node: NodeId, runnable: &Runnable) {
        self.change(pipeline, |sources| {
            if let Some(source) = sources.running.get_mut(&node) {
                source.topics = topics_of(runnable);
            }
        });
    }

    pub fn close(&self, pipeline: &str) {
        self.change(pipeline, |sources| *sources = PipelineSources::default());
    }

    fn change(&self, pipeline: &str, change: impl FnOnce(&mut PipelineSources)) {
        let mut pipelines = self.pipelines.lock();
        change(pipelines.entry(pipeline.into()).or_default());
        pipelines.retain(|_, sources| !sources.running.is_empty() || !sources.staged.is_empty());
        let sources = pipelines.values().flat_map(|sources| sources.running.values().chain(sources.staged.values()));
        let topics = sources.filter(|source| source.feeds_control).flat_map(|source| source.topics.iter().cloned());
        *self.all.lock() = Arc::new(topics.collect());
    }
}
