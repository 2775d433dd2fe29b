//! Facts about this machine.

use std::sync::LazyLock;

/// The name that the machine had when it was first asked for, so that all events of a run agree on it.
pub fn host_name() -> &'static str {
    static NAME: LazyLock<String> = LazyLock::new(|| rustix::system::uname().nodename().to_string_lossy().into());
    &NAME
}
