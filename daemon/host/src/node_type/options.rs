//! The options of a node that runs a plugin, in each role.

use std::path::Path;
use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use crate::connector::SinkOptions;
use crate::event_time::WatermarkOptions;
use crate::manifest::Role;
use crate::session::TIMEOUT;
use crate::version::{RequestedPlacement, is_python};
use crate::worker::Launch;
use headgate_model::node::{DecodingOptions, Invalid, Size, Span, schema_of};
use headgate_model::plan;

#[derive(Deserialize, JsonSchema)]
pub(super) struct PluginOptions {
    /// A path, or a name that is found in `plugin_dir` as `NAME.so`, `libNAME.so` or `NAME.py`.
    #[schemars(extend("x-fixed" = true))]
    pub plugin: String,
    /// The plugin's own options. Headgate checks them against the plugin's schema. They may use `$name` variables.
    #[expect(dead_code, reason = "the plugin's schema takes its place")]
    options: Option<serde_json::Map<String, Value>>,
    /// Whether the plugin runs inside the daemon (`none`) or in a worker process (`process`). See
    /// [Isolation](plugins.md#isolation) for the default.
    #[schemars(extend("x-fixed" = true))]
    isolation: Option<Isolation>,
    /// The time limit of one call to the plugin. In a worker process, a longer call counts as a crash. For a source or
    /// sink that runs inside the daemon, it counts as a hang. Default: 60s.
    #[schemars(extend("x-fixed" = true))]
    timeout: Option<Span>,
    /// The most memory that a worker may allocate. Default: 4GiB.
    #[schemars(extend("x-fixed" = true))]
    max_memory: Option<Size>,
    /// The interpreter of a Python plugin, such as `.venv/bin/python`. Default: `python3`.
    #[schemars(extend("x-fixed" = true))]
    python: Option<String>,
}

#[derive(Clone, Copy, Deserialize, JsonSchema, PartialEq)]
#[serde(rename_all = "lowercase")]
enum Isolation {
    None,
    Process,
}

impl PluginOptions {
    /// Refuses the options that would do nothing for a plugin which runs inside the daemon.
    pub fn check_without_worker(&self, role: Role) -> Result<(), Invalid> {
        let is_connector = matches!(role, Role::Source | Role::Sink);
        let given = [("timeout", self.timeout.is_some() && !is_connector), ("max_memory", self.max_memory.is_some())];
        Invalid::refuse_given(&given, "applies only with `isolation: process`")
    }

    /// Where the plugin is to run, and how its worker would be launched.
    pub fn launch(&self, file: &Path, folder: &Path) -> Result<(RequestedPlacement, Launch), Invalid> {
        let requested = match self.isolation {
            Some(Isolation::Process) => RequestedPlacement::Worker,
            Some(Isolation::None) => RequestedPlacement::InProcess,
            None => RequestedPlacement::Either,
        };
        if self.python.is_some() && !is_python(file) {
            return Err(Invalid::new("python", "applies only to a plugin whose file ends in `.py`"));
        } else if self.isolation == Some(Isolation::None) && is_python(file) {
            return Err(Invalid::new("isolation", "a Python plugin always runs in a worker process"));
        } else if self.timeout.is_some_and(|timeout| timeout.0 < Duration::from_millis(1)) {
            return Err(Invalid::new("timeout", "must be at least 1ms"));
        }
        let python = self.python.as_deref().unwrap_or("python3");
        Ok((
            requested,
            Launch {
                python: is_python(file).then(|| if python.contains('/') { folder.join(python) } else { python.into() }),
                timeout: Span::or(self.timeout, TIMEOUT),
                max_memory: Size::or(self.max_memory, 4 << 30) as u64,
            },
        ))
    }
}

/// Runs an operator from a file that can be replaced while it runs: see [Plugins](plugins.md).
#[derive(Deserialize, JsonSchema)]
pub(super) struct OperatorOptions {
    #[serde(flatten)]
    _plugin: PluginOptions,
    /// For a plugin that goes by [event time](plugins.md#event-time).
    pub watermark: Option<WatermarkOptions>,
}

/// Reads events with a plugin that can be replaced while it runs: see [Plugins](plugins.md#sources).
#[derive(Deserialize, JsonSchema)]
pub(super) struct SourceOptions {
    #[serde(flatten)]
    _plugin: PluginOptions,
    #[serde(flatten)]
    pub decoding: DecodingOptions,
}

/// Sends events with a plugin that can be replaced while it runs: see [Plugins](plugins.md#sinks).
#[derive(Deserialize, JsonSchema)]
pub(super) struct PluginSinkOptions {
    #[serde(flatten)]
    _plugin: PluginOptions,
    #[serde(flatten)]
    pub sink: SinkOptions,
}

pub(super) fn role_of(node: plan::Role) -> Role {
    match node {
        plan::Role::Source => Role::Source,
        plan::Role::Operator => Role::Operator,
        plan::Role::Sink => Role::Sink,
    }
}

pub(super) fn schema_for(role: Role) -> Value {
    match role {
        Role::Operator => schema_of::<OperatorOptions>(),
        Role::Source => schema_of::<SourceOptions>(),
        Role::Sink => schema_of::<PluginSinkOptions>(),
        Role::Codec => codec_schema(),
    }
}

/// The options of `type: plugin`.
pub fn option_schema(node: plan::Role) -> Value {
    schema_for(role_of(node))
}

/// The options under `codec`, when it names a plugin.
pub fn codec_schema() -> Value {
    schema_of::<PluginOptions>()
}
