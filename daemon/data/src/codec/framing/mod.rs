//! Finds the records in a stream of bytes, or in a message that its transport has framed.

mod binary;
mod decoding;
mod documents;
mod foreign;
mod framer;
mod layout;
mod message;
mod position;

pub(super) use decoding::transcode;
pub use decoding::{Decoding, MAX_EVENT_SIZE};
pub use framer::{Framer, READ_SIZE};
pub use position::FramePosition;
