//! The parallel stage: decoding a chunk, and the stateless operators that follow its source.

use std::sync::Arc;

use super::slot::Slot;
use super::{Graph, Target};
use headgate_data::codec::Chunk;
use headgate_data::event::time::Micros;
use headgate_data::event::{Batch, Produced};
use headgate_model::node::{Runnable, Transform, stats};
use headgate_model::plan::Role;

/// One source's stage as it was when a job began. It never changes, so workers need no lock.
pub(crate) struct Stage {
    graph: Arc<Graph>,
    pub source: usize,
    /// By node index: the operators that run in it.
    members: Vec<Option<Arc<dyn Transform>>>,
}

pub struct Job {
    pub(crate) number: u64,
    pub(crate) stage: Arc<Stage>,
    pub(crate) chunk: Chunk,
    pub(crate) now: Micros,
}

pub struct Finished {
    pub(crate) number: u64,
    /// What leaves the stage, each with the node and port that it leaves by.
    pub(crate) exits: Vec<(usize, usize, Batch)>,
}

impl Stage {
    pub fn new(graph: &Arc<Graph>, slots: &[Slot], source: usize) -> Stage {
        let mut members: Vec<Option<Arc<dyn Transform>>> = vec![None; slots.len()];
        for &index in &graph.order {
            let follows =
                graph.nodes[index].only_feeder().is_some_and(|feeder| feeder == source || members[feeder].is_some());
            if let Some(Runnable::Stateless(transform)) = slots[index].prepared.as_ref().map(|prepared| &prepared.body)
            {
                members[index] = (follows && slots[index].is_open()).then(|| transform.clone());
            }
        }
        Stage { graph: graph.clone(), source, members }
    }

    pub fn serves(&self, target: Target) -> bool {
        matches!(target, Target::Data { node, .. } if self.members[node].is_some())
    }
}

impl Job {
    /// The bytes to decode, by which a caller can tell whether another thread is worth waking.
    pub fn size(&self) -> usize {
        self.chunk.size()
    }

    pub fn run(self) -> Finished {
        let Job { number, stage, mut chunk, now } = self;
        let nodes = &stage.graph.nodes;
        let source = &nodes[stage.source];
        chunk.provenance.source = source.id;
        let decoded = source.timed(|| chunk.decode(source.config_name()));
        if decoded.replaced > 0 {
            source.stats().cell(stats::INVALID_UTF8, &[]).add(decoded.replaced);
        }
        let mut work =
            vec![(stage.source, source.let_out(vec![Produced::from(decoded.events), Produced::from(decoded.errors)]))];
        let mut exits = Vec::new();
        while let Some((from, leaving)) = work.pop() {
            for (port, batch) in leaving {
                let targets = &nodes[from].links[port];
                for target in targets {
                    if let Target::Data { node, port } = *target
                        && let Some(transform) = &stage.members[node]
                    {
                        nodes[node].count_in(port, batch.len());
                        work.push((node, nodes[node].run(&batch, |output| transform.apply(port, &batch, now, output))));
                    }
                }
                if targets.is_empty()
                    || nodes[from].is_watched(port)
                    || !targets.iter().all(|&target| stage.serves(target))
                {
                    // A sink's buffer would compact it anyway, and here the bytes are still in the cache.
                    let queued = nodes[from].consumers_of(port).any(|node| nodes[node].role() == Role::Sink);
                    exits.push((from, port, if queued { batch.compact() } else { batch }));
                }
            }
        }
        Finished { number, exits }
    }
}
