//! The rules of the map in `docs/architecture.md`.

use std::path::Path;

use regex::Regex;

/// A folder imports only from the groups before its own.
const LAYERS: [&[&str]; 17] = [
    &["event"],
    &["codec"],
    &["expr"],
    &["vars"],
    &["plan"],
    &["node"],
    &["operators"],
    &["script"],
    &["sql"],
    &["engine"],
    &["config"],
    &["connectors", "plugin", "store"],
    &["compile"],
    &["export", "testbed"],
    &["runtime"],
    &["admin", "table"],
    &["cli"],
];

const UNKNOWN_TO: [(&str, &[&str]); 10] = [
    ("sql", &["std::thread", "std::fs", "std::net", "time::now"]),
    ("script", &["std::thread", "std::fs", "std::net", "time::now"]),
    (
        "engine",
        &[
            "headgate_operators::builtin",
            "headgate_operators::script",
            "tokio",
            "std::thread",
            "std::fs",
            "std::net",
            "Instant",
            "time::now",
        ],
    ),
    ("operators", &["std::thread", "std::fs", "std::net", "time::now"]),
    ("config", &["headgate_engine"]),
    ("connectors", &["headgate_engine"]),
    ("plugin", &["headgate_engine"]),
    ("store", &["headgate_engine"]),
    ("compile", &["std::fs", "std::net"]),
    ("runtime", &["axum", "hyper", "reqwest"]),
];

fn sources(folder: &str) -> Vec<(String, String)> {
    let pattern = format!("{}/src/{folder}/**/*.rs", glob::Pattern::escape(env!("CARGO_MANIFEST_DIR")));
    let read = |path: std::path::PathBuf| (path.display().to_string(), std::fs::read_to_string(path).unwrap());
    let files: Vec<_> = glob::glob(&pattern).unwrap().flatten().map(read).collect();
    assert!(!files.is_empty(), "{folder} has no files");
    files
}

#[test]
fn a_folder_imports_only_from_those_above_it() {
    let import = Regex::new(r"crate::([a-z_{]+)").unwrap();
    for (layer, folders) in LAYERS.iter().enumerate() {
        for &folder in *folders {
            for (path, text) in sources(folder) {
                for used in import.captures_iter(&text).map(|found| found[1].to_owned()) {
                    assert!(used == folder || LAYERS[..layer].concat().contains(&&*used), "{path} imports {used}");
                }
            }
        }
    }
    let folders = Path::new(env!("CARGO_MANIFEST_DIR")).join("src").read_dir().unwrap().flatten();
    assert_eq!(
        folders.filter(|entry| entry.path().is_dir()).count(),
        LAYERS.concat().len() + 1,
        "a folder has no layer"
    );
}

#[test]
fn each_part_stays_ignorant_of_what_it_must() {
    for (folder, words) in UNKNOWN_TO {
        for (path, text) in sources(folder) {
            words.iter().for_each(|word| assert!(!text.contains(word), "{path} uses {word}"));
        }
    }
}

#[test]
fn unsafe_code_is_in_the_scanner_and_the_plugin_boundary_only() {
    for folder in LAYERS.concat().into_iter().filter(|folder| !["event", "plugin"].contains(folder)) {
        sources(folder).iter().for_each(|(path, text)| assert!(!text.contains("unsafe_code"), "{path}"));
    }
}

#[test]
fn only_scripts_know_their_language() {
    for folder in LAYERS.concat().into_iter().filter(|folder| *folder != "script") {
        sources(folder).iter().for_each(|(path, text)| assert!(!text.contains("vrl::"), "{path}"));
    }
}
