//! The `plugin` node type: finds the file that a node names, and makes a node type from the version in it.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::manifest::Manifest;
use super::operator::{Configured, Instance, Pool};
use super::version::{Placement, Version, is_python};
use super::worker::{Launch, Remote};
use headgate_model::node::{
    Changelog, Context, Inflow, Invalid, NodeShape, NodeType, Outflow, Revision, Runnable, Size, Span, locate,
    schema_of,
};
use headgate_model::vars::{Binder, Problem, Secrets, Shape, Spot, Tree};

/// Runs an operator from a file that can be replaced while it runs: see [Plugins](plugins.md).
#[derive(Deserialize, JsonSchema)]
pub struct PluginOptions {
    /// A path, or a name that is found in `plugin_dir` as `NAME.so`, `libNAME.so` or `NAME.py`.
    #[schemars(extend("x-fixed" = true))]
    plugin: String,
    /// The plugin's own options. They are checked against its schema, and take variables.
    #[expect(dead_code, reason = "the plugin's schema takes its place")]
    options: Option<serde_json::Map<String, Value>>,
    /// Whether it runs inside the daemon or in a worker process. Python always runs in one.
    #[schemars(extend("x-fixed" = true))]
    isolation: Option<Isolation>,
    /// In a worker, a call that takes longer counts as a crash. Default: 60s.
    #[schemars(extend("x-fixed" = true))]
    timeout: Option<Span>,
    /// The most memory that a worker may allocate. Default: 4GiB.
    #[schemars(extend("x-fixed" = true))]
    max_memory: Option<Size>,
    /// The interpreter of a Python plugin, such as `.venv/bin/python`. Default: `python3`.
    #[schemars(extend("x-fixed" = true))]
    python: Option<String>,
}

#[derive(Clone, Copy, Deserialize, JsonSchema, PartialEq)]
#[serde(rename_all = "lowercase")]
enum Isolation {
    None,
    Process,
}

