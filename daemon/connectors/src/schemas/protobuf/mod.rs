//! Protobuf. The library reads and writes the wire format, and this converts its messages to and from JSON.

mod compile;
mod decode;
mod encode;

pub(super) use compile::{compile, find_message};
pub(super) use decode::{push_event, write_json};
pub(super) use encode::encode;
