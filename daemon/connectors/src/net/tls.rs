//! TLS for both ends. Certificates are read when they are used, not when options are checked, so renewals take effect.

use std::path::{Path, PathBuf};
use std::pin::Pin;
use std::time::{Duration, SystemTime};

use openssl::error::ErrorStack;
use openssl::pkey::{PKey, Private};
use openssl::ssl::{
    AlpnError, Ssl, SslAcceptor, SslConnector, SslContextBuilder, SslMethod, SslOptions, SslVerifyMode,
    select_next_proto,
};
use openssl::x509::X509;
use openssl::x509::store::{X509Store, X509StoreBuilder};
use openssl::x509::verify::X509VerifyFlags;
use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::Deserialize;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio_openssl::SslStream;

use super::Stream;
use super::anchors::with_roots;
use headgate_model::node::{Context, FilePath, Invalid};

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// The first byte that a TLS client sends.
const HANDSHAKE_RECORD: u8 = 0x16;
/// The names of both versions of HTTP for ALPN, each after its length.
const HTTP_VERSIONS: &[u8] = b"\x02h2\x08http/1.1";

/// PEM files.
#[derive(Clone, Deserialize, JsonSchema, PartialEq)]
pub struct TlsOptions {
    /// A PEM file of CA certificates. A node that connects trusts only these, and they may be intermediate CAs. A node
    /// that listens sends them along with `cert`.
    ca: Option<FilePath>,
    /// A PEM file with the certificate that Headgate presents, followed by any intermediate certificates.
    cert: Option<FilePath>,
    /// A PEM file with the private key of `cert`.
    key: Option<FilePath>,
    /// For a node that listens: a PEM file of CA certificates. Clients must present a certificate from one of these CAs
    /// (mutual TLS).
    client_ca: Option<FilePath>,
}

struct Identity {
    cert: PathBuf,
    key: PathBuf,
}

#[derive(Default)]
pub struct ClientTls {
    ca: Option<PathBuf>,
    identity: Option<Identity>,
}

pub struct ServerTls {
    identity: Identity,
    ca: Option<PathBuf>,
    client_ca: Option<PathBuf>,
    offers_http2: bool,
    /// The cached acceptor, with the times at which its files were last changed.
    loaded: Mutex<Option<(Vec<Option<SystemTime>>, SslAcceptor)>>,
}

/// Whether a server sends TLS 1.3 session tickets, which follow the handshake.
#[derive(Clone, Copy, PartialEq)]
pub enum Resumption {
    Offered,
    /// For clients that may never read. Closing a socket with unread input resets the connection, which discards what
    /// the client has written but not yet delivered.
    Withheld,
}

/// Why a server got no connection out of a handshake.
pub enum HandshakeError {
    /// The peer sent nothing, as a health check does.
    Probe,
    /// The peer does not speak TLS as the server does, or gave up.
    Protocol(String),
    /// One end does not accept the other's certificate.
    Certificate(String),
}

impl TlsOptions {
    fn identity(&self, folder: &Path) -> Result<Option<Identity>, Invalid> {
        match (&self.cert, &self.key) {
            (Some(cert), Some(key)) => Ok(Some(Identity { cert: folder.join(&cert.0), key: folder.join(&key.0) })),
            (None, None) => Ok(None),
            _ => Err(Invalid::new("tls", "`cert` and `key` go together")),
        }
    }

    pub fn client(self, context: &Context) -> Result<ClientTls, Invalid> {
        if self.client_ca.is_some() {
            return Err(Invalid::new("tls.client_ca", "applies only to a node that listens; a client trusts `ca`"));
        }
        Ok(ClientTls { identity: self.identity(context.folder)?, ca: self.ca.map(|ca| context.path(&ca)) })
    }

    pub fn server(self, context: &Context) -> Result<ServerTls, Invalid> {
        self.server_in(context.folder)
    }

    /// Relative paths start from `folder`.
    pub fn server_in(self, folder: &Path) -> Result<ServerTls, Invalid> {
        let identity =
            self.identity(folder)?.ok_or_else(|| Invalid::new("tls", "a node that listens needs `cert` and `key`"))?;
        let [ca, client_ca] = [self.ca, self.client_ca].map(|path| path.map(|path| folder.join(path.0)));
        Ok(ServerTls { identity, ca, client_ca, offers_http2: false, loaded: Mutex::default() })
    }
}

