//! Reads a file's rows in order, as chunks of JSON lines.

use std::sync::Arc;

use parquet::errors::Result;
use parquet::file::metadata::{ParquetMetaData, RowGroupMetaData};

use super::assemble::Assembler;
use super::column::Column;
use super::footer;
use super::guard::{guarded, invalid, unsupported};
use super::pages::PageMemory;
use super::schema::{self, Member};
use super::window::{RangeReader, Window};
use crate::parquet::EXTRA_COLUMN_KEY;
use headgate_data::codec::{Chunk, Codec, READ_SIZE};
use headgate_data::event::{BYTES, json};

/// The memory for bytes that are read ahead. A row group that fits is read at once, and a larger one by columns.
const READ_AHEAD: u64 = 32 << 20;
const MIN_BLOCK_SIZE: u64 = 4 << 10;
const SMALL_GROUPS_BLOCK_SIZE: u64 = 1 << 20;
/// A batch grows up to this many rows, as long as it stays within the other two limits.
const MAX_BATCH_ROWS: usize = 1_024;
const BATCH_ENTRIES: usize = 64 << 10;
const BATCH_BYTES: usize = 4 << 20;
/// A batch cannot be decoded again in smaller parts, so one with more entries than this ends the file.
const MAX_BATCH_ENTRIES: usize = 25_000_000;
/// Limits the memory of the rows of one chunk that go to `err`.
const MAX_REFUSED: usize = 256;

pub(crate) struct RowReader {
    file: Window,
    metadata: ParquetMetaData,
    members: Vec<Member>,
    /// The member that holds the fields for which our own writer had no column.
    extra: Option<usize>,
    max_event_size: usize,
    next_group: usize,
    columns: Vec<Column>,
    memory: Arc<PageMemory>,
    /// The rows of the open row group that have not been decoded.
    left_in_group: usize,
    batch: BatchProgress,
    /// The number of the next row, from 0.
    row: u64,
    first_wanted: u64,
    /// An error that comes after the rows that were read before it.
    failure: Option<String>,
}

#[derive(Default)]
struct BatchProgress {
    rows: usize,
    rows_left: usize,
    entries: usize,
    bytes: usize,
}

/// A row that goes to `err`: its place in the chunk, its text, and the reason unless that is its size.
struct Refused(u32, Vec<u8>, Option<String>);

impl RowReader {
    /// Reads the footer. The rows before `first_row` will be passed over.
    pub fn open(file: Arc<dyn RangeReader>, first_row: u64, max_event_size: usize) -> Result<RowReader, String> {
        let file = Window::new(file, SMALL_GROUPS_BLOCK_SIZE);
        let metadata = guarded(|| footer::read(&file))?;
        let root = metadata.file_metadata().schema();
        let members = guarded(|| schema::members(root))?;
        let mut notes = metadata.file_metadata().key_value_metadata().into_iter().flatten();
        let extra_name = notes.find(|note| note.key == EXTRA_COLUMN_KEY).and_then(|note| note.value.as_deref());
        let extra = root.get_fields().iter().position(|field| Some(field.name()) == extra_name);
        Ok(RowReader {
            file,
            metadata,
            members,
            extra,
            max_event_size,
            next_group: 0,
            columns: Vec::new(),
            memory: Arc::default(),
            left_in_group: 0,
            batch: BatchProgress::default(),
            row: 0,
            first_wanted: first_row,
            failure: None,
        })
    }

    /// How many of the file's rows are behind the reader, including those that an earlier reader has given.
    pub fn rows_read(&self) -> u64 {
        self.row.max(self.first_wanted)
    }

    /// The next rows, or `None` at the end. While rows are being passed over, a chunk may be empty.
    pub fn next_chunk(&mut self) -> Result<Option<Chunk>, String> {
        if let Some(why) = &self.failure {
            return Err(why.clone());
        }
        let (first_row, rows_before) = (self.row, self.rows_read());
        let (mut lines, mut refused) = (BYTES.take(READ_SIZE), Vec::new());
        self.failure = guarded(|| self.fill(&mut lines, &mut refused)).err();
        if self.row == first_row {
            return self.failure.clone().map_or(Ok(None), Err);
        }
        // A failure may have left a part of a row.
        lines.truncate(memchr::memrchr(b'\n', &lines).map_or(0, |newline| newline + 1));
        let mut chunk = Chunk::lines(Codec::Json, lines);
        chunk.provenance.lines_before = rows_before;
        for Refused(origin, text, why) in refused {
            match why {
                Some(why) => chunk.refuse(origin, &text, why),
                None => chunk.refuse_oversized(origin, &text, self.max_event_size),
            }
        }
        Ok(Some(chunk))
    }

