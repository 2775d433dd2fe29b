//! Plays back events that were kept on disk as JSON lines.

use std::io::{self, Read};
use std::sync::Arc;

use headgate_data::event::{BYTES, Batch, Builder, Form};

/// Small enough that a batch stays in the processor's cache between its scan and its use.
const READ_SIZE: usize = 256 << 10;

/// Hands `each` the lines that [`Event::write_json`](headgate_data::event::Event::write_json) wrote, as batches.
/// A line that is not an object means that the file is damaged, which is an error of the kind `InvalidData`.
pub fn read_lines(mut lines: impl Read, mut each: impl FnMut(&Batch) -> io::Result<()>) -> io::Result<()> {
    let mut bytes = BYTES.take(2 * READ_SIZE);
    loop {
        let known = bytes.len();
        if lines.by_ref().take(READ_SIZE as u64).read_to_end(&mut bytes)? == 0 {
            return if bytes.is_empty() { Ok(()) } else { each(&index(bytes)?) };
        }
        if let Some(newline) = memchr::memrchr(b'\n', &bytes[known..]) {
            let mut rest = BYTES.take(2 * READ_SIZE);
            rest.extend_from_slice(&bytes[known + newline + 1..]);
            bytes.truncate(known + newline + 1);
            each(&index(std::mem::replace(&mut bytes, rest))?)?;
        }
    }
}

fn index(bytes: Vec<u8>) -> io::Result<Batch> {
    // An operator can nest an event more deeply than input may be nested, and such a line gets a second scan.
    let mut refused = Vec::new();
    let mut builder = Builder::from_lines(bytes, |number, line, _| refused.push((number, line.to_vec())));
    if refused.is_empty() {
        return Ok(builder.finish(Arc::default()));
    }
    for (number, line) in refused {
        builder.push_written(number, |out| out.extend_from_slice(&line));
    }
    builder.sort_by_origin();
    let batch = builder.finish(Arc::default());
    if batch.iter().any(|event| event.form() == Form::Opaque) {
        return Err(io::Error::new(io::ErrorKind::InvalidData, "a line is not a JSON object"));
    }
    Ok(batch)
}
