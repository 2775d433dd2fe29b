//! Control variables: stamps, merging, and binding `$name` into options.

mod bind;
mod convert;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod message;
mod schema;
mod secrets;
mod template;
#[cfg(test)]
mod tests;
mod text;
mod tree;
mod url;
mod values;

use std::sync::Arc;

pub use bind::{Binder, Problem, escape_glob};
pub use convert::{convert_to_default_type, parse_duration, parse_size, parse_typed, parse_value};
pub use message::{ArrivalClock, Message, read_time};
pub use secrets::{SecretOrigin, Secrets, scrub};
pub use text::{Piece, pieces};
pub use tree::{Entry, Shape, Spot, Tree};
pub use values::{Stamp, VariableValues, Written};

/// Gives a variable's value, if it has one.
pub type Lookup<'a> = &'a dyn Fn(&str) -> Option<Arc<serde_json::Value>>;
