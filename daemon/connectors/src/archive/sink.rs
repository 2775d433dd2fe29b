//! One run of the sink: the loop that fills the spool, and the threads that publish from it.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::file::{Address, ClosedFile, FileCodec, Settings, SpooledFile};
use super::folder::check_writable;
use super::intake::Intake;
use super::publisher::{Outcome, Publisher, Shared};
use super::recovery::recover;
use super::spool::{Limits, Now, Spool};
use crate::parquet::Columns;
use crate::s3::Bucket;
use crate::segment_log::{Log, Segments, Unsynced};
use headgate_data::codec::Encoding;
use headgate_data::event::time;
use headgate_model::node::stats::{self, node_log};
use headgate_model::node::{Ack, ConnectorError, Next, PathTemplate, Sink, SinkContext, SinkInput, SinkPosition};

const PUBLISHERS: usize = 4;
/// Making a Parquet file of this size can take a whole row group of memory, so only two are made at once.
const LARGE_PARQUET_SIZE: u64 = 8 << 20;
/// How often the loop looks for published files, while there are closed ones.
const COLLECT_INTERVAL: Duration = Duration::from_millis(10);
const WRITE_RETRY_INTERVAL: Duration = Duration::from_millis(500);
const MAX_SLEEP: Duration = Duration::from_secs(3_600);

type Job = (ClosedFile, Segments);

pub struct ArchiveSink {
    pub settings: Arc<Settings>,
    pub encoding: Encoding,
    pub partition: Option<PathTemplate>,
    pub columns: Option<Columns>,
    pub s3: Option<Bucket>,
    pub limits: Limits,
    pub is_finite: bool,
    pub unsynced: Arc<Unsynced>,
}

impl Sink for ArchiveSink {
    fn reserve(&self) -> Result<(), String> {
        match &self.settings.to {
            Address::Folder(root) => check_writable(root),
            Address::S3 { .. } => self.s3.as_ref().map_or(Ok(()), |s3| s3.connect().map(drop)),
        }
    }

    fn check_files(&self) -> Result<(), String> {
        self.s3.as_ref().map_or(Ok(()), |s3| s3.check_files())
    }

    fn run(&self, context: &dyn SinkContext) -> Result<(), ConnectorError> {
        let folder = context.folder().map_err(ConnectorError::Local)?;
        let spool = self.open_spool(&folder, context).map_err(|error| match error.kind() {
            io::ErrorKind::WouldBlock => ConnectorError::Temporary(explain(&folder, error)),
            io::ErrorKind::Unsupported => ConnectorError::Fatal(explain(&folder, error)),
            _ => ConnectorError::Local(explain(&folder, error)),
        })?;
        let has_failed = AtomicBool::new(false);
        let shared = Shared {
            to: &self.settings.to,
            s3: self.s3.as_ref(),
            is_finite: self.is_finite,
            stats: context.stats(),
            is_running: &|| !has_failed.load(Relaxed) && context.sleep(Duration::ZERO),
            may_finish: &|| !has_failed.load(Relaxed) && context.may_finish(),
            failing: Default::default(),
        };
        // Both channels hold only files that the spool counts against its limits.
        let ((jobs, queue), (report, results)) = (mpsc::channel(), mpsc::channel());
        let (queue, large_parquet) = (Mutex::new(queue), [Mutex::new(()), Mutex::new(())]);
        let mut run =
            Run { context, spool, folder, results, began: Instant::now(), reported: None, is_finite: self.is_finite };
        let outcome = std::thread::scope(|scope| {
            // The publishers end when this is dropped.
            let jobs = jobs;
            let mut fill = || {
                for turn in large_parquet.iter().cycle().take(PUBLISHERS) {
                    let thread = std::thread::Builder::new().name("archive".into());
                    let spawned = thread.spawn_scoped(scope, || publish_all(&shared, &queue, turn, &report));
                    spawned.map_err(|error| format!("cannot start a thread: {error}"))?;
                }
                run.fill(Intake::new(self.partition.as_ref(), self.columns.as_ref()), &jobs)
            };
            fill().inspect_err(|_| has_failed.store(true, Relaxed))
        });
        let collected = run.collect_published();
        // After a failure the log may have events that were never confirmed, which no position must cover.
        if outcome == Ok(true) {
            run.confirm(Ack::default(), false);
        }
        outcome.and(collected).map_err(ConnectorError::Local)
    }

    fn sync(&self) -> Result<(), String> {
        self.unsynced.sync().map_err(|error| format!("cannot sync the spool of an archive: {error}"))
    }
}

