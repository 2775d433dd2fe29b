//! SIGTERM and SIGINT stop the daemon, and SIGHUP reloads it.

use std::sync::{Arc, mpsc};
use std::time::Duration;

use tokio::signal::unix::{SignalKind, signal};

use crate::daemon::{Daemon, Event, ReloadOrder};
use crate::history::Requester;
use headgate_connectors::net::block_on;

/// Past `shutdown_timeout`, for a supervisor that is stuck in a reload and cannot keep its own deadline.
const OVERTIME: Duration = Duration::from_secs(4);

/// Returns once the signals no longer have their default effects.
pub(crate) fn listen(daemon: Arc<Daemon>, is_embedded: bool) -> Result<(), String> {
    let (report, installed) = mpsc::channel();
    crate::threads::spawn("signals", move || {
        let outcome = block_on(async {
            let listen = |kind| signal(kind).map_err(|error| format!("cannot listen for signals: {error}"));
            let (mut terminate, mut interrupt) = (listen(SignalKind::terminate())?, listen(SignalKind::interrupt())?);
            // With a handler, a file that reaches its size limit gives an error and does not kill the process.
            let (mut hang_up, _too_large) =
                (listen(SignalKind::hangup())?, listen(SignalKind::from_raw(rustix::process::Signal::XFSZ.as_raw()))?);
            let _ = report.send(Ok(()));
            while tokio::select! { _ = hang_up.recv() => true, _ = terminate.recv() => false, _ = interrupt.recv() => false }
            {
                let order = ReloadOrder { reset: Vec::new(), guard: None, by: Requester::named("SIGHUP") };
                let _ = daemon.events.send(Event::Reload(order, None));
            }
            tracing::info!("stopping");
            headgate_host::set_stopping();
            let _ = daemon.events.send(Event::Stop);
            if is_embedded {
                return Ok(());
            }
            let limit = daemon.settings.read().shutdown_timeout + OVERTIME;
            tokio::select! {
                _ = interrupt.recv() => tracing::error!("interrupted again, so the daemon exits at once, without \
                    waiting for events to be delivered"),
                () = tokio::time::sleep(limit) => tracing::error!("the daemon did not stop within shutdown_timeout"),
            }
            std::process::exit(1)
        });
        let _ = report.send(outcome);
    });
    installed.recv().map_err(|error| error.to_string())?
}
