//! The work that runs on any worker thread: decoding a chunk, and the stateless operators that follow.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use headgate_data::codec::Chunk;
use headgate_data::event::time::Micros;
use headgate_data::event::{Batch, ERR};
use headgate_model::node::{Runnable, Tape, Transform, stats};
use headgate_model::plan::Role;

use crate::dataflow::Dataflow;
use crate::graph::{Graph, Target};
use crate::ports::Outputs;
use crate::shadow::{Call, Cause, Record, ShadowPlan};

/// A source or a stateless operator, and the stateless operators that it reaches without passing any other node. A chain
/// never changes, so workers need no lock. An operator with several feeders may be in several chains.
pub(crate) struct ParallelChain {
    graph: Arc<Graph>,
    head: usize,
    /// The operators in the chain, by their indices in the graph.
    members: Vec<Option<Arc<dyn Transform>>>,
    /// An operator was left out only because a job was running.
    is_provisional: bool,
    /// Some stateful operator is behind the chain.
    feeds_state: bool,
    /// Some operator in the chain or behind it has several feeders.
    meets_others: bool,
    /// A feedback link starts in the chain or behind it.
    feeds_back: bool,
    shadow: Option<Arc<ShadowPlan>>,
    /// A moving mean of the time that the chain's jobs have taken.
    nanos_per_kibibyte: AtomicU64,
}

impl ParallelChain {
    /// `earlier` is the chain of the head's latest job that is still running.
    pub fn new(flow: &Dataflow, head: usize, earlier: Option<&ParallelChain>) -> ParallelChain {
        let mut is_provisional = false;
        let graph = flow.graph().clone();
        let mut members: Vec<Option<Arc<dyn Transform>>> = vec![None; graph.nodes.len()];
        for &index in &graph.order {
            let (place, node) = flow.get(index);
            let follows = place.feeders().any(|feeder| feeder == head || members[feeder].is_some())
                // In a loop, another feeder may be outside the iteration.
                && (!place.is_in_loop() || place.only_feeder().is_some());
            if (follows || index == head)
                && node.is_open()
                && let Some(Runnable::Stateless(transform)) = node.config().runnable()
            {
                // Another feeder could make that job's batch wait in the node's buffer, and this chain's would overtake it.
                if place.only_feeder().is_none() && earlier.is_some_and(|earlier| earlier.members[index].is_none()) {
                    is_provisional = true;
                } else {
                    members[index] = Some(transform.clone());
                }
            }
        }
        let is_behind = graph.downstream([head]);
        let behind = || graph.nodes.iter().zip(&is_behind).filter_map(|(node, is_behind)| is_behind.then_some(node));
        let feeds_state = behind().any(|node| node.unbound.shape.stateful);
        let meets_others = behind().any(|node| node.role() == Role::Operator && node.only_feeder().is_none());
        let feeds_back =
            behind().flat_map(|node| node.links.iter().flatten()).any(|link| matches!(link, Target::Feedback { .. }));
        let shadow = flow.shadow_plan().cloned();
        ParallelChain {
            graph,
            head,
            members,
            is_provisional,
            feeds_state,
            meets_others,
            feeds_back,
            shadow,
            nanos_per_kibibyte: AtomicU64::new(0),
        }
    }

    pub fn head(&self) -> usize {
        self.head
    }

    pub fn is_provisional(&self) -> bool {
        self.is_provisional
    }

    /// Whether state could tell that the chain's events have been delayed. A watermark cannot pass a job, and under load
    /// there would always be one. Events that take another way would get ahead, and make the chain's own late. The end of input
    /// does not wait for feedback.
    pub fn must_not_lag(&self, follows_watermark: bool) -> bool {
        self.feeds_back || (self.feeds_state && (follows_watermark || self.meets_others))
    }

    /// Whether a link leads to an operator in the chain.
    pub fn serves(&self, target: Target) -> bool {
        matches!(target, Target::Data { node, .. } if self.members[node].is_some())
    }

    fn decode(&self, mut chunk: Chunk) -> Outputs {
        let source = &self.graph.nodes[self.head];
        chunk.provenance.source = source.id;
        let decoded = source.timed(|| chunk.decode(source.config_name()));
        if decoded.replaced > 0 {
            source.stats().cell(stats::INVALID_UTF8, &[]).add(decoded.replaced);
        }
        source.emit_decoded(decoded)
    }

