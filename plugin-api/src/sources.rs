//! The SDKs as text, for `headgate plugin new` and for Python workers.

macro_rules! files {
    ($folder:literal: $($name:literal),*) => { &[$(($name, include_str!(concat!($folder, $name)))),*] };
}

pub const HEADER: &str = include_str!("../include/headgate_plugin.h");

pub const RUST: &[(&str, &str)] = files!(
    "": "abi.rs", "boundary/call.rs", "boundary/codec.rs", "boundary/mod.rs", "boundary/operator.rs", "boundary/sink.rs",
    "boundary/source.rs", "codec.rs", "errors.rs", "event.rs", "harness/connectors.rs", "harness/host.rs",
    "harness/mod.rs", "harness/operator.rs", "instance.rs", "lib.rs", "operator.rs", "output.rs", "services.rs", "sink.rs",
    "source.rs", "sources.rs", "state.rs"
);

/// The modules come in the order of their imports, and `_worker.py` last among them.
pub const PYTHON: &[(&str, &str)] = files!(
    "../python/": "headgate_plugin/__init__.py", "headgate_plugin/_json.py", "headgate_plugin/_state.py",
    "headgate_plugin/_plugin.py", "headgate_plugin/_sending.py", "headgate_plugin/_timers.py", "headgate_plugin/_held.py",
    "headgate_plugin/_instance.py", "headgate_plugin/_connectors.py", "headgate_plugin/_worker.py",
    "headgate_plugin/testing.py", "headgate_plugin/py.typed"
);

/// The name and the text of each module that a worker needs.
pub fn python_worker() -> impl Iterator<Item = (String, &'static str)> {
    let name = |file: &str| file.trim_end_matches(".py").trim_end_matches("/__init__").replace('/', ".");
    PYTHON.iter().filter(|(file, _)| file.contains("/_")).map(move |(file, text)| (name(file), *text))
}
