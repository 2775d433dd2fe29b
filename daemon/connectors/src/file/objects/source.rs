//! Lists the objects, and reads those that are not finished, once or again and again.

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant, UNIX_EPOCH};

use super::content::{Format, ObjectReader};
use super::positions::{ObjectPositions, Progress};
use super::store::{Entry, Failure, Origin, Store};
use headgate_data::codec::Decoding;
use headgate_data::event::Partition;
use headgate_model::node::{ConnectorError, Positions, Rewind, Source, SourceContext, Start};

/// How long a followed Parquet file without a footer must stay unchanged before it counts as damaged.
const UNFINISHED_PERIOD: Duration = Duration::from_secs(60);

pub(in crate::file) struct ObjectSource {
    pub origin: Box<dyn Origin>,
    pub format: Format,
    /// The wait between two listings. Without one, the objects are read once.
    pub poll_interval: Option<Duration>,
    pub start: Start,
    pub ignore_older: Option<Duration>,
}

impl Source for ObjectSource {
    fn decoding(&self) -> Option<&Decoding> {
        if let Format::Stream(decoding) = &self.format { Some(decoding) } else { None }
    }

    fn positions_at(&self, to: Rewind) -> Result<Positions, String> {
        to.as_start(self.poll_interval.is_some())
    }

    fn reserve(&self) -> Result<(), String> {
        self.origin.reserve(self.poll_interval.is_some())
    }

    fn check_files(&self) -> Result<(), String> {
        self.origin.check_files()
    }

    fn reads(&self, file: &Path) -> bool {
        self.origin.reads(file)
    }

    fn run(&self, context: &Arc<dyn SourceContext>) -> Result<(), ConnectorError> {
        let positions = ObjectPositions::load(&**context).map_err(ConnectorError::Fatal)?;
        let store = self.origin.connect(context)?;
        let mut run = Run { source: self, store, positions, context: &**context, fault: None };
        let mut has_caught_up = false;
        loop {
            let outcome = run.read_all();
            run.positions.flush();
            match (outcome, self.poll_interval) {
                (Err(Failure::Stopped), _) | (Ok(()), None) => return Ok(()),
                // The pipeline shows the reason, and runs a source that follows again with a new client.
                (Err(Failure::Store(why) | Failure::Object(why)), _) => return Err(ConnectorError::Temporary(why)),
                (Ok(()), Some(interval)) => {
                    if !std::mem::replace(&mut has_caught_up, true) {
                        context.caught_up();
                    }
                    let due = Instant::now() + interval;
                    while let Some(left) = due.checked_duration_since(Instant::now()) {
                        if !context.sleep(left) {
                            return Ok(());
                        }
                    }
                }
            }
        }
    }
}

struct Run<'a> {
    source: &'a ObjectSource,
    store: Box<dyn Store + 'a>,
    positions: ObjectPositions<'a>,
    context: &'a dyn SourceContext,
    /// What `status` shows from the last listing and its objects.
    fault: Option<String>,
}

impl Run<'_> {
    /// Reads what one listing has. A source that follows passes over an object that it cannot read, until the next time.
    fn read_all(&mut self) -> Result<(), Failure> {
        let follows = self.source.poll_interval.is_some();
        let listing = self.store.list()?;
        let mut fault = match listing.fault {
            // A run that may be missing objects is refused, since its results would look complete.
            Some(why) if !follows => return Err(Failure::Store(why)),
            fault => fault,
        };
        if self.fault.is_none() {
            self.show(fault.clone());
        }
        if !self.positions.has_run_before {
            self.positions.save_start();
            let start = Rewind::start(&self.context.positions()).unwrap_or(self.source.start);
            for entry in listing.entries.iter().filter(|_| start == Start::End) {
                self.positions.save(entry, Progress::Finished);
            }
        }
        self.positions.drop_oldest_unlisted(&listing.entries);
        self.positions.flush();
        let unread: Vec<_> = listing.entries.iter().filter(|entry| self.is_unread(entry)).collect();
        for (index, entry) in unread.iter().enumerate() {
            // The next object stands for all that are left, since any of them may go back in time.
            let partitions = unread[index..].iter().take(2).map(|entry| Partition::file(Path::new(&*entry.name)));
            self.context.announce(partitions.collect());
            let explain = |why| format!("cannot read {}: {why}", entry.name);
            match self.read(entry) {
                Ok(()) => {}
                Err(Failure::Object(why)) if follows => {
                    if fault.is_none() {
                        fault = Some(explain(why));
                        self.show(fault.clone());
                    }
                }
                Err(Failure::Object(why) | Failure::Store(why)) => return Err(Failure::Store(explain(why))),
                Err(Failure::Stopped) => return Err(Failure::Stopped),
            }
        }
        self.show(fault);
        Ok(())
    }

    fn is_unread(&self, entry: &Entry) -> bool {
        match self.positions.progress(entry) {
            Some(progress) => !matches!(progress, Progress::Finished),
            // An empty object is often the marker of a folder or of a finished job.
            None => {
                entry.size > 0 && self.source.ignore_older.is_none_or(|limit| age(entry) <= limit.as_nanos() as i128)
            }
        }
    }

    fn read(&mut self, entry: &Entry) -> Result<(), Failure> {
        if !self.context.wait_for_room() {
            return Err(Failure::Stopped);
        }
        let may_be_unfinished = self.source.poll_interval.is_some()
            && self.store.shows_unfinished()
            && age(entry).unsigned_abs() < UNFINISHED_PERIOD.as_nanos();
        let reader = ObjectReader::new(entry, self.store.open(entry)?, &mut self.positions, self.context);
        reader.read(&self.source.format, may_be_unfinished)
    }

    fn show(&mut self, fault: Option<String>) {
        match &fault {
            Some(why) if fault == self.fault => self.context.stats().show_error(why.clone()),
            Some(why) => self.context.stats().report_error(why),
            None => self.context.stats().clear_error(),
        }
        self.fault = fault;
    }
}

/// In nanoseconds. It is negative if the writer's clock is ahead.
fn age(entry: &Entry) -> i128 {
    UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos() as i128 - i128::from(entry.modified)
}
