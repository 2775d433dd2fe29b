//! What a reload tells its user when a change will not do what it seems to.

use headgate_model::plan::Role;
use headgate_model::vars::VariableValues;

use crate::graph::{ControlLink, Graph, GraphNode};

/// Only a port that leads to some control port has its values remembered, so a new control link misses earlier ones.
pub(super) fn unheard_controls(running: &Graph, graph: &Graph, node: &GraphNode) -> Vec<String> {
    let warning = |link: &ControlLink| {
        let sender = &graph.nodes[link.node];
        let before = running.node(sender.id).filter(|_| !sender.is_in_loop())?;
        let port = before.outputs.iter().position(|port| port.name == sender.outputs[link.port].name)?;
        let was_control_input = before.links[port].iter().any(|target| target.data().is_none());
        if was_control_input || before.events_out(port) == 0 {
            return None;
        }
        let (node, name) = (node.config_name(), sender.config_name());
        let advice = if sender.role() == Role::Source {
            format!("; `--reset-state {name}` makes that source read its input again")
        } else {
            String::new()
        };
        Some(format!(
            "node `{node}` gets only the control messages that `{name}` sends from now on, because that port was not a \
             control input before{advice}"
        ))
    };
    node.controls.iter().filter_map(warning).collect()
}

pub(super) fn hidden_defaults(node: &GraphNode, written: &VariableValues) -> Vec<String> {
    let is_hidden = |name: &&String| {
        written.get(name).zip(node.unbound.spec.defaults.get(*name)).is_some_and(|(written, default)| {
            written.hidden_default != Some(default.digest())
                && written.value.as_ref().is_some_and(|value| *value != default.value)
        })
    };
    let warning = |name: &String| {
        let advice = format!("`headgate unset {name}` returns to the default");
        format!(
            "node `{}`: the default of ${name} was edited, but a value that was set at run time still overrides \
            it; {advice}",
            node.config_name()
        )
    };
    node.unbound.uses.keys().filter(is_hidden).map(warning).collect()
}
