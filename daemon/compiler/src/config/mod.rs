//! Reads configuration files into plans and daemon settings.

mod json;
mod parsing;
mod pipeline;
mod reader;
mod script_files;
mod settings;
mod tests_section;
mod texts;
mod toml;
mod yaml;

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{Hash, Hasher};
use std::path::{Path, PathBuf};
use std::sync::Arc;

pub(crate) use parsing::read_text;
use parsing::{SpotFinder, name_no_break_space};
pub use settings::{Access, DaemonOptions, DescriptionStyle, LogFormat, NameStyle, NamedToken, Settings};
pub use texts::Texts;

use headgate_model::plan::{Diagnostics, Plan, SourceText};
use headgate_model::vars::{Piece, Problem, SecretOrigin, Secrets, Shape, Spot, Tree, pieces};

const EXTENSIONS: [&str; 5] = ["yaml", "yml", "toml", "json", "sql"];

/// The files of one run.
#[derive(Clone, Default)]
pub struct Configuration {
    pub plans: Vec<Plan>,
    daemon: Option<DaemonSection>,
    /// The files that are not empty.
    pub texts: Vec<Arc<SourceText>>,
    /// The files that are empty.
    pub empty: Vec<Arc<SourceText>>,
    /// The files that `${file:…}` and `script_file` read.
    pub included: Vec<PathBuf>,
    /// All that was read, whether it is valid or not.
    pub as_read: Texts,
    allows_missing_secrets: bool,
}

#[derive(Clone)]
struct DaemonSection {
    tree: Tree,
    text: Arc<SourceText>,
    folder: PathBuf,
    secrets: Arc<Secrets>,
}

/// The files that these paths name. A folder gives its configuration files, in the order of their names.
pub fn list_files(paths: &[PathBuf]) -> Vec<PathBuf> {
    let is_config = |path: &PathBuf| {
        let hidden = path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."));
        !hidden
            && !path.is_dir()
            && path
                .extension()
                .is_some_and(|extension| EXTENSIONS.iter().any(|known| extension.eq_ignore_ascii_case(known)))
    };
    let expand = |path: &PathBuf| {
        let Ok(entries) = path.read_dir() else { return vec![path.clone()] };
        let mut files: Vec<_> = entries.flatten().map(|entry| entry.path()).filter(is_config).collect();
        files.sort();
        files
    };
    paths.iter().flat_map(expand).collect::<indexmap::IndexSet<_>>().into_iter().collect()
}

fn folder_of(file: &Path) -> PathBuf {
    let parent = file.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."));
    std::path::absolute(parent).unwrap_or_else(|_| parent.into())
}

/// Parses TOML or JSON if the file's name says so, and otherwise YAML.
pub(crate) fn parse(path: &Path, text: &str) -> Result<Tree, Problem> {
    let parsed = match path.extension().unwrap_or_default().to_ascii_lowercase().to_str() {
        _ if text.trim().is_empty() => Ok(Tree::default()),
        Some("toml") => toml::parse(text),
        Some("json") => json::parse(text),
        _ => yaml::parse(text),
    };
    parsed.map_err(|problem| name_no_break_space(problem, text))
}

impl Configuration {
    /// An empty configuration, for a check on a machine that may lack the secrets.
    pub(crate) fn without_secrets() -> Configuration {
        Configuration { allows_missing_secrets: true, ..Configuration::default() }
    }

    pub fn read(files: &[PathBuf], allows_missing_secrets: bool, diagnostics: &mut Diagnostics) -> Configuration {
        let mut configuration = Configuration { allows_missing_secrets, ..Configuration::default() };
        for path in files {
            let source = |text| Arc::new(SourceText { path: path.clone(), text });
            match read_text(path) {
                Ok(text) => configuration.add(source(text), diagnostics),
                Err(why) => diagnostics.error(&source(String::new()), Spot::default(), why),
            }
        }
        configuration
    }

    /// Reads saved files. Their secrets have today's values. With `folder`, the files count as lying there.
    pub fn of_texts(texts: &Texts, folder: Option<&Path>, diagnostics: &mut Diagnostics) -> Configuration {
        let mut configuration = Configuration::default();
        for (path, text) in &texts.files {
            let own_folder = folder_of(path);
            let folder = folder.unwrap_or(&own_folder);
            for (script, text) in &texts.scripts {
                let moved = folder.join(script.strip_prefix(&own_folder).unwrap_or(script));
                configuration.as_read.scripts.insert(moved, text.clone());
            }
            let text = Arc::new(SourceText { path: path.clone(), text: text.clone() });
            configuration.add_in(text, folder.into(), diagnostics);
        }
        configuration
    }

    /// A hash of the files' content, and of the secrets and scripts that they refer to.
    pub fn digest(&self) -> u64 {
        let mut hasher = std::hash::DefaultHasher::new();
        self.texts.iter().map(|text| (&text.path, &text.text)).collect::<BTreeMap<_, _>>().hash(&mut hasher);
        let secrets =
            self.plans.iter().map(|plan| &plan.secrets).chain(self.daemon.iter().map(|daemon| &daemon.secrets));
        secrets.flat_map(|secrets| &secrets.0).collect::<BTreeSet<_>>().hash(&mut hasher);
        let scripts = self.plans.iter().flat_map(|plan| &plan.nodes).filter_map(|node| node.script_file.as_ref());
        for (file, _) in scripts {
            file.text.hash(&mut hasher);
        }
        hasher.finish()
    }

