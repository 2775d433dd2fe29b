//! Drives an engine in a test, standing in for the sources, the sinks, the store and the clock.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::task::Wake;
use std::thread::Thread;
use std::time::Duration;

use super::metadata::chunk_of;
use super::tables::replace_rows;
use headgate_data::event::time::{self, Micros, SECOND};
use headgate_data::event::{Batch, Path, json};
use headgate_engine::{
    Arrival, ArrivedChunk, Effect, Engine, Graph, PendingWrite, Refusal, Reload, ReloadError, StoreReply, StoreRequest,
    Stored, Write, WriteStep,
};
use headgate_model::node::stats::Subject;
use headgate_model::node::{Ack, NodeId, SinkInput, Status};
use headgate_model::plan::{Role, TestEvents, TestStep};
use headgate_model::vars::parse_value;

/// 2026-01-01T00:00:00Z.
pub(crate) const START: Micros = 1_767_225_600 * SECOND;
/// Ends a feedback loop that never settles, or an `advance` over a timer that is far too frequent for it.
const MAX_ROUNDS: usize = 2_000_000;
const MAX_RECEIVED_BYTES: usize = 256 << 20;
const MAX_HINTS: usize = 5;

pub(super) struct Player {
    engine: Engine,
    now: Micros,
    /// The events that each listening sink has received, as JSON text.
    pub received: BTreeMap<String, Vec<String>>,
    received_bytes: usize,
    unhandled: Vec<String>,
    /// How many events each source has been given.
    sent: BTreeMap<NodeId, u64>,
    rounds: usize,
    /// For each source in a loop: whether it is running, and the `send` steps queued for its next iterations.
    runs: BTreeMap<NodeId, (bool, VecDeque<Arrival>)>,
    has_ended: bool,
    /// A test has no store, so the batches that buffers spill stay here.
    spool: BTreeMap<(NodeId, u64), Batch>,
}

impl Player {
    pub fn new(graph: Graph, listeners: &[String], now: Micros) -> Result<Player, String> {
        for node in &graph.nodes {
            *node.stats().subject.lock() = Subject { pipeline: graph.name.clone(), operator: node.name.clone() };
        }
        let mut engine = Engine::new(false, Arc::new(Unpark(std::thread::current())).into());
        let mut reload = Reload::new(graph, Stored::default(), Vec::new());
        let prepared = loop {
            match engine.prepare_reload(&mut reload) {
                Ok(prepared) => break prepared,
                Err(ReloadError::Refused(why)) => return Err(why),
                Err(ReloadError::Saving | ReloadError::Unbound) => reload.bind(),
            }
        };
        engine.commit_reload(prepared);
        let mut player = Player {
            engine,
            now,
            received: listeners.iter().map(|name| (name.clone(), Vec::new())).collect(),
            received_bytes: 0,
            unhandled: Vec::new(),
            sent: BTreeMap::new(),
            rounds: 0,
            runs: BTreeMap::new(),
            has_ended: false,
            spool: BTreeMap::new(),
        };
        player.offer_to_sources(|| Arrival::CaughtUp);
        player.run_until_idle().map(|()| player)
    }

    pub fn play(&mut self, step: &TestStep) -> Result<(), String> {
        match step {
            TestStep::Send(source, events) => self.send(source, events),
            TestStep::Rows(name, rows) => {
                if let Some(table) = self.engine.graph().named(name).find_map(|node| node.unbound.table.as_ref()) {
                    replace_rows(table, &rows.events)?;
                }
            }
            TestStep::Write(writes) => self.write(writes)?,
            TestStep::End => {
                self.has_ended = true;
                self.offer_to_sources(|| Arrival::End);
            }
            TestStep::Advance(span) => {
                let until = self.now.saturating_add(time::span(*span));
                while let Some(due) = self.engine.next_timer().filter(|&due| due < until) {
                    self.now = self.now.max(due);
                    self.run_until_idle()?;
                }
                self.now = until;
            }
        }
        self.run_until_idle()
    }

    /// Notes that may explain a failed test: paused nodes, and events on an unlinked `err` port.
    pub fn hints(&self) -> Vec<String> {
        let stuck = self.engine.graph().nodes.iter().filter_map(|node| match node.stats().status() {
            (Status::Paused, Some(why)) => Some(format!("note: `{}` is paused: {why}", node.config_name())),
            _ => None,
        });
        stuck.chain(self.unhandled.iter().cloned()).collect()
    }

    fn offer_to_sources(&mut self, arrival: impl Fn() -> Arrival) {
        let graph = self.engine.graph().clone();
        for source in graph.nodes.iter().filter(|node| node.role() == Role::Source && !node.is_in_loop()) {
            self.engine.offer(source.id, arrival());
        }
    }

