//! The built-in operators.

pub mod filter;
pub mod map;
pub mod normalize;
pub mod route;
pub mod split;
pub mod table;
pub mod throttle;

/// The first port after `out` and `err`.
const FIRST_OWN_PORT: usize = 2;
