//! The codecs whose records mean nothing without a schema: Avro and Protobuf.
//!
//! | Part | Job |
//! |---|---|
//! | `avro`, `protobuf` | Compile a schema, and convert between its records and JSON |
//! | `schema` | One interface to both, with Confluent's framing |
//! | `registry` | Asks a schema registry |
//! | `catalog` | Keeps the schemas that a source or a sink has loaded, and waits for a registry that is down |
//! | `options` | Says where the schemas of keys and values come from |

mod avro;
mod catalog;
mod fault;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod options;
mod protobuf;
mod registry;
mod schema;
#[cfg(test)]
mod tests;

pub(crate) use avro::ContainerReader;
pub(crate) use catalog::{Catalog, RegistryWait, Unusable};
pub(crate) use options::{KeyFormat, MessageCodec, SchemaOptions, Schemas};
pub(crate) use schema::ChunkDecoder;
