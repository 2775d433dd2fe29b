//! Writes to a socket. A socket acknowledges nothing, so an event is confirmed once the system has taken it.

use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::time::Duration;

use rustix::io::Errno;
use schemars::JsonSchema;
use serde::Deserialize;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpStream, UdpSocket, UnixDatagram, UnixStream};

use super::framing::Framing;
use super::peers::{Route, UNIX_DATAGRAM_PEER, only_listener, route_to, start_replying};
use crate::FLUSH_TIMEOUT;
use crate::net::{Address, ClientTls, Stream, TlsOptions, abort_requested, block_on};
use headgate_data::codec::{Encoder, Encoding};
use headgate_data::event::{Batch, Event};
use headgate_model::node::{
    Ack, ConnectorError, Context, EncodingOptions, Invalid, Options, Runnable, Sink, SinkContext,
};

const PEER: &str = "%peer";
const MAX_DATAGRAM_SIZE: usize = 65_507;
const TOO_LARGE: &str = "the event does not fit in a datagram";
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

/// Sends events over a TCP or Unix connection, or as UDP or Unix datagrams.
#[derive(Deserialize, JsonSchema)]
pub struct SinkOptions {
    /// `tcp://HOST:PORT`, `udp://HOST:PORT`, `unix://PATH`, `unixgram://PATH`, or `%peer` to reply to each event's
    /// sender.
    to: String,
    /// How messages are separated. `newline`: one on each line. `message`: one in each datagram or connection.
    /// `length`: each follows its length as four big-endian bytes. `octet_count`: each follows its length in digits and
    /// a space, as in syslog.
    framing: Option<Framing>,
    tls: Option<TlsOptions>,
    #[serde(flatten)]
    encoding: EncodingOptions,
}

impl Options for SinkOptions {
    fn prepare(self, context: &Context) -> Result<Runnable, Invalid> {
        let address = (self.to != PEER).then(|| Address::parse(&self.to, context.folder));
        let address = address.transpose().map_err(|why| Invalid::new("to", why))?;
        if self.tls.is_some() && !matches!(address, Some(Address::Tcp(_))) {
            return Err(Invalid::new("tls", "needs a tcp:// address; a reply uses the TLS of its connection"));
        }
        let encoding = self.encoding.build(context)?;
        Ok(Runnable::Sink(Arc::new(SocketSink {
            _replying: address.is_none().then(start_replying),
            address,
            framing: Framing::choose(self.framing, encoding.codec)?,
            tls: self.tls.map(|tls| tls.client(context)).transpose()?,
            encoding,
        })))
    }
}

struct SocketSink {
    /// `None` replies to each event's peer.
    address: Option<Address>,
    framing: Framing,
    tls: Option<ClientTls>,
    encoding: Encoding,
    _replying: Option<Arc<()>>,
}

#[derive(Default)]
struct Link {
    connection: Option<(Stream, Encoder)>,
    datagrams: Option<(UdpSocket, std::net::SocketAddr)>,
    unix_datagrams: Option<UnixDatagram>,
    buffer: Vec<u8>,
}

impl SocketSink {
    async fn connect(&self, address: &Address) -> io::Result<Stream> {
        let name = match address {
            Address::Unix(path) | Address::UnixDatagram(path) => return Ok(Box::new(UnixStream::connect(path).await?)),
            Address::Tcp(name) | Address::Udp(name) => name,
        };
        let stream = tokio::time::timeout(CONNECT_TIMEOUT, TcpStream::connect(name)).await??;
        let _ = stream.set_nodelay(true);
        let _ = rustix::net::sockopt::set_socket_keepalive(&stream, true);
        let Some(tls) = &self.tls else { return Ok(Box::new(stream)) };
        let host = name.rsplit_once(':').map_or(name.as_str(), |(host, _)| host).trim_matches(['[', ']']);
        let mut stream = tls.connect(host, Box::new(stream)).await.map_err(io::Error::other)?;
        // In TLS 1.3 a server refuses the client's certificate only after the client's handshake has ended.
        match tokio::time::timeout(Duration::from_millis(200), stream.read(&mut [0])).await {
            Ok(Ok(0) | Err(_)) => Err(io::Error::other(
                "the server closed the connection after the TLS handshake; does it want a client certificate?",
            )),
            _ => Ok(stream),
        }
    }

