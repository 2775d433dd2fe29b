//! The socket source on UDP and Unix datagrams.

use std::io;
use std::net::{SocketAddr, UdpSocket};
use std::os::unix::net::{self as unix, UnixDatagram};
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::config::{SourceConfig, send};
use super::joiner::Joiner;
use super::peers::{UNIX_DATAGRAM_PEER, note_datagram, note_listener};
use crate::net::AsyncSourceContext;
use headgate_data::codec::{Chunk, Input};

const UDP_BUFFER_SIZE: usize = 64 << 10;
/// A Unix datagram may be as large as its sender's socket buffer, up to about 4 MiB on Linux with pages of 4 KiB.
const UNIX_BUFFER_SIZE: usize = 8 << 20;
/// After a stop, this many datagrams at most are still taken from the system's queue.
const LAST_READS: usize = 65_536;

/// A bound socket, and a copy of it that is registered with Tokio.
pub(super) enum DatagramSocket<'a> {
    Udp(&'a Arc<UdpSocket>, tokio::net::UdpSocket),
    Unix(&'a UnixDatagram, tokio::net::UnixDatagram),
}

enum Sender {
    Udp(SocketAddr),
    Unix(unix::SocketAddr),
}

impl Sender {
    fn is_same(&self, other: &Sender) -> bool {
        match (self, other) {
            (Sender::Udp(one), Sender::Udp(other)) => one == other,
            (Sender::Unix(one), Sender::Unix(other)) => one.as_pathname() == other.as_pathname(),
            _ => false,
        }
    }

    /// Most Unix senders bind no path, and cannot be told apart.
    fn name(&self) -> Arc<str> {
        match self {
            Sender::Udp(address) => address.to_string().into(),
            Sender::Unix(address) => {
                format!("{UNIX_DATAGRAM_PEER}{}", address.as_pathname().unwrap_or("".as_ref()).display()).into()
            }
        }
    }
}

impl<'a> DatagramSocket<'a> {
    pub fn udp(bound: &'a Arc<UdpSocket>) -> io::Result<DatagramSocket<'a>> {
        note_listener(bound);
        Ok(DatagramSocket::Udp(bound, tokio::net::UdpSocket::from_std(bound.try_clone()?)?))
    }

    pub fn unix(bound: &'a UnixDatagram) -> io::Result<DatagramSocket<'a>> {
        Ok(DatagramSocket::Unix(bound, tokio::net::UnixDatagram::from_std(bound.try_clone()?)?))
    }

    async fn next(&self, buffer: &mut [u8]) -> io::Result<(usize, Sender)> {
        match self {
            DatagramSocket::Udp(_, socket) => {
                socket.recv_from(buffer).await.map(|(read, from)| (read, Sender::Udp(from)))
            }
            DatagramSocket::Unix(_, socket) => {
                socket.recv_from(buffer).await.map(|(read, from)| (read, Sender::Unix(from.into())))
            }
        }
    }

    /// Asks the system itself, since Tokio may not have noticed the last datagrams before a stop.
    fn next_queued(&self, buffer: &mut [u8]) -> Option<(usize, Sender)> {
        match self {
            DatagramSocket::Udp(bound, _) => bound.recv_from(buffer).ok().map(|(read, from)| (read, Sender::Udp(from))),
            DatagramSocket::Unix(bound, _) => {
                bound.recv_from(buffer).ok().map(|(read, from)| (read, Sender::Unix(from)))
            }
        }
    }

    pub async fn receive(&self, config: &SourceConfig, tasks: &AsyncSourceContext) -> io::Result<()> {
        let mut joiner = config.quiet_after.map(|quiet_after| Joiner::new(config, quiet_after, &*tasks.context));
        let received = self.receive_until_stop(config, tasks, &mut joiner).await;
        if let Some(joiner) = joiner {
            joiner.finish();
        }
        received
    }

    async fn receive_until_stop(
        &self,
        config: &SourceConfig,
        tasks: &AsyncSourceContext,
        joiner: &mut Option<Joiner<'_>>,
    ) -> io::Result<()> {
        let context = &*tasks.context;
        let mut buffer =
            vec![0; if matches!(self, DatagramSocket::Udp(..)) { UDP_BUFFER_SIZE } else { UNIX_BUFFER_SIZE }];
        let mut last: Option<(Sender, Arc<str>)> = None;
        let mut last_reads = 0..LAST_READS;
        loop {
            let began = joiner.is_some().then(Instant::now);
            if !tasks.room().await && last_reads.next().is_none() {
                return Ok(());
            }
            let next_sweep = joiner.as_mut().and_then(|joiner| joiner.sweep(began?.elapsed()));
            let (read, from) = tokio::select! {
                biased;
                received = self.next(&mut buffer) => received?,
                () = tasks.stopped() => match self.next_queued(&mut buffer) {
                    Some(received) => received,
                    None => return Ok(()),
                },
                () = async { tokio::time::sleep(next_sweep.unwrap_or(Duration::ZERO)).await }, if next_sweep.is_some() => continue,
            };
            let peer =
                last.take().filter(|(known, _)| known.is_same(&from)).map_or_else(|| from.name(), |(_, peer)| peer);
            if let DatagramSocket::Udp(bound, _) = self {
                note_datagram(&peer, bound);
            }
            if read == buffer.len() {
                let mut chunk = Chunk::default();
                chunk.refuse(
                    0,
                    &buffer[..1_024],
                    format!("a datagram must be smaller than {read} bytes; only its start is shown"),
                );
                send(context, &peer, chunk);
            } else if let Some(joiner) = joiner {
                joiner.push(&peer, &buffer[..read]);
            } else {
                let mut deframer = config.deframer();
                deframer.push(&buffer[..read]);
                deframer.cut(Input::Ended, |chunk| _ = send(context, &peer, chunk));
            }
            last = Some((from, peer));
        }
    }
}
