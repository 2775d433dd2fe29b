//! An engine with everything around it played by a seeded generator: sources, workers, sinks, the store and the clock.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use fastrand::Rng;

use super::stand_ins::{Disk, TYPES};
use headgate_compiler::compile::{Compiler, Past};
use headgate_compiler::config::Configuration;
use headgate_data::codec::{Chunk, Codec};
use headgate_data::event::time::{Micros, SECOND};
use headgate_data::event::{Batch, Path};
use headgate_engine::{Arrival, Checkpoint, Effect, Engine, Job, Write};
use headgate_model::node::{Ack, NodeId, NodeIds, Stored};
use headgate_model::plan::{Diagnostics, SourceText};

pub(super) const EVENTS: usize = 24;
pub(super) const KNOBS: usize = 5;
/// What a source may have sent and the engine not yet dealt with.
const WINDOW: usize = 3;

/// What a reload can change.
#[derive(Clone, Copy, Default)]
pub(super) struct Shape {
    pub version: u32,
    pub has_extra_node: bool,
    pub buffers_on_disk: bool,
    /// The control input also feeds the data path, so that data must be held while it catches up.
    pub shares_control: bool,
}

impl Shape {
    fn text(self) -> String {
        let (extra, last) =
            if self.has_extra_node { ("\n  extra: {type: map, from: count}", "extra") } else { ("", "count") };
        let (when_full, also) =
            (if self.buffers_on_disk { "disk" } else { "block" }, if self.shares_control { ", knobs" } else { "" });
        format!(
            "variables: {{v: -1, w: -1, set: 0}}
sources: {{a: {{type: played}}, b: {{type: played}}, knobs: {{type: played}}}}
operators:
  early: {{type: map, from: a, control: knobs, set: {{early: $v}}}}
  stamp: {{type: map, from: [early, b{also}], control: knobs, set: {{v: $v, w: $w, set: $set}}}}
  count: {{type: count, from: stamp, version: {}}}{extra}
sinks:
  out: {{type: discard, from: {last}, buffer: {{max_size: 1500, when_full: {when_full}}}}}
  dead: {{type: discard, from: out.err, buffer: {{max_size: 1500}}}}",
            self.version
        )
    }
}

#[derive(Default)]
struct Played {
    name: String,
    next: usize,
    ahead: usize,
    chunk_number: u64,
    has_caught_up: bool,
}

/// All that a crash takes.
struct Process {
    engine: Engine,
    sources: BTreeMap<NodeId, Played>,
    sinks: BTreeMap<NodeId, VecDeque<Vec<u8>>>,
    jobs: Vec<Job>,
    storing: VecDeque<Checkpoint>,
    is_stopping: bool,
    positions: Stored,
}

pub(super) struct World {
    pub rng: Rng,
    pub shape: Shape,
    /// The events that sinks have confirmed, in order.
    pub delivered: Vec<serde_json::Value>,
    now: Micros,
    disk: Arc<Disk>,
    node_ids: NodeIds,
    process: Process,
}

/// Stamps go back and forth, and the latest is not the last.
pub(super) fn knob_time(index: usize) -> usize {
    1_000 + index * 3 % KNOBS
}

impl Process {
    fn new(disk: &Arc<Disk>) -> Process {
        let (sources, sinks, jobs, storing) = Default::default();
        Process {
            engine: Engine::new(disk.clone()),
            sources,
            sinks,
            jobs,
            storing,
            is_stopping: false,
            positions: disk.load(),
        }
    }
}

impl World {
    pub fn new(seed: u64) -> World {
        let (mut rng, disk) = (Rng::with_seed(seed), Arc::default());
        let shape = Shape { buffers_on_disk: rng.bool(), shares_control: rng.bool(), ..Shape::default() };
        let (process, node_ids) = (Process::new(&disk), NodeIds::default());
        let mut world = World { rng, shape, delivered: Vec::new(), now: 1_000 * SECOND, disk, node_ids, process };
        world.crash();
        world
    }

    pub fn engine(&self) -> &Engine {
        &self.process.engine
    }

