//! Catches the panics with which some libraries answer bad input, so that only that input fails.

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind};

thread_local!(static IS_EXPECTED: Cell<bool> = const { Cell::new(false) });

/// Whether a panic on this thread will be caught. Any other ends the process.
pub fn is_expected() -> bool {
    IS_EXPECTED.get()
}

/// The error is the panic's message. After one, whatever `work` has touched must not be used again.
#[inline]
pub fn catch<T>(work: impl FnOnce() -> T) -> Result<T, String> {
    let was_expected = IS_EXPECTED.replace(true);
    let outcome = catch_unwind(AssertUnwindSafe(work));
    IS_EXPECTED.set(was_expected);
    outcome.map_err(|panic| {
        let why = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
        why.unwrap_or_default().into()
    })
}
