//! One run of an exactly-once sink: the loop that stages batches, beside the thread that delivers them.

use std::io;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use parking_lot::Mutex;

use super::delivery::Deliverer;
use super::destination::{Destination, Session};
use super::entry::{self, HEADER_SIZE};
use super::queue::Queue;
use crate::POLL_INTERVAL;
use crate::durable::replace_durably;
use crate::segment_log::{Log, Unsynced};
use headgate_model::node::{Ack, ConnectorError, Context, Next, Runnable, Sink, SinkContext, SinkInput};

const SEGMENT_SIZE: u64 = 16 << 20;
const WRITE_RETRY_INTERVAL: Duration = Duration::from_millis(500);

pub struct Outbox<D> {
    destination: D,
    max_size: u64,
    is_finite: bool,
    unsynced: Arc<Unsynced>,
}

fn explain(folder: &Path, error: &io::Error) -> String {
    format!("cannot use the outbox in {}: {error}", folder.display())
}

fn read_or_make_id(folder: &Path) -> io::Result<String> {
    let path = folder.join("id");
    if !path.try_exists()? {
        replace_durably(&path, format!("{:032x}", fastrand::u128(..)).as_bytes())?;
    }
    std::fs::read_to_string(path)
}

impl<D: Destination> Outbox<D> {
    pub fn runnable(destination: D, context: &Context) -> Runnable {
        let (max_size, is_finite) = (context.max_spill.max(1) as u64, context.inflow.finite);
        Runnable::Sink(Arc::new(Outbox { destination, max_size, is_finite, unsynced: Arc::default() }))
    }

    fn open<'a>(&self, folder: &Path, context: &'a dyn SinkContext) -> io::Result<(Queue<'a>, String)> {
        std::fs::create_dir_all(folder)?;
        crate::durable::sync_folder(folder.parent().unwrap_or(folder))?;
        let log = Log::open(folder, context.progress().confirmed.staged, SEGMENT_SIZE, self.unsynced.clone())?;
        Ok((Queue::open(log, self.max_size, context)?, read_or_make_id(folder)?))
    }

    fn stage_all(&self, queue: &Mutex<Queue>, session: &Session) -> Result<(), String> {
        let (context, mut entry) = (session.context, Vec::new());
        let mut stager = self.destination.stager(context)?;
        while (session.is_running)() {
            let (must_flush, mut locked) = (context.progress().must_flush, queue.lock());
            if std::mem::replace(&mut locked.must_flush, must_flush) != must_flush {
                locked.report(Ack::default());
            }
            let is_full = locked.is_full();
            drop(locked);
            if is_full {
                context.sleep(POLL_INTERVAL / 10);
            } else if let Next::Input(SinkInput::Batch(batch)) = context.next(10 * POLL_INTERVAL) {
                entry.clear();
                entry.resize(HEADER_SIZE, 0);
                let Some((items, refused)) = stager.stage(&batch, &mut entry) else { break };
                entry::seal(&mut entry, D::LAYOUT, items);
                // Delivering goes on while the disk is full, since that is what frees it.
                let append =
                    || queue.lock().append(&entry, items, Ack { events: batch.len(), refused: refused.clone() });
                while let Err(error) = append() {
                    if self.is_finite {
                        return Err(explain(session.folder, &error));
                    }
                    context.stats().report_error(explain(session.folder, &error));
                    if !context.sleep(WRITE_RETRY_INTERVAL) {
                        return Ok(());
                    }
                }
            }
        }
        Ok(())
    }
}

impl<D: Destination> Sink for Outbox<D> {
    fn reserve(&self) -> Result<(), String> {
        self.destination.reserve()
    }

    fn check_files(&self) -> Result<(), String> {
        self.destination.check_files()
    }

    fn file(&self) -> Option<&Path> {
        self.destination.file()
    }

    fn takes_row_kinds(&self) -> bool {
        self.destination.takes_row_kinds()
    }

    fn run(&self, context: &dyn SinkContext) -> Result<(), ConnectorError> {
        let folder = &context.folder().map_err(ConnectorError::Local)?.join("outbox");
        let (queue, id) = self.open(folder, context).map_err(|error| match error.kind() {
            io::ErrorKind::WouldBlock => ConnectorError::Temporary(explain(folder, &error)),
            io::ErrorKind::Unsupported => ConnectorError::Fatal(explain(folder, &error)),
            _ => ConnectorError::Local(explain(folder, &error)),
        })?;
        let ((notify, changes), queue, has_ended) = (mpsc::sync_channel(1), Mutex::new(queue), AtomicBool::new(false));
        context.on_change(Box::new(move || _ = notify.try_send(())));
        let is_running = || !has_ended.load(Relaxed) && context.sleep(Duration::ZERO);
        let run = |work: &mut dyn FnMut(&Session) -> Result<(), String>| {
            let outcome = work(&Session { id: &id, folder, context, is_running: &is_running });
            has_ended.store(true, Relaxed);
            outcome
        };
        let outcome = std::thread::scope(|scope| {
            let (destination, queue, mut changes) = (&self.destination, &queue, Some(changes));
            let deliver = move || {
                run(&mut |session| {
                    changes.take().map_or(Ok(()), |changes| Deliverer { destination, session, queue, changes }.run())
                })
            };
            let delivery = std::thread::Builder::new().name("outbox".into()).spawn_scoped(scope, deliver);
            let delivery = delivery.map_err(|error| format!("cannot start a thread: {error}"))?;
            let staged = run(&mut |session| self.stage_all(queue, session));
            delivery.join().unwrap_or(Ok(())).and(staged)
        });
        outcome.map_err(ConnectorError::Local)
    }

    fn sync(&self) -> Result<(), String> {
        self.unsynced.sync().map_err(|error| format!("cannot sync an outbox: {error}"))
    }
}
