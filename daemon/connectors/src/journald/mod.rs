//! The systemd journal, read through `journalctl`, which knows every version of its files.

mod entry;
mod journalctl;
mod source;

pub use source::JournaldOptions;
