//! One program for all targets, since each more would be linked anew. `TARGET` chooses.
#![no_main]

use std::sync::LazyLock;

use headgate::fuzz;

static TARGET: LazyLock<fn(&[u8])> = LazyLock::new(|| match std::env::var("TARGET").as_deref() {
    Ok("json_lines") => fuzz::json_lines,
    Ok("framing") => fuzz::framing,
    Ok("substitution") => fuzz::substitution,
    Ok("sql") => fuzz::sql,
    Ok("worker_protocol") => fuzz::worker_protocol,
    _ => panic!("set TARGET to the name of a folder in seeds"),
});

libfuzzer_sys::fuzz_target!(|input: &[u8]| TARGET(input));
