//! What the source asks of a place that holds objects.

use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;

use crate::file::file_system::Nanos;
use headgate_model::node::SourceContext;

pub(super) const REPLACED: &str = "it was replaced or deleted while it was being read";

/// The checked options that say where the objects are.
pub(in crate::file) trait Origin: Send + Sync {
    /// Finds what would stop a run at once, without using the network.
    fn reserve(&self, follows: bool) -> Result<(), String>;

    /// Loads the files that the options name, other than the input.
    fn check_files(&self) -> Result<(), String> {
        Ok(())
    }

    fn reads(&self, _file: &Path) -> bool {
        false
    }

    fn connect(&self, context: &Arc<dyn SourceContext>) -> Result<Box<dyn Store + '_>, String>;
}

pub(in crate::file) trait Store {
    fn list(&self) -> Result<ObjectListing, Failure>;

    fn open(&self, entry: &Entry) -> Result<Box<dyn Object>, Failure>;

    /// Whether an object can be listed before its writer has finished it.
    fn shows_unfinished(&self) -> bool;
}

pub(in crate::file) trait Object: Send + Sync {
    /// Fails unless the object is still the one that was listed.
    fn read(&self, range: Range<u64>) -> Result<Bytes, Failure>;
}

#[derive(Default)]
pub(in crate::file) struct ObjectListing {
    /// Each glob's objects in the order of their names.
    pub entries: Vec<Entry>,
    /// Why there may be more objects than these, or which glob matches none.
    pub fault: Option<String>,
}

pub(in crate::file) struct Entry {
    /// The path or address, which the object's events carry.
    pub name: Arc<str>,
    /// Where the store finds the object.
    pub key: std::path::PathBuf,
    pub size: u64,
    pub modified: Nanos,
    /// The ETag, if the store gives one.
    pub tag: Option<String>,
}

impl Entry {
    /// Text that changes when the object is replaced.
    pub fn revision(&self) -> String {
        match &self.tag {
            Some(tag) => format!("{} {}", self.size, tag.trim_matches('"')),
            None => format!("{} {}", self.size, self.modified),
        }
    }
}

pub(in crate::file) enum Failure {
    /// One object cannot be read, and the others may be.
    Object(String),
    /// The store does not answer, so no later object is tried either.
    Store(String),
    /// The source has been told to stop.
    Stopped,
}
