//! One worker process: starting it, asking it within a time limit, passing on what it prints, and ending it.

use std::io::{self, BufRead, BufReader, ErrorKind, IoSlice, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::PathBuf;
use std::process::{Child, Command};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, LazyLock, mpsc};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rustix::process::{Pid, Resource, Rlimit, Signal};

use super::protocol::{Reply, Request, read_frame, write_frame};
use crate::metadata;
use headgate_data::event::{Batch, Path};
use headgate_model::node::Stats;
use headgate_model::node::stats::node_log;

pub const WORKER_COMMAND: &str = "plugin-worker";
/// How often a wait looks at its deadline.
const POLL_INTERVAL: Duration = Duration::from_millis(50);
/// How long a worker gets to destroy its instance and exit.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(1);
const MAX_LOG_LINES: usize = 100;
const LOG_WINDOW: Duration = Duration::from_secs(10);
const MAX_LINE_LENGTH: u64 = 4 << 10;

/// Reads the SDK's modules from the socket, so that the daemon's own copy runs whatever is installed.
const PYTHON_START: &str = "import json, os, sys, types
sys.path[:] = filter(None, sys.path)
link = os.fdopen(os.dup(0), 'rb')
for name, source in json.loads(link.readline()):
    module = sys.modules[name] = types.ModuleType(name)
    module.__path__, module.__package__ = [], 'headgate_plugin'
    exec(compile(source, f'<{name}>', 'exec'), module.__dict__)
module.serve(link)";

static IS_OWN_PROGRAM: AtomicBool = AtomicBool::new(false);

/// Says that this process is the `headgate` binary. Any other program would not know what a worker is to do.
pub fn set_own_program() {
    IS_OWN_PROGRAM.store(true, Relaxed);
}

pub(crate) fn is_own_program() -> bool {
    IS_OWN_PROGRAM.load(Relaxed)
}

fn own_program() -> PathBuf {
    // The link still works after an upgrade has replaced the binary, but under valgrind it leads to valgrind.
    let present =
        || std::env::current_exe().ok().filter(|path| path.exists()).unwrap_or_else(|| "/proc/self/exe".into());
    if is_own_program() { present() } else { "headgate".into() }
}

pub(super) fn in_background(name: &str, work: impl FnOnce() + Send + 'static) -> io::Result<()> {
    std::thread::Builder::new().name(name.into()).spawn(work).map(drop)
}

/// A worker is killed when the thread that started it ends, so all are started by one thread that never ends.
fn spawn(command: Command) -> io::Result<Child> {
    type SpawnRequest = (Command, mpsc::Sender<io::Result<Child>>);
    static REQUESTS: LazyLock<mpsc::Sender<SpawnRequest>> = LazyLock::new(|| {
        let (sender, requests) = mpsc::channel::<SpawnRequest>();
        let _ = in_background("spawner", || {
            for (mut command, reply) in requests {
                let _ = reply.send(command.spawn());
            }
        });
        sender
    });
    let (reply, child) = mpsc::channel();
    let _ = REQUESTS.send((command, reply));
    child.recv().map_err(io::Error::other)?
}

/// How a worker is started, and its limits.
#[derive(Clone, PartialEq)]
pub(crate) struct Launch {
    /// The interpreter, for a Python plugin.
    pub python: Option<PathBuf>,
    pub timeout: Duration,
    pub max_memory: u64,
}

/// What a worker has answered.
pub(crate) struct Answer {
    pub reply: Reply,
    pub bytes: Vec<u8>,
    /// The changes to a source's map.
    pub changes: Vec<u8>,
    pub paths: Arc<Vec<Path>>,
}

pub(crate) struct Worker {
    child: Option<Child>,
    socket: UnixStream,
    paths: Arc<Vec<Path>>,
    printed: Arc<WorkerOutput>,
}

#[derive(Default)]
struct WorkerOutput {
    /// Whose log the lines go to.
    owner: Mutex<Option<Arc<Stats>>>,
    last_line: Mutex<String>,
}

