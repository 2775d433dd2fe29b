//! Avro. Records are converted straight to and from JSON text, since a tree of values would cost several times as much.

mod container;
mod decode;
mod encode;
mod types;

pub(crate) use container::ContainerReader;
pub(super) use types::AvroSchema;
