//! The sink's `topic` as a template.

use std::collections::BTreeSet;

use super::client::check_topic;
use headgate_data::event::{Event, json};
use headgate_model::expr::Scope;
use headgate_model::node::{Invalid, Template};

pub(super) fn check_template(topic: &Template) -> Result<(), Invalid> {
    if topic.constant().is_none() && topic.prefix().is_empty() {
        return Err(Invalid::new("topic", "must start with fixed text, so that an event cannot choose just any topic"));
    }
    check_topic("topic", &topic.fixed_parts().collect::<Vec<_>>().join("x"))
}

/// Replaces the content of `name` with the topic that a template yields for this event.
pub(super) fn render_topic(
    topic: &Template,
    event: Event,
    scope: &Scope,
    control_topics: &BTreeSet<String>,
    name: &mut String,
) -> Result<(), String> {
    topic.render(event, scope, name)?;
    if let Err(invalid) = check_topic("topic", name) {
        Err(format!("topic: {:?} is not valid, since {}", json::excerpt(name), invalid.why))
    } else if control_topics.contains(name) {
        Err(format!("topic: this daemon reads `{name}` for control messages, so a template may not send events to it"))
    } else {
        Ok(())
    }
}
