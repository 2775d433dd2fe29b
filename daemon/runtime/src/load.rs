//! From paths on the command line to checked graphs, with no side effect but loading plugins.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::Arc;

use crate::outcome::Failure;
use crate::store::{Store, file_of};
use headgate_compiler::compile::{Compiled, Compiler, PreviousVersion, builtins, check_new_tables};
use headgate_compiler::config::{Configuration, Settings, Texts, list_files};
use headgate_compiler::testbed::{self, Test};
use headgate_host::Resolver;
use headgate_model::expr::unknown;
use headgate_model::plan::{Diagnostics, Native, Plan, SourceText};
use headgate_model::vars::{Secrets, Spot};

/// What the command line says about what to run.
pub struct Inputs {
    pub paths: Vec<PathBuf>,
    /// Daemon options, by name.
    pub flags: Vec<(&'static str, String)>,
    pub overrides: BTreeMap<String, String>,
    pub embedded: Option<Embedded>,
    /// For a check on a machine that lacks the secrets.
    pub allows_missing_secrets: bool,
}

/// A pipeline that another program runs. That program's logging, and its life, stay its own.
pub struct Embedded {
    pub text: Arc<SourceText>,
    /// Finds a closure by the identifier that it was registered under.
    pub closures: Box<Closures>,
}

type Closures = dyn Fn(&str) -> Option<Native> + Send;

/// Files that have been read, with any faults found so far.
#[derive(Clone)]
pub(crate) struct Draft {
    pub configuration: Configuration,
    pub settings: Settings,
    pub diagnostics: Diagnostics,
    /// It comes from the history, and not from the files.
    pub is_saved_copy: bool,
}

impl Draft {
    pub fn of_texts(texts: &Texts, settings: Settings) -> Draft {
        let mut diagnostics = Diagnostics::default();
        let configuration = Configuration::of_texts(texts, None, &mut diagnostics);
        Draft { configuration, settings, diagnostics, is_saved_copy: true }
    }
}

pub struct Checked {
    pub settings: Settings,
    pub plans: Vec<Plan>,
    /// One for each plan.
    pub pipelines: Vec<Compiled>,
    /// Only warnings.
    pub diagnostics: Diagnostics,
}

impl Inputs {
    pub(crate) fn draft(&self, configuration: Configuration, mut diagnostics: Diagnostics) -> Result<Draft, Failure> {
        let settings = configuration.settings(&self.flags, &mut diagnostics);
        // A fault in the file's `daemon` section has its place in the diagnostics, and goes first.
        let settings = settings.map_err(|why| {
            if diagnostics.errors() > 0 {
                Failure::Diagnosed(diagnostics.clone())
            } else {
                Failure::Config(format!("error: {why}"))
            }
        })?;
        Ok(Draft { configuration, settings, diagnostics, is_saved_copy: false })
    }

    pub(crate) fn configuration(&self, files: &[PathBuf], diagnostics: &mut Diagnostics) -> Configuration {
        let mut configuration = Configuration::read(files, self.allows_missing_secrets, diagnostics);
        if let Some(Embedded { text, closures }) = &self.embedded {
            configuration.add(text.clone(), diagnostics);
            for function in configuration.plans.iter_mut().flat_map(|plan| &mut plan.functions) {
                function.native = function.body.scalar().and_then(closures);
            }
        }
        configuration
    }

    /// Reads the files for a start, where one that is named must exist and hold something.
    pub(crate) fn read(&self) -> Result<Draft, Failure> {
        let mut diagnostics = Diagnostics::default();
        let configuration = self.configuration(&list_files(&self.paths), &mut diagnostics);
        for text in &configuration.empty {
            if self.paths.contains(&text.path) {
                diagnostics.error(text, Spot::default(), "the file is empty");
            } else {
                diagnostics.warn(text, Spot::default(), "the file is empty");
            }
        }
        self.draft(configuration, diagnostics).inspect(|draft| Secrets::set_not_secret(&draft.settings.not_secret))
    }

