//! Codecs. *Framing* finds the records in a stream of bytes, which is serial and cheap. A *format* turns one record into
//! an event on any worker, and an event into a record.
//!
//! A codec is one file in `formats`, which picks one of the framings, and one variant in `registry.rs`.

mod batch_format;
mod chunk;
mod container;
mod csv;
mod encoder;
mod format;
mod formats;
mod framing;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod records;
mod registry;
mod replay;
mod salvage;
#[cfg(test)]
mod tests;
mod unpack;

pub use batch_format::{BatchFormat, BatchWriter};
pub use chunk::{Chunk, Decoded};
pub use container::{ContainerLogs, UNFINISHED_LINE_TIMEOUT};
pub use encoder::{Encoder, Encoding};
pub use format::{Format, Framing, RecordDecoder, WriteOptions};
pub use framing::{Decoding, FramePosition, Framer, MAX_EVENT_SIZE, READ_SIZE};
pub use records::{Input, is_oversized_error};
pub use registry::Codec;
pub use unpack::{Packing, unpack};
