//! The plugin's side of the C boundary: the hook table of each role, and the host's services.

mod call;
mod codec;
mod operator;
mod sink;
mod source;

pub use codec::enter_codec;
pub use operator::enter;
pub use sink::enter_sink;
pub use source::enter_source;
