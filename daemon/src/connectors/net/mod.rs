//! What network connectors and the admin API share: listeners, TLS, and serving HTTP.

mod door;
mod listener;
mod serve;
mod tls;

use std::future::Future;
use std::sync::Arc;

pub(super) use door::Door;
pub(crate) use listener::{Address, Bound, Listener, Stream};
pub(crate) use serve::{accept_each, has_token, serve_http};
pub(super) use tls::{ClientTls, ServerTls, TlsOptions};
use tokio::sync::Notify;

use super::GLANCE;
use crate::node::{Feed, Outlet, Room, Ticket};

/// Runs a connector's tasks on its own thread.
pub(crate) fn block_on<T>(work: impl Future<Output = Result<T, String>>) -> Result<T, String> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let runtime = runtime.map_err(|error| format!("cannot set up networking: {error}"))?;
    let outcome = runtime.block_on(work);
    // A name lookup that hangs would otherwise hold up the stop.
    runtime.shutdown_background();
    outcome
}

/// Ends once `goes_on` says no.
pub(super) async fn until_stop(goes_on: impl Fn() -> bool) {
    while goes_on() {
        tokio::time::sleep(GLANCE).await;
    }
}

/// Ends when a sink that was told to stop should wait no longer for what it has sent.
pub(super) async fn parting(outlet: &dyn Outlet) {
    until_stop(|| outlet.may_finish()).await;
}

/// A feed for tasks, which must not block.
#[derive(Clone)]
pub(super) struct TaskFeed {
    pub feed: Arc<dyn Feed>,
    changed: Arc<Notify>,
}

impl TaskFeed {
    pub fn new(feed: &Arc<dyn Feed>) -> TaskFeed {
        let changed = Arc::new(Notify::new());
        let notified = changed.clone();
        feed.on_change(Box::new(move || notified.notify_waiters()));
        TaskFeed { feed: feed.clone(), changed }
    }

    async fn until<T>(&self, probe: impl Fn(&dyn Feed) -> Option<T>) -> T {
        loop {
            let changed = self.changed.notified();
            match probe(&*self.feed) {
                Some(found) => return found,
                None => changed.await,
            }
        }
    }

    /// False means stop.
    pub async fn room(&self) -> bool {
        self.until(|feed| Some(feed.room(Default::default())).filter(|&room| room != Room::Full)).await == Room::Free
    }

    pub async fn stopped(&self) {
        self.until(|feed| feed.stopping().then_some(())).await
    }

    /// Asks for a checkpoint. False if none will cover the ticket.
    pub async fn committed(&self, ticket: Ticket) -> bool {
        self.until(|feed| {
            let is_last_look = !feed.may_commit();
            Some(feed.await_commit(ticket, Default::default())).filter(|&covered| covered || is_last_look)
        })
        .await
    }
}
