//! An instance in a worker, as an operator. Its calls run on a thread of their own, and the engine waits only a moment
//! for each, so a plugin that hangs holds up neither variables nor the swap that mends it.

use std::any::Any;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use super::Launcher;
use super::output_log::apply;
use super::process::in_background;
use super::protocol::{Reports, Request};
use super::supervised::{Call, History, Outcome, Supervised};
use crate::session;
use headgate_data::event::time::Micros;
use headgate_data::event::{BYTES, Batch, Output};
use headgate_model::node::{Delay, NodeShape, Operator, OperatorFactory, Progress, Signal, State, Stats, Work, stats};

const PATIENCE: Duration = Duration::from_millis(20);
const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);

/// A version with options that it has accepted.
#[derive(Clone)]
pub(crate) struct Remote {
    pub launcher: Arc<Launcher>,
    pub options: Arc<[u8]>,
    pub shape: Arc<NodeShape>,
    pub stats: Arc<Stats>,
}

impl Remote {
    pub(super) fn publish(&self, Reports { logs, counts }: &Reports) {
        logs.iter().for_each(|(level, message)| session::log(&self.stats, *level, message));
        for (name, amount) in counts {
            session::counter(&self.stats, name).iter().for_each(|cell| cell.add(*amount));
        }
    }
}

type Order = (Box<Supervised>, Call, mpsc::Sender<Finished>);
type Finished = (Box<Supervised>, Result<Vec<Outcome>, String>);

/// Tells one piece of work from the next: a signal, or a port and a number of rows.
type Mark = Result<Signal, (usize, usize)>;

struct Job {
    mark: Mark,
    is_cancelled: Arc<AtomicBool>,
    finished: mpsc::Receiver<Finished>,
}

impl Drop for Job {
    fn drop(&mut self) {
        self.is_cancelled.store(true, Relaxed);
    }
}

/// Why it has given up, when it tries again, and how long that pause is.
struct Breakdown(String, Instant, Duration);

struct Isolated {
    remote: Remote,
    /// As of the last work that the engine has taken the outcome of.
    history: History,
    /// `None` while a job has it, or after one was given up.
    idle: Option<Box<Supervised>>,
    job: Option<Job>,
    outcomes: Vec<Outcome>,
    orders: Option<mpsc::Sender<Order>>,
    timer: Option<Micros>,
    breakdown: Option<Breakdown>,
    /// The whole state that the engine has, and how many saves from that one on.
    reported: Option<(Arc<State>, usize)>,
}

impl OperatorFactory for Remote {
    fn build(&self, state: Option<&State>) -> Result<Box<dyn Operator>, String> {
        let history = History::new(&self.options, state);
        let mut supervised = Box::new(Supervised::new(self.clone(), history.clone()));
        supervised.start()?;
        self.stats.cell(stats::WORKER_CRASHES, &[]);
        let (timer, (job, outcomes, orders, breakdown, reported)) = (supervised.timer, Default::default());
        Ok(Box::new(Isolated {
            remote: self.clone(),
            history,
            idle: Some(supervised),
            job,
            outcomes,
            orders,
            timer,
            breakdown,
            reported,
        }))
    }
}

impl Isolated {
    /// Gives up any job, since the instance cannot do two things.
    fn take_instance(&mut self) -> Box<Supervised> {
        if self.job.take().is_some() {
            self.orders = None;
        }
        let mut supervised =
            self.idle.take().unwrap_or_else(|| Box::new(Supervised::new(self.remote.clone(), self.history.clone())));
        (supervised.remote, supervised.is_cancelled) = (self.remote.clone(), Arc::default());
        supervised
    }

    fn put_back(&mut self, supervised: Box<Supervised>) {
        (self.history, self.timer, self.idle) = (supervised.history.clone(), supervised.timer, Some(supervised));
    }

