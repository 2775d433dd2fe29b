//! Cases that are files. `UPDATE_EXPECTED=1` rewrites what they expect.
//!
//! A folder in `tests/cases` has `p.yaml`, which reads `input` and writes files in `out`, and those files in `expected`.
//! It runs straight through, across a reload, across a restart, and from its export. A file in `tests/checks` is given
//! to `check`, or to `explain` or `test` if its name says so, and what that prints stands beside it.

use std::fs;
use std::path::{Path, PathBuf};

use crate::support::*;

fn entries(folder: &Path) -> Vec<PathBuf> {
    let mut paths: Vec<_> = folder.read_dir().unwrap().map(|entry| entry.unwrap().path()).collect();
    paths.sort();
    assert!(!paths.is_empty());
    paths
}

#[track_caller]
fn expect(sandbox: &Sandbox, text: &str, file: &Path) {
    let text = text.replace(sandbox.path("").to_str().unwrap(), "");
    if std::env::var_os("UPDATE_EXPECTED").is_some() {
        fs::create_dir_all(file.parent().unwrap()).unwrap();
        fs::write(file, &text).unwrap();
    }
    assert_eq!(text, fs::read_to_string(file).unwrap_or_default(), "{}", file.display());
}

/// `play` gets the configuration and the two halves of the input.
fn each_case(play: impl Fn(&mut Sandbox, &str, &[u8], &[u8])) {
    for case in entries(&project("tests/cases")) {
        let (mut sandbox, input) = (Sandbox::new(), fs::read(case.join("input")).unwrap());
        let middle = input[..input.len() / 2].iter().rposition(|&byte| byte == b'\n').unwrap() + 1;
        sandbox.install_plugins();
        play(&mut sandbox, &fs::read_to_string(case.join("p.yaml")).unwrap(), &input[..middle], &input[middle..]);
        let outputs = entries(&sandbox.path("out"));
        for file in &outputs {
            expect(
                &sandbox,
                &fs::read_to_string(file).unwrap(),
                &case.join("expected").join(file.file_name().unwrap()),
            );
        }
        assert_eq!(outputs.len(), entries(&case.join("expected")).len());
    }
}

#[test]
fn straight_through() {
    each_case(|sandbox, config, first, second| {
        sandbox.write("input", [first, second].concat());
        sandbox.run(config, "", 0);
    });
}

#[test]
fn exported_as_sql() {
    each_case(|sandbox, config, first, second| {
        sandbox.write("input", [first, second].concat());
        sandbox.write("p.yaml", config);
        sandbox.write("again.sql", sandbox.cli("export p.yaml"));
        assert_eq!(sandbox.cli("export again.sql"), sandbox.text("again.sql"));
        sandbox.cli("run again.sql");
    });
}

#[test]
fn across_a_restart() {
    each_case(|sandbox, config, first, second| {
        sandbox.env.push(("HEADGATE_DATA_DIR", "data".into()));
        for half in [first, second] {
            sandbox.append("input", half);
            sandbox.run(config, "", 0);
        }
    });
}

#[test]
fn across_a_reload() {
    each_case(|sandbox, config, first, second| {
        let has_ended = |sandbox: &Sandbox| sandbox.cli("status").contains(": finished");
        sandbox.write("input", first);
        sandbox.write("p.yaml", config);
        sandbox.launch(sandbox.command(BINARY).args(["run", "p.yaml", "--hold"]));
        until(|| has_ended(sandbox));
        sandbox.append("input", second);
        // An edited source starts again, from where it was.
        sandbox.save("p.yaml", config.replace("path: input", "path: ./input"));
        sandbox.cli("reload");
        until(|| has_ended(sandbox));
        sandbox.stop();
    });
}

#[test]
fn what_check_and_explain_print() {
    let sandbox = Sandbox::new();
    sandbox.install_plugins();
    for file in entries(&project("tests/checks")).iter().filter(|file| file.extension().unwrap() != "txt") {
        let name = file.file_name().unwrap().to_str().unwrap();
        sandbox.write(name, fs::read(file).unwrap());
        let text = match name.split('-').next().unwrap() {
            "explain" => ["tree", "cascading", "dot", "json"]
                .map(|format| sandbox.cli(&format!("explain {name} --format {format}")))
                .join("\n"),
            "test" => sandbox.call(&["test", name], "", 1).stdout,
            "warns" => sandbox.refused(&format!("check {name}"), 0),
            _ => sandbox.refused(&format!("check {name}"), 2),
        };
        expect(&sandbox, &text, &file.with_added_extension("txt"));
    }
}

#[test]
fn the_example_configurations_pass_the_check() {
    let sandbox = Sandbox::new();
    sandbox.install_plugins();
    let check =
        |path: PathBuf| sandbox.call(&["check", path.to_str().unwrap(), "--plugin-dir", "plugins"], "", 0).stdout;
    assert_eq!(check(project("configs/examples")).matches(": ok").count(), entries(&project("configs/examples")).len());
    assert_eq!(check(project("configs/systemd")), "");
}
