//! Listens on a socket. Its senders get no acknowledgement, so what it reads cannot be read again.

use std::sync::Arc;

use schemars::JsonSchema;
use serde::Deserialize;

use super::config::SourceConfig;
use super::connection;
use super::datagrams::DatagramSocket;
use super::framing::Framing;
use crate::multiline::MultilineOptions;
use crate::net::{AsyncSourceContext, Bound, ListenSocket, TlsOptions, block_on};
use headgate_data::codec::Decoding;
use headgate_model::node::{
    ConnectorError, Context, DecodingOptions, Invalid, NodeShape, Options, Runnable, Source, SourceContext,
};

/// Takes events from TCP or Unix connections, or from UDP or Unix datagrams.
#[derive(Deserialize, JsonSchema)]
pub struct SourceOptions {
    /// `tcp://HOST:PORT`, `udp://HOST:PORT`, `unix://PATH` or `unixgram://PATH`.
    #[schemars(extend("x-fixed" = true))]
    listen: String,
    /// How messages are separated. `newline`: one on each line. `message`: one in each datagram or connection.
    /// `length`: each follows its length as four big-endian bytes. `octet_count`: each follows its length in digits and
    /// a space, as in syslog.
    framing: Option<Framing>,
    multiline: Option<MultilineOptions>,
    tls: Option<TlsOptions>,
    #[serde(flatten)]
    decoding: DecodingOptions,
}

impl Options for SourceOptions {
    fn shape(options: &serde_json::Value) -> Result<NodeShape, Invalid> {
        Ok(NodeShape { is_irreplaceable: true, ..ListenSocket::shape(options) })
    }

    fn prepare(self, context: &Context) -> Result<Runnable, Invalid> {
        let listen_socket = ListenSocket::new(&self.listen, self.tls, context)?;
        let mut decoding = self.decoding.build(context)?;
        let framing = Framing::choose(self.framing, decoding.codec)?;
        if self.multiline.is_some() && framing != Framing::Newline {
            return Err(Invalid::new("multiline", "applies only with `framing: newline`"));
        }
        let quiet_after = self.multiline.map(|multiline| multiline.apply(&mut decoding)).transpose()?;
        let config = SourceConfig { listen_socket, framing, decoding, quiet_after };
        Ok(Runnable::Source(Arc::new(SocketSource(Arc::new(config)))))
    }
}

struct SocketSource(Arc<SourceConfig>);

impl Source for SocketSource {
    fn decoding(&self) -> Option<&Decoding> {
        Some(&self.0.decoding)
    }

    fn reserve(&self) -> Result<(), String> {
        self.0.listen_socket.open().map(drop)
    }

    fn check_files(&self) -> Result<(), String> {
        self.0.listen_socket.load_tls()
    }

    fn run(&self, context: &Arc<dyn SourceContext>) -> Result<(), ConnectorError> {
        let bound = self.0.listen_socket.open()?;
        let tasks = AsyncSourceContext::new(context);
        context.caught_up();
        block_on(async {
            let socket = match bound {
                Bound::Tcp(_) | Bound::Unix(..) => return connection::accept(&self.0, bound, &tasks).await,
                Bound::Udp(socket) => DatagramSocket::udp(socket),
                Bound::UnixDatagram(socket, _) => DatagramSocket::unix(socket),
            };
            let cannot_receive = |error| format!("cannot receive: {error}");
            socket.map_err(cannot_receive)?.receive(&self.0, &tasks).await.map_err(cannot_receive)
        })
        .map_err(ConnectorError::Temporary)
    }
}
