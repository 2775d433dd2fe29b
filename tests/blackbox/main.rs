//! Tests of the binary, as users meet it. They are one program, since each more would be linked anew.
#![allow(clippy::unwrap_used)]

mod support;

mod abi;
mod api;
mod buffers;
mod cases;
mod checkpoints;
mod commands;
mod conformance;
mod control;
mod dead_sinks;
mod export;
mod faults;
mod files;
mod finite_runs;
mod following;
mod http;
mod http_bodies;
mod input_warnings;
mod kafka;
mod kafka_groups;
mod kafka_refusals;
mod kafka_stores;
mod kafka_topics;
mod limits;
mod loops;
mod pipeline_tests;
mod plugin_guide;
mod plugins;
mod python;
mod readme;
mod reload;
mod results;
mod rotation;
mod scripts;
mod slow_parts;
mod socket_limits;
mod sockets;
mod sql;
mod store_faults;
mod stores;
mod syslog;
mod systemd;
mod taps;
mod tls;
