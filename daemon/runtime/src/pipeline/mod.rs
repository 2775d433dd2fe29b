//! One pipeline's thread: it owns the engine, and is the only one to call it.

mod connectors;

mod handle;
mod inbox;
mod sink_context;
mod source_context;

mod restage;
mod saver;
mod shutdown;
mod taps;
mod unhandled;
mod views;

use std::collections::{BTreeMap, VecDeque};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::{Duration, Instant};

use connectors::Connector;
pub use handle::Handle;
use inbox::Inbox;
pub(super) use restage::Restaging;
pub use taps::{Sample, Tap};
pub use views::Pages;

use super::{Daemon, Event};
use headgate_data::event::time;
use headgate_engine::{Arrival, Effect, Engine, Finished};
use headgate_model::node::{Ack, ChunkNumber, NodeId};

/// A smaller chunk is done sooner than another thread wakes.
const WORTH_A_WORKER: usize = 32 << 10;
const LONGEST_WAIT: Duration = Duration::from_secs(3_600);

#[derive(Clone, Copy, PartialEq)]
struct RunId {
    node: NodeId,
    number: u64,
}

type Command = Box<dyn FnOnce(&mut Pipeline) + Send>;

enum Message {
    Chunk(NodeId, Arrival),
    CaughtUp(RunId),
    Ended(RunId),
    Exited(RunId, Result<(), String>),
    Confirmed(RunId, Ack),
    Finished(Finished),
    Stored(u64, Vec<(NodeId, ChunkNumber)>),
    Failed(String),
    /// Runs once the engine is at rest.
    Command(Command),
    /// Drain and close, within this time.
    Stop(Duration),
    /// Something that the loop looks at has changed.
    Nudge,
}

struct Pipeline {
    engine: Engine,
    handle: Arc<Handle>,
    daemon: Arc<Daemon>,
    connectors: BTreeMap<NodeId, Connector>,
    runs_started: u64,
    commands: VecDeque<Command>,
    /// The nodes that a reload is about to remove. Until they have delivered what they hold, no other source is let in.
    leaving: Vec<NodeId>,
    saver: saver::Saver,
    unhandled: unhandled::Unhandled,
    shutdown: Option<shutdown::Shutdown>,
}

impl Pipeline {
    fn new(handle: Arc<Handle>, daemon: Arc<Daemon>) -> Pipeline {
        Pipeline {
            engine: Engine::new(handle.store.clone()),
            connectors: BTreeMap::new(),
            runs_started: 0,
            commands: VecDeque::new(),
            leaving: Vec::new(),
            saver: Default::default(),
            unhandled: Default::default(),
            shutdown: None,
            handle,
            daemon,
        }
    }

    fn run(mut self) {
        loop {
            self.handle.inbox.take().into_iter().for_each(|message| self.receive(message));
            if self.has_closed() {
                break;
            }
            let is_busy = self.step();
            let connectors_due = self.tend_connectors();
            if self.apply_effects() || is_busy || self.wind_down() {
                continue;
            }
            self.look_for_the_end();
            let timer = self
                .engine
                .next_timer()
                .map(|due| Duration::from_micros(due.saturating_sub(time::now()).max(0) as u64));
            let due = [connectors_due, self.checkpoint_due(), self.shutdown_due()].into_iter().flatten();
            let wait = due.map(|due| due.saturating_duration_since(Instant::now())).chain(timer).min();
            self.handle.inbox.wait(wait.unwrap_or(LONGEST_WAIT), self.engine.jobs_out() > self.daemon.workers.count);
        }
        self.handle.inbox.close();
        self.unhandled.close(self.engine.graph());
        // The log beside the file is as good, so a failure costs nothing.
        let _ = self.handle.store.checkpoint_wal();
        let Pipeline { handle, daemon, .. } = { self };
        handle.outcome.lock().closed = true;
        let _ = daemon.events.send(Event::PipelineChanged);
    }

    fn receive(&mut self, message: Message) {
        match message {
            Message::Chunk(node, arrival) => {
                self.note_unsaved(node);
                self.engine.offer(node, arrival);
            }
            Message::CaughtUp(run) => self.mark(run, Arrival::CaughtUp),
            Message::Ended(run) => self.mark(run, Arrival::End),
            Message::Exited(run, outcome) => self.exited(run, outcome),
            Message::Confirmed(run, ack) if self.current(run).is_some() => {
                self.engine.confirm(run.node, ack, time::now())
            }
            Message::Finished(job) => self.engine.complete(job, time::now()),
            Message::Stored(number, chunk_numbers) => self.stored(number, &chunk_numbers),
            Message::Failed(why) => self.abort(why),
            Message::Command(command) => self.commands.push_back(command),
            Message::Stop(within) => self.stop(within),
            Message::Confirmed(..) | Message::Nudge => {}
        }
    }