    /// Encodes an event that is sent by itself: as a datagram, a connection's whole content, or a reply.
    fn encode_single<'a>(&self, event: Event, buffer: &'a mut Vec<u8>) -> Result<&'a [u8], String> {
        buffer.clear();
        self.framing.write(&mut Encoder::new(&self.encoding), event, buffer).map(|()| &buffer[..])
    }

    async fn write_stream(
        &self,
        address: &Address,
        batch: &Batch,
        link: &mut Link,
        context: &dyn SinkContext,
    ) -> io::Result<()> {
        let open = match link.connection.take() {
            Some((mut stream, encoder)) => is_open(&mut stream).await.then_some((stream, encoder)),
            None => None,
        };
        let (stream, encoder) = link.connection.insert(match open {
            Some(open) => open,
            None => (self.connect(address).await?, Encoder::new(&self.encoding)),
        });
        let mut ack = Ack { events: batch.len(), refused: Vec::new() };
        link.buffer.clear();
        for (row, event) in batch.iter().enumerate() {
            if let Err(why) = self.framing.write(encoder, event, &mut link.buffer) {
                ack.refused.push((row, why));
            }
        }
        stream.write_all(&link.buffer).await?;
        context.confirm(ack);
        Ok(())
    }

    /// Sends one event by itself. The inner error refuses the event, and the outer one is a failure of the socket.
    async fn write_single(
        &self,
        address: Option<&Address>,
        event: Event<'_>,
        link: &mut Link,
    ) -> io::Result<Result<(), String>> {
        let bytes = match self.encode_single(event, &mut link.buffer) {
            Ok(bytes) if bytes.len() > MAX_DATAGRAM_SIZE && matches!(address, Some(Address::Udp(_))) => {
                return Ok(Err(TOO_LARGE.into()));
            }
            Ok(bytes) => bytes,
            Err(why) => return Ok(Err(why)),
        };
        match address {
            None => return Ok(reply(event, bytes).await),
            Some(Address::Udp(name)) => {
                let (socket, to) = match &mut link.datagrams {
                    Some(open) => open,
                    closed => {
                        let to = tokio::net::lookup_host(name).await?.next().ok_or(ErrorKind::NotFound)?;
                        closed.insert((UdpSocket::bind(if to.is_ipv4() { "0.0.0.0:0" } else { "[::]:0" }).await?, to))
                    }
                };
                socket.send_to(bytes, *to).await?;
            }
            Some(Address::UnixDatagram(path)) => {
                let socket = match &mut link.unix_datagrams {
                    Some(open) => open,
                    closed => {
                        // Only a connected socket is woken when the receiver's queue has room again.
                        let socket = UnixDatagram::unbound()?;
                        socket.connect(path)?;
                        closed.insert(socket)
                    }
                };
                match socket.send(bytes).await {
                    Err(error) if Errno::from_io_error(&error) == Some(Errno::MSGSIZE) => {
                        return Ok(Err(TOO_LARGE.into()));
                    }
                    sent => sent?,
                };
            }
            Some(address) => {
                let mut stream = self.connect(address).await?;
                stream.write_all(bytes).await?;
                stream.shutdown().await?;
            }
        }
        Ok(Ok(()))
    }

    async fn write(&self, batch: &Batch, link: &mut Link, context: &dyn SinkContext) -> io::Result<()> {
        self.encoding.prepare(std::slice::from_ref(batch));
        if let Some(address @ (Address::Tcp(_) | Address::Unix(_))) = &self.address
            && self.framing != Framing::Message
        {
            return self.write_stream(address, batch, link, context).await;
        }
        // What was sent before a failure or a stop is confirmed, so that it is not sent again.
        let mut sent = AckGuard(Ack::default(), context);
        for (row, event) in batch.iter().enumerate() {
            let outcome = self.write_single(self.address.as_ref(), event, link).await?;
            if let Err(why) = outcome {
                sent.0.refused.push((row, why));
            }
            sent.0.events += 1;
        }
        Ok(())
    }
}

/// Confirms the events counted so far when it is dropped.
struct AckGuard<'a>(Ack, &'a dyn SinkContext);

impl Drop for AckGuard<'_> {
    fn drop(&mut self) {
        if self.0.events > 0 {
            self.1.confirm(std::mem::take(&mut self.0));
        }
    }
}

/// The first write to a connection that the other end has closed would succeed, and be lost.
async fn is_open(stream: &mut Stream) -> bool {
    tokio::task::yield_now().await;
    let mut ignored = [0; 4_096];
    for _ in 0..1_024 {
        tokio::select! {
            biased;
            read = stream.read(&mut ignored) => if !matches!(read, Ok(1..)) { return false },
            () = async {} => break,
        }
    }
    true
}

async fn reply(event: Event<'_>, bytes: &[u8]) -> Result<(), String> {
    let peer = &*event.peer().ok_or("the event has no `%peer` to reply to")?;
    if peer.starts_with(UNIX_DATAGRAM_PEER) {
        return Err("a `unixgram://` source cannot carry replies".into());
    }
    let gone = || format!("the peer {peer} has gone");
    let (route, peer) = match peer.strip_prefix("udp://") {
        Some(address) if address.parse::<std::net::SocketAddr>().is_err() => {
            return Err(format!("`%peer` must be udp://IP:PORT, found {peer}"));
        }
        Some(address) => (only_listener()?, address),
        None => (route_to(peer).ok_or_else(gone)?, peer),
    };
    match route {
        Route::Datagram(socket) => loop {
            match socket.send_to(bytes, peer) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => {
                    tokio::time::sleep(Duration::from_millis(1)).await
                }
                sent => return sent.map(drop).map_err(|error| format!("cannot reply to {peer}: {error}")),
            }
        },
        Route::Connection(replies) => {
            let (written, outcome) = tokio::sync::oneshot::channel();
            replies.send((bytes.to_vec(), written)).await.map_err(|_| gone())?;
            outcome.await.map_err(|_| gone())
        }
    }
}

impl Sink for SocketSink {
    fn reserve(&self) -> Result<(), String> {
        if let Some(tls) = &self.tls {
            tls.connector()?;
        }
        Ok(())
    }

    fn check_files(&self) -> Result<(), String> {
        self.reserve()
    }

    fn run(&self, context: &dyn SinkContext) -> Result<(), ConnectorError> {
        block_on(async {
            let mut link = Link::default();
            while let Some(batch) = context.wait() {
                let written = tokio::select! {
                    written = self.write(&batch, &mut link, context) => written,
                    () = abort_requested(context) => break,
                };
                written.map_err(|error| {
                    format!("cannot send to {}: {error}", self.address.as_ref().map_or(PEER.into(), Address::to_string))
                })?;
            }
            if let Some((mut stream, _)) = link.connection {
                // Closing with input unread would reset the connection, and lose the data in flight.
                is_open(&mut stream).await;
                let _ = tokio::time::timeout(FLUSH_TIMEOUT, stream.shutdown()).await;
            }
            Ok(())
        })
        .map_err(ConnectorError::Temporary)
    }
}