    fn send(&mut self, source: &str, events: &TestEvents) {
        let Some(id) = self.engine.graph().nodes.iter().find(|node| node.config_name() == source).map(|node| node.id)
        else {
            return;
        };
        let sent = self.sent.entry(id).or_default();
        let chunk = chunk_of(events, *sent);
        *sent += events.events.len() as u64;
        let arrival = Arrival::Chunk(Box::new(ArrivedChunk { chunk, position_updates: Vec::new(), number: *sent }));
        if self.engine.graph().node(id).is_some_and(|node| node.is_in_loop()) {
            self.runs.entry(id).or_default().1.push_back(arrival)
        } else {
            self.engine.offer(id, arrival)
        }
    }

    /// Gives each running source in a loop one queued `send` for this iteration. After the `end` step, a source with no
    /// `send` left ends at once. Returns whether any source ran.
    fn run_looped_sources(&mut self) -> bool {
        let mut has_run = false;
        for (&id, (is_running, sends)) in &mut self.runs {
            if !*is_running || (sends.is_empty() && !self.has_ended) {
                continue;
            }
            *is_running = false;
            if let Some(arrival) = sends.pop_front() {
                self.engine.offer(id, arrival);
            }
            self.engine.offer(id, Arrival::End);
            has_run = true;
        }
        has_run
    }

    fn write(&mut self, writes: &[(String, Option<String>)]) -> Result<(), String> {
        let change = |(name, json): &(String, Option<String>)| {
            let value = json.as_ref().map(|json| parse_value(json.as_bytes())).transpose();
            Ok((Path::parse(name)?, value.map_err(|error| error.to_string())?))
        };
        let request = Write { changes: writes.iter().map(change).collect::<Result<_, String>>()?, ..Write::default() };
        let mut write = PendingWrite::new(request);
        loop {
            match self.engine.write(&mut write, self.now) {
                Ok(WriteStep::Done) => return Ok(()),
                Ok(WriteStep::Bind) => write.bind(),
                Ok(WriteStep::Store(variables)) => write.mark_stored(variables),
                Err(Refusal::Invalid(why) | Refusal::NoSuchNode(why) | Refusal::Unavailable(why)) => return Err(why),
            }
        }
    }

    /// Runs the engine until it has no more work.
    fn run_until_idle(&mut self) -> Result<(), String> {
        loop {
            self.rounds += 1;
            if self.rounds > MAX_ROUNDS || self.received_bytes > MAX_RECEIVED_BYTES {
                return Err(
                    "the pipeline never stops producing events, or produces far more than a test can expect".into()
                );
            }
            let mut is_busy = self.engine.advance(self.now);
            if let Some(job) = self.engine.next_job(self.now) {
                self.engine.complete(job.run(), self.now);
                is_busy = true;
            }
            is_busy |= self.drain_sinks();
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
                    Effect::Rewind(source, _) => self.runs.entry(source).or_default().0 = true,
                    Effect::Bind(request) => {
                        self.engine.bound(request.run());
                        is_busy = true;
                    }
                    Effect::Store(request) => {
                        self.store(request);
                        is_busy = true;
                    }
                    _ => {}
                }
            }
            is_busy |= self.run_looped_sources();
            if !is_busy && self.engine.is_awaiting_worker() {
                std::thread::park_timeout(Duration::from_millis(100));
            } else if !is_busy {
                return Ok(());
            }
        }
    }

    fn store(&mut self, request: StoreRequest) {
        match request {
            StoreRequest::WriteBatch(node, header, batch) => {
                self.spool.insert((node, header.number), batch);
                self.engine.store_replied(StoreReply::BatchWritten(node, header.number, Ok(())), self.now);
            }
            StoreRequest::ReadBatch(node, number) => {
                let batch = self.spool.get(&(node, number)).cloned().unwrap_or_default();
                self.engine.store_replied(StoreReply::BatchRead(node, number, Ok(batch)), self.now);
            }
            StoreRequest::DeleteBatches(node, end) => {
                self.spool.retain(|&(owner, number), _| owner != node || number >= end)
            }
            // A test takes no checkpoints, and has no store that could keep `err` events.
            StoreRequest::KeepErrors(..) | StoreRequest::WriteCheckpoint(_) => {}
        }
    }

    fn drain_sinks(&mut self) -> bool {
        let graph = self.engine.graph().clone();
        let mut had_any = false;
        for sink in
            graph.nodes.iter().filter(|node| node.role() == Role::Sink && node.stats().status().0 == Status::Running)
        {
            while let Some(input) = self.engine.next_for_sink(sink.id) {
                let SinkInput::Batch(batch) = input else { continue };
                if let Some(received) = self.received.get_mut(sink.config_name()) {
                    for event in batch.iter() {
                        let mut text = Vec::new();
                        event.write_json(&mut text);
                        self.received_bytes += text.len() + size_of::<String>();
                        received.push(String::from_utf8_lossy(&text).into());
                    }
                }
                self.engine.ack(sink.id, Ack { events: batch.len(), refused: Vec::new() }, None, self.now);
                had_any = true;
            }
        }
        had_any
    }
}

/// Wakes the thread that plays a test when a plugin's worker has answered.
struct Unpark(Thread);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}
