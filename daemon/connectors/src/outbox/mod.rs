//! `delivery: exactly_once`. The sink stages its events in a log on disk, and delivers those that a stored checkpoint
//! covers. Each delivery is one transaction, which also stores a *marker*: the place in the log up to which it reaches.
//! After a crash or an unanswered commit, the marker tells where to go on.
//!
//! | Part | Job |
//! |---|---|
//! | `destination` | What a sink implements |
//! | `entry` | The log's format, and the marker |
//! | `queue` | The log with its undelivered events, which both threads use |
//! | `sink` | Stages batches, on the sink's thread |
//! | `delivery` | Runs the transactions, on a thread of its own |

mod delivery;
mod destination;
mod entry;
mod queue;
mod sink;

pub use destination::{Delivery, Destination, Failure, Part, Refusals, Session, Stager, Transaction, Transactions};
pub use sink::Outbox;
