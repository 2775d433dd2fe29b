//! Sorts the items of a request into groups that one statement each can write.
//!
//! A statement names only the columns that its rows have, so that the others keep their defaults or their values. It
//! cannot change a row twice, so the later changes of a key wait for a later *round* of statements.

use std::ops::Range;

use indexmap::{IndexMap, IndexSet};

use super::encoder::Change;
use super::table::{Conversion, Table};
use crate::batching::{ItemFailure, Request};
use headgate_data::event::{json, time};

type Hasher = foldhash::fast::RandomState;

/// What the rows of a statement have in common.
#[derive(Clone, Eq, Hash, PartialEq)]
pub(super) struct Shape {
    pub deletes: bool,
    /// Places in [`Table::columns`], in ascending order.
    pub columns: Vec<usize>,
}

pub(super) struct Group {
    pub shape: Shape,
    /// A JSON array of objects, whose keys are the places of their columns.
    pub rows: String,
}

pub(super) struct Changes {
    /// In the order in which they must run.
    pub groups: Vec<Group>,
    pub refused: Vec<(usize, ItemFailure)>,
}

struct Row {
    shape: usize,
    round: usize,
    /// Where the row's object lies in the shared text.
    object: Range<usize>,
    /// The change of the same key in the round before.
    previous: Option<usize>,
    is_superseded: bool,
}

impl Changes {
    pub fn of(request: &Request, table: &Table) -> Changes {
        let mut shapes = IndexSet::<Shape, Hasher>::default();
        let mut shape = Shape { deletes: false, columns: Vec::new() };
        let mut latest = foldhash::HashMap::default();
        let mut values = vec![None; table.columns.len()];
        let (mut rows, mut text, mut refused) = (Vec::<Row>::with_capacity(request.len()), Vec::new(), Vec::new());
        for (position, (_, item)) in request.items().enumerate() {
            let change = Change::of(item);
            let start = text.len();
            if let Err(why) = write_row(&change, table, &mut values, &mut shape, &mut text) {
                refused.push((position, ItemFailure::Refused(why.into())));
                continue;
            }
            let place = shapes.get_index_of(&shape).unwrap_or_else(|| shapes.insert_full(shape.clone()).0);
            let mut previous =
                if change.identity.is_empty() { None } else { latest.insert(change.identity, rows.len()) };
            // A change need not be sent if the next one leaves no trace of it.
            while let Some(earlier) = previous.filter(|&earlier| shape.deletes || rows[earlier].shape == place) {
                rows[earlier].is_superseded = true;
                previous = rows[earlier].previous;
            }
            let round = previous.map_or(0, |earlier| rows[earlier].round + 1);
            rows.push(Row { shape: place, round, object: start..text.len(), previous, is_superseded: false });
        }
        let mut arrays = IndexMap::<(usize, usize), Vec<u8>, Hasher>::default();
        for row in rows.into_iter().filter(|row| !row.is_superseded) {
            let array = arrays.entry((row.round, row.shape)).or_default();
            array.push(if array.is_empty() { b'[' } else { b',' });
            array.extend_from_slice(&text[row.object]);
        }
        arrays.sort_by_key(|&(round, _), _| round);
        let group = |((_, shape), array): ((usize, usize), Vec<u8>)| Group {
            shape: shapes[shape].clone(),
            // Events are UTF-8, so nothing is ever replaced.
            rows: String::from_utf8(array).unwrap_or_else(|error| String::from_utf8_lossy(error.as_bytes()).into())
                + "]",
        };
        Changes { groups: arrays.into_iter().map(group).collect(), refused }
    }
}

/// Appends the fields that have a column, and sets `shape`. The other fields stay behind, since the server would refuse
/// a NUL even in those. `values` is room for one value of each column, and is left empty.
fn write_row<'a>(
    change: &Change<'a>,
    table: &Table,
    values: &mut [Option<&'a [u8]>],
    shape: &mut Shape,
    out: &mut Vec<u8>,
) -> Result<(), &'static str> {
    shape.deletes = change.retracts && !change.identity.is_empty();
    if change.retracts && !shape.deletes && !table.columns.contains_key("@op") {
        return Err(
            "this changelog row retracts an earlier row; the sink needs `key` to delete that row, or the table \
            needs a column `@op`",
        );
    }
    shape.columns.clear();
    for (name, value) in json::members(change.object) {
        if let Some((place, _, column)) = table.columns.get_full(&*json::unescape(name))
            && (column.is_key || !shape.deletes)
            && values[place].replace(value).is_none()
        {
            shape.columns.push(place);
        }
    }
    if !shape.deletes && shape.columns.iter().all(|&place| table.columns[place].is_generated) {
        values.fill(None);
        return Err("the event has no field with the name of a column that the sink writes");
    }
    shape.columns.sort_unstable();
    let mut separator = b'{';
    for &place in &shape.columns {
        out.extend_from_slice(&[std::mem::replace(&mut separator, b','), b'"']);
        json::write_integer(out, place);
        out.extend_from_slice(b"\":");
        write_value(values[place].take().unwrap_or(b"null"), table.columns[place].conversion, out);
    }
    out.push(b'}');
    Ok(())
}

/// A value that cannot be converted is left for the server to judge.
fn write_value(value: &[u8], conversion: Conversion, out: &mut Vec<u8>) {
    let number = || str::from_utf8(value).ok()?.parse::<f64>().ok();
    let time = match (conversion, json::string_body(value)) {
        (Conversion::Integer, None) if value.iter().any(|byte| matches!(byte, b'.' | b'e' | b'E')) => {
            // Beyond 2^53 a float may not be the number that was written.
            if let Some(whole) = number().filter(|number| number.fract() == 0.0 && number.abs() < 9e15) {
                return json::write_integer(out, whole as i64);
            }
            None
        }
        (Conversion::Timestamp | Conversion::Date, None) => number().and_then(time::from_millis),
        // The server drops the offset for a column without a zone, and reads a time without one in its own zone.
        (Conversion::Timestamp, Some(text)) if !text.ends_with(b"Z") => time::parse(&json::unescape(text)),
        _ => None,
    };
    match time {
        Some(time) => json::write_string(out, &time::format(time)),
        None => out.extend_from_slice(value),
    }
}
