//! A pipeline with everything around it played by a seeded generator.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::Wake;
use std::time::Duration;

use headgate_compiler::compile::{Compiler, PreviousVersion};
use headgate_compiler::config::Configuration;
use headgate_data::event::time::{self, SECOND};
use headgate_data::event::{Batch, Builder, Path};
use headgate_engine::{
    ChangeStatus, Engine, Job, Notice, Now, PendingWrite, Pipeline, Reload, ReloadError, Replayed, RunId, Stored,
    Write, WriteStep,
};
use headgate_model::node::{Ack, ConnectorError, NodeId, NodeIds};
use headgate_model::plan::{Diagnostics, SourceText};
use headgate_state::{Pool, Storage};
use serde_json::Value;

use crate::connectors::{Message, POSITION, Threads, key_of};
use crate::disk::Disk;
use crate::nodes::TYPES;
use crate::stage::Stage;

/// How many events each source has. `knobs` has control messages, and `posts` takes requests.
pub const EVENTS: usize = 24;
pub const KNOBS: usize = 5;
const MAX_STEPS: usize = 100_000;

/// Stamps go back and forth, and the latest is not the last.
pub fn knob_time(index: usize) -> usize {
    1_000 + index * 3 % KNOBS
}

#[derive(Default)]
struct Woken(AtomicBool);

impl Wake for Woken {
    fn wake(self: Arc<Self>) {
        self.0.store(true, Relaxed);
    }
}

pub struct World {
    /// Each event that a sink has confirmed, with the sink's name. A refused event counts once `dead` has it.
    pub delivered: Vec<(String, Value)>,
    /// The events of `posts` whose clients have had their answers.
    pub answered: BTreeSet<usize>,
    /// How many events each source has so far.
    pub available: usize,
    /// The sinks that take no events, and the sources that fail.
    pub down: BTreeSet<&'static str>,
    pub disk: Disk,
    pub threads: Threads,
    pub pipeline: Pipeline,
    stages: BTreeMap<NodeId, Stage>,
    state_pool: Arc<Pool>,
    /// With a limit of 0, all keyed state moves to disk after each batch.
    state_memory: usize,
    is_durable: bool,
    uptime: Duration,
    woken: Arc<Woken>,
    jobs: Vec<Job>,
    node_ids: NodeIds,
}

impl World {
    pub fn new(seed: u64, is_durable: bool) -> World {
        fastrand::seed(seed);
        let woken = Arc::<Woken>::default();
        World {
            delivered: Vec::new(),
            answered: BTreeSet::new(),
            available: 0,
            down: BTreeSet::new(),
            disk: Disk::default(),
            threads: Threads::default(),
            pipeline: Pipeline::new(Engine::new(is_durable, woken.clone().into())),
            stages: BTreeMap::new(),
            state_pool: Arc::new(Pool::new(0, || {})),
            state_memory: if seed.is_multiple_of(4) { 0 } else { usize::MAX },
            is_durable,
            uptime: Duration::ZERO,
            woken,
            jobs: Vec::new(),
            node_ids: NodeIds::default(),
        }
    }

    fn now(&self) -> Now {
        Now { wall: 1_000 * SECOND + time::span(self.uptime), uptime: self.uptime }
    }

    /// Forgets all that a process has in memory, and starts another.
    pub fn start(&mut self, text: &str, reset: &[String]) -> Result<(), String> {
        self.threads = Threads::default();
        self.jobs.clear();
        self.pipeline = Pipeline::new(Engine::new(self.is_durable, self.woken.clone().into()));
        self.state_pool = Arc::new(Pool::new(self.state_memory, || {}));
        let storage = Storage { pool: self.state_pool.clone(), disk: self.disk.state_files.clone() };
        self.pipeline.engine_mut().set_storage(storage);
        self.pipeline.engine_mut().enable_continuations();
        self.pipeline
            .engine_mut()
            .set_checkpoint_interval(Duration::from_millis([20, 200, 3_600_000][fastrand::usize(..3)]));
        self.node_ids = self.disk.node_ids();
        let stored = self.disk.load();
        self.change(text, stored, reset, None)
    }

