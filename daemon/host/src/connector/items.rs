//! The events of a sink's request, as bytes.
//!
//! Each item is whether the event is opaque (u8), the lengths of its metadata and of its bytes (u32, little-endian), and
//! then those two. The metadata is a JSON object, or nothing.

use std::cell::OnceCell;
use std::sync::Arc;

use crate::metadata;
use headgate_data::event::{Batch, Builder, Event, Form, Path, Provenance, Step, prefetch};

const HEAD_SIZE: usize = 9;

#[inline]
pub(crate) fn write_item(event: Event, with_metadata: bool, out: &mut Vec<u8>) {
    let start = out.len();
    out.extend_from_slice(&[u8::from(event.form() == Form::Opaque), 0, 0, 0, 0]);
    out.extend_from_slice(&(event.bytes().len() as u32).to_le_bytes());
    if with_metadata {
        metadata::write_all(event, out);
    } else if let Some(label) = event.kind().label() {
        out.extend(br#"{"op":""#.iter().chain(label.as_bytes()).chain(br#""}"#));
    }
    let length = (out.len() - start - HEAD_SIZE) as u32;
    out[start + 1..start + 5].copy_from_slice(&length.to_le_bytes());
    out.extend_from_slice(event.bytes());
}

struct Item<'a> {
    is_opaque: bool,
    metadata: &'a [u8],
    bytes: &'a [u8],
}

#[derive(Default)]
pub(crate) struct Items<'a> {
    items: Vec<Item<'a>>,
    /// Only a plugin that reads fields pays for finding them.
    batch: OnceCell<Batch>,
}

impl<'a> Items<'a> {
    pub fn read(mut rest: &'a [u8]) -> Option<Items<'a>> {
        let mut items = Vec::new();
        while !rest.is_empty() {
            // Another core has written the items, and each one's place is known only from the one before.
            for line in 16..22 {
                prefetch(rest.as_ptr().wrapping_add(64 * line));
            }
            let (is_opaque, lengths) = rest.split_off(..HEAD_SIZE)?.split_first()?;
            let [metadata, bytes] = [0, 1].map(|place| u32::from_le_bytes(lengths.as_chunks().0[place]) as usize);
            let (metadata, bytes) = (rest.split_off(..metadata)?, rest.split_off(..bytes)?);
            items.push(Item { is_opaque: *is_opaque != 0, metadata, bytes });
        }
        Some(Items { items, batch: OnceCell::new() })
    }

    pub fn len(&self) -> usize {
        self.items.len()
    }

    pub fn events(&self) -> impl Iterator<Item = &[u8]> {
        self.items.iter().map(|item| item.bytes)
    }

    pub fn batch(&self) -> &Batch {
        self.batch.get_or_init(|| {
            let mut builder = Builder::with_room(self.events().map(|bytes| bytes.len() + 1).sum());
            for Item { is_opaque, bytes, .. } in &self.items {
                if *is_opaque {
                    builder.push_opaque(bytes, Provenance::NOWHERE);
                } else {
                    builder.push_written(Provenance::NOWHERE, |out| out.extend_from_slice(bytes));
                }
            }
            builder.finish(Arc::default())
        })
    }

    /// As [`metadata::column`].
    pub fn metadata_column(&self, path: &Path) -> Vec<u8> {
        let mut lines = Vec::new();
        for item in &self.items {
            lines.extend(
                Step::member(item.metadata, &path.name).and_then(|value| path.descend(value)).unwrap_or_default(),
            );
            lines.push(b'\n');
        }
        lines
    }
}
