//! The syntax of CSV, which both its framing and its writer need.

mod check;
mod guess;
mod header;
mod row;

pub(super) use header::Header;