    /// Takes the supervisor's steps up to the commit. The change may not be stored yet.
    pub fn reload(&mut self, text: &str, reset: &[String]) -> Result<(), String> {
        self.change(text, Stored::default(), reset, None)
    }

    /// A reload in which `a` goes on from this event. `reset` must name it.
    pub fn rewind(&mut self, text: &str, reset: &[String], next: usize) -> Result<(), String> {
        self.change(text, Stored::default(), reset, Some(next))
    }

    /// Gives a node the events that these `err` events hold, and returns whether it had room for them.
    pub fn replay(&mut self, node: &str, errors: &Batch) -> bool {
        let mut events = Builder::default();
        for error in errors.iter() {
            events.push_json(error.field("event").unwrap(), 0).unwrap();
        }
        self.come_to_rest();
        let (now, engine) = (self.now(), self.pipeline.engine_mut());
        let id = engine.graph().first_id(node).unwrap();
        let has_room = engine.can_replay(id).unwrap();
        if has_room {
            engine.replay(id, Replayed::Input("in".into(), events.finish(Arc::default())), now.wall).unwrap();
        }
        has_room
    }

    fn change(&mut self, text: &str, stored: Stored, reset: &[String], rewind: Option<usize>) -> Result<(), String> {
        let (mut configuration, mut diagnostics) = (Configuration::default(), Diagnostics::default());
        configuration.add(Arc::new(SourceText { path: "/p.yaml".into(), text: text.into() }), &mut diagnostics);
        let (overrides, plugins) = (BTreeMap::new(), Default::default());
        let compiler =
            Compiler { types: &TYPES, overrides: &overrides, plugins: &plugins, durable: true, endless: false };
        let running = self.pipeline.engine().graph().clone();
        let past =
            PreviousVersion { node_ids: self.node_ids.clone(), graph: Some(running.clone()), keeps_running: false };
        let compiled = compiler.compile(vec![(&configuration.plans[0], past)], &mut diagnostics).remove(0);
        assert_eq!(diagnostics.errors(), 0, "{diagnostics}");
        let leaving: Vec<_> =
            running.nodes.iter().map(|node| node.id).filter(|&id| compiled.graph.index(id).is_none()).collect();
        let mut reload = Reload::new(compiled.graph, stored, reset.to_vec());
        if let Some((source, next)) = running.first_id("a").zip(rewind) {
            reload.rewind(source, [(POSITION.into(), next.to_string())].into());
        }
        let outcome = self.commit(reload, leaving);
        if outcome.is_ok() {
            self.disk.register(compiled.node_ids.clone());
            self.node_ids = compiled.node_ids;
        }
        self.pipeline.resume();
        outcome
    }

    fn commit(&mut self, mut reload: Reload, leaving: Vec<u32>) -> Result<(), String> {
        for attempts_left in (0..fastrand::u8(1..100)).rev().filter(|_| !leaving.is_empty()) {
            self.come_to_rest();
            match self.pipeline.drain_for_removal(leaving.clone(), self.now(), &mut self.threads) {
                Ok(true) => break,
                outcome if attempts_left == 0 => return outcome.and(Err("a source has not stopped".into())),
                _ => self.steps(3),
            }
        }
        loop {
            self.come_to_rest();
            self.pipeline.apply_effects(self.now(), &mut self.threads);
            match self.pipeline.engine_mut().prepare_reload(&mut reload) {
                Ok(prepared) => {
                    self.pipeline.commit_reload(prepared, self.now(), &mut self.threads);
                    return Ok(());
                }
                Err(ReloadError::Refused(why)) => return Err(why),
                Err(ReloadError::Saving) => {}
                Err(ReloadError::Unbound) => reload.bind(),
            }
            // The pipeline runs on while the supervisor waits for workers.
            self.steps(fastrand::usize(..20));
        }
    }

