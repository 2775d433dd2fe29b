//! Where a framer can resume.

use serde::{Deserialize, Serialize};

use super::documents::Documents;
use crate::codec::csv::Header;

/// A position between two records. Sources store it, so its serde form is part of the store's format.
#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
pub struct FramePosition {
    /// The number of bytes before this position, after unpacking.
    pub offset: u64,
    pub(super) lines: u64,
    pub(super) from_byte: u64,
    pub(super) layout: Layout,
    /// Lines end in a lone carriage return.
    pub(super) returns: bool,
    /// The rest of this line belongs to a record that is not wanted.
    pub(super) skipping: bool,
    /// In a container's log, the offset before which each stream has been sent. That may be past `offset`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) sent_before: Option<[u64; 3]>,
    /// This many further bytes belong to a binary record that is too large.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) unwanted: Option<u64>,
}

#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
pub(super) enum Layout {
    #[default]
    Unknown,
    Lines,
    Documents(Documents),
    Csv(Header),
}

impl FramePosition {
    /// Jumps to `offset`, keeping what the start of the input has shown about its layout.
    pub fn jump(self, offset: u64, inside_line: bool) -> FramePosition {
        let layout = if matches!(self.layout, Layout::Documents(_)) {
            Layout::Documents(Documents::default())
        } else {
            self.layout
        };
        FramePosition {
            offset,
            lines: 0,
            from_byte: offset,
            layout,
            skipping: inside_line,
            sent_before: None,
            unwanted: None,
            ..self
        }
    }
}
