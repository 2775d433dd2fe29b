//! Makes the running pipelines match a configuration and a set of plugin versions: all of them, or none.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::load::Draft;
use super::pipeline::Restaging;
use super::{Failure, Handle, Report, Supervisor};
use crate::store::{Store, file_of};
use headgate_compiler::compile::{Compiled, Past, state_fed_by_group};
use headgate_engine::{orphaned, stranded};
use headgate_host::{Resolver, Version};
use headgate_model::expr::unknown;
use headgate_model::node::{NodeIds, Stored};
use headgate_model::plan::written_name;

/// A removed pipeline has been emptied already, so this is only for its connectors to close.
const REMOVAL_LIMIT: Duration = Duration::from_secs(5);

pub(crate) type Versions = BTreeMap<PathBuf, Arc<Version>>;

/// The nodes of one pipeline among those that are named as `NODE` or `PIPELINE/NODE`.
fn named_in(pipeline: &str, names: &[String]) -> Vec<String> {
    let own = |name: &String| {
        name.split_once('/').map_or(Some(name.clone()), |(owner, node)| (owner == pipeline).then(|| node.into()))
    };
    names.iter().filter_map(own).collect()
}

impl Supervisor {
    /// `reset` names the nodes that may lose their state. Plugin files that `versions` lacks are loaded as they are.
    pub(crate) fn apply(&mut self, draft: &Draft, versions: Versions, reset: &[String]) -> Result<Report, Failure> {
        let running = self.daemon.pipelines.read().clone();
        let plugins = Resolver::new(draft.settings.plugin_dir.clone(), versions);
        let past = |name: &str| {
            Some(Past {
                graph: Some(running.get(name)?.graph()),
                node_ids: self.node_ids_by_pipeline.get(name)?.clone(),
            })
        };
        let checked = self.inputs.compile(draft, &plugins, past);
        self.wanted_files.extend(plugins.wanted());
        let checked = checked?;
        self.check_request(draft, &checked.pipelines, reset).map_err(|why| Failure::Config(format!("error: {why}")))?;

        let node_ids_by_pipeline = checked
            .pipelines
            .iter()
            .map(|new| (new.graph.name.clone(), new.node_ids.clone()))
            .collect::<BTreeMap<_, _>>();
        let changed: Vec<_> = checked.pipelines.into_iter().filter(|new| self.differs(draft, new, reset)).collect();
        let verb = |name: &String| if running.contains_key(name) { "changed" } else { "started" };
        let mut changes: Vec<_> =
            changed.iter().map(|new| format!("{} the pipeline `{}`", verb(&new.graph.name), new.graph.name)).collect();
        let mut started = Vec::new();
        let staged = self.stage_all(changed, &node_ids_by_pipeline, reset, &mut started);
        let outcome = staged.map(|staged| {
            self.daemon.settings.write().clone_from(&draft.settings);
            staged.into_iter().flat_map(Restaging::commit).chain(checked.diagnostics.warnings()).collect()
        });
        let removed: Vec<_> =
            running.values().filter(|old| !node_ids_by_pipeline.contains_key(&old.name)).cloned().collect();
        close_all(if outcome.is_ok() { &removed } else { &started });
        running.values().for_each(|pipeline| pipeline.resume());
        let warnings = outcome.map_err(Failure::Run)?;

        let mut pipelines = self.daemon.pipelines.write();
        pipelines.retain(|name, _| node_ids_by_pipeline.contains_key(name));
        pipelines.extend(started.into_iter().map(|handle| (handle.name.clone(), handle)));
        changes.extend(removed.iter().map(|old| format!("removed the pipeline `{}`", old.name)));
        (self.node_ids_by_pipeline, self.versions, self.accepted) =
            (node_ids_by_pipeline, plugins.versions(), draft.clone());
        self.used_files = plugins.wanted().into_iter().chain(draft.configuration.included.iter().cloned()).collect();
        Ok(Report { changes, warnings })
    }

