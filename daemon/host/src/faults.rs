//! Names a plugin that crashes or hangs inside the daemon, and notes its version so that the next start isolates it.
//!
//! The note is an empty file in the `data_dir`, which has the version's digest in its name.
#![allow(unsafe_code)]

use std::cell::Cell;
use std::ffi::{CString, c_int, c_void};
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Once, OnceLock};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rustix::fs::{AtFlags, Mode, OFlags};

use headgate_model::node::Stats;
use headgate_model::node::stats::node_log;

const SIGNALS: [c_int; 5] = [libc::SIGSEGV, libc::SIGBUS, libc::SIGILL, libc::SIGFPE, libc::SIGABRT];
const CHECK_INTERVAL: Duration = Duration::from_millis(500);

static FOLDER: OnceLock<(PathBuf, OwnedFd)> = OnceLock::new();
static EARLIER_HANDLERS: OnceLock<[libc::sigaction; SIGNALS.len()]> = OnceLock::new();
static CALLS: Mutex<Vec<Arc<RunningCall>>> = Mutex::new(Vec::new());

thread_local! {
    /// The version whose hook this thread is in.
    static CALLED: Cell<*const Identity> = const { Cell::new(std::ptr::null()) };
}

/// All that the signal handler needs to know of a version, since it cannot allocate.
pub(crate) struct Identity {
    description: String,
    note: CString,
}

struct RunningCall {
    identity: Arc<Identity>,
    stats: Arc<Stats>,
    hook: &'static str,
    began: Instant,
    limit: Duration,
    has_hung: OnceLock<()>,
}

fn note_name(digest: &str) -> String {
    format!("plugin-fault-{digest}")
}

/// Sets the folder for the notes, which is the `data_dir`.
pub fn note_faults_in(folder: &Path) {
    if let Ok(opened) = rustix::fs::open(folder, OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty()) {
        let _ = FOLDER.set((folder.into(), opened));
    }
}

/// The note which says that this version has crashed or hung in an earlier run.
pub(crate) fn find_note(digest: &str) -> Option<PathBuf> {
    Some(FOLDER.get()?.0.join(note_name(digest))).filter(|note| note.exists())
}

impl Identity {
    pub fn new(name: &str, version: &str, digest: &str) -> Arc<Identity> {
        let note = CString::new(note_name(digest)).unwrap_or_default();
        Arc::new(Identity { description: format!("version {version} of the plugin `{name}`"), note })
    }

    /// Returns whether there is a folder for it. This is safe in a signal handler.
    fn write_note(&self) -> bool {
        let flags = libc::O_CREAT | libc::O_WRONLY | libc::O_CLOEXEC;
        // SAFETY: the descriptor is open for good, and the name ends in a zero.
        let create = |(_, folder): &(_, OwnedFd)| unsafe {
            let note = libc::openat(folder.as_raw_fd(), self.note.as_ptr(), flags, 0o600);
            note >= 0 && libc::close(note) == 0
        };
        FOLDER.get().is_some_and(create)
    }

    /// Runs one of the version's hooks, which counts as hung once it has taken `limit`.
    pub fn watch<T>(
        self: &Arc<Self>,
        hook: &'static str,
        stats: &Arc<Stats>,
        limit: Duration,
        work: impl FnOnce() -> T,
    ) -> T {
        static WATCHDOG: Once = Once::new();
        WATCHDOG.call_once(|| _ = std::thread::Builder::new().name("plugin watchdog".into()).spawn(look_for_hangs));
        let (identity, stats, began) = (self.clone(), stats.clone(), Instant::now());
        let call = Arc::new(RunningCall { identity, stats, hook, began, limit, has_hung: OnceLock::new() });
        CALLS.lock().push(call.clone());
        CALLED.set(Arc::as_ptr(self));
        let result = work();
        CALLED.set(std::ptr::null());
        CALLS.lock().retain(|other| !Arc::ptr_eq(other, &call));
        if call.has_hung.get().is_some() {
            call.stats.set_hang(None);
            node_log!(
                info,
                call.stats,
                "{} has returned from its `{hook}` hook, and no longer \
                hangs",
                self.description
            );
            if let Some((_, folder)) = FOLDER.get() {
                let _ = rustix::fs::unlinkat(folder, &*self.note, AtFlags::empty());
            }
        }
        result
    }
}

fn look_for_hangs() {
    loop {
        std::thread::sleep(CHECK_INTERVAL);
        for call in CALLS.lock().iter().filter(|call| call.began.elapsed() >= call.limit) {
            let (plugin, seconds) = (&call.identity.description, call.began.elapsed().as_secs());
            let hang = format!(
                "{plugin} has been in its `{}` hook for {seconds}s, and only a restart can end that call; `isolation: process` avoids this",
                call.hook
            );
            if call.has_hung.set(()).is_ok() {
                call.identity.write_note();
                node_log!(error, call.stats, "{hang}");
            }
            call.stats.set_hang(Some(hang));
        }
    }
}

/// Call this before a plugin is loaded, so that a handler which the plugin installs comes first.
pub(crate) fn handle_crashes() {
    // SAFETY: all zeros are a valid `sigaction`, and the handler is of the kind that `SA_SIGINFO` asks for.
    EARLIER_HANDLERS.get_or_init(|| unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        action.sa_sigaction = on_crash as *const () as usize;
        action.sa_flags = libc::SA_SIGINFO | libc::SA_ONSTACK;
        SIGNALS.map(|signal| {
            let mut earlier = std::mem::zeroed();
            libc::sigaction(signal, &action, &mut earlier);
            earlier
        })
    });
}

extern "C" fn on_crash(signal: c_int, about: *mut libc::siginfo_t, _: *mut c_void) {
    // SAFETY: the pointer is set only while `watch` borrows the identity. Only calls that are safe in a handler are made.
    unsafe {
        if let Some(identity) = CALLED.replace(std::ptr::null()).as_ref() {
            let outlook = if identity.write_note() {
                " has crashed the daemon; the next start runs this version in a worker\n"
            } else {
                " has crashed the daemon; run it with `isolation: process`\n"
            };
            for text in ["ERROR ", &identity.description, outlook] {
                libc::write(libc::STDERR_FILENO, text.as_ptr().cast(), text.len());
            }
        }
        let earlier = EARLIER_HANDLERS.get().zip(SIGNALS.iter().position(|&known| known == signal));
        libc::sigaction(signal, &earlier.map_or(std::mem::zeroed(), |(all, place)| all[place]), std::ptr::null_mut());
        // A fault of the processor comes again by itself, and a signal that was sent does not.
        if (*about).si_code <= 0 {
            libc::raise(signal);
        }
    }
}