    /// Runs one of the chain's operators.
    fn apply(&self, index: usize, port: usize, batch: &Batch, now: Micros, records: &mut Vec<Record>) -> Outputs {
        let (node, Some(transform)) = (&self.graph.nodes[index], &self.members[index]) else {
            unreachable!("only links that the chain serves are followed")
        };
        node.count_in(port, batch.len());
        let run = || node.take(port, batch, |output| transform.apply(port, batch, now, output));
        if !self.shadow.as_ref().is_some_and(|plan| plan.traces(node)) {
            return run();
        }
        let ((outputs, tape), cause) =
            (Tape::record(run), Cause::Batch { port, batch: batch.clone(), was_buffered: false });
        let call = Call { node: node.id, cause, now, tape, outputs: outputs.clone(), timer: None, has_more: false };
        records.push(Record::of_call(call));
        outputs
    }
}

pub(crate) enum JobInput {
    /// For a chain whose head is a source.
    Chunk(Box<Chunk>),
    /// For this input port of the chain's head.
    Batch(usize, Batch),
}

/// The way of one chunk or batch through a chain.
pub struct Job {
    number: u64,
    chain: Arc<ParallelChain>,
    input: JobInput,
    size: usize,
    now: Micros,
}

/// A batch that leaves a chain, with the node and the port that it leaves by.
pub(crate) type Exit = (usize, usize, Batch);

pub struct FinishedJob {
    pub(crate) number: u64,
    pub(crate) exits: Vec<Exit>,
    /// For a shadow run.
    pub(crate) records: Vec<Record>,
    chain: Arc<ParallelChain>,
    size: usize,
}

impl FinishedJob {
    /// Tells how long the job took, for [`Job::expected_time`].
    pub fn note_time(&self, time: Duration) {
        let (mean, own) =
            (&self.chain.nanos_per_kibibyte, (time.as_nanos() as u64).saturating_mul(1_024) / self.size.max(1) as u64);
        mean.store(mean.load(Relaxed) / 4 * 3 + own / 4, Relaxed);
    }
}

impl Job {
    pub(crate) fn new(number: u64, chain: Arc<ParallelChain>, input: JobInput, now: Micros) -> Job {
        let size = match &input {
            JobInput::Chunk(chunk) => chunk.size(),
            JobInput::Batch(_, batch) => batch.size(),
        };
        Job { number, chain, input, size, now }
    }

    /// The bytes of input.
    pub fn size(&self) -> usize {
        self.size
    }

    /// By the chain's earlier jobs, so that a caller can tell whether another thread is worth waking.
    pub fn expected_time(&self) -> Duration {
        Duration::from_nanos(self.chain.nanos_per_kibibyte.load(Relaxed).saturating_mul(self.size as u64) / 1_024)
    }

    pub fn run(self) -> FinishedJob {
        let Job { number, chain, input, size, now } = self;
        let (nodes, mut exits, mut records) = (&chain.graph.nodes, Vec::new(), Vec::new());
        let outputs = match input {
            JobInput::Chunk(chunk) => chain.decode(*chunk),
            JobInput::Batch(port, batch) => chain.apply(chain.head, port, &batch, now, &mut records),
        };
        let mut work = vec![(chain.head, outputs)];
        while let Some((from, outputs)) = work.pop() {
            for (port, batch) in outputs {
                if let Some(plan) = &chain.shadow {
                    plan.note_output(&nodes[from], port, &batch, now, &mut records);
                }
                let targets = &nodes[from].links[port];
                for (node, port) in
                    targets.iter().filter(|&&target| chain.serves(target)).filter_map(|target| target.data())
                {
                    work.push((node, chain.apply(node, port, &batch, now, &mut records)));
                }
                if targets.is_empty()
                    || port == ERR
                    || nodes[from].is_watched(port)
                    || !targets.iter().all(|&target| chain.serves(target))
                {
                    // A sink's buffer would compact the batch anyway, and here its bytes are still in the cache.
                    let feeds_sink = nodes[from].consumers_of(port).any(|node| nodes[node].role() == Role::Sink);
                    exits.push((from, port, if feeds_sink { batch.compact() } else { batch }));
                }
            }
        }
        FinishedJob { number, exits, records, chain, size }
    }
}
