//! The errors that tell the daemon what to do next.

use std::fmt;
use std::time::Duration;

/// Asks to be called again later with the same input. The node's status shows the message meanwhile.
#[derive(Clone, Debug)]
pub struct Retry {
    pub(crate) message: String,
    pub(crate) after: Duration,
}

impl Retry {
    /// The daemon waits longer after each failure.
    pub fn new(message: impl fmt::Display) -> Retry {
        Retry { message: message.to_string(), after: Duration::ZERO }
    }

    /// The daemon waits at least this long.
    pub fn after(self, wait: Duration) -> Retry {
        Retry { after: wait, ..self }
    }
}

/// Says that a sink's destination has stored nothing, and that the events should come again in halves. An event that
/// fails alone goes to `err`.
#[derive(Clone, Debug)]
pub struct Split {
    pub(crate) message: String,
    pub(crate) is_too_large: bool,
}

impl Split {
    /// Some event is at fault, and the destination does not say which.
    pub fn invalid(message: impl fmt::Display) -> Split {
        Split { message: message.to_string(), is_too_large: false }
    }

    /// The request is too large, so later ones are smaller too.
    pub fn too_large(message: impl fmt::Display) -> Split {
        Split { message: message.to_string(), is_too_large: true }
    }
}

impl fmt::Display for Retry {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(&self.message)
    }
}

impl fmt::Display for Split {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(&self.message)
    }
}

impl std::error::Error for Retry {}
impl std::error::Error for Split {}
