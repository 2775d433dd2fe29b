//! The flags that say which daemon a command calls.

use std::path::PathBuf;

use clap::Args;

use headgate_runtime::Failure;

const REMOTE: &str = "From another machine";

#[derive(Args)]
pub(super) struct DaemonAddress {
    /// The daemon's Unix socket [default: $HEADGATE_SOCKET, else your own daemon's, else the systemd service's]
    #[arg(long, value_name = "PATH")]
    pub socket: Option<PathBuf>,
    /// Call a daemon's `listen` address instead, such as https://edge-1:9640
    #[arg(long, env = "HEADGATE_URL", help_heading = REMOTE)]
    pub url: Option<String>,
    /// The bearer token. Other users can see a command line, so prefer HEADGATE_TOKEN or `--token-file`
    #[arg(long, requires = "url", help_heading = REMOTE)]
    pub token: Option<String>,
    /// A file that holds the token
    #[arg(long, value_name = "FILE", requires = "url", help_heading = REMOTE)]
    pub token_file: Option<PathBuf>,
    /// Trust only the authorities in this PEM file
    #[arg(long, value_name = "FILE", requires = "url", help_heading = REMOTE)]
    pub ca: Option<PathBuf>,
    /// A client certificate to present, if the daemon has `tls.client_ca`
    #[arg(long, value_name = "FILE", requires_all = ["url", "key"], help_heading = REMOTE)]
    pub cert: Option<PathBuf>,
    /// The key of `--cert`
    #[arg(long, value_name = "FILE", requires = "cert", help_heading = REMOTE)]
    pub key: Option<PathBuf>,
}

pub(super) enum Address<'a> {
    /// `None` stands for the default.
    Socket(Option<PathBuf>),
    Url(&'a str),
}

impl DaemonAddress {
    /// A flag goes before the environment, so that `--socket` never reaches a daemon that `HEADGATE_URL` names.
    pub fn chosen(&self) -> Result<Address<'_>, Failure> {
        match (&self.socket, &self.url) {
            (Some(_), Some(url)) if std::env::var("HEADGATE_URL").ok().as_ref() != Some(url) => {
                Err(Failure::Config("error: give either `--socket` or `--url`, since each names a daemon".into()))
            }
            (None, Some(url)) => Ok(Address::Url(url)),
            (Some(socket), _) => Ok(Address::Socket(Some(socket.clone()))),
            (None, None) => {
                Ok(Address::Socket(std::env::var_os("HEADGATE_SOCKET").filter(|path| !path.is_empty()).map(Into::into)))
            }
        }
    }
}
