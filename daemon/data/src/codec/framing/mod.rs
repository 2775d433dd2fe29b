//! Finds the records in a stream of bytes, or in a message that its transport has framed.

mod decoding;
mod documents;
mod foreign;
mod framer;
mod layout;
mod message;

pub(super) use decoding::transcode;
pub use decoding::{Decoding, MAX_EVENT_SIZE};
pub use framer::{FramePosition, Framer, READ_SIZE};
