//! What the path of a pod's log says: `NAMESPACE_POD_UID/CONTAINER/0.log`.

use std::path::Path;

#[derive(Debug, PartialEq)]
pub(super) struct LogPath {
    pub namespace: String,
    pub pod: String,
    pub uid: String,
    pub container: String,
}

impl LogPath {
    /// The names in `/var/log/containers` lack the uid, but they are links to paths that have it.
    pub fn of(path: &Path) -> Option<LogPath> {
        LogPath::parse(path).or_else(|| LogPath::parse(&path.read_link().ok()?))
    }

    fn parse(path: &Path) -> Option<LogPath> {
        let mut folders = path.iter().rev().skip(1).map(|name| name.to_str());
        let (container, pod_folder) = (folders.next()??, folders.next()??);
        // None of the three can hold `_`.
        let [namespace, pod, uid] = pod_folder.split('_').collect::<Vec<_>>()[..] else { return None };
        Some(LogPath { namespace: namespace.into(), pod: pod.into(), uid: uid.into(), container: container.into() })
    }
}
