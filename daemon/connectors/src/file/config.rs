//! What a file source reads and how, whether it reads once or follows.

use std::io;
use std::path::Path;
use std::time::Duration;

use super::content::Content;
use super::selection::Selection;
use headgate_data::codec::Decoding;
use headgate_model::node::Start;

pub(super) struct SourceConfig {
    pub selection: Selection,
    pub decoding: Decoding,
    pub start: Start,
    /// How long a followed file must be quiet before its last multiline event is sent.
    pub quiet_after: Duration,
}

impl SourceConfig {
    pub fn open(&self, path: &Path) -> io::Result<Content> {
        Content::open(path, &self.selection.confine(path)?, self.decoding.codec)
    }
}

pub(super) fn unreadable(path: &Path, error: io::Error) -> String {
    format!("cannot read {}: {error}", path.display())
}
