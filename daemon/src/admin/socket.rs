//! Where the Unix socket is, and who may open it.

use std::fs::{DirBuilder, Permissions};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};

use rustix::fs::Mode;
use rustix::process::{geteuid, umask};

use headgate_connectors::net::{Address, Bound};

const NAME: &str = "headgate.sock";
const SERVICE_SOCKET: &str = "/run/headgate/headgate.sock";

fn default_path() -> PathBuf {
    let variable = |name| std::env::var(name).ok().filter(|value| !value.is_empty());
    let of_service = variable("RUNTIME_DIRECTORY").and_then(|list| list.split(':').next().map(PathBuf::from));
    let of_user = || variable("XDG_RUNTIME_DIR").map(|folder| Path::new(&folder).join("headgate"));
    of_service
        .or_else(of_user)
        .unwrap_or_else(|| std::env::temp_dir().join(format!("headgate-{}", geteuid().as_raw())))
        .join(NAME)
}

/// Whether this user owns the socket's folder. Another user could create the folder under /tmp first, and would then
/// receive the commands and their values.
fn is_in_own_folder(socket: &Path) -> bool {
    socket
        .parent()
        .and_then(|folder| folder.symlink_metadata().ok())
        .is_some_and(|about| about.is_dir() && about.uid() == geteuid().as_raw())
}

/// The socket of the user's own daemon if one answers, or else that of the systemd service.
pub(crate) fn socket_to_call() -> PathBuf {
    let own = default_path();
    let answers = is_in_own_folder(&own) && UnixStream::connect(&own).is_ok();
    if answers || (is_in_own_folder(&own) && !Path::new(SERVICE_SOCKET).exists()) { own } else { SERVICE_SOCKET.into() }
}

/// `None` if no socket was configured and the default one cannot be bound.
pub(super) fn bind(chosen: Option<PathBuf>) -> Result<Option<(PathBuf, Bound)>, String> {
    let path = chosen.clone().unwrap_or_else(default_path);
    let bind = || {
        if let Some(folder) = path.parent() {
            DirBuilder::new().recursive(true).mode(0o750).create(folder)?;
        }
        if chosen.is_none() && !is_in_own_folder(&path) {
            return Err(io::Error::other("its folder belongs to another user"));
        }
        // The umask is process-wide, but no other thread creates files yet. Only setting the mode afterwards would
        // leave a moment in which anyone could connect.
        let usual = umask(Mode::from_raw_mode(0o117));
        let bound = Bound::new(&Address::Unix(path.clone()));
        umask(usual);
        bound.and_then(|bound| std::fs::set_permissions(&path, Permissions::from_mode(0o660)).map(|()| bound))
    };
    match bind() {
        Ok(bound) => Ok(Some((path, bound))),
        Err(error) if chosen.is_some() => Err(format!("cannot listen on the socket {}: {error}", path.display())),
        Err(error) => {
            tracing::info!(
                "commands cannot reach this run, because it cannot listen on the socket {}: {error}; choose another \
                 path with `--socket`",
                path.display()
            );
            Ok(None)
        }
    }
}
