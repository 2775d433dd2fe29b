//! The logs of the pods on one node. The file source's follower reads them, and the API server says what each pod is.

mod api;
mod log_path;
mod pods;
mod source;
mod watch;

pub use source::KubernetesOptions;
