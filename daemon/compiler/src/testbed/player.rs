//! Plays the part of the sources, the sinks and the clock.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use headgate_data::codec::{Chunk, Codec};
use headgate_data::event::time::{self, Micros, SECOND};
use headgate_data::event::{Path, json};
use headgate_engine::{Arrival, Effect, Engine, Graph, Refusal, Write};
use headgate_model::node::stats::Subject;
use headgate_model::node::{Ack, NodeId, Status, Stored};
use headgate_model::plan::{Role, TestStep};
use headgate_model::vars::parse_value;

/// 2026-01-01T00:00:00Z.
pub(super) const START: Micros = 1_767_225_600 * SECOND;
/// Ends a feedback loop that never settles, or an `advance` over a timer that is far too frequent for it.
const MAX_ROUNDS: usize = 2_000_000;
const MAX_HEARD: usize = 256 << 20;
const MAX_HINTS: usize = 5;

pub(super) struct Player {
    engine: Engine,
    now: Micros,
    /// The events of the sinks that are listened to, as JSON text.
    pub heard: BTreeMap<String, Vec<String>>,
    heard_bytes: usize,
    unhandled: Vec<String>,
    /// How many events each source has been given.
    sent: BTreeMap<NodeId, u64>,
    rounds: usize,
    /// For each source in a loop: whether it is running, and the sends that are for its next runs.
    runs: BTreeMap<NodeId, (bool, VecDeque<Arrival>)>,
    has_ended: bool,
}

impl Player {
    pub fn new(graph: Graph, listeners: &[String], now: Micros) -> Result<Player, String> {
        for node in &graph.nodes {
            *node.stats().subject.lock() = Subject { pipeline: graph.name.clone(), operator: node.name.clone() };
        }
        let mut engine = Engine::new(Arc::new(MemorySpool::default()));
        let staged = engine.stage(graph, Stored::default(), &[])?;
        engine.commit(staged);
        let (heard, (heard_bytes, unhandled, sent, rounds)) =
            (listeners.iter().map(|name| (name.clone(), Vec::new())).collect(), Default::default());
        let mut player = Player {
            engine,
            now,
            heard,
            heard_bytes,
            unhandled,
            sent,
            rounds,
            runs: BTreeMap::new(),
            has_ended: false,
        };
        player.tell_sources(|| Arrival::CaughtUp);
        player.settle().map(|()| player)
    }

    pub fn play(&mut self, step: &TestStep) -> Result<(), String> {
        match step {
            TestStep::Send(source, events) => self.send(source, events),
            TestStep::Write(writes) => self.write(writes)?,
            TestStep::End => {
                self.has_ended = true;
                self.tell_sources(|| Arrival::End);
            }
            TestStep::Advance(span) => {
                let until = self.now.saturating_add(time::span(*span));
                while let Some(due) = self.engine.next_timer().filter(|&due| due < until) {
                    self.now = self.now.max(due);
                    self.settle()?;
                }
                self.now = until;
            }
        }
        self.settle()
    }

    /// What may explain a failure.
    pub fn hints(&self) -> Vec<String> {
        let stuck = self.engine.graph().nodes.iter().filter_map(|node| match node.stats().status() {
            (Status::Paused, Some(why)) => Some(format!("note: `{}` is paused: {why}", node.config_name())),
            _ => None,
        });
        stuck.chain(self.unhandled.iter().cloned()).collect()
    }

    fn tell_sources(&mut self, arrival: impl Fn() -> Arrival) {
        let graph = self.engine.graph().clone();
        graph
            .nodes
            .iter()
            .filter(|node| node.role() == Role::Source && !node.is_in_loop())
            .for_each(|source| self.engine.offer(source.id, arrival()));
    }

    fn send(&mut self, source: &str, events: &[String]) {
        let Some(id) = self.engine.graph().nodes.iter().find(|node| node.config_name() == source).map(|node| node.id)
        else {
            return;
        };
        let (mut chunk, sent) =
            (Box::new(Chunk::lines(Codec::Json, events.join("\n").into())), self.sent.entry(id).or_default());
        (chunk.provenance.lines_before, *sent) = (*sent, *sent + events.len() as u64);
        let arrival = Arrival::Chunk { chunk, position_updates: Vec::new(), chunk_number: *sent };
        match self.engine.graph().node(id).is_some_and(|node| node.is_in_loop()) {
            true => self.runs.entry(id).or_default().1.push_back(arrival),
            false => self.engine.offer(id, arrival),
        }
    }

