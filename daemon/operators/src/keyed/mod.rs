//! What the stateful operators build on a shard's tables: keys that are bounded, expire and can be swept.

mod adapter;
mod entry;
mod key;
mod keys;
mod limits;
mod sweep;
#[cfg(test)]
mod tests;

pub use adapter::{Factory, KeyedOperator, Log};
pub use entry::{Entry, MAIN, MAP, OWN_TABLES, ordered_time, time_of};
pub use key::{KeyList, MAX_KEY_BYTES, write_canonical};
pub use keys::{Keyed, Opened, Victim};
pub use limits::{AtMaxKeys, Cause, KeyLimits, KeyPolicy, KeyedOptions};
pub use sweep::Sweep;

pub const DAMAGED: &str = "its stored state is damaged";