    fn begin(&mut self, mark: Mark, work: Work, now: Micros) -> Result<(), String> {
        let call = match work {
            Work::Batch(port, batch) => {
                Call { request: Request::Process { port, now, provenance: None }, batch: Some(batch.clone()) }
            }
            Work::Signal(Signal::Timer) => Call { request: Request::Timer { now }, batch: None },
            Work::Signal(Signal::End { port, last }) => Call { request: Request::End { port, last, now }, batch: None },
        };
        let (supervised, (report, finished)) = (self.take_instance(), mpsc::channel());
        if self.orders.is_none() {
            let (sender, orders) = mpsc::channel();
            let run = |(mut supervised, call, report): Order| {
                let outcomes = supervised.run(&call);
                let _ = report.send((supervised, outcomes));
            };
            in_background("worker calls", move || orders.into_iter().for_each(run))
                .map_err(|error| format!("cannot start a thread: {error}"))?;
            self.orders = Some(sender);
        }
        self.job = Some(Job { mark, is_cancelled: supervised.is_cancelled.clone(), finished });
        self.orders.as_ref().map(|orders| orders.send((supervised, call, report)));
        Ok(())
    }

    fn give_up(&mut self, why: String) -> Delay {
        let pause = self.breakdown.as_ref().map_or(FIRST_PAUSE, |Breakdown(.., last)| (*last * 2).min(LONGEST_PAUSE));
        self.breakdown = Some(Breakdown(why.clone(), Instant::now() + pause, pause));
        Delay::Paused(why)
    }

    /// Delivers what the finished job has sent.
    fn deliver(&mut self, batch: &Batch, output: &mut Output) -> Progress {
        let mut progress = Progress::Done;
        for Outcome { rows, answer } in std::mem::take(&mut self.outcomes) {
            let (own, mut draft) =
                (if rows.len() == batch.len() { batch.clone() } else { batch.slice(rows) }, output.draft());
            let sent = answer.and_then(|answer| {
                self.remote.publish(&answer.reply.reports);
                answer.reply.error.map_or(Ok(()), Err)?;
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
                Err(why) => own.iter().for_each(|event| output.reject(event, &why)),
            }
        }
        progress
    }
}

impl Operator for Isolated {
    fn poll_ready(&mut self, work: Work, now: Micros) -> Option<Delay> {
        let mark = match work {
            Work::Batch(port, batch) => Err((port, batch.len())),
            Work::Signal(_) if !self.remote.shape.stateful => return None,
            Work::Signal(signal) => Ok(signal),
        };
        let mut timeout = Duration::ZERO;
        if self.job.as_ref().is_none_or(|job| job.mark != mark) {
            match &self.breakdown {
                Some(Breakdown(why, until, _)) if Instant::now() < *until => return Some(Delay::Paused(why.clone())),
                _ => timeout = PATIENCE,
            }
            if let Err(why) = self.begin(mark, work, now) {
                return Some(self.give_up(why));
            }
        }
        let finished = match self.job.as_ref()?.finished.recv_timeout(timeout) {
            Err(mpsc::RecvTimeoutError::Timeout) => {
                return Some(
                    self.breakdown.as_ref().map_or(Delay::Busy, |Breakdown(why, ..)| Delay::Paused(why.clone())),
                );
            }
            finished => finished
                .map_err(|error| error.to_string())
                .and_then(|(supervised, outcomes)| Ok((supervised, outcomes?))),
        };
        self.job = None;
        match finished {
            Ok((supervised, outcomes)) => {
                self.put_back(supervised);
                (self.outcomes, self.breakdown) = (outcomes, None);
                None
            }
            Err(why) => Some(self.give_up(why)),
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
        (factory as &dyn Any).downcast_ref::<Remote>().inspect(|&remote| self.remote = remote.clone());
    }

    fn is_ready_to_save(&self) -> bool {
        self.history.is_saved() || (self.job.is_none() && self.breakdown.is_none())
    }

    fn save(&mut self, whole: bool) -> Result<State, String> {
        if !self.history.is_saved() {
            let mut supervised = self.take_instance();
            supervised.save().inspect_err(|why| _ = self.give_up(why.clone()))?;
            self.put_back(supervised);
        }
        let (first, count) = (self.history.saves[0].clone(), self.history.saves.len());
        let known =
            self.reported.replace((first.clone(), count)).filter(|(known, _)| !whole && Arc::ptr_eq(known, &first));
        let mut state = self.history.state_from(known.map_or(0, |(_, count)| count));
        if state.whole && count > 1 {
            let mut compact = State { log: Vec::new(), ..state };
            state.entries().into_iter().flatten().for_each(|(key, value)| compact.put(key, Some(value)));
            state = compact;
        }
        Ok(state)
    }
}
