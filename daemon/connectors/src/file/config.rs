//! What a file source reads and how, whether it reads once or follows.

use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use super::content::Content;
use super::descriptors::Descriptors;
use super::file_system::{FileStat, FileSystem, Nanos};
use super::selection::Selection;
use headgate_data::codec::Decoding;
use headgate_model::node::Start;

pub(super) struct SourceConfig {
    pub descriptors: Arc<Descriptors>,
    pub selection: Selection,
    pub decoding: Arc<Decoding>,
    pub start: Start,
    pub ignore_older: Option<Duration>,
    /// How long a file must be quiet before a record that could be whole is sent.
    pub quiet_after: Duration,
}

impl SourceConfig {
    pub fn file_system(&self) -> &dyn FileSystem {
        &*self.descriptors.file_system
    }

    pub fn open(&self, path: &Path) -> io::Result<Content> {
        let real_path = self.selection.resolve(self.file_system(), path)?;
        Content::open(&self.descriptors, path, real_path, self.decoding.clone())
    }

    pub fn is_too_old(&self, stat: &FileStat) -> bool {
        let age: Nanos = self.file_system().now().saturating_sub(stat.modified);
        self.ignore_older.is_some_and(|limit| i128::from(age) > limit.as_nanos() as i128)
    }
}

pub(super) fn unreadable(path: &Path, error: io::Error) -> String {
    format!("cannot read {}: {error}", path.display())
}
