//! Tries events on a copy of a node, made from the files and plugin versions that run.

use std::collections::BTreeMap;
use std::sync::mpsc;

use serde_json::Value;

use crate::daemon::{Daemon, Running};
use crate::pipeline::Handle;
use headgate_compiler::compile::{Compiler, builtins};
use headgate_compiler::testbed::{Scratch, Tried};
use headgate_data::event::time;
use headgate_host::Resolver;

/// Events to try on a copy of a node.
pub struct Attempt {
    pub node: String,
    pub input: Option<String>,
    /// As JSON text.
    pub events: Vec<String>,
    /// These go before the node's present values.
    pub variables: BTreeMap<String, Value>,
}

impl Daemon {
    /// Waits for the outcome. The supervisor only hands over what it takes, and goes on with its own work.
    pub fn try_events(&self, pipeline: &Handle, mut attempt: Attempt) -> Result<Tried, String> {
        let graph = pipeline.graph();
        let used = || graph.named(&attempt.node).flat_map(|node| node.unbound.uses.keys().map(String::as_str));
        if let Some(stray) = attempt.variables.keys().find(|name| used().all(|known| known != *name)) {
            return Err(headgate_model::expr::unknown("variable", stray, used()));
        }
        let written = pipeline.variables(Some(attempt.node.clone())).into_iter().flatten();
        for variable in written.filter(|variable| variable.stamp.is_some() || variable.is_scoped) {
            attempt.variables.entry(variable.name).or_insert_with(|| Value::clone(&variable.value));
        }
        let Running { plan, graph, settings, mut overrides, versions, .. } = self.running(&pipeline.name)?;
        overrides.extend(attempt.variables.iter().map(|(name, value)| (name.clone(), value.to_string())));
        let (reply, outcome) = mpsc::channel();
        // The caller's thread may have too small a stack for a script.
        crate::threads::spawn("try", move || {
            let plugins = Resolver::new(settings.plugin_dir, versions);
            let compiler = Compiler {
                types: &builtins(),
                overrides: &overrides,
                plugins: &plugins,
                durable: false,
                endless: false,
            };
            let scratch = Scratch::new(&plan, &graph, &attempt.node, attempt.input.as_deref(), &compiler);
            let _ = reply.send(scratch.and_then(|scratch| scratch.run(attempt.events, time::now())));
        });
        outcome.recv().unwrap_or_else(|_| Err("the pipeline has shut down".into()))
    }
}
