//! Turns what a source reads into what its framing expects: gzip and zstd are decompressed, and text becomes UTF-8.

use std::io::{self, BufRead, BufReader, Cursor, Read};

use encoding_rs::{Decoder, Encoding, UTF_16BE, UTF_16LE};
use flate2::bufread::GzDecoder;

use super::framing::{Decoding, transcode};

const GZIP: &[u8] = b"\x1f\x8b";
const ZSTD: &[u8] = b"\x28\xb5\x2f\xfd";
const UTF16_LE: &[u8] = b"\xff\xfe";
const UTF16_BE: &[u8] = b"\xfe\xff";
const BUFFER_SIZE: usize = 32 << 10;

type Stream<'a> = Box<dyn Read + Send + 'a>;

/// What [`unpack`] does to an input.
#[derive(Clone, Copy, PartialEq)]
pub enum Packing {
    None,
    /// The input is text in another encoding than UTF-8.
    Encoded,
    Compressed,
}

impl Packing {
    /// `head` is the start of the input.
    pub fn of(head: &[u8], decoding: &Decoding) -> Packing {
        if head.starts_with(GZIP) || (head.len() >= ZSTD.len() && may_be_zstd(head)) {
            Packing::Compressed
        } else if text_encoding(head, decoding).is_some() {
            Packing::Encoded
        } else {
            Packing::None
        }
    }
}

/// Whether `head` agrees, as far as it goes, with the start of a zstd frame or of a skippable one.
fn may_be_zstd(head: &[u8]) -> bool {
    let skippable = [0x50 | (head.first().unwrap_or(&0) & 0xf), 0x2a, 0x4d, 0x18];
    may_start_with(head, ZSTD) || may_start_with(head, &skippable)
}

fn may_start_with(head: &[u8], magic: &[u8]) -> bool {
    head.iter().zip(magic).all(|(found, wanted)| found == wanted)
}

fn text_encoding(head: &[u8], decoding: &Decoding) -> Option<&'static Encoding> {
    match head {
        _ if !decoding.codec.framing().is_text() => None,
        _ if decoding.encoding.is_some() => decoding.encoding,
        [0xff, 0xfe, ..] => Some(UTF_16LE),
        [0xfe, 0xff, ..] => Some(UTF_16BE),
        _ => None,
    }
}

pub fn unpack<'a>(reader: impl Read + Send + 'a, decoding: &Decoding) -> io::Result<Stream<'a>> {
    let (head, stream) = peek(Box::new(reader), |head| {
        (head.len() < GZIP.len() && may_start_with(head, GZIP)) || (head.len() < ZSTD.len() && may_be_zstd(head))
    })?;
    let stream: Stream = match Packing::of(&head, decoding) {
        Packing::Compressed if head.starts_with(GZIP) => {
            Box::new(Gzip::Between(BufReader::with_capacity(BUFFER_SIZE, stream)))
        }
        Packing::Compressed => Box::new(zstd::Decoder::new(stream)?),
        Packing::Encoded | Packing::None => stream,
    };
    let (head, stream) =
        peek(stream, |head| head.len() < 2 && (may_start_with(head, UTF16_LE) || may_start_with(head, UTF16_BE)))?;
    Ok(match text_encoding(&head, decoding) {
        Some(encoding) => Box::new(Transcoder {
            input: BufReader::with_capacity(BUFFER_SIZE, stream),
            decoder: encoding.new_decoder(),
            output: Cursor::default(),
        }),
        None => stream,
    })
}

/// Reads no further than it must, since a pipe may have nothing more to give yet.
fn peek<'a>(mut stream: Stream<'a>, needs_more: impl Fn(&[u8]) -> bool) -> io::Result<(Vec<u8>, Stream<'a>)> {
    let mut head = Vec::new();
    while needs_more(&head) && stream.by_ref().take(1).read_to_end(&mut head)? > 0 {}
    Ok((head.clone(), Box::new(Cursor::new(head).chain(stream))))
}

/// Reads all members of a gzip file. Unlike `MultiGzDecoder` it accepts the zeros with which tape blocks are padded.
enum Gzip<'a> {
    Between(BufReader<Stream<'a>>),
    Inside(Box<GzDecoder<BufReader<Stream<'a>>>>),
    Switching,
}

impl Read for Gzip<'_> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        while !out.is_empty() {
            match self {
                Gzip::Inside(member) => match member.read(out)? {
                    0 => {}
                    read => return Ok(read),
                },
                Gzip::Between(input) => match input.fill_buf()? {
                    [] => break,
                    padding @ [0, ..] => {
                        let zeros = padding.iter().take_while(|&&byte| byte == 0).count();
                        input.consume(zeros);
                        continue;
                    }
                    _ => {}
                },
                Gzip::Switching => break,
            }
            *self = match std::mem::replace(self, Gzip::Switching) {
                Gzip::Between(input) => Gzip::Inside(Box::new(GzDecoder::new(input))),
                Gzip::Inside(member) => Gzip::Between(member.into_inner()),
                Gzip::Switching => Gzip::Switching,
            };
        }
        Ok(0)
    }
}

/// Reading may go on after the end of input, as it does in a followed file.
struct Transcoder<'a> {
    input: BufReader<Stream<'a>>,
    decoder: Decoder,
    output: Cursor<Vec<u8>>,
}

impl Read for Transcoder<'_> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        while self.output.fill_buf()?.is_empty() {
            let bytes = self.input.fill_buf()?;
            let length = bytes.len();
            if length == 0 {
                break;
            }
            self.output.set_position(0);
            self.output.get_mut().clear();
            transcode(&mut self.decoder, bytes, self.output.get_mut());
            self.input.consume(length);
        }
        self.output.read(out)
    }
}
