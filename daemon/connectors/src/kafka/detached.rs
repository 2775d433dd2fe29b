//! Closes a client without depending on its end.

use std::ops::Deref;
use std::sync::mpsc;
use std::time::Duration;

const CLOSE_TIMEOUT: Duration = Duration::from_secs(2);

/// Drops its client on another thread. librdkafka's close has no timeout, and a partition must not wait for it.
pub(super) struct Detached<T: Send + 'static>(Option<T>);

impl<T: Send + 'static> Detached<T> {
    pub fn new(client: T) -> Detached<T> {
        Detached(Some(client))
    }
}

impl<T: Send + 'static> Deref for Detached<T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.0.as_ref().expect("only `drop` takes the client")
    }
}

impl<T: Send + 'static> Drop for Detached<T> {
    fn drop(&mut self) {
        let (client, (closing, closed)) = (self.0.take(), mpsc::channel::<()>());
        // If no thread can be started, the closure is dropped here, and the client with it.
        let _ = std::thread::Builder::new().name("kafka-close".into()).spawn(move || drop((client, closing)));
        let _ = closed.recv_timeout(CLOSE_TIMEOUT);
    }
}
