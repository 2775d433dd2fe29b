//! Takes chunks from the sources, hands them out as jobs, and puts the results back in order.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use super::stage::Stage;
use super::{Effect, Engine, Finished, Job};
use headgate_data::codec::Chunk;
use headgate_data::event::Batch;
use headgate_data::event::time::Micros;
use headgate_model::node::{ChunkNumber, NodeId, PositionUpdates};

pub enum Arrival {
    Chunk { chunk: Box<Chunk>, position_updates: PositionUpdates, chunk_number: ChunkNumber },
    CaughtUp,
    End,
}

/// The source side of a node.
#[derive(Default)]
pub(crate) struct Intake {
    /// Bounded by the feed, which lets a source run only a few chunks ahead.
    pub queue: VecDeque<Arrival>,
    jobs: usize,
    pub caught_up: bool,
    /// Positions that moved since the last snapshot.
    pub position_updates: BTreeMap<String, Option<String>>,
    /// The last chunk that has been dealt with.
    pub chunk_number: ChunkNumber,
    /// A shutdown found it held back, so what it can read again stays unread.
    pub leaves_unread: bool,
    /// Rebuilt after any change to a node.
    pub stage: Option<Arc<Stage>>,
}

/// The jobs that are out, oldest first.
#[derive(Default)]
pub(crate) struct Jobs {
    first_number: u64,
    out: VecDeque<Outstanding>,
    /// Sources take turns, starting after this one.
    last_source: usize,
}

struct Outstanding {
    stage: Arc<Stage>,
    size: usize,
    position_updates: PositionUpdates,
    chunk_number: ChunkNumber,
    exits: Option<Vec<(usize, usize, Batch)>>,
}

impl Jobs {
    pub fn is_empty(&self) -> bool {
        self.out.is_empty()
    }
}

impl Engine {
    pub fn offer(&mut self, source: NodeId, arrival: Arrival) {
        if let Some(index) = self.graph.index(source) {
            self.slots[index].intake.queue.push_back(arrival);
        }
    }

    /// How many chunks of a source wait that could not be read again.
    pub fn irreplaceable(&self, source: NodeId) -> usize {
        let queue = self.graph.index(source).into_iter().flat_map(|index| &self.slots[index].intake.queue);
        queue
            .filter(|arrival| matches!(arrival, Arrival::Chunk { position_updates, .. } if position_updates.is_empty()))
            .count()
    }

    pub fn jobs_out(&self) -> usize {
        self.jobs.out.len()
    }

    /// The next chunk that may be decoded. Sources take turns, so control never queues behind data.
    pub fn next_job(&mut self, now: Micros, is_let_in: impl Fn(NodeId) -> bool) -> Option<Job> {
        let can_start = |&index: &usize| {
            let slot = &self.slots[index];
            match slot.intake.queue.front() {
                Some(_) if !is_let_in(self.graph.nodes[index].id) && !self.graph.nodes[index].is_in_loop() => false,
                Some(Arrival::Chunk { position_updates, .. }) if self.is_stopping(index) => {
                    !slot.intake.leaves_unread || position_updates.is_empty()
                }
                Some(Arrival::Chunk { .. }) => !slot.held_back,
                _ => false,
            }
        };
        let (count, last) = (self.slots.len(), self.jobs.last_source);
        let index =
            (1..=count).map(|step| (last + step) % count).find(can_start).filter(|_| self.controls.is_empty())?;
        let stage = self.slots[index]
            .intake
            .stage
            .clone()
            .unwrap_or_else(|| Arc::new(Stage::new(&self.graph, &self.slots, index)));
        let intake = &mut self.slots[index].intake;
        let Some(Arrival::Chunk { chunk, position_updates, chunk_number }) = intake.queue.pop_front() else {
            return None;
        };
        (intake.jobs, intake.stage) = (intake.jobs + 1, Some(stage.clone()));
        self.jobs.last_source = index;
        let number = self.jobs.first_number + self.jobs.out.len() as u64;
        self.jobs.out.push_back(Outstanding {
            stage: stage.clone(),
            size: chunk.size(),
            position_updates,
            chunk_number,
            exits: None,
        });
        Some(Job { number, stage, chunk: *chunk, now })
    }

    pub fn complete(&mut self, Finished { number, exits }: Finished, now: Micros) {
        self.jobs.out[(number - self.jobs.first_number) as usize].exits = Some(exits);
        while let Some(Outstanding { stage, size, position_updates, chunk_number, exits }) =
            self.jobs.out.pop_front_if(|job| job.exits.is_some())
        {
            self.jobs.first_number += 1;
            for (from, port, batch) in exits.into_iter().flatten() {
                self.route(from, vec![(port, batch)], Some(&stage), now);
            }
            let slot = &mut self.slots[stage.source];
            (slot.unsaved, slot.intake.chunk_number) = (true, chunk_number);
            slot.intake.jobs -= 1;
            slot.intake.position_updates.extend(position_updates);
            self.effects.push(Effect::Consumed(self.graph.nodes[stage.source].id, size));
        }
    }

    /// Takes in the marks that a source has sent, once all its earlier chunks are through.
    pub(crate) fn step_source(&mut self, index: usize) -> bool {
        let is_stopping = self.is_stopping(index);
        let slot = &mut self.slots[index];
        if is_stopping
            && !slot.published.connected
            && !slot.ended
            && slot.intake.queue.is_empty()
            && slot.intake.jobs == 0
        {
            slot.intake.queue.push_back(Arrival::End);
        }
        match slot.intake.queue.front() {
            Some(Arrival::Chunk { chunk, position_updates, .. })
                if slot.intake.leaves_unread && !position_updates.is_empty() =>
            {
                self.effects.push(Effect::Consumed(self.graph.nodes[index].id, chunk.size()));
            }
            Some(Arrival::CaughtUp) if slot.intake.jobs == 0 => slot.intake.caught_up = true,
            Some(Arrival::End) if slot.intake.jobs == 0 => (slot.intake.caught_up, slot.ended) = (true, true),
            _ => return false,
        }
        slot.intake.queue.pop_front();
        true
    }

    pub(crate) fn forget_stages(&mut self) {
        self.slots.iter_mut().for_each(|slot| slot.intake.stage = None);
    }
}
