//! Write Headgate plugins in safe Rust: implement one trait, name the type in its macro, and build a `cdylib`.
//!
//! | Role | Trait | Macro | Test with |
//! |---|---|---|---|
//! | Operator | [`Operator`] | [`export!`] | [`Harness`] |
//! | Source | [`Source`] | [`export_source!`] | [`SourceHarness`] |
//! | Sink | [`Sink`] | [`export_sink!`] | [`SinkHarness`] |
//! | Codec | [`Codec`] | [`export_codec!`] | [`CodecHarness`] |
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
mod codec;
mod errors;
mod event;
mod harness;
mod instance;
mod operator;
mod output;
mod services;
mod sink;
mod source;
#[cfg(feature = "sources")]
#[doc(hidden)]
pub mod sources;
mod state;

pub use codec::{Codec, Events, Framing};
pub use errors::{Retry, Split};
pub use event::{Event, Field};
pub use harness::{CodecHarness, Harness, Sent, SinkHarness, SourceHarness};
pub use operator::{Context, Operator, Port, Progress};
pub use output::{Change, Clock, Level, OUT, Output, RowKind, Telemetry, Value};
pub use sink::{Request, Sink};
pub use source::{Polled, Records, Source};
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
    ($plugin:ty) => {
        $crate::entry!(enter, $plugin);
    };
}

/// Makes a [`Source`] the library's plugin.
#[macro_export]
macro_rules! export_source {
    ($plugin:ty) => {
        $crate::entry!(enter_source, $plugin);
    };
}

/// Makes a [`Sink`] the library's plugin.
#[macro_export]
macro_rules! export_sink {
    ($plugin:ty) => {
        $crate::entry!(enter_sink, $plugin);
    };
}

/// Makes a [`Codec`] the library's plugin.
#[macro_export]
macro_rules! export_codec {
    ($plugin:ty) => {
        $crate::entry!(enter_codec, $plugin);
    };
}

#[doc(hidden)]
#[macro_export]
macro_rules! entry {
    ($enter:ident, $plugin:ty) => {
        /// The one symbol that the daemon looks for.
        #[unsafe(no_mangle)]
        pub extern "C" fn headgate_plugin_entry(host: &'static $crate::abi::Host) -> &'static $crate::abi::Plugin {
            $crate::boundary::$enter::<$plugin>(host)
        }
    };
}
