//! The `url` and `tls` options, and the connections that are made from them.

use std::error::Error as _;
use std::time::Duration;

use openssl::ssl::SslVerifyMode;
use postgres_openssl::MakeTlsConnector;
use tokio::task::JoinHandle;
use tokio_postgres::config::{Host, SslMode, SslNegotiation};
use tokio_postgres::error::SqlState;
use tokio_postgres::{Client, Config, Error};

use crate::net::ClientTls;
use crate::with_causes;
use headgate_model::node::Invalid;

/// For each host of the URL, so that a silent one leaves time for the next.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// The server's detail may quote a whole row.
const MAX_REASON_BYTES: usize = 1_000;

/// What is checked of the server's certificate.
#[derive(Clone, Copy, PartialEq)]
enum Verification {
    Nothing,
    Authority,
    AuthorityAndName,
}

pub(super) struct Server {
    config: Config,
    tls: ClientTls,
    verification: Verification,
    /// The hosts and ports, for messages.
    address: String,
}

pub(super) struct Connection {
    pub client: Client,
    task: JoinHandle<Result<(), Error>>,
}

impl Drop for Connection {
    /// The task would otherwise go on waiting for the answers to an attempt that has been given up.
    fn drop(&mut self) {
        self.task.abort();
    }
}

impl Server {
    pub fn new(url: &str, tls: Option<ClientTls>) -> Result<Server, Invalid> {
        let (mut config, mode) = parse_url(url).map_err(|why| Invalid::new("url", why))?;
        let has_ca = tls.as_ref().is_some_and(ClientTls::has_ca);
        let if_possible = if has_ca { Verification::Authority } else { Verification::Nothing };
        let (ssl_mode, verification) = match mode.unwrap_or(if tls.is_some() { "verify-full" } else { "prefer" }) {
            "disable" if tls.is_some() => return Err(Invalid::new("tls", "cannot go with `sslmode=disable`")),
            "disable" => (SslMode::Disable, Verification::Nothing),
            "prefer" => (SslMode::Prefer, if_possible),
            "require" => (SslMode::Require, if_possible),
            "verify-ca" if has_ca => (SslMode::Require, Verification::Authority),
            "verify-ca" => return Err(Invalid::new("url", "`sslmode=verify-ca` needs `tls.ca`")),
            "verify-full" => (SslMode::Require, Verification::AuthorityAndName),
            other => {
                let modes = "`disable`, `prefer`, `require`, `verify-ca` or `verify-full`";
                return Err(Invalid::new("url", format!("`sslmode={other}` is not supported; use {modes}")));
            }
        };
        // As in libpq, the mode does not apply to a Unix socket.
        let is_local = config.get_hosts().iter().all(|host| matches!(host, Host::Unix(_)));
        config.ssl_mode(if is_local && config.get_hostaddrs().is_empty() { SslMode::Disable } else { ssl_mode });
        if config.get_application_name().is_none() {
            config.application_name("headgate");
        }
        if config.get_connect_timeout().is_none() {
            config.connect_timeout(CONNECT_TIMEOUT);
        }
        Ok(Server { address: address_of(&config), config, tls: tls.unwrap_or_default(), verification })
    }

    /// Reads the certificates.
    pub fn connector(&self) -> Result<MakeTlsConnector, String> {
        let mut connector = MakeTlsConnector::new(self.tls.connector()?);
        let verification = self.verification;
        connector.set_callback(move |session, _| {
            session.set_verify_hostname(verification == Verification::AuthorityAndName);
            if verification == Verification::Nothing {
                session.set_verify(SslVerifyMode::NONE);
            }
            Ok(())
        });
        Ok(connector)
    }

    pub async fn connect(&self) -> Result<Connection, String> {
        let connector = self.connector()?;
        let connected = match self.config.connect(connector.clone()).await {
            // With `prefer`, libpq tries again without TLS.
            Err(error) if self.config.get_ssl_mode() == SslMode::Prefer && may_be_due_to_tls(&error) => {
                self.config.clone().ssl_mode(SslMode::Disable).connect(connector).await.map_err(|plain| {
                    let [first, second] = [error, plain].map(|error| reason(&error));
                    if first == second { first } else { format!("{first}; without TLS: {second}") }
                })
            }
            connected => connected.map_err(|error| reason(&error)),
        };
        let (client, connection) = connected.map_err(|why| self.explain(&why))?;
        Ok(Connection { client, task: tokio::spawn(connection) })
    }

    pub fn explain(&self, why: &str) -> String {
        format!("PostgreSQL at {}: {why}", self.address)
    }
}

fn may_be_due_to_tls(error: &Error) -> bool {
    // The library has no other way to tell the kinds of its errors apart.
    error.code() == Some(&SqlState::INVALID_AUTHORIZATION_SPECIFICATION) || error.to_string().contains("TLS handshake")
}

/// The server's own words and code, if the error is the server's.
pub(super) fn reason(error: &Error) -> String {
    let Some(refusal) = error.as_db_error() else { return with_causes(error) };
    let mut text = refusal.message().to_owned();
    if let Some(detail) = refusal.detail() {
        text = format!("{text}: {detail}");
    }
    text.truncate(text.floor_char_boundary(MAX_REASON_BYTES));
    format!("{text} (SQLSTATE {})", refusal.code().code())
}

/// The settings, and apart from them `sslmode`, of which the library knows only some values. No error quotes the URL.
fn parse_url(url: &str) -> Result<(Config, Option<&str>), String> {
    let rest = url.strip_prefix("postgres://").or(url.strip_prefix("postgresql://"));
    let rest = rest.ok_or("must start with postgres:// or postgresql://")?;
    // The library ends the password at the first `@`, so a part of it could be taken for the host, and be shown.
    if rest.rfind('@').is_some_and(|at| rest[..at].contains(['@', '/', '?'])) {
        return Err("write `@`, `/` and `?` inside a name or a password as %40, %2F and %3F".into());
    }
    let (base, query) = url.split_once('?').unwrap_or((url, ""));
    let (mut mode, mut others) = (None, Vec::new());
    for parameter in query.split('&').filter(|parameter| !parameter.is_empty()) {
        match parameter.split_once('=') {
            Some(("sslmode", value)) => mode = Some(value),
            Some((name @ ("sslrootcert" | "sslcert" | "sslkey"), _)) => {
                return Err(format!("`{name}` is not supported; name the file under `tls`"));
            }
            Some((name, _)) if name.contains('%') => return Err("a parameter's name cannot hold `%`".into()),
            _ => others.push(parameter),
        }
    }
    let config: Config = format!("{base}?{}", others.join("&"))
        .parse()
        .map_err(|error: Error| error.source().map_or_else(|| error.to_string(), ToString::to_string))?;
    if config.get_hosts().is_empty() {
        return Err("names no host".into());
    } else if config.get_ssl_negotiation() == SslNegotiation::Direct {
        return Err("`sslnegotiation=direct` is not supported".into());
    }
    Ok((config, mode))
}

fn address_of(config: &Config) -> String {
    let ports = config.get_ports();
    let describe = |(place, host): (usize, &Host)| match host {
        Host::Tcp(name) => format!("{name}:{}", ports.get(place).or(ports.first()).unwrap_or(&5_432)),
        Host::Unix(folder) => folder.display().to_string(),
    };
    config.get_hosts().iter().enumerate().map(describe).collect::<Vec<_>>().join(",")
}
