//! The address that a source listens on, and its TLS.

use std::sync::{Arc, OnceLock};

use super::{Address, Bound, ServerTls, Stream, TlsOptions};
use crate::node::{Context, Invalid, Outline, Stats};

pub(crate) struct Door {
    pub address: Address,
    tls: Option<ServerTls>,
    bound: OnceLock<Arc<Bound>>,
}

impl Door {
    /// The outline of an endless source with a `listen` option.
    pub fn outline(options: &serde_json::Value) -> Outline {
        let address = options["listen"].as_str().and_then(|text| Address::parse(text, "".as_ref()).ok());
        Outline { claim: address.map(|address| format!("the address {address}")), ..Outline::source(false) }
    }

    pub fn new(listen: &str, tls: Option<TlsOptions>, context: &Context) -> Result<Door, Invalid> {
        let address = Address::parse(listen, context.folder).map_err(|why| Invalid::new("listen", why))?;
        if tls.is_some() && matches!(address, Address::Udp(_)) {
            return Err(Invalid::new("tls", "does not apply to UDP"));
        }
        Ok(Door { address, tls: tls.map(|tls| tls.server(context)).transpose()?, bound: OnceLock::new() })
    }

    pub fn has_tls(&self) -> bool {
        self.tls.is_some()
    }

    /// Binds the address, and keeps it for as long as the door exists.
    pub fn open(&self) -> Result<&Bound, String> {
        self.tls.iter().try_for_each(|tls| tls.acceptor().map(drop))?;
        let bound = self.address.bind()?;
        Ok(self.bound.get_or_init(|| bound))
    }

    /// The connection after its handshake, if there is one to make.
    pub async fn admit(&self, stream: Stream, peer: &str, stats: &Stats) -> Option<Stream> {
        let Some(tls) = &self.tls else { return Some(stream) };
        let admitted = tls.accept(stream).await;
        admitted.inspect(|_| stats.untroubled()).map_err(|why| stats.trouble(format!("turned away {peer}: {why}"))).ok()
    }
}
