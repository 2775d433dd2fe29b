//! What network connectors and the admin API share: listeners, TLS, and serving HTTP.

mod anchors;
mod listen_socket;
mod listener;
mod serve;
mod tls;
mod url;

use std::future::Future;
use std::sync::Arc;

pub(super) use listen_socket::ListenSocket;
pub use listener::{Address, Bound, Listener, Stream, peer_user};
pub(super) use serve::serve_http1_or_2;
pub use serve::{accept_each, has_token, serve_http};
pub use tls::{ClientTls, Resumption, ServerTls, TlsOptions};
use tokio::sync::Notify;
pub(crate) use url::http_url;

use super::POLL_INTERVAL;
use headgate_model::node::{ChunkNumber, Room, SinkContext, SourceContext, Stats, stats};

/// Runs a connector's tasks on its own thread.
pub fn block_on<T>(work: impl Future<Output = Result<T, String>>) -> Result<T, String> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let runtime = runtime.map_err(|error| format!("cannot set up networking: {error}"))?;
    let outcome = runtime.block_on(work);
    // A name lookup that hangs would otherwise hold up the stop.
    runtime.shutdown_background();
    outcome
}

/// Counts and logs a failure that leaves the node healthy, and so does not belong in its status.
pub(super) fn note_error(stats: &Stats, what: &str) {
    stats.cell(stats::CONNECTOR_ERRORS, &[]).add(1);
    if stats.may_log_error() {
        headgate_model::node_log!(warn, stats, "{what}");
    }
}

/// Ends once `goes_on` returns false.
pub(super) async fn until_stop(goes_on: impl Fn() -> bool) {
    while goes_on() {
        tokio::time::sleep(POLL_INTERVAL).await;
    }
}

/// Ends when a sink that was told to stop should wait no longer for what it has sent.
pub(super) async fn abort_requested(context: &dyn SinkContext) {
    until_stop(|| context.may_finish()).await;
}

/// A source context for async tasks, which must not block.
#[derive(Clone)]
pub(super) struct AsyncSourceContext {
    pub context: Arc<dyn SourceContext>,
    changed: Arc<Notify>,
}

impl AsyncSourceContext {
    pub fn new(context: &Arc<dyn SourceContext>) -> AsyncSourceContext {
        let changed = Arc::new(Notify::new());
        let notified = changed.clone();
        context.on_change(Box::new(move || notified.notify_waiters()));
        AsyncSourceContext { context: context.clone(), changed }
    }

    async fn until<T>(&self, probe: impl Fn(&dyn SourceContext) -> Option<T>) -> T {
        loop {
            let changed = self.changed.notified();
            match probe(&*self.context) {
                Some(found) => return found,
                None => changed.await,
            }
        }
    }

    /// Waits until the pipeline has room. False means stop.
    pub async fn room(&self) -> bool {
        self.until(|context| Some(context.room(Default::default())).filter(|&room| room != Room::Full)).await
            == Room::Free
    }

    pub async fn stopped(&self) {
        self.until(|context| context.stopping().then_some(())).await
    }

    /// Asks for a checkpoint and waits for it. False if none will cover the chunk.
    pub async fn committed(&self, chunk_number: ChunkNumber) -> bool {
        self.until(|context| {
            let is_last_look = !context.may_commit();
            Some(context.await_commit(chunk_number, Default::default())).filter(|&covered| covered || is_last_look)
        })
        .await
    }
}
