//! Events as indexed bytes, and the codecs that read and write them.
//!
//! This crate is internal to Headgate. Its items may change in any release; only the `headgate` crate has a public API.

pub mod codec;
pub mod event;
pub mod seeds;
