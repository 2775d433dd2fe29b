//! Encodes the events of a batch, and gives them to the batcher.

use std::time::Duration;

use super::batcher::Batcher;
use super::protocol::ItemEncoder;
use super::request::{Item, Order, Request, RequestBuilder};
use headgate_data::event::time::{self, Micros};
use headgate_data::event::{Batch, Event, RowKind};
use headgate_model::expr::Scope;

pub(super) struct Intake<E> {
    encoder: E,
    item: Item,
    /// The event after a `-U` row.
    successor: Item,
}

impl<E: ItemEncoder> Intake<E> {
    pub fn new(encoder: E) -> Intake<E> {
        Intake { encoder, item: Item::default(), successor: Item::default() }
    }

    /// `clock` is the time of day for expressions, and `now` the batcher's time.
    pub fn add(&mut self, batch: &Batch, batcher: &mut Batcher, clock: Micros, now: Duration) {
        let mut scope = Scope::new(clock);
        self.encoder.begin_batch(batch);
        for (row, event) in batch.iter().enumerate() {
            scope.reset();
            let mut encoded = self.encode(event, &scope);
            if encoded.is_err() && !batcher.has_open() && self.encoder.begin_request() {
                encoded = self.encode(event, &scope);
            }
            if let Err(why) = encoded {
                batcher.refuse(why);
            } else if event.kind() == RowKind::Before && self.is_replaced_by(batch.get(row + 1), &scope) {
                batcher.skip();
            } else if !batcher.try_append(&self.item) {
                match if self.encoder.begin_request() { self.encode(event, &scope) } else { Ok(()) } {
                    Ok(()) => batcher.push(&self.item, now),
                    Err(why) => batcher.refuse(why),
                }
            }
        }
    }

    #[inline]
    fn encode(&mut self, event: Event, scope: &Scope) -> Result<(), String> {
        self.item.clear();
        self.encoder.encode(event, scope, &mut self.item)
    }

    /// Whether `next` writes the row that the present item deletes, so that readers need not see the row missing.
    fn is_replaced_by(&mut self, next: Option<Event>, scope: &Scope) -> bool {
        let Some(next) = next.filter(|next| self.item.order == Order::Row && !next.kind().retracts()) else {
            return false;
        };
        self.successor.clear();
        self.encoder.encode(next, scope, &mut self.successor).is_ok() && self.successor.identity == self.item.identity
    }
}

impl Request {
    /// One request for all events, for a protocol whose items have no keys. Returns it with the events that are left out.
    pub fn of_batches(batches: &[Batch], encoder: impl ItemEncoder) -> (Request, Vec<(usize, String)>) {
        let (mut intake, mut scope) = (Intake::new(encoder), Scope::new(time::now()));
        let (mut request, mut refused) = (RequestBuilder::new(b"", 0), Vec::new());
        let mut events = batches.iter().flat_map(Batch::iter).enumerate().peekable();
        while let Some((position, event)) = events.next() {
            scope.reset();
            match intake.encode(event, &scope) {
                Ok(())
                    if event.kind() == RowKind::Before
                        && intake.is_replaced_by(events.peek().map(|(_, next)| *next), &scope) => {}
                Ok(()) => request.push(position as u64, None, &intake.item),
                Err(why) => refused.push((position, why)),
            }
        }
        (request.finish(), refused)
    }
}