    pub fn add(&mut self, text: Arc<SourceText>, diagnostics: &mut Diagnostics) {
        self.add_in(text.clone(), folder_of(&text.path), diagnostics);
    }

    fn add_in(&mut self, text: Arc<SourceText>, folder: PathBuf, diagnostics: &mut Diagnostics) {
        self.as_read.files.push((folder.join(text.path.file_name().unwrap_or_default()), text.text.clone()));
        let mut functions = Vec::new();
        let parsed = match text.path.extension().unwrap_or_default().to_ascii_lowercase().to_str() {
            Some("sql") if !text.text.trim().is_empty() => {
                let spots = std::cell::RefCell::new(SpotFinder::new(&text.text));
                match headgate_operators::sql::read_file(&text.text, &|offset| spots.borrow_mut().spot(offset)) {
                    Ok((tree, own)) => {
                        functions = own;
                        Ok(tree)
                    }
                    Err(problems) => return diagnostics.problems(&text, problems),
                }
            }
            _ => parse(&text.path, &text.text),
        };
        let tree = match parsed {
            Ok(tree) if tree.shape == Shape::Null || tree.shape == Shape::Map(Vec::new()) => {
                return self.empty.push(text);
            }
            Ok(tree) => tree,
            Err(problem) => return diagnostics.problems(&text, [problem]),
        };
        self.texts.push(text.clone());
        let of_functions = functions
            .iter()
            .flat_map(|function| function.options.iter().map(|option| &option.value).chain([&function.body]));
        let secrets = Arc::new(self.resolve_secrets(of_functions.chain([&tree]), &folder));
        if let Some(section) = tree.get("daemon") {
            match &self.daemon {
                Some(other) => diagnostics.error(
                    &text,
                    section.spot,
                    format!("{} has a `daemon` section too; only one file may", other.text.path.display()),
                ),
                None => {
                    self.daemon = Some(DaemonSection {
                        tree: section.clone(),
                        text: text.clone(),
                        folder: folder.clone(),
                        secrets: secrets.clone(),
                    })
                }
            }
        }
        // A script's YAML file may be in the same folder as the pipelines that use it, and is not a pipeline itself.
        if tree.get("script").is_some() && tree.get("sources").is_none() {
            return;
        }
        let Some(mut plan) = pipeline::read(&tree, &text, folder, secrets, diagnostics) else { return };
        plan.functions = functions;
        self.included.extend(script_files::read(&mut plan, &mut self.as_read.scripts, diagnostics));
        match self.plans.iter().find(|other| other.name == plan.name) {
            Some(other) => {
                let message = format!(
                    "{} is also a pipeline named `{}`; give one of them a `name`",
                    other.text.path.display(),
                    plan.name
                );
                diagnostics.error(&text, tree.get("name").map(|name| name.spot).unwrap_or_default(), message);
            }
            None => self.plans.push(plan),
        }
    }

    /// Resolves every `${…}` reference. A failed lookup becomes an error only when an option uses the reference.
    fn resolve_secrets<'t>(&mut self, trees: impl Iterator<Item = &'t Tree>, folder: &Path) -> Secrets {
        let mut secrets = Secrets::default();
        let mut visit = |text: &str| {
            for piece in pieces(text) {
                let Piece::Secret(reference) = piece else { continue };
                secrets.0.entry(reference.into()).or_insert_with(|| self.resolve(reference, folder));
            }
        };
        for tree in trees {
            tree.each_text(&mut visit);
        }
        if self.allows_missing_secrets {
            secrets.excuse_missing();
        }
        secrets
    }

    fn resolve(&mut self, reference: &str, folder: &Path) -> Result<String, String> {
        let inner = &reference[2..reference.len() - 1];
        let value = if let Some(path) = inner.strip_prefix("file:") {
            self.included.push(folder.join(path));
            read_text(&folder.join(path))?.trim_end_matches(['\r', '\n']).to_owned()
        } else {
            let inner = inner.trim_start_matches("env:");
            let (name, fallback) =
                inner.split_once(":-").map_or((inner, None), |(name, fallback)| (name, Some(fallback)));
            match (std::env::var(name), fallback) {
                (Ok(value), _) if !value.is_empty() || fallback.is_none() => value,
                (Err(std::env::VarError::NotUnicode(_)), _) => {
                    return Err("the environment variable is not UTF-8".into());
                }
                (_, fallback) => {
                    return fallback.map(Into::into).ok_or_else(|| "the environment variable is not set".into());
                }
            }
        };
        if let Some(origin) = SecretOrigin::of(inner, folder) {
            Secrets::hide(reference, &origin, &value);
        }
        Ok(value)
    }
}
