//! The thread that owns a pipeline's engine, and is the only one to call it.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use headgate_data::event::time;
use headgate_engine::{Engine, FinishedJob, Job, Now, Pipeline};
use headgate_state::Storage;

use super::inbox::Message;
use super::shadow_feed::FeedEnd;
use super::shared::Shared;
use super::threads::Threads;
use crate::store::Store;

/// A job that is smaller and quicker than these is done sooner than another thread wakes.
const MIN_SIZE_FOR_WORKER: usize = 32 << 10;
const MIN_TIME_FOR_WORKER: Duration = Duration::from_micros(250);
const MAX_SLEEP: Duration = Duration::from_secs(3_600);

/// Work from another thread, which runs when the engine is at rest. It must not wait for the disk or a plugin's worker.
pub(super) type Command = Box<dyn FnOnce(&mut Pipeline, Now, &mut Threads) + Send>;

pub(super) struct EngineThread {
    pipeline: Pipeline,
    threads: Threads,
    shared: Arc<Shared>,
    commands: mpsc::Receiver<Command>,
    /// The command that waits for the engine to come to rest.
    command: Option<Command>,
    started: Instant,
}

impl EngineThread {
    pub fn new(shared: Arc<Shared>, commands: mpsc::Receiver<Command>) -> EngineThread {
        let mut engine = Engine::new(shared.is_durable(), shared.inbox.clone().into());
        engine.set_storage(Storage { pool: shared.services.state_pool.clone(), disk: shared.store.state_folder() });
        if shared.services.workers.count > 1 {
            engine.enable_continuations();
        }
        let pipeline = Pipeline::new(engine);
        EngineThread {
            pipeline,
            threads: Threads::new(shared.clone()),
            shared,
            commands,
            command: None,
            started: Instant::now(),
        }
    }

    fn now(&self) -> Now {
        Now { wall: time::now(), uptime: self.started.elapsed() }
    }

    pub fn run(mut self) {
        while !self.pipeline.is_closed() {
            for message in self.shared.inbox.take() {
                self.receive(message);
            }
            self.apply_settings();
            let mut is_busy = self.pipeline.step(self.now(), &mut self.threads);
            is_busy |= self.run_command();
            is_busy |= self.start_job();
            self.feed_shadow();
            self.publish_failure();
            if !is_busy {
                self.publish_finished();
                let is_saturated = self.pipeline.engine().running_jobs() > self.shared.services.workers.count;
                self.shared.inbox.wait(self.pipeline.idle_time(self.now()).unwrap_or(MAX_SLEEP), is_saturated);
            }
        }
        self.close();
    }

    fn feed_shadow(&mut self) {
        let (Some(feed), engine) = (&self.threads.shadow_feed, self.pipeline.engine_mut()) else { return };
        if !engine.take_records(time::now()).is_some_and(|records| feed.push(records)) {
            feed.close(FeedEnd::Interrupted);
            engine.stop_shadow();
            self.threads.shadow_feed = None;
        }
    }

    fn apply_settings(&mut self) {
        let settings = self.shared.services.settings.read();
        self.pipeline.engine_mut().set_checkpoint_interval(settings.checkpoint_interval);
        self.shared.services.state_pool.set_limit(settings.state_memory);
    }

    fn receive(&mut self, message: Message) {
        let (now, EngineThread { pipeline, threads, .. }) = (self.now(), self);
        match message {
            Message::Chunk(run, chunk) => pipeline.chunk_read(run, chunk, threads),
            Message::CaughtUp(run) => pipeline.caught_up(run),
            Message::InputEnded(run) => pipeline.input_ended(run),
            Message::Awaited(source, chunk) => pipeline.engine_mut().await_acknowledgement(source, chunk),
            Message::Ack(run, ack, position) => {
                threads.mark_unsynced(run);
                pipeline.ack(run, ack, position, now);
            }
            Message::Rejected(sink, batch, refused) => pipeline.engine_mut().reject(sink, &batch, &refused, now.wall),
            Message::Exited(run, result) => pipeline.exited(run, result, now, threads),
            Message::JobFinished(job) => pipeline.engine_mut().complete(job, now.wall),
            Message::Bound(result) => pipeline.engine_mut().bound(*result),
            Message::Store(reply) => pipeline.engine_mut().store_replied(reply, now.wall),
            Message::Failed(why) => pipeline.abort(why, now, threads),
            Message::Stop(within) => pipeline.stop(within, now, threads),
            Message::Wake => {}
        }
    }

    /// Runs one command at a time, with a job in between, so that neither starves the other.
    fn run_command(&mut self) -> bool {
        self.command = self.command.take().or_else(|| self.commands.try_recv().ok());
        let is_at_rest = self.pipeline.engine().is_at_rest();
        let Some(command) = self.command.take_if(|_| is_at_rest) else { return false };
        let now = self.now();
        command(&mut self.pipeline, now, &mut self.threads);
        self.pipeline.step(self.now(), &mut self.threads);
        true
    }

    /// Starts the job for one chunk, and all continuations.
    fn start_job(&mut self) -> bool {
        let (engine, workers) = (self.pipeline.engine_mut(), &self.shared.services.workers);
        let has_room = self.command.is_none() && engine.running_jobs() <= workers.count;
        let (mut chunk, mut has_started) = (has_room.then(|| engine.next_job(time::now())).flatten(), false);
        while let Some(job) = chunk.take().or_else(|| engine.next_continuation()) {
            has_started = true;
            if workers.count == 1 || (job.size() < MIN_SIZE_FOR_WORKER && job.expected_time() < MIN_TIME_FOR_WORKER) {
                engine.complete(run_timed(job), time::now());
                continue;
            }
            let inbox = self.shared.inbox.clone();
            // A program that embeds a pipeline outlives a panic, and must not wait for the job for ever.
            workers.run(move || match catch_unwind(AssertUnwindSafe(|| run_timed(job))) {
                Ok(finished) => inbox.send(Message::JobFinished(finished)),
                Err(_) => inbox.send(Message::Failed("a worker has panicked".into())),
            });
        }
        has_started
    }

    /// The supervisor answers a failure by stopping every pipeline. Only the first is logged, since the rest follow.
    fn publish_failure(&self) {
        if let Some(why) = self.pipeline.failure()
            && self.shared.outcome.lock().failure.replace(why.into()).is_none()
        {
            tracing::error!(pipeline = %self.shared.name, "{why}");
            (self.shared.services.on_change)();
        }
    }

    fn publish_finished(&self) {
        let engine = self.pipeline.engine();
        if self.pipeline.is_stopping() || engine.graph().nodes.is_empty() {
            return;
        }
        let is_finished = engine.is_finished();
        if std::mem::replace(&mut self.shared.outcome.lock().finished, is_finished) != is_finished {
            (self.shared.services.on_change)();
        }
    }

    /// Dropping the commands that are left is what tells their senders.
    fn close(self) {
        let shared = self.shared.clone();
        shared.inbox.close();
        self.threads.close(self.pipeline.engine().graph());
        drop(self);
        shared.sink_folders.remove_temporary();
        if shared.is_durable() {
            // The log beside the file is as good as the file, so a failure costs nothing.
            let _ = shared.store_thread.wait_for(Store::close);
        }
        shared.outcome.lock().closed = true;
        (shared.services.on_change)();
    }
}

fn run_timed(job: Job) -> FinishedJob {
    let began = Instant::now();
    let finished = job.run();
    finished.note_time(began.elapsed());
    finished
}
