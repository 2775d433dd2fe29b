//! Events as indexed bytes: batches, the JSON scanner, and splicing.

mod batch;
mod builder;
mod doubt;
#[cfg(any(test, fuzzing))]
pub(crate) mod fuzz;
mod index;
pub(crate) mod json;
mod key;
mod kind;
mod marks;
mod output;
mod path;
mod plain;
mod pool;
mod provenance;
mod raw;
mod retouch;
mod scan;
mod simd;
mod splice;
mod stored;
#[cfg(test)]
mod tests;
pub(crate) mod time;
mod wire;
pub(crate) mod words;

pub(crate) use batch::{Batch, Event, Form};
pub(crate) use builder::Builder;
pub(crate) use doubt::{Doubt, Topic};
pub(crate) use kind::RowKind;
pub(crate) use output::{ERR, OUT, Output, Produced, write_undecoded};
pub(crate) use path::{Path, Step};
pub(crate) use pool::BYTES;
pub(crate) use provenance::{KafkaRecord, KafkaRecords, Part, Provenance};
pub(crate) use raw::Raw;
pub(crate) use scan::{MAX_DEPTH, Scanner};
pub(crate) use splice::Change;
