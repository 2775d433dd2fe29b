//! The `archive` sink, which writes finished, immutable files to a folder or to S3.
//!
//! It is a transactional sink. The events of all open files are appended to one `log`, so a checkpoint syncs one file
//! however many partitions are open. The log also records that a file was opened, and that it was closed under a name.
//! A file is published only once a checkpoint covers that last record. From then on its name and its events can never
//! change, so an upload whose outcome is unknown is simply repeated.
//!
//! | Part | Job |
//! |---|---|
//! | `intake` | Sorts the events of a batch by partition, and encodes them |
//! | `spool` | Knows the files in the log, and decides when one is closed and when the log is full |
//! | `recovery` | Finds the files that an earlier run has left in the log |
//! | `publisher` | Has `content` make each closed file, and a `target` store it, on threads of its own |
//! | `sink` | Runs these, and tells the engine its position |

mod content;
mod file;
mod folder;
mod intake;
mod options;
mod publisher;
mod record;
mod recovery;
mod s3;
#[cfg(test)]
mod simulation;
mod sink;
mod spool;
mod target;

pub use options::SinkOptions;
