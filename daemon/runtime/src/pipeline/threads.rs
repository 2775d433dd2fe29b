//! The pipeline's environment in the daemon: each connector runs on a thread, and the store on another.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;

use headgate_data::codec::{Chunk, READ_SIZE};
use headgate_data::event::{Batch, ERR, Provenance};
use headgate_engine::{
    Checkpoint, CheckpointError, Effect, Environment, Graph, GraphNode, Notice, RunId, StoreReply, StoreRequest,
};
use headgate_model::node::{NodeId, Runnable, Sink, SinkInput, SinkProgress, Source, SourceContext, stats};

use super::error_queue::{ErrorQueue, Failed};
use super::inbox::Message;
use super::read_ahead::ReadAhead;
use super::shadow_feed::{FeedEnd, ShadowFeed};
use super::shared::Shared;
use super::sink_context::SinkRun;
use super::source_context::SourceRun;
use super::unhandled::UnhandledLog;
use crate::store::{KeptErrors, Store};
use crate::threads::spawn;

/// Sinks that were replaced are synced without waiting for a checkpoint once there are this many.
const MAX_UNSYNCED: usize = 64;

enum Run {
    Source(Arc<SourceRun>),
    Sink(Arc<SinkRun>, Arc<dyn Sink>),
}

pub(super) struct Threads {
    shared: Arc<Shared>,
    read_aheads: BTreeMap<NodeId, Arc<ReadAhead>>,
    /// The runs that have not been detached.
    runs: BTreeMap<RunId, Run>,
    /// The sinks that have confirmed events since the last checkpoint, whether they still run or not.
    unsynced: Vec<Arc<dyn Sink>>,
    unhandled: UnhandledLog,
    /// Only the store's thread uses it.
    error_queue: Arc<Mutex<ErrorQueue>>,
    /// Set while a shadow run follows the pipeline.
    pub shadow_feed: Option<Arc<ShadowFeed>>,
}

impl Threads {
    pub fn new(shared: Arc<Shared>) -> Threads {
        let (read_aheads, runs, unsynced, unhandled, error_queue) = Default::default();
        Threads { shared, read_aheads, runs, unsynced, unhandled, error_queue, shadow_feed: None }
    }

    /// A run has confirmed events, so its sink must be synced before the next checkpoint is stored.
    pub fn mark_unsynced(&mut self, run: RunId) {
        let Some(Run::Sink(_, sink)) = self.runs.get(&run) else { return };
        if self.unsynced.iter().any(|known| Arc::ptr_eq(known, sink)) {
            return;
        }
        self.unsynced.push(sink.clone());
        if self.unsynced.len() > self.runs.len() + MAX_UNSYNCED {
            let (sinks, inbox) = (std::mem::take(&mut self.unsynced), self.shared.inbox.clone());
            self.shared.store_thread.run(move |_| {
                if let Err(why) = sinks.iter().try_for_each(|sink| sink.sync()) {
                    inbox.send(Message::Failed(why));
                }
            });
        }
    }

    pub fn close(&self, graph: &Graph) {
        self.unhandled.close(graph);
        if let Some(feed) = &self.shadow_feed {
            feed.close(FeedEnd::Interrupted);
        }
        self.shared.services.control_topics.close(&self.shared.name);
    }

    fn start_source(&self, id: RunId, node: &GraphNode, source: Arc<dyn Source>) -> Option<Run> {
        let read_ahead = self.read_aheads.get(&id.node)?.clone();
        let run =
            Arc::new(SourceRun::new(id, node.config_name(), read_ahead, self.shared.clone(), node.stats().clone()));
        let (context, inbox): (Arc<dyn SourceContext>, _) = (run.clone(), self.shared.inbox.clone());
        let is_in_loop = node.is_in_loop();
        spawn("source", move || {
            let mut result = source.run(&context);
            // The successor may need the address that this source has claimed.
            drop(source);
            if is_in_loop && let Err(error) = std::mem::replace(&mut result, Ok(())) {
                // What one iteration cannot read costs only that iteration.
                let mut chunk = Chunk::default();
                chunk.refuse(Provenance::NOWHERE, b"", error.into_message());
                context.send(chunk, Vec::new());
            }
            inbox.send(Message::Exited(id, result));
        });
        Some(Run::Source(run))
    }

    fn start_sink(&self, id: RunId, node: &GraphNode, sink: &Arc<dyn Sink>) -> Run {
        let inbox = self.shared.inbox.clone();
        let run = Arc::new(SinkRun::new(id, &self.shared, node.stats().clone()));
        let (context, own) = (run.clone(), sink.clone());
        spawn("sink", move || inbox.send(Message::Exited(id, own.run(&*context))));
        Run::Sink(run, sink.clone())
    }

    fn request(&mut self, graph: &Graph, request: StoreRequest) {
        match request {
            StoreRequest::WriteBatch(node, header, batch) => self.ask_store(move |store| {
                StoreReply::BatchWritten(node, header.number, store.write_batch(node, &header, &batch))
            }),
            StoreRequest::ReadBatch(node, number) => {
                self.ask_store(move |store| StoreReply::BatchRead(node, number, store.read_batch(node, number)));
            }
            // Batches that cannot be deleted now go with later ones, or with the temporary file.
            StoreRequest::DeleteBatches(node, end) => {
                self.shared.store_thread.run(move |store| drop(store.delete_batches(node, end)));
            }
            StoreRequest::KeepErrors(id, batch) => self.keep_errors(graph, id, batch),
            StoreRequest::WriteCheckpoint(checkpoint) => self.write_checkpoint(checkpoint),
        }
    }

