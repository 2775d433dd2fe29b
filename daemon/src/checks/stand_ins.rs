//! What the simulation has in place of connectors, a plugin and SQLite.

use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock};

use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::Deserialize;

use headgate_compiler::compile::{RegistryEntry, builtins};
use headgate_data::event::time::Micros;
use headgate_data::event::{Batch, Change, OUT, Output, Path};
use headgate_model::node::*;
use headgate_model::plan::Role;

pub(super) static TYPES: LazyLock<Vec<RegistryEntry>> = LazyLock::new(types);

fn types() -> Vec<RegistryEntry> {
    let own = [
        (Role::Source, "played", Builtin::<Played>::kind("Played")),
        (Role::Operator, "count", Builtin::<Count>::kind("Count")),
    ];
    builtins().into_iter().chain(own).collect()
}

/// An endless source whose part the simulation plays.
#[derive(Deserialize, JsonSchema)]
struct Played {}

impl Options for Played {
    fn prepare(self, _: &Context) -> Result<Runnable, Invalid> {
        Ok(Runnable::Source(Arc::new(self)))
    }
}

impl Source for Played {
    fn run(&self, _: &Arc<dyn SourceContext>) -> Result<(), String> {
        unreachable!("the simulation has no threads")
    }
}

/// Numbers the events of each `from`. Another `version` makes a reload hand its state over, as a swap does.
#[derive(Deserialize, JsonSchema)]
struct Count {
    version: u32,
}

#[derive(Default)]
struct Counts(BTreeMap<Vec<u8>, (u64, bool)>, u32);

impl Options for Count {
    fn shape(_: &serde_json::Value) -> Result<NodeShape, Invalid> {
        Ok(NodeShape { stateful: true, ..NodeShape::default() })
    }

    fn prepare(self, _: &Context) -> Result<Runnable, Invalid> {
        Ok(Runnable::Stateful(Arc::new(self)))
    }
}

impl OperatorFactory for Count {
    fn build(&self, state: Option<&State>) -> Result<Box<dyn Operator>, String> {
        let entries = state.map(|state| state.entries().unwrap()).unwrap_or_default();
        let count =
            |(key, value): (&[u8], &[u8])| (key.to_vec(), (u64::from_le_bytes(value.try_into().unwrap()), false));
        Ok(Box::new(Counts(entries.into_iter().map(count).collect(), self.version)))
    }
}

impl Operator for Counts {
    fn process(&mut self, _: usize, batch: &Batch, _: Micros, output: &mut Output) {
        let path = Path::field("n");
        for event in batch.iter() {
            let count = self.0.entry(event.field("from").unwrap().to_vec()).or_default();
            *count = (count.0 + 1, true);
            let text = count.0.to_string();
            output.edit(OUT, event, &[Change { path: &path, value: Some(0..text.len()) }], text.as_bytes()).unwrap();
        }
    }

    fn signal(&mut self, _: Signal, _: Micros, _: &mut Output) -> Progress {
        Progress::Done
    }

    fn timer(&self) -> Option<Micros> {
        None
    }

    fn reconfigure(&mut self, _: &dyn OperatorFactory) {}

    fn save(&mut self, whole: bool) -> Result<State, String> {
        let mut state = State { version: self.1, whole, log: Vec::new() };
        for (key, (count, has_changed)) in &mut self.0 {
            if std::mem::take(has_changed) || whole {
                state.put(key, Some(&count.to_le_bytes()));
            }
        }
        Ok(state)
    }
}

/// A store that outlives crashes.
#[derive(Default)]
pub(super) struct Disk {
    stored: Mutex<Stored>,
    spooled: Mutex<BTreeMap<(NodeId, u64), (BatchHeader, Batch)>>,
}

impl Disk {
    pub fn save(&self, nodes: &[NodeSnapshot], variables: &[Variable]) {
        let mut stored = self.stored.lock();
        stored.variables.extend_from_slice(variables);
        for NodeSnapshot { id, position_updates, state, held } in nodes {
            let node = stored.nodes.entry(*id).or_default();
            node.positions.extend(position_updates.iter().map(|(key, value)| (key.clone(), value.clone().unwrap())));
            match (state, &mut node.state) {
                (Some((_, change)), Some((_, kept))) if !change.whole => kept.log.extend_from_slice(&change.log),
                (Some(_), kept) => kept.clone_from(state),
                (None, _) => {}
            }
            node.range = held.unwrap_or(node.range);
            self.spooled.lock().retain(|&(owner, number), _| owner != *id || number >= node.range.first);
        }
    }

    pub fn load(&self) -> Stored {
        let (mut stored, mut spooled) = (self.stored.lock().clone(), self.spooled.lock());
        spooled.retain(|(id, number), _| {
            stored.nodes.get(id).is_some_and(|node| (node.range.first..node.range.end).contains(number))
        });
        spooled.iter().for_each(|((id, _), (about, _))| stored.nodes.get_mut(id).unwrap().held.push(about.clone()));
        stored.nodes.values().for_each(|node| assert_eq!(node.held.len() as u64, node.range.end - node.range.first));
        stored
    }
}

impl Spool for Disk {
    fn is_durable(&self) -> bool {
        true
    }

    fn put(&self, node: NodeId, about: &BatchHeader, batch: &Batch) -> Result<(), String> {
        self.spooled.lock().insert((node, about.number), (about.clone(), batch.clone()));
        Ok(())
    }

    fn get(&self, node: NodeId, number: u64) -> Result<Batch, String> {
        Ok(self.spooled.lock()[&(node, number)].1.clone())
    }

    fn release(&self, _: NodeId, _: u64) {}
}
