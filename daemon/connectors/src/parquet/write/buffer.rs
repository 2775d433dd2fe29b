//! The values of one column in the row group that is being collected.

use bytes::Bytes;
use parquet::data_type::{BoolType, ByteArray, ByteArrayType, DataType, DoubleType, Int64Type};
use parquet::errors::Result;
use parquet::file::writer::SerializedColumnWriter;

use super::types::{ColumnType, parse_double, parse_integer, parse_time};
use headgate_data::event::json;
use headgate_data::event::time::LastMinute;

/// How many rows the encoder gets at a time, so that their values stay in the processor's cache.
const ROWS_PER_CALL: usize = 1_024;

pub(super) struct ColumnBuffer {
    column_type: ColumnType,
    /// The rows that are not null. A sparse column takes memory only for those.
    rows: Vec<u32>,
    /// For each of those rows, the bits of its value, or where its value ends in `text`.
    values: Vec<u64>,
    text: Vec<u8>,
    /// The row after the last one that was given a value or a null.
    next_row: u32,
    minute: LastMinute,
}

impl ColumnBuffer {
    /// The memory that a value takes, apart from its text.
    pub const VALUE_SIZE: usize = size_of::<u32>() + size_of::<u64>();

    pub fn new(column_type: ColumnType) -> ColumnBuffer {
        let (rows, values, text) = Default::default();
        ColumnBuffer { column_type, rows, values, text, next_row: 0, minute: LastMinute::default() }
    }

    /// Sets the row's value from JSON text, unless it is set already. `None` if the value is of another type.
    #[inline]
    pub fn push(&mut self, row: u32, value: &[u8]) -> Option<()> {
        if std::mem::replace(&mut self.next_row, row + 1) > row || value == b"null" {
            return Some(());
        }
        let bits = match self.column_type {
            ColumnType::Bool => matches!(value, b"true" | b"false").then_some(u64::from(value == b"true"))?,
            ColumnType::Int64 => i64::try_from(parse_integer(value)?).ok()? as u64,
            ColumnType::UInt64 => u64::try_from(parse_integer(value)?).ok()?,
            ColumnType::Double => parse_double(value)?.to_bits(),
            ColumnType::TimestampMicros => parse_time(json::string_body(value)?, true, &mut self.minute)?.micros as u64,
            ColumnType::TimestampNanos => {
                parse_time(json::string_body(value)?, true, &mut self.minute)?.nanos()? as u64
            }
            ColumnType::Text => {
                let body = json::string_body(value)?;
                // Without an early exit the compiler vectorises this check.
                if body.iter().fold(false, |found, &byte| found | (byte == b'\\')) {
                    json::unescape_with(body, |piece| self.text.extend_from_slice(piece.as_bytes()));
                } else {
                    self.text.extend_from_slice(body);
                }
                self.text.len() as u64
            }
            ColumnType::Json => {
                self.text.extend_from_slice(value);
                self.text.len() as u64
            }
        };
        self.rows.push(row);
        self.values.push(bits);
        Some(())
    }

    /// Encodes the column of a row group with this many rows, and empties the buffer.
    pub fn flush(&mut self, row_count: usize, writer: &mut SerializedColumnWriter) -> Result<()> {
        match self.column_type {
            ColumnType::Bool => self.encode::<BoolType>(row_count, writer, |bits| bits != 0)?,
            ColumnType::Double => self.encode::<DoubleType>(row_count, writer, f64::from_bits)?,
            ColumnType::Int64 | ColumnType::UInt64 | ColumnType::TimestampMicros | ColumnType::TimestampNanos => {
                self.encode::<Int64Type>(row_count, writer, |bits| bits as i64)?;
            }
            ColumnType::Text | ColumnType::Json => {
                // Each value shares this one buffer.
                let text = Bytes::from(std::mem::take(&mut self.text));
                let mut start = 0;
                self.encode::<ByteArrayType>(row_count, writer, |end| {
                    ByteArray::from(text.slice(std::mem::replace(&mut start, end as usize)..end as usize))
                })?;
                self.text.reserve(text.len());
            }
        }
        empty(&mut self.rows);
        empty(&mut self.values);
        self.next_row = 0;
        Ok(())
    }

    fn encode<T: DataType>(
        &self,
        row_count: usize,
        writer: &mut SerializedColumnWriter,
        mut convert: impl FnMut(u64) -> T::T,
    ) -> Result<()> {
        let mut values = Vec::with_capacity(ROWS_PER_CALL);
        let mut done = 0;
        for first in (0..row_count).step_by(ROWS_PER_CALL) {
            let mut levels = [0; ROWS_PER_CALL];
            let levels = &mut levels[..ROWS_PER_CALL.min(row_count - first)];
            let end = done + self.rows[done..].partition_point(|&row| (row as usize) < first + levels.len());
            for &row in &self.rows[done..end] {
                levels[row as usize - first] = 1;
            }
            values.clear();
            values.extend(self.values[done..end].iter().map(|&bits| convert(bits)));
            writer.typed::<T>().write_batch(&values, Some(levels), None)?;
            done = end;
        }
        Ok(())
    }
}

/// Keeps about the room that this row group needed. To keep more would let each column hold on to its peak.
fn empty<T>(items: &mut Vec<T>) {
    items.shrink_to(items.len() * 2);
    items.clear();
}
