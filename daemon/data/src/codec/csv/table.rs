//! Rows that are one line each. The source's thread only finds out that they are, and a worker decodes them.

use std::sync::Arc;

use super::check::{check, warn_of_grouped_number};
use super::row::{Dialect, Row};
use crate::codec::records::{RowDecoder, line_ranges};
use crate::event::{Builder, Key, RowWriter, append_start, bits_where, json, push_bits};

/// Lines are split this many bytes at a time, so that their marks stay in the first-level cache.
const WINDOW: usize = 16 << 10;

/// The columns and the dialect of some rows.
pub(super) struct Table {
    dialect: Dialect,
    columns: Vec<String>,
    /// How many of the columns a row must have.
    named: usize,
    keys: Vec<Key>,
    /// For each byte, whether the name of a column starts with it.
    starts_name: [bool; 256],
}

impl Table {
    /// `None` for a table whose rows cannot be told from a header at a glance.
    pub(super) fn new(dialect: Dialect, columns: &[String], named: usize) -> Option<Arc<Table>> {
        let mut starts_name = [false; 256];
        for name in columns {
            starts_name[usize::from(*name.as_bytes().first().filter(|_| !name.contains('"'))?)] = true;
        }
        let is_ordinary = dialect.delimiter.is_ascii() && !b"\"\r\n".contains(&dialect.delimiter);
        let keys = columns.iter().map(|name| name.as_str().into()).collect();
        let table = Table { dialect, columns: columns.into(), named, keys, starts_name };
        (is_ordinary && !dialect.is_spaced && !columns.is_empty()).then(|| Arc::new(table))
    }

    pub(super) fn has_columns(&self, columns: &[String], named: usize) -> bool {
        self.named == named && self.columns == columns
    }

    /// How many of the first lines are certain to be one row of data each, and their length.
    pub(super) fn count_lines(&self, bytes: &[u8], limit: usize) -> (u32, usize) {
        let quote = if self.dialect.has_quotes { b'"' } else { b'\n' };
        let (mut count, mut start, mut is_quoted, mut first_close) = (0, 0, false, None);
        for at in memchr::memchr3_iter(b'\n', b'\r', quote, bytes) {
            let is_boundary = |byte: u8| byte == self.dialect.delimiter || b"\"\r\n".contains(&byte);
            match bytes[at] {
                b'\n' if !is_quoted && at - start < limit && self.is_data(&bytes[start..=at], first_close) => {
                    (count, start, first_close) = (count + 1, at + 1, None);
                }
                b'\r' if bytes.get(at + 1) == Some(&b'\n') => {}
                b'"' if !is_quoted && (at == start || is_boundary(bytes[at - 1])) => is_quoted = true,
                b'"' if is_quoted && bytes.get(at + 1).copied().is_some_and(is_boundary) => {
                    is_quoted = false;
                    if bytes[start] == b'"' && bytes[at + 1] != b'"' {
                        first_close.get_or_insert(at - start);
                    }
                }
                _ => break,
            }
        }
        (count, start)
    }

    /// Whether a line is no comment, and neither of its first two cells is the name of a column. `first_close` is where
    /// the quotes of the first cell end, if it has any.
    #[inline(always)]
    fn is_data(&self, line: &[u8], first_close: Option<usize>) -> bool {
        let from = first_close.unwrap_or(0);
        let second = line[from..].iter().position(|&byte| byte == self.dialect.delimiter);
        let starts_with_mark = line[0] == 0xef;
        line[0] != b'#'
            && !starts_with_mark
            && !self.starts_with_name(line)
            && !second.is_some_and(|end| self.starts_with_name(&line[from + end + 1..]))
    }

    /// `cells` must end with a newline.
    #[inline(always)]
    fn starts_with_name(&self, cells: &[u8]) -> bool {
        let cell = &cells[usize::from(self.dialect.has_quotes && cells[0] == b'"')..];
        let is_whole = |name: &String| {
            cell.get(name.len()).is_some_and(|next| *next == self.dialect.delimiter || b"\"\r\n".contains(next))
                && cell.starts_with(name.as_bytes())
        };
        self.starts_name[usize::from(cell[0])] && self.columns.iter().any(is_whole)
    }

    /// Replaces `marks` with the places of all bytes that end a cell or need escaping.
    fn mark(&self, bytes: &[u8], marks: &mut Vec<u32>) {
        let delimiter = self.dialect.delimiter;
        let is_mark = |byte| (byte == delimiter) | (byte == b'"') | (byte == b'\\') | (byte < 0x20);
        let (blocks, tail) = bytes.as_chunks::<64>();
        let last = std::array::from_fn(|place| tail.get(place).copied().unwrap_or(0xff));
        marks.clear();
        for (number, block) in blocks.iter().chain([&last]).enumerate() {
            push_bits(bits_where(block, is_mark), number as u32 * 64, marks);
        }
    }

    #[cold]
    fn decode_unusual(&self, row: &mut Row, line: &[u8], origin: u32, events: &mut Builder) -> Result<(), String> {
        row.read(line, true, self.columns.len());
        if !row.is_blank() || line.contains(&b'"') {
            let columns = if row.width() == self.named { &self.columns[..self.named] } else { &self.columns };
            check(row, columns, self.dialect.delimiter)?;
            events.push_written(origin, |out| row.write_json(columns, out));
        }
        Ok(())
    }
}

