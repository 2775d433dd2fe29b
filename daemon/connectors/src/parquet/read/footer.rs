//! Reads the description at the end of a file.

use parquet::basic::CompressionCodec;
use parquet::errors::Result;
use parquet::file::metadata::{
    ParquetMetaData, ParquetMetaDataOptions, ParquetMetaDataReader, ParquetStatisticsPolicy,
};
use parquet::file::reader::Length;

use super::guard::{invalid, unsupported};
use super::thrift;
use super::window::Window;

/// One read of this size gets the whole footer of most files, and the whole of a small file.
const TAIL_SIZE: u64 = 256 << 10;
const MAX_FOOTER_SIZE: u64 = 64 << 20;
const MAX_SCHEMA_DEPTH: usize = 100;
const MAX_COLUMNS: usize = 20_000;

pub(super) fn read(file: &Window) -> Result<ParquetMetaData> {
    let size = file.len();
    let tail = file.bytes(size.saturating_sub(TAIL_SIZE), size.min(TAIL_SIZE))?;
    let length = match tail[..] {
        [.., a, b, c, d, b'P', b'A', b'R', b'1'] => u64::from(u32::from_le_bytes([a, b, c, d])),
        [.., b'P', b'A', b'R', b'E'] => return Err(unsupported("it is encrypted")),
        _ if file.bytes(0, size.min(4))? == b"PAR1"[..] => return Err(invalid("it has no footer")),
        _ => return Err(unsupported("it is in another format, or is compressed as a whole")),
    };
    let start = (size - 8).checked_sub(length).ok_or_else(|| invalid("its footer is longer than the file"))?;
    if length > MAX_FOOTER_SIZE {
        return Err(unsupported(format!("its footer is larger than {} MiB", MAX_FOOTER_SIZE >> 20)));
    }
    let footer = file.bytes(start, length)?;
    if thrift::schema_depth(&footer).ok_or_else(|| invalid("its footer has no valid schema"))? > MAX_SCHEMA_DEPTH {
        return Err(unsupported(format!("its schema is nested more than {MAX_SCHEMA_DEPTH} levels deep")));
    }
    let schema = ParquetMetaDataReader::decode_schema(&footer)?;
    if schema.num_columns() > MAX_COLUMNS {
        return Err(unsupported(format!("it has more than {MAX_COLUMNS} columns")));
    }
    let options = ParquetMetaDataOptions::new()
        .with_schema(schema)
        .with_column_stats_policy(ParquetStatisticsPolicy::SkipAll)
        .with_size_stats_policy(ParquetStatisticsPolicy::SkipAll);
    let metadata = ParquetMetaDataReader::decode_metadata_with_options(&footer, Some(&options))?;
    for column in metadata.row_groups().iter().flat_map(|group| group.columns()) {
        if let codec @ (CompressionCodec::BROTLI | CompressionCodec::LZO) = column.compression_codec() {
            return Err(unsupported(format!("it is compressed with {codec:?}; use Snappy, gzip, zstd or LZ4")));
        } else if column.file_path().is_some_and(|path| !path.is_empty()) {
            return Err(unsupported("it only describes other files"));
        }
    }
    Ok(metadata)
}
