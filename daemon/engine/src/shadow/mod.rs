//! Shadow runs: a candidate graph is given what the live graph is given, and their outputs are compared.
//!
//! 1. A [`ShadowPlan`] says which of the candidate's operators must run, and what is compared.
//! 2. At rest, the engine forks the state of those operators, and from then on its `Tracer` reports what it does to their
//!    live counterparts as [`Record`]s. The engine never hears of the candidate again.
//! 3. On another thread, a [`Candidate`] follows the records. It calls each operator when its counterpart was called, and
//!    with the same clock, so that the two differ only where their code does.

mod candidate;
mod comparison;
mod difference;
mod fork;
mod plan;
mod tracer;

pub use candidate::{Candidate, CandidateHost};
pub use comparison::PortReport;
pub use difference::{Difference, DifferenceKind};
pub use fork::Fork;
pub(crate) use fork::{poll_fork, resume, trace_iteration, trace_values};
pub use plan::ShadowPlan;
pub use tracer::Record;
pub(crate) use tracer::{Call, Cause, Tracer};