fn read(path: &Path) -> Result<Vec<u8>, String> {
    std::fs::read(path).map_err(|error| format!("cannot read {}: {error}", path.display()))
}

fn certificates(path: &Path) -> Result<Vec<X509>, String> {
    let found = X509::stack_from_pem(&read(path)?).ok().filter(|found| !found.is_empty());
    found.ok_or_else(|| format!("{} holds no PEM certificate", path.display()))
}

fn authorities(path: &Path) -> Result<X509Store, String> {
    let mut store = X509StoreBuilder::new().map_err(explain)?;
    // Without this flag, only a self-signed certificate can end a chain.
    store.set_flags(X509VerifyFlags::PARTIAL_CHAIN).map_err(explain)?;
    for authority in certificates(path)? {
        store.add_cert(authority).map_err(explain)?;
    }
    Ok(store.build())
}

fn explain(errors: ErrorStack) -> String {
    format!("TLS: {}", errors.errors().iter().filter_map(|error| error.reason()).collect::<Vec<_>>().join(": "))
}

impl Identity {
    fn load(&self) -> Result<(Vec<X509>, PKey<Private>), String> {
        // The empty passphrase keeps OpenSSL from asking on the terminal.
        let key = PKey::private_key_from_pem_passphrase(&read(&self.key)?, b"");
        let key = key.map_err(|_| format!("{} holds no unencrypted PEM key", self.key.display()))?;
        let chain = certificates(&self.cert)?;
        if chain[0].public_key().is_ok_and(|public| public.public_eq(&key)) {
            Ok((chain, key))
        } else {
            Err(format!("{} is not the key of {}", self.key.display(), self.cert.display()))
        }
    }

    fn install(&self, context: &mut SslContextBuilder) -> Result<(), String> {
        let (chain, key) = self.load()?;
        context.set_certificate(&chain[0]).and_then(|()| context.set_private_key(&key)).map_err(explain)?;
        for link in chain.into_iter().skip(1) {
            context.add_extra_chain_cert(link).map_err(explain)?;
        }
        Ok(())
    }
}

async fn run_handshake(ssl: Ssl, stream: Stream, is_server: bool) -> Result<Stream, String> {
    let mut stream = SslStream::new(ssl, stream).map_err(explain)?;
    let handshake =
        async { if is_server { Pin::new(&mut stream).accept().await } else { Pin::new(&mut stream).connect().await } };
    let outcome =
        tokio::time::timeout(HANDSHAKE_TIMEOUT, handshake).await.map_err(|_| "the TLS handshake timed out")?;
    match (outcome, stream.ssl().verify_result()) {
        (Ok(()), _) => Ok(Box::new(stream)),
        (Err(_), verdict) if verdict.as_raw() != 0 => Err(format!("TLS: the certificate is refused: {verdict}")),
        (Err(error), _) => Err(error.ssl_error().cloned().map_or_else(|| format!("TLS: {error}"), explain)),
    }
}

impl ServerTls {
    /// A gRPC client gives up unless the handshake agrees on HTTP/2.
    pub fn offer_http2(&mut self) {
        self.offers_http2 = true;
    }

    pub fn acceptor(&self) -> Result<SslAcceptor, String> {
        let files = [&self.identity.cert, &self.identity.key].into_iter().chain(&self.ca).chain(&self.client_ca);
        let changed: Vec<_> = files.map(|file| file.metadata().and_then(|about| about.modified()).ok()).collect();
        let mut loaded = self.loaded.lock();
        match &*loaded {
            Some((known, acceptor)) if *known == changed => Ok(acceptor.clone()),
            // A renewal replaces the certificate and the key one after the other, so a failed load keeps the old pair.
            _ => match self.load() {
                Ok(acceptor) => Ok(loaded.insert((changed, acceptor)).1.clone()),
                Err(why) => loaded.as_ref().map(|(_, acceptor)| acceptor.clone()).ok_or(why),
            },
        }
    }

