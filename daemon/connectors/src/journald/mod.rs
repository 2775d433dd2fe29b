//! The systemd journal, read through `journalctl`, which knows every version of its files.

mod entry;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod journalctl;
mod source;

pub use source::JournaldOptions;
