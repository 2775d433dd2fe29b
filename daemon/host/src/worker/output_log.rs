//! What a plugin has sent in one call, which a worker records and the daemon applies.
//!
//! Each entry is an operation (u8), a port, a row and a length (u32, little-endian), and that many bytes. The bytes of
//! an edit are, for each change, a path's handle, a length, and the value's JSON. An empty value removes the field.

use std::sync::Arc;

use headgate_plugin::abi::NO_ROW;

use crate::metadata;
use headgate_data::event::{Batch, Builder, Change, ERR, Output, Path, Provenance, RowKind, Scanner, words};

const FORWARD: u8 = 0;
const EDIT: u8 = 1;
const EMIT: u8 = 2;
const EMIT_BYTES: u8 = 3;
const REJECT: u8 = 4;
/// Rejects an event from an earlier call. The bytes are the event, a newline, and the reason.
const REJECT_HELD: u8 = 5;
/// These two change the event that was sent last on the port. The bytes are what the plugin has given.
const SET_METADATA: u8 = 6;
const SET_ROW_KIND: u8 = 7;
const HEAD_SIZE: usize = 13;

#[derive(Default)]
pub(crate) struct Recording(pub Vec<u8>);

impl Recording {
    #[inline]
    fn add(&mut self, operation: u8, port: usize, row: u32, write: impl FnOnce(&mut Vec<u8>)) {
        self.0.push(operation);
        self.0.extend_from_slice([port as u32, row, 0].map(u32::to_le_bytes).as_flattened());
        let start = self.0.len();
        write(&mut self.0);
        let length = (self.0.len() - start) as u32;
        self.0[start - 4..start].copy_from_slice(&length.to_le_bytes());
    }

    pub fn forward(&mut self, port: usize, row: u32) {
        self.add(FORWARD, port, row, |_| {});
    }

    pub fn edit<'a>(&mut self, port: usize, row: u32, changes: impl Iterator<Item = (u32, Option<&'a [u8]>)>) {
        self.add(EDIT, port, row, |out| {
            for (path, value) in changes.map(|(path, value)| (path, value.unwrap_or_default())) {
                out.extend_from_slice([path, value.len() as u32].map(u32::to_le_bytes).as_flattened());
                out.extend_from_slice(value);
            }
        });
    }

    pub fn emit(&mut self, port: usize, cause: u32, bytes: &[u8], opaque: bool) {
        self.add(if opaque { EMIT_BYTES } else { EMIT }, port, cause, |out| out.extend_from_slice(bytes));
    }

    pub fn set_metadata(&mut self, port: usize, cause: u32, changes: &[u8]) {
        self.add(SET_METADATA, port, cause, |out| out.extend_from_slice(changes));
    }

    pub fn set_row_kind(&mut self, port: usize, cause: u32, label: &str) {
        self.add(SET_ROW_KIND, port, cause, |out| out.extend_from_slice(label.as_bytes()));
    }

    /// Removes what was sent for this row and later ones.
    pub fn remove_from(&mut self, first_row: usize) {
        let whole = std::mem::take(&mut self.0);
        let mut rest = &whole[..];
        while let Some(mut head) = rest.get(5..HEAD_SIZE)
            && let (Some(row), Some(length)) = (number(&mut head), number(&mut head))
            && let Some(entry) = rest.split_off(..HEAD_SIZE + length as usize)
        {
            if row == NO_ROW || (row as usize) < first_row {
                self.0.extend_from_slice(entry);
            }
        }
    }

    pub fn reject(&mut self, row: u32, why: &str) {
        self.add(REJECT, 0, row, |out| out.extend_from_slice(why.as_bytes()));
    }
}

#[inline]
fn number(rest: &mut &[u8]) -> Option<u32> {
    Some(u32::from_le_bytes(*rest.split_off(..4)?.first_chunk()?))
}

