//! One SQLite file for each pipeline: checkpoints, spooled batches, variables and results.

mod checkpoints;
mod checksum;
mod cleanup;
mod connection;
mod errors;
mod fault;
mod folder;
mod format;
mod load;
mod node_ids;
mod results;
mod shards;
mod space;
mod spool;
mod state_folder;
mod variables;

pub use connection::Store;
pub use folder::{DataDir, file_of, pipelines_in};
pub use results::{Page, StoredResults};
