//! Recognises input that its codec would read as nonsense.

use crate::codec::format::Framing;
use crate::event::WarningKind;

/// Each format's name, and the offset and bytes of its signature.
const ARCHIVES: [(&str, usize, &[u8]); 7] = [
    ("xz", 0, b"\xfd7zXZ\0"),
    ("bzip2", 4, b"1AY&SY"),
    ("a zip archive or a workbook", 0, b"PK\x03\x04"),
    ("a tar archive", 257, b"ustar"),
    ("Parquet", 0, b"PAR1\x15"),
    ("Avro", 0, b"Obj\x01"),
    ("LZ4", 0, b"\x04\x22\x4d\x18"),
];

/// `head` is the start of a stream of text, after unpacking.
pub(super) fn warn_of_foreign_format(head: &[u8], framing: Framing) {
    let first_line = head.trim_ascii_start().split(|&byte| byte == b'\n').next().unwrap_or_default();
    let archive =
        ARCHIVES.iter().find(|(_, at, signature)| head.get(*at..).is_some_and(|rest| rest.starts_with(signature)));
    let why = match (framing, archive) {
        (_, Some((name @ ("Parquet" | "Avro"), ..))) => {
            format!("the input looks like {name}; a `file` source reads it with `codec: {}`", name.to_lowercase())
        }
        (_, Some((name, ..))) => format!("the input looks like {name}; only gzip and zstd are unpacked"),
        _ if first_line.contains(&0) => {
            "the input holds NUL bytes; if it is UTF-16 with no byte-order mark, set `encoding: utf-16le`".into()
        }
        (Framing::JsonValues, _) if !first_line.is_empty() && !first_line.iter().any(|byte| b"{[".contains(byte)) => {
            "the input does not start as JSON does; for other formats, set `codec` to `csv` or `text`".into()
        }
        _ => return,
    };
    WarningKind::Format.raise(|| why);
}
