//! What is known of each pod, by its uid. A name would not do, since a new pod can take the name of a deleted one.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use indexmap::IndexSet;
use parking_lot::{Condvar, Mutex, MutexGuard};
use serde::{Deserialize, Serialize};

use super::log_path::LogPath;
use crate::POLL_INTERVAL;
use headgate_model::node::{Stats, stats::node_log};

const MAX_PODS: usize = 100_000;
/// A pod's logs may be read long after it was deleted.
const MAX_DELETED: usize = 2_000;
const MAX_PATHS: usize = 20_000;
/// Every event repeats its pod's labels and annotations.
const MAX_METADATA_SIZE: usize = 16 << 10;
const FIRST_LIST_TIMEOUT: Duration = Duration::from_secs(10);
/// The lines of a pod that the watch has not told of yet wait this long for it.
const NEW_POD_TIMEOUT: Duration = Duration::from_secs(1);
/// A log that has not changed for this long is not that of a new pod.
const NEW_LOG_AGE: Duration = Duration::from_secs(60);
/// After a wait in vain there is none for this long, so that pods which the watch leaves out cannot hold up the others.
const WAIT_PAUSE: Duration = Duration::from_secs(5);

/// `kubectl apply` keeps the whole manifest here, with the values of its environment variables.
const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";
/// The log folder of a static pod is named after this annotation, and not after the uid that the API gives.
const STATIC_POD_UID: &str = "kubernetes.io/config.mirror";

type Names = BTreeMap<String, String>;

#[derive(Deserialize)]
pub(super) struct Pod {
    metadata: Metadata,
    #[serde(default)]
    spec: Spec,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Metadata {
    name: String,
    uid: String,
    resource_version: String,
    labels: Option<Names>,
    annotations: Option<Names>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Spec {
    node_name: Option<String>,
}

impl Pod {
    pub fn version(&self) -> &str {
        &self.metadata.resource_version
    }
}

#[derive(PartialEq)]
struct Details {
    node: Option<String>,
    labels: Names,
    annotations: Names,
}

/// An event's `kubernetes` field.
#[derive(Serialize)]
struct Description<'a> {
    namespace: &'a str,
    pod: &'a str,
    uid: &'a str,
    container: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    node: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    labels: Option<&'a Names>,
    #[serde(skip_serializing_if = "Option::is_none")]
    annotations: Option<&'a Names>,
}

#[derive(Default)]
struct Known {
    by_uid: HashMap<String, Details>,
    /// The uids in `by_uid` of the pods that are gone, oldest first.
    deleted: IndexSet<String>,
    /// The description of each log that has been read. It is dropped when its pod changes.
    by_path: HashMap<String, (String, Arc<str>)>,
    has_overflowed: bool,
    /// Whether the API answers. `None` until the first list has come or failed.
    is_connected: Option<bool>,
    last_vain_wait: Option<Instant>,
}

pub(super) struct Pods {
    own_node: Option<String>,
    known: Mutex<Known>,
    changed: Condvar,
}

impl Pods {
    pub fn new(own_node: Option<String>) -> Pods {
        Pods { own_node, known: Mutex::default(), changed: Condvar::new() }
    }

    /// Adds or updates a pod, and returns the uid by which its logs know it. `None` if there is no room for it.
    pub fn set(&self, Pod { metadata, spec }: Pod, stats: &Stats) -> Option<String> {
        let (labels, annotations) = (metadata.labels.unwrap_or_default(), metadata.annotations.unwrap_or_default());
        let uid = annotations.get(STATIC_POD_UID).cloned().unwrap_or(metadata.uid);
        let mut details = Details { node: spec.node_name, labels, annotations };
        details.annotations.remove(LAST_APPLIED);
        let left_out = details.shrink();
        let mut known = self.known.lock();
        // A static pod comes back under its old uid.
        known.deleted.shift_remove(&uid);
        match known.by_uid.get(&uid) {
            Some(old) if *old == details => return Some(uid),
            None if known.by_uid.len() >= MAX_PODS => {
                known.has_overflowed = true;
                return None;
            }
            _ => {}
        }
        if let Some(name) = left_out.filter(|_| stats.may_log_error()) {
            node_log!(
                warn,
                stats,
                "the pod {} has over 16 KiB of labels and annotations, so its events lack `{name}`",
                metadata.name
            );
        }
        known.by_path.retain(|_, (owner, _)| *owner != uid);
        known.by_uid.insert(uid.clone(), details);
        self.changed.notify_all();
        Some(uid)
    }

