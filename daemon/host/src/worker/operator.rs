//! An instance in a worker, as an operator. Its calls run on a thread of their own and the engine never waits for one,
//! so a plugin that is slow or hangs holds up neither other nodes, nor variables, nor the swap that fixes it.

use std::any::Any;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, mpsc};
use std::task::{Poll, Waker};
use std::time::{Duration, Instant};

use headgate_data::event::time::{self, Micros};
use headgate_data::event::{Batch, Output};
use headgate_model::node::{
    Backoff, Delay, Operator, OperatorFactory, Progress, SaveStatus, Signal, State, Work, stats,
};

use headgate_model::node_log;

use super::history::{Call, History};
use super::outcome::{Outcome, deliver, rows_done};
use super::process::in_background;
use super::protocol::Request;
use super::remote::Remote;
use super::supervised::Supervised;
use crate::event_time::EventTimers;

const FIRST_PAUSE: Duration = Duration::from_secs(1);
const MAX_PAUSE: Duration = Duration::from_secs(60);
const MAX_RETRY_BACKOFF: Duration = Duration::from_secs(30);

/// What a job does. `poll_ready` compares this to tell whether the running job is the work it is asked about.
#[derive(Clone, Copy, PartialEq)]
enum Purpose {
    Batch { port: usize, rows: usize },
    Signal(Signal),
    Save,
}

/// A job's result: the instance, and the outcomes of the job's events.
type Finished = Result<(Box<Supervised>, Vec<Outcome>), String>;

struct Job {
    purpose: Purpose,
    is_cancelled: Arc<AtomicBool>,
    finished: mpsc::Receiver<Finished>,
}

impl Drop for Job {
    fn drop(&mut self) {
        self.is_cancelled.store(true, Relaxed);
    }
}

/// After a failure that a new worker does not fix, the operator pauses for longer and longer.
struct Pause {
    why: String,
    until: Instant,
    length: Duration,
}

/// The plugin has asked to be called again later.
struct Waiting {
    why: String,
    until: Micros,
    backoff: Backoff,
}

pub(crate) struct Isolated {
    remote: Remote,
    /// The instance's history as of the last job whose result has been taken.
    history: History,
    /// `None` while a job has the instance, or after one has failed or was cancelled.
    idle: Option<Box<Supervised>>,
    job: Option<Job>,
    outcomes: Vec<Outcome>,
    /// The thread that runs the jobs.
    thread: Option<mpsc::Sender<Box<dyn FnOnce() + Send>>>,
    /// The first by the clock, and by event time.
    timers: [Option<Micros>; 2],
    watermark: Micros,
    waiting: Option<Waiting>,
    pause: Option<Pause>,
    /// Why the last save failed, until the engine has been told.
    save_error: Option<String>,
    /// The whole state that the engine has, and how many saves it has been given, counting that one.
    reported: Option<(Arc<State>, usize)>,
}

impl OperatorFactory for Remote {
    fn build(&self, state: Option<&State>) -> Result<Box<dyn Operator>, String> {
        Ok(Box::new(self.instance(state)?))
    }
}

impl Remote {
    pub fn instance(&self, state: Option<&State>) -> Result<Isolated, String> {
        let history = History::new(&self.options, state, self.shape.inputs.len());
        let mut supervised = Box::new(Supervised::new(self.clone(), history.clone()));
        supervised.start()?;
        self.stats.cell(stats::WORKER_CRASHES, &[]);
        Ok(Isolated {
            remote: self.clone(),
            history,
            timers: supervised.timers,
            watermark: Micros::MIN,
            waiting: None,
            idle: Some(supervised),
            job: None,
            outcomes: Vec::new(),
            thread: None,
            pause: None,
            save_error: None,
            reported: None,
        })
    }
}

impl Isolated {
    fn purpose(&self) -> Option<Purpose> {
        self.job.as_ref().map(|job| job.purpose)
    }

