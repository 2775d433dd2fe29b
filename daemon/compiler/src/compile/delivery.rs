//! Checks the options whose promise depends on other nodes.

use headgate_engine::{Graph, GraphNode};
use headgate_model::plan::{Diagnostics, Plan};

/// The first exactly-once sink that keeps an outbox, which is any that no state topic commits for.
pub fn needs_store(graph: &Graph) -> Option<&GraphNode> {
    let with_state_topic = (0..graph.nodes.len()).filter(|&index| graph.nodes[index].unbound.shape.has_state_topic);
    let mut nodes = graph.nodes.iter().zip(graph.downstream(with_state_topic));
    nodes.find(|(node, is_behind)| node.unbound.shape.is_exactly_once && !is_behind).map(|(node, _)| node)
}

pub(super) fn check(plan: &Plan, graph: &Graph, is_durable: bool, diagnostics: &mut Diagnostics) {
    let without_store = needs_store(graph).filter(|_| !is_durable).map(|sink| sink.id);
    for (index, (node, written)) in graph.nodes.iter().zip(&plan.nodes).enumerate() {
        let (name, shape) = (node.config_name(), &node.unbound.shape);
        if without_store == Some(node.id) {
            diagnostics.warn(
                &plan.text,
                written.spot,
                format!("`{name}` is `exactly_once`, which `run` refuses without a `data_dir`"),
            );
        }
        if shape.shares_progress && !shape.has_state_topic {
            let mut fed = graph.nodes.iter().zip(graph.downstream([index]));
            if let Some((sink, _)) = fed.find(|(other, is_fed)| *is_fed && other.unbound.shape.is_exactly_once) {
                let message = format!(
                    "`{}` is exactly once only while this daemon is the only member of the consumer group of `{name}`; \
                     for several daemons, set `state_topic`",
                    sink.config_name()
                );
                diagnostics.warn(&plan.text, written.spot, message);
            }
        }
        // No list of topics could then keep a sink's template from writing control messages.
        if let Some(pattern) = written.options.get("topic_pattern").filter(|_| node.feeds_control) {
            diagnostics.error(
                &plan.text,
                pattern.spot,
                format!("`{name}` feeds a control port, so it must name its `topics`"),
            );
        }
    }
}
