//! Splits events into columns, and writes those a row group at a time.

use std::io::{self, Write};
use std::sync::Arc;

use parquet::basic::{self, GzipLevel, LogicalType, Repetition, TimeUnit, Type as PhysicalType, ZstdLevel};
use parquet::errors::ParquetError;
use parquet::file::metadata::KeyValue;
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::types::Type;

use super::buffer::ColumnBuffer;
use super::columns::Columns;
use super::names::Names;
use super::types::ColumnType;
use crate::compression::Compression;
use crate::parquet::EXTRA_COLUMN_KEY;
use headgate_data::event::{Batch, Event, json};

/// A row group ends when its values take this much memory, or it has this many rows.
const ROW_GROUP_SIZE: usize = 32 << 20;
const ROW_GROUP_ROWS: u32 = 1 << 18;
/// A column whose distinct values take more than this is written plainly from there on, which saves hashing them.
const MAX_DICTIONARY_SIZE: usize = 256 << 10;

/// Writes one file. After an error the file is of no use.
pub struct Writer<W: Write + Send> {
    file: SerializedFileWriter<W>,
    names: Names,
    buffers: Vec<ColumnBuffer>,
    /// The last column, for the fields that have none of their own.
    extra: Option<ColumnBuffer>,
    extra_object: Vec<u8>,
    rows: u32,
    size: usize,
}

impl<W: Write + Send> Writer<W> {
    /// `columns` must have observed every event that will be written. The writer buffers what it writes to `out`.
    pub fn new(out: W, columns: &Columns, compression: Compression) -> io::Result<Writer<W>> {
        let extra_name = columns.extra_name();
        let extra_column = extra_name.as_deref().map(|name| (name, ColumnType::Json));
        let fields = columns.names().iter().zip(columns.types()).chain(extra_column).map(field);
        let fields = fields.collect::<Result<_, _>>().map_err(to_io)?;
        let schema = Type::group_type_builder("event").with_fields(fields).build().map_err(to_io)?;
        let extra = extra_name.as_ref().map(|_| ColumnBuffer::new(ColumnType::Json));
        let properties = properties(compression, extra_name).map_err(to_io)?;
        Ok(Writer {
            file: SerializedFileWriter::new(out, Arc::new(schema), Arc::new(properties)).map_err(to_io)?,
            names: columns.names().clone(),
            buffers: columns.types().map(ColumnBuffer::new).collect(),
            extra,
            extra_object: Vec::new(),
            rows: 0,
            size: 0,
        })
    }

    /// Adds a row for each event of a batch that [`read_lines`](super::read_lines) has given.
    pub fn write(&mut self, batch: &Batch) -> io::Result<()> {
        for event in batch.iter() {
            if self.push(event).is_none() {
                return Err(io::Error::new(io::ErrorKind::InvalidData, "an event does not fit the file's columns"));
            }
            if self.size >= ROW_GROUP_SIZE || self.rows >= ROW_GROUP_ROWS {
                self.flush().map_err(to_io)?;
            }
        }
        Ok(())
    }

    /// Writes the last row group and the footer.
    pub fn finish(mut self) -> io::Result<W> {
        if self.rows > 0 {
            self.flush().map_err(to_io)?;
        }
        // `into_inner` flushes too, but would hide the kind of an error.
        self.file.flush()?;
        self.file.into_inner().map_err(to_io)
    }

    #[inline]
    fn push(&mut self, event: Event) -> Option<()> {
        let mut has_extra_fields = false;
        // If a key occurs twice the last one wins, and a buffer keeps the first value that it gets for a row.
        for (key, value) in event.raw_members().rev() {
            match self.names.find(key) {
                Some(column) => self.buffers[column].push(self.rows, value)?,
                None => has_extra_fields = true,
            }
        }
        if has_extra_fields {
            self.collect_extra_fields(event);
            self.extra.as_mut()?.push(self.rows, &self.extra_object)?;
        }
        self.rows += 1;
        self.size += event.bytes().len() + event.raw_members().len() * ColumnBuffer::VALUE_SIZE;
        Some(())
    }

    fn collect_extra_fields(&mut self, event: Event) {
        let object = &mut self.extra_object;
        object.clear();
        for (key, value) in event.raw_members() {
            if self.names.find(key).is_none() {
                object.extend_from_slice(if object.is_empty() { b"{\"" } else { b",\"" });
                object.extend_from_slice(key);
                object.extend_from_slice(b"\":");
                json::write_compact(object, value);
            }
        }
        object.push(b'}');
    }

    fn flush(&mut self) -> Result<(), ParquetError> {
        let mut group = self.file.next_row_group()?;
        for buffer in self.buffers.iter_mut().chain(&mut self.extra) {
            let mut column = group.next_column()?.ok_or_else(|| ParquetError::General("a column is missing".into()))?;
            buffer.flush(self.rows as usize, &mut column)?;
            column.close()?;
        }
        group.close()?;
        (self.rows, self.size) = (0, 0);
        Ok(())
    }
}

fn field((name, column_type): (&str, ColumnType)) -> Result<Arc<Type>, ParquetError> {
    let (physical, logical) = match column_type {
        ColumnType::Bool => (PhysicalType::BOOLEAN, None),
        ColumnType::Int64 => (PhysicalType::INT64, None),
        ColumnType::UInt64 => (PhysicalType::INT64, Some(LogicalType::integer(64, false))),
        ColumnType::Double => (PhysicalType::DOUBLE, None),
        ColumnType::TimestampMicros => (PhysicalType::INT64, Some(LogicalType::timestamp(true, TimeUnit::MICROS))),
        ColumnType::TimestampNanos => (PhysicalType::INT64, Some(LogicalType::timestamp(true, TimeUnit::NANOS))),
        ColumnType::Text => (PhysicalType::BYTE_ARRAY, Some(LogicalType::String)),
        ColumnType::Json => (PhysicalType::BYTE_ARRAY, Some(LogicalType::Json)),
    };
    let builder = Type::primitive_type_builder(name, physical).with_repetition(Repetition::OPTIONAL);
    builder.with_logical_type(logical).build().map(Arc::new)
}

fn properties(compression: Compression, extra_name: Option<String>) -> Result<WriterProperties, ParquetError> {
    // A column's values resemble each other, so higher levels gain little for their time.
    let compression = match compression {
        Compression::None => basic::Compression::UNCOMPRESSED,
        Compression::Gzip => basic::Compression::GZIP(GzipLevel::try_new(2)?),
        Compression::Zstd => basic::Compression::ZSTD(ZstdLevel::try_new(1)?),
    };
    Ok(WriterProperties::builder()
        .set_created_by(concat!("headgate version ", env!("CARGO_PKG_VERSION")).into())
        .set_compression(compression)
        .set_dictionary_page_size_limit(MAX_DICTIONARY_SIZE)
        // Readers skip row groups by these statistics. An index of the pages would stay in memory until the footer.
        .set_statistics_enabled(EnabledStatistics::Chunk)
        .set_offset_index_disabled(true)
        .set_key_value_metadata(extra_name.map(|name| vec![KeyValue::new(EXTRA_COLUMN_KEY.into(), name)]))
        .build())
}

/// Keeps an error of the disk as it is, so that the caller can tell its kind.
fn to_io(error: ParquetError) -> io::Error {
    match error {
        ParquetError::External(cause) => cause.downcast().map_or_else(io::Error::other, |error| *error),
        other => io::Error::other(other),
    }
}