    /// Cancels any running job, since the instance takes one call at a time.
    fn start_job(
        &mut self,
        purpose: Purpose,
        waker: &Waker,
        work: impl FnOnce(&mut Supervised) -> Result<Vec<Outcome>, String> + Send + 'static,
    ) -> Result<(), String> {
        if self.job.take().is_some() {
            self.thread = None;
        }
        let rebuild = || Box::new(Supervised::new(self.remote.clone(), self.history.clone()));
        let mut supervised = self.idle.take().unwrap_or_else(rebuild);
        supervised.remote = self.remote.clone();
        supervised.is_cancelled = Arc::default();
        let thread = match &self.thread {
            Some(thread) => thread,
            None => self.thread.insert(start_thread()?),
        };
        let (report, finished) = mpsc::channel();
        let waker = waker.clone();
        self.job = Some(Job { purpose, is_cancelled: supervised.is_cancelled.clone(), finished });
        let run = move || {
            let _ = report.send(work(&mut supervised).map(|outcomes| (supervised, outcomes)));
            waker.wake();
        };
        thread.send(Box::new(run)).map_err(|error| error.to_string())
    }

    /// Takes the result of the job, once it has finished.
    fn poll_job(&mut self) -> Poll<Result<Vec<Outcome>, String>> {
        let finished = match self.job.as_ref().map(|job| job.finished.try_recv()) {
            None | Some(Err(mpsc::TryRecvError::Empty)) => return Poll::Pending,
            Some(Err(error)) => Err(error.to_string()),
            Some(Ok(finished)) => finished,
        };
        self.job = None;
        if let Err(why) = &finished {
            self.pause_for(why);
        }
        let (supervised, outcomes) = finished?;
        self.history = supervised.history.clone();
        self.timers = supervised.timers;
        self.idle = Some(supervised);
        Poll::Ready(Ok(outcomes))
    }

    /// Returns whether a save is still under way.
    fn is_saving(&mut self) -> bool {
        if self.purpose() != Some(Purpose::Save) {
            return false;
        }
        let Poll::Ready(result) = self.poll_job() else { return true };
        self.save_error = result.err();
        false
    }

    fn pause_for(&mut self, why: &str) {
        let length = self.pause.as_ref().map_or(FIRST_PAUSE, |last| (last.length * 2).min(MAX_PAUSE));
        self.pause = Some(Pause { why: why.into(), until: Instant::now() + length, length });
    }

    fn is_pausing(&self) -> bool {
        self.pause.as_ref().is_some_and(|pause| Instant::now() < pause.until)
    }

    fn note_retry(&mut self, now: Micros) {
        let (stats, earlier) = (&self.remote.stats, self.waiting.take());
        let Some(retry) = self.outcomes.last().and_then(Outcome::retry) else {
            if earlier.is_some() {
                stats.clear_error();
            }
            return;
        };
        let is_stuck = rows_done(&self.outcomes) == 0;
        let mut backoff = earlier.filter(|_| is_stuck).map_or(Backoff::up_to(MAX_RETRY_BACKOFF), |it| it.backoff);
        let wait = Some(retry.least_wait()).filter(|wait| !wait.is_zero()).unwrap_or_else(|| backoff.step());
        let why = format!("the plugin waits to try again: {}", retry.why);
        stats.show_error(why.clone());
        if stats.may_log_error() {
            node_log!(warn, stats, "{why}");
        }
        self.waiting = Some(Waiting { why, until: now.saturating_add(time::span(wait)), backoff });
    }

    /// An operator counts as paused until a call has succeeded again.
    fn delay(&self) -> Delay {
        self.pause.as_ref().map_or(Delay::Busy, |pause| Delay::Paused(pause.why.clone()))
    }
}

fn start_thread() -> Result<mpsc::Sender<Box<dyn FnOnce() + Send>>, String> {
    let (sender, jobs) = mpsc::channel::<Box<dyn FnOnce() + Send>>();
    let run_all = move || {
        for job in jobs {
            job();
        }
    };
    in_background("worker calls", run_all).map_err(|error| format!("cannot start a thread: {error}"))?;
    Ok(sender)
}

fn call_for(work: Work, now: Micros, watermark: Micros) -> Call {
    let (request, batch) = match work {
        Work::Batch(port, batch) => (Request::Process { port, now, watermark }, Some(batch.clone())),
        // A plugin asks for no other operator's watermark.
        Work::Signal(Signal::Timer | Signal::Watermark { .. }) => (Request::Timer { now, watermark }, None),
        Work::Signal(Signal::End { port, last }) => (Request::End { port, last, now, watermark }, None),
    };
    Call { request, batch }
}

