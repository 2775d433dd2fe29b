//! Addresses and listening sockets. A socket outlives the node that bound it if its successor wants the same address.

use std::any::Any;
use std::net::{SocketAddr, ToSocketAddrs};
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::os::unix::net::{UnixDatagram, UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::{fmt, io, net};

use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite};

static IN_USE: Mutex<Vec<(Address, Weak<Bound>)>> = Mutex::new(Vec::new());
static UNIX_PEERS: AtomicU64 = AtomicU64::new(1);

#[derive(Clone, PartialEq)]
pub enum Address {
    Tcp(String),
    Udp(String),
    Unix(PathBuf),
    UnixDatagram(PathBuf),
}

impl Address {
    /// Without a scheme it is TCP.
    pub fn parse(text: &str, folder: &Path) -> Result<Address, String> {
        let (scheme, rest) = text.split_once("://").unwrap_or(("tcp", text));
        let has_port =
            rest.rsplit_once(':').is_some_and(|(host, port)| !host.is_empty() && port.parse::<u16>().is_ok());
        match scheme {
            "unix" if !rest.is_empty() => Ok(Address::Unix(folder.join(rest))),
            "unixgram" if !rest.is_empty() => Ok(Address::UnixDatagram(folder.join(rest))),
            "tcp" if has_port => Ok(Address::Tcp(rest.into())),
            "udp" if has_port => Ok(Address::Udp(rest.into())),
            "tcp" | "udp" => Err("expected a host and a port, such as 127.0.0.1:9000".into()),
            _ => Err("expected tcp://HOST:PORT, udp://HOST:PORT, unix://PATH or unixgram://PATH".into()),
        }
    }

    pub(crate) fn has_datagrams(&self) -> bool {
        matches!(self, Address::Udp(_) | Address::UnixDatagram(_))
    }

    /// Whether some address that the name resolves to is `alike` the socket's.
    fn leads_to(&self, bound: &Bound, alike: impl Fn(&SocketAddr, &SocketAddr) -> bool) -> bool {
        let (name, own) = match (self, bound) {
            (Address::Tcp(name), Bound::Tcp(socket)) => (name, socket.local_addr()),
            (Address::Udp(name), Bound::Udp(socket)) => (name, socket.local_addr()),
            _ => return false,
        };
        own.is_ok_and(|own| name.to_socket_addrs().into_iter().flatten().any(|found| alike(&found, &own)))
    }

    pub fn bind(&self) -> Result<Arc<Bound>, String> {
        let mut in_use = IN_USE.lock();
        in_use.retain(|(_, bound)| bound.strong_count() > 0);
        let live = || in_use.iter().filter_map(|(address, bound)| Some((address, bound.upgrade()?)));
        if let Some((_, bound)) =
            live().find(|(address, bound)| *address == self || self.leads_to(bound, SocketAddr::eq))
        {
            return Ok(bound);
        }
        let refusal = |error| match live().find(|(_, bound)| self.leads_to(bound, |a, b| a.port() == b.port())) {
            Some((other, _)) => {
                format!(
                    "cannot listen on {self} while this daemon listens on {other}; restart the daemon to change \
                    the address"
                )
            }
            None => format!("cannot listen on {self}: {error}"),
        };
        let bound = Arc::new(Bound::new(self).map_err(refusal)?);
        in_use.push((self.clone(), Arc::downgrade(&bound)));
        Ok(bound)
    }
}

impl fmt::Display for Address {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Address::Tcp(address) => write!(out, "tcp://{address}"),
            Address::Udp(address) => write!(out, "udp://{address}"),
            Address::Unix(path) => write!(out, "unix://{}", path.display()),
            Address::UnixDatagram(path) => write!(out, "unixgram://{}", path.display()),
        }
    }
}

pub enum Bound {
    Tcp(net::TcpListener),
    Udp(Arc<net::UdpSocket>),
    Unix(UnixListener, SocketFile),
    UnixDatagram(UnixDatagram, SocketFile),
}

