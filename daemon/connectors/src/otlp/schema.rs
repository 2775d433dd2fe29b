//! The messages of the protocol, with the name that each field has in an event.

use super::scalar::Scalar::{
    Bool, Double, Enum, Fixed32, Fixed64, Int64, Severity, Sfixed64, Sint32, Time, Uint32, Uint64,
};
use super::table::Kind::{Attributes, Bytes, Flattened, Id, Nested, Text, Value};
use super::table::{Field, Message, attributes, field, list, number, variant};

const SPAN_KINDS: [&str; 6] = ["unspecified", "internal", "server", "client", "producer", "consumer"];
const TEMPORALITIES: [&str; 3] = ["unspecified", "delta", "cumulative"];

pub(super) static ANY_VALUE: Message = Message {
    name: "AnyValue",
    fields: &[
        field(1, "string_value", Text).optional(),
        number(2, "bool_value", Bool).optional(),
        number(3, "int_value", Int64).optional(),
        number(4, "double_value", Double).optional(),
        field(5, "array_value", Nested(&ARRAY)).optional(),
        field(6, "kvlist_value", Nested(&KEY_VALUES)).optional(),
        field(7, "bytes_value", Bytes).optional(),
    ],
    children: &[],
};

static ARRAY: Message = Message { name: "ArrayValue", fields: &[field(1, "values", Value).list()], children: &[] };

static KEY_VALUES: Message = Message { name: "KeyValueList", fields: &[field(1, "values", Attributes)], children: &[] };

pub(super) static KEY_VALUE: Message =
    Message { name: "KeyValue", fields: &[field(1, "key", Text), field(2, "value", Value).optional()], children: &[] };

static RESOURCE: Message = Message {
    name: "Resource",
    fields: &[
        attributes(1).named("resource"),
        number(2, "dropped_attributes_count", Uint32).named("resource_dropped_attributes_count"),
        field(3, "entity_refs", Nested(&ENTITY)).list().named("resource_entity_refs"),
    ],
    children: &[],
};

static ENTITY: Message = Message {
    name: "EntityRef",
    fields: &[
        field(1, "schema_url", Text),
        field(2, "type", Text),
        field(3, "id_keys", Text).list(),
        field(4, "description_keys", Text).list(),
    ],
    children: &[],
};

static SCOPE: Message = Message {
    name: "InstrumentationScope",
    fields: &[
        field(1, "name", Text).always(),
        field(2, "version", Text),
        field(3, "attributes", Attributes),
        number(4, "dropped_attributes_count", Uint32),
    ],
    children: &[],
};

/// The fields that `ResourceLogs`, `ResourceSpans` and `ResourceMetrics` have in common.
pub(super) static RESOURCE_FIELDS: [Field; 2] =
    [field(1, "resource", Flattened(&RESOURCE)).always(), field(3, "schema_url", Text).named("resource_schema_url")];
/// The same for `ScopeLogs`, `ScopeSpans` and `ScopeMetrics`.
pub(super) static SCOPE_FIELDS: [Field; 2] =
    [field(1, "scope", Nested(&SCOPE)).always(), field(3, "schema_url", Text).named("scope_schema_url")];

pub(super) static LOGS_REQUEST: Message =
    Message { name: "ExportLogsServiceRequest", fields: &[], children: &[list(1, "resource_logs", &RESOURCE_LOGS)] };

static RESOURCE_LOGS: Message =
    Message { name: "ResourceLogs", fields: &RESOURCE_FIELDS, children: &[list(2, "scope_logs", &SCOPE_LOGS)] };

static SCOPE_LOGS: Message =
    Message { name: "ScopeLogs", fields: &SCOPE_FIELDS, children: &[list(2, "log_records", &LOG_RECORD)] };

pub(super) static LOG_RECORD: Message = Message {
    name: "LogRecord",
    fields: &[
        number(1, "time_unix_nano", Time).named("timestamp"),
        number(11, "observed_time_unix_nano", Time).named("observed_timestamp"),
        field(3, "severity_text", Text).named("severity"),
        number(2, "severity_number", Severity),
        field(12, "event_name", Text),
        field(5, "body", Value).optional(),
        attributes(6),
        number(7, "dropped_attributes_count", Uint32),
        field(9, "trace_id", Id(16)),
        field(10, "span_id", Id(8)),
        number(8, "flags", Fixed32),
    ],
    children: &[],
};

