//! The rows of a table, by key. A copy costs two reference counts.

use std::sync::Arc;

use indexmap::IndexMap;

use super::key;
use super::key_map::KeyMap;
use super::row::{self, Row};
use headgate_data::event::{Event, json};
use headgate_state::varint;

/// Past this, a row with a new list of column names holds the names itself.
const MAX_HEADER_BYTES: usize = 256 << 10;

type Names = Box<[Box<str>]>;

/// The lists of column names that rows share. Each is found by its names, written as a key.
#[derive(Clone, Default)]
struct Headers {
    lists: IndexMap<Box<[u8]>, Names, foldhash::fast::RandomState>,
    bytes: usize,
}

#[derive(Clone, Default)]
pub struct Rows {
    /// The values are what [`Rows::encode`] makes.
    pub map: KeyMap,
    headers: Arc<Headers>,
}

/// A row on its way into a table. One buffer serves for any number of rows.
#[derive(Default)]
pub struct RowBuffer {
    pub key: Vec<u8>,
    pub record_key: Vec<u8>,
    /// The row, as a value for [`Rows::map`].
    pub value: Vec<u8>,
    header: Vec<u8>,
    cells: Vec<u8>,
}

impl Rows {
    #[inline]
    fn row<'a>(&'a self, (key, mut content): (&'a [u8], &'a [u8])) -> Option<Row<'a>> {
        let record_key = varint::take_bytes(&mut content)?;
        let columns = match (varint::take(&mut content)? as usize).checked_sub(1) {
            Some(index) => Some(&**self.headers.lists.get_index(index)?.1),
            None => None,
        };
        Some(Row { key, record_key, columns, content })
    }

    /// The row that a lookup of this key gives.
    #[inline]
    pub fn find(&self, key: &[u8]) -> Option<Row<'_>> {
        self.row(self.map.find(key)?)
    }

    /// The row that a write with this key replaces.
    pub fn get(&self, key: &[u8]) -> Option<Row<'_>> {
        self.row(self.map.get(key)?)
    }

    /// All rows, in no particular order.
    pub fn iter(&self) -> impl Iterator<Item = Row<'_>> {
        self.map.iter().filter_map(|entry| self.row(entry))
    }

    /// Makes the buffer's `value` from the event, and from the buffer's two keys. `@op` is no part of a row.
    pub fn encode(&mut self, event: Event, buffer: &mut RowBuffer) {
        let RowBuffer { key, record_key, value, header, cells } = buffer;
        let members = || event.members().filter(|(name, _)| name != "@op");
        header.clear();
        cells.clear();
        for (name, text) in members() {
            key::push_text(header, &name);
            row::write_cell(cells, key, text);
        }
        value.clear();
        varint::put_bytes(value, record_key);
        let has_room = self.headers.bytes + header.len() <= MAX_HEADER_BYTES;
        let index = self.headers.lists.get_index_of(&header[..]).or_else(|| has_room.then(|| self.add_header(header)));
        if let Some(index) = index {
            varint::put(value, index as u64 + 1);
            return value.extend_from_slice(cells);
        }
        value.extend([0, b'{']);
        for (index, (name, text)) in members().enumerate() {
            if index > 0 {
                value.push(b',');
            }
            json::write_string(value, &name);
            value.push(b':');
            value.extend_from_slice(text);
        }
        value.push(b'}');
    }

    /// The lists of column names. Rows refer to them by their positions, so lists are only ever added.
    pub fn headers(&self) -> impl ExactSizeIterator<Item = &[u8]> {
        self.headers.lists.keys().map(|header| &**header)
    }

    /// Returns the position of the list.
    pub fn add_header(&mut self, header: &[u8]) -> usize {
        let headers = Arc::make_mut(&mut self.headers);
        let names = key::parts(header).map(|(name, _)| String::from_utf8_lossy(name).into()).collect();
        headers.bytes += header.len();
        headers.lists.insert_full(header.into(), names).0
    }
}
