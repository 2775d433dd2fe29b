//! Bounds the memory that decoding a page takes. The library allocates for whatever counts a page states.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use parquet::basic::Encoding;
use parquet::column::page::{Page, PageMetadata, PageReader};
use parquet::errors::Result;
use parquet::file::serialized_reader::SerializedPageReader;
use parquet::schema::types::ColumnDescPtr;

use super::guard::{invalid, unsupported};
use super::thrift::Cursor;
use super::window::Window;

const MAX_MEMORY: usize = 1 << 30;

/// The memory of the pages that one reader of a row group holds.
#[derive(Default)]
pub(super) struct PageMemory {
    total: AtomicUsize,
    /// The part of `total` for pages that are used up, and that only the present batch of rows keeps alive.
    used_up: AtomicUsize,
    /// What the values of the pages that one column has loaded for the present batch could take once they are decoded.
    decoded: AtomicUsize,
}

impl PageMemory {
    pub fn start_batch(&self) {
        self.total.fetch_sub(self.used_up.swap(0, Relaxed), Relaxed);
    }

    pub fn start_column(&self) {
        self.decoded.store(0, Relaxed);
    }
}

fn charge(counter: &AtomicUsize, cost: usize) -> Result<()> {
    if counter.fetch_add(cost, Relaxed) + cost > MAX_MEMORY {
        return Err(unsupported(format!("its pages need more than {} GiB of memory at once", MAX_MEMORY >> 30)));
    }
    Ok(())
}

pub(super) struct CheckedPages {
    pub pages: SerializedPageReader<Window>,
    pub column: ColumnDescPtr,
    /// The memory that one decoded value takes.
    pub value_size: usize,
    pub memory: Arc<PageMemory>,
    pub last_page_cost: usize,
}

impl CheckedPages {
    fn check(&mut self, page: &Page) -> Result<()> {
        let (count, mut cost) = (page.num_values() as usize, page.buffer().len());
        if page.is_dictionary_page() {
            if count > cost {
                return Err(invalid("a dictionary has more values than bytes"));
            }
            cost += count * self.value_size;
        } else {
            let is_delta = matches!(page.encoding(), Encoding::DELTA_LENGTH_BYTE_ARRAY | Encoding::DELTA_BYTE_ARRAY);
            if is_delta {
                self.check_lengths(page).ok_or_else(|| invalid("a page has more lengths than values"))?;
                cost += count * 2 * size_of::<i32>();
            }
            if self.column.max_rep_level() > 0 {
                // All of the page's values may belong to one row, and would then be decoded at once.
                charge(&self.memory.decoded, count * (self.value_size + 2 * size_of::<i16>()))?;
            }
            self.memory.used_up.fetch_add(std::mem::replace(&mut self.last_page_cost, cost), Relaxed);
        }
        charge(&self.memory.total, cost)
    }

    /// Checks the counts of the one or two runs of lengths with which a delta encoding of strings starts.
    fn check_lengths(&self, page: &Page) -> Option<()> {
        let mut cursor = Cursor(page.buffer());
        if let Page::DataPageV2 { def_levels_byte_len, rep_levels_byte_len, .. } = page {
            cursor.take(*def_levels_byte_len as usize + *rep_levels_byte_len as usize)?;
        } else {
            for _ in [self.column.max_rep_level(), self.column.max_def_level()].iter().filter(|&&level| level > 0) {
                let length = u32::from_le_bytes(cursor.take(4)?.try_into().ok()?);
                cursor.take(length as usize)?;
            }
        }
        for _ in 0..if page.encoding() == Encoding::DELTA_BYTE_ARRAY { 2 } else { 1 } {
            if !cursor.0.is_empty() {
                skip_deltas(&mut cursor, page.num_values().into())?;
            }
        }
        Some(())
    }
}

/// Passes over a run of at most `most` integers in the encoding `DELTA_BINARY_PACKED`.
fn skip_deltas(cursor: &mut Cursor, most: u64) -> Option<()> {
    let (block_size, miniblocks) = (cursor.varint()?, cursor.varint()?);
    let miniblock_size = block_size.checked_div(miniblocks).filter(|&size| size > 0)?;
    let mut left = cursor.varint().filter(|&count| count <= most)?.saturating_sub(1);
    let _first_value = cursor.varint()?;
    while left > 0 {
        let _least_delta = cursor.varint()?;
        for &bit_width in cursor.take(miniblocks.try_into().ok()?)? {
            if left > 0 {
                cursor.take((miniblock_size.checked_mul(bit_width.into())? / 8).try_into().ok()?)?;
                left = left.saturating_sub(miniblock_size);
            }
        }
    }
    Some(())
}

impl Iterator for CheckedPages {
    type Item = Result<Page>;

    fn next(&mut self) -> Option<Result<Page>> {
        self.get_next_page().transpose()
    }
}

impl PageReader for CheckedPages {
    fn get_next_page(&mut self) -> Result<Option<Page>> {
        while let Some(page) = self.pages.get_next_page()? {
            // The library would take an empty page, which pyarrow can write, for the end of the column.
            if page.is_dictionary_page() || page.num_values() > 0 {
                self.check(&page)?;
                return Ok(Some(page));
            }
        }
        Ok(None)
    }

    /// Only skipping rows needs this, and we read the rows that we do not want.
    fn peek_next_page(&mut self) -> Result<Option<PageMetadata>> {
        Err(unsupported("peeking at a page"))
    }

    fn skip_next_page(&mut self) -> Result<()> {
        Err(unsupported("skipping a page"))
    }

    /// A row may go on in the next page. Reading on is right even where it does not.
    fn at_record_boundary(&mut self) -> Result<bool> {
        Ok(false)
    }
}
