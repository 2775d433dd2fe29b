//! Finds the file that a node names, and makes a node type from the version in it.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;
use serde::Deserialize;

use super::options::{PluginOptions, codec_schema, role_of};
use super::plugin_type::PluginNodeType;
use super::with_codec::WithCodec;
use crate::manifest::Role;
use crate::version::{Placement, RequestedPlacement, Version};
use headgate_model::node::{Invalid, NodeType, locate};
use headgate_model::plan::{self, Plan};
use headgate_model::vars::{Binder, Problem, Secrets, Shape, Tree};

/// Decides which version of each plugin file one compilation uses.
#[derive(Default)]
pub struct Resolver {
    plugin_dir: Option<PathBuf>,
    /// Files that are not listed here are read as they are now, and added.
    versions: Mutex<BTreeMap<PathBuf, Arc<Version>>>,
    /// Every path that was looked at, so that its appearing or changing can be noticed.
    wanted: Mutex<BTreeSet<PathBuf>>,
    isolates_all: bool,
}

impl Resolver {
    pub fn new(plugin_dir: Option<PathBuf>, versions: BTreeMap<PathBuf, Arc<Version>>) -> Resolver {
        Resolver { plugin_dir, versions: Mutex::new(versions), wanted: Mutex::default(), isolates_all: false }
    }

    /// Has every plugin run in a worker, whatever its node says. The workers end when the nodes are dropped.
    pub fn isolating(plugin_dir: Option<PathBuf>, versions: &BTreeMap<PathBuf, Arc<Version>>) -> Resolver {
        let copies = versions.iter().map(|(file, version)| (file.clone(), Arc::new(version.without_workers())));
        Resolver { isolates_all: true, ..Resolver::new(plugin_dir, copies.collect()) }
    }

    pub fn wanted(&self) -> BTreeSet<PathBuf> {
        self.wanted.lock().clone()
    }

    /// The versions that were used.
    pub fn versions(&self) -> BTreeMap<PathBuf, Arc<Version>> {
        let wanted = self.wanted.lock();
        let mut versions = self.versions.lock().clone();
        versions.retain(|file, _| wanted.contains(file));
        versions
    }

    /// The node type for a node with `type: plugin`.
    pub fn kind(&self, role: plan::Role, options: &Tree, plan: &Plan) -> Result<Arc<dyn NodeType>, Vec<Problem>> {
        Ok(Arc::new(self.load_as(role_of(role), options, plan)?))
    }

    /// The same node type, with its codec if `codec` names a plugin.
    pub fn with_codec(
        &self,
        kind: Arc<dyn NodeType>,
        role: plan::Role,
        options: &Tree,
        plan: &Plan,
    ) -> Result<Arc<dyn NodeType>, Vec<Problem>> {
        let Some(codec) = options.get("codec").filter(|codec| matches!(codec.shape, Shape::Map(_))) else {
            return Ok(kind);
        };
        match kind.schema()["properties"].get("codec") {
            Some(schema) if schema.get("x-takes-plugin").is_none() => {
                Err(vec![locate(options, Invalid::new("codec", "a node of this type cannot use a codec plugin"))])
            }
            Some(_) => Ok(Arc::new(WithCodec { inner: kind, codec: self.load_as(Role::Codec, codec, plan)?, role })),
            None => Ok(kind),
        }
    }

    fn load_as(&self, role: Role, options: &Tree, plan: &Plan) -> Result<PluginNodeType, Vec<Problem>> {
        let loaded = self.load(options, &plan.folder, &plan.secrets)?;
        let (name, actual) = (&loaded.manifest.name, loaded.manifest.role);
        let place = match actual {
            _ if actual == role => return Ok(loaded),
            Role::Codec => "a codec, so it goes in `codec: {plugin: …}`".into(),
            Role::Operator => "an operator, so it belongs under `operators`".into(),
            Role::Source | Role::Sink => format!("a {0}, so it belongs under `{0}s`", actual.name()),
        };
        Err(vec![locate(options, Invalid::new("plugin", format!("the plugin `{name}` is {place}")))])
    }

    pub(crate) fn load(
        &self,
        options: &Tree,
        folder: &Path,
        secrets: &Secrets,
    ) -> Result<PluginNodeType, Vec<Problem>> {
        // The other options are checked once the plugin has given the schema of its own options.
        let schema = codec_schema();
        let mut binder = Binder::new(&|_| None, secrets);
        let fixed = options.entries().iter().filter(|entry| schema["properties"][&entry.key].get("x-fixed").is_some());
        let bound = binder.bind(&Tree { spot: options.spot, shape: Shape::Map(fixed.cloned().collect()) }, "", &schema);
        if !binder.problems.is_empty() {
            return Err(binder.problems);
        }
        let load = || {
            let own = PluginOptions::deserialize(bound).map_err(|error| Invalid::new("", error))?;
            let version = self.resolve(&own.plugin, folder).map_err(|why| Invalid::new("plugin", why))?;
            let (requested, launch) = own.launch(&version.file, folder)?;
            let (timeout, requested) =
                (launch.timeout, if self.isolates_all { RequestedPlacement::Worker } else { requested });
            let (placement, manifest) = version.load(requested, launch).map_err(|why| Invalid::new("plugin", why))?;
            if let Placement::InProcess(_) = placement {
                own.check_without_worker(manifest.role)?;
            }
            let has_watermark = options.get("watermark").is_some();
            Ok(PluginNodeType { version, placement, manifest, timeout, has_watermark, spot: options.spot })
        };
        load().map_err(|invalid| vec![locate(options, invalid)])
    }

    fn resolve(&self, name: &str, folder: &Path) -> Result<Arc<Version>, String> {
        let plugin_dir = self.plugin_dir.clone().unwrap_or_else(|| folder.join("plugins"));
        let candidates = if name.contains('/') || name.ends_with(".so") || name.ends_with(".py") {
            vec![folder.join(name).components().collect()]
        } else {
            [format!("{name}.so"), format!("lib{name}.so"), format!("{name}.py")]
                .map(|file| plugin_dir.join(file))
                .into()
        };
        self.wanted.lock().extend(candidates.iter().cloned());
        let mut versions = self.versions.lock();
        if let Some(known) = candidates.iter().find_map(|file| versions.get(file)) {
            return Ok(known.clone());
        }
        let file = candidates.iter().find(|file| file.exists() || candidates.len() == 1).ok_or_else(|| {
            format!(
                "there is no {name}.so, lib{name}.so or {name}.py in {}; build it, or set `plugin_dir`",
                plugin_dir.display()
            )
        })?;
        Ok(versions.entry(file.clone()).or_insert(Arc::new(Version::read(file)?)).clone())
    }
}
