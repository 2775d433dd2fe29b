//! An instance in a worker, as an operator. Its calls run on a thread of their own and the engine never waits for one,
//! so a plugin that is slow or hangs holds up neither other nodes, nor variables, nor the swap that fixes it.

use std::any::Any;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, mpsc};
use std::task::{Poll, Waker};
use std::time::{Duration, Instant};

use headgate_data::event::time::Micros;
use headgate_data::event::{BYTES, Batch, Output};
use headgate_model::node::{Delay, Operator, OperatorFactory, Progress, SaveStatus, Signal, State, Work, stats};

use super::output_log::apply;
use super::process::in_background;
use super::protocol::Request;
use super::remote::Remote;
use super::supervised::{Call, History, Outcome, Supervised};

const FIRST_PAUSE: Duration = Duration::from_secs(1);
const MAX_PAUSE: Duration = Duration::from_secs(60);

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

struct Isolated {
    remote: Remote,
    /// The instance's history as of the last job whose result has been taken.
    history: History,
    /// `None` while a job has the instance, or after one has failed or was cancelled.
    idle: Option<Box<Supervised>>,
    job: Option<Job>,
    outcomes: Vec<Outcome>,
    /// The thread that runs the jobs.
    thread: Option<mpsc::Sender<Box<dyn FnOnce() + Send>>>,
    timer: Option<Micros>,
    pause: Option<Pause>,
    /// Why the last save failed, until the engine has been told.
    save_error: Option<String>,
    /// The whole state that the engine has, and how many saves it has been given, counting that one.
    reported: Option<(Arc<State>, usize)>,
}

impl OperatorFactory for Remote {
    fn build(&self, state: Option<&State>) -> Result<Box<dyn Operator>, String> {
        let history = History::new(&self.options, state);
        let mut supervised = Box::new(Supervised::new(self.clone(), history.clone()));
        supervised.start()?;
        self.stats.cell(stats::WORKER_CRASHES, &[]);
        Ok(Box::new(Isolated {
            remote: self.clone(),
            history,
            timer: supervised.timer,
            idle: Some(supervised),
            job: None,
            outcomes: Vec::new(),
            thread: None,
            pause: None,
            save_error: None,
            reported: None,
        }))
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
        self.timer = supervised.timer;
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

    /// An operator counts as paused until a call has succeeded again.
    fn delay(&self) -> Delay {
        self.pause.as_ref().map_or(Delay::Busy, |pause| Delay::Paused(pause.why.clone()))
    }

    /// Writes what the finished job has sent to the output.
    fn deliver(&mut self, batch: &Batch, output: &mut Output) -> Progress {
        let mut progress = Progress::Done;
        for Outcome { rows, answer } in std::mem::take(&mut self.outcomes) {
            let own = if rows.len() == batch.len() { batch.clone() } else { batch.slice(rows) };
            let mut draft = output.draft();
            let sent = answer.and_then(|answer| {
                self.remote.publish(&answer.reply.reports);
                if let Some(why) = answer.reply.error {
                    return Err(why);
                }
                apply(&answer.bytes, &answer.paths, &own, &mut draft)
                    .ok_or("the plugin's worker sent a damaged answer")?;
                BYTES.give(answer.bytes);
                Ok(answer.reply.more)
            });
            match sent {
                Ok(more) => {
                    output.absorb(draft);
                    progress = if more { Progress::More } else { Progress::Done };
                }
                Err(why) if own.is_empty() => output.report(None, &why),
                Err(why) => {
                    for event in own.iter() {
                        output.reject(event, &why);
                    }
                }
            }
        }
        progress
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

fn call_for(work: Work, now: Micros) -> Call {
    match work {
        Work::Batch(port, batch) => {
            Call { request: Request::Process { port, now, provenance: None }, batch: Some(batch.clone()) }
        }
        // A plugin asks for no watermarks.
        Work::Signal(Signal::Timer | Signal::Watermark { .. }) => Call { request: Request::Timer { now }, batch: None },
        Work::Signal(Signal::End { port, last }) => Call { request: Request::End { port, last, now }, batch: None },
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
                return None;
            }
        } else if !self.is_saving() && !self.is_pausing() {
            let call = call_for(work, now);
            if let Err(why) = self.start_job(purpose, waker, move |supervised| supervised.run(&call)) {
                self.pause_for(&why);
            }
        }
        Some(self.delay())
    }

    fn cancel_work(&mut self) {
        if self.job.take_if(|job| job.purpose != Purpose::Save).is_some() {
            self.thread = None;
        }
    }

    fn process(&mut self, _: usize, batch: &Batch, _: Micros, output: &mut Output) {
        self.deliver(batch, output);
    }

    fn signal(&mut self, _: Signal, _: Micros, output: &mut Output) -> Progress {
        self.deliver(&Batch::default(), output)
    }

    fn timer(&self) -> Option<Micros> {
        self.timer.filter(|_| self.remote.shape.stateful)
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
