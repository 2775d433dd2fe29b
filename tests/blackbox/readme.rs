//! The README's quickstart, with its commands as they are written there.

use std::os::unix::fs::{PermissionsExt, symlink};
use std::os::unix::process::CommandExt;

use rustix::process::{Signal, kill_process_group};

use crate::support::*;

/// Stops the script and all that it started, also if the test fails.
struct Group(rustix::process::Pid);

impl Drop for Group {
    fn drop(&mut self) {
        let _ = kill_process_group(self.0, Signal::KILL);
    }
}

/// The tests need Python, but not curl.
const CURL: &str = "#!/usr/bin/env python3
import sys, urllib.request
print(urllib.request.urlopen(sys.argv[-1]).read().decode())";

fn stand_in(sandbox: &Sandbox, program: &str, script: &str) {
    let path = format!("bin/{program}");
    sandbox.write(&path, script);
    std::fs::set_permissions(sandbox.path(&path), PermissionsExt::from_mode(0o755)).unwrap();
}

#[test]
fn the_quickstart_does_what_the_readme_says() {
    let (mut sandbox, readme) = (Sandbox::new(), std::fs::read_to_string(project("README.md")).unwrap());
    let line =
        |part: &str| readme.lines().find(|line| line.contains(part) && !line.contains('`')).expect(part).to_owned();
    // A clone in which the build has been done already.
    stand_in(&sandbox, "cargo", "#!/bin/sh\n");
    stand_in(&sandbox, "curl", CURL);
    std::fs::create_dir_all(sandbox.path("target/debug")).unwrap();
    symlink(BINARY, sandbox.path("target/debug/headgate")).unwrap();
    succeed(sandbox.command("cp").arg("-r").args(["configs", "plugins", "plugin-api"].map(project)).arg("."));
    let (path, listen) = (
        format!("{}:{}", sandbox.path("bin").display(), std::env::var("PATH").unwrap()),
        format!("127.0.0.1:{}", sandbox.port),
    );
    sandbox.env = vec![
        ("PATH", path),
        ("HEADGATE_LISTEN", listen.clone()),
        ("XDG_RUNTIME_DIR", sandbox.path("").display().to_string()),
    ];
    let file = |name| std::fs::File::create(sandbox.path(name)).unwrap();
    let mut script = sandbox.command("sh");
    script.args(["-c", &line("configs/quickstart/run")]).stdout(file("out.jsonl")).stderr(file("log")).process_group(0);
    sandbox.daemon = Some(script.spawn().unwrap());
    let _group = Group(sandbox.pid());
    let follow = |part| succeed(sandbox.command("sh").args(["-c", &line(part).replace("127.0.0.1:9640", &listen)]));
    let is_fast = |event: &Value| event["status"].as_u64() < Some(500) && event["latency_ms"].as_u64() <= Some(400);

    assert!(!sandbox.output(2).iter().any(is_fast));
    follow("headgate set");
    until(|| sandbox.output(0).iter().any(is_fast));
    follow("-DTALLY_VERSION=2");
    until(|| sandbox.output(0).last().unwrap()["version"] == 2);
    let counts = column(&sandbox.output(0), "n");
    assert!(counts.iter().copied().eq(1..=counts.len() as u64), "the count goes on: {counts:?}");
    assert_has(
        &follow("/metrics"),
        "headgate_events_out_total{pipeline=\"quickstart\",operator=\"Filter[2]\",node=\"slow\",port=\"out\"}",
    );
}
