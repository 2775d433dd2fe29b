//! Makes the running pipelines match a configuration and a set of plugin versions: all of them, or none.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use headgate_compiler::compile::{Compiled, PreviousVersion, needs_store, state_fed_by_group};
use headgate_engine::Stored;
use headgate_host::{Resolver, Version};
use headgate_model::expr::unknown;
use headgate_model::node::{NodeId, NodeIds, Positions};
use headgate_model::plan::{Plan, written_name};
use headgate_model::vars::Secrets;

use crate::daemon::{Daemon, Running};
use crate::load::{Draft, Inputs};
use crate::node_changes::{NodeChange, node_changes};
use crate::outcome::{Failure, Report};
use crate::pipeline::{Change, Handle, StagedChange};
use crate::store::{Store, file_of};

/// A removed pipeline has been emptied already, so this is only for its connectors to close.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(5);

pub(crate) type Versions = BTreeMap<PathBuf, Arc<Version>>;

/// The nodes of one pipeline among those that are named as `NODE` or `PIPELINE/NODE`.
fn named_in(pipeline: &str, names: &[String]) -> Vec<String> {
    let own = |name: &String| {
        name.split_once('/').map_or(Some(name.clone()), |(owner, node)| (owner == pipeline).then(|| node.into()))
    };
    names.iter().filter_map(own).collect()
}

/// What goes with a new configuration.
#[derive(Default)]
pub(crate) struct ApplyOptions {
    /// The nodes that may lose their state.
    pub reset: Vec<String>,
    /// A change that would delete any state is refused.
    pub must_keep_state: bool,
    /// A pipeline, one of its sources that is reset, and the positions from which that goes on.
    pub rewind: Option<(String, NodeId, Positions)>,
}

/// What is running, and the files that it was made from.
pub(crate) struct Deployment {
    daemon: Arc<Daemon>,
    inputs: Inputs,
    accepted: Draft,
    versions: Versions,
    node_ids_by_pipeline: BTreeMap<String, NodeIds>,
    /// The plugin files and `${file:…}`s of what is running, and those of the attempts to change it since the last reload.
    used_files: BTreeSet<PathBuf>,
    wanted_files: BTreeSet<PathBuf>,
}

impl Deployment {
    /// Nothing runs until `draft` is applied.
    pub fn new(daemon: Arc<Daemon>, inputs: Inputs, draft: Draft) -> Deployment {
        let (versions, node_ids_by_pipeline, used_files, wanted_files) = Default::default();
        Deployment { daemon, inputs, accepted: draft, versions, node_ids_by_pipeline, used_files, wanted_files }
    }

    pub fn daemon(&self) -> &Arc<Daemon> {
        &self.daemon
    }

    pub fn inputs(&self) -> &Inputs {
        &self.inputs
    }

    pub fn accepted(&self) -> &Draft {
        &self.accepted
    }

    pub fn versions(&self) -> &Versions {
        &self.versions
    }

    pub fn node_ids_by_pipeline(&self) -> &BTreeMap<String, NodeIds> {
        &self.node_ids_by_pipeline
    }

    /// The files, besides the configuration's own, whose change calls for a reload.
    pub fn watched_files(&self) -> impl Iterator<Item = &PathBuf> {
        self.used_files.union(&self.wanted_files)
    }

    /// Watches these files for a configuration that is about to be tried, in place of those for the last one.
    pub fn set_wanted_files(&mut self, files: BTreeSet<PathBuf>) {
        self.wanted_files = files;
    }

