//! The node type `plugin`, and `codec: {plugin: …}`.

mod options;
mod plugin_type;
mod resolver;
mod with_codec;

pub use options::{codec_schema, option_schema};
pub(crate) use plugin_type::{PluginNodeType, own_options};
pub use resolver::Resolver;
