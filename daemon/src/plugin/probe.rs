//! Tries a library in a child process, where a crash while loading costs the daemon nothing.

use std::fs::File;
use std::io::{Read, Seek};
use std::os::fd::AsFd;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, ExitCode, Stdio};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use super::Library;

pub(crate) const PROBE_COMMAND: &str = "probe-plugin";
const TIME_LIMIT: Duration = Duration::from_secs(10);

static IS_OWN_PROGRAM: AtomicBool = AtomicBool::new(false);

/// Says that this process is the `headgate` binary. Any other program would not know what a child is to do.
pub(crate) fn note_own_program() {
    IS_OWN_PROGRAM.store(true, Relaxed);
}

pub(super) fn probe(sealed: &File) -> Result<(), String> {
    if !IS_OWN_PROGRAM.load(Relaxed) {
        return Ok(());
    }
    let run = || {
        let mut report = File::from(rustix::fs::memfd_create("headgate-probe", rustix::fs::MemfdFlags::CLOEXEC)?);
        // This path still works after an upgrade has replaced the binary.
        let mut command = Command::new("/proc/self/exe");
        command.arg0("headgate").arg(PROBE_COMMAND).env_remove("NOTIFY_SOCKET");
        let mut child = command.stdin(sealed.try_clone()?).stdout(Stdio::null()).stderr(report.try_clone()?).spawn()?;
        let started = Instant::now();
        let status = loop {
            match child.try_wait()? {
                None if started.elapsed() < TIME_LIMIT => std::thread::sleep(Duration::from_millis(1)),
                None => break child.kill().and_then(|()| child.wait()).map(|_| None)?,
                status => break status,
            }
        };
        let mut said = Vec::new();
        report.rewind().and_then(|()| report.take(4_096).read_to_end(&mut said))?;
        Ok::<_, std::io::Error>((status, String::from_utf8_lossy(&said).trim().to_owned()))
    };
    match run().map_err(|error| format!("cannot try it in a child process: {error}"))? {
        (Some(status), said) if status.success() && said.starts_with(PASSED) => Ok(()),
        (Some(status), said) => Err(match status.signal() {
            Some(signal) => format!("it crashed with signal {signal} while loading"),
            None if said.is_empty() => "it ended the process while loading".into(),
            None => said,
        }),
        (None, _) => Err("it did not finish loading within 10 seconds".into()),
    }
}

/// The child's verdict. Its exit status alone would not do, since a library can call `exit(0)`.
const PASSED: &str = "headgate: loaded";

/// The child's side. The sealed library is its standard input.
pub(crate) fn serve_probe() -> ExitCode {
    let sealed = std::io::stdin().as_fd().try_clone_to_owned().map_err(|error| error.to_string());
    let opened = sealed.and_then(|sealed| Library::open(sealed.into(), String::new()));
    // What the library printed would push the verdict out of the part that the parent reads.
    let _ = rustix::fs::ftruncate(std::io::stderr(), 0)
        .and_then(|()| rustix::fs::seek(std::io::stderr(), rustix::fs::SeekFrom::Start(0)));
    eprintln!("{}", opened.as_ref().err().map_or(PASSED, String::as_str));
    if opened.is_ok() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
