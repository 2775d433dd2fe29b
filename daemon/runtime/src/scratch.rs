//! Tries events on a copy of a node, made from the files and plugin versions that run.

use std::sync::mpsc;

use serde_json::Value;

use crate::daemon::{Attempt, Daemon, Event};
use crate::deployment::Deployment;
use crate::pipeline::Handle;
use headgate_compiler::compile::{Compiler, builtins};
use headgate_compiler::testbed::{Scratch, Tried};
use headgate_data::event::time;
use headgate_host::Resolver;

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
        let (reply, outcome) = mpsc::channel();
        let _ = self.events.send(Event::Try { pipeline: pipeline.name.clone(), attempt, reply });
        outcome.recv().unwrap_or_else(|_| Err("the pipeline has shut down".into()))
    }
}

impl Deployment {
    pub(crate) fn try_events(&self, pipeline: &str, attempt: Attempt, reply: mpsc::Sender<Result<Tried, String>>) {
        let plan = self.accepted().configuration.plans.iter().find(|plan| plan.name == pipeline).cloned();
        let Some((plan, running)) = plan.zip(self.daemon().pipelines.read().get(pipeline).map(|handle| handle.graph()))
        else {
            return;
        };
        let (mut overrides, plugins) = (
            self.inputs().overrides.clone(),
            Resolver::new(self.accepted().settings.plugin_dir.clone(), self.versions().clone()),
        );
        overrides.extend(attempt.variables.iter().map(|(name, value)| (name.clone(), value.to_string())));
        crate::threads::spawn("try", move || {
            let compiler = Compiler {
                types: &builtins(),
                overrides: &overrides,
                plugins: &plugins,
                durable: false,
                endless: false,
            };
            let scratch = Scratch::new(&plan, &running, &attempt.node, attempt.input.as_deref(), &compiler);
            let _ = reply.send(scratch.and_then(|scratch| scratch.run(attempt.events, time::now())));
        });
    }
}