impl RowDecoder for Table {
    fn size_of_names(&self) -> usize {
        self.keys.iter().map(|key| key.with_colon().len() + 2).sum()
    }

    /// The lines must be ones that [`Table::count_lines`] has counted.
    fn decode(
        &self,
        mut lines: &[u8],
        mut origin: u32,
        events: &mut Builder,
        refuse: &mut dyn FnMut(u32, &[u8], &str),
    ) {
        let (mut marks, mut row) = (Vec::new(), None);
        while !lines.is_empty() {
            let least = WINDOW.min(lines.len());
            let window;
            (window, lines) =
                lines.split_at(memchr::memchr(b'\n', &lines[least..]).map_or(lines.len(), |at| least + at + 1));
            let text = simdutf8::basic::from_utf8(window).ok();
            self.mark(window, &mut marks);
            let mut marks = &marks[..];
            for line in line_ranges(window) {
                let may_be_blank =
                    || window[line.clone()].iter().all(|&byte| byte <= b' ' || byte == self.dialect.delimiter);
                let rest = text.filter(|_| !may_be_blank()).and_then(|text| {
                    let mut cells = Cells { text, marks, start: line.start, dialect: self.dialect };
                    events.try_push_members(origin, |row| cells.write(&self.keys, row).ok_or(())).ok()?;
                    Some(cells.marks)
                });
                marks = rest.unwrap_or_else(|| {
                    let (row, text) = (row.get_or_insert_with(|| Row::new(self.dialect)), &window[line.clone()]);
                    if let Err(why) = self.decode_unusual(row, text, origin, events) {
                        refuse(origin, text.trim_ascii_end(), &why);
                    }
                    &marks[marks.partition_point(|&mark| (mark as usize) < line.end)..]
                });
                origin += 1;
            }
        }
    }
}

/// The cells of one line, from `start` on.
struct Cells<'a> {
    text: &'a str,
    marks: &'a [u32],
    start: usize,
    dialect: Dialect,
}

impl Cells<'_> {
    /// `None` unless the line has one cell for each key.
    #[inline(always)]
    fn write(&mut self, keys: &[Key], row: &mut RowWriter) -> Option<()> {
        let (bytes, mut ended_by) = (self.text.as_bytes(), self.dialect.delimiter);
        for key in keys {
            if ended_by != self.dialect.delimiter {
                return None;
            }
            let mut end = self.take_mark()?;
            ended_by = bytes[end];
            if (ended_by == self.dialect.delimiter) | (ended_by == b'\n') {
                self.write_plain(key, self.start, end, row);
            } else {
                end = self.write_marked(key, end, row)?;
                ended_by = bytes[end];
            }
            self.start = end + 1;
        }
        (ended_by == b'\n').then_some(())
    }

    #[inline(always)]
    fn take_mark(&mut self) -> Option<usize> {
        self.marks.split_off_first().map(|&mark| mark as usize)
    }

    /// Writes text that needs no escaping.
    #[inline(always)]
    fn write_plain(&self, key: &Key, start: usize, end: usize, row: &mut RowWriter) {
        let rest = &self.text.as_bytes()[start..];
        if self.dialect.delimiter == b';' {
            warn_of_grouped_number(&rest[..end - start]);
        }
        row.add_named(key, |out| {
            if start == end {
                return out.extend_from_slice(b"null");
            }
            out.push(b'"');
            append_start(out, rest, end - start);
            out.push(b'"');
        });
    }

    /// Writes a cell whose first mark, `at`, does not end it. Returns the place of the delimiter or newline after it.
    fn write_marked(&mut self, key: &Key, mut at: usize, row: &mut RowWriter) -> Option<usize> {
        let (bytes, delimiter) = (self.text.as_bytes(), self.dialect.delimiter);
        let is_quoted = self.dialect.has_quotes && bytes[at] == b'"';
        let (start, mut is_plain) = (self.start + usize::from(is_quoted), true);
        if is_quoted {
            loop {
                at = self.take_mark()?;
                match bytes[at] {
                    b'"' if bytes[at + 1] != b'"' => break,
                    b'"' => (_, is_plain) = (self.take_mark()?, false),
                    byte => is_plain &= byte != b'\\' && byte >= b' ',
                }
            }
        } else {
            while bytes[at] != delimiter && !matches!(bytes[at], b'\r' | b'\n') {
                (at, is_plain) = (self.take_mark()?, false);
            }
        }
        if is_plain {
            self.write_plain(key, start, at, row);
        } else {
            let cell = self.text.get(start..at)?;
            row.add_named(key, |out| write_escaped(cell, is_quoted, out));
        }
        let end = if is_quoted { self.take_mark()? } else { at };
        if bytes[end] == b'\r' { self.take_mark() } else { Some(end) }
    }
}

/// Writes a cell as a JSON string. In a quoted cell, two quotes stand for one.
fn write_escaped(cell: &str, is_quoted: bool, out: &mut Vec<u8>) {
    let mut rest = cell;
    out.push(b'"');
    while let Some(at) = memchr::memchr(b'"', rest.as_bytes()).filter(|_| is_quoted) {
        json::write_escaped(out, &rest.as_bytes()[..=at]);
        rest = &rest[at + 2..];
    }
    json::write_escaped(out, rest.as_bytes());
    out.push(b'"');
}
