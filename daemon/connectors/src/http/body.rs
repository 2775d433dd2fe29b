//! Turns a whole HTTP body into chunks, as its `Content-Encoding` and `Content-Type` say.

use std::borrow::Cow;
use std::io::{self, Read};

use flate2::bufread::{DeflateDecoder, MultiGzDecoder, ZlibDecoder};
use hyper::HeaderMap;
use hyper::header::{CONTENT_ENCODING, CONTENT_TYPE};

use headgate_data::codec::{Chunk, Decoding, Framer, Framing, Input, Packing, unpack};

pub(super) const MAX_BODY_SIZE: usize = 64 << 20;
/// Each layer of compression may cost as much work as a whole body.
const MAX_LAYERS: usize = 3;
/// The media subtypes of binary formats in which a newline is an ordinary byte, without any `x-` or vendor's prefix.
const BINARY_FORMATS: [&str; 10] =
    ["protobuf", "protobuffer", "proto", "grpc", "msgpack", "cbor", "avro", "thrift", "bson", "smile"];

pub enum BadBody {
    TooLarge,
    Damaged(io::Error),
}

#[derive(Clone, Copy, PartialEq)]
pub enum Compression {
    Gzip,
    Deflate,
    Zstd,
}

impl Compression {
    /// The layers that `Content-Encoding` names, in the order in which they were applied.
    pub fn declared(headers: &HeaderMap) -> Result<Vec<Compression>, String> {
        Compression::named_by(CONTENT_ENCODING.as_str(), headers)
    }

    pub fn named_by(header: &str, headers: &HeaderMap) -> Result<Vec<Compression>, String> {
        let mut layers = Vec::new();
        for value in headers.get_all(header) {
            for name in String::from_utf8_lossy(value.as_bytes()).to_ascii_lowercase().split(',') {
                match name.trim() {
                    "" | "identity" => {}
                    "gzip" | "x-gzip" => layers.push(Compression::Gzip),
                    "deflate" => layers.push(Compression::Deflate),
                    "zstd" => layers.push(Compression::Zstd),
                    _ => return Err("compress with gzip, deflate or zstd".into()),
                }
            }
        }
        if layers.len() > MAX_LAYERS { Err(format!("compress at most {MAX_LAYERS} times")) } else { Ok(layers) }
    }

    /// An empty body stays empty, whatever layers were declared.
    pub fn undo_all<'a>(layers: &[Compression], body: &'a [u8], limit: usize) -> Result<Cow<'a, [u8]>, BadBody> {
        let mut unpacked = Cow::Borrowed(body);
        if !body.is_empty() {
            for layer in layers.iter().rev() {
                unpacked = layer.undo(&unpacked, limit)?.into();
            }
        }
        Ok(unpacked)
    }

    fn undo(self, mut input: &[u8], limit: usize) -> Result<Vec<u8>, BadBody> {
        let mut output = Vec::new();
        let mut read_all = |decoder: &mut dyn Read| decoder.take(limit as u64 + 1).read_to_end(&mut output);
        let (name, read) = match self {
            Compression::Gzip => ("gzip", read_all(&mut MultiGzDecoder::new(&mut input))),
            Compression::Deflate if has_zlib_header(input) => ("deflate", read_all(&mut ZlibDecoder::new(&mut input))),
            // HTTP's `deflate` means zlib's format, but some senders leave its header and checksum out.
            Compression::Deflate => ("deflate", read_all(&mut DeflateDecoder::new(&mut input))),
            Compression::Zstd => {
                ("zstd", zstd::Decoder::with_buffer(&mut input).and_then(|mut decoder| read_all(&mut decoder)))
            }
        };
        let damaged = |why: &dyn std::fmt::Display| {
            BadBody::Damaged(io::Error::other(format!("it is not the {name} that Content-Encoding names: {why}")))
        };
        match read {
            Err(error) => Err(damaged(&error)),
            Ok(length) if length > limit => Err(BadBody::TooLarge),
            Ok(_) if !input.is_empty() => Err(damaged(&"bytes follow the end of the compressed data")),
            Ok(_) => Ok(output),
        }
    }
}

fn has_zlib_header(body: &[u8]) -> bool {
    body.first_chunk().is_some_and(|&header: &[u8; 2]| header[0] & 0x8f == 8 && u16::from_be_bytes(header) % 31 == 0)
}

/// `Content-Type` without its parameters.
pub fn media_type(headers: &HeaderMap) -> &str {
    let content_type = headers.get(CONTENT_TYPE).and_then(|value| value.to_str().ok()).unwrap_or_default();
    content_type.split(';').next().unwrap_or_default().trim()
}

/// What the headers say about a body.
pub(super) struct BodyFormat {
    layers: Vec<Compression>,
    /// The body is one binary record.
    is_binary: bool,
}

impl BodyFormat {
    /// Fails for a binary format that the codec would read as text.
    pub fn new(layers: Vec<Compression>, headers: &HeaderMap, decoding: &Decoding) -> Result<BodyFormat, String> {
        let media_type = media_type(headers);
        let format = media_type.rsplit(['/', '+', '.', '-']).next().unwrap_or_default();
        let is_binary = BINARY_FORMATS.iter().any(|binary| format.eq_ignore_ascii_case(binary));
        if is_binary && decoding.codec.framing().is_text() {
            return Err(format!("the body is {media_type}, which only a source with `codec: bytes` takes"));
        }
        Ok(BodyFormat { layers, is_binary: is_binary && decoding.codec.framing() != Framing::LengthPrefixed })
    }

    /// The limit holds after unpacking too.
    pub fn cut(&self, body: &[u8], decoding: &Decoding, limit: usize) -> Result<Vec<Chunk>, BadBody> {
        if body.is_empty() {
            return Ok(Vec::new());
        }
        let body = Compression::undo_all(&self.layers, body, limit)?;
        if self.is_binary {
            let mut chunk = Chunk::framed(decoding.codec);
            chunk.push_message(decoding, 0, Some(&body));
            return Ok(vec![chunk]);
        }
        // Opaque records may begin as an archive does, so they are unpacked either as declared or as detected.
        let may_be_packed = self.layers.is_empty() || decoding.codec.framing().is_text();
        cut_lines(&body, may_be_packed, decoding, limit)
    }
}

fn cut_lines(body: &[u8], may_be_packed: bool, decoding: &Decoding, limit: usize) -> Result<Vec<Chunk>, BadBody> {
    let reader = if may_be_packed { unpack(body, decoding).map_err(BadBody::Damaged)? } else { Box::new(body) };
    let mut reader = reader.take(limit as u64 + 1);
    let mut framer = Framer::new(decoding.clone(), Default::default());
    let mut chunks = Vec::new();
    if body.len() < headgate_data::codec::READ_SIZE / 2 && Packing::of(body, decoding) == Packing::None {
        framer.push(body);
    } else {
        while framer.fill(&mut reader).map_err(BadBody::Damaged)? > 0 {
            chunks.extend(std::iter::from_fn(|| framer.cut(Input::Open)));
        }
    }
    chunks.extend(std::iter::from_fn(|| framer.cut(Input::Ended)));
    if reader.limit() == 0 { Err(BadBody::TooLarge) } else { Ok(chunks) }
}
