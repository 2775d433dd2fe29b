//! The `file` sink as an outbox's destination. Each transaction is one run of the ordinary sink, under a journal.

use std::collections::{BTreeSet, VecDeque};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use super::journal::Journal;
use crate::outbox::{Destination, Failure, Part, Session, Transaction, Transactions};
use headgate_data::event::Batch;
use headgate_model::node::{Ack, Next, Sink, SinkContext, SinkInput, SinkPosition, SinkProgress, Stats};

pub(super) type MakeSink = dyn Fn(Option<Arc<Journal>>) -> Arc<dyn Sink> + Send + Sync;

pub(super) struct FileDestination {
    make: Box<MakeSink>,
    /// Answers the questions that need no run.
    idle: Arc<dyn Sink>,
}

impl FileDestination {
    pub fn new(make: Box<MakeSink>) -> FileDestination {
        FileDestination { idle: make(None), make }
    }
}

fn local(error: std::io::Error) -> Failure {
    Failure::Local(format!("cannot use the journal of the files: {error}"))
}

impl Destination for FileDestination {
    fn reserve(&self) -> Result<(), String> {
        self.idle.reserve()
    }

    fn file(&self) -> Option<&Path> {
        self.idle.file()
    }

    fn connect<'a>(&'a self, session: &'a Session) -> Result<(Box<dyn Transactions + 'a>, Option<String>), Failure> {
        let journal = Arc::new(Journal::new(session.folder.join("journal")));
        let marker = journal.roll_back().map_err(local)?;
        let sink = (self.make)(Some(journal.clone()));
        Ok((Box::new(Files { sink, journal, context: session.context }), marker))
    }
}

struct Files<'a> {
    sink: Arc<dyn Sink>,
    journal: Arc<Journal>,
    context: &'a dyn SinkContext,
}

impl Files<'_> {
    fn append(&self, transaction: &Transaction) -> Result<(), Failure> {
        let batches = transaction.parts.iter().map(Part::batch).collect::<Result<VecDeque<_>, _>>()?;
        let events = batches.iter().map(Batch::len).sum();
        let feed = Feed { outer: self.context, batches: Mutex::new(batches), events, ack: Mutex::default() };
        let written = self.sink.run(&feed).map_err(|error| error.into_message());
        written.and_then(|()| self.sink.sync()).map_err(Failure::Local)?;
        (transaction.refuse)(feed.ack.into_inner().refused)
    }
}

impl Transactions for Files<'_> {
    fn write(&mut self, transaction: Transaction) -> Result<(), Failure> {
        let committed =
            self.append(&transaction).and_then(|()| self.journal.commit(Some(transaction.marker)).map_err(local));
        // The next connection would roll back too, but readers should not see the lines until then.
        committed.inspect_err(|_| _ = self.journal.roll_back())
    }
}

/// Gives a sink the batches of one transaction, and tells it to stop once it has confirmed them.
struct Feed<'a> {
    outer: &'a dyn SinkContext,
    batches: Mutex<VecDeque<Batch>>,
    events: usize,
    ack: Mutex<Ack>,
}

impl SinkContext for Feed<'_> {
    fn next(&self, _: Duration) -> Next {
        match self.batches.lock().pop_front() {
            Some(batch) => Next::Input(SinkInput::Batch(batch)),
            None if self.ack.lock().events < self.events => Next::Idle,
            None => Next::Stop,
        }
    }

    fn is_draining(&self) -> bool {
        self.batches.lock().is_empty()
    }

    fn on_change(&self, _: Box<dyn Fn() + Send + Sync>) {}

    fn confirm(&self, Ack { events, refused }: Ack) {
        let mut all = self.ack.lock();
        let before = all.events;
        all.refused.extend(refused.into_iter().map(|(position, why)| (before + position, why)));
        all.events += events;
    }

    fn confirm_at(&self, ack: Ack, _: SinkPosition) {
        self.confirm(ack);
    }

    fn reject(&self, batch: Batch, refused: Vec<(usize, String)>) {
        self.outer.reject(batch, refused);
    }

    fn progress(&self) -> SinkProgress {
        self.outer.progress()
    }

    fn folder(&self) -> Result<PathBuf, String> {
        self.outer.folder()
    }

    fn sleep(&self, timeout: Duration) -> bool {
        self.outer.sleep(timeout)
    }

    fn may_finish(&self) -> bool {
        self.outer.may_finish()
    }

    fn stats(&self) -> &Stats {
        self.outer.stats()
    }

    fn control_topics(&self) -> Arc<BTreeSet<String>> {
        self.outer.control_topics()
    }
}
