//! One row of a table as bytes. Stored tables hold these bytes, so their form never changes.
//!
//! A row is the key of the Kafka record that it came with, the number of its list of column names, and its cells. Each
//! cell is a number, whose low two bits give its kind, and then its bytes. Without a list, the number is 0 and the row
//! is a JSON object.

use super::field::Field;
use super::key;
use headgate_data::event::words::are_equal;
use headgate_data::event::{Step, json};
use headgate_state::varint;

const STRING: usize = 0;
const OTHER: usize = 1;
/// A string that is also a part of the row's key, and so is not kept twice. The number gives the part, not a length.
const KEY_PART: usize = 2;

#[derive(Clone, Copy)]
pub enum Cell<'a> {
    /// What stands between the quotes of a JSON string.
    String(&'a [u8]),
    Json(&'a [u8]),
}

impl Cell<'_> {
    pub fn write_json(self, out: &mut Vec<u8>) {
        match self {
            Cell::String(body) => {
                out.push(b'"');
                out.extend_from_slice(body);
                out.push(b'"');
            }
            Cell::Json(text) => out.extend_from_slice(text),
        }
    }
}

/// Appends a value, given as JSON text, to the cells of a row with this key.
#[inline]
pub(super) fn write_cell(out: &mut Vec<u8>, key: &[u8], value: &[u8]) {
    let (kind, bytes) = json::string_body(value).map_or((OTHER, value), |body| (STRING, body));
    // Looking only at the key's two ends keeps this cheap for the cells that are no part of it.
    if kind == STRING
        && (key.starts_with(bytes) || key.split_last().is_some_and(|(_, rest)| rest.ends_with(bytes)))
        && let Some(part) = key::parts(key).position(|(text, _)| text == bytes)
    {
        return varint::put(out, (part << 2 | KEY_PART) as u64);
    }
    varint::put(out, (bytes.len() << 2 | kind) as u64);
    out.extend_from_slice(bytes);
}

#[derive(Clone, Copy)]
pub struct Row<'a> {
    pub key: &'a [u8],
    /// The key of the Kafka record that the row came with, or nothing.
    pub record_key: &'a [u8],
    pub(super) columns: Option<&'a [Box<str>]>,
    pub(super) content: &'a [u8],
}

impl<'a> Row<'a> {
    #[inline(always)]
    fn read_cell(self, rest: &mut &'a [u8]) -> Option<Cell<'a>> {
        let head = varint::take(rest)? as usize;
        Some(match head & 3 {
            STRING => Cell::String(rest.split_off(..head >> 2)?),
            OTHER => Cell::Json(rest.split_off(..head >> 2)?),
            _ => Cell::String(key::parts(self.key).nth(head >> 2)?.0),
        })
    }

    /// If a name occurs twice, the last one wins, as it does in an event.
    #[inline]
    fn column(self, name: &str) -> Option<Cell<'a>> {
        let Some(columns) = self.columns else { return Step::member(self.content, name).map(Cell::Json) };
        let mut rest = self.content;
        for _ in 0..columns.iter().rposition(|column| are_equal(column, name))? {
            let head = varint::take(&mut rest)? as usize;
            if head & 3 != KEY_PART {
                rest = rest.get(head >> 2..)?;
            }
        }
        self.read_cell(&mut rest)
    }

    #[inline]
    pub fn get(self, field: &Field) -> Option<Cell<'a>> {
        self.column(&field.name).or_else(|| {
            let path = field.path.as_ref()?;
            match self.column(&path.name)? {
                Cell::Json(value) => path.descend(value).map(Cell::Json),
                string => path.steps.is_empty().then_some(string),
            }
        })
    }

    pub fn write_json(self, out: &mut Vec<u8>) {
        let Some(columns) = self.columns else { return out.extend_from_slice(self.content) };
        let mut rest = self.content;
        out.push(b'{');
        for (index, name) in columns.iter().enumerate() {
            if index > 0 {
                out.push(b',');
            }
            json::write_string(out, name);
            out.push(b':');
            self.read_cell(&mut rest).unwrap_or(Cell::Json(b"null")).write_json(out);
        }
        out.push(b'}');
    }
}
