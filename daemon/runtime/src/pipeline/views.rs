//! The results that a pipeline keeps: for nodes with `view`, and for `err` ports that have no link.

use std::collections::BTreeMap;

use parking_lot::Mutex;

use super::Handle;
use crate::store::{Page, Store, StoredResults};
use headgate_data::event::{Batch, ERR};
use headgate_engine::{Graph, GraphNode};
use headgate_model::node::{NodeId, Spool};

/// By the node's name: the id that it is stored under, and its ports.
#[derive(Default)]
pub(super) struct Views(Mutex<BTreeMap<String, (NodeId, Ports)>>);

type Ports = BTreeMap<String, StoredResults>;

fn is_kept_as_errors(store: &Store, node: &GraphNode, port: usize) -> bool {
    port == ERR && node.links[ERR].is_empty() && store.is_durable()
}

impl Views {
    /// Keeps the ports that this graph views, and no others.
    pub fn arrange(&self, graph: &Graph, store: &Store, reset: &[String]) -> Result<(), String> {
        let (mut views, mut listed, mut outcome) = (self.0.lock(), Vec::new(), Ok(()));
        let mut before = std::mem::take(&mut *views);
        for node in graph.nodes.iter().filter(|node| !node.is_inner) {
            let Some((keep, id)) = node.keep.zip(graph.first_id(node.config_name())) else { continue };
            let mut old = match before.remove(node.config_name()) {
                _ if reset.iter().any(|name| name == node.config_name()) => BTreeMap::new(),
                Some((known, ports)) if known == id => ports,
                _ => store.kept_results(id).map_err(|why| outcome = Err(why)).into_iter().flatten().collect(),
            };
            let viewed = graph
                .ports(node.config_name())
                .into_iter()
                .filter(|&(owner, port)| !is_kept_as_errors(store, owner, port));
            let mut ports = BTreeMap::new();
            for port in viewed.map(|(owner, port)| &owner.outputs[port]) {
                let mut kept = old.remove(&port.name).filter(|kept| kept.kind == port.kind).unwrap_or_default();
                kept.kind = port.kind;
                kept.trim(keep);
                listed.push((id, port.name.clone()));
                ports.insert(port.name.clone(), kept);
            }
            views.insert(node.config_name().into(), (id, ports));
        }
        drop(views);
        outcome.and_then(|()| if store.is_durable() { store.retain_results(&listed) } else { Ok(()) })
    }

    pub fn add(&self, node: &GraphNode, port: usize, batch: Batch) {
        let Some(keep) = node.keep else { return };
        let batch = batch.compact();
        if let Some(kept) =
            self.0.lock().get_mut(node.config_name()).and_then(|(_, ports)| ports.get_mut(&node.outputs[port].name))
        {
            kept.push(batch);
            kept.trim(keep);
        }
    }

    pub fn take_unsaved(&self) -> Vec<(NodeId, String, StoredResults)> {
        let mut unsaved = Vec::new();
        for (id, ports) in self.0.lock().values_mut() {
            unsaved.extend(ports.iter_mut().filter_map(|(port, kept)| Some((*id, port.clone(), kept.take_unsaved()?))));
        }
        unsaved
    }
}

/// Reads a port's kept events, given the number to start after and how many are wanted.
pub type Pages = Box<dyn Fn(u64, usize) -> Result<Page, String> + Send>;

impl Handle {
    /// `None` if the port keeps no events. A view's pages are of this moment, however slowly they are read.
    pub fn results(&self, graph: &Graph, node: &GraphNode, port: usize) -> Option<Pages> {
        if is_kept_as_errors(&self.store, node, port) {
            let (store, id) = (self.store.clone(), graph.first_id(node.config_name())?);
            return Some(Box::new(move |after, limit| store.kept_errors(id, after, limit)));
        }
        let kept = self.views.0.lock().get(node.config_name())?.1.get(&node.outputs[port].name)?.clone();
        Some(Box::new(move |after, limit| Ok(kept.page(after, limit))))
    }

    pub fn keeps(&self, node: &GraphNode, port: usize) -> bool {
        node.shows(port) && (node.keep.is_some() || is_kept_as_errors(&self.store, node, port))
    }

    /// The number of the newest event of a view.
    pub fn last_result(&self, node: &str, port: &str) -> Option<u64> {
        Some(self.views.0.lock().get(node)?.1.get(port)?.last())
    }
}