pub(super) static SPANS_REQUEST: Message =
    Message { name: "ExportTraceServiceRequest", fields: &[], children: &[list(1, "resource_spans", &RESOURCE_SPANS)] };

static RESOURCE_SPANS: Message =
    Message { name: "ResourceSpans", fields: &RESOURCE_FIELDS, children: &[list(2, "scope_spans", &SCOPE_SPANS)] };

static SCOPE_SPANS: Message =
    Message { name: "ScopeSpans", fields: &SCOPE_FIELDS, children: &[list(2, "spans", &SPAN)] };

pub(super) static SPAN: Message = Message {
    name: "Span",
    fields: &[
        field(5, "name", Text).always(),
        number(6, "kind", Enum(&SPAN_KINDS)).always(),
        number(7, "start_time_unix_nano", Time).named("start"),
        number(8, "end_time_unix_nano", Time).named("end"),
        field(15, "status", Nested(&STATUS)).always(),
        field(1, "trace_id", Id(16)),
        field(2, "span_id", Id(8)),
        field(4, "parent_span_id", Id(8)),
        field(3, "trace_state", Text),
        number(16, "flags", Fixed32),
        attributes(9),
        number(10, "dropped_attributes_count", Uint32),
        field(11, "events", Nested(&SPAN_EVENT)).list(),
        number(12, "dropped_events_count", Uint32),
        field(13, "links", Nested(&LINK)).list(),
        number(14, "dropped_links_count", Uint32),
    ],
    children: &[],
};

static STATUS: Message = Message {
    name: "Status",
    fields: &[number(3, "code", Enum(&["unset", "ok", "error"])).always(), field(2, "message", Text)],
    children: &[],
};

static SPAN_EVENT: Message = Message {
    name: "Span.Event",
    fields: &[
        number(1, "time_unix_nano", Time).named("timestamp"),
        field(2, "name", Text).always(),
        attributes(3),
        number(4, "dropped_attributes_count", Uint32),
    ],
    children: &[],
};

static LINK: Message = Message {
    name: "Span.Link",
    fields: &[
        field(1, "trace_id", Id(16)),
        field(2, "span_id", Id(8)),
        field(3, "trace_state", Text),
        number(6, "flags", Fixed32),
        attributes(4),
        number(5, "dropped_attributes_count", Uint32),
    ],
    children: &[],
};

pub(super) static METRICS_REQUEST: Message = Message {
    name: "ExportMetricsServiceRequest",
    fields: &[],
    children: &[list(1, "resource_metrics", &RESOURCE_METRICS)],
};

static RESOURCE_METRICS: Message = Message {
    name: "ResourceMetrics",
    fields: &RESOURCE_FIELDS,
    children: &[list(2, "scope_metrics", &SCOPE_METRICS)],
};

static SCOPE_METRICS: Message =
    Message { name: "ScopeMetrics", fields: &SCOPE_FIELDS, children: &[list(2, "metrics", &METRIC)] };

pub(super) static METRIC: Message = Message {
    name: "Metric",
    fields: &[
        field(1, "name", Text).always(),
        field(2, "description", Text),
        field(3, "unit", Text).always(),
        field(12, "metadata", Attributes),
    ],
    children: &[
        variant(5, "gauge", &GAUGE),
        variant(7, "sum", &SUM),
        variant(9, "histogram", &HISTOGRAM),
        variant(10, "exponential_histogram", &EXPONENTIAL_HISTOGRAM),
        variant(11, "summary", &SUMMARY),
    ],
};

static GAUGE: Message = Message { name: "Gauge", fields: &[], children: &[list(1, "data_points", &NUMBER_POINT)] };

static SUM: Message = Message {
    name: "Sum",
    fields: &[
        number(2, "aggregation_temporality", Enum(&TEMPORALITIES)).named("temporality").always(),
        number(3, "is_monotonic", Bool).named("monotonic").always(),
    ],
    children: &[list(1, "data_points", &NUMBER_POINT)],
};

