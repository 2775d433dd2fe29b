//! Hands the sources' chunks out as jobs, and routes the results in the order in which the jobs were started.
//!
//! Where such a result passes a stateful operator, its way through the stateless ones behind that is a further job, a
//! *continuation*. Nothing else begins one, so the engine comes to rest soon after it has stopped handing out chunks.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use headgate_data::event::Batch;
use headgate_data::event::time::Micros;
use headgate_model::node::{ChunkNumber, NodeId, PositionUpdates};
use headgate_model::plan::Role;

use crate::chain::{FinishedJob, Job, JobInput, ParallelChain};
use crate::dataflow::Dataflow;
use crate::effect::Effect;
use crate::graph::Target;
use crate::node::{Arrival, ArrivedChunk, Phase, SourceState};
use crate::origin::Origin;
use crate::watermarks;

struct RunningJob {
    chain: Arc<ParallelChain>,
    origin: Origin,
    /// The chunk's size, number and positions. A continuation has none.
    chunk: Option<(usize, ChunkNumber, PositionUpdates)>,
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
    /// Those that nobody has taken yet. `None` if all such work is done in place.
    continuations: Option<VecDeque<Job>>,
    /// By the index of their head. They are valid for one [`Dataflow::chain_revision`].
    chains: HashMap<usize, Arc<ParallelChain>>,
    chain_revision: u64,
    /// If there are any, other sources get no turn unless they are in a loop.
    only_sources: Vec<NodeId>,
}

impl Scheduler {
    pub fn running_jobs(&self) -> usize {
        self.running.len()
    }

    pub fn enable_continuations(&mut self) {
        self.continuations.get_or_insert_default();
    }

    pub fn next_continuation(&mut self) -> Option<Job> {
        self.continuations.as_mut()?.pop_front()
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
        let turn = |&index: &usize| (index + count - 1 - self.last_source % count) % count;
        let index = flow.ready_indices().filter(can_start).min_by_key(turn)?;
        let ArrivedChunk { chunk, position_updates, number } = *flow.node_mut(index).source_mut()?.start_job()?;
        self.last_source = index;
        let (chain, origin) = (self.chain(flow, index), flow.own_origin(index));
        let running =
            RunningJob { chain, origin, chunk: Some((chunk.size(), number, position_updates)), finished: None };
        Some(self.start(running, JobInput::Chunk(Box::new(chunk)), now))
    }

    fn start(&mut self, running: RunningJob, input: JobInput, now: Micros) -> Job {
        let job = Job::new(self.first_number + self.running.len() as u64, running.chain.clone(), input, now);
        self.running.push_back(running);
        job
    }

    /// The chain that a batch on this link may take in a continuation, with the port by which it enters.
    fn chain_behind(&mut self, flow: &Dataflow, sender: usize, target: Target) -> Option<(Arc<ParallelChain>, usize)> {
        let (Target::Data { node: head, port }, sender) = (target, flow.node(sender).operator()?.instance()?) else {
            return None;
        };
        let (place, node) = flow.get(head);
        // Control messages and the rows of tables must take effect before any later chunk begins.
        let is_awaited = place.feeds_control || !place.table_readers.is_empty();
        if !node.is_open()
            || place.unbound.shape.stateful
            || place.is_in_loop()
            || is_awaited
            || flow.shadow_plan().is_some()
        {
            return None;
        }
        let chain = node.operator().map(|_| self.chain(flow, head))?;
        (chain.serves(target) && !chain.must_not_lag(sender.output_watermark().is_some())).then_some((chain, port))
    }

    fn continue_in_job(
        &mut self,
        flow: &mut Dataflow,
        link: (usize, Target),
        batch: &Batch,
        origin: &Origin,
        now: Micros,
    ) -> bool {
        let Some((chain, port)) = self.chain_behind(flow, link.0, link.1) else { return false };
        if let Some(operator) = flow.node_mut(chain.head()).operator_mut() {
            operator.start_job();
        }
        let running = RunningJob { chain, origin: origin.clone(), chunk: None, finished: None };
        let job = self.start(running, JobInput::Batch(port, batch.clone()), now);
        self.continuations.get_or_insert_default().push_back(job);
        true
    }

    fn chain(&mut self, flow: &Dataflow, head: usize) -> Arc<ParallelChain> {
        if self.chain_revision != flow.chain_revision() {
            self.forget_chains();
            self.chain_revision = flow.chain_revision();
        }
        let earlier = || self.running.iter().map(|job| &*job.chain).rfind(|chain| chain.head() == head);
        match self.chains.get(&head) {
            Some(chain) if !chain.is_provisional() || earlier().is_some() => chain.clone(),
            _ => {
                self.chains.entry(head).insert_entry(Arc::new(ParallelChain::new(flow, head, earlier()))).get().clone()
            }
        }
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
            let (index, origin) = (job.chain.head(), &job.origin);
            // An iteration's events may belong to a checkpoint that has been cut, and that one looks only at buffers.
            let may_continue = self.continuations.is_some() && !flow.graph().nodes[index].is_in_loop();
            for (from, port, batch) in exits {
                let is_served = |target| job.chain.serves(target);
                flow.route_except(
                    from,
                    vec![(port, batch)],
                    Some(&is_served),
                    origin,
                    now,
                    |flow, from, target, batch| {
                        may_continue && self.continue_in_job(flow, (from, target), batch, origin, now)
                    },
                );
            }
            let node = flow.node_mut(index);
            let Some((size, number, position_updates)) = job.chunk else {
                if let Some(operator) = node.operator_mut() {
                    operator.finish_job();
                }
                continue;
            };
            node.mark_dirty();
            if let Some(source) = node.source_mut() {
                source.finish_job(number, position_updates);
            }
            flow.emit(Effect::Consumed(flow.graph().nodes[index].id, size));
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
