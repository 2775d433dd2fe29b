//! Reading a whole file whose size has a limit.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

/// `None` if the file has more than `limit` bytes. It reads no further than that, so an endless pipe is refused too.
pub fn read_at_most(path: &Path, limit: u64) -> io::Result<Option<Vec<u8>>> {
    let mut bytes = Vec::new();
    let size = File::open(path)?.take(limit + 1).read_to_end(&mut bytes)?;
    Ok((size as u64 <= limit).then_some(bytes))
}
