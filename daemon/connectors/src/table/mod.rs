//! A lookup table that is read from a file, and read again whenever the file changes.

mod load;
mod source;

pub use source::FileTableOptions;