    fn fill(&mut self, lines: &mut Vec<u8>, refused: &mut Vec<Refused>) -> Result<()> {
        let rows_before = self.rows_read();
        let mut written = 0;
        // The margin lets the last row fit the buffer, unless it is a long one.
        while written < READ_SIZE - READ_SIZE / 16 && refused.len() < MAX_REFUSED {
            if self.batch.rows_left == 0 && !self.next_batch()? {
                break;
            }
            let start = lines.len();
            let limit = start + self.max_event_size;
            let mut assembler = Assembler { columns: &mut self.columns, out: lines, limit, bad_column: None };
            let whole = assembler.row(&self.members, self.extra);
            let bad_column = assembler.bad_column;
            if whole.is_none() || self.columns.iter().any(|column| column.repetition() > 0) {
                return Err(invalid("the columns of a row contradict each other"));
            }
            written += lines.len() - start;
            self.batch.bytes += lines.len() - start;
            self.batch.rows_left -= 1;
            self.row += 1;
            if self.row <= self.first_wanted {
                lines.truncate(start);
                continue;
            }
            if lines.len() > limit || bad_column.is_some() {
                let why = bad_column.filter(|_| lines.len() <= limit).map(|column| self.explain_bad_value(column));
                refused.push(Refused((self.row - rows_before - 1) as u32, lines.split_off(start), why));
            }
            // A row that is refused leaves a blank line, so that the later ones keep their numbers.
            lines.push(b'\n');
        }
        Ok(())
    }

    fn explain_bad_value(&self, column: usize) -> String {
        let name = self.metadata.file_metadata().schema_descr().column(column).path().string();
        let name = json::excerpt(&name);
        format!("the column `{name}` holds a value that its type does not allow, such as text that is not UTF-8")
    }

    /// Decodes the next rows of every column. False at the end of the file.
    fn next_batch(&mut self) -> Result<bool> {
        while self.left_in_group == 0 {
            self.columns.clear();
            // Without columns a file has no data, whatever number of rows it states.
            let group = self.metadata.row_groups().get(self.next_group).filter(|_| !self.members.is_empty());
            let Some(group) = group else { return Ok(false) };
            self.next_group += 1;
            let rows = usize::try_from(group.num_rows())?;
            if rows == 0 || self.row.saturating_add(rows as u64) <= self.first_wanted {
                self.row += rows as u64;
                continue;
            }
            self.memory = Arc::default();
            self.columns = open_columns(&self.file, group, &self.memory)?;
            self.left_in_group = rows;
        }
        let BatchProgress { rows, entries, bytes, .. } = self.batch;
        let is_large = entries > BATCH_ENTRIES || bytes > BATCH_BYTES;
        let rows = if is_large { rows / 2 } else { rows * 2 }.clamp(1, MAX_BATCH_ROWS).min(self.left_in_group);
        self.memory.start_batch();
        let mut entries = 0;
        for column in &mut self.columns {
            self.memory.start_column();
            entries += column.read(rows)?;
            if entries > MAX_BATCH_ENTRIES {
                return Err(unsupported(format!("a few of its rows hold more than {MAX_BATCH_ENTRIES} values")));
            }
        }
        self.batch = BatchProgress { rows, rows_left: rows, entries, bytes: 0 };
        self.left_in_group -= rows;
        Ok(true)
    }
}

fn open_columns(file: &Window, group: &RowGroupMetaData, memory: &Arc<PageMemory>) -> Result<Vec<Column>> {
    let ranges = || group.columns().iter().map(|chunk| chunk.byte_range()).map(|(start, size)| start..start + size);
    let start = ranges().map(|range| range.start).min().unwrap_or(0);
    let end = ranges().map(|range| range.end).max().unwrap_or(0);
    if end - start <= READ_AHEAD {
        file.bytes(start, end - start)?;
    }
    let block_size = (READ_AHEAD / group.num_columns().max(1) as u64).max(MIN_BLOCK_SIZE);
    let open = |(chunk, range): (_, std::ops::Range<u64>)| {
        Column::open(file.part(range.end, block_size), chunk, group.num_rows() as usize, memory.clone())
    };
    group.columns().iter().zip(ranges()).map(open).collect()
}
