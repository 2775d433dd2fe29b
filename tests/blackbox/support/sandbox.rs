//! A scratch folder with at most one daemon, whose pipeline is `p.yaml`.

use std::fs::{self, File};
use std::io::Write;
use std::os::fd::BorrowedFd;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use rustix::io::{FdFlags, fcntl_setfd};
use rustix::process::{Pid, Signal, kill_process};

use super::{BINARY, Value, free_port, parse_lines, project, spawn, succeed, until, web};

pub const TOKEN: &str = "token-of-the-tests";

pub struct Sandbox {
    folder: tempfile::TempDir,
    pub port: u16,
    pub env: Vec<(&'static str, String)>,
    pub daemon: Option<Child>,
}

pub struct Done {
    pub stdout: String,
    pub stderr: String,
}

impl Done {
    pub fn events(&self) -> Vec<Value> {
        parse_lines(&self.stdout)
    }
}

impl Sandbox {
    pub fn new() -> Sandbox {
        let folder = tempfile::tempdir().unwrap();
        let env =
            vec![("HEADGATE_SOCKET", folder.path().join("s").display().to_string()), ("HEADGATE_TOKEN", TOKEN.into())];
        Sandbox { folder, port: free_port(), env, daemon: None }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), content).unwrap();
    }

    /// Writes by rename, as editors do.
    pub fn save(&self, name: &str, content: impl AsRef<[u8]>) {
        self.write(".unsaved", content);
        self.rename(".unsaved", name);
    }

    pub fn append(&self, name: &str, content: impl AsRef<[u8]>) {
        File::options().create(true).append(true).open(self.path(name)).unwrap().write_all(content.as_ref()).unwrap();
    }

    pub fn rename(&self, from: &str, to: &str) {
        fs::rename(self.path(from), self.path(to)).unwrap();
    }

    pub fn remove(&self, name: &str) {
        fs::remove_file(self.path(name)).unwrap();
    }

    pub fn text(&self, name: &str) -> String {
        String::from_utf8_lossy(&fs::read(self.path(name)).unwrap_or_default()).into()
    }

    pub fn events(&self, name: &str) -> Vec<Value> {
        parse_lines(&self.text(name))
    }

    /// The events of `out.jsonl`, once there are this many.
    #[track_caller]
    pub fn output(&self, count: usize) -> Vec<Value> {
        self.wait_for("out.jsonl", count)
    }

    #[track_caller]
    pub fn wait_for(&self, name: &str, count: usize) -> Vec<Value> {
        until(|| self.text(name).matches('\n').count() >= count);
        self.events(name)
    }

    #[track_caller]
    pub fn logs(&self, part: &str) {
        until(|| self.text("log").contains(part));
    }

    /// Any program, in the sandbox and with its environment.
    pub fn command(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        let is_ambient = |name: &String| {
            name.starts_with("HEADGATE_")
                || name.ends_with("_DIRECTORY")
                || name.to_lowercase().ends_with("_proxy")
                || name == "NOTIFY_SOCKET"
        };
        for name in std::env::vars().map(|(name, _)| name).filter(is_ambient) {
            command.env_remove(name);
        }
        command.current_dir(self.folder.path()).envs(self.env.iter().cloned()).stdin(Stdio::null());
        inherit_no_descriptors(&mut command);
        command
    }

    #[track_caller]
    pub fn call(&self, arguments: &[&str], stdin: impl AsRef<[u8]>, status: i32) -> Done {
        let mut command = self.command("timeout");
        command.args(["-s", "KILL", "90", BINARY]).args(arguments);
        let mut child = spawn(command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()));
        let (mut pipe, bytes) = (child.stdin.take().unwrap(), stdin.as_ref().to_vec());
        std::thread::spawn(move || pipe.write_all(&bytes));
        let output = child.wait_with_output().unwrap();
        let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
        assert_eq!(output.status.code(), Some(status), "headgate {arguments:?}: {stderr}");
        Done { stdout, stderr }
    }

    /// The output of a command that succeeds. Arguments are split at spaces.
    #[track_caller]
    pub fn cli(&self, line: &str) -> String {
        self.call(&line.split(' ').collect::<Vec<_>>(), "", 0).stdout
    }

    /// What a command prints with `--json`.
    #[track_caller]
    pub fn json(&self, line: &str, status: i32) -> Value {
        let arguments: Vec<_> = line.split(' ').chain(["--json"]).collect();
        serde_json::from_str(&self.call(&arguments, "", status).stdout).unwrap()
    }

    /// The history's entries of one kind, newest first.
    #[track_caller]
    pub fn history(&self, kind: &str) -> Vec<Value> {
        self.json("history", 0).as_array().unwrap().iter().filter(|entry| entry["kind"] == kind).cloned().collect()
    }

    /// Appends numbered events to `in.jsonl` while `work` runs, and returns how many the file then has.
    pub fn with_traffic(&self, work: impl FnOnce()) -> u64 {
        let (path, mut next) = (self.path("in.jsonl"), self.text("in.jsonl").lines().count() as u64);
        let (working, is_over) = std::sync::mpsc::channel::<()>();
        let writer = std::thread::spawn(move || {
            let mut file = File::options().create(true).append(true).open(path).unwrap();
            while is_over
                .recv_timeout(std::time::Duration::from_millis(10))
                .is_err_and(|why| why == std::sync::mpsc::RecvTimeoutError::Timeout)
            {
                file.write_all(super::numbered(next..next + 4).as_bytes()).unwrap();
                next += 4;
            }
            next
        });
        work();
        drop(working);
        writer.join().unwrap()
    }

    /// The complaint of a command that exits with this status.
    #[track_caller]
    pub fn refused(&self, line: &str, status: i32) -> String {
        self.call(&line.split(' ').collect::<Vec<_>>(), "", status).stderr
    }

    /// Runs a finite pipeline.
    #[track_caller]
    pub fn run(&self, config: &str, stdin: impl AsRef<[u8]>, status: i32) -> Done {
        self.write("p.yaml", config);
        self.call(&["run", "p.yaml"], stdin, status)
    }

    #[track_caller]
    pub fn start(&mut self, config: &str) {
        self.write("p.yaml", config);
        self.resume();
    }

    #[track_caller]
    pub fn resume(&mut self) {
        self.launch(self.command(BINARY).args(["run", "p.yaml"]));
    }

    #[track_caller]
    pub fn launch(&mut self, command: &mut Command) {
        let log = || File::options().create(true).append(true).open(self.path("log")).unwrap();
        command.args(["--listen", &format!("127.0.0.1:{}", self.port)]).stdout(log()).stderr(log());
        let (port, daemon) = (self.port, self.daemon.insert(spawn(command)));
        until(|| {
            assert_eq!(daemon.try_wait().unwrap(), None, "the daemon has ended");
            web::try_request(port, "GET /ready", &[], b"").is_ok_and(|reply| reply.0 == 200)
        });
    }

    pub fn pid(&self) -> Pid {
        Pid::from_child(self.daemon.as_ref().unwrap())
    }

    /// The daemon's child processes.
    pub fn workers(&self) -> Vec<Pid> {
        let (processes, parent) = (fs::read_dir("/proc").unwrap().flatten(), format!("\nPPid:\t{}\n", self.pid()));
        processes
            .filter(|process| {
                fs::read_to_string(process.path().join("status")).is_ok_and(|status| status.contains(&parent))
            })
            .filter_map(|process| Pid::from_raw(process.file_name().to_str()?.parse().ok()?))
            .collect()
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(self.pid(), signal).unwrap();
    }

    #[track_caller]
    pub fn exits(&mut self, status: i32) {
        let daemon = self.daemon.as_mut().unwrap();
        until(|| daemon.try_wait().unwrap().is_some());
        assert_eq!(self.daemon.take().unwrap().wait().unwrap().code(), Some(status));
    }

    #[track_caller]
    pub fn stop(&mut self) {
        self.signal(Signal::TERM);
        self.exits(0);
    }

    pub fn kill(&mut self) {
        if let Some(mut daemon) = self.daemon.take() {
            let _ = (daemon.kill(), daemon.wait());
        }
    }

    /// `line` is a method and a path.
    pub fn api(&self, line: &str, body: &str) -> (u16, Value) {
        let (status, text) = web::request(self.port, line, &[&format!("Authorization: Bearer {TOKEN}")], body);
        (status, serde_json::from_str(&text).unwrap_or_default())
    }

    pub fn metrics(&self) -> String {
        web::request(self.port, "GET /metrics", &[], "").1
    }

    /// The sum of the series of `headgate_NAME` whose lines hold all the parts.
    pub fn metric(&self, name: &str, parts: &[&str]) -> f64 {
        let is_wanted = |line: &&str| {
            line.split(['{', ' ']).next() == Some(&format!("headgate_{name}"))
                && parts.iter().all(|part| line.contains(part))
        };
        self.metrics()
            .lines()
            .filter(is_wanted)
            .map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap())
            .sum()
    }

    /// One node of `p`, as the API shows it.
    pub fn node(&self, name: &str) -> Value {
        let pipeline = self.api("GET /v1/pipelines/p", "").1;
        pipeline["operators"]
            .as_array()
            .unwrap()
            .iter()
            .find(|operator| operator["node"] == name)
            .cloned()
            .unwrap_or_default()
    }

    #[track_caller]
    pub fn wait_for_error(&self, node: &str, part: &str) {
        until(|| self.node(node)["error"].as_str().is_some_and(|error| error.contains(part)));
    }

    /// The value that the first node to have this variable has.
    pub fn variable(&self, name: &str) -> Value {
        let all = self.api("GET /v1/pipelines/p/variables", "").1;
        all.as_array()
            .unwrap()
            .iter()
            .find(|variable| variable["name"] == name)
            .map_or(Value::Null, |variable| variable["value"].clone())
    }

    /// Waits until a checkpoint covers all that the sources have read.
    #[track_caller]
    pub fn checkpointed(&self) {
        until(|| self.metric("checkpoint_age_seconds", &[]) == 0.0);
    }

    /// Compiles a C plugin of the project against the header alone.
    pub fn compile(&self, source: &str, flags: &[&str], name: &str) {
        self.compile_against("plugin-api/include", source, flags, name);
    }

    pub fn compile_against(&self, headers: &str, source: &str, flags: &[&str], name: &str) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        let mut cc = self.command("cc");
        cc.args(["-shared", "-fPIC", "-Wall", "-Wextra", "-Werror", "-I"]).arg(project(headers));
        succeed(cc.args(flags).arg(project(source)).args(["-o", name]));
    }

    /// Builds one of the plugins that are frozen with ABI 1.1, and puts it in place whole as `NAME.so`.
    pub fn frozen_plugin(&self, name: &str, flags: &[&str]) {
        self.compile_against("tests/abi-1.1", &format!("tests/abi-1.1/{name}.c"), flags, "unfinished");
        self.rename("unfinished", &format!("{name}.so"));
    }

    pub fn tally(&self, version: u32, name: &str) {
        self.compile("plugins/tally/tally.c", &[&format!("-DTALLY_VERSION={version}")], name);
    }

    /// Puts the example plugins in `plugins`. Cargo builds the Rust ones as dependencies of these tests.
    pub fn install_plugins(&self) {
        self.tally(1, "plugins/tally.so");
        for name in ["libredact.so", "libanomaly.so"] {
            std::os::unix::fs::symlink(
                std::env::current_exe().unwrap().with_file_name(name),
                self.path("plugins").join(name),
            )
            .unwrap();
        }
    }
}

/// Kafka's mock cluster lets children inherit its sockets. A connection that it closes would then stay open, and its client
/// would wait for an answer for as long as any such child lives.
#[allow(unsafe_code)]
fn inherit_no_descriptors(command: &mut Command) {
    let mark_all = || {
        for number in 3..1_024 {
            // SAFETY: the child has one thread here, and setting a flag on a number that is not open merely fails.
            let _ = fcntl_setfd(unsafe { BorrowedFd::borrow_raw(number) }, FdFlags::CLOEXEC);
        }
        Ok(())
    };
    // SAFETY: the closure makes only system calls that are safe between `fork` and `exec`.
    unsafe { command.pre_exec(mark_all) };
}

impl Drop for Sandbox {
    fn drop(&mut self) {
        self.kill();
        if std::thread::panicking() {
            let log = self.text("log");
            eprintln!("the daemon's log ends:\n{}", &log[log.ceil_char_boundary(log.len().saturating_sub(4_000))..]);
        }
    }
}
