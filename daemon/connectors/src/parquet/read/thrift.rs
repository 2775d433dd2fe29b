//! Just enough of Thrift's compact protocol to check a size or a depth before the library acts on it. A failed
//! allocation or a stack overflow would end the process, where a panic can be caught.

use headgate_state::varint;

const STRUCT: u8 = 12;
const MAX_STRUCT_DEPTH: usize = 8;

/// Each method gives `None` for bytes that are cut short or invalid.
pub(super) struct Cursor<'a>(pub &'a [u8]);

impl<'a> Cursor<'a> {
    pub fn take(&mut self, length: usize) -> Option<&'a [u8]> {
        self.0.split_off(..length)
    }

    fn byte(&mut self) -> Option<u8> {
        self.0.split_off_first().copied()
    }

    pub fn varint(&mut self) -> Option<u64> {
        varint::take(&mut self.0)
    }

    fn integer(&mut self) -> Option<i64> {
        varint::take_signed(&mut self.0)
    }

    /// Moves `id` on to a struct's next field, and gives that field's type. The type 0 ends the struct.
    fn field(&mut self, id: &mut i64) -> Option<u8> {
        let header = self.byte()?;
        if header != 0 {
            *id = if header >> 4 == 0 { self.integer()? } else { id.checked_add((header >> 4).into())? };
        }
        Some(header & 0xf)
    }

    /// The structs that we look at hold no list or map.
    fn skip(&mut self, kind: u8, depth: usize) -> Option<()> {
        match kind {
            1 | 2 => Some(()),
            3 => self.byte().map(drop),
            4..=6 => self.varint().map(drop),
            7 => self.take(8).map(drop),
            8 => self.varint().and_then(|length| self.take(length.try_into().ok()?)).map(drop),
            STRUCT if depth < MAX_STRUCT_DEPTH => self.integer_in_struct(0, depth + 1).map(drop),
            _ => None,
        }
    }

    /// Passes over a struct, and gives its integer field with this id, or 0 if it has none.
    fn integer_in_struct(&mut self, wanted: i64, depth: usize) -> Option<i64> {
        let (mut id, mut found) = (0, 0);
        loop {
            match self.field(&mut id)? {
                0 => return Some(found),
                4..=6 if id == wanted => found = self.integer()?,
                kind => self.skip(kind, depth)?,
            }
        }
    }

    /// Moves to the value of a struct's field.
    fn seek(&mut self, wanted: i64) -> Option<()> {
        let mut id = 0;
        loop {
            let kind = self.field(&mut id)?;
            if id == wanted {
                return Some(());
            }
            self.skip(kind, 0)?;
        }
    }
}

/// The size that a page will have when it is unpacked.
pub(super) fn page_size(header: &[u8]) -> Option<u64> {
    let mut cursor = Cursor(header);
    cursor.seek(2)?;
    cursor.integer()?.try_into().ok()
}

/// How deeply the schema in a file's footer is nested.
pub(super) fn schema_depth(footer: &[u8]) -> Option<usize> {
    let mut cursor = Cursor(footer);
    cursor.seek(2)?;
    let short_count = cursor.byte()? >> 4;
    let count = if short_count == 15 { cursor.varint()? } else { short_count.into() };
    // For each group that is open, how many of its children are still to come.
    let mut open: Vec<u64> = Vec::new();
    let mut depth = 0;
    for _ in 0..count {
        while open.pop_if(|children| *children == 0).is_some() {}
        if let Some(children) = open.last_mut() {
            *children -= 1;
        }
        open.push(cursor.integer_in_struct(5, 0)?.try_into().ok()?);
        depth = depth.max(open.len());
    }
    open.iter().all(|&children| children == 0).then_some(depth)
}