    /// A source in a loop gives one send in each iteration. After the end, it has nothing more to wait for.
    fn run_looped_sources(&mut self) -> bool {
        let due = self
            .runs
            .iter_mut()
            .filter(|(_, (is_running, sends))| *is_running && (self.has_ended || !sends.is_empty()));
        let run = |(&id, (is_running, sends)): (&NodeId, &mut (bool, VecDeque<_>))| {
            *is_running = false;
            sends.pop_front().into_iter().chain([Arrival::End]).for_each(|arrival| self.engine.offer(id, arrival));
        };
        due.map(run).count() > 0
    }

    fn write(&mut self, writes: &[(String, Option<String>)]) -> Result<(), String> {
        let change = |(name, json): &(String, Option<String>)| {
            let value = json.as_ref().map(|json| parse_value(json.as_bytes())).transpose();
            Ok((Path::parse(name)?, value.map_err(|error| error.to_string())?))
        };
        let request =
            Write { node: None, time: None, changes: writes.iter().map(change).collect::<Result<_, String>>()? };
        let written = self.engine.write(&request, self.now, |_| Ok(()));
        written.map_err(|(Refusal::Invalid(why) | Refusal::NoSuchNode(why) | Refusal::NotStored(why))| why)
    }

    /// Runs until nothing moves any more.
    fn settle(&mut self) -> Result<(), String> {
        loop {
            self.rounds += 1;
            if self.rounds > MAX_ROUNDS || self.heard_bytes > MAX_HEARD {
                return Err(
                    "the pipeline does not come to rest, or gives far more events than a test can expect".into()
                );
            }
            let mut is_busy = self.engine.advance(self.now);
            if let Some(job) = self.engine.next_job(self.now, |_| true) {
                self.engine.complete(job.run(), self.now);
                is_busy = true;
            }
            is_busy |= self.empty_sinks();
            for effect in self.engine.take_effects() {
                match effect {
                    Effect::Failed(why) => return Err(why),
                    Effect::Unhandled(_, batch) => {
                        let hint = |event: headgate_data::event::Event| {
                            let [node, why] =
                                ["node", "error"].map(|name| json::as_text(event.field(name).unwrap_or_default()));
                            format!("note: an event went to `{node}.err`: {why}")
                        };
                        self.unhandled.extend(batch.iter().map(hint).take(MAX_HINTS - self.unhandled.len()));
                    }
                    Effect::Rewind(source) => self.runs.entry(source).or_default().0 = true,
                    _ => {}
                }
            }
            is_busy |= self.run_looped_sources();
            if !is_busy && self.engine.awaits_operator() {
                std::thread::sleep(std::time::Duration::from_millis(1));
            } else if !is_busy {
                return Ok(());
            }
        }
    }

    fn empty_sinks(&mut self) -> bool {
        let (graph, mut had_any) = (self.engine.graph().clone(), false);
        for sink in
            graph.nodes.iter().filter(|node| node.role() == Role::Sink && node.stats().status().0 == Status::Running)
        {
            while let Some(batch) = self.engine.lend(sink.id) {
                if let Some(heard) = self.heard.get_mut(sink.config_name()) {
                    for event in batch.iter() {
                        let mut text = Vec::new();
                        event.write_json(&mut text);
                        self.heard_bytes += text.len() + size_of::<String>();
                        heard.push(String::from_utf8_lossy(&text).into());
                    }
                }
                self.engine.confirm(sink.id, Ack { events: batch.len(), refused: Vec::new() }, self.now);
                had_any = true;
            }
        }
        had_any
    }
}

/// Keeps spilled batches in memory, since a test has no store.
#[derive(Default)]
struct MemorySpool(std::sync::Mutex<BTreeMap<(NodeId, u64), headgate_data::event::Batch>>);

impl headgate_model::node::Spool for MemorySpool {
    fn is_durable(&self) -> bool {
        false
    }

    fn put(
        &self,
        node: NodeId,
        header: &headgate_model::node::BatchHeader,
        batch: &headgate_data::event::Batch,
    ) -> Result<(), String> {
        self.0.lock().map_err(|error| error.to_string())?.insert((node, header.number), batch.clone());
        Ok(())
    }

    fn get(&self, node: NodeId, number: u64) -> Result<headgate_data::event::Batch, String> {
        self.0.lock().ok().and_then(|mut batches| batches.remove(&(node, number))).ok_or("a batch is missing".into())
    }

    fn release(&self, _: NodeId, _: u64) {}
}
