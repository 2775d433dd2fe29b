//! Delivers what a checkpoint covers, one transaction at a time.

use std::io;
use std::sync::mpsc::Receiver;
use std::time::Duration;

use parking_lot::Mutex;

use super::destination::{Destination, Failure, Part, Refusals, Session, Transaction, Transactions};
use super::entry::{self, HEADER_SIZE, Marker};
use super::queue::{Loaded, Queue};
use crate::POLL_INTERVAL;
use headgate_model::node::{Ack, Backoff};

const MAX_BACKOFF: Duration = Duration::from_secs(5);

pub(super) struct Deliverer<'a, 'b, D> {
    pub destination: &'a D,
    pub session: &'a Session<'a>,
    pub queue: &'a Mutex<Queue<'b>>,
    /// Gets a message whenever there may be a new checkpoint, or a stop.
    pub changes: Receiver<()>,
}

fn local(error: io::Error) -> Failure {
    Failure::Local(format!("cannot use the outbox: {error}"))
}

impl<'a, D: Destination> Deliverer<'a, '_, D> {
    /// Runs until the sink stops, or fails for a reason on this machine.
    pub fn run(&self) -> Result<(), String> {
        let (context, mut connection, mut room) = (self.session.context, None, D::MAX_ITEMS);
        let mut backoff = Backoff::up_to(MAX_BACKOFF);
        while (self.session.is_running)() {
            match self.step(&mut connection, &mut room) {
                Ok(true) => {
                    backoff = Backoff::up_to(MAX_BACKOFF);
                    context.stats().clear_error();
                }
                Ok(false) => {}
                Err(Failure::Stop) => break,
                Err(Failure::Local(why)) => return Err(why),
                Err(Failure::Unknown(why) | Failure::Invalid(why)) => {
                    // The transaction may have been too large to finish in time.
                    room = if connection.take().is_some() { room.div_ceil(2) } else { room };
                    context.stats().report_error(why);
                    context.sleep(backoff.step());
                }
            }
        }
        Ok(())
    }

    /// Returns whether the backlog has shrunk. `room` is the most items to put in a transaction.
    fn step(&self, connection: &mut Option<Box<dyn Transactions + 'a>>, room: &mut usize) -> Result<bool, Failure> {
        let committed = self.session.context.progress().committed;
        let backlog = self.queue.lock().backlog(committed);
        if backlog.is_empty() {
            let _ = self.changes.recv_timeout(10 * POLL_INTERVAL);
            return Ok(false);
        }
        let Some(transactions) = connection else {
            let (transactions, marker) = self.destination.connect(self.session)?;
            if let Some(marker) = marker {
                self.queue.lock().resume_at(Marker::parse(&marker).map_err(Failure::Unknown)?).map_err(local)?;
            }
            *connection = Some(transactions);
            return Ok(false);
        };
        let (parts, marker, next) = match backlog.load(*room, D::LAYOUT).map_err(local)? {
            Loaded::Parts(parts, marker, next) => (parts, marker.to_string(), next),
            Loaded::Damaged(offset) => return self.queue.lock().skip_damage(offset).map(|()| true).map_err(local),
        };
        let items = parts.iter().map(|part| part.items.len()).sum::<usize>();
        let refuse = |refusals| self.refuse(&parts, refusals);
        let written = if items == 0 {
            Ok(())
        } else {
            transactions.write(Transaction { parts: &parts, marker: &marker, refuse: &refuse })
        };
        match written {
            Ok(()) => *room = room.saturating_mul(2).min(D::MAX_ITEMS),
            Err(Failure::Invalid(why)) if items == 1 => refuse(vec![(0, why)])?,
            Err(Failure::Invalid(_)) => {
                *room = items / 2;
                return Ok(false);
            }
            Err(failure) => {
                *room = items;
                return Err(failure);
            }
        }
        self.queue.lock().advance(next, items).map(|()| true).map_err(local)
    }

    /// Sends items to `err`, and waits for a checkpoint that covers those events. A crash after the marker has passed the
    /// items would otherwise lose them.
    fn refuse(&self, parts: &[Part], mut refusals: Refusals) -> Result<(), Failure> {
        if refusals.is_empty() {
            return Ok(());
        }
        let mut first = 0;
        for part in parts {
            let own = refusals.extract_if(.., |(position, _)| *position < first + part.items.len());
            let own: Refusals = own.map(|(position, why)| (position - first, why)).collect();
            if !own.is_empty() {
                self.session.context.reject(D::events(part)?, own);
            }
            first += part.items.len();
        }
        // The first checkpoint may have been cut before the events were sent.
        self.await_checkpoint()?;
        self.await_checkpoint()
    }

    fn await_checkpoint(&self) -> Result<(), Failure> {
        let mut empty = [0; HEADER_SIZE];
        entry::seal(&mut empty, D::LAYOUT, 0);
        self.queue.lock().awaits_checkpoint = true;
        let offset = self.queue.lock().append(&empty, 0, Ack::default()).map_err(local)?;
        while self.session.context.progress().committed < offset {
            if !(self.session.is_running)() {
                return Err(Failure::Stop);
            }
            let _ = self.changes.recv_timeout(POLL_INTERVAL);
        }
        self.queue.lock().awaits_checkpoint = false;
        Ok(())
    }
}
