//! An instance of a source or a sink, in the daemon or in a worker.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::native::NativeConnector;
use crate::session::Session;
use crate::version::Placement;
use crate::worker::{Answer, Reply, Request, Worker, publish};
use headgate_data::event::time;
use headgate_model::node::{Stats, stats};

/// A version with options that it has accepted.
#[derive(Clone)]
pub(crate) struct Endpoint {
    pub placement: Placement,
    pub options: Arc<[u8]>,
    pub stats: Arc<Stats>,
    pub timeout: Duration,
}

pub(crate) struct Connection {
    instance: Instance,
    endpoint: Endpoint,
    /// The source has the hook `committed`.
    pub acknowledges: bool,
}

enum Instance {
    InProcess(Box<NativeConnector>),
    Worker(Worker),
}

/// Why a call has failed. The connection cannot be used again.
pub(crate) enum Failure {
    /// The hook has failed, has not returned in time, or was given up.
    Error(String),
    /// The worker has died.
    Crash(String),
}

impl From<Failure> for String {
    fn from((Failure::Error(why) | Failure::Crash(why)): Failure) -> String {
        why
    }
}

impl Endpoint {
    pub fn send_request(&self, key: &str, marker: &str) -> Request {
        Request::Send { now: time::now(), timeout: time::span(self.timeout), key: key.into(), marker: marker.into() }
    }

    /// `map` is a source's, as a state's log.
    pub fn open(&self, map: &[u8], is_cancelled: &dyn Fn() -> bool) -> Result<Connection, Failure> {
        let connection = |instance, acknowledges| Connection { instance, endpoint: self.clone(), acknowledges };
        match &self.placement {
            Placement::InProcess(library) => {
                let mut session = Session::new(library.identity.clone(), &self.options, self.stats.clone());
                session.timeout = self.timeout;
                let mut reply = Reply::default();
                let native = NativeConnector::open(library, session, map, &mut reply).map_err(Failure::Error)?;
                Ok(connection(Instance::InProcess(Box::new(native)), reply.acknowledges))
            }
            Placement::Worker(launcher) => {
                self.stats.cell(stats::WORKER_CRASHES, &[]);
                let worker = launcher.worker(is_cancelled).map_err(Failure::Error)?;
                worker.log_for(&self.stats);
                let mut connection = connection(Instance::Worker(worker), false);
                let open = Request::Open { options: String::from_utf8_lossy(&self.options).into() };
                // No event is to blame for a crash here.
                let answer =
                    connection.ask(&open, map, is_cancelled).map_err(|failure| Failure::Error(failure.into()))?;
                connection.acknowledges = answer.reply.acknowledges;
                Ok(connection)
            }
        }
    }
}

impl Connection {
    pub fn ask(&mut self, request: &Request, bytes: &[u8], is_cancelled: &dyn Fn() -> bool) -> Result<Answer, Failure> {
        let (Endpoint { stats, timeout, .. }, began) = (&self.endpoint, Instant::now());
        let mut answer = match &mut self.instance {
            Instance::InProcess(native) => {
                let mut reply = Reply::default();
                let [bytes, changes] = native.answer(request, bytes, &mut reply).map_err(Failure::Error)?;
                Answer { reply, bytes, changes, paths: Arc::default() }
            }
            Instance::Worker(worker) => worker.ask(request, [bytes, &[]], *timeout, is_cancelled).map_err(|why| {
                stats.cell(stats::WORKER_CRASHES, &[]).add(u64::from(!is_cancelled()));
                let why = format!("the plugin's worker has failed, since {why}");
                if is_cancelled() || began.elapsed() >= *timeout { Failure::Error(why) } else { Failure::Crash(why) }
            })?,
        };
        publish(stats, &answer.reply.reports);
        answer.reply.error.take().or(answer.reply.sent.fault.take()).map_or(Ok(answer), |why| Err(Failure::Error(why)))
    }
}
