//! The JSON scanner. It finds a text's marks, then gives each line to the fast path, and to the full grammar if the
//! fast path gives up.

use super::batch::Row;
use super::fast_scan::FastScanner;
use super::grammar::{At, JsonError, Text, check_utf8};
use super::index::Index;
use super::json::MAX_DEPTH;
use super::marks::SimdLevel;

/// Lines are scanned this many bytes at a time, so that their marks stay in the first-level cache.
const WINDOW: usize = 16 << 10;

pub struct Scanner {
    pub(super) simd_level: SimdLevel,
    pub(super) max_depth: usize,
    marks: Vec<u32>,
}

impl Default for Scanner {
    fn default() -> Self {
        Scanner { simd_level: SimdLevel::best(), max_depth: MAX_DEPTH, marks: Vec::new() }
    }
}

impl Scanner {
    /// Checks that `bytes` hold exactly one JSON value of any type.
    pub fn validate(&mut self, bytes: &[u8]) -> Result<(), JsonError> {
        check_utf8(bytes)?;
        let text = self.text(bytes, 0, true);
        text.finish(text.value(text.space(At::default()), 0)?)
    }

    /// Indexes the one object in `bytes`, which may span lines, and lies at offset `base` of its block.
    pub(super) fn object(&mut self, bytes: &[u8], base: usize, index: &mut Index) -> Result<Row, JsonError> {
        check_utf8(bytes)?;
        let text = self.text(bytes, base, true);
        let indexed = index.len();
        let scanned = text.root(text.space(At::default()), index);
        let row = scanned.and_then(|(row, at)| text.finish(at).map(|()| row));
        if row.is_err() {
            index.truncate(indexed);
        }
        row
    }

    /// Indexes one object for each line that is not blank. A row's origin is its line, from 0.
    pub(super) fn lines(
        &mut self,
        bytes: &[u8],
        index: &mut Index,
        rows: &mut Vec<Row>,
        mut reject: impl FnMut(u32, &[u8], JsonError),
    ) {
        let mut base = 0;
        let mut line = 0;
        while base < bytes.len() {
            let least = (base + WINDOW).min(bytes.len());
            let end = memchr::memchr(b'\n', &bytes[least..]).map_or(bytes.len(), |found| least + found + 1);
            // Marking goes first, since it has work to do while the bytes come in from another core's cache.
            let text = self.text(&bytes[base..end], base, false);
            line = text.lines(line, simdutf8::basic::from_utf8(text.bytes).is_ok(), index, rows, &mut reject);
            base = end;
        }
    }

    fn text<'a>(&'a mut self, bytes: &'a [u8], base: usize, spans_lines: bool) -> Text<'a> {
        self.simd_level.mark(bytes, &mut self.marks);
        Text { bytes, base, marks: &self.marks, spans_lines, max_depth: self.max_depth }
    }
}

impl Text<'_> {
    /// Indexes every line, numbering them from `line`. Returns the number of the line after the last.
    fn lines(
        &self,
        mut line: u32,
        all_utf8: bool,
        index: &mut Index,
        rows: &mut Vec<Row>,
        reject: &mut dyn FnMut(u32, &[u8], JsonError),
    ) -> u32 {
        let fast_scan = FastScanner::new(*self);
        let mut at = At::default();
        while at.byte < self.bytes.len() {
            if all_utf8 {
                (at, line) = fast_scan.lines(at, line, index, rows);
            }
            let start = at;
            let indexed = index.len();
            match self.line(start, all_utf8, index) {
                Ok((row, end)) => {
                    if let Some(row) = row {
                        rows.push(Row { origin: line, ..row });
                    }
                    at = end;
                }
                Err(error) => {
                    index.truncate(indexed);
                    at = self.line_end(start);
                    let raw = &self.bytes[start.byte..at.byte];
                    let error = JsonError { offset: error.offset - start.byte as u32, ..error };
                    reject(line, raw.strip_suffix(b"\r").unwrap_or(raw), error);
                }
            }
            at = at.past_mark();
            line += 1;
        }
        line
    }
}
