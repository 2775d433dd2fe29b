//! Cuts off a last record that a crash has torn. Its event was never confirmed, so the sink gets it again.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::FileExt;

use rustix::fs::XattrFlags;

use headgate_data::codec::Framing;

/// An extended attribute that is set while a sink has the file open, so a crash leaves it behind. It holds an offset at
/// which a record starts.
const OPEN_MARK: &str = "user.headgate.sink";
const BLOCK: usize = 64 << 10;

pub(super) fn mark_open(file: &File, record_start: u64) {
    let _ = rustix::fs::fsetxattr(file, OPEN_MARK, &record_start.to_le_bytes(), XattrFlags::empty());
}

pub(super) fn mark_closed(file: &File) {
    let _ = rustix::fs::fremovexattr(file, OPEN_MARK);
}

pub(super) fn is_marked(file: &File) -> bool {
    read_mark(file).is_some()
}

/// The offset in the mark, if the file has one. A mark without an offset gives one past any end.
fn read_mark(file: &File) -> Option<u64> {
    let mut value = [0; 8];
    let length = rustix::fs::fgetxattr(file, OPEN_MARK, &mut value[..]).ok()?;
    Some(if length == value.len() { u64::from_le_bytes(value) } else { u64::MAX })
}

/// Makes the file end with a whole record, and returns how many bytes that has cost. An unended last line of another
/// program is ended and kept.
pub(super) fn cut_torn_record(mut file: &File, framing: Framing) -> io::Result<u64> {
    let length = file.metadata()?.len();
    let mark = read_mark(file);
    let whole = match mark {
        // Before the mark there may be rows of another program, whose quotes need not be in pairs.
        Some(start) if framing == Framing::CsvRows && start <= length => end_of_last_row(file, start)?,
        Some(start) if framing == Framing::LengthPrefixed && start <= length => end_of_last_frame(file, start, length)?,
        _ if !framing.has_lines() => length,
        _ => end_of_last_line(file, length)?,
    };
    if whole == length {
        return Ok(0);
    }
    // A power cut can leave zeros in place of the last writes, also in a file that was closed since.
    let mut last = [0];
    file.read_exact_at(&mut last, length - 1)?;
    if mark.is_some()
        || (framing.is_text() && last == [0])
        || (framing == Framing::JsonValues && is_torn_object(file, whole)?)
    {
        file.set_len(whole)?;
        return Ok(length - whole);
    }
    file.write_all(b"\n")?;
    Ok(0)
}

fn end_of_last_line(file: &File, length: u64) -> io::Result<u64> {
    let mut block = vec![0; BLOCK];
    let mut end = length;
    while end > 0 {
        let start = end.saturating_sub(BLOCK as u64);
        let block = &mut block[..(end - start) as usize];
        file.read_exact_at(block, start)?;
        if let Some(newline) = memchr::memrchr(b'\n', block) {
            return Ok(start + newline as u64 + 1);
        }
        end = start;
    }
    Ok(0)
}

fn end_of_last_frame(mut file: &File, mut end: u64, length: u64) -> io::Result<u64> {
    io::Seek::seek(&mut file, io::SeekFrom::Start(end))?;
    let (mut reader, mut prefix) = (io::BufReader::new(file), [0; 4]);
    while end + prefix.len() as u64 <= length {
        io::Read::read_exact(&mut reader, &mut prefix)?;
        let size = u32::from_be_bytes(prefix);
        let next = end + prefix.len() as u64 + u64::from(size);
        if next > length {
            break;
        }
        reader.seek_relative(size.into())?;
        end = next;
    }
    Ok(end)
}

/// A quoted cell may hold newlines, so only reading forward from a row's start shows which of them end a row.
fn end_of_last_row(file: &File, row_start: u64) -> io::Result<u64> {
    let mut block = vec![0; BLOCK];
    let mut end = row_start;
    let mut offset = row_start;
    let mut is_quoted = false;
    while let read @ 1.. = file.read_at(&mut block, offset)? {
        for at in memchr::memchr2_iter(b'"', b'\n', &block[..read]) {
            if block[at] == b'"' {
                is_quoted = !is_quoted;
            } else if !is_quoted {
                end = offset + at as u64 + 1;
            }
        }
        offset += read as u64;
    }
    Ok(end)
}

/// Whether the text from `start` is an unfinished JSON object. This finds torn lines on file systems that have no
/// extended attributes.
fn is_torn_object(mut file: &File, start: u64) -> io::Result<bool> {
    let mut first = [0];
    file.read_exact_at(&mut first, start)?;
    io::Seek::seek(&mut file, io::SeekFrom::Start(start))?;
    let parsed = serde_json::from_reader::<_, serde::de::IgnoredAny>(io::BufReader::new(file));
    Ok(first == *b"{" && parsed.is_err_and(|error| error.is_eof()))
}