    fn load(&self) -> Result<SslAcceptor, String> {
        let mut builder = SslAcceptor::mozilla_intermediate_v5(SslMethod::tls_server()).map_err(explain)?;
        // Many senders close without a `close_notify`. That ends their input, as it would without TLS.
        builder.set_options(SslOptions::IGNORE_UNEXPECTED_EOF);
        self.identity.install(&mut builder)?;
        for link in self.ca.as_deref().map(certificates).transpose()?.unwrap_or_default() {
            builder.add_extra_chain_cert(link).map_err(explain)?;
        }
        if let Some(client_ca) = &self.client_ca {
            builder.set_verify_cert_store(authorities(client_ca)?).map_err(explain)?;
            builder.set_verify(SslVerifyMode::PEER | SslVerifyMode::FAIL_IF_NO_PEER_CERT);
            // Without this, a client that resumes its session is turned away.
            builder.set_session_id_context(b"headgate").map_err(explain)?;
        }
        if self.offers_http2 {
            builder.set_alpn_select_callback(|_, offered| {
                select_next_proto(HTTP_VERSIONS, offered).ok_or(AlpnError::NOACK)
            });
        }
        Ok(builder.build())
    }

    pub async fn accept(&self, stream: Stream, resumption: Resumption) -> Result<Stream, HandshakeError> {
        // A buffer of one byte allows a look at the first byte, and later reads bypass it.
        let mut stream = BufReader::with_capacity(1, stream);
        match tokio::time::timeout(HANDSHAKE_TIMEOUT, stream.fill_buf()).await {
            Ok(Ok([HANDSHAKE_RECORD])) => {}
            Ok(Ok([_])) => return Err(HandshakeError::Protocol("it does not use TLS".into())),
            _ => return Err(HandshakeError::Probe),
        }
        let handshake = async {
            let mut ssl = Ssl::new(self.acceptor()?.context()).map_err(explain)?;
            if resumption == Resumption::Withheld {
                ssl.set_num_tickets(0).map_err(explain)?;
            }
            run_handshake(ssl, Box::new(stream), true).await
        };
        handshake.await.map_err(|why| {
            // Of OpenSSL's reasons and alerts about certificates, only `unknown ca` lacks the word.
            if why.contains("certificate") || why.contains("unknown ca") {
                HandshakeError::Certificate(why)
            } else {
                HandshakeError::Protocol(why)
            }
        })
    }
}

impl ClientTls {
    /// Trusts only these authorities, or else the system's.
    pub fn trusting(ca: Option<PathBuf>) -> ClientTls {
        ClientTls { ca, identity: None }
    }

    /// Shows this certificate to a server that asks for one.
    pub fn showing(self, cert: PathBuf, key: PathBuf) -> ClientTls {
        ClientTls { identity: Some(Identity { cert, key }), ..self }
    }

    pub fn has_ca(&self) -> bool {
        self.ca.is_some()
    }

    pub fn connector(&self) -> Result<SslConnector, String> {
        let mut builder = SslConnector::builder(SslMethod::tls_client()).map_err(explain)?;
        if let Some(identity) = &self.identity {
            identity.install(&mut builder)?;
        }
        match &self.ca {
            Some(ca) => builder.set_cert_store(authorities(ca)?),
            // The OpenSSL that is built in does not know where this system keeps its authorities.
            None => {
                if let Some(file) = openssl_probe::probe().cert_file {
                    let _ = builder.set_ca_file(file);
                }
            }
        }
        Ok(builder.build())
    }

    pub async fn connect(&self, host: &str, stream: Stream) -> Result<Stream, String> {
        let ssl = self.connector()?.configure().and_then(|session| session.into_ssl(host)).map_err(explain)?;
        run_handshake(ssl, stream, false).await
    }

    pub fn configure(&self, mut builder: reqwest::ClientBuilder) -> Result<reqwest::ClientBuilder, String> {
        let pem = |certificate: &X509| certificate.to_pem().map_err(explain);
        if let Some(ca) = &self.ca {
            let convert =
                |authority| reqwest::Certificate::from_pem(&pem(authority)?).map_err(|error| error.to_string());
            let trusted = with_roots(certificates(ca)?).map_err(explain)?;
            builder = builder.tls_certs_only(trusted.iter().map(convert).collect::<Result<Vec<_>, _>>()?);
        }
        if let Some((chain, key)) = self.identity.as_ref().map(Identity::load).transpose()? {
            let chain = chain.iter().map(pem).collect::<Result<Vec<_>, _>>()?.concat();
            let identity = reqwest::Identity::from_pkcs8_pem(&chain, &key.private_key_to_pem_pkcs8().map_err(explain)?);
            builder = builder.identity(identity.map_err(|error| error.to_string())?);
        }
        Ok(builder)
    }
}
