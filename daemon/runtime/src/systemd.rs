//! Tells systemd how the service is doing. Without `NOTIFY_SOCKET` none of this has any effect.

use std::sync::Arc;
use std::time::Duration;

use sd_notify::NotifyState;

use crate::daemon::Daemon;
use headgate_model::node::Status;

const STATUS_EVERY: Duration = Duration::from_secs(5);

fn notify(states: &[NotifyState]) {
    let Some(name) = std::env::var("NOTIFY_SOCKET").ok().and_then(|path| Some(path.strip_prefix('@')?.to_owned()))
    else {
        return drop(sd_notify::notify(states));
    };
    // The library cannot reach an abstract socket, which is what some container managers give.
    use std::os::linux::net::SocketAddrExt;
    use std::os::unix::net::{SocketAddr, UnixDatagram};
    let message: String = states.iter().map(|state| format!("{state}\n")).collect();
    let _ = SocketAddr::from_abstract_name(name)
        .and_then(|address| UnixDatagram::unbound()?.send_to_addr(message.as_bytes(), &address));
}

/// One line, made only of counts and names, which cannot hold a line end.
fn status(daemon: &Daemon) -> String {
    let pipelines = daemon.pipelines();
    let mut text = format!("{} pipeline{} running", pipelines.len(), if pipelines.len() == 1 { "" } else { "s" });
    let graphs: Vec<_> = pipelines.iter().map(|pipeline| pipeline.graph()).collect();
    let nodes = graphs.iter().flat_map(|graph| graph.nodes.iter().map(move |node| (graph, node)));
    let remarks = nodes.filter_map(|(graph, node)| match node.stats().status() {
        (Status::Paused, _) => Some(format!("; {}/{} is paused", graph.name, node.name)),
        (_, Some(_)) => Some(format!("; {}/{} is failing", graph.name, node.name)),
        (Status::Waiting, _) => Some(format!("; {}/{} is waiting", graph.name, node.name)),
        _ => None,
    });
    text.extend(remarks.take(3));
    text
}

pub(crate) fn notify_ready(daemon: &Daemon) {
    notify(&[NotifyState::Ready, NotifyState::Status(&status(daemon))]);
}

pub(crate) fn notify_reloading() {
    let now = NotifyState::monotonic_usec_now();
    notify(&[NotifyState::Reloading].into_iter().chain(now).collect::<Vec<_>>());
}

/// Asks for the time that the drain may take, whatever the unit's own limit.
pub(crate) fn notify_stopping(within: Duration) {
    let extension = NotifyState::ExtendTimeoutUsec(within.as_micros().try_into().unwrap_or(u32::MAX));
    notify(&[NotifyState::Stopping, NotifyState::Status("draining"), extension]);
}

/// Feeds the watchdog for as long as every engine keeps coming to rest. A dead sink does not stop that.
pub(crate) fn feed_watchdog(daemon: Arc<Daemon>) {
    if std::env::var_os("NOTIFY_SOCKET").is_none() {
        return;
    }
    let watchdog = sd_notify::watchdog_enabled();
    crate::threads::spawn("watchdog", move || {
        let mut shown = String::new();
        loop {
            std::thread::sleep(watchdog.map_or(STATUS_EVERY, |limit| (limit / 4).min(STATUS_EVERY)));
            let pings: Vec<_> = daemon.pipelines().iter().map(|pipeline| pipeline.ping()).collect();
            for ping in pings {
                let _ = ping.recv();
            }
            if watchdog.is_some() {
                notify(&[NotifyState::Watchdog]);
            }
            if daemon.is_ready() && std::mem::replace(&mut shown, status(&daemon)) != shown {
                notify(&[NotifyState::Status(&shown)]);
            }
        }
    });
}