impl EventTimers for Isolated {
    fn set_watermark(&mut self, time: Micros) {
        self.watermark = time;
    }

    fn event_timer(&self) -> Option<Micros> {
        self.timers[1]
    }
}

impl Operator for Isolated {
    fn poll_ready(&mut self, work: Work, now: Micros, waker: &Waker) -> Option<Delay> {
        let purpose = match work {
            Work::Batch(port, batch) => Purpose::Batch { port, rows: batch.len() },
            Work::Signal(_) if !self.remote.shape.stateful => return None,
            Work::Signal(signal) => Purpose::Signal(signal),
        };
        if self.purpose() == Some(purpose) {
            if let Poll::Ready(Ok(outcomes)) = self.poll_job() {
                self.outcomes = outcomes;
                self.pause = None;
                self.save_error = None;
                self.note_retry(now);
                return None;
            }
        } else if let Some(Waiting { why, until, .. }) = self.waiting.as_ref().filter(|waiting| now < waiting.until) {
            return Some(Delay::PausedUntil(why.clone(), *until));
        } else if !self.is_saving() && !self.is_pausing() {
            let call = call_for(work, now, self.watermark);
            if let Err(why) = self.start_job(purpose, waker, move |supervised| supervised.run(&call)) {
                self.pause_for(&why);
            }
        }
        Some(self.delay())
    }

    fn ready_rows(&self, _: &Batch) -> usize {
        rows_done(&self.outcomes)
    }

    fn cancel_work(&mut self) {
        if self.job.take_if(|job| job.purpose != Purpose::Save).is_some() {
            self.thread = None;
        }
    }

    fn process(&mut self, _: usize, batch: &Batch, _: Micros, output: &mut Output) {
        deliver(std::mem::take(&mut self.outcomes), &self.remote.stats, batch, output);
    }

    fn signal(&mut self, _: Signal, _: Micros, output: &mut Output) -> Progress {
        deliver(std::mem::take(&mut self.outcomes), &self.remote.stats, &Batch::default(), output)
    }

    fn timer(&self) -> Option<Micros> {
        self.timers[0].filter(|_| self.remote.shape.stateful)
    }

    fn reconfigure(&mut self, factory: &dyn OperatorFactory) {
        if let Some(remote) = (factory as &dyn Any).downcast_ref::<Remote>() {
            self.remote = remote.clone();
        }
    }

    fn poll_save(&mut self, interrupt: bool, waker: &Waker) -> SaveStatus {
        if self.is_saving() {
            return SaveStatus::Saving;
        }
        let error = self.save_error.take();
        if self.history.is_saved() {
            return SaveStatus::Ready;
        } else if let Some(why) = error {
            return SaveStatus::Failed(why);
        } else if !interrupt && self.job.is_some() {
            return SaveStatus::Working;
        } else if let Some(pause) = self.pause.as_ref().filter(|_| !interrupt && self.is_pausing()) {
            return SaveStatus::Failed(pause.why.clone());
        }
        match self.start_job(Purpose::Save, waker, |supervised| supervised.save().map(|()| Vec::new())) {
            Ok(()) => SaveStatus::Saving,
            Err(why) => SaveStatus::Failed(why),
        }
    }

    fn last_saved(&self) -> Option<State> {
        Some(self.history.for_successor())
    }

    fn save(&mut self, whole: bool) -> Result<State, String> {
        if !self.history.is_saved() {
            return Err("the plugin's worker has not been asked for its state".into());
        }
        let first = self.history.saves[0].clone();
        let count = self.history.saves.len();
        let known =
            self.reported.replace((first.clone(), count)).filter(|(known, _)| !whole && Arc::ptr_eq(known, &first));
        let state = self.history.state_from(known.map_or(0, |(_, count)| count));
        if !state.whole || count == 1 {
            return Ok(state);
        }
        let mut compact = State::of_log(state.version, state.whole, Vec::new());
        for (key, value) in state.entries().into_iter().flatten() {
            compact.put(key, Some(value));
        }
        Ok(compact)
    }
}
