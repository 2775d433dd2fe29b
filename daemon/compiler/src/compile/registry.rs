//! Every node type. A new one is a file and a line here.

use std::sync::Arc;

use headgate_connectors::archive;
use headgate_connectors::destinations::{clickhouse, elasticsearch, loki, postgres, prometheus};
use headgate_connectors::table::FileTableOptions;
use headgate_connectors::{discard, file, http, inline, journald, kafka, kubernetes, otlp, socket, stdio, tick};
use headgate_model::node::{Builtin, NodeType};
use headgate_model::plan::Role;
use headgate_operators::builtin;
use headgate_operators::script;
use headgate_operators::sql;

/// The node type whose implementation is loaded from a plugin file.
pub(super) const PLUGIN: &str = "plugin";

/// A node type, with its role and the name that `type` gives it in a file.
pub type RegistryEntry = (Role, &'static str, Arc<dyn NodeType>);

pub fn builtins() -> Vec<RegistryEntry> {
    use Role::{Operator, Sink, Source};
    vec![
        (Source, "stdin", Builtin::<stdio::StdinOptions>::node_type("StdinSource")),
        (Source, "file", Builtin::<file::SourceOptions>::node_type("FileSource")),
        (Source, "kubernetes", Builtin::<kubernetes::KubernetesOptions>::node_type("KubernetesSource")),
        (Source, "journald", Builtin::<journald::JournaldOptions>::node_type("JournaldSource")),
        (Source, "kafka", Builtin::<kafka::SourceOptions>::node_type("KafkaSource")),
        (Source, "http", Builtin::<http::SourceOptions>::node_type("HttpSource")),
        (Source, "http_get", Builtin::<http::GetOptions>::node_type("HttpGetSource")),
        (Source, "socket", Builtin::<socket::SourceOptions>::node_type("SocketSource")),
        (Source, "otlp", Builtin::<otlp::SourceOptions>::node_type("OtlpSource")),
        (Source, "inline", Builtin::<inline::InlineOptions>::node_type("InlineSource")),
        (Source, "tick", Builtin::<tick::TickOptions>::node_type("TickSource")),
        (Operator, "filter", Builtin::<builtin::filter::FilterOptions>::node_type("Filter")),
        (Operator, "map", Builtin::<builtin::map::MapOptions>::node_type("Map")),
        (Operator, "route", Builtin::<builtin::route::RouteOptions>::node_type("Route")),
        (Operator, "split", Builtin::<builtin::split::SplitOptions>::node_type("Split")),
        (Operator, "throttle", Builtin::<builtin::throttle::ThrottleOptions>::node_type("Throttle")),
        (Operator, "script", Builtin::<script::ScriptOptions>::node_type("Script")),
        (Operator, "sql", Builtin::<sql::SqlOptions>::node_type("Sql")),
        (Operator, "loop_start", Builtin::<script::LoopStartOptions>::node_type("LoopStart")),
        (Operator, "loop_end", Builtin::<script::LoopEndOptions>::node_type("LoopEnd")),
        (Sink, "stdout", Builtin::<stdio::StdoutOptions>::node_type("StdoutSink")),
        (Sink, "discard", Builtin::<discard::DiscardOptions>::node_type("DiscardSink")),
        (Sink, "file", Builtin::<file::SinkOptions>::node_type("FileSink")),
        (Sink, "archive", Builtin::<archive::SinkOptions>::node_type("ArchiveSink")),
        (Sink, "kafka", Builtin::<kafka::SinkOptions>::node_type("KafkaSink")),
        (Sink, "http", Builtin::<http::SinkOptions>::node_type("HttpSink")),
        (Sink, "socket", Builtin::<socket::SinkOptions>::node_type("SocketSink")),
        (Sink, "elasticsearch", Builtin::<elasticsearch::SinkOptions>::node_type("ElasticsearchSink")),
        (Sink, "loki", Builtin::<loki::SinkOptions>::node_type("LokiSink")),
        (Sink, "otlp", Builtin::<otlp::SinkOptions>::node_type("OtlpSink")),
        (Sink, "clickhouse", Builtin::<clickhouse::SinkOptions>::node_type("ClickHouseSink")),
        (Sink, "postgres", Builtin::<postgres::SinkOptions>::node_type("PostgresSink")),
        (Sink, "prometheus", Builtin::<prometheus::SinkOptions>::node_type("PrometheusSink")),
    ]
}

/// The options of each type that a file can name, sources first and sinks last.
pub fn option_schemas() -> Vec<(Role, &'static str, serde_json::Value)> {
    let mut types: Vec<_> = builtins().into_iter().map(|(role, name, kind)| (role, name, kind.schema())).collect();
    types.extend(
        [Role::Source, Role::Operator, Role::Sink].map(|role| (role, PLUGIN, headgate_host::option_schema(role))),
    );
    types.sort_by_key(|(role, ..)| *role);
    types
}

/// The type of a lookup table, which has no name of its own: a table that runs as a source is read from a file.
pub(super) fn table_type(role: Role) -> Arc<dyn NodeType> {
    if role == Role::Source {
        Builtin::<FileTableOptions>::node_type("FileTable")
    } else {
        Builtin::<builtin::table::PortTableOptions>::node_type("PortTable")
    }
}

/// The options of each kind of lookup table, with the role that it runs in and the option that marks it.
pub fn table_schemas() -> [(Role, &'static str, serde_json::Value); 2] {
    [(Role::Source, "path"), (Role::Operator, "from")].map(|(role, mark)| (role, mark, table_type(role).schema()))
}
