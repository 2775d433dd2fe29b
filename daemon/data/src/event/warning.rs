//! Input that has a defined meaning, but likely not the one that its user has in mind. Each node warns once of each kind.

use std::cell::RefCell;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum WarningKind {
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
pub struct InputWarning {
    pub topic: WarningKind,
    pub message: String,
}

thread_local! {
    /// Doubts come up deep inside evaluation, where a way back to the node would cost every event.
    static RAISED: RefCell<Vec<InputWarning>> = const { RefCell::new(Vec::new()) };
}

impl WarningKind {
    /// Notes a doubt for whoever called the present work on this thread, unless one of its kind is waiting.
    #[cold]
    pub fn raise(self, message: impl FnOnce() -> String) {
        if RAISED.with_borrow(|raised| raised.iter().all(|warning| warning.topic != self)) {
            let warning = InputWarning { topic: self, message: message() };
            RAISED.with_borrow_mut(|raised| raised.push(warning));
        }
    }
}

impl InputWarning {
    /// Does `work`, and gives the doubts that it raised.
    pub fn during<T>(work: impl FnOnce() -> T) -> (T, Vec<InputWarning>) {
        let outer = RAISED.take();
        (work(), RAISED.replace(outer))
    }
}
