//! A batch as bytes for the store, free of the index so that the index can change between releases.
//!
//! Little-endian: the length (u32) and JSON text of the provenance, then for each event its form (low four bits) and row
//! kind (high four), origin (u32), length (u32) and bytes.

use std::sync::Arc;

use super::{Batch, Builder, Form, RowKind, json};

const FORMS: [Form; 5] = [Form::Object, Form::Opaque, Form::Tombstone, Form::Empty, Form::Null];

impl Batch {
    pub fn to_stored(&self) -> Vec<u8> {
        let mut out = Vec::with_capacity(self.size() + self.len() * 9 + 256);
        out.extend([0; 4]);
        json::write_value(&mut out, &self.block.provenance);
        let length = out.len() as u32 - 4;
        out[..4].copy_from_slice(&length.to_le_bytes());
        for event in self.iter() {
            out.extend(
                FORMS.iter().position(|&form| form == event.form()).map(|code| code as u8 | (event.kind() as u8) << 4),
            );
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
            let (form, origin, length) = (*FORMS.get(usize::from(code & 15))?, number(&mut rest)?, number(&mut rest)?);
            let bytes = rest.split_off(..length as usize)?;
            if form == Form::Opaque {
                builder.push_opaque(bytes, origin);
            } else {
                builder.push_written(origin, |out| out.extend_from_slice(bytes));
                builder.rows.last_mut().filter(|row| row.form == Form::Object)?.form = form;
            }
            builder.rows.last_mut()?.kind = *RowKind::ALL.get(usize::from(code >> 4))?;
        }
        Some(builder.finish(Arc::new(provenance)))
    }
}