    fn ask_store(&self, job: impl FnOnce(&Store) -> StoreReply + Send + 'static) {
        let inbox = self.shared.inbox.clone();
        self.shared.store_thread.run(move |store| inbox.send(Message::Store(job(store))));
    }

    fn keep_errors(&self, graph: &Graph, id: NodeId, batch: Batch) {
        let Some(node) = graph.node(id) else { return };
        let (owner, stats) = (graph.first_id(node.config_name()).unwrap_or(id), node.stats().clone());
        let failed = batch.provenance().failed_input.clone().filter(|failed| failed.node == id);
        let input = failed.and_then(|failed| Some((id, node.unbound.shape.inputs.get(failed.port)?.clone())));
        let is_only_copy = node.links[ERR].is_empty();
        let queue = self.error_queue.clone();
        self.ask_store(move |store| {
            let (errors, weight) = (KeptErrors::new(&batch, input), batch.weight());
            queue.lock().push(Failed { node: owner, errors, weight, stats, is_only_copy }, store);
            StoreReply::ErrorsKept(id, weight)
        });
    }

    fn write_checkpoint(&mut self, checkpoint: Checkpoint) {
        let (sinks, shared) = (std::mem::take(&mut self.unsynced), self.shared.clone());
        let queue = self.error_queue.clone();
        self.ask_store(move |store| {
            let write = || {
                sinks.iter().try_for_each(|sink| sink.sync()).map_err(CheckpointError::Fatal)?;
                if shared.is_durable() {
                    let mut errors = queue.lock();
                    errors.write(store);
                    // The results are newer than the checkpoint, so a crash may repeat some and loses none.
                    let written = shared.views.save(store).and_then(|()| store.write_checkpoint(&checkpoint));
                    written.map_err(CheckpointError::Retry)?;
                    // Room may have come free between the two writes.
                    errors.write(store);
                    errors.drop_down_to(0);
                    for &node in &checkpoint.removed {
                        shared.sink_folders.remove(node);
                    }
                }
                Ok(())
            };
            StoreReply::CheckpointWritten(write())
        });
    }

    fn count_unhandled(&mut self, node: &GraphNode, batch: &Batch) {
        self.shared.outcome.lock().unhandled += batch.len() as u64;
        self.unhandled.log(node, batch);
        if !self.shared.is_durable() {
            node.stats().cell(stats::DROPPED, &[("reason", "unlinked_err")]).add(batch.len() as u64);
        }
    }
}

impl Environment for Threads {
    fn will_start(&mut self, node: NodeId, runnable: &Runnable) {
        if let Runnable::Source(_) = runnable {
            self.shared.services.control_topics.connect(&self.shared.name, node, runnable);
        }
    }

    fn start(&mut self, id: RunId, node: &GraphNode, runnable: &Runnable) {
        let run = match runnable {
            Runnable::Source(source) => self.start_source(id, node, source.clone()),
            Runnable::Sink(sink) => Some(self.start_sink(id, node, sink)),
            Runnable::Stateless(_) | Runnable::Stateful(_) => None,
        };
        self.runs.extend(run.map(|run| (id, run)));
    }

    fn notify(&mut self, id: RunId, notice: Notice) {
        match self.runs.get(&id) {
            Some(Run::Source(run)) => run.notify(notice),
            Some(Run::Sink(run, _)) => run.notify(notice),
            None => {}
        }
        if notice == Notice::Detach {
            self.runs.remove(&id);
        }
    }

    fn supply(&mut self, id: RunId, input: Vec<SinkInput>, is_draining: bool) {
        if let Some(Run::Sink(run, _)) = self.runs.get(&id) {
            run.supply(input, is_draining);
        }
    }

    fn report_progress(&mut self, id: RunId, progress: SinkProgress) {
        if let Some(Run::Sink(run, _)) = self.runs.get(&id) {
            run.report_progress(progress);
        }
    }

    fn apply(&mut self, graph: &Graph, effect: Effect) {
        match effect {
            Effect::AddSource(id, positions) if let Some(node) = graph.node(id) => {
                let window = (2 * self.shared.services.workers.count + 4) * READ_SIZE;
                self.read_aheads.insert(id, Arc::new(ReadAhead::new(positions, window, node.stats().clone())));
            }
            Effect::Rewind(id, positions) if let Some(source) = self.read_aheads.get(&id) => source.rewind(positions),
            Effect::Consumed(id, size) if let Some(source) = self.read_aheads.get(&id) => source.consumed(size),
            Effect::Acknowledge(id, chunk) if let Some(source) = self.read_aheads.get(&id) => source.commit(chunk),
            Effect::Store(request) => self.request(graph, request),
            Effect::Bind(request) => {
                let inbox = self.shared.inbox.clone();
                spawn("bind", move || inbox.send(Message::Bound(Box::new(request.run()))));
            }
            Effect::Unhandled(id, batch) if let Some(node) = graph.node(id) => self.count_unhandled(node, &batch),
            Effect::Observed(id, port, batch) if let Some(node) = graph.node(id) => {
                self.shared.taps.offer(node, port, &batch);
                self.shared.views.add(node, port, batch);
            }
            Effect::VariablesChanged(change) => self.shared.services.history.report(&self.shared.name, *change),
            Effect::Removed(id) => {
                self.read_aheads.remove(&id);
                self.unhandled.forget(id);
            }
            // The node is gone, or the pipeline has handled the effect itself.
            _ => {}
        }
    }
}