    pub fn mark_deleted(&self, uid: &str) {
        let mut known = self.known.lock();
        known.deleted.insert(uid.into());
        if known.deleted.len() > MAX_DELETED
            && let Some(oldest) = known.deleted.shift_remove_index(0)
        {
            known.by_uid.remove(&oldest);
        }
    }

    /// A whole list has had these pods, so all others are gone.
    pub fn finish_list(&self, uids: Vec<String>) {
        let listed: HashSet<_> = uids.into_iter().collect();
        let gone: Vec<_> = self.known.lock().by_uid.keys().filter(|uid| !listed.contains(*uid)).cloned().collect();
        for uid in gone {
            self.mark_deleted(&uid);
        }
        self.set_connected(true);
    }

    pub fn set_connected(&self, is_connected: bool) {
        self.known.lock().is_connected = Some(is_connected);
        self.changed.notify_all();
    }

    /// Says so if pods have been left out since the last call.
    pub fn overflow(&self) -> Option<String> {
        let has_overflowed = std::mem::take(&mut self.known.lock().has_overflowed);
        has_overflowed.then(|| format!("only {MAX_PODS} pods get their labels and annotations; set `api.node`"))
    }

    pub fn await_first_list(&self, is_stopping: impl Fn() -> bool) {
        let deadline = Instant::now() + FIRST_LIST_TIMEOUT;
        let mut known = self.known.lock();
        while known.is_connected.is_none()
            && Instant::now() < deadline
            && !MutexGuard::unlocked(&mut known, &is_stopping)
        {
            self.changed.wait_for(&mut known, POLL_INTERVAL);
        }
    }

    /// The `kubernetes` field for the events of a log. It is empty if the path is not that of a pod's log.
    pub fn describe(&self, path: &str) -> Arc<str> {
        let mut known = self.known.lock();
        if let Some((_, description)) = known.by_path.get(path) {
            return description.clone();
        }
        let Some(LogPath { namespace, pod, uid, container }) = LogPath::of(Path::new(path)) else { return "{}".into() };
        let changed_at = Path::new(path).metadata().and_then(|about| about.modified());
        let is_old = changed_at.is_ok_and(|time| time.elapsed().is_ok_and(|age| age > NEW_LOG_AGE));
        if !is_old && known.last_vain_wait.is_none_or(|ended| ended.elapsed() >= WAIT_PAUSE) {
            let is_awaited = |known: &mut Known| known.is_connected == Some(true) && !known.by_uid.contains_key(&uid);
            if self.changed.wait_while_for(&mut known, is_awaited, NEW_POD_TIMEOUT).timed_out() {
                known.last_vain_wait = Some(Instant::now());
            }
        }
        let details = known.by_uid.get(&uid);
        let description = Description {
            namespace: &namespace,
            pod: &pod,
            uid: &uid,
            container: &container,
            node: details.and_then(|details| details.node.as_deref()).or(self.own_node.as_deref()),
            labels: details.map(|details| &details.labels),
            annotations: details.map(|details| &details.annotations),
        };
        let description: Arc<str> = serde_json::to_string(&description).unwrap_or_else(|_| "{}".into()).into();
        if known.by_path.len() >= MAX_PATHS {
            known.by_path.clear();
        }
        known.by_path.insert(path.into(), (uid, description.clone()));
        description
    }
}

impl Details {
    /// Leaves out the largest annotations, and then labels, until the rest fits. Returns the first that it has left out.
    fn shrink(&mut self) -> Option<String> {
        let size_of = |(name, value): (&String, &String)| name.len() + value.len();
        let mut size: usize = self.labels.iter().chain(&self.annotations).map(size_of).sum();
        let mut first = None;
        for names in [&mut self.annotations, &mut self.labels] {
            if size <= MAX_METADATA_SIZE {
                break;
            }
            let mut by_size: Vec<_> = names.iter().map(|pair| (size_of(pair), pair.0.clone())).collect();
            by_size.sort();
            while size > MAX_METADATA_SIZE
                && let Some((own, name)) = by_size.pop()
            {
                names.remove(&name);
                size -= own;
                first.get_or_insert(name);
            }
        }
        first
    }
}