    /// Goes on until the supervisor would confirm the last change.
    pub fn confirm_change(&mut self) {
        self.disk.is_full = false;
        self.run_until("the change is stored", |world| world.pipeline.engine().change_status() == ChangeStatus::Stored);
    }

    /// Writes `$set` as the API does, and returns whether that was confirmed.
    pub fn set(&mut self, value: i64) -> bool {
        let changes = vec![(Path::field("set"), Some(value.into()))];
        let mut write = PendingWrite::new(Write { changes, ..Write::default() });
        loop {
            self.come_to_rest();
            let now = self.now();
            match self.pipeline.engine_mut().write(&mut write, now.wall).ok().unwrap() {
                WriteStep::Done => return true,
                WriteStep::Bind => write.bind(),
                WriteStep::Store(variables) if self.disk.save_variables(&variables).is_ok() => {
                    write.mark_stored(variables)
                }
                WriteStep::Store(_) => return false,
            }
            self.steps(fastrand::usize(..10));
        }
    }

    /// Shuts down as the daemon does, and returns why that was not clean.
    pub fn stop(&mut self) -> Option<String> {
        self.disk.is_full = false;
        self.pipeline.stop(Duration::from_secs(3_600), self.now(), &mut self.threads);
        self.run_until("the pipeline closes", |world| world.pipeline.is_closed());
        self.pipeline.failure().map(Into::into)
    }

    fn come_to_rest(&mut self) {
        while !self.pipeline.engine().is_at_rest() {
            self.jobs.extend(self.pipeline.engine_mut().next_continuation());
            self.finish_job();
            self.step_pipeline();
        }
    }

    pub fn steps(&mut self, count: usize) {
        for _ in 0..count {
            self.step();
        }
    }

    /// One small thing that the world might do next.
    fn step(&mut self) {
        self.uptime += Duration::from_micros(fastrand::u64(..2_000));
        let run = fastrand::choice(self.threads.runs.keys().copied());
        match fastrand::u8(..16) {
            0..=5 if let Some(run) = run => _ = self.step_run(run),
            6..=8 => _ = self.receive(),
            9 => _ = self.finish_job(),
            10 => _ = self.serve_store() | self.serve_bind() | self.serve_state(),
            _ => _ = self.step_pipeline() | self.start_job(),
        }
    }

    /// Runs without new faults. The clock jumps whenever all is waiting for it, as far as the pipeline would sleep.
    pub fn run_until(&mut self, goal: &str, is_reached: impl Fn(&World) -> bool) {
        for _ in 0..MAX_STEPS {
            if is_reached(self) {
                return;
            }
            self.steps(fastrand::usize(..4));
            self.woken.0.store(false, Relaxed);
            let runs: Vec<_> = self.threads.runs.keys().copied().collect();
            let has_acted = runs.into_iter().fold(false, |has_acted, run| has_acted | self.step_run(run));
            let is_busy = has_acted
                | self.receive()
                | self.finish_job()
                | self.serve_store()
                | self.serve_bind()
                | self.serve_state();
            if is_busy | self.step_pipeline() | self.start_job() || self.woken.0.load(Relaxed) || is_reached(self) {
                continue;
            }
            assert!(!self.step_pipeline(), "the pipeline would have slept with work to do");
            let has_input = |run: &crate::connectors::Run| match run.progress {
                Some(progress) => {
                    run.seen_progress != Some(progress) || (!run.unconfirmed.is_empty() && Stage::has_room(run))
                }
                None => !run.unconfirmed.is_empty() && !self.down.contains(&*run.name),
            };
            if !self.threads.runs.values().any(|run| run.notice.is_some() || has_input(run))
                && self.threads.inbox.is_empty()
            {
                let sleep = self.pipeline.idle_time(self.now());
                let is_starting = self.threads.runs.values().any(|run| run.is_source && !run.has_caught_up);
                assert!(sleep.is_some() || is_starting, "the pipeline sleeps for ever before {goal}");
                self.uptime += sleep.filter(|_| !is_starting).unwrap_or_default();
            }
        }
        panic!("it never comes to pass that {goal}");
    }