impl ArchiveSink {
    fn open_spool(&self, folder: &Path, context: &dyn SinkContext) -> io::Result<Spool> {
        let (confirmed, stats) = (context.progress().confirmed, context.stats());
        let segment_size = (self.limits.log_size / 16).min(256 << 20);
        let mut log = Log::open(folder, confirmed.staged, segment_size, self.unsynced.clone())?;
        let recovered = recover(&log)?;
        if recovered.is_damaged || log.was_missing() {
            // Records behind a damaged header would never be found again.
            log.rotate()?;
            let lost = confirmed.undelivered_events.saturating_sub(recovered.events());
            if lost > 0 {
                stats.dropped("damaged").add(lost as u64);
                node_log!(
                    error,
                    stats,
                    "up to {lost} events are lost: the spool in {} is damaged or missing",
                    folder.display()
                );
            }
        }
        if recovered.events() == 0 {
            stats.clear_error();
        }
        let now = Now { wall: time::now(), uptime: Duration::ZERO };
        Ok(Spool::new(log, recovered, self.settings.clone(), self.encoding.clone(), self.limits, now))
    }
}

fn explain(folder: &Path, error: io::Error) -> String {
    format!("cannot use the spool in {}: {error}", folder.display())
}

fn publish_all<'a>(
    shared: &'a Shared<'a>,
    queue: &Mutex<mpsc::Receiver<Job>>,
    large_parquet: &Mutex<()>,
    report: &mpsc::Sender<Result<SpooledFile, String>>,
) {
    let mut publisher = Publisher::new(shared);
    let next = || queue.lock().recv();
    while let Ok((mut closed, segments)) = next() {
        let is_large = closed.file.settings.codec == FileCodec::Parquet && closed.file.size() >= LARGE_PARQUET_SIZE;
        let _turn = is_large.then(|| large_parquet.lock());
        let _ = match publisher.publish(&mut closed, &segments) {
            Outcome::Published => report.send(Ok(closed.file)),
            Outcome::Failed(why) => report.send(Err(why)),
            Outcome::Stopped => return,
        };
    }
}

struct Run<'a> {
    context: &'a dyn SinkContext,
    spool: Spool,
    folder: PathBuf,
    results: mpsc::Receiver<Result<SpooledFile, String>>,
    began: Instant,
    reported: Option<SinkPosition>,
    is_finite: bool,
}

impl Run<'_> {
    fn now(&self) -> Now {
        Now { wall: time::now(), uptime: self.began.elapsed() }
    }

    /// Takes batches until the sink must stop. Returns whether all that it has taken is confirmed.
    fn fill(&mut self, mut intake: Intake, jobs: &mpsc::Sender<Job>) -> Result<bool, String> {
        let (context, mut ack, mut has_write_failed) = (self.context, Ack::default(), false);
        let size = context.stats().cell(stats::SINK_SPOOL, &[]);
        loop {
            let progress = context.progress();
            while let Some(job) = self.spool.take_committed(progress.committed) {
                let _ = jobs.send(job);
            }
            self.collect_published()?;
            self.spool.roll(progress.must_flush, self.now());
            // Publishing goes on while the disk is full, since that is what frees it.
            if let Err(error) = self.spool.clean_up().and(self.spool.write()) {
                if self.is_finite {
                    return Err(explain(&self.folder, error));
                }
                context.stats().report_error(explain(&self.folder, error));
                has_write_failed = true;
                if context.sleep(WRITE_RETRY_INTERVAL) {
                    continue;
                }
                return Ok(false);
            } else if std::mem::take(&mut has_write_failed) {
                context.stats().clear_error();
            }
            self.confirm(std::mem::take(&mut ack), progress.must_flush);
            size.set(self.spool.size());
            match self.next() {
                Next::Input(SinkInput::Batch(batch)) => {
                    let now = self.now();
                    ack = intake.add(&batch, &mut self.spool, now);
                }
                Next::Input(SinkInput::Barrier(_) | SinkInput::Committed(_)) | Next::Idle => {}
                Next::Stop => return Ok(true),
            }
        }
    }

    /// A full spool takes no input, so the engine's buffer fills and holds the sources back.
    fn next(&self) -> Next {
        if self.spool.is_full() {
            if self.spool.is_commit_overdue(self.now()) {
                self.context.stats().show_error(
                    "the archive's spool on disk has reached max_spill, and its files cannot be published \
                        until a checkpoint is stored"
                        .into(),
                );
            }
            return if self.context.sleep(COLLECT_INTERVAL) { Next::Idle } else { Next::Stop };
        }
        let until_roll = self.spool.next_roll().map_or(MAX_SLEEP, |due| due.saturating_sub(self.began.elapsed()));
        self.context.next(until_roll.min(if self.spool.has_closed_files() { COLLECT_INTERVAL } else { MAX_SLEEP }))
    }

    fn collect_published(&mut self) -> Result<(), String> {
        for result in self.results.try_iter() {
            self.spool.published(&result?);
        }
        Ok(())
    }

    fn confirm(&mut self, ack: Ack, must_flush: bool) {
        if let Some(position) = self.spool.position(must_flush, self.now())
            && (self.reported.replace(position) != Some(position) || ack.events > 0)
        {
            self.context.confirm_at(ack, position);
        }
    }
}
