//! What the publisher needs of a place that stores files.

use std::io::{self, Write};

/// Writes a file's whole content.
pub type Content<'a> = &'a mut dyn FnMut(&mut (dyn Write + Send)) -> io::Result<()>;

/// Whether a long call may go on.
pub type MayContinue<'a> = &'a (dyn Fn() -> bool + Sync);

/// Paths are relative to the target. Errors name the target.
pub trait Target {
    /// Whether the file is there. `None` if the target does not let us know.
    fn has(&self, path: &str) -> Result<Option<bool>, String>;

    /// Stores a file, which readers see whole or not at all. Returns its size.
    fn put(&self, path: &str, content: Content) -> Result<u64, String>;
}

pub fn interrupted() -> io::Error {
    io::Error::other("the sink is stopping")
}
