//! The work that runs on any worker thread: decoding a chunk, and the stateless operators that follow its source.

use std::sync::Arc;

use headgate_data::codec::Chunk;
use headgate_data::event::time::Micros;
use headgate_data::event::{Batch, ERR};
use headgate_model::node::{Runnable, Tape, Transform, stats};
use headgate_model::plan::Role;

use crate::dataflow::Dataflow;
use crate::graph::{Graph, Target};
use crate::shadow::{Call, Cause, Record, ShadowPlan};

/// A source and the stateless operators that only it feeds. A chain never changes, so workers need no lock.
pub(crate) struct ParallelChain {
    graph: Arc<Graph>,
    source: usize,
    /// The operators in the chain, by their indices in the graph.
    members: Vec<Option<Arc<dyn Transform>>>,
    shadow: Option<Arc<ShadowPlan>>,
}

impl ParallelChain {
    pub fn new(flow: &Dataflow, source: usize) -> ParallelChain {
        let graph = flow.graph().clone();
        let mut members: Vec<Option<Arc<dyn Transform>>> = vec![None; graph.nodes.len()];
        for &index in &graph.order {
            let (place, node) = flow.get(index);
            let follows = place.only_feeder().is_some_and(|feeder| feeder == source || members[feeder].is_some());
            if follows
                && node.is_open()
                && let Some(Runnable::Stateless(transform)) = node.config().runnable()
            {
                members[index] = Some(transform.clone());
            }
        }
        ParallelChain { graph, source, members, shadow: flow.shadow_plan().cloned() }
    }

    pub fn source(&self) -> usize {
        self.source
    }

    /// Whether a link leads to an operator in the chain.
    pub fn serves(&self, target: Target) -> bool {
        matches!(target, Target::Data { node, .. } if self.members[node].is_some())
    }
}

/// One chunk's way through a chain.
pub struct Job {
    number: u64,
    chain: Arc<ParallelChain>,
    chunk: Chunk,
    now: Micros,
}

/// A batch that leaves a chain, with the node and the port that it leaves by.
pub(crate) type Exit = (usize, usize, Batch);

pub struct FinishedJob {
    pub(crate) number: u64,
    pub(crate) exits: Vec<Exit>,
    /// For a shadow run.
    pub(crate) records: Vec<Record>,
}

impl Job {
    pub(crate) fn new(number: u64, chain: Arc<ParallelChain>, chunk: Chunk, now: Micros) -> Job {
        Job { number, chain, chunk, now }
    }

    /// The bytes to decode, by which a caller can tell whether another thread is worth waking.
    pub fn size(&self) -> usize {
        self.chunk.size()
    }

    pub fn run(self) -> FinishedJob {
        let Job { number, chain, mut chunk, now } = self;
        let nodes = &chain.graph.nodes;
        let source = &nodes[chain.source];
        chunk.provenance.source = source.id;
        let decoded = source.timed(|| chunk.decode(source.config_name()));
        if decoded.replaced > 0 {
            source.stats().cell(stats::INVALID_UTF8, &[]).add(decoded.replaced);
        }
        let outputs = source.emit_decoded(decoded);
        let (mut work, mut exits, mut records) = (vec![(chain.source, outputs)], Vec::new(), Vec::new());
        while let Some((from, outputs)) = work.pop() {
            for (port, batch) in outputs {
                if let Some(plan) = &chain.shadow {
                    plan.note_output(&nodes[from], port, &batch, now, &mut records);
                }
                let targets = &nodes[from].links[port];
                for target in targets {
                    if let Target::Data { node, port } = *target
                        && let Some(transform) = &chain.members[node]
                    {
                        nodes[node].count_in(port, batch.len());
                        let run =
                            || nodes[node].take(port, &batch, |output| transform.apply(port, &batch, now, output));
                        if chain.shadow.as_ref().is_some_and(|plan| plan.traces(&nodes[node])) {
                            let ((outputs, tape), id) = (Tape::record(run), nodes[node].id);
                            work.push((node, outputs.clone()));
                            let cause = Cause::Batch { port, batch: batch.clone(), was_buffered: false };
                            records.push(Record::of_call(Call {
                                node: id,
                                cause,
                                now,
                                tape,
                                outputs,
                                timer: None,
                                has_more: false,
                            }));
                        } else {
                            work.push((node, run()));
                        }
                    }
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
        FinishedJob { number, exits, records }
    }
}
