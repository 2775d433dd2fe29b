//! Turns the rows of a Parquet file into JSON lines.
//!
//! The library decodes the pages of each column into values and levels. Its own assembly of rows builds a tree for each
//! row and knows few logical types, so `schema`, `assemble` and `values` do that part.

mod assemble;
mod column;
mod footer;
mod guard;
mod pages;
mod rows;
mod schema;
mod thrift;
mod values;
mod window;

pub(crate) use rows::RowReader;
pub(crate) use window::RangeReader;
