//! Compiles a candidate beside the pipeline that runs, with its plugins in workers and with counters of its own.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::daemon::Running;
use crate::node_changes::{ChangeKind, NodeChange, node_changes};
use headgate_compiler::compile::{Compiler, PreviousVersion, builtins};
use headgate_compiler::config::{Configuration, Texts};
use headgate_engine::Graph;
use headgate_host::{Resolver, Version};
use headgate_model::expr::unknown;
use headgate_model::node::stats::Subject;
use headgate_model::plan::{Diagnostics, Plan};

/// What is to be compared with a running pipeline.
#[derive(Default, Deserialize, JsonSchema, Serialize)]
pub struct CandidateFiles {
    /// One pipeline file with its script files. It counts as lying where the running one does. Default: the running one.
    pub configuration: Option<Texts>,
    /// By a plugin's name, the file that takes its place. The daemon reads it.
    #[serde(default)]
    pub plugins: BTreeMap<String, PathBuf>,
}

pub(super) struct CompiledCandidate {
    pub graph: Graph,
    pub changes: Vec<NodeChange>,
    /// The nodes that may do something else with the same input.
    pub changed: BTreeSet<String>,
    pub warnings: Vec<String>,
}

impl Running {
    pub(super) fn compile_candidate(&self, files: &CandidateFiles) -> Result<CompiledCandidate, String> {
        let mut diagnostics = Diagnostics::default();
        let plan = match &files.configuration {
            Some(texts) => {
                let plans = Configuration::of_texts(texts, Some(&self.plan.folder), &mut diagnostics).plans;
                match <[Plan; 1]>::try_from(plans) {
                    _ if diagnostics.errors() > 0 => return Err(diagnostics.to_string()),
                    Ok([plan]) => Plan { name: self.plan.name.clone(), ..plan },
                    Err(_) => return Err("the candidate must be one file with a pipeline".into()),
                }
            }
            None => self.plan.clone(),
        };
        let mut versions = self.versions.clone();
        for (name, file) in &files.plugins {
            let new = Arc::new(Version::read(file)?);
            let replaced = versions.iter_mut().filter(|(path, _)| self.versions[*path].name() == name);
            if replaced.map(|(_, version)| *version = new.clone()).count() == 0 {
                return Err(unknown("plugin", name, self.versions.values().map(|version| version.name())));
            }
        }
        let graph = self.compile(&plan, &versions, &mut diagnostics)?;
        // The running graph itself would differ in where its plugins run.
        let live = self.compile(&self.plan, &self.versions, &mut Diagnostics::default())?;
        let changes = node_changes(Some((&self.plan, &live)), Some((&plan, &graph)));
        let is_only_relinked = |change: &&NodeChange| {
            !change.options.is_empty()
                && change.options.iter().all(|option| option.name.split('.').next() == Some("from"))
        };
        let edited =
            changes.iter().filter(|change| change.change != ChangeKind::Removed).filter(|it| !is_only_relinked(it));
        let is_other = |name: &&str| {
            live.named(name).count() != graph.named(name).count()
                || live.named(name).zip(graph.named(name)).any(|(old, new)| !old.unbound.is_same(&new.unbound))
        };
        let others = graph.nodes.iter().map(|node| node.config_name()).filter(is_other).map(String::from);
        let changed = edited.map(|change| change.node.clone()).chain(others).collect();
        for node in &graph.nodes {
            *node.stats().subject.lock() =
                Subject { pipeline: graph.name.clone(), operator: format!("{} (candidate)", node.name) };
        }
        Ok(CompiledCandidate { graph, changes, changed, warnings: diagnostics.warnings().collect() })
    }

    fn compile(
        &self,
        plan: &Plan,
        versions: &BTreeMap<PathBuf, Arc<Version>>,
        diagnostics: &mut Diagnostics,
    ) -> Result<Graph, String> {
        let plugins = Resolver::isolating(self.settings.plugin_dir.clone(), versions);
        let durable = self.settings.data_dir.is_some();
        let compiler =
            Compiler { types: &builtins(), overrides: &self.overrides, plugins: &plugins, durable, endless: false };
        let past =
            PreviousVersion { node_ids: self.node_ids.clone(), graph: Some(self.graph.clone()), keeps_running: true };
        let compiled = compiler.compile(vec![(plan, past)], diagnostics).pop();
        compiled
            .filter(|_| diagnostics.errors() == 0)
            .map(|compiled| compiled.graph)
            .ok_or_else(|| diagnostics.to_string())
    }
}
