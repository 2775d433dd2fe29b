//! Tests of the binary, as users meet it. They are one program, since each more would be linked anew.
#![allow(clippy::unwrap_used)]

mod support;

mod api;
mod buffers;
mod cases;
mod checkpoints;
mod commands;
mod control;
mod export;
mod faults;
mod files;
mod http;
mod kafka;
mod kafka_groups;
mod limits;
mod loops;
mod pipeline_tests;
mod plugins;
mod readme;
mod reload;
mod rotation;
mod scripts;
mod sockets;
mod sql;
mod systemd;
mod tls;
