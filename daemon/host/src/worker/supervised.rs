//! An instance in a worker that may die: starts another, restores its state, and finds the event that
//! kills the worker. Everything here blocks.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use super::history::{Call, History};
use super::outcome::Outcome;
use super::process::{Answer, Worker};
use super::protocol::{Reply, Request};
use super::remote::{Remote, publish};
use headgate_data::event::time::Micros;
use headgate_data::event::{BYTES, Batch};
use headgate_model::node::State;
use headgate_model::node::stats::{self, node_log};

/// The state is saved once the calls since the last save are this many, or hold this much.
const MAX_CALLS: usize = 1_024;
const MAX_WEIGHT: usize = 16 << 20;
/// Changes may grow this far past the size of the whole state before a whole one replaces them.
const CHANGE_SLACK: usize = 1 << 20;
/// The first call gets this many rows. Each later one gets as many as should take a small part of `timeout`, and at most
/// this many times more than the last.
const FIRST_ROWS: usize = 16;
const MAX_CALL_TIME: Duration = Duration::from_secs(1);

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
    /// What the worker last said of its first timer by the clock, and by event time.
    pub timers: [Option<Micros>; 2],
    /// The most rows for the next call.
    rows: usize,
    /// The instance is between two calls of one flush. A flush cannot be resumed from a saved state.
    is_flushing: bool,
}

fn timers(reply: &Reply) -> [Option<Micros>; 2] {
    [reply.timer, reply.event_timer]
}

fn text(options: &[u8]) -> String {
    String::from_utf8_lossy(options).into()
}

impl Supervised {
    /// No worker is started yet.
    pub fn new(remote: Remote, history: History) -> Supervised {
        Supervised {
            remote,
            history,
            worker: None,
            is_cancelled: Arc::default(),
            timers: [None; 2],
            rows: FIRST_ROWS,
            is_flushing: false,
        }
    }