    /// `running` gives the past of a pipeline that runs. The others have theirs in the `data_dir`, if anywhere.
    pub(crate) fn compile(
        &self,
        draft: &Draft,
        plugins: &Resolver,
        running: impl Fn(&str) -> Option<PreviousVersion>,
    ) -> Result<Checked, Failure> {
        let (Draft { configuration, settings, .. }, mut diagnostics) = (draft, draft.diagnostics.clone());
        let stored = |name: &str| {
            let store = settings.data_dir.as_ref().map(|folder| Store::inspect(&file_of(folder, name))).transpose()?;
            Ok::<_, String>(PreviousVersion {
                node_ids: store.flatten().map(|store| store.node_ids()).transpose()?.unwrap_or_default(),
                ..PreviousVersion::default()
            })
        };
        let plans = configuration
            .plans
            .iter()
            .map(|plan| Ok((plan, running(&plan.name).map_or_else(|| stored(&plan.name), Ok)?)));
        let compiler = Compiler {
            types: &builtins(),
            overrides: &self.overrides,
            plugins,
            durable: settings.data_dir.is_some(),
            endless: false,
        };
        let pipelines = compiler.compile(plans.collect::<Result<_, String>>().map_err(Failure::Run)?, &mut diagnostics);
        for (plan, new) in configuration.plans.iter().zip(&pipelines) {
            if let Some(old) = running(&plan.name).and_then(|past| past.graph).filter(|_| diagnostics.errors() == 0) {
                check_new_tables(plan, &new.graph, &old, &mut diagnostics);
            }
        }
        match diagnostics.errors() {
            0 => Ok(Checked { settings: settings.clone(), plans: configuration.plans.clone(), pipelines, diagnostics }),
            _ => Err(Failure::Diagnosed(diagnostics)),
        }
    }

    /// Checks a start as far as that can be done without changing anything.
    pub fn check(&self) -> Result<Checked, Failure> {
        let draft = self.read()?;
        let checked = self.check_draft(&draft)?;
        self.prepare_tests(&draft).map(|_| checked)
    }

    /// The files' tests, which nothing that is stored has any bearing on.
    pub fn tests(&self) -> Result<Vec<Test>, Failure> {
        let mut draft = self.read()?;
        draft.settings.data_dir = None;
        self.check_draft(&draft)?;
        self.prepare_tests(&draft)
    }

    fn prepare_tests(&self, draft: &Draft) -> Result<Vec<Test>, Failure> {
        let (plugins, mut diagnostics) =
            (Resolver::new(draft.settings.plugin_dir.clone(), BTreeMap::new()), Diagnostics::default());
        let compiler = Compiler {
            types: &builtins(),
            overrides: &self.overrides,
            plugins: &plugins,
            durable: false,
            endless: true,
        };
        let tests = draft
            .configuration
            .plans
            .iter()
            .flat_map(|plan| testbed::prepare(plan, &compiler, &mut diagnostics))
            .collect();
        if diagnostics.errors() == 0 { Ok(tests) } else { Err(Failure::Diagnosed(diagnostics)) }
    }

    pub(crate) fn check_draft(&self, draft: &Draft) -> Result<Checked, Failure> {
        let checked =
            self.compile(draft, &Resolver::new(draft.settings.plugin_dir.clone(), BTreeMap::new()), |_| None)?;
        let nodes = checked.pipelines.iter().flat_map(|pipeline| &pipeline.graph.nodes);
        let used: BTreeSet<_> = nodes.flat_map(|node| node.unbound.uses.keys().map(String::as_str)).collect();
        match self.overrides.keys().find(|name| !used.contains(name.as_str())) {
            Some(name) => Err(Failure::Config(format!("error: --set: {}", unknown("variable", name, used)))),
            None => Ok(checked),
        }
    }
}
