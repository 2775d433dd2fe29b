//! Loads the plugin, checks its options, and picks the checks for its role.

use std::path::Path;
use std::sync::Arc;

use serde_json::{Value, json};

use super::report::{CheckStatus, PluginCheck};
use crate::manifest::Role;
use crate::node_type::{PluginNodeType, Resolver, own_options};
use headgate_data::event::{Batch, Builder};
use headgate_model::node::NodeType;
use headgate_model::vars::{Binder, Problem, Secrets, Spot, Tree};

const SAMPLE: &str = "{\"id\":1,\"message\":\"one\"}\n{\"id\":2,\"message\":\"twö\",\"user\":{\"tags\":[]}}\n{}\n";

fn joined(problems: Vec<Problem>) -> String {
    problems.into_iter().map(|problem| problem.message).collect::<Vec<_>>().join("; ")
}

impl PluginCheck {
    /// An error means that the plugin does not load. Without `options`, the plugin gets only its defaults.
    pub fn run(
        file: &Path,
        python: Option<&str>,
        options: Option<Value>,
        events: Option<&Batch>,
    ) -> Result<PluginCheck, String> {
        let file = std::path::absolute(file).map_err(|error| error.to_string())?;
        let secrets = Secrets::default();
        let node = json!({"plugin": file.to_string_lossy().replace('$', "$$"), "isolation": "process", "timeout": "10s", "python": python, "options": options});
        let tree = Tree::of(&node, Spot::default());
        let folder = std::env::current_dir().unwrap_or_default();
        let node_type = Resolver::default()
            .load(&tree, &folder, &secrets)
            .map_err(|problems| joined(problems).replacen("`plugin`: ", "", 1))?;
        let mut binder = Binder::new(&|_| None, &secrets);
        let bound = binder.bind(&tree, "", &node_type.schema());
        let manifest = serde_json::from_slice(&node_type.placement.describe(&own_options(&bound))?)
            .map_err(|error| error.to_string())?;
        let mut trial = PluginCheck { manifest, checks: Vec::new() };
        if binder.problems.is_empty() {
            trial.exercise_role(&node_type, &bound, events);
        } else if options.is_none() {
            trial.note("options", CheckStatus::Skipped, joined(binder.problems) + "; give them with `--options`");
        } else {
            trial.note("options", CheckStatus::Failed, joined(binder.problems));
        }
        Ok(trial)
    }

    fn exercise_role(&mut self, node_type: &PluginNodeType, bound: &Value, events: Option<&Batch>) -> Option<()> {
        let options = own_options(bound);
        let checked = node_type.placement.check(&options, None, &Arc::default());
        self.step("options", checked.map(|()| ((), String::from_utf8_lossy(&options).into())))?;
        let sample = Builder::from_lines(SAMPLE.into(), |_, _, _| {}).finish(Arc::default());
        let endpoint = node_type.endpoint(options.into(), &Arc::default());
        match node_type.manifest.role {
            Role::Operator => self.exercise_operator(node_type, bound, events.unwrap_or(&sample)),
            Role::Codec => self.exercise_codec(node_type, bound, events.unwrap_or(&sample)),
            Role::Source => self.exercise_source(&endpoint),
            Role::Sink => self.exercise_sink(&endpoint, events),
        }
    }
}
