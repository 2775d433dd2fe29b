//! Listens on a socket. Its senders get no acknowledgement, so what it reads cannot be read again.

use std::net::{SocketAddr, UdpSocket};
use std::sync::Arc;
use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;
use tokio::io::{AsyncReadExt, AsyncWriteExt, ReadHalf};

use super::framing::{Deframer, Framing};
use super::peers::{PeerRegistration, is_any_replying, note_datagram, note_listener};
use crate::FLUSH_TIMEOUT;
use crate::net::{AsyncSourceContext, Bound, ListenSocket, Stream, TlsOptions, accept_each, block_on, until_stop};
use headgate_data::codec::{Chunk, Decoding};
use headgate_model::node::{
    ChunkNumber, ConnectorError, Context, DecodingOptions, Invalid, NodeShape, Options, Runnable, Source, SourceContext,
};

const READ_SIZE: usize = 64 << 10;
/// A peer that takes no reply for this long is cut off, since it holds up the replies to all others.
const WRITE_TIMEOUT: Duration = Duration::from_secs(10);
/// After a stop, this many reads at most take in what the system has already acknowledged to the sender.
const LAST_READS: usize = 128;

/// Takes events from TCP or Unix connections, or from UDP datagrams.
#[derive(Deserialize, JsonSchema)]
pub struct SourceOptions {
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
    fn shape(options: &serde_json::Value) -> Result<NodeShape, Invalid> {
        Ok(ListenSocket::shape(options))
    }

    fn prepare(self, context: &Context) -> Result<Runnable, Invalid> {
        let listen_socket = ListenSocket::new(&self.listen, self.tls, context)?;
        let framing = self.framing.unwrap_or_default();
        Ok(Runnable::Source(Arc::new(SocketSource(Arc::new(Endpoint {
            listen_socket,
            framing,
            decoding: self.decoding.build()?,
        })))))
    }
}

struct SocketSource(Arc<Endpoint>);

struct Endpoint {
    listen_socket: ListenSocket,
    framing: Framing,
    decoding: Decoding,
}

fn send(context: &dyn SourceContext, peer: &Arc<str>, mut chunk: Chunk) -> ChunkNumber {
    chunk.provenance.peer = Some(peer.clone());
    context.send(chunk, Vec::new())
}

impl Endpoint {
    /// `reading` is dropped once the connection will send no more to the pipeline.
    async fn serve_connection(&self, stream: Stream, peer: Arc<str>, tasks: AsyncSourceContext, reading: impl Send) {
        let accepted = tokio::select! {
            accepted = self.listen_socket.handshake(stream, &peer, tasks.context.stats()) => accepted,
            () = tasks.stopped(), if self.listen_socket.has_tls() => None,
        };
        let Some((input, mut output)) = accepted.map(tokio::io::split) else { return };
        let mut registration = PeerRegistration::new(&peer);
        let read = async {
            let chunk_number = self.read(input, &peer, &tasks).await;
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

    async fn read(&self, mut input: ReadHalf<Stream>, peer: &Arc<str>, tasks: &AsyncSourceContext) -> ChunkNumber {
        let mut deframer = Deframer::new(self.framing, &self.decoding);
        let mut chunk_number = 0;
        let mut last_reads = 0..LAST_READS;
        // The buffer grows only for a peer that fills it, so that idle connections are cheap.
        let mut buffer = vec![0; 4 << 10];
        while !deframer.is_lost() && (tasks.room().await || last_reads.next().is_some()) {
            let stopped = async {
                tasks.stopped().await;
                tokio::time::sleep(Duration::from_millis(10)).await;
            };
            let read = tokio::select! { biased; read = input.read(&mut buffer) => read.ok(), () = stopped => None };
            let Some(read) = read else { break };
            deframer.push(&buffer[..read], read == 0, |chunk| chunk_number = send(&*tasks.context, peer, chunk));
            if read == 0 {
                return chunk_number;
            } else if read == buffer.len() {
                buffer.resize(READ_SIZE, 0);
            }
        }
        deframer.break_off().map_or(chunk_number, |chunk| send(&*tasks.context, peer, chunk))
    }

    async fn accept(self: &Arc<Self>, bound: &Bound, tasks: &AsyncSourceContext) -> Result<(), String> {
        let listener = bound.listener()?;
        let (reading, mut all_read) = tokio::sync::mpsc::channel::<()>(1);
        let serve_connection = move |stream, peer| {
            let endpoint = self.clone();
            let tasks = tasks.clone();
            let reading = reading.clone();
            async move { endpoint.serve_connection(stream, peer, tasks, reading).await }
        };
        let open = accept_each(&listener, tasks.stopped(), serve_connection).await;
        all_read.recv().await;
        tasks.context.end();
        tokio::select! { _ = open.join_all() => Ok(()), () = until_stop(|| tasks.context.may_commit()) => Ok(()) }
    }

    async fn receive(&self, shared: &Arc<UdpSocket>, tasks: &AsyncSourceContext) -> std::io::Result<()> {
        note_listener(shared);
        let socket = tokio::net::UdpSocket::from_std(shared.try_clone()?)?;
        let mut buffer = vec![0; READ_SIZE];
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
                .push(&buffer[..read], true, |chunk| _ = send(&*tasks.context, &peer, chunk));
            last = Some((from, peer));
        }
        Ok(())
    }
}

impl Source for SocketSource {
    fn reserve(&self) -> Result<(), String> {
        self.0.listen_socket.open().map(drop)
    }

    fn run(&self, context: &Arc<dyn SourceContext>) -> Result<(), ConnectorError> {
        let bound = self.0.listen_socket.open()?;
        let tasks = AsyncSourceContext::new(context);
        context.caught_up();
        block_on(async {
            match bound {
                Bound::Udp(socket) => {
                    self.0.receive(socket, &tasks).await.map_err(|error| format!("cannot receive: {error}"))
                }
                _ => self.0.accept(bound, &tasks).await,
            }
        })
        .map_err(ConnectorError::Temporary)
    }
}
