//! The stored form of a side's row: the JSON text of each field that the join needs, after its length.

use std::ops::Range;

use crate::sql::run::pairing::field_of;
use crate::sql::step::JoinSide;
use headgate_data::event::{Event, Path};
use headgate_state::varint;

/// The name of each stored field, or `None` for the whole row. The serde form is part of the store's format.
pub(super) type StoredFields = Vec<Option<String>>;

pub(super) struct Layout {
    /// An edit only adds to these, so that the rows which are stored keep their meaning.
    sources: Vec<Option<Path>>,
    /// For each of the side's fields, its place among those.
    places: Vec<usize>,
}

impl Layout {
    /// Also returns the names of the fields that rows stored with `stored` lack.
    pub fn new(side: &JoinSide, stored: StoredFields) -> (Layout, Vec<String>) {
        let mut sources: Vec<_> = stored.iter().map(|name| name.as_deref().map(Path::field)).collect();
        let (mut places, mut added) = (Vec::new(), Vec::new());
        for field in &side.fields {
            places.push(sources.iter().position(|known| *known == field.source).unwrap_or_else(|| {
                added.push(field.source.as_ref().map_or("`*`".into(), |path| format!("`{}`", path.name)));
                sources.push(field.source.clone());
                sources.len() - 1
            }));
        }
        (Layout { sources, places }, added)
    }

    pub fn stored_fields(&self) -> StoredFields {
        self.sources.iter().map(|source| source.as_ref().map(|path| path.name.to_string())).collect()
    }

    pub fn width(&self) -> usize {
        self.places.len()
    }

    #[inline]
    pub fn pack(&self, event: Event, out: &mut Vec<u8>) {
        for source in &self.sources {
            varint::put_bytes(out, field_of(event, source.as_ref()));
        }
    }

    /// Replaces `ranges` with where each stored field is in the row.
    #[inline]
    pub fn unpack(row: &[u8], ranges: &mut Vec<Range<usize>>) {
        let mut rest = row;
        ranges.clear();
        while let Some(text) = varint::take_bytes(&mut rest) {
            let end = row.len() - rest.len();
            ranges.push(end - text.len()..end);
        }
    }

    /// One of the side's fields. An empty row, and one that was stored before the field was added, has NULL.
    #[inline]
    pub fn field<'a>(&self, row: &'a [u8], ranges: &[Range<usize>], index: usize) -> &'a [u8] {
        ranges.get(self.places[index]).map_or(&[], |range| &row[range.clone()])
    }
}
