//! Frozen stores that hold every kind of keyed state. `tests/stores/every-state.yaml` is their pipeline.

use std::fs::File;
use std::process::Stdio;

use crate::support::*;

const SINKS: [&str; 8] = ["script", "large", "limit", "groups", "extremes", "latest", "hops", "sessions"];
/// The frozen stores have read this many events.
const READ: u64 = 3_000;

fn input(ids: std::ops::Range<u64>) -> String {
    let event = |id: u64| {
        let values = json!([id % 17, id as f64 / 4.0, format!("t{}", id % 5)]);
        let (key, value) = (id * 7 % 500, &values[id as usize % 3]);
        format!(
            "{}\n",
            json!({"id": id, "key": key, "v": id % 13, "value": value, "at": 9_000 + id * 40 - id % 7 * 500})
        )
    };
    ids.map(event).collect()
}

fn prepared(format: Option<u32>) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("p.yaml", std::fs::read(project("tests/stores/every-state.yaml")).unwrap());
    sandbox.write("in.jsonl", input(0..READ));
    if let Some(format) = format {
        let frozen = File::open(project(&format!("tests/stores/every-state-{format}.tar.zst"))).unwrap();
        sandbox.write("frozen.tar", zstd::decode_all(frozen).unwrap());
        succeed(sandbox.command("tar").args(["-xf", "frozen.tar"]));
    }
    sandbox
}

/// What each sink gets from the events after those that the store has read, in one batch.
fn continued(mut sandbox: Sandbox) -> Vec<String> {
    for sink in SINKS {
        let _ = std::fs::remove_file(sandbox.path(sink));
    }
    sandbox.append("in.jsonl", input(READ..READ + 1_000));
    sandbox.resume();
    sandbox.wait_for("script", 1_000);
    sandbox.stop();
    SINKS.map(|sink| sandbox.text(sink)).into()
}

fn read_first_events(sandbox: &mut Sandbox, binary: &str) {
    sandbox.launch(sandbox.command(binary).args(["run", "p.yaml"]));
    sandbox.wait_for("script", READ as usize);
    sandbox.stop();
}

fn expected() -> Vec<String> {
    let mut sandbox = prepared(None);
    read_first_events(&mut sandbox, BINARY);
    let outputs = continued(sandbox);
    assert!(outputs.iter().all(|output| !output.is_empty()));
    outputs
}

#[test]
#[ignore = "writes a frozen store, with the binary that FROZEN_BY names"]
fn freeze_a_store_with_every_kind_of_state() {
    let mut sandbox = prepared(None);
    read_first_events(&mut sandbox, &std::env::var("FROZEN_BY").unwrap_or(BINARY.into()));
    let store = rusqlite::Connection::open(sandbox.path("data/p.sqlite")).unwrap();
    let format: u32 = store.pragma_query_value(None, "user_version", |row| row.get(0)).unwrap();
    drop(store);
    succeed(sandbox.command("tar").args(["--owner=0", "--group=0", "--exclude=lock", "-cf", "frozen.tar", "data"]));
    let target = File::create_new(project(&format!("tests/stores/every-state-{format}.tar.zst")));
    let target = target.expect("a frozen store is never replaced");
    zstd::stream::copy_encode(File::open(sandbox.path("frozen.tar")).unwrap(), target, 19).unwrap();
}

#[test]
fn every_kind_of_state_goes_on_as_if_this_version_had_written_it() {
    let expected = expected();
    for format in [1, 3, 4] {
        for ((sink, found), expected) in SINKS.iter().zip(continued(prepared(Some(format)))).zip(&expected) {
            assert!(found == *expected, "format {format}, sink {sink}");
        }
    }
}

#[test]
fn a_kill_at_any_moment_of_an_upgrade_loses_nothing() {
    let expected = expected();
    // The upgrade begins by copying the store, and is over when the daemon has stored its first checkpoint.
    for delay in [0, 3, 10, 30, 80, 200] {
        let sandbox = prepared(Some(1));
        let mut daemon = sandbox.command(BINARY).args(["run", "p.yaml"]).stderr(Stdio::null()).spawn().unwrap();
        while ["new", ""]
            .iter()
            .all(|end| !sandbox.path(format!("data/p.sqlite.format-1.{end}").trim_end_matches('.')).exists())
        {
            assert_eq!(daemon.try_wait().unwrap(), None);
            std::thread::yield_now();
        }
        pause(delay);
        daemon.kill().and_then(|()| daemon.wait()).unwrap();
        assert!(continued(sandbox) == expected, "killed after {delay} ms");
    }
}
