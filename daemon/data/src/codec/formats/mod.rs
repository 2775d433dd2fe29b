//! One file for each codec.

pub mod bytes;
pub mod csv;
pub mod json;
pub mod text;
