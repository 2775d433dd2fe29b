//! An instance in a worker that may die: starts another, restores its state, and finds the event that
//! kills the worker. Everything here blocks.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::process::{Answer, Worker};
use super::protocol::Request;
use super::remote::Remote;
use headgate_data::event::{BYTES, Batch};
use headgate_model::node::State;
use headgate_model::node::stats::{self, node_log};

/// The state is saved once the calls since the last save are this many, or hold this much.
const MAX_CALLS: usize = 1_024;
const MAX_WEIGHT: usize = 16 << 20;
/// Changes may grow this far past the size of the whole state before a whole one replaces them.
const CHANGE_SLACK: usize = 1 << 20;

#[derive(Clone)]
pub(super) struct Call {
    pub request: Request,
    pub batch: Option<Batch>,
}

/// Everything needed to rebuild the instance. A copy is cheap.
#[derive(Clone)]
pub(super) struct History {
    /// The options at the last save.
    options: Arc<[u8]>,
    /// A whole state, and then changes to it.
    pub saves: Vec<Arc<State>>,
    calls: Vec<Arc<Call>>,
    weight: usize,
    /// The options after `calls`.
    latest_options: Arc<[u8]>,
}

impl History {
    pub fn new(options: &Arc<[u8]>, state: Option<&State>) -> History {
        let saves = vec![Arc::new(State { whole: true, ..state.cloned().unwrap_or_default() })];
        History { options: options.clone(), saves, calls: Vec::new(), weight: 0, latest_options: options.clone() }
    }

    pub fn is_saved(&self) -> bool {
        self.calls.is_empty()
    }

    /// The saves from index `first` on, joined into one state.
    pub fn state_from(&self, first: usize) -> State {
        let log = self.saves[first..].iter().map(|save| &save.log[..]).collect::<Vec<_>>().concat();
        State::of_log(self.saves.last().map_or(0, |last| last.version), first == 0, log)
    }
}

/// The result of some events, or of a signal: an answer, or why the events go to `err`.
pub(super) struct Outcome {
    pub rows: std::ops::Range<usize>,
    pub answer: Result<Answer, String>,
}

enum Failure {
    /// The worker died in the call itself.
    Crash(String),
    /// No worker could be started and restored to take the call.
    Unavailable(String),
}

pub(super) struct Supervised {
    pub remote: Remote,
    pub history: History,
    worker: Option<Worker>,
    pub is_cancelled: Arc<AtomicBool>,
    /// What the worker last said of its timer.
    pub timer: Option<i64>,
    /// The instance is between two calls of one flush. A flush cannot be resumed from a saved state.
    is_flushing: bool,
}

fn text(options: &[u8]) -> String {
    String::from_utf8_lossy(options).into()
}

impl Supervised {
    /// No worker is started yet.
    pub fn new(remote: Remote, history: History) -> Supervised {
        Supervised { remote, history, worker: None, is_cancelled: Arc::default(), timer: None, is_flushing: false }
    }

    fn send(&self, worker: &mut Worker, Call { request, batch }: &Call) -> Result<Answer, String> {
        let launch = &self.remote.launcher.launch;
        let (Request::Process { port, now, .. }, Some(batch)) = (request, batch) else {
            return worker.ask(request, [&[], &[]], launch.timeout, &|| self.is_cancelled.load(Relaxed));
        };
        let provenance = launch.python.is_none().then(|| Box::new(batch.provenance().clone()));
        let (table, lines) = batch.to_wire();
        let answer = worker.ask(
            &Request::Process { port: *port, now: *now, provenance },
            [&table, &lines],
            launch.timeout,
            &|| self.is_cancelled.load(Relaxed),
        );
        if let std::borrow::Cow::Owned(lines) = lines {
            BYTES.give(lines);
        }
        answer
    }