impl WorkerOutput {
    fn forward_to_log(&self, output: impl Read) {
        let mut output = BufReader::new(output);
        let mut line = Vec::new();
        let mut since = Instant::now();
        let mut seen = 0;
        while output.by_ref().take(MAX_LINE_LENGTH).read_until(b'\n', &mut line).is_ok_and(|read| read > 0) {
            if since.elapsed() > LOG_WINDOW {
                since = Instant::now();
                seen = 0;
            }
            let text = String::from_utf8_lossy(line.trim_ascii_end());
            seen += 1;
            match (&*self.owner.lock(), seen) {
                (Some(stats), ..=MAX_LOG_LINES) => node_log!(info, stats, "{text}"),
                (Some(stats), _) if seen == MAX_LOG_LINES + 1 => {
                    node_log!(warn, stats, "the plugin prints over 100 lines in 10 seconds; the rest are left out")
                }
                _ => {}
            }
            *self.last_line.lock() = text.into_owned();
            line.clear();
        }
    }
}

/// The worker's socket, with the deadline of one call.
struct TimedSocket<'a> {
    socket: &'a UnixStream,
    deadline: Instant,
    is_cancelled: &'a dyn Fn() -> bool,
}

impl TimedSocket<'_> {
    fn attempt(&mut self, mut work: impl FnMut(&UnixStream) -> io::Result<usize>) -> io::Result<usize> {
        while Instant::now() < self.deadline && !(self.is_cancelled)() {
            match work(self.socket) {
                Err(error) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => {}
                done => return done,
            }
        }
        Err(ErrorKind::TimedOut.into())
    }
}

impl Read for TimedSocket<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.attempt(|mut socket| socket.read(buffer))
    }
}