    /// Plugin files that `versions` lacks are loaded as they are.
    pub(crate) fn apply(
        &mut self,
        draft: &Draft,
        versions: Versions,
        apply_options: &ApplyOptions,
    ) -> Result<Report, Failure> {
        let reset = &apply_options.reset[..];
        let running = self.daemon.pipelines.read().clone();
        let plugins = Resolver::new(draft.settings.plugin_dir.clone(), versions);
        let past = |name: &str| {
            Some(PreviousVersion {
                graph: Some(running.get(name)?.graph()),
                node_ids: self.node_ids_by_pipeline.get(name)?.clone(),
                keeps_running: false,
            })
        };
        let checked = self.inputs.compile(draft, &plugins, past);
        self.wanted_files.extend(plugins.wanted());
        let checked = checked?;
        self.check_request(draft, &checked.pipelines, reset).map_err(|why| Failure::Config(format!("error: {why}")))?;
        let nodes = self.node_changes(draft, &checked.pipelines);
        let lost_state =
            reset.first().or(nodes.iter().find(|node| node.deletes_state()).map(|node| &node.node)).cloned();
        if let Some(node) = lost_state.as_ref().filter(|_| apply_options.must_keep_state) {
            return Err(Failure::Run(format!(
                "the change would delete the state of `{node}`, which a rollback cannot bring back; reload without `--guard`"
            )));
        }

        let node_ids_by_pipeline = checked
            .pipelines
            .iter()
            .map(|new| (new.graph.name.clone(), new.node_ids.clone()))
            .collect::<BTreeMap<_, _>>();
        let changed: Vec<_> = checked.pipelines.into_iter().filter(|new| self.differs(draft, new, reset)).collect();
        let mut affected = changed.iter().filter_map(|new| running.get(&new.graph.name));
        affected.try_for_each(|pipeline| pipeline.check_responsive()).map_err(Failure::Run)?;
        let verb = |name: &String| if running.contains_key(name) { "changed" } else { "started" };
        let mut changes: Vec<_> =
            changed.iter().map(|new| format!("{} the pipeline `{}`", verb(&new.graph.name), new.graph.name)).collect();
        let changed_names: Vec<_> = changed.iter().map(|new| new.graph.name.clone()).collect();
        let mut started = Vec::new();
        let staged = self.stage_all(changed, &node_ids_by_pipeline, apply_options, &mut started);
        let outcome = staged.map(|staged| {
            self.daemon.settings.write().clone_from(&draft.settings);
            Secrets::set_not_secret(&draft.settings.not_secret);
            staged.into_iter().flat_map(StagedChange::commit).chain(checked.diagnostics.warnings()).collect::<Vec<_>>()
        });
        for pipeline in running.values().filter(|old| outcome.is_err() || node_ids_by_pipeline.contains_key(&old.name))
        {
            pipeline.resume();
        }
        let removed: Vec<_> =
            running.values().filter(|old| !node_ids_by_pipeline.contains_key(&old.name)).cloned().collect();
        close_all(if outcome.is_ok() { &removed } else { &started });
        let mut warnings = outcome.map_err(Failure::Run)?;
        // A pipeline that merely starts has nothing that a crash could undo.
        let has_reset = |pipeline: &&Arc<Handle>| !named_in(&pipeline.name, reset).is_empty();
        let reloaded =
            changed_names.iter().filter_map(|name| running.get(name)).chain(started.iter().filter(has_reset));
        warnings.extend(reloaded.filter_map(|pipeline| pipeline.wait_until_change_is_stored()));

        let mut pipelines = self.daemon.pipelines.write();
        pipelines.retain(|name, _| node_ids_by_pipeline.contains_key(name));
        pipelines.extend(started.into_iter().map(|handle| (handle.name.clone(), handle)));
        changes.extend(removed.iter().map(|old| format!("removed the pipeline `{}`", old.name)));
        self.node_ids_by_pipeline = node_ids_by_pipeline;
        self.versions = plugins.versions();
        self.accepted = draft.clone();
        self.used_files = plugins.wanted().into_iter().chain(draft.configuration.included.iter().cloned()).collect();
        Ok(Report { changes, warnings, nodes, lost_state })
    }

