//! Control variables: stamps, merging, and binding `$name` into options.

mod bind;
mod convert;
#[cfg(any(test, fuzzing))]
pub(crate) mod fuzz;
mod message;
mod registers;
mod schema;
mod secrets;
#[cfg(test)]
mod tests;
mod text;
mod tree;

use std::sync::Arc;

pub(crate) use bind::{Binder, Problem};
pub(crate) use convert::{keep_kind, parse_duration, parse_size, parse_typed, parse_value};
pub(crate) use message::{Arrivals, Message, read_time};
pub(crate) use registers::{Registers, Stamp, Written};
pub(crate) use secrets::{Secrets, scrub};
pub(crate) use text::{Piece, pieces};
pub(crate) use tree::{Entry, Shape, Spot, Tree};

/// Gives a variable's value, if it has one.
pub(crate) type Lookup<'a> = &'a dyn Fn(&str) -> Option<Arc<serde_json::Value>>;
