//! The `compression` option of sinks.

use std::io::{self, Write};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// On logs this level is several times as fast as gzip's default, for output that is a little larger.
pub(crate) const GZIP_LEVEL: u32 = 2;

/// Fewer bytes than this are compressed sooner than a thread starts.
pub(crate) const WORTH_A_THREAD: usize = 32 << 10;
const MAX_THREADS: usize = 8;

#[derive(Clone, Copy, Debug, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Compression {
    None,
    Gzip,
    Zstd,
}

impl Compression {
    /// The name in `Content-Encoding`.
    pub fn coding(self) -> Option<&'static str> {
        match self {
            Compression::None => None,
            Compression::Gzip => Some("gzip"),
            Compression::Zstd => Some("zstd"),
        }
    }

    /// Appends the bytes as one gzip member or zstd frame. Readers take several in a row as one stream.
    pub fn compress(self, bytes: &[u8], out: &mut Vec<u8>) -> io::Result<()> {
        match self {
            Compression::None => out.write_all(bytes),
            Compression::Gzip => {
                let mut encoder = flate2::write::GzEncoder::new(out, flate2::Compression::new(GZIP_LEVEL));
                encoder.write_all(bytes)?;
                encoder.try_finish()
            }
            Compression::Zstd => out.write_all(&zstd::bulk::compress(bytes, zstd::DEFAULT_COMPRESSION_LEVEL)?),
        }
    }

    /// How many parts to give [`Self::compress_each`] at most.
    pub fn threads(self) -> usize {
        match self {
            Compression::None => 1,
            _ => std::thread::available_parallelism().map_or(1, usize::from).min(MAX_THREADS),
        }
    }

    /// Appends a member or a frame for each part. All parts but the first are compressed on threads of their own.
    pub fn compress_each(self, parts: &[&[u8]], out: &mut Vec<u8>) -> io::Result<()> {
        let Some((first, others)) = parts.split_first() else { return Ok(()) };
        std::thread::scope(|scope| {
            let start = |&part| {
                std::thread::Builder::new().name("compress".into()).spawn_scoped(scope, move || {
                    let mut frame = Vec::new();
                    self.compress(part, &mut frame).map(|()| frame)
                })
            };
            let threads: Vec<_> = others.iter().map(start).collect::<io::Result<_>>()?;
            self.compress(first, out)?;
            for thread in threads {
                out.extend(thread.join().map_err(|_| io::Error::other("a thread has panicked"))??);
            }
            Ok(())
        })
    }
}