    fn node_changes(&self, draft: &Draft, pipelines: &[Compiled]) -> Vec<NodeChange> {
        let graphs: Vec<_> = self.daemon.pipelines().iter().map(|pipeline| pipeline.graph()).collect();
        let old = graphs.iter().filter_map(|graph| Some((&graph.name, (self.plan(&graph.name)?, &**graph))));
        let mut old: BTreeMap<_, _> = old.collect();
        let mut changes = Vec::new();
        for (plan, new) in draft.configuration.plans.iter().zip(pipelines) {
            changes.extend(node_changes(old.remove(&plan.name), Some((plan, &new.graph))));
        }
        changes.extend(old.into_values().flat_map(|removed| node_changes(Some(removed), None)));
        changes
    }

    pub fn describe(&self, pipeline: &str) -> Option<Running> {
        Some(Running {
            plan: self.plan(pipeline)?.clone(),
            graph: self.daemon.pipelines.read().get(pipeline)?.graph(),
            node_ids: self.node_ids_by_pipeline.get(pipeline)?.clone(),
            settings: self.accepted.settings.clone(),
            overrides: self.inputs.overrides.clone(),
            versions: self.versions.clone(),
        })
    }

    fn plan(&self, pipeline: &str) -> Option<&Plan> {
        self.accepted.configuration.plans.iter().find(|plan| plan.name == pipeline)
    }

    fn check_request(&self, draft: &Draft, pipelines: &[Compiled], reset: &[String]) -> Result<(), String> {
        for graph in pipelines.iter().map(|pipeline| &pipeline.graph).filter(|_| draft.settings.data_dir.is_none()) {
            if let Some((source, stateful)) =
                (0..graph.nodes.len()).find_map(|index| Some((&graph.nodes[index], state_fed_by_group(graph, index)?)))
            {
                let why = format!(
                    "`{}` commits to a group in Kafka, but the state of `{stateful}` would not outlast a restart, and \
                     committed records are not read again",
                    source.config_name()
                );
                return Err(format!("{why}; set a `data_dir`"));
            } else if let Some(sink) = needs_store(graph) {
                return Err(format!(
                    "`{}` is `exactly_once`, so it keeps its events on disk; set a `data_dir`",
                    sink.config_name()
                ));
            }
        }
        let node_ids_by_pipeline = self
            .node_ids_by_pipeline
            .iter()
            .chain(pipelines.iter().map(|pipeline| (&pipeline.graph.name, &pipeline.node_ids)));
        let known: BTreeSet<_> = node_ids_by_pipeline
            .flat_map(|(pipeline, node_ids)| node_ids.ids.keys().map(move |(_, node)| (pipeline, written_name(node))))
            .collect();
        for name in reset {
            let is_meant = |(pipeline, node): &&(&String, &str)| {
                named_in(pipeline, std::slice::from_ref(name)).iter().any(|name| name == node)
            };
            let meant: Vec<_> =
                known.iter().filter(is_meant).map(|(pipeline, node)| format!("{pipeline}/{node}")).collect();
            // At a start, a name may also be one that only the store still knows.
            if meant.is_empty() && self.daemon.is_ready() {
                return Err(format!("--reset-state: {}", unknown("node", name, known.iter().map(|(_, node)| *node))));
            } else if meant.len() > 1 {
                return Err(format!(
                    "--reset-state: `{name}` could mean `{}`; write one of those",
                    meant.join("` or `")
                ));
            }
        }
        Ok(())
    }

    /// A pipeline that does not differ is not even asked to hold still.
    fn differs(&self, draft: &Draft, new: &Compiled, reset: &[String]) -> bool {
        let name = &new.graph.name;
        let Some(old) = self.daemon.pipelines.read().get(name).map(|pipeline| pipeline.graph()) else { return true };
        let source = |draft: &Draft| {
            let plan = draft.configuration.plans.iter().find(|plan| plan.name == *name)?;
            Some((plan.text.text.clone(), plan.secrets.clone(), draft.settings.operator_names))
        };
        let mut pairs = old.nodes.iter().zip(&new.graph.nodes);
        source(draft) != source(&self.accepted)
            || pairs.any(|(old, new)| {
                !old.unbound.is_same(&new.unbound) || named_in(name, reset).iter().any(|name| name == new.config_name())
            })
    }

