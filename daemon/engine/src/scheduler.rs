//! Hands the sources' chunks out as jobs, and routes the results in the order in which the jobs were started.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use headgate_data::event::time::Micros;
use headgate_model::node::{ChunkNumber, NodeId, PositionUpdates};
use headgate_model::plan::Role;

use crate::chain::{FinishedJob, Job, ParallelChain};
use crate::dataflow::Dataflow;
use crate::effect::Effect;
use crate::node::{Arrival, ArrivedChunk, Phase, SourceState};
use crate::watermarks;

struct RunningJob {
    chain: Arc<ParallelChain>,
    size: usize,
    chunk_number: ChunkNumber,
    position_updates: PositionUpdates,
    /// `None` until the job has finished.
    finished: Option<FinishedJob>,
}

#[derive(Default)]
pub(crate) struct Scheduler {
    /// Oldest first.
    running: VecDeque<RunningJob>,
    /// The number of the first running job.
    first_number: u64,
    /// Sources take turns, starting after this one.
    last_source: usize,
    /// By the source's index. They are valid for one [`Dataflow::chain_revision`].
    chains: HashMap<usize, Arc<ParallelChain>>,
    chain_revision: u64,
    /// If there are any, other sources get no turn unless they are in a loop.
    only_sources: Vec<NodeId>,
}

impl Scheduler {
    pub fn running_jobs(&self) -> usize {
        self.running.len()
    }

    /// Gives turns only to the sources among these nodes. An empty list lifts the restriction.
    pub fn restrict_to(&mut self, nodes: Vec<NodeId>) {
        self.only_sources = nodes;
    }

    /// The next chunk that may be decoded. Sources take turns, so control messages never queue behind data.
    pub fn next_job(&mut self, flow: &mut Dataflow, now: Micros) -> Option<Job> {
        let ahead = if self.only_sources.is_empty() { watermarks::sources_ahead(flow) } else { Vec::new() };
        let can_start = |&index: &usize| {
            let (place, node) = flow.get(index);
            node.source().is_some_and(SourceState::has_chunk)
                && !ahead.contains(&index)
                && (self.only_sources.is_empty() || self.only_sources.contains(&place.id) || place.is_in_loop())
                // At a stop, chunks that cannot be read again must go into the buffers.
                && (!node.pressure().is_backpressured || flow.is_stopping(index))
        };
        let count = flow.indices().len();
        let index = (1..=count).map(|step| (self.last_source + step) % count).find(can_start)?;
        let ArrivedChunk { chunk, position_updates, number } = *flow.node_mut(index).source_mut()?.start_job()?;
        let (chain, job_number) = (self.chain(flow, index), self.first_number + self.running.len() as u64);
        self.last_source = index;
        self.running.push_back(RunningJob {
            chain: chain.clone(),
            size: chunk.size(),
            chunk_number: number,
            position_updates,
            finished: None,
        });
        Some(Job::new(job_number, chain, chunk, now))
    }

    fn chain(&mut self, flow: &Dataflow, source: usize) -> Arc<ParallelChain> {
        if self.chain_revision != flow.chain_revision() {
            self.forget_chains();
            self.chain_revision = flow.chain_revision();
        }
        self.chains.entry(source).or_insert_with(|| Arc::new(ParallelChain::new(flow, source))).clone()
    }

    /// A chain keeps its graph alive, and with it whatever the old nodes had claimed.
    pub fn forget_chains(&mut self) {
        self.chains.clear();
    }

    pub fn complete(&mut self, flow: &mut Dataflow, finished: FinishedJob, now: Micros) {
        let place = (finished.number - self.first_number) as usize;
        self.running[place].finished = Some(finished);
        while let Some(mut job) = self.running.pop_front_if(|job| job.finished.is_some())
            && let Some(FinishedJob { exits, records, .. }) = job.finished.take()
        {
            self.first_number += 1;
            if let Some(tracer) = flow.tracer() {
                tracer.records.extend(records);
            }
            let (index, origin) = (job.chain.source(), flow.own_origin(job.chain.source()));
            for (from, port, batch) in exits {
                flow.route_except(from, vec![(port, batch)], Some(&|target| job.chain.serves(target)), &origin, now);
            }
            let node = flow.node_mut(index);
            node.mark_dirty();
            if let Some(source) = node.source_mut() {
                source.finish_job(job.chunk_number, job.position_updates);
            }
            flow.emit(Effect::Consumed(flow.graph().nodes[index].id, job.size));
        }
    }
}

/// Whether the node is a table's file, and the last source that has not ended. Its thread never ends by itself, but
/// the node must, or neither a finite run nor what reads the table's `err` port would.
fn is_last_open_file(flow: &Dataflow, index: usize) -> bool {
    let (place, node) = flow.get(index);
    node.phase() == Phase::Running
        && place.is_loaded_file()
        && node.source().is_some_and(|source| source.is_caught_up() && !source.is_busy())
        && flow.iter().all(|(place, node)| place.role() != Role::Source || place.is_table() || node.has_ended())
}

/// Takes a source's next arrival if that needs no job, and returns whether it did.
pub(crate) fn step_source(flow: &mut Dataflow, index: usize) -> bool {
    if is_last_open_file(flow, index) {
        flow.node_mut(index).end();
        return true;
    }
    let is_stopping = flow.is_stopping(index);
    let (place, node) = flow.get_mut(index);
    let never_starts =
        is_stopping && !node.config().is_connected() && !node.has_ended() && node.phase() != Phase::Failed;
    let Some(source) = node.source_mut() else { return false };
    if never_starts && !source.is_busy() {
        source.push(Arrival::End);
    }
    match source.take_marker() {
        None => return false,
        Some(Arrival::Chunk(dropped)) => {
            let effect = Effect::Consumed(place.id, dropped.chunk.size());
            flow.emit(effect);
        }
        Some(Arrival::CaughtUp) => {
            source.catch_up();
            if (place.feeds_control || !place.table_readers.is_empty()) && !is_stopping && source.remember_catching_up()
            {
                node.mark_dirty();
            }
        }
        Some(Arrival::End) => {
            source.catch_up();
            if node.phase() != Phase::Failed {
                node.end();
            }
        }
        Some(Arrival::Failed) => node.fail(),
    }
    true
}
