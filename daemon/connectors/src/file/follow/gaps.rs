//! Logs and counts the lines that rotation has taken away, as far as that can be known.

use std::path::Path;

use crate::file::position::FilePosition;
use headgate_model::node::Stats;
use headgate_model::node::stats::{self, node_log};

/// An outage can leave a gap in each of thousands of logs.
const MAX_LINES_AT_ONCE: usize = 10;

pub(super) struct Gaps<'a> {
    stats: &'a Stats,
    count: usize,
}

impl<'a> Gaps<'a> {
    pub fn new(stats: &'a Stats) -> Gaps<'a> {
        for kind in ["certain", "possible"] {
            stats.cell(stats::FILE_GAPS, &[("kind", kind)]);
        }
        Gaps { stats, count: 0 }
    }

    /// A file is gone or was truncated, and no copy of it was found.
    pub fn lost(&mut self, position: &FilePosition) {
        let FilePosition { path, read, has_unread, .. } = position;
        let loss = if *has_unread { "its lines" } else { "any lines that it had" };
        self.report(
            *has_unread,
            format_args!(
                "{path} was removed or truncated, and no readable copy of it was found, so {loss} after byte {} are lost",
                read.end
            ),
        );
    }

    pub fn unreadable(&mut self, path: &Path) {
        let why = "it is compressed with neither gzip nor zstd, or cannot be opened";
        self.report(false, format_args!("the rotated file {} may hold unread lines, but {why}", path.display()));
    }

    pub fn outrun(&mut self, log: &Path) {
        let why = "its rotated files were deleted faster than they could be found";
        self.report(false, format_args!("lines of {} may be lost: {why}", log.display()));
    }

    fn report(&mut self, is_certain: bool, message: std::fmt::Arguments) {
        self.stats.cell(stats::FILE_GAPS, &[("kind", if is_certain { "certain" } else { "possible" })]).add(1);
        self.count += 1;
        if self.count <= MAX_LINES_AT_ONCE {
            node_log!(warn, self.stats, "{message}");
        }
    }
}

impl Drop for Gaps<'_> {
    fn drop(&mut self) {
        if self.count > MAX_LINES_AT_ONCE {
            node_log!(
                warn,
                self.stats,
                "{} more files may have lost lines too, and are not logged one by \
                one",
                self.count - MAX_LINES_AT_ONCE
            );
        }
    }
}
