//! What has happened to variables, for the history.

use std::collections::BTreeMap;
use std::sync::Arc;

use headgate_data::event::time::Micros;
use serde_json::Value;

/// Values as the API shows them. A variable without one is null.
pub type ShownValues = BTreeMap<String, Arc<Value>>;

/// One write or expiry, taken over all the nodes that it has reached.
#[derive(Clone, Default)]
pub struct VariableChange {
    /// The port that has sent the message. `None` for an expiry, and for a request of the API.
    pub sender: Option<Arc<str>>,
    /// The message's `@by`.
    pub claimed_by: Option<String>,
    pub before: ShownValues,
    pub after: ShownValues,
    pub until: Option<Micros>,
    pub is_unset: bool,
    pub refusal: Option<String>,
}

impl VariableChange {
    /// Adds what has happened at another node. Where nodes disagree, the first one counts.
    pub(crate) fn add(&mut self, other: VariableChange) {
        for (all, own) in [(&mut self.before, other.before), (&mut self.after, other.after)] {
            for (name, value) in own {
                all.entry(name).or_insert(value);
            }
        }
        self.refusal = self.refusal.take().or(other.refusal);
    }

    /// Whether the history should have it, given that nobody has asked for it by a command.
    pub(crate) fn is_notable(&self) -> bool {
        self.before != self.after || self.refusal.is_some() || (self.until.is_some() && !self.after.is_empty())
    }
}