    fn send(&self, worker: &mut Worker, Call { request, batch }: &Call) -> Result<Answer, String> {
        let (launch, is_cancelled) = (&self.remote.launcher.launch, || self.is_cancelled.load(Relaxed));
        let Some(batch) = batch else { return worker.ask(request, [&[], &[]], launch.timeout, &is_cancelled) };
        let dense = batch.for_wire();
        let (table, bytes) = dense.to_wire(launch.python.is_none());
        let answer = worker.ask_about(Some(batch), request, [&table, bytes], launch.timeout, &is_cancelled);
        BYTES.give(table);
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
            publish(&self.remote.stats, &answer.reply.reports);
            self.timers = timers(&answer.reply);
            answer.reply.error.map_or(Ok(()), Err)?;
        }
        for call in &self.history.calls {
            let replayed = self.send(&mut worker, call).and_then(|Answer { reply, .. }| {
                reply
                    .retry
                    .as_ref()
                    .map_or(Ok(timers(&reply)), |retry| Err(format!("it asked for a retry: {}", retry.why)))
            });
            self.timers = replayed.map_err(|why| format!("while its last calls were replayed, {why}"))?;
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

    /// Saving after a restart leaves nothing to replay after the next crash, which may well come at once.
    fn start_and_save(&mut self) -> Result<(), String> {
        if self.worker.is_none() && !self.history.is_saved() && !self.is_flushing {
            self.start()?;
            self.save()?;
            // The replay may also have leaked what the calls leaked the first time.
            self.worker = None;
        }
        self.start()
    }

    fn attempt(&mut self, call: &Call) -> Result<Answer, Failure> {
        let is_save = matches!(call.request, Request::Save { .. });
        if is_save { self.start() } else { self.start_and_save() }.map_err(Failure::Unavailable)?;
        let mut worker = self.worker.take().ok_or_else(|| Failure::Unavailable("it has no worker".into()))?;
        match self.send(&mut worker, call) {
            Ok(answer) => {
                self.worker = Some(worker);
                self.timers = timers(&answer.reply);
                if answer.reply.retry.is_some() {
                    self.save_after_retry().map_err(Failure::Unavailable)?;
                } else if !is_save {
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

    fn save_request(&self) -> Request {
        let changes: usize = self.history.saves[1..].iter().map(|save| save.log.len() + 1_024).sum();
        Request::Save { whole: changes > self.history.saves[0].log.len() + CHANGE_SLACK }
    }

    pub fn save(&mut self) -> Result<(), String> {
        let answer = self.call_with_retry("save", self.save_request())?;
        self.keep_save(answer)
    }

    /// A call that has ended in a retry may go further when it is replayed. So it counts only if this same worker can save
    /// what it has done.
    fn save_after_retry(&mut self) -> Result<(), String> {
        if !self.remote.shape.stateful {
            return Ok(());
        }
        let answer = self.attempt(&Call { request: self.save_request(), batch: None });
        self.keep_save(answer.map_err(|(Failure::Crash(why) | Failure::Unavailable(why))| why)?)
    }

    fn keep_save(&mut self, Answer { reply, bytes, .. }: Answer) -> Result<(), String> {
        publish(&self.remote.stats, &reply.reports);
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

    /// The outcomes are those of the batch's first rows. An error says why the node must pause, and the call then has no
    /// effect.
    pub fn run(&mut self, call: &Call) -> Result<Vec<Outcome>, String> {
        if (self.history.calls.len() >= MAX_CALLS || self.history.weight >= MAX_WEIGHT)
            && (!self.is_flushing || self.history.calls.len() >= 64 * MAX_CALLS)
        {
            self.save()?;
        }
        if self.history.latest_options != self.remote.options {
            let answer =
                self.call_with_retry("configure", Request::Configure { options: text(&self.remote.options) })?;
            publish(&self.remote.stats, &answer.reply.reports);
        }
        let Some(batch) = &call.batch else {
            return self.signal(call);
        };
        let rows = batch.len().min(self.rows).min(self.remote.max_batch);
        let batch = if rows < batch.len() { batch.slice(0..rows) } else { batch.clone() };
        let call = &Call { request: call.request.clone(), batch: Some(batch.clone()) };
        // Starting a worker says nothing of how long a row takes.
        self.start_and_save().map_err(|why| restart_failure_message(&why))?;
        let (began, timeout) = (Instant::now(), self.remote.launcher.launch.timeout);
        let answer = match self.attempt(call) {
            Err(Failure::Crash(_)) if began.elapsed() < timeout || rows == 1 => self.attempt(call),
            answer => answer,
        };
        match answer {
            // A stateless plugin has no state to corrupt, so a batch that it refuses is retried event by event too.
            Ok(answer) if answer.reply.error.is_none() || self.remote.shape.stateful => {
                let fitting = rows as f64 * self.call_time().div_duration_f64(began.elapsed());
                self.rows = (fitting as usize).clamp(1, self.rows.max(rows.saturating_mul(FIRST_ROWS)));
                Ok(vec![Outcome::of_rows(0..rows, answer)])
            }
            Err(Failure::Unavailable(why)) => Err(restart_failure_message(&why)),
            _ => self.run_row_by_row(call, &batch),
        }
    }

    fn call_time(&self) -> Duration {
        (self.remote.launcher.launch.timeout / 8).min(MAX_CALL_TIME)
    }

    /// Stops early if the rows are slow, so that their output moves on.
    fn run_row_by_row(&mut self, call: &Call, batch: &Batch) -> Result<Vec<Outcome>, String> {
        let (mut outcomes, mut busy) = (Vec::<Outcome>::new(), Duration::ZERO);
        for rows in (0..batch.len()).map(|row| row..row + 1) {
            if busy > self.call_time() || outcomes.last().is_some_and(|last| last.retry().is_some()) {
                self.rows = rows.start;
                break;
            }
            let (began, had_worker) = (Instant::now(), self.worker.is_some());
            let one = Call { request: call.request.clone(), batch: Some(batch.slice(rows.clone())) };
            // An event is blamed only if it crashes a fresh worker.
            let answer = match if self.worker.is_none() { self.attempt(&one) } else { self.attempt_twice(&one) } {
                Ok(answer) => {
                    busy += if had_worker { began.elapsed() } else { Duration::ZERO };
                    outcomes.push(Outcome::of_rows(rows, answer));
                    continue;
                }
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
