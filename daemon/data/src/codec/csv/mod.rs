//! The syntax of CSV, which both its framing and its writer need.

mod check;
mod guess;
mod header;
mod row;
mod table;

pub(super) use header::Header;
