//! Starts, stops, replaces and restarts the threads of sources and sinks. A node has one run at a time.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::sink_context::SinkRun;
use super::source_context::{Notice, ReadAhead, SourceRun};
use super::{Message, Pipeline, RunId};
use headgate_connectors::Backoff;
use headgate_data::codec::{Chunk, READ_SIZE};
use headgate_data::event::Provenance;
use headgate_engine::{Arrival, GraphNode};
use headgate_model::node::stats::{self, node_log};
use headgate_model::node::{NodeId, Positions, Runnable, SinkContext, SourceContext, Stats};
use headgate_model::plan::Role;

const LONGEST_BACKOFF: Duration = Duration::from_secs(5);
/// A run that is being replaced may wait this long for its last commit or answer.
const COMMIT_LIMIT: Duration = Duration::from_secs(2);
/// A run that is stuck in a system call is left behind after this long.
const STOP_LIMIT: Duration = Duration::from_secs(5);

pub(super) struct Connector {
    pub role: Role,
    pub stats: Arc<Stats>,
    pub read_ahead: Arc<ReadAhead>,
    /// What to run once the present run has ended.
    next: Option<Runnable>,
    /// What to run again if the reload that was to remove it is refused.
    suspended: Option<Runnable>,
    pub run: Option<Run>,
    backoff: Backoff,
    pub forgets_positions: bool,
    /// Since when events have waited for the checkpoint under way, and for the one after it.
    pub unsaved_since: [Option<Instant>; 2],
}

pub(super) struct Run {
    id: RunId,
    pub body: Runnable,
    line: Line,
    started: Instant,
    /// When it was told to make way for a successor, or for none.
    dismissed: Option<Instant>,
    has_ended: bool,
}

enum Line {
    Source(Arc<SourceRun>),
    Sink(Arc<SinkRun>),
}

impl Run {
    pub fn give(&self, notice: Notice) {
        match &self.line {
            Line::Source(run) => run.give(notice),
            Line::Sink(run) => run.stop(!matches!(notice, Notice::Stop)),
        }
    }
}

impl Connector {
    pub fn new(node: &GraphNode, positions: Positions, workers: usize) -> Connector {
        node.stats().cell(stats::CONNECTOR_ERRORS, &[]);
        node.stats().cell(if node.role() == Role::Source { stats::CHECKPOINT_AGE } else { stats::BYTES_OUT }, &[]);
        Connector {
            role: node.role(),
            stats: node.stats().clone(),
            read_ahead: Arc::new(ReadAhead::new(positions, (2 * workers + 4) * READ_SIZE)),
            next: None,
            suspended: None,
            run: None,
            backoff: Backoff::up_to(LONGEST_BACKOFF),
            forgets_positions: false,
            unsaved_since: [None; 2],
        }
    }

    pub fn suspend(&mut self) {
        let running =
            self.run.as_ref().filter(|run| run.dismissed.is_none() && !run.has_ended).map(|run| run.body.clone());
        self.suspended = self.next.take().or(running).or(self.suspended.take());
        self.replace(None);
    }

    pub fn resume(&mut self) {
        self.next = self.next.take().or(self.suspended.take());
    }

    /// Stops the present run, and then runs `next`.
    pub fn replace(&mut self, next: Option<Runnable>) {
        self.next = next;
        if let Some(run) = self.run.as_mut().filter(|run| run.dismissed.is_none()) {
            run.give(Notice::Stop);
            run.dismissed = Some(Instant::now());
        }
    }
}

impl Pipeline {
    /// Returns when it must be called again at the latest.
    pub(super) fn tend_connectors(&mut self) -> Option<Instant> {
        let (mut due, mut stuck, mut startable) = (Vec::new(), Vec::new(), Vec::new());
        let last_call = self.last_call();
        for (&node, connector) in &mut self.connectors {
            match &connector.run {
                Some(run @ Run { dismissed: Some(_), line: Line::Sink(_), .. }) if let Some(last_call) = last_call => {
                    if last_call > Instant::now() {
                        due.push(last_call)
                    } else {
                        run.give(Notice::GiveUp)
                    }
                }
                None if connector.next.is_some() => startable.push(node),
                Some(run @ Run { dismissed: Some(since), .. }) => match since.elapsed() {
                    waited if waited >= STOP_LIMIT => stuck.push(run.id),
                    waited if waited >= COMMIT_LIMIT => {
                        run.give(Notice::GiveUp);
                        due.push(*since + STOP_LIMIT);
                    }
                    _ => due.push(*since + COMMIT_LIMIT),
                },
                _ => {}
            }
        }
        for id in stuck {
            self.exited(id, Err("it did not stop within 5 seconds, and is left behind".into()));
            due.push(Instant::now());
        }
        startable.into_iter().for_each(|node| self.start(node, Duration::ZERO));
        for (&node, connector) in &self.connectors {
            if let Some(Run { line: Line::Sink(run), dismissed: None, .. }) = &connector.run {
                run.supply(std::iter::from_fn(|| self.engine.lend(node)).collect(), self.engine.is_draining(node));
            }
        }
        due.into_iter().min()
    }