    pub fn crash(&mut self) {
        self.process = Process::new(&self.disk);
        self.install(self.shape, self.process.positions.clone()).unwrap();
    }

    /// Refused only if it would strand events.
    pub fn reload(&mut self, shape: Shape) {
        self.come_to_rest();
        self.install(shape, Stored::default()).unwrap_or_else(|why| assert!(why.contains("still holds"), "{why}"));
    }

    fn install(&mut self, shape: Shape, stored: Stored) -> Result<(), String> {
        let (mut configuration, mut diagnostics) = (Configuration::default(), Diagnostics::default());
        configuration.add(Arc::new(SourceText { path: "/p.yaml".into(), text: shape.text() }), &mut diagnostics);
        let compiler = Compiler {
            types: &TYPES,
            overrides: &BTreeMap::new(),
            plugins: &Default::default(),
            durable: true,
            endless: false,
        };
        let past = Past { node_ids: self.node_ids.clone(), graph: Some(self.engine().graph().clone()) };
        let compiled = compiler.compile(vec![(&configuration.plans[0], past)], &mut diagnostics).remove(0);
        assert_eq!(diagnostics.errors(), 0, "{diagnostics}");
        let staged = self.process.engine.stage(compiled.graph, stored, &[])?;
        assert_eq!(self.process.engine.commit(staged), [""; 0]);
        (self.node_ids, self.shape) = (compiled.node_ids, shape);
        self.advance();
        Ok(())
    }

    pub fn set(&mut self, value: i64) {
        self.come_to_rest();
        let request = Write { node: None, time: None, changes: vec![(Path::field("set"), Some(value.into()))] };
        let store = |variables: &[_]| {
            self.disk.save(&[], variables);
            Ok(())
        };
        assert!(self.process.engine.write(&request, self.now, store).is_ok());
    }

    fn come_to_rest(&mut self) {
        while !self.engine().is_at_rest() {
            self.finish_job();
            self.advance();
        }
    }

    /// One small thing that the world might do next.
    pub fn step(&mut self) {
        self.now += self.rng.i64(0..1_000);
        match self.rng.u8(..16) {
            0..=3 => self.read(),
            4..=6 => {
                self.advance();
                self.process.jobs.extend(self.process.engine.next_job(self.now, |_| true));
            }
            7..=9 => self.finish_job(),
            10..=12 => self.deliver(),
            13 if self.engine().is_at_rest() => _ = self.process.engine.begin_checkpoints(),
            14 => self.store(),
            _ => _ = self.advance(),
        }
    }

    fn advance(&mut self) -> bool {
        let process = &mut self.process;
        let progressed = process.engine.advance(self.now);
        for effect in process.engine.take_effects() {
            match effect {
                Effect::Consumed(id, _) => process.sources.get_mut(&id).unwrap().ahead -= 1,
                Effect::Connect(id, Some(headgate_model::node::Runnable::Source(_))) => {
                    let next = process
                        .positions
                        .nodes
                        .get(&id)
                        .and_then(|node| node.positions.get("next"))
                        .map_or(0, |next| next.parse().unwrap());
                    let name = process.engine.graph().node(id).unwrap().config_name().into();
                    process.sources.entry(id).or_insert(Played { name, next, ..Played::default() });
                }
                Effect::Connect(id, _) => {
                    process.engine.recall(id);
                    process.sinks.insert(id, VecDeque::new());
                }
                Effect::Removed(_) | Effect::Rewind(_) | Effect::Seen(..) => {}
                Effect::Unhandled(_, batch) => panic!("{}", String::from_utf8_lossy(batch.get(0).unwrap().bytes())),
                Effect::Failed(why) => panic!("{why}"),
            }
        }
        process.storing.extend(process.engine.ripe_checkpoints());
        progressed
    }

