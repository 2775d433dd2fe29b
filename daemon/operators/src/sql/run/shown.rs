//! Packs the row that was last sent for a group. Its column names are the same for nearly all groups, so they are kept once.
//!
//! A packed row is the index of its list of names, and then each value after its length, all as varints.

use crate::keyed::DAMAGED;
use headgate_data::event::RowBuffer;
use headgate_state::{Tables, varint};

const HEADER: &str = "columns";

/// Each list of column names that the query has had, with the names as JSON spells them.
#[derive(Default)]
pub(super) struct Columns(Vec<Vec<String>>);

impl Columns {
    pub fn open(tables: &Tables) -> Result<Columns, String> {
        let stored = tables.header(HEADER).filter(|_| !tables.is_empty()).map(serde_json::from_slice).transpose();
        Ok(Columns(stored.map_err(|_| DAMAGED)?.unwrap_or_default()))
    }

    pub fn flush(&self, tables: &mut Tables) {
        tables.set_header(HEADER, serde_json::to_vec(&self.0).unwrap_or_default());
    }

    /// Replaces `out` with the packed row.
    pub fn pack<'a, M: Iterator<Item = (&'a [u8], &'a [u8])>>(&mut self, members: impl Fn() -> M, out: &mut Vec<u8>) {
        let mut pack_as = |index: usize, names: &[String]| {
            out.clear();
            varint::put(out, index as u64);
            let mut names = names.iter();
            for (name, value) in members() {
                if names.next().is_none_or(|known| known.as_bytes() != name) {
                    return false;
                }
                varint::put_bytes(out, value);
            }
            names.next().is_none()
        };
        if !self.0.iter().enumerate().rev().any(|(index, names)| pack_as(index, names)) {
            let names: Vec<_> = members().map(|(name, _)| String::from_utf8_lossy(name).into()).collect();
            pack_as(self.0.len(), &names);
            self.0.push(names);
        }
    }

    /// Replaces `out` with the row. `None` if the bytes are damaged.
    pub fn unpack(&self, mut packed: &[u8], out: &mut RowBuffer) -> Option<()> {
        let names = self.0.get(varint::take(&mut packed)? as usize)?;
        let written = out.write(|row| {
            for name in names {
                let value = varint::take_bytes(&mut packed).ok_or(())?;
                row.add_spelt(name.as_bytes(), |out| out.extend_from_slice(value));
            }
            Ok::<_, ()>(())
        });
        written.ok()
    }
}