    fn stage_all(
        &self,
        changed: Vec<Compiled>,
        node_ids_by_pipeline: &BTreeMap<String, NodeIds>,
        ApplyOptions { reset, rewind, .. }: &ApplyOptions,
        started: &mut Vec<Arc<Handle>>,
    ) -> Result<Vec<StagedChange>, String> {
        let (running, mut changes) = (self.daemon.pipelines.read().clone(), Vec::new());
        for new in changed {
            let (name, reset) = (new.graph.name.clone(), named_in(&new.graph.name, reset));
            let (pipeline, stored) = match running.get(&name) {
                Some(pipeline) => (pipeline.clone(), Stored::default()),
                None => {
                    let (pipeline, stored) = self.open(&new, &reset).map_err(within(&name))?;
                    started.push(pipeline.clone());
                    (pipeline, stored)
                }
            };
            let mut change = Change::new(pipeline, new, stored, reset);
            if let Some((_, source, positions)) = rewind.as_ref().filter(|(pipeline, ..)| *pipeline == name) {
                change.rewind(*source, positions.clone());
            }
            change.check_store().and_then(|()| change.wait_for_loops()).map_err(within(&name))?;
            changes.push(change);
        }
        loop {
            // Workers go first, since draining pauses sources.
            changes = changes.into_iter().map(for_pipeline(Change::wait_for_workers)).collect::<Result<_, _>>()?;
            for (name, pipeline) in &running {
                let kept = node_ids_by_pipeline.get(name).into_iter().flat_map(|node_ids| node_ids.ids.values());
                pipeline
                    .drain_all_but(&kept.copied().collect::<Vec<_>>(), &named_in(name, reset))
                    .map_err(within(name))?;
            }
            let staged: Vec<_> = changes.drain(..).map(for_pipeline(Change::stage)).collect::<Result<_, _>>()?;
            if staged.iter().all(Result::is_ok) {
                return Ok(staged.into_iter().flatten().collect());
            }
            for staged in staged {
                changes.push(staged.map_or_else(|change| Ok(*change), StagedChange::cancel)?);
            }
        }
    }

    /// Starts a pipeline on its store. The pipeline has no nodes until the change is committed.
    fn open(&self, new: &Compiled, reset: &[String]) -> Result<(Arc<Handle>, Stored), String> {
        let path = self.daemon.settings.read().data_dir.as_ref().map(|folder| file_of(folder, &new.graph.name));
        let store = Store::open(path.as_deref())?;
        let known = store.node_ids()?.ids;
        let is_reset = |name: &str| reset.iter().any(|reset| reset == written_name(name));
        let reset_ids: Vec<_> = known.iter().filter(|((_, name), _)| is_reset(name)).map(|(_, &id)| id).collect();
        let stored = store.load(&reset_ids)?;
        Ok((Handle::spawn(&new.graph.name, store, &self.daemon.services), stored))
    }
}

/// Puts the pipeline's name before an error.
fn within(pipeline: &str) -> impl Fn(String) -> String {
    move |why| format!("pipeline `{pipeline}`: {why}")
}

fn for_pipeline<T>(step: impl Fn(Change) -> Result<T, String>) -> impl Fn(Change) -> Result<T, String> {
    move |change| {
        let name = change.pipeline.name.clone();
        step(change).map_err(within(&name))
    }
}

fn close_all(pipelines: &[Arc<Handle>]) {
    for pipeline in pipelines {
        pipeline.stop(CLOSE_TIMEOUT);
    }
    let began = Instant::now();
    while pipelines.iter().any(|pipeline| !pipeline.outcome().closed) && began.elapsed() < 2 * CLOSE_TIMEOUT {
        std::thread::sleep(Duration::from_millis(1));
    }
}
