//! What the tests share.

pub mod archive;
pub mod kafka;
pub mod maxmind;
mod pausing;
mod sandbox;
pub mod web;

use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::sync::RwLock;
use std::time::{Duration, Instant};

pub use sandbox::{Sandbox, TOKEN};
pub use serde_json::{Value, json};

pub const BINARY: &str = env!("CARGO_BIN_EXE_headgate");
/// Only a test that fails waits this long.
const WAIT_TIMEOUT: Duration = Duration::from_secs(60);

/// A child holds a copy of every socket until its exec. The mock broker aborts if it then cannot bind its port again.
static SPAWNING: RwLock<()> = RwLock::new(());

fn spawn(command: &mut Command) -> Child {
    let _turn = SPAWNING.read();
    command.spawn().unwrap()
}

fn between_spawns(action: impl FnOnce()) {
    let _turn = SPAWNING.write();
    // `spawn` returns a moment before the exec has closed those copies.
    pause(50);
    action();
}

pub fn project(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap().join(path)
}

#[track_caller]
pub fn until(mut is_reached: impl FnMut() -> bool) {
    let began = Instant::now();
    while !is_reached() {
        assert!(began.elapsed() < WAIT_TIMEOUT, "not reached within {WAIT_TIMEOUT:?}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

/// Gives something that must not happen the time to.
pub fn pause(milliseconds: u64) {
    std::thread::sleep(Duration::from_millis(milliseconds));
}

pub fn numbered(ids: std::ops::Range<u64>) -> String {
    ids.map(|id| format!("{{\"id\":{id}}}\n")).collect()
}

/// The same, at about 120 bytes each.
pub fn padded(ids: std::ops::Range<u64>) -> String {
    numbered(ids).replace('}', &format!(",\"pad\":\"{}\"}}", "x".repeat(100)))
}

/// The whole lines.
pub fn parse_lines(text: &str) -> Vec<Value> {
    text.split_inclusive('\n')
        .filter(|line| line.ends_with('\n'))
        .map(|line| serde_json::from_str(line).expect(line))
        .collect()
}

pub fn column(events: &[Value], name: &str) -> Vec<u64> {
    events.iter().map(|event| event[name].as_u64().unwrap_or_else(|| panic!("no {name} in {event}"))).collect()
}

pub fn ids(events: &[Value]) -> Vec<u64> {
    column(events, "id")
}

pub fn sorted(mut numbers: Vec<u64>) -> Vec<u64> {
    numbers.sort_unstable();
    numbers
}

pub fn range(end: u64) -> Vec<u64> {
    (0..end).collect()
}

#[track_caller]
pub fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "`{part}` is not in:\n{text}");
}

#[track_caller]
pub fn succeed(command: &mut Command) -> String {
    let output = command.output().unwrap_or_else(|error| panic!("{command:?}: {error}"));
    let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert!(output.status.success(), "{command:?}: {text}");
    text
}

/// A port from below the range that the system hands out by itself, so that nothing takes it before the daemon does.
pub fn free_port() -> u16 {
    static NEXT: std::sync::atomic::AtomicU32 = std::sync::atomic::AtomicU32::new(0);
    let candidate = || {
        20_000 + ((std::process::id() * 977 + NEXT.fetch_add(1, std::sync::atomic::Ordering::Relaxed)) % 12_000) as u16
    };
    std::iter::repeat_with(candidate).find(|&port| std::net::TcpListener::bind(("127.0.0.1", port)).is_ok()).unwrap()
}

/// One that has ended but is not yet reaped does not count.
pub fn is_running(pid: rustix::process::Pid) -> bool {
    std::fs::read_to_string(format!("/proc/{pid}/stat")).is_ok_and(|stat| !stat.contains(") Z "))
}