    /// Does a bounded amount of work, and tells whether there may be more.
    fn step(&mut self) -> bool {
        let mut is_busy = self.engine.advance(time::now());
        // Effects come before checkpoints, which must cover the `err` events that are kept.
        self.apply_effects();
        is_busy |= self.store_ripe_checkpoints();
        let wants_checkpoint = self.wants_checkpoint();
        if self.commands.is_empty() && !wants_checkpoint {
            return self.hand_out_job() || is_busy;
        }
        if !self.engine.is_at_rest() {
            return is_busy;
        }
        if wants_checkpoint {
            self.begin_checkpoints();
        }
        // One at a time, with data in between, so that neither starves the other.
        if let Some(command) = self.commands.pop_front() {
            // They name ports by their places in the present graph.
            self.apply_effects();
            command(self);
            self.engine.advance(time::now());
        }
        self.hand_out_job();
        true
    }

    fn hand_out_job(&mut self) -> bool {
        let workers = &self.daemon.workers;
        let has_room = self.engine.jobs_out() <= workers.count;
        let is_let_in = |source| self.leaving.is_empty() || self.leaving.contains(&source);
        let Some(job) = has_room.then(|| self.engine.next_job(time::now(), is_let_in)).flatten() else { return false };
        if workers.count == 1 || job.size() < WORTH_A_WORKER {
            self.engine.complete(job.run(), time::now());
        } else {
            let inbox = self.handle.inbox.clone();
            // A program that embeds a pipeline outlives a panic, and must not wait for the job for ever.
            let failed = |_| Message::Failed("a worker has panicked".into());
            workers.run(move || {
                _ = inbox.send(catch_unwind(AssertUnwindSafe(|| job.run())).map_or_else(failed, Message::Finished))
            });
        }
        true
    }

    fn apply_effects(&mut self) -> bool {
        let effects = self.engine.take_effects();
        let had_any = !effects.is_empty();
        for effect in effects {
            match effect {
                Effect::Connect(node, body) => self
                    .connectors
                    .get_mut(&node)
                    .into_iter()
                    .zip([body])
                    .for_each(|(connector, body)| connector.replace(body)),
                Effect::Rewind(node) => {
                    self.connectors.get_mut(&node).into_iter().for_each(|source| source.forgets_positions = true)
                }
                Effect::Consumed(node, size) => {
                    self.connectors.get(&node).iter().for_each(|source| source.read_ahead.consumed(size))
                }
                Effect::Unhandled(node, batch) => self.keep_unhandled(node, &batch),
                Effect::Seen(node, port, batch) => {
                    self.engine.graph().node(node).into_iter().zip([batch]).for_each(|(node, batch)| {
                        self.handle.taps.offer(node, port, &batch);
                        self.handle.views.add(node, port, batch);
                    })
                }
                Effect::Removed(node) => self.remove(node),
                Effect::Failed(why) => self.abort(why),
            }
        }
        had_any
    }

    /// Call it only when nothing moves.
    fn look_for_the_end(&mut self) {
        if self.shutdown.is_some() || self.engine.graph().nodes.is_empty() {
            return;
        }
        self.engine.dead_end().into_iter().for_each(|why| self.fail(why));
        let finished = self.engine.is_finished();
        if std::mem::replace(&mut self.handle.outcome.lock().finished, finished) != finished {
            let _ = self.daemon.events.send(Event::PipelineChanged);
        }
    }

    fn abort(&mut self, why: String) {
        self.fail(why);
        self.stop(Duration::ZERO);
    }

    /// The supervisor answers by stopping every pipeline. Only the first cause is logged, since the rest follow from it.
    fn fail(&mut self, why: String) {
        if self.handle.outcome().failure.is_none() {
            tracing::error!(pipeline = %self.handle.name, "{why}");
            self.handle.outcome.lock().failure = Some(why);
            let _ = self.daemon.events.send(Event::PipelineChanged);
        }
    }
}
