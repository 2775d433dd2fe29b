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
use headgate_data::event::Path;
use headgate_model::node::Stats;
use headgate_model::node::stats::node_log;

pub const WORKER_COMMAND: &str = "plugin-worker";
/// How often a wait looks at its deadline.
const POLL_INTERVAL: Duration = Duration::from_millis(50);
/// For a worker to destroy its instance and leave.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(1);
const LINES: usize = 100;
const PER: Duration = Duration::from_secs(10);
const LONGEST_LINE: u64 = 4 << 10;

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
pub fn note_own_program() {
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

/// A worker is killed when the thread that started it ends, so all are started by one that lasts.
fn spawn(command: Command) -> io::Result<Child> {
    type Order = (Command, mpsc::Sender<io::Result<Child>>);
    static ORDERS: LazyLock<mpsc::Sender<Order>> = LazyLock::new(|| {
        let (sender, orders) = mpsc::channel::<Order>();
        let _ = in_background("spawner", || {
            for (mut command, reply) in orders {
                let _ = reply.send(command.spawn());
            }
        });
        sender
    });
    let (reply, child) = mpsc::channel();
    let _ = ORDERS.send((command, reply));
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
pub(super) struct Answer {
    pub reply: Reply,
    pub bytes: Vec<u8>,
    pub paths: Arc<Vec<Path>>,
}

pub(super) struct Worker {
    child: Option<Child>,
    socket: UnixStream,
    paths: Arc<Vec<Path>>,
    printed: Arc<Printed>,
}

#[derive(Default)]
struct Printed {
    /// Whose log the lines go to.
    owner: Mutex<Option<Arc<Stats>>>,
    last_line: Mutex<String>,
}

impl Printed {
    fn pass_on(&self, output: impl Read) {
        let mut output = BufReader::new(output);
        let mut line = Vec::new();
        let mut since = Instant::now();
        let mut seen = 0;
        while output.by_ref().take(LONGEST_LINE).read_until(b'\n', &mut line).is_ok_and(|read| read > 0) {
            if since.elapsed() > PER {
                since = Instant::now();
                seen = 0;
            }
            let text = String::from_utf8_lossy(line.trim_ascii_end());
            seen += 1;
            match (&*self.owner.lock(), seen) {
                (Some(stats), ..=LINES) => node_log!(info, stats, "{text}"),
                (Some(stats), _) if seen == LINES + 1 => {
                    node_log!(warn, stats, "the plugin prints over 100 lines in 10 seconds; the rest are left out")
                }
                _ => {}
            }
            *self.last_line.lock() = text.into_owned();
            line.clear();
        }
    }
}

/// The socket, for as long as one call may take.
struct Timed<'a> {
    socket: &'a UnixStream,
    deadline: Instant,
    is_cancelled: &'a dyn Fn() -> bool,
}

impl Timed<'_> {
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

impl Read for Timed<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.attempt(|mut socket| socket.read(buffer))
    }
}

impl Write for Timed<'_> {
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
            // In a group of its own, Ctrl-C reaches only the daemon, which still needs it to drain.
            command.process_group(0).env_remove("NOTIFY_SOCKET").env_remove("HEADGATE_TOKEN");
            command.stdin(OwnedFd::from(theirs)).stdout(input.try_clone()?).stderr(input);
            let child = spawn(command)?;
            let printed = Arc::<Printed>::default();
            let pid = Pid::from_child(&child);
            let reader = printed.clone();
            let worker = Worker { child: Some(child), socket, paths: Arc::default(), printed };
            // None of the plugin's code runs before it is sent.
            let most = rustix::process::getrlimit(Resource::Data)
                .maximum
                .map_or(launch.max_memory, |own| own.min(launch.max_memory));
            rustix::process::prlimit(Some(pid), Resource::Data, Rlimit { current: Some(most), maximum: Some(most) })?;
            let _ = std::fs::write(format!("/proc/{pid}/oom_score_adj"), "1000");
            let _ = rustix::net::sockopt::set_socket_send_buffer_size(&worker.socket, 1 << 20);
            worker
                .socket
                .set_read_timeout(Some(POLL_INTERVAL))
                .and(worker.socket.set_write_timeout(Some(POLL_INTERVAL)))?;
            in_background("worker output", move || reader.pass_on(output))?;
            if launch.python.is_some() {
                // One that has failed already says why when it is first asked.
                let _ = (&worker.socket)
                    .write_all(format!("{}\n", serde_json::json!(headgate_plugin::sources::PYTHON_WORKER)).as_bytes());
            }
            Ok(worker)
        };
        start().map_err(|error: io::Error| format!("cannot start {}: {error}", program.display()))
    }

    pub fn log_for(&self, stats: &Arc<Stats>) {
        *self.printed.owner.lock() = Some(stats.clone());
    }

    /// After an error, which says how it died, the worker is of no more use.
    pub fn ask(
        &mut self,
        request: &Request,
        parts: [&[u8]; 2],
        timeout: Duration,
        is_cancelled: &dyn Fn() -> bool,
    ) -> Result<Answer, String> {
        self.printed.last_line.lock().clear();
        let mut link = Timed { socket: &self.socket, deadline: Instant::now() + timeout, is_cancelled };
        let exchanged = write_frame(&mut link, request, parts).and_then(|()| read_frame::<Reply>(&mut link));
        let answer = exchanged.and_then(|(mut reply, [bytes, _])| {
            if let Some(paths) = reply.paths.take() {
                let paths = paths.iter().map(|path| Path::parse(path)).collect::<Result<_, _>>();
                self.paths = Arc::new(paths.map_err(|why| io::Error::new(ErrorKind::InvalidData, why))?);
            }
            Ok(Answer { reply, bytes, paths: self.paths.clone() })
        });
        answer
            .map_err(|error| self.post_mortem(&error, timeout))
            .map_err(|why| if is_cancelled() { "it was given up, since it had not answered yet".into() } else { why })
    }

    fn post_mortem(&mut self, error: &io::Error, timeout: Duration) -> String {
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
        // Its last words may still be in the pipe.
        let began = Instant::now();
        while Arc::strong_count(&self.printed) > 1 && began.elapsed() < POLL_INTERVAL {
            std::thread::sleep(Duration::from_micros(200));
        }
        let said = self.printed.last_line.lock();
        if said.is_empty() { how } else { format!("{how}, after printing: {said}") }
    }
}

/// Waits this long for it to leave by itself, and then kills it and whatever it has started.
fn end(mut child: Child, timeout: Duration) -> Option<std::process::ExitStatus> {
    use rustix::process::{WaitId, WaitIdOptions, waitid};
    let pid = Pid::from_child(&child);
    let began = Instant::now();
    // Until it is reaped, its number cannot be anyone else's.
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

/// Each worker that has been told to leave holds a copy.
static LEAVING: LazyLock<Arc<()>> = LazyLock::new(Arc::default);

/// The daemon's exit would kill them before they have destroyed their instances.
pub fn wait_for_workers() {
    let began = Instant::now();
    while Arc::strong_count(&LEAVING) > 1 && began.elapsed() < 2 * CLOSE_TIMEOUT {
        std::thread::sleep(Duration::from_micros(500));
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        let _ = self.socket.shutdown(std::net::Shutdown::Both);
        let leaving = LEAVING.clone();
        if let Some(child) = self.child.take() {
            let _ = in_background("worker end", move || {
                end(child, CLOSE_TIMEOUT);
                drop(leaving);
            });
        }
    }
}
