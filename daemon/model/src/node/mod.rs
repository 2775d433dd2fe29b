//! What a node is: the traits of operators, sources and sinks, and a node type's ports and options.

mod code;
mod codecs;
mod common_options;
mod connector;
mod deadline;
mod ids;
mod inflow;
mod leases;
mod metric_names;
mod node_type;
mod operator;
mod options;
mod ports;
mod recent_error;
mod shape;
mod sink;
mod source;
mod state;
pub mod stats;
mod template;
mod unbound;
mod variable_default;
pub mod watermark;

pub use crate::tape::Tape;
pub use code::{Code, CompileContext};
pub use codecs::{CodecTuning, DecodingOptions, EncodingOptions};
pub use common_options::{Limits, WhenFull, with_limits};
pub use connector::{Backoff, ConnectorError};
pub use deadline::Deadline;
pub use ids::{NodeId, NodeIds, Role};
pub use inflow::{Changelog, Inflow, Outflow};
pub use leases::{Changes, Cut, IN_STATE_TOPIC, Lease, Leases, PARTITION_MOVED, POSITION_KEY, RestoredState};
pub use node_type::{Builtin, Context, Invalid, NodeType, Options, Revision, Runnable, schema_of};
pub use operator::{
    Delay, KEYS_CHECKED_AT_ONCE, LoopDriver, Operator, OperatorFactory, Progress, SaveStatus, Signal, Transform, Work,
};
pub use options::{
    FilePath, Glob, JsonText, PathTemplateText, QueryText, Size, Span, Sql, Start, TemplateText, Timeout, Url, Vrl,
};
pub use ports::{Port, PortKind, PortOptions};
pub use recent_error::RecentError;
pub use shape::{LoopEdge, NodeShape};
pub use sink::{Ack, Barrier, Epoch, Next, Sink, SinkContext, SinkInput, SinkPosition, SinkProgress};
pub use source::{
    ChunkNumber, ControlRecord, POSITIONS_WERE_RESET, PositionUpdates, Positions, Rewind, Room, Source, SourceContext,
};
pub use state::State;
pub use stats::{Stats, Status};
pub use template::{PathTemplate, Template};
pub use unbound::{Binding, NodeSpec, Prepared, UnboundNode, locate};
pub use variable_default::VariableDefault;
