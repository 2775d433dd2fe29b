//! What a node is: the traits of operators, sources and sinks, and a kind's ports and options.

mod code;
mod codecs;
mod inflow;
mod kind;
mod operator;
mod options;
mod ports;
mod sink;
mod snapshot;
mod source;
mod state;
pub(crate) mod stats;
mod template;

pub(crate) use code::{Code, Setting};
pub(crate) use codecs::{DecodingOptions, EncodingOptions};
pub(crate) use inflow::{Changelog, Inflow, Outflow};
pub(crate) use kind::{Body, Builtin, Context, Invalid, Kind, LoopEdge, Options, Outline, Revision, schema_of};
pub(crate) use operator::{Blueprint, Delay, Looper, Operator, Progress, Signal, Transform, Work};
pub(crate) use options::{FilePath, Glob, JsonText, QueryText, Size, Span, Sql, Start, Url, Vrl};
pub(crate) use ports::{Port, PortKind, PortOptions};
pub(crate) use sink::{Next, Outlet, Receipt, Sink};
pub(crate) use snapshot::{HeldBatch, HeldRange, NodeSnapshot, Roster, Scope, Spool, Stored, StoredNode, Variable};
pub(crate) use source::{Feed, Moves, Positions, Room, Source, Ticket};
pub(crate) use state::State;
pub(crate) use stats::{Stats, Status};
pub(crate) use template::{Binding, Fallback, Limits, Prepared, Recipe, Template, WhenFull, locate, with_limits};

/// A node's number in its pipeline. It holds across reloads and is never given out again.
pub(crate) type NodeId = u32;
