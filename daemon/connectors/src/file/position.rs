//! What has been read of one file, and what the file is recognised by later: its inode and its content.

use std::path::Path;

use serde::{Deserialize, Serialize};

use super::file_system::{Inode, Nanos};
use headgate_data::codec::FramePosition;

pub(super) const HEAD: usize = 1_024;
pub(super) const TAIL: usize = 256;

/// This is a source's position, so its serde form is part of the store's format. All offsets count unpacked bytes.
#[derive(Clone, Default, Deserialize, Serialize)]
pub(super) struct FilePosition {
    pub path: String,
    /// Where the path leads, if it goes through a link.
    pub real_path: Option<String>,
    /// The name of the log that the file is a generation of, if that is not `path`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub log: Option<String>,
    /// Orders the generations of a log.
    #[serde(default)]
    pub order: u64,
    /// Every generation of the log that was last written before this time is known.
    #[serde(rename = "modified")]
    pub horizon: Option<Nanos>,
    pub inode: Inode,
    /// The hash of the first [`FilePosition::head_length`] bytes.
    pub head: u64,
    /// The first release hashed only bytes that it had read, and stored no length.
    #[serde(default, rename = "head_length")]
    pub hashed: Option<usize>,
    pub read: Fingerprint,
    #[serde(rename = "bookmark")]
    pub frame_position: FramePosition,
    /// The size on disk of a packed file that has been read to its end.
    pub packed_size: Option<u64>,
    /// The file was seen to go on after the position.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_unread: bool,
    /// The file is no longer followed. It, or a copy of it, may still turn up.
    pub retired: bool,
    /// The bytes of `head`, by which a shorter copy is recognised. Only a file that was lost in this run has them.
    #[serde(skip)]
    pub first_bytes: Vec<u8>,
}

impl FilePosition {
    pub fn names(&self) -> impl Iterator<Item = &Path> {
        std::iter::once(&self.path).chain(&self.real_path).chain(&self.log).map(Path::new)
    }

    pub fn head_length(&self) -> usize {
        self.hashed.unwrap_or(self.read.end.min(HEAD as u64) as usize)
    }

    /// Whether the file had no content to be recognised by.
    pub fn is_blank(&self) -> bool {
        self.head_length() == 0
    }
}

/// An offset, and the hash of up to [`TAIL`] bytes before it.
#[derive(Clone, Copy, Default, Deserialize, Serialize)]
pub(super) struct Fingerprint {
    pub end: u64,
    pub hash: u64,
}
