//! The `compression` option of sinks.

use std::io::{self, Write};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// On logs this level is several times as fast as gzip's default, for output that is a little larger.
pub(crate) const GZIP_LEVEL: u32 = 2;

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
}
