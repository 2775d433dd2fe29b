//! The `kubernetes` source's options, and its two threads.

use std::path::Path;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::Deserialize;
use tokio::sync::oneshot;

use super::api::{Api, ApiOptions};
use super::pods::Pods;
use super::watch;
use crate::file::FileSource;
use crate::multiline::{MultilineOptions, QUIET_AFTER};
use crate::net::block_on;
use headgate_data::codec::{Codec, ContainerLogs, Decoding};
use headgate_model::node::{
    ConnectorError, Context, Glob, Invalid, NodeShape, Options, Positions, Rewind, Runnable, Source, SourceContext,
    Start,
};

const POD_LOGS: &str = "/var/log/pods/*/*/*.log";

/// Reads the logs of the pods on this Kubernetes node, and adds each pod's names, labels and annotations.
#[derive(Deserialize, JsonSchema)]
pub struct KubernetesOptions {
    /// The log files to read, as a glob or a list of globs. Default: `/var/log/pods/*/*/*.log`.
    #[schemars(length(min = 1))]
    path: Option<Vec<Glob>>,
    /// Globs of files to leave out, such as `/var/log/pods/kube-system_*/**`.
    exclude: Option<Vec<Glob>>,
    /// Where to begin in the files that exist when the source runs for the first time. Later runs resume from the
    /// stored positions.
    start: Option<Start>,
    /// Keeps reading as logs grow, appear and rotate. Default: true.
    follow: Option<bool>,
    multiline: Option<MultilineOptions>,
    api: Option<ApiOptions>,
}

impl Options for KubernetesOptions {
    fn shape(options: &serde_json::Value) -> Result<NodeShape, Invalid> {
        Ok(NodeShape::source(options.get("follow").is_some_and(|follow| follow == false)))
    }

    fn prepare(self, context: &Context) -> Result<Runnable, Invalid> {
        let api = Api::new(self.api, context)?;
        let pods = Arc::new(Pods::new(api.as_ref().and_then(|api| api.node.clone())));
        let mut decoding = Decoding { codec: Codec::Text, ..Decoding::default() };
        let multiline_timeout = self.multiline.map_or(Ok(QUIET_AFTER), |multiline| multiline.apply(&mut decoding))?;
        let described = pods.clone();
        let describe = Arc::new(move |path: &str| described.describe(path));
        decoding.container = Some(ContainerLogs { multiline_timeout, describe });
        let paths = self.path.unwrap_or_else(|| vec![Glob(POD_LOGS.into())]);
        let globs = (&paths[..], &self.exclude.unwrap_or_default()[..]);
        let follow = self.follow.unwrap_or(true);
        let files = FileSource::of_lines(context, globs, decoding, multiline_timeout, self.start, follow)?;
        Ok(Runnable::Source(Arc::new(Kubernetes { files, api, pods })))
    }
}

struct Kubernetes {
    files: FileSource,
    api: Option<Api>,
    pods: Arc<Pods>,
}

impl Source for Kubernetes {
    fn positions_at(&self, to: Rewind) -> Result<Positions, String> {
        self.files.positions_at(to)
    }

    fn reserve(&self) -> Result<(), String> {
        self.check_files().and_then(|()| self.files.reserve())
    }

    fn check_files(&self) -> Result<(), String> {
        self.api.as_ref().map_or(Ok(()), Api::check_files)
    }

    fn reads(&self, file: &Path) -> bool {
        self.files.reads(file)
    }

    fn run(&self, context: &Arc<dyn SourceContext>) -> Result<(), ConnectorError> {
        let Some(api) = &self.api else { return self.files.run(context) };
        let (reading, done) = oneshot::channel::<()>();
        let watch = || {
            let watched = block_on(async {
                tokio::select! { () = watch::run(api, &self.pods, context.stats()) => {}, _ = done => {} }
                Ok(())
            });
            context.stats().set_side_error(watched.err());
        };
        std::thread::scope(|threads| {
            let watcher = std::thread::Builder::new().name("pods".into()).spawn_scoped(threads, watch);
            watcher.map_err(|error| ConnectorError::Temporary(format!("cannot start a thread: {error}")))?;
            // The watch ends when this is dropped, also by a panic.
            let _reading = reading;
            self.pods.await_first_list(|| context.stopping());
            self.files.run(context)
        })
    }
}
