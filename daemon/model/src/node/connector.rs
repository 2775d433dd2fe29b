//! What sources and sinks share: how they fail, and how they wait before they try again.

use std::time::Duration;

/// Why a source's or a sink's run has ended. The variant decides what the pipeline does next.
#[derive(Debug)]
pub enum ConnectorError {
    /// The other system may recover, so the connector is run again. Only a source of a finite run fails the run.
    Temporary(String),
    /// The fault is on this machine, such as a full disk. An endless run tries again. A finite run fails, since whoever
    /// is waiting for it can mend the fault.
    Local(String),
    /// Another run would fail in the same way.
    Fatal(String),
}

/// Most errors of other systems may pass, so `?` makes them temporary.
impl From<String> for ConnectorError {
    fn from(why: String) -> ConnectorError {
        ConnectorError::Temporary(why)
    }
}

impl ConnectorError {
    pub fn into_message(self) -> String {
        let (ConnectorError::Temporary(why) | ConnectorError::Local(why) | ConnectorError::Fatal(why)) = self;
        why
    }
}

/// Waits that double up to a limit. Each is cut by up to a half at random, so that clients do not retry in step.
pub struct Backoff {
    next: Duration,
    longest: Duration,
}

impl Backoff {
    pub fn up_to(longest: Duration) -> Backoff {
        Backoff { next: Duration::from_millis(100).min(longest), longest }
    }

    pub fn step(&mut self) -> Duration {
        let wait = self.next.mul_f64(0.5 + fastrand::f64() / 2.0);
        self.next = (self.next * 2).min(self.longest);
        wait
    }
}
