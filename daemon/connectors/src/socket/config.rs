//! The checked options of a socket source.

use std::sync::Arc;
use std::time::Duration;

use super::deframer::Deframer;
use super::framing::Framing;
use crate::net::ListenSocket;
use headgate_data::codec::{Chunk, Decoding};
use headgate_model::node::{ChunkNumber, SourceContext};

pub(super) struct SourceConfig {
    pub listen_socket: ListenSocket,
    pub framing: Framing,
    pub decoding: Decoding,
    /// With `multiline`: the silence after which a peer's last event is whole.
    pub quiet_after: Option<Duration>,
}

impl SourceConfig {
    pub fn deframer(&self) -> Deframer<'_> {
        Deframer::new(self.framing, &self.decoding)
    }
}

pub(super) fn send(context: &dyn SourceContext, peer: &Arc<str>, mut chunk: Chunk) -> ChunkNumber {
    chunk.provenance.peer = Some(peer.clone());
    context.send(chunk, Vec::new())
}
