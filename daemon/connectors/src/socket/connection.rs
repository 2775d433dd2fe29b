//! The socket source on TCP and Unix connections.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::io::{AsyncReadExt, AsyncWriteExt, ReadHalf};

use super::budget::{Budget, MAX_UNFINISHED_SIZE, READ_SIZE, Share};
use super::config::{SourceConfig, send};
use super::peers::{PeerRegistration, is_any_replying};
use crate::FLUSH_TIMEOUT;
use crate::net::{AsyncSourceContext, Bound, Resumption, Stream, accept_each, until_stop};
use headgate_data::codec::Input;
use headgate_model::node::ChunkNumber;

/// A peer that takes no reply for this long is cut off, since it holds up the replies to all others.
const WRITE_TIMEOUT: Duration = Duration::from_secs(10);
/// After a stop, this many reads at most take in what the system has already acknowledged to the sender.
const LAST_READS: usize = 128;

pub(super) async fn accept(
    config: &Arc<SourceConfig>,
    bound: &Bound,
    tasks: &AsyncSourceContext,
) -> Result<(), String> {
    let listener = bound.listener()?;
    let budget = Arc::new(Budget::new());
    let (reading, mut all_read) = tokio::sync::mpsc::channel::<()>(1);
    let serve = move |stream, peer| {
        let connection = Connection { config: config.clone(), budget: budget.clone(), tasks: tasks.clone(), peer };
        connection.serve(stream, reading.clone())
    };
    let open = accept_each(&listener, tasks.context.stats(), tasks.stopped(), serve).await;
    all_read.recv().await;
    tasks.context.end();
    tokio::select! { _ = open.join_all() => Ok(()), () = until_stop(|| tasks.context.may_commit()) => Ok(()) }
}

struct Connection {
    config: Arc<SourceConfig>,
    budget: Arc<Budget>,
    tasks: AsyncSourceContext,
    peer: Arc<str>,
}

/// What has ended the wait for a peer's next bytes.
enum Wakeup {
    Read(usize),
    /// The `multiline` timeout has passed.
    Quiet,
    /// The memory of the unfinished message is needed.
    Stalled,
    /// The connection has broken, or the source is stopping.
    BrokenOff,
}

impl Connection {
    /// `reading` is dropped once the connection will send no more to the pipeline.
    async fn serve(self, stream: Stream, reading: impl Send) {
        let Connection { config, tasks, peer, .. } = &self;
        let accepted = tokio::select! {
            accepted = config.listen_socket.handshake(stream, Resumption::Withheld, peer, tasks.context.stats()) => accepted,
            () = tasks.stopped(), if config.listen_socket.has_tls() => None,
        };
        let Some((input, mut output)) = accepted.map(tokio::io::split) else { return };
        let mut registration = PeerRegistration::new(peer);
        let read = async {
            let chunk_number = self.read(input).await;
            drop(reading);
            // A peer that has only closed its own half still gets the replies to what it sent.
            if is_any_replying() {
                let _ = tokio::time::timeout(WRITE_TIMEOUT, tasks.committed(chunk_number)).await;
            }
        };
        let reply = async {
            while let Some((bytes, written)) = registration.replies.recv().await
                && let Ok(Ok(())) = tokio::time::timeout(WRITE_TIMEOUT, output.write_all(&bytes)).await
            {
                let _ = written.send(());
            }
            drop(registration);
            std::future::pending().await
        };
        tokio::select! { () = read => {}, () = reply => {} }
        let _ = tokio::time::timeout(FLUSH_TIMEOUT, output.shutdown()).await;
    }

    /// Returns the number of the last chunk that it has sent.
    async fn read(&self, mut input: ReadHalf<Stream>) -> ChunkNumber {
        let tasks = &self.tasks;
        let mut deframer = self.config.deframer();
        let mut share = self.budget.share();
        let mut chunk_number = 0;
        let mut send = |chunk| chunk_number = send(&*tasks.context, &self.peer, chunk);
        let mut last_reads = 0..LAST_READS;
        // This is set while `multiline` may be holding lines back.
        let mut quiet_after = None;
        // The buffer grows only for a peer that fills it, so that idle connections are cheap.
        let mut buffer = vec![0; 4 << 10];
        while !deframer.is_lost() {
            share.wait_for_turn().await;
            if !tasks.room().await && last_reads.next().is_none() {
                break;
            }
            let stopped = async {
                tasks.stopped().await;
                tokio::time::sleep(Duration::from_millis(10)).await;
            };
            let began = Instant::now();
            // Reading comes first, so that time spent on a full pipeline never counts as the peer's silence.
            let wakeup = tokio::select! {
                biased;
                read = input.read(&mut buffer) => read.map_or(Wakeup::BrokenOff, Wakeup::Read),
                () = stopped => Wakeup::BrokenOff,
                () = async { tokio::time::sleep(quiet_after.unwrap_or_default()).await }, if quiet_after.is_some() => Wakeup::Quiet,
                () = share.stalled() => Wakeup::Stalled,
            };
            match wakeup {
                Wakeup::Read(0) => {
                    deframer.cut(Input::Ended, &mut send);
                    return chunk_number;
                }
                Wakeup::Read(read) => {
                    deframer.push(&buffer[..read]);
                    deframer.cut(Input::Open, &mut send);
                    quiet_after = self.config.quiet_after;
                    if read == buffer.len() {
                        buffer.resize(READ_SIZE, 0);
                    }
                }
                Wakeup::Quiet => {
                    deframer.cut(Input::Quiet, &mut send);
                    quiet_after = None;
                }
                Wakeup::Stalled => {
                    // Sending the whole lines that `multiline` holds back may free enough.
                    deframer.cut(Input::Quiet, &mut send);
                    if Share::is_large(deframer.unframed().len()) {
                        send(deframer.abandon(stall_reason()));
                    }
                }
                Wakeup::BrokenOff => break,
            }
            share.update(deframer.unframed().len(), began.elapsed());
        }
        deframer.break_off(&mut send);
        chunk_number
    }
}

fn stall_reason() -> String {
    format!(
        "the sender stalled in the middle of a message while unfinished messages took over {} MiB; only its start is shown",
        MAX_UNFINISHED_SIZE >> 20
    )
}
