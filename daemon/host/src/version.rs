//! One version of a plugin's file, and where it runs: in the daemon or in a worker.

use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;

use super::image::Image;
use super::library::Library;
use super::manifest::Manifest;
use super::worker::{Launch, Launcher, is_own_program};
use headgate_model::node::Stats;

/// A version keeps one launcher for each set of worker options that nodes use, up to this many.
const MAX_LAUNCHERS: usize = 16;

pub struct Version {
    pub file: PathBuf,
    image: Arc<Image>,
    /// The plugin's name and version, known once it has given its manifest.
    identity: OnceLock<(String, String)>,
    launchers: Mutex<Vec<Arc<Launcher>>>,
    refusal: Mutex<Option<String>>,
}

#[derive(Clone)]
pub(crate) enum Placement {
    InProcess(Arc<Library>),
    Worker(Arc<Launcher>),
}

pub(crate) fn is_python(file: &Path) -> bool {
    file.extension().is_some_and(|extension| extension == "py")
}

impl Version {
    /// Reads the file once. None of the plugin's code runs yet.
    pub fn read(file: &Path) -> Result<Version, String> {
        let image = Image::read(file).map_err(|why| cannot_load(file, &why))?;
        Ok(Version::new(file, Arc::new(image)))
    }

    fn new(file: &Path, image: Arc<Image>) -> Version {
        let (identity, launchers, refusal) = Default::default();
        Version { file: file.into(), image, identity, launchers, refusal }
    }

    pub(crate) fn without_workers(&self) -> Version {
        Version::new(&self.file, self.image.clone())
    }

    pub fn digest(&self) -> &str {
        &self.image.digest
    }

    pub fn name(&self) -> &str {
        self.identity.get().map_or("", |(name, _)| name)
    }

    pub fn version(&self) -> &str {
        self.identity.get().map_or("", |(_, version)| version)
    }

    /// Why the version did not load, without the location of the node that asked for it.
    pub fn refusal(&self) -> Option<String> {
        self.refusal.lock().clone()
    }

    /// Ends the spare workers that are kept to answer `describe` and `check` for this version.
    pub fn retire(&self) {
        self.launchers.lock().clear();
    }

    /// Loads the version in the daemon or in a worker, as the node asks. Past the limit on resident versions, a
    /// worker is always used.
    pub(crate) fn load(&self, is_isolated: bool, launch: Launch) -> Result<(Placement, Manifest), String> {
        let load = || {
            let resident = if is_python(&self.file) {
                None
            } else {
                self.image.check_whole()?;
                let elsewhere = || Launcher::new(&self.file, &self.image, launch.clone()).describe(b"{}").map(drop);
                // A program that embeds the library may have no `headgate` binary for the trial load.
                let try_elsewhere = || if is_own_program() { elsewhere() } else { Ok(()) };
                if is_isolated { None } else { Library::resident(&self.image, try_elsewhere)? }
            };
            let placement = resident.map_or_else(|| Placement::Worker(self.launcher(launch)), Placement::InProcess);
            let manifest = Manifest::parse(&placement.describe(b"{}")?)?;
            self.identity.get_or_init(|| (manifest.name.clone(), manifest.version.clone()));
            Ok((placement, manifest))
        };
        load().map_err(|why: String| self.refusal.lock().insert(cannot_load(&self.file, &why)).clone())
    }

    fn launcher(&self, launch: Launch) -> Arc<Launcher> {
        let mut launchers = self.launchers.lock();
        if let Some(known) = launchers.iter().find(|known| known.launch == launch) {
            return known.clone();
        }
        let surplus = launchers.len().saturating_sub(MAX_LAUNCHERS - 1);
        launchers.drain(..surplus);
        launchers.push_mut(Arc::new(Launcher::new(&self.file, &self.image, launch))).clone()
    }
}

fn cannot_load(file: &Path, why: &str) -> String {
    format!("cannot load the plugin {}: {why}", file.display())
}

impl Placement {
    /// The text of the manifest.
    pub fn describe(&self, options: &[u8]) -> Result<Vec<u8>, String> {
        match self {
            Placement::InProcess(library) => library.describe(options),
            Placement::Worker(launcher) => launcher.describe(options),
        }
    }

    pub fn check(&self, options: &[u8], stats: &Arc<Stats>) -> Result<(), String> {
        match self {
            Placement::InProcess(library) => library.check(options, stats),
            Placement::Worker(launcher) => launcher.check(options),
        }
    }
}
