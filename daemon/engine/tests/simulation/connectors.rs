//! Models of the threads around a pipeline: all that a crash takes, apart from the pipeline itself.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::Range;

use headgate_data::codec::{Chunk, Codec};
use headgate_engine::{ArrivedChunk, BindRequest, Effect, Environment, Graph, GraphNode, Notice, RunId, StoreRequest};
use headgate_model::node::{
    Ack, ChunkNumber, ConnectorError, Epoch, NodeId, Positions, Runnable, SinkInput, SinkPosition, SinkProgress,
};
use serde_json::Value;

/// How many chunks a source may be ahead of the engine.
const WINDOW: usize = 3;
pub const POSITION: &str = "next";

/// What a run has said, and the pipeline has yet to hear.
pub enum Message {
    Chunk(RunId, Box<ArrivedChunk>),
    CaughtUp(RunId),
    Awaited(NodeId, ChunkNumber),
    Ack(RunId, Ack, Option<SinkPosition>),
    Exited(RunId, Result<(), ConnectorError>),
}

#[derive(Default)]
pub struct Source {
    positions: Positions,
    ahead: usize,
    sent: ChunkNumber,
    /// For a source of requests: the events of each chunk whose client is waiting.
    waiting: VecDeque<(ChunkNumber, Range<usize>)>,
}

impl Source {
    pub fn position(&self) -> usize {
        self.positions.get(POSITION).map_or(0, |next| next.parse().unwrap())
    }

    pub fn has_room(&self) -> bool {
        self.ahead < WINDOW
    }

    pub fn is_idle(&self) -> bool {
        self.ahead == 0
    }

    /// The end of the events whose clients are waiting.
    pub fn waiting_end(&self) -> Option<usize> {
        self.waiting.back().map(|(_, ids)| ids.end)
    }

    /// A chunk of these events. If they are `replayable`, it moves the position. If not, a client waits for them.
    pub fn read(&mut self, lines: String, ids: Range<usize>, is_replayable: bool) -> Box<ArrivedChunk> {
        let mut position_updates = Vec::new();
        self.ahead += 1;
        self.sent += 1;
        if is_replayable {
            self.positions.insert(POSITION.into(), ids.end.to_string());
            position_updates.push((POSITION.into(), Some(ids.end.to_string())));
        } else {
            self.waiting.push_back((self.sent, ids));
        }
        Box::new(ArrivedChunk { chunk: Chunk::lines(Codec::Json, lines.into()), position_updates, number: self.sent })
    }
}

#[derive(Default)]
pub struct Run {
    /// The node's name without the number that a renaming adds to it.
    pub name: String,
    pub is_source: bool,
    pub is_finite: bool,
    pub notice: Option<Notice>,
    pub has_caught_up: bool,
    /// For a sink: the events that it has been sent and has not confirmed.
    pub unconfirmed: VecDeque<Value>,
    /// How many of those events each batch has.
    pub batch_sizes: VecDeque<usize>,
    /// For a transactional sink: what the engine has told it, and what it has told the engine.
    pub progress: Option<SinkProgress>,
    pub position: Option<SinkPosition>,
    /// The progress at the run's last step.
    pub seen_progress: Option<SinkProgress>,
    last_barrier: Epoch,
}

#[derive(Default)]
pub struct Threads {
    pub inbox: VecDeque<Message>,
    pub runs: BTreeMap<RunId, Run>,
    pub sources: BTreeMap<NodeId, Source>,
    pub store_requests: VecDeque<StoreRequest>,
    pub bind_requests: Vec<BindRequest>,
    /// The events that each sink has been sent, as its name, the event's source and its id.
    pub sent_to_sinks: BTreeSet<(String, String, u64)>,
    /// The requests that have been answered since the world last looked.
    pub answered: Vec<usize>,
}

pub fn key_of(sink: &str, event: &Value) -> Option<(String, String, u64)> {
    Some((sink.into(), event["from"].as_str()?.into(), event["id"].as_u64()?))
}

impl Environment for Threads {
    fn start(&mut self, id: RunId, node: &GraphNode, runnable: &Runnable) {
        let is_attached = |(other, run): (&RunId, &Run)| other.node == id.node && run.notice < Some(Notice::Detach);
        assert!(!self.runs.iter().any(is_attached), "a node has one run at a time");
        let name = node.config_name().trim_end_matches(|letter: char| letter.is_ascii_digit()).into();
        let is_source = matches!(runnable, Runnable::Source(_));
        self.runs.insert(id, Run { name, is_source, is_finite: node.finite, ..Run::default() });
    }

    fn notify(&mut self, id: RunId, notice: Notice) {
        if let Some(run) = self.runs.get_mut(&id) {
            run.notice = run.notice.max(Some(notice));
        }
    }

    fn supply(&mut self, id: RunId, input: Vec<SinkInput>, _: bool) {
        let Some(run) = self.runs.get_mut(&id) else { return };
        for input in input {
            match input {
                SinkInput::Batch(batch) => {
                    run.batch_sizes.push_back(batch.len());
                    for event in batch.iter() {
                        let event = serde_json::from_slice(event.bytes()).unwrap();
                        self.sent_to_sinks.extend(key_of(&run.name, &event));
                        run.unconfirmed.push_back(event);
                    }
                }
                SinkInput::Barrier(barrier) => run.last_barrier = run.last_barrier.max(barrier.epoch),
                SinkInput::Committed(epoch) => {
                    // A run that has replaced another may hear of a barrier that only its predecessor got.
                    assert!(
                        epoch <= run.last_barrier || run.last_barrier == Epoch::default(),
                        "a commit follows its barrier"
                    );
                }
            }
        }
    }

    fn report_progress(&mut self, id: RunId, progress: SinkProgress) {
        if let Some(run) = self.runs.get_mut(&id) {
            run.progress = Some(progress);
        }
    }

    fn apply(&mut self, graph: &Graph, effect: Effect) {
        match effect {
            Effect::AddSource(id, positions) => _ = self.sources.insert(id, Source { positions, ..Source::default() }),
            Effect::Rewind(id, positions) => self.sources.get_mut(&id).unwrap().positions = positions,
            Effect::Consumed(id, _) => self.sources.get_mut(&id).unwrap().ahead -= 1,
            Effect::Acknowledge(id, chunk) => {
                let waiting = &mut self.sources.get_mut(&id).unwrap().waiting;
                while let Some((_, ids)) = waiting.pop_front_if(|(number, _)| *number <= chunk) {
                    self.answered.extend(ids);
                }
            }
            Effect::Store(request) => self.store_requests.push_back(request),
            Effect::Bind(request) => self.bind_requests.push(*request),
            Effect::Removed(id) => _ = self.sources.remove(&id),
            Effect::Unhandled(id, _) if graph.node(id).is_some_and(|node| node.config_name() == "gate") => {}
            Effect::Unhandled(_, batch) => panic!("{}", String::from_utf8_lossy(batch.get(0).unwrap().bytes())),
            Effect::Observed(..) | Effect::VariablesChanged(_) => {}
            Effect::Connect(..) | Effect::Failed(_) => unreachable!("the pipeline handles these itself"),
        }
    }
}