static HISTOGRAM: Message = Message {
    name: "Histogram",
    fields: &[number(2, "aggregation_temporality", Enum(&TEMPORALITIES)).named("temporality").always()],
    children: &[list(1, "data_points", &HISTOGRAM_POINT)],
};

static EXPONENTIAL_HISTOGRAM: Message = Message {
    name: "ExponentialHistogram",
    fields: &[number(2, "aggregation_temporality", Enum(&TEMPORALITIES)).named("temporality").always()],
    children: &[list(1, "data_points", &EXPONENTIAL_POINT)],
};

static SUMMARY: Message = Message { name: "Summary", fields: &[], children: &[list(1, "data_points", &SUMMARY_POINT)] };

static NUMBER_POINT: Message = Message {
    name: "NumberDataPoint",
    fields: &[
        number(3, "time_unix_nano", Time).named("timestamp"),
        number(2, "start_time_unix_nano", Time).named("start"),
        number(4, "as_double", Double).named("value").or(6),
        number(6, "as_int", Sfixed64).named("value").or(4),
        attributes(7),
        field(5, "exemplars", Nested(&EXEMPLAR)).list(),
        number(8, "flags", Uint32),
    ],
    children: &[],
};

static HISTOGRAM_POINT: Message = Message {
    name: "HistogramDataPoint",
    fields: &[
        number(3, "time_unix_nano", Time).named("timestamp"),
        number(2, "start_time_unix_nano", Time).named("start"),
        number(4, "count", Fixed64).always(),
        number(5, "sum", Double).optional(),
        number(11, "min", Double).optional(),
        number(12, "max", Double).optional(),
        number(7, "explicit_bounds", Double).list().always(),
        number(6, "bucket_counts", Fixed64).list().always(),
        attributes(9),
        field(8, "exemplars", Nested(&EXEMPLAR)).list(),
        number(10, "flags", Uint32),
    ],
    children: &[],
};

static EXPONENTIAL_POINT: Message = Message {
    name: "ExponentialHistogramDataPoint",
    fields: &[
        number(3, "time_unix_nano", Time).named("timestamp"),
        number(2, "start_time_unix_nano", Time).named("start"),
        number(4, "count", Fixed64).always(),
        number(5, "sum", Double).optional(),
        number(12, "min", Double).optional(),
        number(13, "max", Double).optional(),
        number(6, "scale", Sint32).always(),
        number(7, "zero_count", Fixed64).always(),
        number(14, "zero_threshold", Double),
        field(8, "positive", Nested(&BUCKETS)).optional(),
        field(9, "negative", Nested(&BUCKETS)).optional(),
        attributes(1),
        field(11, "exemplars", Nested(&EXEMPLAR)).list(),
        number(10, "flags", Uint32),
    ],
    children: &[],
};

static BUCKETS: Message = Message {
    name: "Buckets",
    fields: &[number(1, "offset", Sint32).always(), number(2, "bucket_counts", Uint64).list().always()],
    children: &[],
};

static SUMMARY_POINT: Message = Message {
    name: "SummaryDataPoint",
    fields: &[
        number(3, "time_unix_nano", Time).named("timestamp"),
        number(2, "start_time_unix_nano", Time).named("start"),
        number(4, "count", Fixed64).always(),
        number(5, "sum", Double).always(),
        field(6, "quantile_values", Nested(&QUANTILE)).list().always(),
        attributes(7),
        number(8, "flags", Uint32),
    ],
    children: &[],
};

static QUANTILE: Message = Message {
    name: "ValueAtQuantile",
    fields: &[number(1, "quantile", Double).always(), number(2, "value", Double).always()],
    children: &[],
};

static EXEMPLAR: Message = Message {
    name: "Exemplar",
    fields: &[
        number(2, "time_unix_nano", Time).named("timestamp"),
        number(3, "as_double", Double).named("value").or(6),
        number(6, "as_int", Sfixed64).named("value").or(3),
        field(5, "trace_id", Id(16)),
        field(4, "span_id", Id(8)),
        field(7, "filtered_attributes", Attributes),
    ],
    children: &[],
};
