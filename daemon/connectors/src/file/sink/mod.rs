//! Appends to one file, or to one file for each value of a template.

mod appender;
mod exactly_once;
mod frames;
mod journal;
mod open_files;
mod options;
mod repair;
mod single;
mod syncer;
mod templated;

pub use options::SinkOptions;