    fn step_pipeline(&mut self) -> bool {
        let is_busy = self.pipeline.step(self.now(), &mut self.threads);
        self.answered.extend(self.threads.answered.drain(..));
        is_busy
    }

    fn start_job(&mut self) -> bool {
        let now = self.now();
        let engine = self.pipeline.engine_mut();
        let job = engine.next_continuation().or_else(|| (self.jobs.len() < 3).then(|| engine.next_job(now.wall))?);
        job.map(|job| self.jobs.push(job)).is_some()
    }

    /// Workers finish in any order.
    fn finish_job(&mut self) -> bool {
        let (now, Some(index)) = (self.now(), fastrand::choice(0..self.jobs.len())) else { return false };
        self.pipeline.engine_mut().complete(self.jobs.swap_remove(index).run(), now.wall);
        true
    }

    fn serve_store(&mut self) -> bool {
        let (now, Some(request)) = (self.now(), self.threads.store_requests.pop_front()) else { return false };
        if let Some(reply) = self.disk.serve(request) {
            self.pipeline.engine_mut().store_replied(reply, now.wall);
        }
        true
    }

    fn serve_state(&mut self) -> bool {
        self.disk.state_files.is_full.store(self.disk.is_full, Relaxed);
        self.state_pool.spill().unwrap_or(false) | self.state_pool.merge().unwrap_or(false)
    }

    fn serve_bind(&mut self) -> bool {
        self.threads.bind_requests.pop().map(|request| self.pipeline.engine_mut().bound(request.run())).is_some()
    }

    fn receive(&mut self) -> bool {
        let (now, Some(message)) = (self.now(), self.threads.inbox.pop_front()) else { return false };
        match message {
            Message::Chunk(run, chunk) => self.pipeline.chunk_read(run, chunk, &mut self.threads),
            Message::CaughtUp(run) => self.pipeline.caught_up(run),
            Message::Awaited(source, chunk) => self.pipeline.engine_mut().await_acknowledgement(source, chunk),
            Message::Ack(run, ack, position) => self.pipeline.ack(run, ack, position, now),
            Message::Exited(run, result) => self.pipeline.exited(run, result, now, &mut self.threads),
        }
        true
    }

    /// Returns whether the run did anything.
    fn step_run(&mut self, id: RunId) -> bool {
        let run = &self.threads.runs[&id];
        // A run does not see a notice at once.
        if run.notice.is_some() && fastrand::bool() {
            return self.exit(id, Ok(()));
        } else if run.notice == Some(Notice::Detach) {
            return true;
        }
        match run.progress {
            Some(_) => self.stage(id),
            None if run.is_source => self.read(id),
            None => self.deliver(id),
        }
    }

    /// A transactional sink stages or delivers some events. It may fail before the engine has heard of that.
    fn stage(&mut self, id: RunId) -> bool {
        let run = self.threads.runs.get_mut(&id).unwrap();
        let is_down = self.down.contains(&*run.name);
        if let Some(node) = self.pipeline.engine().graph().node(id.node).filter(|_| is_down) {
            node.stats().report_error("the destination is down");
        }
        let stage = self.stages.entry(id.node).or_default();
        let Some((ack, position)) = stage.step(run, is_down, &mut self.delivered) else { return false };
        if fastrand::u8(..30) == 0 {
            return self.exit(id, Err(ConnectorError::Temporary("the disk has failed".into())));
        }
        self.threads.inbox.push_back(Message::Ack(id, ack, Some(position)));
        true
    }

    fn exit(&mut self, id: RunId, result: Result<(), ConnectorError>) -> bool {
        self.threads.runs.remove(&id);
        self.threads.inbox.push_back(Message::Exited(id, result));
        true
    }