    /// A new worker, with the saved state and the calls since. The output of those calls has been delivered already.
    fn restart_worker(&mut self) -> Result<Worker, String> {
        let launcher = &self.remote.launcher;
        let state = self.history.state_from(0);
        let mut worker = launcher.worker(&|| self.is_cancelled.load(Relaxed))?;
        worker.log_for(&self.remote.stats);
        let create =
            (Request::Create { options: text(&self.history.options), has_state: !state.log.is_empty() }, &[][..]);
        let restore = (!state.log.is_empty()).then_some((Request::Restore { version: state.version }, &state.log[..]));
        for (request, bytes) in [create].into_iter().chain(restore) {
            let answer =
                worker.ask(&request, [bytes, &[]], launcher.launch.timeout, &|| self.is_cancelled.load(Relaxed))?;
            self.remote.publish(&answer.reply.reports);
            self.timer = answer.reply.error.map_or(Ok(answer.reply.timer), Err)?;
        }
        for call in &self.history.calls {
            self.timer = self
                .send(&mut worker, call)
                .map_err(|why| format!("while its last calls were replayed, {why}"))?
                .reply
                .timer;
        }
        Ok(worker)
    }

    /// Makes sure that there is a worker.
    pub fn start(&mut self) -> Result<(), String> {
        if self.worker.is_none() {
            self.worker = Some(
                self.restart_worker()
                    .or_else(|why| if self.is_cancelled.load(Relaxed) { Err(why) } else { self.restart_worker() })?,
            );
        }
        Ok(())
    }

    fn attempt(&mut self, call: &Call) -> Result<Answer, Failure> {
        let is_restarted = self.worker.is_none();
        self.start().map_err(Failure::Unavailable)?;
        // Saving now leaves nothing to replay after the next crash, which may well come at once.
        if is_restarted
            && !self.history.is_saved()
            && !self.is_flushing
            && !matches!(call.request, Request::Save { .. })
        {
            self.save().map_err(Failure::Unavailable)?;
            // The replay may also have leaked what the calls leaked the first time.
            self.worker = None;
            self.start().map_err(Failure::Unavailable)?;
        }
        let mut worker = self.worker.take().ok_or_else(|| Failure::Unavailable("it has no worker".into()))?;
        match self.send(&mut worker, call) {
            Ok(answer) => {
                self.worker = Some(worker);
                self.timer = answer.reply.timer;
                if !matches!(call.request, Request::Save { .. }) {
                    self.is_flushing = answer.reply.more;
                    self.remember(call);
                }
                Ok(answer)
            }
            Err(why) if self.is_cancelled.load(Relaxed) => Err(Failure::Unavailable(why)),
            Err(why) => {
                self.remote.stats.cell(stats::WORKER_CRASHES, &[]).add(1);
                if self.remote.stats.may_log_error() {
                    node_log!(warn, self.remote.stats, "the plugin's worker is started again, since {why}");
                }
                Err(Failure::Crash(why))
            }
        }
    }

    fn remember(&mut self, call: &Call) {
        let history = &mut self.history;
        if let Request::Configure { options } = &call.request {
            history.latest_options = options.as_bytes().into();
        }
        if self.remote.shape.stateful {
            let call = Call { request: call.request.clone(), batch: call.batch.clone().map(Batch::compact) };
            history.weight += call.batch.as_ref().map_or(0, Batch::weight);
            history.calls.push(Arc::new(call));
        } else {
            history.options = history.latest_options.clone();
        }
    }

    fn attempt_twice(&mut self, call: &Call) -> Result<Answer, Failure> {
        self.attempt(call)
            .or_else(|failure| if matches!(failure, Failure::Crash(_)) { self.attempt(call) } else { Err(failure) })
    }

    /// For a call that no event can be blamed for.
    fn call_with_retry(&mut self, hook: &str, request: Request) -> Result<Answer, String> {
        self.attempt_twice(&Call { request, batch: None }).map_err(|failure| match failure {
            Failure::Crash(why) => format!("the plugin's worker failed twice in `{hook}`: {why}"),
            Failure::Unavailable(why) => restart_failure_message(&why),
        })
    }