/// The file of a Unix socket. Dropping this removes the file, unless another has taken its name.
pub struct SocketFile {
    path: PathBuf,
    inode: u64,
}

impl SocketFile {
    fn bind<'a, S>(path: &'a Path, bind: impl FnOnce(&'a Path) -> io::Result<S>) -> io::Result<(S, SocketFile)> {
        let is_socket = path.symlink_metadata().is_ok_and(|about| about.file_type().is_socket());
        // A process that was killed leaves its file behind. A live datagram socket gives another error.
        if is_socket && UnixStream::connect(path).is_err_and(|error| error.kind() == io::ErrorKind::ConnectionRefused) {
            std::fs::remove_file(path)?;
        }
        let socket = bind(path)?;
        Ok((socket, SocketFile { path: path.into(), inode: path.metadata()?.ino() }))
    }
}

impl Drop for SocketFile {
    fn drop(&mut self) {
        if self.path.metadata().is_ok_and(|about| about.ino() == self.inode) {
            let _ = std::fs::remove_file(&self.path);
        }
    }
}

impl Bound {
    pub fn new(address: &Address) -> io::Result<Bound> {
        Ok(match address {
            Address::Tcp(address) => Bound::Tcp(net::TcpListener::bind(address)?),
            Address::Udp(address) => {
                let socket = net::UdpSocket::bind(address)?;
                // UDP has no backpressure, so only this buffer absorbs a burst. The system may grant less.
                let _ = rustix::net::sockopt::set_socket_recv_buffer_size(&socket, 8 << 20);
                socket.set_nonblocking(true)?;
                Bound::Udp(Arc::new(socket))
            }
            Address::Unix(path) => {
                let (socket, file) = SocketFile::bind(path, UnixListener::bind)?;
                Bound::Unix(socket, file)
            }
            Address::UnixDatagram(path) => {
                let (socket, file) = SocketFile::bind(path, UnixDatagram::bind)?;
                socket.set_nonblocking(true)?;
                Bound::UnixDatagram(socket, file)
            }
        })
    }

    /// A listener that is registered with the Tokio runtime of the calling task.
    pub fn listener(&self) -> Result<Listener, String> {
        let listener = || match self {
            Bound::Tcp(socket) => {
                socket.set_nonblocking(true)?;
                tokio::net::TcpListener::from_std(socket.try_clone()?).map(Listener::Tcp)
            }
            Bound::Unix(socket, ..) => {
                socket.set_nonblocking(true)?;
                tokio::net::UnixListener::from_std(socket.try_clone()?).map(Listener::Unix)
            }
            Bound::Udp(_) | Bound::UnixDatagram(..) => Err(io::Error::other("datagrams have no connections")),
        };
        listener().map_err(|error| format!("cannot accept connections: {error}"))
    }
}

pub trait Duplex: Any + AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: Any + AsyncRead + AsyncWrite + Send + Unpin> Duplex for T {}

pub type Stream = Box<dyn Duplex>;

/// The id of the user at the other end of a Unix socket, as the kernel knows it.
pub fn peer_user(stream: &Stream) -> Option<u32> {
    let stream: &dyn Any = &**stream;
    Some(stream.downcast_ref::<tokio::net::UnixStream>()?.peer_cred().ok()?.uid())
}

pub enum Listener {
    Tcp(tokio::net::TcpListener),
    Unix(tokio::net::UnixListener),
}

impl Listener {
    /// A connection and its peer. Unix peers have no address, so they are numbered.
    pub async fn accept(&self) -> io::Result<(Stream, Arc<str>)> {
        match self {
            Listener::Tcp(listener) => {
                let (stream, peer) = listener.accept().await?;
                let _ = stream.set_nodelay(true);
                let _ = rustix::net::sockopt::set_socket_keepalive(&stream, true);
                Ok((Box::new(stream), peer.to_string().into()))
            }
            Listener::Unix(listener) => {
                let stream = Box::new(listener.accept().await?.0);
                Ok((stream, format!("unix:{}-{}", std::process::id(), UNIX_PEERS.fetch_add(1, Relaxed)).into()))
            }
        }
    }
}