/// Whether `text` is one JSON value on one line. Common values need no scanner.
#[inline]
fn is_value(text: &[u8], scanner: &mut Scanner) -> bool {
    match text {
        b"true" | b"false" | b"null" | b"0" => true,
        [b'"', body @ .., b'"'] if words::plain_text(body).is_some() => true,
        [b'1'..=b'9', digits @ ..] if digits.iter().all(u8::is_ascii_digit) => true,
        _ => {
            scanner.validate(text).is_ok() && text.trim_ascii() == text && memchr::memchr2(b'\n', b'\r', text).is_none()
        }
    }
}

/// Applies a log to `output`. `None` if the log is damaged, which a plugin's stray memory write can cause. `output`
/// must then be thrown away.
pub(super) fn apply(mut rest: &[u8], paths: &[Path], batch: &Batch, output: &mut Output) -> Option<()> {
    let mut changes = Vec::new();
    let mut scanner = Scanner::default();
    // A worker's checks may pass where the daemon's fail, and the event before must then not be changed.
    let mut was_sent = false;
    while let Some(&operation) = rest.split_off_first() {
        let port = number(&mut rest)? as usize;
        let row = number(&mut rest)?;
        let length = number(&mut rest)?;
        let bytes = rest.split_off(..length as usize)?;
        let event = batch.get(row as usize);
        if (event.is_none() && row != NO_ROW) || port == ERR || port >= output.ports() {
            return None;
        }
        let sent = match operation {
            FORWARD => {
                output.forward(port, event?);
                Ok(())
            }
            EDIT => {
                let mut unread = bytes;
                changes.clear();
                while !unread.is_empty() {
                    let path = paths.get(number(&mut unread)? as usize)?;
                    let length = number(&mut unread)? as usize;
                    let start = bytes.len() - unread.len();
                    unread.split_off(..length).filter(|value| value.is_empty() || is_value(value, &mut scanner))?;
                    changes.push(Change { path, value: (length > 0).then_some(start..start + length) });
                }
                output.edit(port, event?, &changes, bytes)
            }
            EMIT => output.emit(port, event, bytes).map_err(|why| format!("the plugin emitted {why}")),
            EMIT_BYTES => output.emit_opaque(port, event, bytes),
            REJECT => Err(String::from_utf8_lossy(bytes).into_owned()),
            REJECT_HELD => {
                let (text, why) = bytes.split_at(memchr::memchr(b'\n', bytes)?);
                let mut held = Builder::default();
                held.push_written(Provenance::NOWHERE, |out| out.extend_from_slice(text));
                output.report(held.finish(Arc::default()).get(0), &String::from_utf8_lossy(&why[1..]));
                Ok(())
            }
            SET_METADATA | SET_ROW_KIND if !was_sent => continue,
            SET_METADATA => metadata::changed(event, bytes).map(|changed| output.annotate_last(port, &changed)),
            SET_ROW_KIND => {
                RowKind::named(&String::from_utf8_lossy(bytes)).map(|kind| output.set_kind_of_last(port, kind))
            }
            _ => return None,
        };
        was_sent = sent.is_ok() && operation != REJECT_HELD;
        if let Err(why) = sent {
            output.report(event, &why);
        }
    }
    Some(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_damaged_recording_is_refused_or_gives_only_valid_events() {
        let mut recording = Recording::default();
        recording.forward(0, 0);
        recording.edit(0, 1, [(0, Some(&b"\"x\""[..])), (1, Some(b"[12, {}]")), (0, None)].into_iter());
        recording.emit(2, NO_ROW, b"{\"n\":0}", false);
        recording.reject(1, "no");
        let mut rng = fastrand::Rng::with_seed(1);
        let mut refused = 0;
        for _ in 0..20_000 {
            let mut bytes = recording.0.clone();
            let at = rng.usize(..bytes.len());
            bytes[at] = *rng.choice(b"\0\x01\x02\x05\n\"\\}0\xff").unwrap();
            refused += usize::from(!super::super::fuzz::is_applied(&bytes));
        }
        assert!((5_000..19_000).contains(&refused), "{refused}");
    }
}