    fn read(&mut self, id: RunId) -> bool {
        self.answered.extend(self.threads.answered.drain(..));
        let Threads { runs, sources, inbox, .. } = &mut self.threads;
        let (run, source) = (runs.get_mut(&id).unwrap(), sources.get_mut(&id.node).unwrap());
        if self.down.contains(&*run.name) {
            return self.exit(id, Err(ConnectorError::Temporary("the source is down".into())));
        }
        let is_replayable = run.name != "posts";
        // A client sends again what has not been answered.
        let unanswered = || source.waiting_end().unwrap_or_else(|| self.answered.last().map_or(0, |last| last + 1));
        let next = if is_replayable { source.position() } else { unanswered() };
        let end =
            self.available.min(if run.name == "knobs" { KNOBS } else { EVENTS }).min(next + fastrand::usize(1..4));
        if next < end && source.has_room() {
            let line = |id| {
                format!("{{\"from\":\"{0}\",\"id\":{id},\"@time\":{1},\"v\":{1},\"w\":{1}}}\n", run.name, knob_time(id))
            };
            let chunk = source.read((next..end).map(line).collect(), next..end, is_replayable);
            let awaited = (!is_replayable).then_some(Message::Awaited(id.node, chunk.number));
            inbox.extend([Message::Chunk(id, chunk)].into_iter().chain(awaited));
        } else if run.is_finite && next == EVENTS {
            return self.exit(id, Ok(()));
        } else if !std::mem::replace(&mut run.has_caught_up, true) {
            // The last control messages come while data flows.
            inbox.extend((!run.is_finite).then_some(Message::CaughtUp(id)));
        } else {
            return false;
        }
        true
    }

    /// A sink confirms some events, refuses some if it has a dead-letter sink, or fails and starts over.
    fn deliver(&mut self, id: RunId) -> bool {
        let run = self.threads.runs.get_mut(&id).unwrap();
        if run.unconfirmed.is_empty() {
            return false;
        } else if self.down.contains(&*run.name) {
            // As a sink that retries by itself does, so that a shutdown knows that it is not delivering.
            if let Some(node) = self.pipeline.engine().graph().node(id.node) {
                node.stats().report_error("the destination is down");
            }
            return false;
        } else if fastrand::u8(..12) == 0 {
            return self.exit(id, Err(ConnectorError::Temporary("the connection broke".into())));
        }
        let mut ack = Ack::default();
        for mut event in run.unconfirmed.drain(..fastrand::usize(1..=run.unconfirmed.len())) {
            match &*run.name {
                "dead" => self.delivered.push(("main".into(), event["event"].take())),
                "main" if fastrand::u8(..8) == 0 => ack.refused.push((ack.events, "refused".into())),
                "picky" if event["id"].as_u64().unwrap() % 2 == 1 => ack.refused.push((ack.events, "odd".into())),
                name => self.delivered.push((name.into(), event)),
            }
            ack.events += 1;
        }
        self.threads.inbox.push_back(Message::Ack(id, ack, None));
        true
    }

    pub fn delivered_keys(&self) -> Vec<(String, String, u64)> {
        self.delivered.iter().filter_map(|(sink, event)| key_of(sink, event)).collect()
    }

    /// Whether every source that can be read again has been read to its end, and every buffer is empty.
    pub fn has_delivered_all(&self) -> bool {
        let engine = self.pipeline.engine();
        let is_read = |(&id, source): (&u32, &crate::connectors::Source)| {
            let end = match engine.graph().node(id).unwrap().config_name() {
                "posts" => return self.answered.len() == EVENTS,
                "knobs" => KNOBS,
                _ => EVENTS,
            };
            source.is_idle() && source.position() == end
        };
        self.threads.sources.iter().all(is_read)
            && engine.is_at_rest()
            && !engine.is_awaiting_worker()
            && engine.buffered().next().is_none()
    }

    pub fn variable(&self, node: &str, name: &str) -> i64 {
        let views = self.pipeline.engine().variables(Some(node)).ok().unwrap();
        views.iter().find(|view| view.name == name).unwrap().value.as_i64().unwrap()
    }
}