    pub fn save(&mut self) -> Result<(), String> {
        let changes: usize = self.history.saves[1..].iter().map(|save| save.log.len() + 1_024).sum();
        let Answer { reply, bytes, .. } = self.call_with_retry(
            "save",
            Request::Save { whole: changes > self.history.saves[0].log.len() + CHANGE_SLACK },
        )?;
        self.remote.publish(&reply.reports);
        let mut state = State::of_log(reply.version, reply.whole, bytes);
        if let Some(why) = reply.error.or_else(|| state.entries().is_none().then(|| "what it wrote is damaged".into()))
        {
            // The instance may count its next changes from this save, which was not kept.
            self.worker = None;
            return Err(format!("the plugin cannot save its state: {why}"));
        }
        state.log.shrink_to_fit();
        let history = &mut self.history;
        if state.whole {
            history.saves.clear();
        }
        history.saves.push(Arc::new(state));
        history.options = history.latest_options.clone();
        history.calls = Vec::new();
        history.weight = 0;
        Ok(())
    }

    /// An error says why the node must pause. The call then has no effect.
    pub fn run(&mut self, call: &Call) -> Result<Vec<Outcome>, String> {
        if (self.history.calls.len() >= MAX_CALLS || self.history.weight >= MAX_WEIGHT)
            && (!self.is_flushing || self.history.calls.len() >= 64 * MAX_CALLS)
        {
            self.save()?;
        }
        if self.history.latest_options != self.remote.options {
            let answer =
                self.call_with_retry("configure", Request::Configure { options: text(&self.remote.options) })?;
            self.remote.publish(&answer.reply.reports);
        }
        let Some(batch) = &call.batch else {
            return self.signal(call);
        };
        match self.attempt_twice(call) {
            // A stateless plugin has no state to corrupt, so a batch that it refuses is retried event by event too.
            Ok(answer) if answer.reply.error.is_none() || self.remote.shape.stateful => {
                return Ok(vec![Outcome { rows: 0..batch.len(), answer: Ok(answer) }]);
            }
            Err(Failure::Unavailable(why)) => return Err(restart_failure_message(&why)),
            _ => {}
        }
        let mut outcomes = Vec::new();
        for rows in (0..batch.len()).map(|row| row..row + 1) {
            let one = Call { request: call.request.clone(), batch: Some(batch.slice(rows.clone())) };
            // An event is blamed only if it crashes a fresh worker.
            let answer = match if self.worker.is_none() { self.attempt(&one) } else { self.attempt_twice(&one) } {
                Ok(answer) => Ok(answer),
                Err(Failure::Crash(why)) => match self.drop_held_batch(call, &why)? {
                    Some(held) => {
                        outcomes.push(held);
                        Err(batch_crash_message(&why))
                    }
                    None => Err(format!("this event ends the plugin's worker: {why}")),
                },
                Err(Failure::Unavailable(why)) => return Err(restart_failure_message(&why)),
            };
            outcomes.push(Outcome { rows, answer });
        }
        Ok(outcomes)
    }

    fn signal(&mut self, call: &Call) -> Result<Vec<Outcome>, String> {
        let hook = if matches!(call.request, Request::Timer { .. }) { "timer" } else { "end" };
        let outcome = |answer| Outcome { rows: 0..0, answer: Ok(answer) };
        match self.call_with_retry(hook, call.request.clone()) {
            Ok(answer) => Ok(vec![outcome(answer)]),
            Err(why) => match self.drop_held_batch(call, &why)? {
                Some(held) => Ok(vec![held, outcome(self.call_with_retry(hook, call.request.clone())?)]),
                None => Err(why),
            },
        }
    }

    /// A Python plugin may be holding the fatal event from an earlier call, and would crash on it with every later
    /// event.
    fn drop_held_batch(&mut self, call: &Call, why: &str) -> Result<Option<Outcome>, String> {
        let (Request::Process { port, .. } | Request::End { port, .. }) = call.request else { return Ok(None) };
        if self.remote.launcher.launch.python.is_none() {
            return Ok(None);
        }
        let answer =
            self.call_with_retry("process_batch", Request::DropHeldBatch { port, why: batch_crash_message(why) })?;
        if answer.bytes.is_empty() {
            return Ok(None);
        }
        Ok(Some(Outcome { rows: 0..0, answer: Ok(answer) }))
    }
}

fn batch_crash_message(why: &str) -> String {
    format!("this event's batch ends the plugin's worker: {why}")
}

fn restart_failure_message(why: &str) -> String {
    format!("the plugin's worker cannot be started again: {why}")
}