    fn read(&mut self) {
        let Some((&id, source)) =
            self.rng.choice(self.process.sources.iter_mut()).filter(|_| !self.process.is_stopping)
        else {
            return;
        };
        let total = if source.name == "knobs" { KNOBS } else { EVENTS };
        let end = total.min(source.next + self.rng.usize(1..4));
        if source.next < end && source.ahead < WINDOW {
            let line = |id| {
                format!(
                    "{{\"from\":\"{0}\",\"id\":{id},\"@time\":{1},\"v\":{1},\"w\":{1}}}\n",
                    source.name,
                    knob_time(id)
                )
            };
            let chunk = Box::new(Chunk::lines(Codec::Json, (source.next..end).map(line).collect::<String>().into()));
            (source.next, source.ahead, source.chunk_number) = (end, source.ahead + 1, source.chunk_number + 1);
            self.process.engine.offer(
                id,
                Arrival::Chunk {
                    chunk,
                    position_updates: vec![("next".into(), Some(end.to_string()))],
                    chunk_number: source.chunk_number,
                },
            );
        }
        // The last control messages come while data flows.
        if source.next >= 2 && !std::mem::replace(&mut source.has_caught_up, true) {
            self.process.engine.offer(id, Arrival::CaughtUp);
        }
    }

    /// Workers finish in any order.
    fn finish_job(&mut self) {
        if !self.process.jobs.is_empty() {
            let job = self.process.jobs.swap_remove(self.rng.usize(..self.process.jobs.len()));
            self.process.engine.complete(job.run(), self.now);
        }
    }

    /// A sink takes batches, and then confirms some events, refuses some, or fails and starts over.
    fn deliver(&mut self) {
        let Process { engine, sinks, .. } = &mut self.process;
        let Some((&id, taken)) = self.rng.choice(sinks.iter_mut()) else { return };
        let events = |batch: Batch| batch.iter().map(|event| event.bytes().to_vec()).collect::<Vec<_>>();
        taken.extend(std::iter::from_fn(|| engine.lend(id)).flat_map(events));
        if self.rng.u8(..8) == 0 {
            taken.clear();
            return engine.recall(id);
        }
        let (is_dead_letters, mut ack) = (engine.graph().node(id).unwrap().config_name() == "dead", Ack::default());
        for bytes in taken.drain(..self.rng.usize(..=taken.len())) {
            let mut event: serde_json::Value = serde_json::from_slice(&bytes).unwrap();
            match is_dead_letters {
                true => self.delivered.push(event["event"].take()),
                false if self.rng.u8(..6) == 0 => ack.refused.push((ack.events, "refused".into())),
                false => self.delivered.push(event),
            }
            ack.events += 1;
        }
        engine.confirm(id, ack, self.now);
    }

    fn store(&mut self) {
        if let Some(checkpoint) = self.process.storing.pop_front() {
            self.disk.save(&checkpoint.nodes, &checkpoint.variables);
            self.process.engine.checkpoint_stored(checkpoint.number);
        }
    }

    /// Shuts down as the runtime does, and starts again.
    pub fn restart(&mut self) {
        self.process.engine.stop();
        self.process.is_stopping = true;
        self.process.sources.keys().for_each(|&id| self.process.engine.offer(id, Arrival::End));
        self.until("drained", |world| !world.advance() && world.engine().is_drained());
        loop {
            while self.advance() || !self.process.storing.is_empty() {
                self.store();
            }
            if self.process.engine.begin_checkpoints().is_empty() {
                break;
            }
        }
        assert!(!self.engine().has_changes(), "the last checkpoint covers everything");
        self.crash();
    }

    /// Runs without faults until all input has been read and confirmed.
    pub fn finish(&mut self) {
        self.until("finished", |world| {
            let is_read = |source: &Played| {
                source.ahead == 0 && source.next == if source.name == "knobs" { KNOBS } else { EVENTS }
            };
            let sources = &world.process.sources;
            sources.len() == 3
                && sources.values().all(is_read)
                && world.engine().is_at_rest()
                && world.engine().holding().next().is_none()
        });
    }

    fn until(&mut self, what: &str, mut is_reached: impl FnMut(&mut World) -> bool) {
        let mut steps = 0..20_000;
        while !is_reached(self) {
            assert!(steps.next().is_some(), "the engine never {what}");
            self.step();
        }
    }
}
