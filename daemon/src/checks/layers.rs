//! The rules in `docs/architecture.md` that the crates' dependencies cannot express.

use std::path::Path;

/// These folders hold no thread, file, socket or clock, so that tests can run them on a virtual clock.
const WITHOUT_IO: [&str; 3] = ["engine/src", "operators/src", "state/src"];
const IO: [&str; 6] = ["std::thread", "std::fs", "std::net", "Instant", "SystemTime", "time::now"];

/// The Rust files under a folder of `daemon`, by their path from there.
fn sources(folder: &str) -> Vec<(String, String)> {
    let root = env!("CARGO_MANIFEST_DIR");
    let read =
        |path: &Path| (path.strip_prefix(root).unwrap().display().to_string(), std::fs::read_to_string(path).unwrap());
    let pattern = format!("{}/{folder}/**/*.rs", glob::Pattern::escape(root));
    let files: Vec<_> = glob::glob(&pattern).unwrap().map(|path| read(&path.unwrap())).collect();
    assert!(!files.is_empty(), "{folder} has no files");
    files
}

#[track_caller]
fn assert_free_of(folder: &str, words: &[&str]) {
    for (path, text) in sources(folder) {
        for word in words {
            assert!(!text.contains(word), "{path} uses {word}");
        }
    }
}

#[track_caller]
fn assert_only_in(word: &str, folders: &[&str]) {
    for (path, text) in sources("*/src").into_iter().chain(sources("src")) {
        let is_allowed = path.starts_with("src/checks/") || folders.iter().any(|folder| path.starts_with(folder));
        assert!(is_allowed || !text.contains(word), "{path} uses {word}");
    }
}

#[test]
fn the_engine_and_the_operators_do_no_io() {
    for folder in WITHOUT_IO {
        assert_free_of(folder, &IO);
    }
    assert_free_of("compiler/src/compile", &["std::fs", "std::net"]);
}

#[test]
fn unsafe_code_is_in_the_scanner_and_the_plugin_boundary_only() {
    assert_only_in("unsafe_code", &["data/src/event/", "host/src/"]);
}

#[test]
fn only_scripts_know_their_language() {
    assert_only_in("vrl::", &["operators/src/script/"]);
}

#[test]
fn only_the_store_knows_sqlite() {
    assert_only_in("rusqlite", &["runtime/src/store/"]);
}
