//! S3, and the stores that speak its protocol.
//!
//! [`S3Options::bucket`] checks the options and does no I/O. [`Bucket::connect`] reads the environment and gives a
//! [`Client`], whose requests need a Tokio runtime. A client gives up on a request within seconds of its first failure,
//! so that the caller can show the reason and try again.

mod client;
mod container;
mod credentials;
mod crypto;
mod errors;
mod location;
mod options;
mod profile;
mod transport;

pub use client::{Bucket, Client};
pub use location::Location;
pub use options::S3Options;
