//! The newest events of the nodes with `view`.

use std::collections::BTreeMap;

use headgate_data::event::{Batch, ERR};
use headgate_engine::{Graph, GraphNode};
use headgate_model::node::NodeId;
use parking_lot::Mutex;

use crate::store::{Store, StoredResults};

/// The results of one node, by port.
type Ports = BTreeMap<String, StoredResults>;

/// By the node's name: the id that the node is stored under, and its results.
#[derive(Default)]
pub(super) struct Views(Mutex<BTreeMap<String, (NodeId, Ports)>>);

/// The results that nodes start from after a reload, unless they keep those that they have.
#[derive(Default)]
pub(super) struct LoadedViews {
    nodes: BTreeMap<NodeId, Ports>,
    errors: Vec<String>,
}

/// Each node with `view`, with the id that it is stored under and how many events it keeps.
fn viewed(graph: &Graph) -> impl Iterator<Item = (&str, NodeId, usize)> {
    let nodes = graph.nodes.iter().filter(|node| !node.is_inner);
    nodes.filter_map(|node| Some((node.config_name(), graph.first_id(node.config_name())?, node.keep?)))
}

impl Views {
    /// Reads what the store has for the nodes of a new graph that have no view yet.
    pub fn load(&self, graph: &Graph, store: &Store, reset: &[String]) -> LoadedViews {
        let mut loaded = LoadedViews::default();
        for (name, id, _) in viewed(graph) {
            if reset.iter().any(|reset| reset == name) {
                loaded.nodes.insert(id, Ports::new());
            } else if self.0.lock().get(name).is_none_or(|(known, _)| *known != id) {
                let stored = store.kept_results(id).map_err(|why| loaded.errors.push(why)).unwrap_or_default();
                loaded.nodes.insert(id, stored.into_iter().collect());
            }
        }
        loaded
    }

    /// Keeps the ports that this graph views, and no others. Returns those ports, and what could not be loaded.
    pub fn arrange(
        &self,
        graph: &Graph,
        mut loaded: LoadedViews,
        is_durable: bool,
    ) -> (Vec<(NodeId, String)>, Vec<String>) {
        let (mut views, mut listed) = (self.0.lock(), Vec::new());
        let mut before = std::mem::take(&mut *views);
        for (name, id, keep) in viewed(graph) {
            let mut old = loaded.nodes.remove(&id).or_else(|| Some(before.remove(name)?.1)).unwrap_or_default();
            let mut ports = Ports::new();
            for (owner, index) in graph.ports(name) {
                // The store keeps far more of an `err` port that has no link.
                if index == ERR && owner.links[ERR].is_empty() && is_durable {
                    continue;
                }
                let port = &owner.outputs[index];
                let mut results = old.remove(&port.name).filter(|old| old.kind == port.kind).unwrap_or_default();
                results.kind = port.kind;
                results.trim(keep);
                listed.push((id, port.name.clone()));
                ports.insert(port.name.clone(), results);
            }
            views.insert(name.into(), (id, ports));
        }
        (listed, loaded.errors)
    }

    pub fn add(&self, node: &GraphNode, port: usize, batch: Batch) {
        let Some(keep) = node.keep else { return };
        let (batch, mut views) = (batch.compact(), self.0.lock());
        if let Some(results) =
            views.get_mut(node.config_name()).and_then(|(_, ports)| ports.get_mut(&node.outputs[port].name))
        {
            results.push(batch);
            results.trim(keep);
        }
    }

    pub fn get(&self, node: &str, port: &str) -> Option<StoredResults> {
        self.0.lock().get(node)?.1.get(port).cloned()
    }

    pub fn last(&self, node: &str, port: &str) -> Option<u64> {
        Some(self.0.lock().get(node)?.1.get(port)?.last())
    }

    /// Writes the results that have changed since the last call.
    pub fn save(&self, store: &Store) -> Result<(), String> {
        let mut unsaved = Vec::new();
        for (id, ports) in self.0.lock().values_mut() {
            unsaved.extend(
                ports.iter_mut().filter_map(|(port, results)| Some((*id, port.clone(), results.take_unsaved()?))),
            );
        }
        if unsaved.is_empty() {
            return Ok(());
        }
        store.keep_results(&unsaved).inspect_err(|_| {
            for results in self.0.lock().values_mut().flat_map(|(_, ports)| ports.values_mut()) {
                results.mark_unsaved();
            }
        })
    }
}
