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
    Changelog,
    UnwrittenField,
}

#[derive(Debug)]
pub struct InputWarning {
    pub kind: WarningKind,
    pub message: String,
}

thread_local! {
    /// Warnings are raised deep inside evaluation. Passing a handle to the node down there would slow every event.
    static RAISED: RefCell<Vec<InputWarning>> = const { RefCell::new(Vec::new()) };
}

impl WarningKind {
    /// Records a warning for the enclosing [`InputWarning::during`] on this thread, unless it has one of this kind.
    #[cold]
    pub fn raise(self, message: impl FnOnce() -> String) {
        if RAISED.with_borrow(|raised| raised.iter().all(|warning| warning.kind != self)) {
            let warning = InputWarning { kind: self, message: message() };
            RAISED.with_borrow_mut(|raised| raised.push(warning));
        }
    }
}

impl InputWarning {
    /// Takes the warnings that this thread has raised outside [`InputWarning::during`].
    pub fn take_raised() -> Vec<InputWarning> {
        RAISED.take()
    }

    /// Runs `work`, and returns its result with the warnings that it raised.
    pub fn during<T>(work: impl FnOnce() -> T) -> (T, Vec<InputWarning>) {
        let outer = RAISED.take();
        (work(), RAISED.replace(outer))
    }
}
