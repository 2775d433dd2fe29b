//! `multiline` for datagrams: joins the lines of each peer across its datagrams.

use std::sync::Arc;
use std::time::{Duration, Instant};

use indexmap::IndexMap;

use super::budget::MAX_UNFINISHED_SIZE;
use super::config::{SourceConfig, send};
use super::deframer::Deframer;
use headgate_data::codec::Input;
use headgate_model::node::SourceContext;

const MAX_PEERS: usize = 4_096;

/// Call `sweep` before each wait for a datagram, and `finish` at the end.
pub(super) struct Joiner<'a> {
    config: &'a SourceConfig,
    quiet_after: Duration,
    context: &'a dyn SourceContext,
    /// The peers whose last event may continue, in the order in which they came.
    peers: IndexMap<Arc<str>, Peer<'a>>,
    /// The bytes that all of them hold.
    held: usize,
    /// The zero of a clock that stands still while the pipeline is full, since further lines may then be queued.
    clock_start: Instant,
    last_sweep: Duration,
}

struct Peer<'a> {
    deframer: Deframer<'a>,
    last_heard: Duration,
}

impl Peer<'_> {
    /// Sends the peer's last event, and returns the bytes that this frees.
    fn finish(&mut self, name: &Arc<str>, context: &dyn SourceContext) -> usize {
        let held = self.deframer.unframed().len();
        self.deframer.cut(Input::Ended, |chunk| _ = send(context, name, chunk));
        held
    }
}

impl<'a> Joiner<'a> {
    pub fn new(config: &'a SourceConfig, quiet_after: Duration, context: &'a dyn SourceContext) -> Joiner<'a> {
        Joiner {
            config,
            quiet_after,
            context,
            peers: IndexMap::new(),
            held: 0,
            clock_start: Instant::now(),
            last_sweep: Duration::ZERO,
        }
    }

    pub fn push(&mut self, name: &Arc<str>, datagram: &[u8]) {
        let now = self.clock_start.elapsed();
        let new_peer = || Peer { deframer: self.config.deframer(), last_heard: now };
        let peer = self.peers.entry(name.clone()).or_insert_with(new_peer);
        peer.last_heard = now;
        self.held -= peer.deframer.unframed().len();
        peer.deframer.push(datagram);
        peer.deframer.end_line();
        peer.deframer.cut(Input::Open, |chunk| _ = send(self.context, name, chunk));
        self.held += peer.deframer.unframed().len();
        // Sending an event early may split it, but loses no line.
        while self.peers.len() > MAX_PEERS || self.held > MAX_UNFINISHED_SIZE {
            self.finish_oldest(self.peers.len().div_ceil(8));
        }
    }

    /// Sends the events of the peers that have gone quiet. `paused` is how long the source has just waited for room.
    /// Returns the time until the next sweep, if one is needed.
    pub fn sweep(&mut self, paused: Duration) -> Option<Duration> {
        self.clock_start += paused;
        let now = self.clock_start.elapsed();
        // A sweep visits every peer, so it is not done for each datagram.
        let interval = (self.quiet_after / 8).max(Duration::from_millis(1));
        if now.saturating_sub(self.last_sweep) >= interval {
            self.last_sweep = now;
            self.peers.retain(|name, peer| {
                let is_quiet = now.saturating_sub(peer.last_heard) >= self.quiet_after;
                if is_quiet {
                    self.held -= peer.finish(name, self.context);
                }
                !is_quiet
            });
        }
        (!self.peers.is_empty()).then(|| interval.saturating_sub(now.saturating_sub(self.last_sweep)))
    }

    pub fn finish(mut self) {
        self.finish_oldest(self.peers.len());
    }

    fn finish_oldest(&mut self, count: usize) {
        for (name, mut peer) in self.peers.drain(..count) {
            self.held -= peer.finish(&name, self.context);
        }
    }
}