    fn start(&mut self, node: NodeId, delay: Duration) {
        let Some(connector) = self.connectors.get_mut(&node) else { return };
        self.runs_started += 1;
        let (id, inbox, stats) =
            (RunId { node, number: self.runs_started }, self.handle.inbox.clone(), connector.stats.clone());
        let (body, exit) = (connector.next.take(), inbox.clone());
        let report = move |outcome| _ = exit.send(Message::Exited(id, outcome));
        let line = match body.clone() {
            Some(Runnable::Source(source)) => {
                let run = Arc::new(SourceRun::new(id, connector.read_ahead.clone(), inbox, stats));
                if std::mem::take(&mut connector.forgets_positions) {
                    run.forget_positions();
                }
                let context: Arc<dyn SourceContext> = run.clone();
                let is_in_loop = self.engine.graph().node(node).is_some_and(GraphNode::is_in_loop);
                crate::spawn("source", move || {
                    let outcome = if context.sleep(delay) { { source }.run(&context) } else { Ok(()) };
                    report(match outcome {
                        // What one iteration cannot read costs only that iteration.
                        Err(why) if is_in_loop => {
                            let mut chunk = Chunk::default();
                            chunk.refuse(Provenance::NOWHERE, b"", why);
                            context.send(chunk, Vec::new());
                            Ok(())
                        }
                        outcome => outcome,
                    })
                });
                Line::Source(run)
            }
            Some(Runnable::Sink(sink)) => {
                let run = Arc::new(SinkRun::new(id, inbox, stats));
                let context = run.clone();
                crate::spawn("sink", move || {
                    report(if context.sleep(delay) { { sink }.run(&*context) } else { Ok(()) })
                });
                Line::Sink(run)
            }
            _ => return,
        };
        connector.run =
            body.map(|body| Run { id, body, line, started: Instant::now(), dismissed: None, has_ended: false });
    }

    /// The run, unless it was left behind or its node is gone.
    pub(super) fn current(&mut self, id: RunId) -> Option<&mut Run> {
        self.connectors.get_mut(&id.node)?.run.as_mut().filter(|run| run.id == id)
    }

    /// A source that is being replaced does not speak for its successor.
    pub(super) fn mark(&mut self, id: RunId, mark: Arrival) {
        let is_stopping = self.is_stopping(id.node);
        let Some(run) = self.current(id).filter(|run| !run.has_ended) else { return };
        if run.dismissed.is_none() || is_stopping {
            run.has_ended = matches!(mark, Arrival::End);
            self.engine.offer(id.node, mark);
        }
    }

    pub(super) fn exited(&mut self, id: RunId, outcome: Result<(), String>) {
        let (graph, is_stopping, is_durable) =
            (self.engine.graph().clone(), self.is_stopping(id.node), self.handle.is_durable());
        let (Some(node), Some(connector)) = (graph.node(id.node), self.connectors.get_mut(&id.node)) else { return };
        let Some(run) = connector.run.take_if(|run| run.id == id) else { return };
        run.give(Notice::Disowned);
        let is_source = node.role() == Role::Source;
        let is_fatal = match &run.body {
            _ if run.dismissed.is_some() => false,
            Runnable::Sink(sink) => !sink.can_recover(graph.is_finite()),
            // Without a store, an offset that was not committed is a repeat at the next start.
            _ if run.has_ended => !is_durable,
            _ => graph.is_finite() && !is_stopping,
        };
        let is_last =
            is_fatal || run.has_ended || (is_source && is_stopping) || (outcome.is_ok() && run.dismissed.is_none());
        if let Runnable::Sink(sink) = &run.body {
            self.engine.recall(id.node);
            self.saver.retire(sink);
        }
        match outcome {
            Ok(()) => {}
            Err(why) if is_fatal => {
                self.fail(format!("node `{}` ({}): {why}", node.config_name(), node.name));
                // What a dead sink holds will never drain.
                (!is_source).then(|| self.stop(Duration::ZERO));
            }
            Err(why) if is_last || run.dismissed.is_some() => node_log!(warn, connector.stats, "{why}"),
            Err(why) => {
                connector.stats.report_error(why);
                if run.started.elapsed() > 3 * LONGEST_BACKOFF {
                    connector.backoff = Backoff::up_to(LONGEST_BACKOFF);
                }
                connector.next = Some(run.body);
                let delay = connector.backoff.step();
                self.start(id.node, delay);
            }
        }
        if is_source && is_last && !run.has_ended {
            self.engine.offer(id.node, Arrival::End);
        }
    }

    /// A shutdown lets a loop's iteration run to its end.
    fn is_stopping(&self, node: NodeId) -> bool {
        self.shutdown.is_some() && !self.engine.graph().node(node).is_some_and(GraphNode::is_in_loop)
    }

    /// The sources end for good. Their successors, if any were due, never start.
    pub(super) fn stop_sources(&mut self) {
        let graph = self.engine.graph().clone();
        for node in
            graph.nodes.iter().filter(|node| node.role() == Role::Source && !node.is_in_loop()).map(|node| node.id)
        {
            let Some(connector) = self.connectors.get_mut(&node) else { continue };
            connector.next = None;
            match &connector.run {
                Some(run) => run.give(Notice::Stop),
                None => self.engine.offer(node, Arrival::End),
            }
        }
    }
}