    fn check_request(&self, draft: &Draft, pipelines: &[Compiled], reset: &[String]) -> Result<(), String> {
        for graph in pipelines.iter().map(|pipeline| &pipeline.graph).filter(|_| draft.settings.data_dir.is_none()) {
            if let Some((source, stateful)) =
                (0..graph.nodes.len()).find_map(|index| Some((&graph.nodes[index], state_fed_by_group(graph, index)?)))
            {
                let why = format!(
                    "`{}` commits to a group, but the state of `{stateful}` would not outlast a restart",
                    source.config_name()
                );
                return Err(format!("{why}; set a `data_dir`"));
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
        reset: &[String],
        started: &mut Vec<Arc<Handle>>,
    ) -> Result<Vec<Restaging>, String> {
        let running = self.daemon.pipelines.read().clone();
        let within = |name: &str, why: String| format!("pipeline `{name}`: {why}");
        for (name, pipeline) in &running {
            let mut edits = changed.iter().filter(|new| new.graph.name == *name);
            edits
                .try_for_each(|new| pipeline.pause_changed_loops(&new.graph, &named_in(name, reset)))
                .map_err(|why| within(name, why))?;
            let kept: Vec<_> = node_ids_by_pipeline
                .get(name)
                .into_iter()
                .flat_map(|node_ids| node_ids.ids.values().copied())
                .collect();
            pipeline.empty_all_but(&kept, &named_in(name, reset)).map_err(|why| within(name, why))?;
        }
        // Stores are opened first, so that no running pipeline holds still for that.
        let mut ready = Vec::new();
        for new in changed {
            let (pipeline, stored) = match running.get(&new.graph.name) {
                Some(pipeline) => (pipeline.clone(), Stored::default()),
                None => self
                    .open(&new, &named_in(&new.graph.name, reset))
                    .inspect(|(pipeline, _)| started.push(pipeline.clone()))
                    .map_err(|why| within(&new.graph.name, why))?,
            };
            ready.push((pipeline, new, stored));
        }
        let staging: Vec<_> = ready
            .into_iter()
            .map(|(pipeline, new, stored)| (pipeline.restage(new, stored, named_in(&pipeline.name, reset)), pipeline))
            .collect();
        staging
            .into_iter()
            .map(|(staging, pipeline)| staging.staged().map(|()| staging).map_err(|why| within(&pipeline.name, why)))
            .collect()
    }

    fn open(&self, new: &Compiled, reset: &[String]) -> Result<(Arc<Handle>, Stored), String> {
        let path = self.daemon.settings.read().data_dir.as_ref().map(|folder| file_of(folder, &new.graph.name));
        let store = Store::open(path.as_deref())?;
        let stored = store.load()?;
        for ((_, name), id) in store.node_ids()?.ids.iter().filter(|(key, _)| !new.node_ids.ids.contains_key(key)) {
            let name = written_name(name);
            if reset.iter().any(|reset| reset == name) {
                continue;
            }
            let has_state = stored
                .nodes
                .get(id)
                .and_then(|node| node.state.as_ref()?.1.entries())
                .is_some_and(|entries| !entries.is_empty());
            if has_state && new.graph.nodes.iter().any(|node| node.config_name() == name) {
                return Err(orphaned(name));
            }
            let held = stored.nodes.get(id).map_or(0, |node| {
                node.held.iter().map(|batch| batch.events).sum::<usize>().saturating_sub(node.range.done)
            });
            if held > 0 {
                return Err(stranded(name, held));
            }
        }
        Ok((Handle::spawn(&new.graph.name, store, &self.daemon), stored))
    }
}

fn close_all(pipelines: &[Arc<Handle>]) {
    pipelines.iter().for_each(|pipeline| pipeline.stop(REMOVAL_LIMIT));
    let began = Instant::now();
    while pipelines.iter().any(|pipeline| !pipeline.outcome().closed) && began.elapsed() < 2 * REMOVAL_LIMIT {
        std::thread::sleep(Duration::from_millis(1));
    }
}
