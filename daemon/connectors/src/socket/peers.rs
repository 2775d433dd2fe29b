//! The route back to whoever sent an event, for a sink with `to: "%peer"`.

use std::collections::BTreeMap;
use std::net::UdpSocket;
use std::sync::{Arc, LazyLock, Weak};

use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot};

/// Datagram peers never disconnect, so those that have been silent longest are forgotten.
const MAX_DATAGRAM_PEERS: usize = 65_536;

/// How the `%peer` of a Unix datagram starts.
pub(super) const UNIX_DATAGRAM_PEER: &str = "unixgram:";

/// Bytes for a connection, and where to say that they were written.
pub(super) type Reply = (Vec<u8>, oneshot::Sender<()>);

static CONNECTIONS: Mutex<BTreeMap<Arc<str>, mpsc::Sender<Reply>>> = Mutex::new(BTreeMap::new());
/// The recent generation and the one before.
static DATAGRAM_PEERS: Mutex<[BTreeMap<Arc<str>, Weak<UdpSocket>>; 2]> = Mutex::new([BTreeMap::new(), BTreeMap::new()]);

static LISTENERS: Mutex<Vec<Weak<UdpSocket>>> = Mutex::new(Vec::new());

/// Each sink that replies holds a clone.
static REPLYING: LazyLock<Arc<()>> = LazyLock::new(Arc::default);

pub(super) fn start_replying() -> Arc<()> {
    REPLYING.clone()
}

pub(super) fn is_any_replying() -> bool {
    Arc::strong_count(&REPLYING) > 1
}

pub(super) enum Route {
    Connection(mpsc::Sender<Reply>),
    Datagram(Arc<UdpSocket>),
}

pub(super) fn route_to(peer: &str) -> Option<Route> {
    let datagram = || DATAGRAM_PEERS.lock().iter().find_map(|known| known.get(peer)?.upgrade()).map(Route::Datagram);
    CONNECTIONS.lock().get(peer).cloned().map(Route::Connection).or_else(datagram)
}

pub(super) fn note_listener(socket: &Arc<UdpSocket>) {
    let mut listeners = LISTENERS.lock();
    listeners.retain(|known| known.upgrade().is_some_and(|known| !Arc::ptr_eq(&known, socket)));
    listeners.push(Arc::downgrade(socket));
}

/// The route to a peer that has sent nothing yet. Its reply then comes to the source.
pub(super) fn only_listener() -> Result<Route, String> {
    match &LISTENERS.lock().iter().filter_map(Weak::upgrade).collect::<Vec<_>>()[..] {
        [only] => Ok(Route::Datagram(only.clone())),
        all => Err(format!(
            "a reply to a `%peer` with `udp://` needs the daemon to have exactly one UDP source to send \
                from, but it has {}",
            all.len()
        )),
    }
}

pub(super) fn note_datagram(peer: &Arc<str>, socket: &Arc<UdpSocket>) {
    let [recent, earlier] = &mut *DATAGRAM_PEERS.lock();
    if recent.len() >= MAX_DATAGRAM_PEERS {
        *earlier = std::mem::take(recent);
    }
    recent.insert(peer.clone(), Arc::downgrade(socket));
}

/// A connection can be replied to for as long as this exists.
pub(super) struct PeerRegistration {
    peer: Arc<str>,
    pub replies: mpsc::Receiver<Reply>,
}

impl PeerRegistration {
    pub fn new(peer: &Arc<str>) -> PeerRegistration {
        let (sender, replies) = mpsc::channel(1);
        CONNECTIONS.lock().insert(peer.clone(), sender);
        PeerRegistration { peer: peer.clone(), replies }
    }
}

impl Drop for PeerRegistration {
    fn drop(&mut self) {
        self.replies.close();
        let mut connections = CONNECTIONS.lock();
        // The peer may have come back from the same port by now.
        if connections.get(&self.peer).is_some_and(mpsc::Sender::is_closed) {
            connections.remove(&self.peer);
        }
    }
}
