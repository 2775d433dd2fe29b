//! Starts workers for one version, and makes the requests that need no instance: `describe` and `check`.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use indexmap::IndexMap;
use parking_lot::Mutex;

use super::process::{Launch, Worker};
use super::protocol::Request;
use crate::image::Image;

const MAX_ANSWERS: usize = 16;
/// However short `timeout` is, an interpreter must start and import.
const MIN_LOAD_TIMEOUT: Duration = Duration::from_secs(20);
/// A reload or a write waits for the answer to `describe` or `check`, and a native library has nothing to import.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(10);
const MIN_WAIT: Duration = Duration::from_secs(2);

static IS_STOPPING: AtomicBool = AtomicBool::new(false);

pub fn set_stopping() {
    IS_STOPPING.store(true, Relaxed);
}

pub(crate) struct Launcher {
    pub launch: Launch,
    file: PathBuf,
    image: Arc<Image>,
    /// A worker with no instance. The next instance takes it, so that a swap does not wait for one to start.
    spare: Mutex<Option<Worker>>,
    /// Cached answers, by the request's text. One reload makes the same request several times.
    answers: Mutex<IndexMap<String, Vec<u8>>>,
}

impl Launcher {
    pub fn new(file: &Path, image: &Arc<Image>, launch: Launch) -> Launcher {
        Launcher { launch, file: file.into(), image: image.clone(), spare: Mutex::default(), answers: Mutex::default() }
    }

    /// A worker that has loaded the plugin.
    pub fn worker(&self, is_cancelled: &dyn Fn() -> bool) -> Result<Worker, String> {
        if let Some(spare) = self.spare.lock().take() {
            return Ok(spare);
        }
        let load = Request::Load { file: self.file.to_string_lossy().into(), digest: self.image.digest.clone() };
        let timeout =
            if self.launch.python.is_some() { self.launch.timeout.max(MIN_LOAD_TIMEOUT) } else { ANSWER_TIMEOUT };
        let mut worker = Worker::start(&self.launch)?;
        let answer = worker
            .ask(&load, [&self.image.bytes, &[]], timeout, is_cancelled)
            .map_err(|why| format!("while loading, {why}"))?;
        answer.reply.error.map_or(Ok(worker), Err)
    }

    pub fn describe(&self, options: &[u8]) -> Result<Vec<u8>, String> {
        self.ask(&Request::Describe { options: String::from_utf8_lossy(options).into() })
    }

    pub fn check(&self, options: &[u8], needs: Option<&str>) -> Result<(), String> {
        self.ask(&Request::Check { options: String::from_utf8_lossy(options).into(), needs: needs.map(Into::into) })
            .map(drop)
    }

    fn ask(&self, request: &Request) -> Result<Vec<u8>, String> {
        let key = serde_json::to_string(request).map_err(|error| error.to_string())?;
        if let Some(known) = self.answers.lock().get(&key) {
            return Ok(known.clone());
        }
        // A version that hangs must delay neither the next version nor a shutdown.
        let modified = || self.file.metadata().and_then(|about| about.modified()).ok();
        let began = Instant::now();
        let first = modified();
        let is_superseded = || began.elapsed() > MIN_WAIT && (IS_STOPPING.load(Relaxed) || modified() != first);
        let attempt = || -> Result<_, String> {
            let mut worker = self.worker(&is_superseded)?;
            let answer = worker.ask(request, [&[], &[]], ANSWER_TIMEOUT, &is_superseded)?;
            *self.spare.lock() = Some(worker);
            Ok(answer)
        };
        // A spare worker may have died while it waited.
        let had_spare = self.spare.lock().is_some();
        let answer = attempt().or_else(|why| if had_spare { attempt() } else { Err(why) })?;
        let bytes = answer.reply.error.map_or(Ok(answer.bytes), Err)?;
        let mut answers = self.answers.lock();
        if answers.len() == MAX_ANSWERS {
            answers.shift_remove_index(0);
        }
        answers.insert(key, bytes.clone());
        Ok(bytes)
    }
}
