//! Input that has a defined meaning, but likely not the one that its user has in mind. Each node warns once of each kind.

use std::cell::RefCell;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Topic {
    Format,
    Encoding,
    CsvHeader,
    CsvDelimiter,
    CsvQuotes,
    FieldName,
    TextOrder,
    TimeUnit,
}

#[derive(Debug)]
pub(crate) struct Doubt {
    pub topic: Topic,
    pub message: String,
}

thread_local! {
    /// Doubts come up deep inside evaluation, where a way back to the node would cost every event.
    static RAISED: RefCell<Vec<Doubt>> = const { RefCell::new(Vec::new()) };
}

impl Topic {
    /// Notes a doubt for whoever called the present work on this thread, unless one of its kind is waiting.
    #[cold]
    pub fn raise(self, message: impl FnOnce() -> String) {
        if RAISED.with_borrow(|raised| raised.iter().all(|doubt| doubt.topic != self)) {
            let doubt = Doubt { topic: self, message: message() };
            RAISED.with_borrow_mut(|raised| raised.push(doubt));
        }
    }
}

impl Doubt {
    /// Does `work`, and gives the doubts that it raised.
    pub fn during<T>(work: impl FnOnce() -> T) -> (T, Vec<Doubt>) {
        let outer = RAISED.take();
        (work(), RAISED.replace(outer))
    }
}
