//! What a node is: the traits of operators, sources and sinks, and a kind's ports and options.

mod code;
mod codecs;
mod inflow;
mod node_type;
mod operator;
mod options;
mod ports;
mod sink;
mod snapshot;
mod source;
mod state;
pub mod stats;
mod unbound;

pub use code::{Code, Setting};
pub use codecs::{DecodingOptions, EncodingOptions};
pub use inflow::{Changelog, Inflow, Outflow};
pub use node_type::{Builtin, Context, Invalid, LoopEdge, NodeShape, NodeType, Options, Revision, Runnable, schema_of};
pub use operator::{Delay, LoopDriver, Operator, OperatorFactory, Progress, Signal, Transform, Work};
pub use options::{FilePath, Glob, JsonText, QueryText, Size, Span, Sql, Start, Url, Vrl};
pub use ports::{Port, PortKind, PortOptions};
pub use sink::{Ack, Next, Sink, SinkContext};
pub use snapshot::{BatchHeader, BufferRange, NodeIds, NodeSnapshot, Scope, Spool, Stored, StoredNode, Variable};
pub use source::{ChunkNumber, PositionUpdates, Positions, Room, Source, SourceContext};
pub use state::State;
pub use stats::{Stats, Status};
pub use unbound::{Binding, Limits, NodeSpec, Prepared, UnboundNode, VariableDefault, WhenFull, locate, with_limits};

/// A node's number in its pipeline. It holds across reloads and is never given out again.
pub type NodeId = u32;
