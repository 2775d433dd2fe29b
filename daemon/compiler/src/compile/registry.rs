//! Every node type. A new one is a file and a line here.

use std::sync::Arc;

use headgate_connectors::{discard, file, http, inline, kafka, socket, stdio, tick};
use headgate_host::PluginOptions;
use headgate_model::node::{Builtin, NodeType, schema_of};
use headgate_model::plan::Role;
use headgate_operators::builtin;
use headgate_operators::script;
use headgate_operators::sql;

/// The operator type whose implementation is loaded from a plugin file.
pub(super) const PLUGIN: &str = "plugin";

/// A node type, with its role and the name that `type` gives it in a file.
pub type RegistryEntry = (Role, &'static str, Arc<dyn NodeType>);

pub fn builtins() -> Vec<RegistryEntry> {
    use Role::{Operator, Sink, Source};
    vec![
        (Source, "stdin", Builtin::<stdio::StdinOptions>::kind("StdinSource")),
        (Source, "file", Builtin::<file::SourceOptions>::kind("FileSource")),
        (Source, "kafka", Builtin::<kafka::SourceOptions>::kind("KafkaSource")),
        (Source, "http", Builtin::<http::SourceOptions>::kind("HttpSource")),
        (Source, "http_get", Builtin::<http::GetOptions>::kind("HttpGetSource")),
        (Source, "socket", Builtin::<socket::SourceOptions>::kind("SocketSource")),
        (Source, "inline", Builtin::<inline::InlineOptions>::kind("InlineSource")),
        (Source, "tick", Builtin::<tick::TickOptions>::kind("TickSource")),
        (Operator, "filter", Builtin::<builtin::filter::FilterOptions>::kind("Filter")),
        (Operator, "map", Builtin::<builtin::map::MapOptions>::kind("Map")),
        (Operator, "route", Builtin::<builtin::route::RouteOptions>::kind("Route")),
        (Operator, "split", Builtin::<builtin::split::SplitOptions>::kind("Split")),
        (Operator, "throttle", Builtin::<builtin::throttle::ThrottleOptions>::kind("Throttle")),
        (Operator, "script", Builtin::<script::ScriptOptions>::kind("Script")),
        (Operator, "sql", Builtin::<sql::SqlOptions>::kind("Sql")),
        (Operator, "loop_start", Builtin::<script::LoopStartOptions>::kind("LoopStart")),
        (Operator, "loop_end", Builtin::<script::LoopEndOptions>::kind("LoopEnd")),
        (Sink, "stdout", Builtin::<stdio::StdoutOptions>::kind("StdoutSink")),
        (Sink, "discard", Builtin::<discard::DiscardOptions>::kind("DiscardSink")),
        (Sink, "file", Builtin::<file::SinkOptions>::kind("FileSink")),
        (Sink, "kafka", Builtin::<kafka::SinkOptions>::kind("KafkaSink")),
        (Sink, "http", Builtin::<http::SinkOptions>::kind("HttpSink")),
        (Sink, "socket", Builtin::<socket::SinkOptions>::kind("SocketSink")),
    ]
}

/// The options of each type that a file can name, sources first and sinks last.
pub fn option_schemas() -> Vec<(Role, &'static str, serde_json::Value)> {
    let mut types: Vec<_> = builtins().into_iter().map(|(role, name, kind)| (role, name, kind.schema())).collect();
    types.push((Role::Operator, PLUGIN, schema_of::<PluginOptions>()));
    types.sort_by_key(|(role, ..)| *role);
    types
}
