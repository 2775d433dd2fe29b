//! Write Headgate operator plugins in safe Rust: implement [`Operator`], name it in [`export!`], and build
//! a `cdylib`.
//!
//! ```
//! use headgate_plugin::{Change, Context, Event, Field, Harness, OUT, Operator, Result};
//!
//! #[derive(serde::Deserialize, schemars::JsonSchema)]
//! struct Options {
//!     key: String,
//! }
//!
//! /// Numbers the events of each key.
//! struct Sequence {
//!     key: Field,
//!     number: Field,
//! }
//!
//! impl Operator for Sequence {
//!     const NAME: &str = "sequence";
//!     const VERSION: &str = "1.0.0";
//!     type Options = Options;
//!     type State = i64;
//!
//!     fn new(options: Options) -> Result<Self> {
//!         Ok(Sequence { key: Field::new(&options.key), number: Field::new("number") })
//!     }
//!
//!     fn process(&mut self, event: Event, context: &mut Context<i64>) -> Result {
//!         let key = event.str(&self.key)?.ok_or("the key is missing")?;
//!         let count = context.state.get_or_default(key);
//!         *count += 1;
//!         context.output.edit(OUT, event, &[Change::set(&self.number, *count)]);
//!         Ok(())
//!     }
//! }
//!
//! headgate_plugin::export!(Sequence);
//!
//! # fn main() -> Result {
//! use serde_json::json;
//! let mut harness = Harness::<Sequence>::new(json!({"key": "user"}))?;
//! harness.send(json!({"user": "a"}));
//! let mut harness = harness.swap::<Sequence>()?;
//! harness.send(json!({"user": "a"}));
//! assert_eq!(harness.take(OUT), [json!({"user": "a", "number": 1}), json!({"user": "a", "number": 2})]);
//! # Ok(())
//! # }
//! ```
#![warn(missing_docs)]

#[doc(hidden)]
pub mod abi;
#[doc(hidden)]
pub mod boundary;
mod event;
mod harness;
mod instance;
mod operator;
mod output;
#[cfg(feature = "sources")]
#[doc(hidden)]
pub mod sources;
mod state;

pub use event::{Event, Field};
pub use harness::Harness;
pub use operator::{Context, Operator, Port, Progress};
pub use output::{Change, Level, OUT, Output, Value};
pub use state::State;
/// The versions whose traits and values the SDK uses.
pub use {schemars, serde, serde_json};

/// Any error. Its message is what the user sees.
pub type Error = Box<dyn std::error::Error + Send + Sync>;
/// The result of a hook.
pub type Result<T = ()> = std::result::Result<T, Error>;

/// Makes an [`Operator`] the library's plugin.
#[macro_export]
macro_rules! export {
    ($operator:ty) => {
        /// The one symbol that the daemon looks for.
        #[unsafe(no_mangle)]
        pub extern "C" fn headgate_plugin_entry(host: &'static $crate::abi::Host) -> &'static $crate::abi::Plugin {
            $crate::boundary::enter::<$operator>(host)
        }
    };
}
