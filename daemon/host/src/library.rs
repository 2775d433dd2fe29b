//! A loaded plugin version. Versions are never unloaded: `dlclose` can crash a Rust library's host later on.
#![allow(unsafe_code)]

use std::os::fd::IntoRawFd;
use std::path::Path;
use std::sync::Arc;

use headgate_plugin::abi;
use libloading::os::unix::{RTLD_LOCAL, RTLD_NOW};
use parking_lot::Mutex;

use super::call::Call;
use super::faults::Identity;
use super::host::HOST;
use super::image::{Image, seal};
use super::manifest::{Manifest, Role};
use super::origin;
use super::session::Session;
use headgate_model::node::Stats;

/// Each Rust version can take a pthread key, and the process aborts near 1,024 of those.
const MAX_RESIDENT: usize = 256;

static RESIDENT: Mutex<Vec<Arc<Library>>> = Mutex::new(Vec::new());

pub(crate) struct Library {
    digest: String,
    table: abi::Plugin,
    pub role: Role,
    /// `None` in a worker, whose faults the daemon sees for itself.
    pub identity: Option<Arc<Identity>>,
    /// Only the table of the plugin's role has hooks.
    pub operator: abi::Operator,
    pub source: abi::Source,
    pub sink: abi::Sink,
    pub codec: abi::Codec,
}

impl Library {
    /// The image in this process, or `None` if there is no room for it. Content that is already resident is reused,
    /// and new content must first pass `try_elsewhere`, a trial load in a worker.
    pub fn resident(
        file: &Path,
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
        let library = Library::open(file, &image.bytes)?;
        let Manifest { name, version, .. } = Manifest::parse(&library.describe(b"{}")?)?;
        let identity = Some(Identity::new(&name, &version, &image.digest));
        let library = Library { digest: image.digest.clone(), identity, ..library };
        Ok(Some(resident.push_mut(Arc::new(library)).clone()))
    }

    pub fn open(file: &Path, bytes: &[u8]) -> Result<Library, String> {
        let sealed = seal(bytes).map_err(|error| format!("cannot seal it in memory: {error}"))?;
        // The descriptor is never closed: the loader would answer a reused path with the old code.
        let path = format!("/proc/self/fd/{}", sealed.into_raw_fd());
        let linked = origin::is_used_by(bytes).then(|| origin::beside(file, path.as_ref()).ok()).flatten();
        let path = linked.as_ref().map_or(path, |(_, link)| link.to_string_lossy().into());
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
        let (digest, role, identity, operator, source, sink, codec) = Default::default();
        let mut library = Library { digest, table, role, identity, operator, source, sink, codec };
        library.role = Manifest::parse(&library.describe(b"{}")?)?.role;
        // SAFETY: as above, for the tables that this one points to.
        unsafe {
            match library.role {
                Role::Operator => library.operator = read_hooks(table.as_operator),
                Role::Source => library.source = read_hooks(table.as_source),
                Role::Sink => library.sink = read_hooks(table.as_sink),
                Role::Codec => library.codec = read_hooks(table.as_codec),
            }
        }
        library.check_hooks().map(|()| library)
    }

    pub fn lifetime_hooks(&self) -> (Option<abi::CreateHook>, Option<abi::DestroyHook>) {
        match self.role {
            Role::Operator => (self.operator.create, self.operator.destroy),
            Role::Source => (self.source.create, self.source.destroy),
            Role::Sink => (self.sink.create, self.sink.destroy),
            Role::Codec => (self.codec.create, self.codec.destroy),
        }
    }

    fn check_hooks(&self) -> Result<(), String> {
        let (main_hook, has_it) = match self.role {
            Role::Operator => ("process", self.operator.process.is_some()),
            Role::Source => ("poll", self.source.poll.is_some()),
            Role::Sink => ("send", self.sink.send.is_some()),
            Role::Codec => ("decode", self.codec.decode.or(self.codec.encode).is_some()),
        };
        if self.lifetime_hooks().0.is_none() || !has_it {
            return Err(format!("it lacks the `create` or `{main_hook}` hook"));
        } else if self.operator.save.is_some() != self.operator.restore.is_some() {
            return Err("it has only one of the hooks `save` and `restore`".into());
        }
        Ok(())
    }

    /// The text of the plugin's manifest.
    pub fn describe(&self, options: &[u8]) -> Result<Vec<u8>, String> {
        let describe = self.table.describe.ok_or("it lacks the `describe` hook")?;
        let mut session = Session::new(self.identity.clone(), options, Arc::default());
        let mut call = Call::new(&mut session);
        // SAFETY: the call is live until the hook returns.
        call.run("describe", |raw| unsafe { describe(raw) })?;
        call.manifest.ok_or_else(|| "its `describe` hook gave no manifest".into())
    }

    /// `needs` names an optional hook that the node cannot do without.
    pub(crate) fn check(&self, options: &[u8], needs: Option<&str>, stats: &Arc<Stats>) -> Result<(), String> {
        let optional = [
            ("decode", self.codec.decode.is_some()),
            ("encode", self.codec.encode.is_some()),
            ("recover", self.sink.recover.is_some()),
        ];
        if let Some(hook) = needs.filter(|&hook| optional.contains(&(hook, false))) {
            return Err(format!("the plugin has no `{hook}` hook, which this node needs"));
        }
        let Some(check) = self.table.check else { return Ok(()) };
        // SAFETY: the call is live until the hook returns.
        Call::new(&mut Session::new(self.identity.clone(), options, stats.clone()))
            .run("check", |raw| unsafe { check(raw) })
    }
}

/// # Safety
/// As [`read_table`].
unsafe fn read_hooks<T: Default>(table: Option<std::ptr::NonNull<T>>) -> T {
    // SAFETY: the caller's promise.
    table.and_then(|table| unsafe { read_table(table.as_ptr()) }).unwrap_or_default()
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
