//! The built-in operators.

pub(crate) mod filter;
pub(crate) mod keyed;
pub(crate) mod map;
pub(crate) mod route;
pub(crate) mod split;
pub(crate) mod throttle;

/// The first port after `out` and `err`.
const FIRST_OWN_PORT: usize = 2;
