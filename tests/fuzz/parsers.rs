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
    Ok("parquet") => headgate_connectors::parquet::fuzz::file,
    Ok("records") => headgate_connectors::journald::fuzz::records,
    Ok("vector") => headgate_compiler::import::fuzz::vector,
    Ok("substitution") => headgate_model::vars::fuzz::substitution,
    Ok("sql") => headgate_compiler::fuzz::sql,
    Ok("worker_protocol") => headgate_host::worker_protocol,
    _ => panic!("set TARGET to the name of a folder in seeds"),
});

/// The daemon catches the panics of the Parquet library and of VRL, and libFuzzer's hook would abort at them.
fn allow_expected_panics() {
    let abort = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        if !headgate_model::panics::is_expected() {
            abort(panic);
        }
    }));
}

libfuzzer_sys::fuzz_target!(init: allow_expected_panics(), |input: &[u8]| TARGET(input));