impl PluginOptions {
    /// Whether the plugin is isolated, and how its worker would be launched.
    fn launch(&self, file: &Path, folder: &Path) -> Result<(bool, Launch), Invalid> {
        let is_isolated = self.isolation == Some(Isolation::Process) || is_python(file);
        let needs_worker = [("timeout", self.timeout.is_some()), ("max_memory", self.max_memory.is_some())];
        if let Some((option, _)) = needs_worker.into_iter().find(|&(_, is_given)| is_given && !is_isolated) {
            return Err(Invalid::new(option, "applies only with `isolation: process`"));
        } else if self.python.is_some() && !is_python(file) {
            return Err(Invalid::new("python", "applies only to a plugin whose file ends in `.py`"));
        } else if self.isolation == Some(Isolation::None) && is_python(file) {
            return Err(Invalid::new("isolation", "a Python plugin always runs in a worker process"));
        } else if self.timeout.is_some_and(|timeout| timeout.0 < Duration::from_millis(1)) {
            return Err(Invalid::new("timeout", "must be at least 1ms"));
        }
        let python = self.python.as_deref().unwrap_or("python3");
        Ok((
            is_isolated,
            Launch {
                python: is_python(file).then(|| if python.contains('/') { folder.join(python) } else { python.into() }),
                timeout: Span::or(self.timeout, Duration::from_secs(60)),
                max_memory: Size::or(self.max_memory, 4 << 30) as u64,
            },
        ))
    }
}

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

    /// The node type for a node with these options.
    pub fn kind(&self, options: &Tree, folder: &Path, secrets: &Secrets) -> Result<Arc<dyn NodeType>, Vec<Problem>> {
        self.plugin_node_type(options, folder, secrets).map(|node_type| Arc::new(node_type) as _)
    }

    pub(crate) fn plugin_node_type(
        &self,
        options: &Tree,
        folder: &Path,
        secrets: &Secrets,
    ) -> Result<PluginNodeType, Vec<Problem>> {
        // The other options are checked once the plugin has given the schema of its own options.
        let schema = schema_of::<PluginOptions>();
        let mut binder = Binder::new(&|_| None, secrets);
        let fixed = options.entries().iter().filter(|entry| schema["properties"][&entry.key].get("x-fixed").is_some());
        let bound = binder.bind(&Tree { spot: options.spot, shape: Shape::Map(fixed.cloned().collect()) }, "", &schema);
        if !binder.problems.is_empty() {
            return Err(binder.problems);
        }
        let load = || {
            let own = PluginOptions::deserialize(bound).map_err(|error| Invalid::new("", error))?;
            let version = self.resolve(&own.plugin, folder).map_err(|why| Invalid::new("plugin", why))?;
            let (is_isolated, launch) = own.launch(&version.file, folder)?;
            let (placement, manifest) =
                version.load(is_isolated || self.isolates_all, launch).map_err(|why| Invalid::new("plugin", why))?;
            Ok(PluginNodeType { version, placement, manifest, spot: options.spot })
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

pub(crate) struct PluginNodeType {
    version: Arc<Version>,
    pub placement: Placement,
    /// The manifest that the plugin gives when it has no options.
    manifest: Manifest,
    spot: Spot,
}

/// The plugin's own options as JSON text, without those that have no value yet.
pub(crate) fn own_options(node_options: &Value) -> Vec<u8> {
    let known = node_options["options"].as_object().into_iter().flatten().filter(|(_, value)| !value.is_null());
    known.map(|(name, value)| (name.clone(), value.clone())).collect::<Value>().to_string().into_bytes()
}

/// Points a schema's references at where it now stands in the node's schema.
fn nest_references(schema: &mut Value) {
    match schema {
        Value::Object(members) => {
            for (key, value) in members {
                match value.as_str().and_then(|target| target.strip_prefix('#')) {
                    Some(target) if key == "$ref" => *value = format!("#/properties/options{target}").into(),
                    _ => nest_references(value),
                }
            }
        }
        Value::Array(items) => {
            for item in items {
                nest_references(item);
            }
        }
        _ => {}
    }
}

impl NodeType for PluginNodeType {
    fn title(&self) -> String {
        let capitalised = |word: &str| {
            word.chars().take(1).flat_map(char::to_uppercase).chain(word.chars().skip(1)).collect::<String>()
        };
        self.manifest.name.split(['_', '-']).map(capitalised).collect()
    }

    fn revision(&self) -> Option<Revision> {
        Some(Revision {
            file: self.version.file.clone(),
            name: self.manifest.name.clone(),
            version: self.manifest.version.clone(),
            digest: self.version.digest().into(),
            is_isolated: matches!(self.placement, Placement::Worker(_)),
        })
    }

    fn schema(&self) -> Value {
        let mut options = self.manifest.options.clone().map_or(json!({"properties": {}}), Value::Object);
        nest_references(&mut options);
        // If the node omits `options`, they are still checked and given their defaults.
        options["type"] = "object".into();
        options["x-implied"] = true.into();
        let mut schema = schema_of::<PluginOptions>();
        schema["properties"]["options"] = options;
        schema
    }

    fn outflow(&self, inflow: &Inflow) -> Option<Result<Outflow, Problem>> {
        if self.manifest.inserts_only && inflow.changelog != Changelog::Inserts {
            let message = format!(
                "the plugin `{}` cannot take a changelog, since what it sends does not keep each row's kind; \
                 handle one event at a time, as a Python `Operator` does, or give the query a window",
                self.manifest.name
            );
            return Some(Err(Problem { spot: self.spot, message }));
        }
        let message =
            format!("the plugin `{}` works on its whole input, and this input never ends", self.manifest.name);
        let outflow = Outflow { changelog: inflow.changelog, creates_rows: true, delay: 0 };
        self.manifest.finite_input.then_some(if inflow.finite {
            Ok(outflow)
        } else {
            Err(Problem { spot: self.spot, message })
        })
    }

    fn shape(&self, options: &Value) -> Result<NodeShape, Invalid> {
        let manifest = self.placement.describe(&own_options(options));
        manifest.and_then(|text| Manifest::parse(&text)?.shape()).map_err(|why| Invalid::new("plugin", why))
    }

    fn prepare(&self, options: Value, context: &Context) -> Result<Runnable, Invalid> {
        let options: Arc<[u8]> = own_options(&options).into();
        let stats = context.stats.clone();
        let shape = Arc::new(context.shape.clone());
        let refused = |why| Invalid::new("options", why);
        self.placement.check(&options, context.stats).map_err(refused)?;
        let configured = match self.placement.clone() {
            Placement::Worker(launcher) => {
                return Ok(Runnable::Stateful(Arc::new(Remote { launcher, options, shape, stats })));
            }
            Placement::InProcess(library) => Configured { library, options, shape, stats },
        };
        if configured.shape.stateful {
            return Ok(Runnable::Stateful(Arc::new(configured)));
        }
        let idle = Mutex::new(vec![Instance::create(&configured).map_err(refused)?]);
        Ok(Runnable::Stateless(Arc::new(Pool { configured, idle })))
    }
}
