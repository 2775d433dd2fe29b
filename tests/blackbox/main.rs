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
mod doubts;
mod export;
mod faults;
mod files;
mod http;
mod kafka;
mod kafka_groups;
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
mod sockets;
mod sql;
mod stores;
mod systemd;
mod taps;
mod tls;
