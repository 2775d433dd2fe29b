//! The address that a source listens on, and its TLS.

use std::sync::{Arc, OnceLock};

use super::tls::{HandshakeError, Resumption};
use super::{Address, Bound, ServerTls, Stream, TlsOptions, note_error};
use headgate_model::node::{Context, Invalid, NodeShape, Stats};

pub struct ListenSocket {
    pub address: Address,
    tls: Option<ServerTls>,
    bound: OnceLock<Arc<Bound>>,
}

impl ListenSocket {
    /// The shape of an endless source with a `listen` option.
    pub fn shape(options: &serde_json::Value) -> NodeShape {
        let address = options["listen"].as_str().and_then(|text| Address::parse(text, "".as_ref()).ok());
        NodeShape { claim: address.map(|address| format!("the address {address}")), ..NodeShape::source(false) }
    }

    pub fn new(listen: &str, tls: Option<TlsOptions>, context: &Context) -> Result<ListenSocket, Invalid> {
        let address = Address::parse(listen, context.folder).map_err(|why| Invalid::new("listen", why))?;
        if tls.is_some() && address.has_datagrams() {
            return Err(Invalid::new("tls", "does not apply to datagrams"));
        }
        Ok(ListenSocket { address, tls: tls.map(|tls| tls.server(context)).transpose()?, bound: OnceLock::new() })
    }

    /// Lets TLS clients choose HTTP/2.
    pub fn offer_http2(&mut self) {
        if let Some(tls) = &mut self.tls {
            tls.offer_http2();
        }
    }

    pub fn has_tls(&self) -> bool {
        self.tls.is_some()
    }

    pub fn load_tls(&self) -> Result<(), String> {
        self.tls.as_ref().map_or(Ok(()), |tls| tls.acceptor().map(drop))
    }

    /// Binds the address, and keeps it for as long as this `ListenSocket` exists.
    pub fn open(&self) -> Result<&Bound, String> {
        self.load_tls()?;
        let bound = self.address.bind()?;
        Ok(self.bound.get_or_init(|| bound))
    }

    /// The connection after its handshake, if there is one to make.
    pub async fn handshake(&self, stream: Stream, resumption: Resumption, peer: &str, stats: &Stats) -> Option<Stream> {
        let Some(tls) = &self.tls else { return Some(stream) };
        match tls.accept(stream, resumption).await {
            Ok(stream) => {
                stats.clear_error();
                return Some(stream);
            }
            Err(HandshakeError::Probe) => {}
            Err(HandshakeError::Protocol(why)) => note_error(stats, &format!("turned away {peer}: {why}")),
            Err(HandshakeError::Certificate(why)) => stats.report_error(format!("turned away {peer}: {why}")),
        }
        None
    }
}
