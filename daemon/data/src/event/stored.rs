//! A batch as bytes for the store, free of the index so that the index can change between releases.
//!
//! Little-endian: the length (u32) and JSON text of the provenance, then for each event its form (low four bits) and row
//! kind (high four), origin (u32), length (u32) and bytes.

use std::sync::Arc;

use super::batch::Row;
use super::{Batch, Builder, Event, Form, RowKind, json};

const FORMS: [Form; 5] = [Form::Object, Form::Opaque, Form::Tombstone, Form::Empty, Form::Null];

pub(super) fn code_of(event: Event) -> u8 {
    FORMS.iter().position(|&form| form == event.form()).unwrap_or(0) as u8 | (event.kind() as u8) << 4
}

impl Builder {
    /// `None` if the code or the bytes are damaged.
    pub(super) fn push_coded(&mut self, code: u8, origin: u32, bytes: &[u8]) -> Option<()> {
        match *FORMS.get(usize::from(code & 15))? {
            Form::Opaque => self.push_opaque(bytes, origin),
            _ => {
                self.push_written(origin, |out| out.extend_from_slice(bytes));
                self.rows.last().filter(|row| row.form == Form::Object)?;
            }
        }
        self.rows.last_mut()?.set_code(code)
    }
}

impl Row {
    pub(super) fn set_code(&mut self, code: u8) -> Option<()> {
        let form = *FORMS.get(usize::from(code & 15))?;
        let kind = *RowKind::ALL.get(usize::from(code >> 4))?;
        self.form = form;
        self.kind = kind;
        Some(())
    }
}

impl Batch {
    pub fn to_stored(&self) -> Vec<u8> {
        let mut out = Vec::with_capacity(self.size() + self.len() * 9 + 256);
        out.extend([0; 4]);
        json::write_value(&mut out, &self.block.provenance);
        let length = out.len() as u32 - 4;
        out[..4].copy_from_slice(&length.to_le_bytes());
        for event in self.iter() {
            out.push(code_of(event));
            out.extend(event.row.origin.to_le_bytes());
            out.extend(event.row.len.to_le_bytes());
            out.extend_from_slice(event.bytes());
        }
        out
    }

    /// `None` if the bytes are damaged.
    pub fn from_stored(mut rest: &[u8]) -> Option<Batch> {
        fn number(rest: &mut &[u8]) -> Option<u32> {
            Some(u32::from_le_bytes(rest.split_off(..4)?.try_into().ok()?))
        }
        let length = number(&mut rest)? as usize;
        let provenance = serde_json::from_slice(rest.split_off(..length)?).ok()?;
        let mut builder = Builder::with_room(rest.len());
        while let Some(&code) = rest.split_off_first() {
            let origin = number(&mut rest)?;
            let length = number(&mut rest)?;
            builder.push_coded(code, origin, rest.split_off(..length as usize)?)?;
        }
        Some(builder.finish(Arc::new(provenance)))
    }
}
