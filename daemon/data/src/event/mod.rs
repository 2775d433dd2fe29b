//! Events as indexed bytes: batches, the JSON scanner, and splicing.

mod batch;
mod builder;
mod change;
mod changelog;
mod fast_scan;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod grammar;
mod index;
pub mod json;
mod key;
mod kind;
mod marks;
mod output;
mod path;
mod pool;
mod provenance;
mod raw;
mod row_writer;
mod scan;
mod simd;
mod splice;
mod splice_fast;
mod stored;
#[cfg(test)]
mod tests;
pub mod time;
mod warning;
mod wire;
pub mod words;

pub use batch::{Batch, Event};
pub use builder::Builder;
pub use change::Change;
pub use changelog::{ChangelogRows, Spelling};
pub use json::MAX_DEPTH;
pub use key::Key;
pub use kind::{Form, RowKind};
pub(crate) use marks::push_bits;
pub use output::{ERR, OUT, Output, Produced, write_undecoded};
pub use path::{Path, Step};
pub use pool::BYTES;
pub use provenance::{KafkaRecord, KafkaRecords, Partition, Provenance};
pub use raw::Raw;
pub(crate) use raw::append_start;
pub use row_writer::{RowBuffer, RowWriter};
pub use scan::Scanner;
pub(crate) use simd::bits_where;
pub use simd::prefetch;
pub use warning::{InputWarning, WarningKind};
