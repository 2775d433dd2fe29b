//! One program for all targets, since each more would be linked anew. `TARGET` chooses.
#![no_main]

use std::sync::LazyLock;

static TARGET: LazyLock<fn(&[u8])> = LazyLock::new(|| match std::env::var("TARGET").as_deref() {
    Ok("avro") => headgate_connectors::schemas::fuzz::avro,
    Ok("json_lines") => headgate_data::event::fuzz::json_lines,
    Ok("framing") => headgate_connectors::socket::fuzz::framing,
    Ok("log_lines") => headgate_operators::script::fuzz::log_lines,
    Ok("container_log") => headgate_data::codec::fuzz::container_log,
    Ok("otlp") => headgate_connectors::otlp::fuzz::request,
    Ok("substitution") => headgate_model::vars::fuzz::substitution,
    Ok("sql") => headgate_compiler::fuzz::sql,
    Ok("worker_protocol") => headgate_host::worker_protocol,
    _ => panic!("set TARGET to the name of a folder in seeds"),
});

libfuzzer_sys::fuzz_target!(|input: &[u8]| TARGET(input));
