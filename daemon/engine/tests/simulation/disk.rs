//! A model of the store, which outlives crashes.

use std::collections::BTreeMap;
use std::sync::Arc;

use headgate_data::event::Batch;
use headgate_engine::{BatchHeader, Checkpoint, CheckpointError, StoreReply, StoreRequest, Stored, Variable};
use headgate_model::node::{NodeId, NodeIds};
use headgate_state::{Delta, MemoryDisk, Shard};

/// A copy is a backup, as long as no state has moved to files.
#[derive(Clone, Default)]
pub struct Disk {
    /// While the disk is full, every write fails.
    pub is_full: bool,
    pub state_files: Arc<MemoryDisk>,
    /// The batches of `err` events, oldest first.
    pub kept_errors: Vec<Batch>,
    stored: Stored,
    /// All of each shard, as one delta.
    shards: BTreeMap<NodeId, Delta>,
    spool: BTreeMap<(NodeId, u64), (BatchHeader, Batch)>,
    node_ids: NodeIds,
    new_nodes: Vec<NodeIds>,
}

impl Disk {
    pub fn node_ids(&self) -> NodeIds {
        self.node_ids.clone()
    }

    /// The next write adds the new ones among these nodes.
    pub fn register(&mut self, node_ids: NodeIds) {
        self.new_nodes.push(node_ids);
    }

    fn begin_write(&mut self) -> Result<(), String> {
        if self.is_full {
            return Err("the disk is full".into());
        }
        for (key, id) in self.new_nodes.drain(..).flat_map(|node_ids| node_ids.ids) {
            self.stored.nodes.entry(id).or_default().name.clone_from(&key.1);
            self.node_ids.ids.insert(key, id);
            self.node_ids.last = self.node_ids.last.max(id);
        }
        Ok(())
    }

    pub fn save_variables(&mut self, variables: &[Variable]) -> Result<(), String> {
        self.begin_write()?;
        self.stored.variables.extend_from_slice(variables);
        Ok(())
    }

    pub fn serve(&mut self, request: StoreRequest) -> Option<StoreReply> {
        Some(match request {
            StoreRequest::WriteBatch(node, header, batch) => {
                let number = header.number;
                let written = self.begin_write().map(|()| _ = self.spool.insert((node, number), (header, batch)));
                StoreReply::BatchWritten(node, number, written)
            }
            StoreRequest::ReadBatch(node, number) => {
                // A batch can be passed, and deleted, while a request to read it ahead is on its way.
                StoreReply::BatchRead(node, number, Ok(self.spool.get(&(node, number))?.1.clone()))
            }
            StoreRequest::DeleteBatches(node, end) => {
                self.spool.retain(|&(owner, number), _| owner != node || number >= end);
                return None;
            }
            StoreRequest::KeepErrors(node, batch) => {
                StoreReply::ErrorsKept(node, self.kept_errors.push_mut(batch).weight())
            }
            StoreRequest::WriteCheckpoint(checkpoint) => {
                StoreReply::CheckpointWritten(self.write_checkpoint(checkpoint).map_err(CheckpointError::Retry))
            }
        })
    }

    fn write_checkpoint(
        &mut self,
        Checkpoint { nodes, buffers, removed, variables }: Checkpoint,
    ) -> Result<(), String> {
        self.save_variables(&variables)?;
        self.stored.nodes.retain(|id, _| !removed.contains(id));
        self.node_ids.ids.retain(|_, id| !removed.contains(id));
        for &id in &removed {
            self.write_shard(id, None);
        }
        for (id, snapshot) in nodes {
            if snapshot.state.is_some() {
                self.write_shard(id, snapshot.delta.clone());
            }
            let node = self.stored.nodes.get_mut(&id).expect("a checkpoint names only nodes that the store has");
            if snapshot.clears_positions {
                node.positions.clear();
            }
            node.positions
                .extend(snapshot.position_updates.iter().map(|(key, value)| (key.clone(), value.clone().unwrap())));
            match (&snapshot.state, &mut node.state) {
                (Some((_, change)), Some((_, state))) if !change.whole => state.log.extend_from_slice(&change.log),
                (Some(_), state) => state.clone_from(&snapshot.state),
                (None, _) => {}
            }
            node.has_caught_up = snapshot.has_caught_up;
            node.has_finished = snapshot.has_finished;
        }
        for (id, buffer) in buffers {
            self.stored.nodes.get_mut(&id).unwrap().range = buffer.range;
            self.spool.extend(buffer.batches.into_iter().map(|(header, batch)| ((id, header.number), (header, batch))));
            self.spool.retain(|&(owner, number), _| owner != id || number >= buffer.range.first);
        }
        Ok(())
    }

    fn write_shard(&mut self, id: NodeId, delta: Option<Delta>) {
        let old = self.shards.remove(&id);
        for run in old.iter().flat_map(|old| &old.runs) {
            run.set_stored(false);
        }
        let Some(delta) = delta else { return };
        for run in &delta.runs {
            run.set_stored(true);
        }
        assert!(delta.is_whole || old.is_some(), "the first delta of a shard is whole");
        self.shards.insert(id, old.into_iter().fold(delta, |delta, old| old.followed_by(delta)));
    }

    /// What a start finds.
    pub fn load(&mut self) -> Stored {
        self.new_nodes.clear();
        let mut stored = self.stored.clone();
        self.spool.retain(|(id, number), _| stored.nodes.get(id).is_some_and(|node| *number < node.range.end));
        for (id, node) in &mut stored.nodes {
            let header =
                |number| self.spool.get(&(*id, number)).expect("a checkpoint covers only spooled batches").0.clone();
            node.batches = (node.range.first..node.range.end).map(header).collect();
            if let (Some((_, state)), Some(delta)) = (&mut node.state, self.shards.get_mut(id)) {
                let pages = delta.pages.clone().into_iter().collect();
                let shard = Shard::restore(&delta.manifest, pages, &(self.state_files.clone() as _)).unwrap();
                delta.runs = shard.runs();
                state.shard = Some(shard);
            }
        }
        stored
    }
}
