//! The versions of lookup tables that a script sees during one batch. VRL gives a function no way to reach the host's
//! own data, so they are kept with the thread.

use std::cell::RefCell;
use std::sync::Arc;

use headgate_model::lookup::{Pins, Table, Version};

thread_local!(static PINS: RefCell<Pins> = RefCell::default());

pub(super) fn with_version<T>(table: &Arc<Table>, read: impl FnOnce(&Version) -> T) -> T {
    PINS.with_borrow(|pins| read(pins.version(table)))
}

/// Lets go of this thread's versions when it is dropped, so that the next batch sees the tables as they are then.
pub(super) struct PinGuard;

impl Drop for PinGuard {
    fn drop(&mut self) {
        PINS.take();
    }
}
