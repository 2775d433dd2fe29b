//! The fuzz target for Parquet files. It takes any bytes, and panics if it finds a bug.

use std::io;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;

use super::read::{RangeReader, RowReader};

impl RangeReader for Bytes {
    fn size(&self) -> u64 {
        self.len() as u64
    }

    fn read(&self, range: Range<u64>) -> io::Result<Bytes> {
        Ok(self.slice(range.start as usize..range.end as usize))
    }
}

/// Every row that is read must be valid JSON.
pub fn file(input: &[u8]) {
    let Ok(mut reader) = RowReader::open(Arc::new(Bytes::copy_from_slice(input)), 0, 1 << 16) else { return };
    for chunk in std::iter::from_fn(|| reader.next_chunk().ok()?).take(2) {
        for error in chunk.decode("fuzz").errors.iter() {
            let why = String::from_utf8_lossy(error.field("error").unwrap_or_default());
            assert!(!why.contains("invalid JSON"), "{}", String::from_utf8_lossy(error.bytes()));
        }
    }
}

#[test]
fn the_seeds_and_past_findings_pass() {
    headgate_data::seeds::replay("parquet", file);
}
