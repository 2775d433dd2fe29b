//! The `plugin` node type: finds the file that a node names, and makes a kind of the version in it.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::{Value, json};

use super::Library;
use super::operator::{Configured, Instance, Pool};
use crate::node::{Body, Context, Invalid, Kind, Outline, Revision};
use crate::vars::{Binder, Secrets, Tree};

/// Decides which version of each plugin file one compilation uses.
#[derive(Default)]
pub(crate) struct Resolver {
    plugin_dir: Option<PathBuf>,
    /// Files that are not listed here are loaded as they are now, and added.
    versions: Mutex<BTreeMap<PathBuf, Arc<Library>>>,
    /// Every path that was looked at, so that its appearing or changing can be noticed.
    wanted: Mutex<BTreeSet<PathBuf>>,
}

impl Resolver {
    pub fn new(plugin_dir: Option<PathBuf>, versions: BTreeMap<PathBuf, Arc<Library>>) -> Resolver {
        Resolver { plugin_dir, versions: Mutex::new(versions), wanted: Mutex::default() }
    }

    pub fn wanted(&self) -> BTreeSet<PathBuf> {
        self.wanted.lock().clone()
    }

    /// The versions that were used.
    pub fn versions(&self) -> BTreeMap<PathBuf, Arc<Library>> {
        let wanted = self.wanted.lock();
        self.versions
            .lock()
            .iter()
            .filter(|(file, _)| wanted.contains(*file))
            .map(|(file, library)| (file.clone(), library.clone()))
            .collect()
    }

    /// The kind for a node with these options.
    pub fn kind(&self, options: &Tree, folder: &Path, secrets: &Secrets) -> Result<Arc<dyn Kind>, Invalid> {
        let written = options.get("plugin").ok_or_else(|| Invalid::new("", "the option `plugin` is required"))?;
        let mut binder = Binder::new(&|_| None, secrets);
        let Value::String(name) = binder.bind(written, "", &json!({"type": "string", "x-fixed": true})) else {
            return Err(Invalid::new("plugin", binder.problems.first().map_or("", |problem| &problem.message)));
        };
        let (file, library) = self.resolve(&name, folder).map_err(|why| Invalid::new("plugin", why))?;
        Ok(Arc::new(PluginKind { file, library }))
    }

    fn resolve(&self, name: &str, folder: &Path) -> Result<(PathBuf, Arc<Library>), String> {
        let plugin_dir = self.plugin_dir.clone().unwrap_or_else(|| folder.join("plugins"));
        let candidates = match name.contains('/') || name.ends_with(".so") {
            true => vec![folder.join(name).components().collect()],
            false => vec![plugin_dir.join(format!("{name}.so")), plugin_dir.join(format!("lib{name}.so"))],
        };
        self.wanted.lock().extend(candidates.iter().cloned());
        let mut versions = self.versions.lock();
        let found = candidates
            .iter()
            .find(|file| versions.contains_key(*file))
            .or_else(|| candidates.iter().find(|file| file.exists() || candidates.len() == 1));
        let file = found.ok_or_else(|| {
            format!("there is no {name}.so or lib{name}.so in {}; build it, or set `plugin_dir`", plugin_dir.display())
        })?;
        let library = versions.get(file).cloned().map_or_else(|| Library::load(file), Ok)?;
        versions.insert(file.clone(), library.clone());
        Ok((file.clone(), library))
    }
}

struct PluginKind {
    file: PathBuf,
    library: Arc<Library>,
}

/// The plugin's own options as JSON text, without those that have no value yet.
fn own_options(node_options: &Value) -> Vec<u8> {
    let known = node_options["options"].as_object().into_iter().flatten().filter(|(_, value)| !value.is_null());
    known.map(|(name, value)| (name.clone(), value.clone())).collect::<Value>().to_string().into_bytes()
}

/// Points a schema's references at where it now stands in the node's schema.
fn nest_references(schema: &mut Value) {
    match schema {
        Value::Object(members) => members.iter_mut().for_each(|(key, value)| {
            match value.as_str().and_then(|target| target.strip_prefix('#')) {
                Some(target) if key == "$ref" => *value = format!("#/properties/options{target}").into(),
                _ => nest_references(value),
            }
        }),
        Value::Array(items) => items.iter_mut().for_each(nest_references),
        _ => {}
    }
}

impl Kind for PluginKind {
    fn title(&self) -> String {
        let capitalised = |word: &str| {
            word.chars().take(1).flat_map(char::to_uppercase).chain(word.chars().skip(1)).collect::<String>()
        };
        self.library.name.split(['_', '-']).map(capitalised).collect()
    }

    fn revision(&self) -> Option<Revision> {
        let Library { name, version, digest, .. } = &*self.library;
        Some(Revision { file: self.file.clone(), name: name.clone(), version: version.clone(), digest: digest.clone() })
    }

    fn schema(&self) -> Value {
        let mut options = self.library.options_schema.clone();
        nest_references(&mut options);
        // Left out, the options are still checked and given their defaults.
        (options["type"], options["x-implied"]) = ("object".into(), true.into());
        json!({"properties": {"plugin": {"type": "string"}, "isolation": {"enum": ["none"], "x-fixed": true}, "options": options}})
    }

    fn outline(&self, options: &Value) -> Result<Outline, Invalid> {
        self.library
            .describe(&own_options(options))
            .and_then(|manifest| manifest.outline())
            .map_err(|why| Invalid::new("plugin", why))
    }

    fn prepare(&self, options: Value, context: &Context) -> Result<Body, Invalid> {
        let (library, stats, outline) =
            (self.library.clone(), context.stats.clone(), Arc::new(context.outline.clone()));
        let configured = Configured { library, options: own_options(&options).into(), outline, stats };
        let refused = |why| Invalid::new("options", why);
        self.library.check(&configured.options, context.stats).map_err(refused)?;
        Ok(match configured.outline.stateful {
            true => Body::Stateful(Arc::new(configured)),
            false => Body::Stateless(Arc::new(Pool {
                idle: Mutex::new(vec![Instance::create(&configured).map_err(refused)?]),
                configured,
            })),
        })
    }
}
