//! A loaded plugin version. Versions are never unloaded: `dlclose` can crash a Rust library's host later on.
#![allow(unsafe_code)]

use std::os::fd::IntoRawFd;
use std::sync::Arc;

use headgate_plugin::abi;
use libloading::os::unix::{RTLD_LOCAL, RTLD_NOW};
use parking_lot::Mutex;

use super::call::Call;
use super::host::HOST;
use super::image::{Image, seal};
use super::manifest::Manifest;
use super::session::Session;
use headgate_model::node::Stats;

/// Each Rust version can take a pthread key, and the process aborts near 1,024 of those.
const MAX_RESIDENT: usize = 256;

static RESIDENT: Mutex<Vec<Arc<Library>>> = Mutex::new(Vec::new());

pub(crate) struct Library {
    digest: String,
    table: abi::Plugin,
    pub hooks: abi::Operator,
}

impl Library {
    /// The image in this process, or `None` if there is no room for it. Content that is already resident is reused,
    /// and new content must first pass `try_elsewhere`, a trial load in a worker.
    pub fn resident(
        image: &Image,
        try_elsewhere: impl FnOnce() -> Result<(), String>,
    ) -> Result<Option<Arc<Library>>, String> {
        let mut resident = RESIDENT.lock();
        if let Some(known) = resident.iter().find(|library| library.digest == image.digest) {
            return Ok(Some(known.clone()));
        } else if resident.len() >= MAX_RESIDENT {
            return Ok(None);
        }
        try_elsewhere()?;
        let library = Library { digest: image.digest.clone(), ..Library::open(&image.bytes)? };
        Ok(Some(resident.push_mut(Arc::new(library)).clone()))
    }

    pub fn open(bytes: &[u8]) -> Result<Library, String> {
        let sealed = seal(bytes).map_err(|error| format!("cannot seal it in memory: {error}"))?;
        // The descriptor is never closed: the loader would answer a reused path with the old code.
        let path = format!("/proc/self/fd/{}", sealed.into_raw_fd());
        // SAFETY: this runs the library's code, which is as trusted as the daemon's own.
        let library =
            unsafe { libloading::os::unix::Library::open(Some(&path), RTLD_NOW | RTLD_LOCAL) }.map_err(|error| {
                let cause = std::error::Error::source(&error).map_or(error.to_string(), ToString::to_string);
                cause.replace(&format!("{path}: "), "")
            })?;
        let library = std::mem::ManuallyDrop::new(library);
        // SAFETY: the header gives the symbol this type.
        let entry = unsafe {
            library.get::<unsafe extern "C" fn(*const abi::Host) -> *const abi::Plugin>("headgate_plugin_entry")
        };
        let ours = format!("this daemon has plugin ABI {}.{}", abi::MAJOR, abi::MINOR);
        let entry = entry
            .map_err(|_| format!("it does not export `headgate_plugin_entry`, so it is no Headgate plugin; {ours}"))?;
        // SAFETY: the host table is static, and the entry returns null or a table that starts with its size.
        let table: abi::Plugin = unsafe { read_table(entry(&HOST)) }.ok_or("its entry function returned no table")?;
        if table.abi_major != abi::MAJOR || table.abi_minor > abi::MINOR {
            return Err(format!("it needs plugin ABI {}.{}, and {ours}", table.abi_major, table.abi_minor));
        }
        let mut library = Library { digest: String::new(), table, hooks: Default::default() };
        Manifest::parse(&library.describe(b"{}")?)?;
        // SAFETY: as above, for the table that this one points to.
        let hooks = table.as_operator.and_then(|hooks| unsafe { read_table(hooks.as_ptr()) });
        library.hooks = hooks
            .filter(|hooks| hooks.create.is_some() && hooks.process.is_some())
            .ok_or("it lacks the `create` or `process` hook")?;
        if library.hooks.save.is_some() != library.hooks.restore.is_some() {
            return Err("it has only one of the hooks `save` and `restore`".into());
        }
        Ok(library)
    }

    /// The text of the plugin's manifest.
    pub fn describe(&self, options: &[u8]) -> Result<Vec<u8>, String> {
        let describe = self.table.describe.ok_or("it lacks the `describe` hook")?;
        let mut session = Session::new(options, Arc::default(), Vec::new());
        let mut call = Call::new(&mut session);
        // SAFETY: the call is live until the hook returns.
        call.run("describe", |raw| unsafe { describe(raw) })?;
        call.manifest.ok_or_else(|| "its `describe` hook gave no manifest".into())
    }

    pub(crate) fn check(&self, options: &[u8], stats: &Arc<Stats>) -> Result<(), String> {
        let Some(check) = self.table.check else { return Ok(()) };
        // SAFETY: the call is live until the hook returns.
        Call::new(&mut Session::new(options, stats.clone(), Vec::new())).run("check", |raw| unsafe { check(raw) })
    }
}

/// Copies as much of a table as both sides know. The rest stays absent.
///
/// # Safety
/// `table` is null, or starts with its size as a `usize` and is that long. All of `T`'s fields take any bytes.
unsafe fn read_table<T: Default>(table: *const T) -> Option<T> {
    let mut copy = T::default();
    // SAFETY: the caller's promise; whole words only, so that no pointer is copied in part.
    unsafe {
        let size = (*table.cast::<usize>().as_ref()?).min(size_of::<T>()) / size_of::<usize>() * size_of::<usize>();
        std::ptr::copy_nonoverlapping(table.cast::<u8>(), (&raw mut copy).cast(), size);
    }
    Some(copy)
}

// SAFETY: the tables hold only function pointers and a pointer to a constant table.
unsafe impl Send for Library {}
// SAFETY: as above; the header lets `describe`, `check` and `create` run at the same time.
unsafe impl Sync for Library {}
