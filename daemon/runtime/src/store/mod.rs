//! One SQLite file for each pipeline: checkpoints, spooled batches, variables and results.

mod backup;
mod checkpoints;
mod checksum;
mod cleanup;
mod connection;
mod errors;
mod fault;
mod folder;
mod format;
mod history;
mod load;
mod node_ids;
mod restore;
mod results;
mod shards;
mod snapshot;
mod space;
mod spool;
mod state_folder;
mod variables;

pub use backup::BackupManifest;
pub(crate) use backup::BackupWriter;
pub use connection::Store;
pub(crate) use errors::{ErrorContext, KeptErrors};
pub use folder::{DataDir, file_of, pipelines_in};
pub(crate) use history::{EntryClass, FILE as HISTORY_FILE, HistoryFile, SavedConfiguration};
pub(crate) use restore::{hand_to_owner, restore};
pub use results::{Page, StoredResults};
pub(crate) use snapshot::StoreSnapshot;
