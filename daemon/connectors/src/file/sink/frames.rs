//! Compressed files. Each batch is one *frame*, a gzip member or a zstd frame, so a crash can tear only the last.

use std::fs::File;
use std::io::{self, BufReader, Read, Seek, SeekFrom, Write};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;

use rustix::fs::OFlags;

use crate::compression::Compression;

const BLOCK: usize = 64 << 10;

/// How every frame starts.
fn magic(compression: Compression) -> &'static [u8] {
    match compression {
        Compression::None => b"",
        Compression::Gzip => b"\x1f\x8b\x08",
        Compression::Zstd => b"\x28\xb5\x2f\xfd",
    }
}

fn unreadable(why: String) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, why)
}

/// The first few bytes from an offset on.
fn peek(file: &File, offset: u64) -> io::Result<Vec<u8>> {
    let mut start = [0; 4];
    let length = file.read_at(&mut start, offset)?;
    Ok(start[..length].into())
}

/// Whether these bytes agree with the start of a frame as far as they go. A power cut can leave zeros in place of the rest.
fn may_start_frame(start: &[u8], compression: Compression) -> bool {
    let magic = magic(compression);
    let agreed = start.iter().zip(magic).take_while(|(found, wanted)| found == wanted).count();
    agreed == magic.len() || start[agreed..].iter().all(|&byte| byte == 0)
}

/// Fails with `InvalidData` if the file's start shows another compression.
pub(super) fn check_format(file: &File, wanted: Compression) -> io::Result<()> {
    let start = peek(file, 0)?;
    let found = [Compression::Gzip, Compression::Zstd].into_iter().find(|&kind| start.starts_with(magic(kind)));
    if found.map_or_else(|| may_start_frame(&start, wanted), |found| found == wanted) {
        return Ok(());
    }
    let [found, wanted] = [found.unwrap_or(Compression::None), wanted].map(|kind| kind.coding().unwrap_or("none"));
    Err(unreadable(format!(
        "its compression is `{found}`, and the sink's is `{wanted}`; move it away or use another name"
    )))
}

/// A whole frame.
struct Frame {
    end: u64,
    /// The last byte of its content.
    last_byte: Option<u8>,
}

/// `None` if no whole frame starts at this offset.
fn read_frame(mut file: &File, start: u64, compression: Compression) -> io::Result<Option<Frame>> {
    file.seek(SeekFrom::Start(start))?;
    let mut input = BufReader::with_capacity(BLOCK, file);
    let mut content: Box<dyn Read> = match compression {
        Compression::Zstd => Box::new(zstd::Decoder::with_buffer(&mut input)?.single_frame()),
        Compression::Gzip | Compression::None => Box::new(flate2::bufread::GzDecoder::new(&mut input)),
    };
    let (mut block, mut last_byte) = (vec![0; BLOCK], None);
    loop {
        match content.read(&mut block) {
            Ok(0) => break,
            Ok(length) => last_byte = Some(block[length - 1]),
            Err(error) if error.raw_os_error().is_some() => return Err(error),
            Err(_) => return Ok(None),
        }
    }
    drop(content);
    Ok(Some(Frame { end: input.stream_position()?, last_byte }))
}

/// Searches from the end, so that opening a large file stays quick. A frame's content may look like a frame too, but
/// only a real one is followed by the file's end or by the start of another.
fn last_whole_frame(file: &File, length: u64, compression: Compression) -> io::Result<Option<Frame>> {
    let magic = magic(compression);
    let mut block = vec![0; BLOCK + magic.len() - 1];
    // The start of the earliest whole frame so far. Something other than a frame follows it.
    let mut stray_start = None;
    let mut end = length;
    while end > 0 {
        let start = end.saturating_sub(BLOCK as u64);
        let block = &mut block[..(length.min(end + magic.len() as u64 - 1) - start) as usize];
        file.read_exact_at(block, start)?;
        for offset in memchr::memmem::rfind_iter(block, magic).map(|at| start + at as u64) {
            let Some(frame) = read_frame(file, offset, compression)? else { continue };
            if may_start_frame(&peek(file, frame.end)?, compression) && stray_start != Some(frame.end) {
                return Ok(Some(frame));
            } else if offset == 0 || stray_start == Some(frame.end) {
                return Err(unreadable("it ends in something that is not compressed; move it away".into()));
            }
            stray_start = Some(offset);
        }
        end = start;
    }
    Ok(None)
}

/// Makes the file end with a whole frame and a whole line, and returns how many bytes that has cost. Those are first
/// appended to `copy`, if it is given.
pub(super) fn cut_torn_frame(mut file: &File, compression: Compression, copy: Option<&Path>) -> io::Result<u64> {
    let length = file.metadata()?.len();
    let last = last_whole_frame(file, length, compression)?;
    let whole = last.as_ref().map_or(0, |frame| frame.end);
    if whole < length {
        if let Some(path) = copy {
            let flags = (OFlags::NOFOLLOW | OFlags::NONBLOCK).bits() as i32;
            let mut copy = File::options().append(true).create(true).custom_flags(flags).open(path)?;
            file.seek(SeekFrom::Start(whole))?;
            io::copy(&mut file, &mut copy)?;
            copy.sync_data()?;
        }
        file.set_len(whole)?;
    }
    let missing: &[u8] = match last {
        // Tools refuse a compressed file that has no frame at all.
        None => b"",
        Some(Frame { last_byte: None | Some(b'\n'), .. }) => return Ok(length - whole),
        Some(_) => b"\n",
    };
    let mut frame = Vec::new();
    compression.compress(missing, &mut frame)?;
    if let Err(error) = file.write_all(&frame) {
        let _ = file.set_len(whole);
        return Err(error);
    }
    Ok(length - whole)
}

/// The start of the file's content.
pub(super) fn read_head(mut file: &File, compression: Compression, size: usize) -> io::Result<Vec<u8>> {
    file.rewind()?;
    let content: Box<dyn Read> = match compression {
        Compression::Zstd => Box::new(zstd::Decoder::new(file)?),
        Compression::Gzip | Compression::None => Box::new(flate2::read::MultiGzDecoder::new(file)),
    };
    let mut head = Vec::new();
    content.take(size as u64).read_to_end(&mut head)?;
    Ok(head)
}