impl Write for TimedSocket<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.write_vectored(&[IoSlice::new(bytes)])
    }

    fn write_vectored(&mut self, slices: &[IoSlice]) -> io::Result<usize> {
        self.attempt(|mut socket| socket.write_vectored(slices))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Worker {
    pub fn start(launch: &Launch) -> Result<Worker, String> {
        let program = launch.python.clone().unwrap_or_else(own_program);
        let start = || {
            let (socket, theirs) = UnixStream::pair()?;
            let (output, input) = io::pipe()?;
            let mut command = Command::new(&program);
            match launch.python {
                Some(_) => command.args(["-u", "-B", "-c", PYTHON_START]),
                None => command.arg0("headgate").arg(WORKER_COMMAND),
            };
            // The worker gets its own process group, so Ctrl-C reaches only the daemon, which needs the worker to
            // drain.
            command.process_group(0).env_remove("NOTIFY_SOCKET").env_remove("HEADGATE_TOKEN");
            command.stdin(OwnedFd::from(theirs)).stdout(input.try_clone()?).stderr(input);
            let child = spawn(command)?;
            let printed = Arc::<WorkerOutput>::default();
            let pid = Pid::from_child(&child);
            let reader = printed.clone();
            let worker = Worker { child: Some(child), socket, paths: Arc::default(), printed };
            // These limits come in time, since the plugin's code has not been sent to the worker yet.
            let limit = rustix::process::getrlimit(Resource::Data)
                .maximum
                .map_or(launch.max_memory, |own| own.min(launch.max_memory));
            rustix::process::prlimit(Some(pid), Resource::Data, Rlimit { current: Some(limit), maximum: Some(limit) })?;
            let _ = std::fs::write(format!("/proc/{pid}/oom_score_adj"), "1000");
            let _ = rustix::net::sockopt::set_socket_send_buffer_size(&worker.socket, 1 << 20);
            worker
                .socket
                .set_read_timeout(Some(POLL_INTERVAL))
                .and(worker.socket.set_write_timeout(Some(POLL_INTERVAL)))?;
            in_background("worker output", move || reader.forward_to_log(output))?;
            if launch.python.is_some() {
                // If the worker has already failed, the first request reports why.
                let _ = (&worker.socket).write_all(
                    format!("{}\n", serde_json::json!(Vec::from_iter(headgate_plugin::sources::python_worker())))
                        .as_bytes(),
                );
            }
            Ok(worker)
        };
        start().map_err(|error: io::Error| format!("cannot start {}: {error}", program.display()))
    }

    pub fn log_for(&self, stats: &Arc<Stats>) {
        *self.printed.owner.lock() = Some(stats.clone());
    }

    /// Sends a request and waits for the answer. An error says how the worker died, and it cannot be used again.
    pub fn ask(
        &mut self,
        request: &Request,
        parts: [&[u8]; 2],
        timeout: Duration,
        is_cancelled: &dyn Fn() -> bool,
    ) -> Result<Answer, String> {
        self.ask_about(None, request, parts, timeout, is_cancelled)
    }

    /// Like [`Worker::ask`], for a request during which the worker may want the metadata of a batch.
    pub fn ask_about(
        &mut self,
        batch: Option<&Batch>,
        request: &Request,
        parts: [&[u8]; 2],
        timeout: Duration,
        is_cancelled: &dyn Fn() -> bool,
    ) -> Result<Answer, String> {
        self.printed.last_line.lock().clear();
        let mut link = TimedSocket { socket: &self.socket, deadline: Instant::now() + timeout, is_cancelled };
        let exchanged = write_frame(&mut link, request, parts).and_then(|()| {
            loop {
                let (reply, parts) = read_frame::<Reply>(&mut link)?;
                let Some(path) = &reply.wants_metadata else { return Ok((reply, parts)) };
                let lines = batch.map(|batch| metadata::column(batch, path)).unwrap_or_default();
                write_frame(&mut link, &Request::Metadata, [&lines, &[]])?;
            }
        });
        let answer = exchanged.and_then(|(mut reply, [bytes, changes])| {
            if let Some(paths) = reply.paths.take() {
                let paths = paths.iter().map(|path| Path::parse(path)).collect::<Result<_, _>>();
                self.paths = Arc::new(paths.map_err(|why| io::Error::new(ErrorKind::InvalidData, why))?);
            }
            Ok(Answer { reply, bytes, changes, paths: self.paths.clone() })
        });
        answer.map_err(|error| self.explain_failure(&error, timeout)).map_err(|why| {
            if is_cancelled() {
                "the call was cancelled before the worker had \
                answered"
                    .into()
            } else {
                why
            }
        })
    }

    fn explain_failure(&mut self, error: &io::Error, timeout: Duration) -> String {
        let has_hung_up =
            matches!(error.kind(), ErrorKind::UnexpectedEof | ErrorKind::BrokenPipe | ErrorKind::ConnectionReset);
        let status =
            self.child.take().and_then(|child| end(child, if has_hung_up { CLOSE_TIMEOUT } else { Duration::ZERO }));
        let how =
            match (error.kind(), status.and_then(|status| status.signal()), status.and_then(|status| status.code())) {
                (ErrorKind::TimedOut, ..) => {
                    return format!("it did not answer within {}", humantime::format_duration(timeout));
                }
                _ if !has_hung_up => return format!("talking to it failed: {error}"),
                (_, Some(signal), _) => format!("it crashed with signal {signal}"),
                (.., code) => format!("it ended its process with status {}", code.unwrap_or(-1)),
            };
        // The worker's last line of output may still be in the pipe.
        let began = Instant::now();
        while Arc::strong_count(&self.printed) > 1 && began.elapsed() < POLL_INTERVAL {
            std::thread::sleep(Duration::from_micros(200));
        }
        let said = self.printed.last_line.lock();
        if said.is_empty() { how } else { format!("{how}, after printing: {said}") }
    }
}

/// Waits up to `timeout` for the child to exit, and then kills it and whatever it has started.
fn end(mut child: Child, timeout: Duration) -> Option<std::process::ExitStatus> {
    use rustix::process::{WaitId, WaitIdOptions, waitid};
    let pid = Pid::from_child(&child);
    let began = Instant::now();
    // The child is not reaped here, so its process id cannot be reused before the kill.
    let is_running = || {
        matches!(
            waitid(WaitId::Pid(pid), WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT),
            Ok(None)
        )
    };
    while is_running() && began.elapsed() < timeout {
        std::thread::sleep(Duration::from_micros(500));
    }
    let _ = rustix::process::kill_process_group(pid, Signal::KILL);
    let _ = child.kill();
    child.wait().ok()
}

/// Each worker that has been told to exit holds a clone, so the reference count tells how many are left.
static EXITING: LazyLock<Arc<()>> = LazyLock::new(Arc::default);

/// Waits for exiting workers, which the daemon's exit would kill before they have destroyed their instances.
pub fn wait_for_workers() {
    let began = Instant::now();
    while Arc::strong_count(&EXITING) > 1 && began.elapsed() < 2 * CLOSE_TIMEOUT {
        std::thread::sleep(Duration::from_micros(500));
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        let _ = self.socket.shutdown(std::net::Shutdown::Both);
        let exiting = EXITING.clone();
        if let Some(child) = self.child.take() {
            let _ = in_background("worker end", move || {
                end(child, CLOSE_TIMEOUT);
                drop(exiting);
            });
        }
    }
}
