//! The SDKs as text, for `headgate plugin new` and for Python workers.

macro_rules! files {
    ($folder:literal: $($name:literal),*) => { &[$(($name, include_str!(concat!($folder, $name)))),*] };
}

pub const HEADER: &str = include_str!("../include/headgate_plugin.h");

pub const RUST: &[(&str, &str)] = files!(
    "": "abi.rs", "boundary.rs", "event.rs", "harness.rs", "instance.rs", "lib.rs", "operator.rs", "output.rs",
    "sources.rs", "state.rs"
);

pub const PYTHON: &[(&str, &str)] = files!(
    "../python/": "headgate_plugin/__init__.py", "headgate_plugin/_json.py", "headgate_plugin/_instance.py",
    "headgate_plugin/_state.py", "headgate_plugin/testing.py", "headgate_plugin/py.typed"
);

/// The modules of a worker, in the order of their imports.
pub const PYTHON_WORKER: [(&str, &str); 5] = [
    ("headgate_plugin", PYTHON[0].1),
    ("headgate_plugin._json", PYTHON[1].1),
    ("headgate_plugin._state", PYTHON[3].1),
    ("headgate_plugin._instance", PYTHON[2].1),
    ("headgate_plugin._worker", include_str!("../python/headgate_plugin/_worker.py")),
];
