//! One column of a row group, decoded a batch of rows at a time.

use std::sync::Arc;

use parquet::basic::Type as PhysicalType;
use parquet::column::reader::ColumnReaderImpl;
use parquet::data_type::{
    BoolType, ByteArrayType, DataType, DoubleType, FixedLenByteArrayType, FloatType, Int32Type, Int64Type, Int96Type,
};
use parquet::errors::Result;
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::file::serialized_reader::SerializedPageReader;

use super::guard::invalid;
use super::pages::{CheckedPages, PageMemory};
use super::values::{Meaning, ToJson};
use super::window::Window;

/// A column is a list of entries. An entry's definition level says how many of the optional and repeated fields on the
/// way to the column are present, and only at the highest level does it have a value. Its repetition level says which
/// list it continues, with 0 for a new row.
pub(super) struct Column {
    values: Box<dyn Values>,
    meaning: Meaning,
    /// Levels that are always 0 are not stored.
    definitions: Vec<i16>,
    repetitions: Vec<i16>,
    max_definition: i16,
    entries: usize,
    next_entry: usize,
    next_value: usize,
}

/// The decoded values of one physical type.
trait Values {
    /// Returns how many entries it has read.
    fn read(&mut self, rows: usize, definitions: &mut Vec<i16>, repetitions: &mut Vec<i16>) -> Result<usize>;

    fn write(&self, index: usize, meaning: Meaning, out: &mut Vec<u8>) -> Option<()>;
}

struct TypedValues<T: DataType> {
    reader: ColumnReaderImpl<T>,
    values: Vec<T::T>,
}

impl<T: DataType<T: ToJson>> Values for TypedValues<T> {
    fn read(&mut self, rows: usize, definitions: &mut Vec<i16>, repetitions: &mut Vec<i16>) -> Result<usize> {
        self.values.clear();
        let (_, _, entries) = self.reader.read_records(rows, Some(definitions), Some(repetitions), &mut self.values)?;
        Ok(entries)
    }

    fn write(&self, index: usize, meaning: Meaning, out: &mut Vec<u8>) -> Option<()> {
        self.values.get(index)?.write(meaning, out)
    }
}

fn typed<T: DataType<T: ToJson>>(mut pages: CheckedPages) -> Box<dyn Values> {
    pages.value_size = size_of::<T::T>();
    let reader = ColumnReaderImpl::new(pages.column.clone(), Box::new(pages));
    Box::new(TypedValues::<T> { reader, values: Vec::new() })
}

impl Column {
    pub fn open(file: Window, chunk: &ColumnChunkMetaData, rows: usize, memory: Arc<PageMemory>) -> Result<Column> {
        let pages = SerializedPageReader::new(Arc::new(file), chunk, rows, None)?;
        let pages = CheckedPages { pages, column: chunk.column_descr_ptr(), value_size: 0, memory, last_page_cost: 0 };
        let values = match chunk.column_type() {
            PhysicalType::BOOLEAN => typed::<BoolType>(pages),
            PhysicalType::INT32 => typed::<Int32Type>(pages),
            PhysicalType::INT64 => typed::<Int64Type>(pages),
            PhysicalType::INT96 => typed::<Int96Type>(pages),
            PhysicalType::FLOAT => typed::<FloatType>(pages),
            PhysicalType::DOUBLE => typed::<DoubleType>(pages),
            PhysicalType::BYTE_ARRAY => typed::<ByteArrayType>(pages),
            PhysicalType::FIXED_LEN_BYTE_ARRAY => typed::<FixedLenByteArrayType>(pages),
        };
        Ok(Column {
            values,
            meaning: Meaning::of(chunk.column_descr()),
            definitions: Vec::new(),
            repetitions: Vec::new(),
            max_definition: chunk.column_descr().max_def_level(),
            entries: 0,
            next_entry: 0,
            next_value: 0,
        })
    }

    /// Decodes the entries of the next rows, and returns how many those are.
    pub fn read(&mut self, rows: usize) -> Result<usize> {
        self.definitions.clear();
        self.repetitions.clear();
        self.entries = self.values.read(rows, &mut self.definitions, &mut self.repetitions)?;
        (self.next_entry, self.next_value) = (0, 0);
        let row_starts = self.entries - self.repetitions.iter().filter(|&&level| level > 0).count();
        if row_starts != rows || self.repetition() > 0 {
            return Err(invalid("a column has fewer or more rows than the footer says"));
        }
        Ok(self.entries)
    }

    /// The definition level of the next entry. `None` if there is none.
    #[inline]
    pub fn definition(&self) -> Option<i16> {
        (self.next_entry < self.entries).then(|| self.definitions.get(self.next_entry).copied().unwrap_or(0))
    }

    /// The repetition level of the next entry, or 0 if there is none.
    #[inline]
    pub fn repetition(&self) -> i16 {
        self.repetitions.get(self.next_entry).copied().unwrap_or(0)
    }

    #[inline]
    pub fn skip(&mut self) -> Option<()> {
        self.next_value += usize::from(self.definition()? == self.max_definition);
        self.next_entry += 1;
        Some(())
    }

    /// Appends the next entry, which must have a value. `None` if that value is not one of its type.
    #[inline]
    pub fn write(&mut self, out: &mut Vec<u8>) -> Option<()> {
        self.next_entry += 1;
        self.next_value += 1;
        self.values.write(self.next_value - 1, self.meaning, out)
    }
}
