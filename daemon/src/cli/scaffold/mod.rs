//! `headgate plugin new`. The files beside this one are its templates.

use std::path::Path;

use headgate_plugin::sources;

use super::arguments::{Language, PluginRole};
use super::output::print;
use headgate_runtime::Failure;

/// The templates that differ between the roles.
struct RoleFiles {
    pipeline: &'static str,
    readme: &'static str,
    rust: &'static str,
    c: &'static str,
    python: &'static str,
    python_test: &'static str,
}

macro_rules! role_files {
    ($folder:literal) => {
        RoleFiles {
            pipeline: include_str!(concat!($folder, "/pipeline.yaml.in")),
            readme: include_str!(concat!($folder, "/README.md.in")),
            rust: include_str!(concat!($folder, "/lib.rs.in")),
            c: include_str!(concat!($folder, "/plugin.c.in")),
            python: include_str!(concat!($folder, "/plugin.py.in")),
            python_test: include_str!(concat!($folder, "/test.py.in")),
        }
    };
}

struct Template {
    files: Vec<(&'static str, &'static str)>,
    /// The value of the `plugin` option in the sample pipeline.
    plugin: &'static str,
    source: &'static str,
    build: &'static str,
    test: &'static str,
    /// What the user must do after an edit to have the plugin swapped.
    swap: &'static str,
}

fn template(language: Language, own: &RoleFiles) -> (Template, Vec<(String, &'static str)>) {
    let under = |folder: &str, files: &[(&str, &'static str)]| {
        files.iter().map(|(name, text)| (format!("{folder}{name}"), *text)).collect()
    };
    match language {
        Language::Rust => (
            Template {
                files: vec![
                    ("Cargo.toml", include_str!("Cargo.toml.in")),
                    ("sdk/Cargo.toml", include_str!("sdk.toml.in")),
                    ("src/lib.rs", own.rust),
                    (".gitignore", "/target\n"),
                ],
                plugin: "target/release/lib@IDENT@.so",
                source: "src/lib.rs",
                build: "cargo build --release",
                test: "cargo test",
                swap: "build it again",
            },
            under("sdk/src/", sources::RUST),
        ),
        Language::C => (
            Template {
                files: vec![("Makefile", include_str!("Makefile.in")), ("@IDENT@.c", own.c), (".gitignore", "*.so\n")],
                plugin: "./@IDENT@.so",
                source: "@IDENT@.c",
                build: "make",
                test: "make test",
                swap: "run `make` again",
            },
            under("", &[("headgate_plugin.h", sources::HEADER)]),
        ),
        Language::Python => (
            Template {
                files: vec![
                    ("@IDENT@.py", own.python),
                    ("test_@IDENT@.py", own.python_test),
                    (".gitignore", "__pycache__/\n"),
                ],
                plugin: "./@IDENT@.py",
                source: "@IDENT@.py",
                build: "headgate plugin check @IDENT@.py",
                test: "python3 -m unittest",
                swap: "save it",
            },
            under("", sources::PYTHON),
        ),
    }
}

pub(super) fn create(name: &str, language: Language, role: PluginRole) -> Result<(), Failure> {
    let is_plain = |letter: char| letter.is_ascii_lowercase() || letter.is_ascii_digit() || "_-".contains(letter);
    let ident = name.replace('-', "_");
    if !name.starts_with(|first: char| first.is_ascii_lowercase())
        || !name.chars().all(is_plain)
        || name.len() > 64
        || ident == "headgate_plugin"
    {
        return Err(Failure::Config(format!(
            "error: `{name}` cannot name a plugin: use up to 64 lower-case letters, digits, `_` and `-`, a letter first"
        )));
    }
    let role = match role {
        PluginRole::Operator => role_files!("operator"),
        PluginRole::Source => role_files!("source"),
        PluginRole::Sink => role_files!("sink"),
        PluginRole::Codec => role_files!("codec"),
    };
    let (Template { files, plugin, source, build, test, swap }, sdk) = template(language, &role);
    let fill = |text: &str| {
        let commands = text
            .replace("@PLUGIN@", plugin)
            .replace("@SOURCE@", source)
            .replace("@BUILD@", build)
            .replace("@SWAP@", swap)
            .replace("@TEST@", test)
            .replace("@CHECK@", if role.pipeline.contains("\ntests:") { "test" } else { "check" });
        commands.replace("@NAME@", name).replace("@IDENT@", &ident).replace("@VERSION@", env!("CARGO_PKG_VERSION"))
    };
    let own = files
        .into_iter()
        .chain([("pipeline.yaml", role.pipeline), ("README.md", role.readme)])
        .map(|(path, text)| (fill(path), fill(text)));
    let write = |(path, text): (String, String)| {
        let path = Path::new(name).join(path);
        if let Some(folder) = path.parent() {
            std::fs::create_dir_all(folder)?;
        }
        std::fs::write(path, text)
    };
    let written = std::fs::create_dir(name)
        .and_then(|()| own.chain(sdk.into_iter().map(|(path, text)| (path, text.into()))).try_for_each(write));
    written.map_err(|error| Failure::Run(format!("cannot make the folder `{name}`: {error}")))?;
    print(&fill("Made @NAME@/@SOURCE@. Next:\n\n  cd @NAME@\n  @TEST@\n  @BUILD@\n  headgate run pipeline.yaml"))
}
