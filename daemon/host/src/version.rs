//! One version of a plugin's file, and where it runs: in the daemon or in a worker.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Once, OnceLock};

use parking_lot::Mutex;

use super::faults;
use super::image::Image;
use super::library::Library;
use super::manifest::{Manifest, Role};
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
    fault_warning: Once,
}

/// Where a node wants its plugin to run.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum RequestedPlacement {
    InProcess,
    Worker,
    Either,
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
        Version { file: file.into(), image, identity, launchers, refusal, fault_warning: Once::new() }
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

    /// Whether the version must stay out of the daemon, although the node has not asked for a worker.
    fn is_unfit_for_daemon(&self, requested: RequestedPlacement) -> bool {
        let Some(note) = faults::find_note(self.digest()) else {
            // Each copy of Go's runtime keeps its threads for good.
            return requested == RequestedPlacement::Either && self.image.is_go();
        };
        self.fault_warning.call_once(|| {
            let (file, note) = (self.file.display(), note.display());
            tracing::warn!(
                "this version of the plugin {file} has crashed or hung the daemon before, so it runs in a \
                worker process; to run it inside the daemon again, delete {note}"
            );
        });
        true
    }

    /// Loads the version in the daemon or in a worker, as the node asks. Past the limit on resident versions, a
    /// worker is always used.
    pub(crate) fn load(&self, requested: RequestedPlacement, launch: Launch) -> Result<(Placement, Manifest), String> {
        let load = || {
            let resident = if is_python(&self.file) {
                None
            } else {
                self.image.check_whole()?;
                let elsewhere = || Launcher::new(&self.file, &self.image, launch.clone()).describe(b"{}").map(drop);
                // A program that embeds the library may have no `headgate` binary for the trial load.
                let try_elsewhere =
                    || if is_own_program() { elsewhere().map(|()| faults::handle_crashes()) } else { Ok(()) };
                let is_isolated = requested == RequestedPlacement::Worker || self.is_unfit_for_daemon(requested);
                if is_isolated { None } else { Library::resident(&self.file, &self.image, try_elsewhere)? }
            };
            let in_worker = || Placement::Worker(self.launcher(launch.clone()));
            let mut placement = resident.map_or_else(in_worker, Placement::InProcess);
            let manifest = Manifest::parse(&placement.describe(b"{}")?)?;
            if manifest.role == Role::Operator && manifest.has("waits") {
                if requested == RequestedPlacement::InProcess {
                    return Err("the plugin waits for other systems (its manifest has `waits`), so it cannot have \
                        `isolation: none`"
                        .into());
                }
                placement = in_worker();
            }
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

    pub fn check(&self, options: &[u8], needs: Option<&str>, stats: &Arc<Stats>) -> Result<(), String> {
        match self {
            Placement::InProcess(library) => library.check(options, needs, stats),
            Placement::Worker(launcher) => launcher.check(options, needs),
        }
    }
}
