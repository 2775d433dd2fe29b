//! Listens on a socket. Its senders get no acknowledgement, so what it reads cannot be read again.

use std::net::{SocketAddr, UdpSocket};
use std::sync::Arc;
use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;
use tokio::io::{AsyncReadExt, AsyncWriteExt, ReadHalf};

use super::framing::{Deframer, Framing};
use super::peers::{Presence, is_any_replying, note_datagram, note_listener};
use crate::codec::{Chunk, Decoding};
use crate::connectors::PARTING;
use crate::connectors::net::{Bound, Door, Stream, TaskFeed, TlsOptions, accept_each, block_on, until_stop};
use crate::node::{Body, Context, DecodingOptions, Feed, Invalid, Options, Outline, Source, Ticket};

const READ_SIZE: usize = 64 << 10;
/// A peer that takes no reply for this long is cut off, since it holds up the replies to all others.
const WRITE_LIMIT: Duration = Duration::from_secs(10);
/// After a stop, this many reads at most take in what the system has already acknowledged to the sender.
const LAST_READS: usize = 128;

/// Takes events from TCP or Unix connections, or from UDP datagrams.
#[derive(Deserialize, JsonSchema)]
pub(crate) struct SourceOptions {
    /// `tcp://HOST:PORT`, `udp://HOST:PORT` or `unix://PATH`.
    #[schemars(extend("x-fixed" = true))]
    listen: String,
    /// Where a message ends: at a line end, with its datagram or connection, or as told by a length before it.
    framing: Option<Framing>,
    tls: Option<TlsOptions>,
    #[serde(flatten)]
    decoding: DecodingOptions,
}

impl Options for SourceOptions {
    fn outline(options: &serde_json::Value) -> Result<Outline, Invalid> {
        Ok(Door::outline(options))
    }

    fn prepare(self, context: &Context) -> Result<Body, Invalid> {
        let (door, framing) = (Door::new(&self.listen, self.tls, context)?, self.framing.unwrap_or_default());
        Ok(Body::Source(Arc::new(SocketSource(Arc::new(Endpoint { door, framing, decoding: self.decoding.build()? })))))
    }
}

struct SocketSource(Arc<Endpoint>);

struct Endpoint {
    door: Door,
    framing: Framing,
    decoding: Decoding,
}

fn send(feed: &dyn Feed, peer: &Arc<str>, mut chunk: Chunk) -> Ticket {
    chunk.provenance.peer = Some(peer.clone());
    feed.send(chunk, Vec::new())
}

impl Endpoint {
    /// `reading` is dropped once the connection will send no more to the feed.
    async fn converse(&self, stream: Stream, peer: Arc<str>, tasks: TaskFeed, reading: impl Send) {
        let admitted = tokio::select! {
            admitted = self.door.admit(stream, &peer, tasks.feed.stats()) => admitted,
            () = tasks.stopped(), if self.door.has_tls() => None,
        };
        let Some((input, mut output)) = admitted.map(tokio::io::split) else { return };
        let mut presence = Presence::new(&peer);
        let read = async {
            let ticket = self.read(input, &peer, &tasks).await;
            drop(reading);
            // A peer that has only closed its own half still gets the replies to what it sent.
            if is_any_replying() {
                let _ = tokio::time::timeout(WRITE_LIMIT, tasks.committed(ticket)).await;
            }
        };
        let reply = async {
            while let Some((bytes, written)) = presence.replies.recv().await
                && let Ok(Ok(())) = tokio::time::timeout(WRITE_LIMIT, output.write_all(&bytes)).await
            {
                let _ = written.send(());
            }
            drop(presence);
            std::future::pending().await
        };
        tokio::select! { () = read => {}, () = reply => {} }
        let _ = tokio::time::timeout(PARTING, output.shutdown()).await;
    }

    async fn read(&self, mut input: ReadHalf<Stream>, peer: &Arc<str>, tasks: &TaskFeed) -> Ticket {
        let (mut deframer, mut ticket, mut last_reads) =
            (Deframer::new(self.framing, &self.decoding), 0, 0..LAST_READS);
        // It grows only for a peer that fills it, so that idle connections are cheap.
        let mut buffer = vec![0; 4 << 10];
        while !deframer.is_lost() && (tasks.room().await || last_reads.next().is_some()) {
            let stopped = async {
                tasks.stopped().await;
                tokio::time::sleep(Duration::from_millis(10)).await;
            };
            let read = tokio::select! { biased; read = input.read(&mut buffer) => read.ok(), () = stopped => None };
            let Some(read) = read else { break };
            deframer.take_in(&buffer[..read], read == 0, |chunk| ticket = send(&*tasks.feed, peer, chunk));
            if read == 0 {
                return ticket;
            } else if read == buffer.len() {
                buffer.resize(READ_SIZE, 0);
            }
        }
        deframer.break_off().map_or(ticket, |chunk| send(&*tasks.feed, peer, chunk))
    }

    async fn accept(self: &Arc<Self>, bound: &Bound, tasks: &TaskFeed) -> Result<(), String> {
        let (listener, (reading, mut all_read)) = (bound.listener()?, tokio::sync::mpsc::channel::<()>(1));
        let converse = move |stream, peer| {
            let (endpoint, tasks, reading) = (self.clone(), tasks.clone(), reading.clone());
            async move { endpoint.converse(stream, peer, tasks, reading).await }
        };
        let open = accept_each(&listener, tasks.stopped(), converse).await;
        all_read.recv().await;
        tasks.feed.end();
        tokio::select! { _ = open.join_all() => Ok(()), () = until_stop(|| tasks.feed.may_commit()) => Ok(()) }
    }

    async fn receive(&self, shared: &Arc<UdpSocket>, tasks: &TaskFeed) -> std::io::Result<()> {
        note_listener(shared);
        let (socket, mut buffer) = (tokio::net::UdpSocket::from_std(shared.try_clone()?)?, vec![0; READ_SIZE]);
        let mut last: Option<(SocketAddr, Arc<str>)> = None;
        let mut last_reads = 0..LAST_READS * 512;
        while tasks.room().await || last_reads.next().is_some() {
            let (read, from) = tokio::select! {
                biased;
                received = socket.recv_from(&mut buffer) => received?,
                () = tasks.stopped() => match shared.recv_from(&mut buffer) {
                    Ok(received) => received,
                    Err(_) => break,
                },
            };
            let peer = last
                .take()
                .filter(|(known, _)| *known == from)
                .map_or_else(|| from.to_string().into(), |(_, peer)| peer);
            note_datagram(&peer, shared);
            Deframer::new(self.framing, &self.decoding)
                .take_in(&buffer[..read], true, |chunk| _ = send(&*tasks.feed, &peer, chunk));
            last = Some((from, peer));
        }
        Ok(())
    }
}

impl Source for SocketSource {
    fn reserve(&self) -> Result<(), String> {
        self.0.door.open().map(drop)
    }

    fn run(&self, feed: &Arc<dyn Feed>) -> Result<(), String> {
        let (bound, tasks) = (self.0.door.open()?, TaskFeed::new(feed));
        feed.caught_up();
        block_on(async {
            match bound {
                Bound::Udp(socket) => {
                    self.0.receive(socket, &tasks).await.map_err(|error| format!("cannot receive: {error}"))
                }
                _ => self.0.accept(bound, &tasks).await,
            }
        })
    }
}
