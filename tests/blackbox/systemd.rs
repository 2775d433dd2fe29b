//! The notification protocol, the journal, and the unit.

use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::time::Duration;

use crate::plugins::{AWKWARD, COUNTED};
use crate::support::*;

struct Manager(UnixDatagram);

impl Manager {
    fn new(sandbox: &mut Sandbox, is_abstract: bool) -> Manager {
        let name = sandbox.path("notify").display().to_string();
        let address =
            if is_abstract { SocketAddr::from_abstract_name(&name) } else { SocketAddr::from_pathname(&name) };
        let variable = if is_abstract { format!("@{name}") } else { name };
        sandbox.env.extend([("NOTIFY_SOCKET", variable), ("WATCHDOG_USEC", "200000".into())]);
        let socket = UnixDatagram::bind_addr(&address.unwrap()).unwrap();
        socket.set_read_timeout(Some(Duration::from_secs(1))).unwrap();
        Manager(socket)
    }

    fn next(&self) -> Option<String> {
        let mut message = [0; 1_024];
        self.0.recv(&mut message).ok().map(|length| String::from_utf8_lossy(&message[..length]).into())
    }

    #[track_caller]
    fn hears(&self, part: &str) {
        until(|| self.next().is_some_and(|message| message.contains(part)));
    }
}

#[test]
fn it_is_ready_and_alive_while_nodes_wait_and_sinks_are_dead() {
    for is_abstract in [false, true] {
        let mut sandbox = Sandbox::new();
        let manager = Manager::new(&mut sandbox, is_abstract);
        sandbox.write("knobs", "");
        sandbox.start(&format!(
            "daemon: {{shutdown_timeout: 100ms}}
sources: {{beat: {{type: tick}}, knobs: {{type: file, path: knobs, follow: true}}}}
operators: {{f: {{type: filter, from: knobs, control: knobs, where: $never}}}}
sinks: {{out: {{type: http, from: beat, url: 'http://127.0.0.1:{}'}}}}",
            free_port()
        ));
        manager.hears("READY=1");
        manager.hears("STATUS=1 pipeline running; p/Filter[3] is paused; p/out[4] is failing");
        for _ in 0..3 {
            manager.hears("WATCHDOG=1");
        }
        sandbox.signal(rustix::process::Signal::HUP);
        manager.hears("RELOADING=1\nMONOTONIC_USEC=");
        manager.hears("READY=1");
        sandbox.signal(rustix::process::Signal::TERM);
        manager.hears("STOPPING=1");
        sandbox.exits(1);
    }
}

#[test]
fn an_engine_that_hangs_starves_the_watchdog_and_cannot_hold_up_a_stop() {
    let mut sandbox = Sandbox::new();
    let manager = Manager::new(&mut sandbox, false);
    sandbox.compile(AWKWARD, &["-DHANGS"], "plugins/tally.so");
    sandbox.start(&format!("daemon: {{shutdown_timeout: 100ms}}{COUNTED}"));
    manager.hears("WATCHDOG=1");
    sandbox.write("in.jsonl", "{}\n");
    until(|| sandbox.node("count")["in"]["in"] == 1);
    until(|| manager.next().is_none());
    assert_eq!(manager.next(), None);
    sandbox.signal(rustix::process::Signal::TERM);
    sandbox.exits(1);
    sandbox.logs("an operator has not returned");
}

#[test]
fn in_the_journal_lines_carry_a_priority_and_no_time() {
    let mut sandbox = Sandbox::new();
    sandbox.write("log", "");
    let about = sandbox.path("log").metadata().unwrap();
    let stream =
        format!("{}:{}", std::os::unix::fs::MetadataExt::dev(&about), std::os::unix::fs::MetadataExt::ino(&about));
    let folder = |name| sandbox.path(name).display().to_string();
    sandbox.env =
        vec![("JOURNAL_STREAM", stream), ("STATE_DIRECTORY", folder("state")), ("RUNTIME_DIRECTORY", folder("run"))];
    sandbox.start("{sources: {beat: {type: tick}}, sinks: {out: {type: discard, from: beat}}}");
    sandbox.save("p.yaml", "sources: {beat: {type: tock}}");
    sandbox.refused("reload", 1);
    let log = sandbox.text("log");
    for part in ["<6>started the pipeline `p`\n", "<3>reload refused", "\n<3>  p.yaml:1:24: error"] {
        assert_has(&log, part);
    }
    assert!(log.lines().all(|line| line.starts_with('<')) && sandbox.path("state/p.sqlite").exists());
}

/// `verify` exits with 0 even for a setting that it ignores, so its silence is what counts.
#[test]
#[ignore = "needs systemd-analyze"]
fn systemd_understands_every_line_of_the_unit() {
    let (sandbox, unit) =
        (Sandbox::new(), std::fs::read_to_string(project("configs/systemd/headgate.service")).unwrap());
    sandbox.write("headgate.service", unit.replace("/usr/local/bin/headgate", BINARY));
    let said = succeed(sandbox.command("systemd-analyze").args(["verify", "./headgate.service"]));
    assert!(!said.contains("headgate.service"), "{said}");
}
