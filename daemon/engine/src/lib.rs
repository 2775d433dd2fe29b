//! Runs the graph of one pipeline. This crate has no thread, socket, file or clock: the caller hands it input and the
//! time, and carries out the [`Effect`]s that it asks for. So it never waits, and a test can control every step.
//!
//! [`Engine`] moves events and takes checkpoints. [`Pipeline`] wraps an engine, and adds the lifetime of its connectors
//! and the shutdown. Each states the order in which to call it.
//!
//! This crate is internal to Headgate. Its items may change in any release; only the `headgate` crate has a public API.

mod backpressure;
mod binding;
mod buffer;
mod chain;
mod checkpoint;
mod dataflow;
mod effect;
mod engine;
mod graph;
mod idle;
mod loops;
mod meters;
mod node;
mod operators;
mod origin;
mod pipeline;
mod ports;
mod ready;
mod release;
mod reload;
mod replay;
mod reports;
mod scheduler;
mod shadow;
mod sinks;
mod status;
mod storage;
mod variable_change;
mod variables;
mod watermarks;

pub use binding::{BindRequest, BindResult};
pub use chain::{FinishedJob, Job};
pub use checkpoint::ChangeStatus;
pub use effect::Effect;
pub use engine::Engine;
pub use graph::{Block, ControlLink, Graph, GraphNode, TableLink, Target};
pub use node::{Arrival, ArrivedChunk};
pub use pipeline::{Environment, Notice, Now, Pipeline, RunId};
pub use reload::{PreparedReload, Reload, ReloadError};
pub use replay::Replayed;
pub use shadow::{Candidate, CandidateHost, Difference, DifferenceKind, Fork, PortReport, Record, ShadowPlan};
pub use storage::{
    BatchHeader, BufferRange, BufferSnapshot, Checkpoint, CheckpointError, NodeSnapshot, ReadError, Scope, StoreReply,
    StoreRequest, Stored, StoredNode, Variable,
};
pub use variable_change::{ShownValues, VariableChange};
pub use variables::{PendingWrite, Refusal, VariableView, Write, WriteStep};
