//! Catches panics in VRL's compiler and library, so that only the script or event that caused one fails.

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind};

thread_local!(static IS_GUARDED: Cell<bool> = const { Cell::new(false) });

/// Whether a panic on this thread will be caught.
pub fn expects_panic() -> bool {
    IS_GUARDED.get()
}

#[inline]
pub(super) fn guarded<T>(work: impl FnOnce() -> T) -> Result<T, String> {
    IS_GUARDED.set(true);
    let outcome = catch_unwind(AssertUnwindSafe(work));
    IS_GUARDED.set(false);
    outcome.map_err(|panic| {
        let why = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
        format!("VRL could not cope with this: {}", why.unwrap_or_default())
    })
}
