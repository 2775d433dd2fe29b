//! The name and the help text of each metric.

/// A name that ends in `_total` is a counter. Cells hold durations in nanoseconds, and ratios and points in time in
/// thousandths.
#[derive(Clone, Copy, Eq, Ord, PartialEq, PartialOrd)]
pub struct Metric {
    pub name: &'static str,
    pub help: &'static str,
}

macro_rules! metrics {
    ($($constant:ident $name:literal $help:literal)*) => {
        $(pub const $constant: Metric = Metric { name: concat!("headgate_", $name), help: $help };)*
        pub const ALL: &[Metric] = &[$($constant),*];
    };
}

metrics! {
    EVENTS_IN "events_in_total" "Events that a node took, by input port."
    EVENTS_OUT "events_out_total" "Events that left a node, by output port. For a sink, `out` counts confirmed events."
    DROPPED "events_dropped_total" "Events that were given up, by reason."
    KEYS_FORGOTTEN "keys_forgotten_total" "Keys whose state an operator forgot, by reason."
    BYTES_IN "bytes_in_total" "Bytes of the records that a source read."
    BYTES_OUT "bytes_out_total" "Bytes of the events that a sink confirmed."
    INVALID_UTF8 "invalid_utf8_total" "Invalid sequences that the text codec replaced."
    BUSY "busy_seconds_total" "Time that a node spent decoding or processing."
    BACKPRESSURE "backpressure_seconds_total" "Time that a source was held back, or a sink's buffer was full."
    CONTROL_UPDATES "control_updates_total" "Control messages, by result."
    BUFFER "buffer_bytes" "Size of the events that a node holds, in memory and on disk."
    BUFFER_FILL "buffer_fill_ratio" "How near a sink's buffer is to holding back or dropping."
    STATE "state_bytes" "Size of an operator's state in the store, changes included."
    STATE_MEMORY "state_memory_bytes" "Memory that an operator's keyed state takes."
    CHECKPOINT_AGE "checkpoint_age_seconds" "Age of the oldest change in a source's part that no checkpoint covers."
    CONNECTOR_ERRORS "connector_errors_total" "Failed attempts of a source or sink."
    HTTP_REQUESTS "http_source_requests_total" "Requests to an HTTP source, by result."
    SINK_REQUESTS "sink_requests_total" "Requests that a sink has made, by outcome."
    SINK_REQUEST_TIME "sink_request_seconds_total" "Time that a sink's requests have taken."
    SINK_REQUEST_BYTES "sink_request_bytes_total" "Bytes in the bodies of a sink's requests, after compression."
    SINK_RETRIES "sink_retries_total" "Requests that held events which had been sent before."
    SINK_SPOOL "sink_spool_bytes" "Size of the spool in which an archive's unpublished files wait."
    NODE_UP "node_up" "1 unless the node is waiting, paused or failing."
    FILE_GAPS "file_gaps_total" "Times that rotation has taken away lines before they were read, or may have."
    FILE_LAG "file_lag_bytes" "Bytes in the followed files that a source has not read yet."
    FILES_FOLLOWED "files_followed" "Files that a source follows."
    KAFKA_LAG "kafka_lag_records" "Records that a Kafka source has not read yet."
    WATERMARK "watermark_timestamp_seconds" "The event time, since 1970, up to which an operator has closed its windows."
    TABLE_ROWS "table_rows" "Rows in a lookup table."
    TABLE_BYTES "table_bytes" "Memory that a lookup table takes."
    TABLE_LOADS "table_loads_total" "Attempts to load a lookup table's file, by result."
    PLUGIN_COUNTER "plugin_counter_total" "Counters that a plugin keeps."
    PLUGIN_GAUGE "plugin_gauge" "Gauges that a plugin keeps."
    WORKER_CRASHES "plugin_crashes_total" "Times that a plugin's worker process died or did not answer."
    PLUGIN_INFO "plugin_info" "The plugin version that a node runs."
    PLUGIN_RELOADS "plugin_reloads_total" "Attempts to swap a plugin, by result."
    CONFIG_RELOADS "config_reloads_total" "Attempts to reload the configuration, by result."
    CONFIG_DIFFERS "config_differs_from_files" "1 while the running configuration differs from the files."
    CONFIG_REFUSED "config_last_reload_refused" "1 from a refused reload or swap until the next one that is not refused."
    ROLLBACKS "config_rollbacks_total" "Changes that were taken back, by cause."
    BUILD_INFO "build_info" "The version of Headgate."
    PROCESS_CPU "process_cpu_seconds_total" "CPU time of the daemon, without that of plugins' workers."
    PROCESS_MEMORY "process_resident_memory_bytes" "Memory of the daemon, without that of plugins' workers."
}
