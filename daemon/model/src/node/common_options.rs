//! The options that every node has beside those of its type.

use std::sync::LazyLock;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use super::{Size, Span, schema_of};
use crate::plan::Role;
use headgate_data::event::time::{self, MILLISECOND, Micros, SECOND};

#[derive(Default, Deserialize, JsonSchema)]
pub(super) struct CommonOptions {
    /// The interval of the `metrics` port. Default: 1s.
    metrics_every: Option<Span>,
    /// The most that may be held for this node on disk. Default: 1GiB.
    max_spill: Option<Size>,
    /// What the sink has not confirmed yet.
    buffer: Option<BufferOptions>,
}

#[derive(Deserialize, JsonSchema)]
pub(super) struct SourceOptions {
    /// Reads the events as a [changelog](../concepts/changelogs.md). `upsert` is only for `kafka`.
    #[schemars(extend("x-fixed" = true))]
    pub changelog: Option<ChangelogOption>,
}

#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(super) enum ChangelogOption {
    Op,
    Debezium,
    Upsert,
}

#[derive(Default, Deserialize, JsonSchema)]
struct BufferOptions {
    /// Its size in memory. Default: 8MiB, or what the sink needs to keep its requests full.
    max_size: Option<Size>,
    /// What happens to further events.
    when_full: Option<WhenFull>,
}

#[derive(Clone, Copy, Default, Deserialize, JsonSchema, PartialEq)]
#[serde(rename_all = "lowercase")]
pub enum WhenFull {
    #[default]
    Block,
    Drop,
    Disk,
}

/// Bounds on what the engine buffers for a node, and on how often the node's metrics are reported.
#[derive(Clone, Copy)]
pub struct Limits {
    pub memory: usize,
    pub when_full: WhenFull,
    pub disk: usize,
    pub report_every: Micros,
}

impl CommonOptions {
    pub fn max_spill(&self) -> usize {
        Size::or(self.max_spill, 1 << 30)
    }

    /// `window` is what a sink needs to hold.
    pub fn limits(self, window: usize) -> Limits {
        let disk = self.max_spill();
        let buffer = self.buffer.unwrap_or_default();
        let memory = Size::or(buffer.max_size, window.max(8 << 20));
        let report_every = self.metrics_every.map_or(SECOND, |every| time::span(every.0)).max(MILLISECOND);
        Limits { memory, when_full: buffer.when_full.unwrap_or_default(), disk, report_every }
    }
}

impl Default for Limits {
    fn default() -> Self {
        CommonOptions::default().limits(0)
    }
}

/// A node type's schema, plus the options that set the [`Limits`] of a node in this role.
pub fn with_limits(mut schema: Value, role: Role) -> Value {
    static COMMON: LazyLock<Value> = LazyLock::new(schema_of::<CommonOptions>);
    let shared: &[&str] = match role {
        Role::Source => &["metrics_every"],
        Role::Operator => &["metrics_every", "max_spill"],
        Role::Sink => &["metrics_every", "buffer", "max_spill"],
    };
    for &name in shared {
        schema["properties"][name] = COMMON["properties"][name].clone();
    }
    if role == Role::Source {
        static SOURCE: LazyLock<Value> = LazyLock::new(schema_of::<SourceOptions>);
        schema["properties"]["changelog"] = SOURCE["properties"]["changelog"].clone();
    }
    schema
}
