//! What the engine knows of variables beyond each node's own values, and which values the store has yet to get.

use std::collections::{BTreeMap, BTreeSet};

use headgate_data::event::time::Micros;
use headgate_model::node::NodeId;
use headgate_model::vars::{ArrivalClock, VariableValues, Written};

use crate::dataflow::Dataflow;
use crate::storage::{Scope, Variable};

#[derive(Default)]
pub(crate) struct VariableHistory {
    arrivals: ArrivalClock,
    /// What each port and the API have written, for nodes that a reload adds. At a start, each node's own values too.
    scopes: BTreeMap<Scope, VariableValues>,
    unsaved: BTreeSet<(Scope, String)>,
    /// No write ends before this time.
    next_end: Option<Micros>,
}

impl VariableHistory {
    pub fn restore(&mut self, variables: Vec<Variable>) {
        for Variable { scope, name, written } in variables {
            // The origin of a Kafka record names its partition, and its sequence is an offset, not an arrival time.
            if !written.stamp.origin.contains('/') {
                self.arrivals.pass(written.stamp.sequence);
            }
            self.expect_end(written.until);
            self.scopes.entry(scope).or_default().merge(&name, &written);
        }
    }

    pub fn expect_end(&mut self, until: Option<Micros>) {
        self.next_end = [self.next_end, until].into_iter().flatten().min();
    }

    pub fn next_end(&self) -> Option<Micros> {
        self.next_end
    }

    /// Forgets the writes that have ended. The caller does so for the nodes, and says when their next ones end.
    pub fn expire(&mut self, now: Micros) {
        for values in self.scopes.values_mut() {
            values.expire(now);
        }
        self.next_end = self.scopes.values().filter_map(VariableValues::next_end).min();
    }

    /// A reading of the clock that is later than all earlier ones.
    pub fn next_arrival(&mut self, now: Micros) -> Micros {
        self.arrivals.next(now)
    }

    pub fn get(&self, scope: &Scope) -> Option<&VariableValues> {
        self.scopes.get(scope)
    }

    pub fn record(&mut self, scope: &Scope, writes: &[(String, Written)]) {
        let values = self.scopes.entry(scope.clone()).or_default();
        if values.check_room(writes).is_err() {
            return;
        }
        for (name, written) in writes {
            if values.merge(name, written) {
                self.unsaved.insert((scope.clone(), name.clone()));
                self.next_end = [self.next_end, written.until].into_iter().flatten().min();
            }
        }
    }

    /// The node has taken over the values that were restored for it.
    pub fn hand_over(&mut self, node: NodeId) {
        self.scopes.remove(&Scope::Node(node));
    }

    pub fn forget(&mut self, node: NodeId) {
        self.scopes.retain(|scope, _| !matches!(scope, Scope::Port(id, _) | Scope::Node(id) if *id == node));
    }

    pub fn mark_unsaved(&mut self, scope: Scope, name: String) {
        self.unsaved.insert((scope, name));
    }

    pub fn has_unsaved(&self) -> bool {
        !self.unsaved.is_empty()
    }

    /// The present values of the variables that have changed since the last call.
    pub fn take_unsaved(&mut self, flow: &Dataflow) -> Vec<Variable> {
        let present = |(scope, name): (Scope, String)| {
            let values = match scope {
                Scope::Node(id) => flow.node(flow.index(id)?).config().written(),
                _ => self.scopes.get(&scope)?,
            };
            let writes = values.writes(&name).iter().cloned();
            Some(writes.map(move |written| Variable { written, scope: scope.clone(), name: name.clone() }))
        };
        std::mem::take(&mut self.unsaved).into_iter().filter_map(present).flatten().collect()
    }
}
